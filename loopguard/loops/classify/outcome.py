"""What a result says of its call: did it fail, find nothing, only confirm, or report on work?"""

import re
from http import HTTPStatus

from loopguard.loops.classify.call import ClassifiedCall
from loopguard.loops.fingerprints import Flag
from loopguard.loops.hints import CLIENT, RESULT, words

# A longer result is a document: its words are about its subject, not about the call.
MESSAGE = 600
_LINE = 160
_FEW_WORDS = 6

_ENVELOPE = re.compile("|".join(CLIENT["envelope"]).encode())
_RUNNING = [marker.encode() for marker in CLIENT["running"]]
_ENVELOPE_SIGNS = (b"output", b"exit", b"stdout", b"returncode", b"empty", b"observation")
_EXIT_CODE = re.compile(rb"(?:exit(?:ed with)?.?(?:code|status)|returncode)\W{1,4}(\d{1,3})")
_GOOD_NEWS = re.compile(
    rb"\b(?:(?:0|(?:no|zero|without|for)(?: (?!such )[a-z]+)?) (?:errors?|failed|failures?|failing)"
    rb"|(?:errors?|err|failed|failures?|timed.out)\W{1,4}(?:0|null|none|false)\b"
    rb'|(?:errors?|failures)": ?(?:\[\]|""|\{\}))'
)
_EXCEPTION = re.compile(rb"[a-z](?:error|exception|denied|exceeded|notfound)\b")
_HTTP_FAILURES = {f"{s} {s.phrase}".lower().encode() for s in HTTPStatus if s >= 400}
# "program: what it was given: what is wrong" is how a Unix program complains in any language.
_COMPLAINT = re.compile(rb"[\w/.-]{1,20}: (?:[^:\n]{1,80}: ){1,3}[^:\n]{4,80}")
_BEFORE_A_COLON = re.compile(rb"\b(\w++)(?:\[\w++\])?:")
_NO_ROWS = re.compile(rb"\[\]|\{[^\[\]]{0,80}: ?\[\][^\[\]]{0,80}\}")
_STATE = re.compile(
    rb"""(?<![a-z_])(?:%b)(?:[\\"' ]{0,2}[:=>]| is )\W{0,4}([a-z_]{3,24}(?: [a-z]{2,12})?)"""
    % b"|".join(RESULT["state"].entries)
)
_STATE_TABLE = re.compile(rb"[A-Z)][ \t]++(?:STATUS|STATE|READY|PHASE)\b[^\n]{0,200}\n")
_ROW_IN_MOTION = re.compile(rb"(?<!Runn)ing\b(?![-./])|\bInit:|NotReady|PROGRESS")
_FULL_BATCH = re.compile(rb"(?<![\d.#])(?:[1-9]\d*00|\d*50)(?= [a-z]+\(?s\b|\Z)")


def outcome(text: bytes, failed: bool, call: ClassifiedCall) -> tuple[int, list[bytes] | None]:
    """Return the result's flags and, for a short result, its words less their echo of the call."""
    if len(text) > MESSAGE:
        flags, own = _of_document(text, failed, call), None
    else:
        flags, own = _of_message(text.lower(), failed, call)
    is_write = call.flags & Flag.WRITE and not flags & Flag.FAILED
    if is_write and _EXIT_CODE.search(text[-MESSAGE:].lower()):
        flags |= Flag.RECEIPT  # whatever else the client prints round it
    if (
        b"running" in text
        and not call.flags & Flag.STORED
        and any(map(text.__contains__, _RUNNING))
    ):
        return flags & Flag.BRIEF | Flag.PENDING, own
    if b'"timed_out": true' in text and not call.flags & Flag.COMMAND:  # a poll that blocks
        return flags & Flag.BRIEF | Flag.PENDING, own
    if not call.flags & (Flag.WRITE | Flag.STORED) and (table := _STATE_TABLE.search(text, 0, 400)):
        in_motion = _ROW_IN_MOTION.search(text, table.end())
        flags = flags & ~Flag.ENDED | (Flag.PENDING if in_motion else Flag.UNSETTLED)
    return flags, own


def _of_message(text: bytes, failed: bool, call: ClassifiedCall) -> tuple[int, list[bytes]]:
    code = 0
    if any(map(text.__contains__, _ENVELOPE_SIGNS)):
        code = _exit_code(text)
        # Codex shows a session id in place of an exit code while a command runs.
        if b'"session_id"' in text and b"wall_time" in text and b"exit_code" not in text:
            return Flag.PENDING, words(text)
        text = _ENVELOPE.sub(b" ", text).strip()
    text = _without_good_news(text.replace(b"\\n", b" ").replace(b"\\t", b" "))
    found = words(text)
    echo = set(call.words)
    own = [word for word in found if word not in echo]
    flags = Flag.BRIEF if len(text) <= _LINE else 0
    flags |= Flag.ECHO if len(own) < len(found) else 0

    no_rows = _NO_ROWS.fullmatch(text)
    counts_none = 2 <= len(found) <= 3 and text.startswith(b"0 ") and found[1].isalpha()
    if not no_rows and found in ([], [b"null"], [b"none"]):
        flags |= Flag.SILENT
        if call.flags & Flag.SEARCH and code <= 1:  # grep exits 1 when nothing matches
            return flags | Flag.NOTHING, []
        return flags | (Flag.FAILED if failed or code else Flag.RECEIPT), [b"%d" % code]
    opening = found if flags & Flag.BRIEF else found[:_FEW_WORDS]
    if no_rows or counts_none or RESULT["nothing"].within(opening):
        return flags | (Flag.RECEIPT if call.flags & Flag.WRITE else Flag.NOTHING), own

    # Below its first line, a receipt may give warnings, and a file may say anything.
    first_line = [word for word in words(text.partition(b"\n")[0]) if word not in echo]
    confirms = RESULT["success"].within(first_line or own)
    is_quoted = (call.flags & Flag.WRITE and confirms) or (
        call.flags & Flag.READ and text.count(b"\n") >= 3
    )
    is_look = call.flags & (Flag.READ | Flag.COMMAND) and not call.flags & Flag.WRITE
    denies = RESULT["negation"].within(own[:20])
    if failed or code or _says_failed(first_line if is_quoted else own, text, flags):
        flags |= Flag.FAILED | (Flag.TRANSIENT if RESULT["transient"].within(found) else 0)
        if call.flags & Flag.WRITE and confirms and not denies:
            flags |= Flag.RECEIPT
    elif denies and call.flags & Flag.SEARCH and len(own) <= 2 * _FEW_WORDS:
        flags |= Flag.NOTHING
    elif (not own and not is_look) or (
        confirms and (call.flags & Flag.WRITE or flags & Flag.BRIEF)
    ):
        flags |= Flag.RECEIPT
    elif denies and len(own) >= 2:
        flags |= Flag.DENIES
    return flags | _signs_of_work(text, found, flags | call.flags, call), own


def _says_failed(own: list[bytes], text: bytes, flags: int) -> bool:
    if RESULT["failure"].within(own) or _EXCEPTION.search(b" ".join(own)):
        return True
    return text in _HTTP_FAILURES or bool(flags & Flag.ECHO and _COMPLAINT.fullmatch(text))


def _signs_of_work(text: bytes, found: list[bytes], flags: int, call: ClassifiedCall) -> int:
    """`flags` has what is known so far of the call and of its short result."""
    signs = Flag.STARTED if RESULT["started"].within(found) and not flags & Flag.FAILED else 0
    if (
        flags & Flag.BRIEF
        and not flags & (Flag.FAILED | Flag.READ)
        and (size := _FULL_BATCH.search(text))
    ):
        # If this result comes again, it will be about other items.
        return signs | (Flag.PENDING if size[0] in call.words else Flag.UNSETTLED)
    # In a file, a listing or a test report, "pending" is content, unless it is all there is.
    is_bare = len(found) <= 2 and flags & Flag.READ and not any(map(text.__contains__, b"\n./"))
    is_listing = (
        flags & (Flag.READ | Flag.STATUS | Flag.CONSOLE) == Flag.READ and text.count(b"\n") > 4
    )
    if (
        is_listing
        or (flags & Flag.STORED and not is_bare)
        or (flags & Flag.WRITE and not flags & Flag.CONSOLE)
    ):
        return signs
    if flags & (Flag.BRIEF | Flag.FAILED) and RESULT["retry"].within(found):
        return signs | Flag.THROTTLED
    if state := _stated_state(text, flags):
        return signs | state
    ended = Flag.ENDED if len(found) <= _FEW_WORDS and RESULT["ended"].within(found) else 0
    if flags & Flag.SEARCH and len(found) > 2:
        return signs
    if RESULT["idle"].within(found):  # a quiet job is still a job, but an empty queue is no wait
        return signs | (Flag.PENDING if flags & (Flag.WAITS | Flag.CONSOLE) else Flag.STATUS)
    is_pending = RESULT["pending"].within(found)
    if is_pending or RESULT["busy"].within(found):
        if flags & Flag.FAILED:  # one part may have failed while another runs on
            return signs | (Flag.UNSETTLED if flags & (Flag.STATUS | Flag.WAITS) else ended)
        watches = flags & (Flag.STATUS | Flag.WAITS | Flag.CONSOLE)
        if (
            flags & Flag.BRIEF
            and flags & Flag.COMMAND
            and not (is_pending or watches or len(found) <= 3)
        ):
            return signs | Flag.STATUS
        if flags & Flag.BRIEF or watches:
            is_sentence = len(found) > _FEW_WORDS and call.words and not call.handles
            return signs | (Flag.UNSETTLED if is_sentence else Flag.PENDING)
    is_under_way = found[0].endswith(b"ing") and not found[0].endswith(b"thing")
    if (
        len(found) <= _FEW_WORDS
        and not flags & (Flag.FAILED | Flag.COMMAND)
        and (is_under_way or text[-3:] == b"...")
    ):
        return signs | Flag.UNSETTLED
    return signs | ended


def _stated_state(text: bytes, flags: int) -> int:
    """The flag for what a field such as "status" says, or 0."""
    state = _STATE.search(text) if b"sta" in text or b"phase" in text else None
    found = words(state[1]) if state else []
    # A whole record, such as an order, may be pending for days with nobody waiting for it.
    is_record = not flags & (Flag.BRIEF | Flag.STATUS | Flag.WAITS | Flag.CONSOLE)
    if RESULT["pending"].within(found) or RESULT["busy"].within(found):
        return Flag.STATUS if is_record and found[0] == b"pending" else Flag.PENDING
    if RESULT["ended"].within(found) or RESULT["failure"].within(found):
        return Flag.ENDED
    if not found or is_record or text.startswith(b"[") or RESULT["settled"].within(found[:1]):
        return 0
    return Flag.UNSETTLED


def _of_document(text: bytes, failed: bool, call: ClassifiedCall) -> int:
    head, tail = text[:_LINE].lower(), text[-_LINE:].lower()
    if failed or _exit_code(head) or _exit_code(tail):
        return Flag.FAILED
    may_report = not call.flags & (Flag.STORED | Flag.WRITE | Flag.SEARCH)
    if may_report and (state := _stated_state(text[:MESSAGE].lower(), call.flags) & ~Flag.ENDED):
        return state
    if call.flags & Flag.READ:
        return 0
    echo = set(call.words)
    head = _without_good_news(head)
    own = [word for word in words(head) if word not in echo]
    # A failure is announced at once, in front of a colon, or in the last line.
    places = b" ".join(_BEFORE_A_COLON.findall(head))
    if not call.flags & Flag.WRITE:
        places += b" " + _without_good_news(tail.rpartition(b"\n")[2])
    told = own[: 2 * _FEW_WORDS]
    if _says_failed(told + [word for word in words(places) if word not in echo], b"", 0):
        return Flag.FAILED
    return Flag.RECEIPT if call.flags & Flag.WRITE and RESULT["success"].within(own) else 0


def _without_good_news(text: bytes) -> bytes:
    """Drop phrases such as "0 errors"."""
    may_have_some = b"err" in text or b"fail" in text or b"timed" in text
    return _GOOD_NEWS.sub(b"ok", text) if may_have_some else text


def _exit_code(text: bytes) -> int:
    match = _EXIT_CODE.search(text) if b"exit" in text or b"returncode" in text else None
    return int(match[1]) if match else 0
