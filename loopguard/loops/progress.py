"""Does a result report on work that is going on, or that has ended?

The answer is a flag. From the surest that work goes on: PENDING, STATUS (NOT_YET for a failure),
PROBE, none, ENDED.
"""

import re

from loopguard.loops import vocabulary as known
from loopguard.loops.calls import Call
from loopguard.loops.prints import Is

_A_FEW = 6  # words
_HEADER = 300  # bytes, with a client's envelope
_NO_STATE = Is.EVERYDAY | Is.EDIT | Is.FAILED | Is.NOTHING | Is.ENDED | Is.FINE

_STATE = re.compile(
    rb"""(?:%b)(?:[\\"' ]{0,2}[:=>]| is )\W{0,4}([a-z_]{3,24}(?: [a-z]{2,12})?)"""
    % b"|".join(sorted(known.STATE_FIELDS))
)
# "40% complete", "3 of 9 done" and "finished: false" have the words of an ending, but are none.
_PARTLY = re.compile(
    rb"(?<!100)%|\d(?: of |/)\d|\b(?:not|once|until|when|will) "
    rb"|(?:ed|_at|done|complete|code)\W{1,4}(?:false|null|none|no)\b"
    rb"|(?:step|stage|phase|part) \d|(?:completed?|done|succeeded)\W?[:=] ?\d"
)
_FEW_WORDS = re.compile(rb" [^0-9]{3,60} ")
# A field that an outcome will fill in: "settled", "finished_at", "result".
_UNSETTLED = re.compile(
    rb"(?:ed|_at|edat|_on|url|done|ready|live|up|result|outcome|output|conclusion|verdict|code)"
    rb'": ?(?:false|null)\b'
)
_SMALL_RECORD = 6  # fields
_NOT_UNDER_WAY = re.compile(rb" (?:working (?=tree|dir|copy|folder)|(?:result|output) of \w+ing )")
# A line break at the end of a sentence is still prose.
_LAID_OUT = re.compile(rb"\n(?<![.!?\n]\n)(?<!\xe3\x80\x82\n)(?<![.!?]\r\n)|\t|<html")
_STATE_COLUMN = re.compile(
    rb"[A-Z)][ \t]++(?:STATUS|STATE|READY|PHASE)(?:[ \t]++[A-Z]{2}|[ \t]*+\n)"
)
_STATE_IN_MOTION = re.compile(rb"(?<!Runn)ing\b(?![-./])|\bInit:|NotReady|PROGRESS")
_SHARE = re.compile(rb"\s(\d{1,4})/(\d{1,4})\s")
_BATCH_SIZE = re.compile(r"(?i)(?:limit|top|batch|chunk)(?:.size)?\W{1,3}([1-9]\d{1,8})")
_DIGIT = re.compile(rb"\d")
_ROUND_LOT = re.compile(rb" \w{3,}ed (?:[1-9]\d*00|\d*50) (?:[a-z]+s|has more true) ")
_DRAINED = re.compile(rb" (?:deleted|purged|archived|migrated|processed|drained) [1-9]\d+ ")
_GOING_ON = re.compile(rb"# (?:left|to go)| (?:is|are) (?:still )?being (?!used|held|block)\w+ed\b")


def in_message(text: bytes, found: list[bytes], line: bytes, flags: int, call: Call) -> int:
    """`flags` has what is known so far of the call and the result."""
    reports = flags & (Is.STATUS | Is.PROBE | Is.WAITS) or not known.STATE_FIELDS.isdisjoint(found)
    is_short = len(found) <= _A_FEW
    # A search's hits may say anything, but a few words are a status that was looked up.
    if not reports and (not flags & Is.BRIEF or (flags & Is.SEARCH and not is_short)):
        return 0
    if b"ing " in line and (rest := _NOT_UNDER_WAY.sub(b" ", line)) != line:
        line, kept = rest, set(rest.split())
        found = [word for word in found if word in kept]
    if flags & Is.FAILED:  # "not complete" goes on, but "did not complete" is over
        line = line.replace(b" did not complete ", b" ").replace(b" could not complete ", b" ")
    pending = known.PENDING.within(found, line) or _GOING_ON.search(text)
    busy = known.BUSY.within(found, line)
    ended = Is.ENDED if known.ENDED.within(found, line) and not _PARTLY.search(text) else 0
    if flags & (Is.FAILED | Is.NOTHING):
        # A blocking call reports as plain data that its time was up.
        if pending or (b" timed out true " in line and not flags & Is.COMMAND):
            return Is.NOT_YET | Is.UNREACHABLE
        # One part may have failed while another runs on.
        return Is.NOT_YET if busy and flags & (Is.STATUS | Is.WAITS) else ended
    if not pending:
        if not busy:
            return ended if flags & Is.SEARCH else _by_shape(text, found, line, flags, ended)
        if not reports and b"\n" in text:
            return Is.PROBE  # several lines are more likely content, with the word somewhere in it
        if ended or known.NEGATION.within(found, line):
            return Is.STATUS
    # A sentence in answer to a question may use these words of anything.
    is_question = call.words and not call.handles
    return Is.STATUS if is_question and not reports and not is_short else Is.PENDING


def could_be_a_state(text: bytes, own: list[bytes], flags: int) -> bool:
    """Any short, successful answer may be one, unless the tool or the answer shows otherwise."""
    if flags & _NO_STATE or (flags & Is.COMMAND and not flags & (Is.MAY_SLEEP | Is.PROBE)):
        return False
    if text.startswith((b"{", b"[")):
        # A record is data, unless it is a small one with a field that is still to be set.
        return text.count(b'":') <= _SMALL_RECORD and bool(_UNSETTLED.search(text))
    is_a_line = flags & Is.BRIEF and not flags & Is.SEARCH and not _LAID_OUT.search(text)
    return bool(is_a_line) and known.AT_REST.isdisjoint(own) and not all(map(bytes.isdigit, own))


def in_batch(line: bytes, call: Call) -> int:
    """Whether it used up a batch. The same words next time are then about other items."""
    changes_rows = not known.SQL_EDITS.isdisjoint(call.words)
    if (call.flags & Is.READ and not changes_rows) or not _DIGIT.search(line):
        return 0
    line = line.replace(b" 000 ", b"000 ")
    size = _BATCH_SIZE.search(call.identity[-_HEADER:])
    if size and b" %b " % size[1].encode() in line:
        return Is.PENDING if changes_rows else Is.MAY_BE_STATE
    drained = not call.flags & Is.COMMAND and _DRAINED.search(line)
    return Is.MAY_BE_STATE if drained or _ROUND_LOT.match(line) else 0


def in_table(text: bytes) -> int:
    """A table of states, as `kubectl get` prints, with a row that has yet to settle."""
    head = text[:_HEADER]
    may_have_one = b"STAT" in head or b"READY" in head or b"PHASE" in head
    header = _STATE_COLUMN.search(head) if may_have_one else None
    if not header:
        return 0
    rows = text[header.start() :].partition(b"\n")[2]
    if _STATE_IN_MOTION.search(rows):
        return Is.PENDING
    short = any(int(ready) < int(wanted) for ready, wanted in _SHARE.findall(rows))
    return Is.STATUS if short else 0


def in_document(opening: bytes, call: Call) -> int:
    """In a long result only a field such as "status" counts."""
    state = _STATE.search(opening) if b"sta" in opening or b"phase" in opening else None
    if not state:
        return 0
    found = known.words(state[1])
    line = known.as_line(found)
    is_json = opening.startswith(b"{")
    if not (known.PENDING.within(found, line) or known.BUSY.within(found, line)):
        return Is.PROBE if is_json and b'"err' not in opening and b"fail" not in line else 0
    # A file may say anything, and a record such as an order may be pending for days.
    only_read = call.flags & (Is.READ | Is.EDIT) and not call.flags & Is.STATUS
    return Is.STATUS if only_read and (not is_json or found == [b"pending"]) else Is.PENDING


def _by_shape(text: bytes, found: list[bytes], line: bytes, flags: int, ended: int) -> int:
    """For a message with no word for work going on that we know."""
    participles = [w for w in found if w.endswith(b"ing")] if b"ing " in line else []
    ongoing = [word for word in participles if word not in known.NO_PARTICIPLES]
    has_state = not known.STATE_FIELDS.isdisjoint(found)
    if ended:
        return Is.PROBE if ongoing else ended
    states = _STATE.findall(text) if has_state else []
    # A few words and no figures about job 41 are its state, in whatever language.
    in_words = flags & Is.BY_ID and not flags & Is.RECEIPT and _FEW_WORDS.fullmatch(line)
    if (
        any(state.split()[0] not in known.AT_REST for state in states)
        or (in_words and known.AT_REST.isdisjoint(found))
        or (len(found) <= 8 and ((ongoing and ongoing[0] == found[0]) or text.endswith(b"...")))
        or b"still" in found
    ):
        return Is.STATUS
    return Is.PROBE if has_state or flags & Is.STATUS or ongoing or _PARTLY.search(text) else 0
