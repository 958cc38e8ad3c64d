"""What a result says of its call: did it fail, find nothing, only confirm, or report on work?"""

import re
from http import HTTPStatus
from itertools import filterfalse

from loopguard.loops.classify.call import ClassifiedCall
from loopguard.loops.fingerprints import Flag
from loopguard.loops.hints import CLIENT, LABELS, RESULT, words

# A longer result is a document: its words are about its subject, not about the call.
MESSAGE = 600
_LINE = 160
_FEW_WORDS = 6
_WATCHES = Flag.STATUS | Flag.WAITS | Flag.CONSOLE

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
    % b"|".join(LABELS["state"])
)
_STATE_TABLE = re.compile(rb"[A-Z)][ \t]++(?:STATUS|STATE|READY|PHASE)\b[^\n]{0,200}\n")
_ROW_IN_MOTION = re.compile(rb"(?<!Runn)ing\b(?![-./])|\bInit:|NotReady|PROGRESS")
_NO_WORDS: tuple[list[bytes], ...] = ([], [b"null"], [b"none"])
_FULL_BATCH = re.compile(rb"(?<![\d.#])(?:[1-9]\d*00|\d*50)(?= [a-z]+\(?s\b|\Z)")


def outcome(text: bytes, failed: bool, call: ClassifiedCall) -> tuple[int, list[bytes] | None]:
    """Return the result's flags and, for a short result, its words less their echo of the call."""
    if len(text) > MESSAGE:
        flags, own = _of_document(text, failed, call), None
    else:
        flags, own = _of_message(text.lower(), failed, call)
    if (
        call.flags & Flag.WRITE
        and not flags & Flag.FAILED
        and _EXIT_CODE.search(text[-MESSAGE:].lower())
    ):
        flags |= Flag.RECEIPT  # whatever else the client prints round it
    if _is_still_running(text, call):
        return flags & Flag.BRIEF | Flag.PENDING, own
    if (table := _STATE_TABLE.search(text, 0, 400)) and not call.flags & (Flag.WRITE | Flag.STORED):
        in_motion = _ROW_IN_MOTION.search(text, table.end())
        flags = flags & ~Flag.ENDED | (Flag.PENDING if in_motion else Flag.UNSETTLED)
    if flags & Flag.ECHO and b"Traceback (most" in text:  # it quotes the code, and names no item
        flags &= ~Flag.ECHO
    return flags, own


def _is_still_running(text: bytes, call: ClassifiedCall) -> bool:
    """Whether the client says that a command has yet to end, or that a blocking poll ran out."""
    if (
        not call.flags & Flag.STORED
        and b"running" in text
        and any(map(text.__contains__, _RUNNING))
    ):
        return True
    return not call.flags & Flag.COMMAND and b'"timed_out": true' in text


def _of_message(text: bytes, failed: bool, call: ClassifiedCall) -> tuple[int, list[bytes]]:
    """`text` is in lower case."""
    code = 0
    if any(map(text.__contains__, _ENVELOPE_SIGNS)):
        code = _exit_code(text)
        # Codex shows a session id in place of an exit code while a command runs.
        if b'"session_id"' in text and b"wall_time" in text and b"exit_code" not in text:
            return Flag.PENDING, words(text)
        text = _ENVELOPE.sub(b" ", text).strip()
    text = _without_good_news(text.replace(b"\\n", b" ").replace(b"\\t", b" "))
    found = words(text)
    own = own_words(found, call)
    flags = Flag.BRIEF if len(text) <= _LINE else 0
    hints = own_hints = RESULT.find(found)
    if len(own) < len(found):
        flags |= Flag.ECHO
        own_hints = RESULT.find(own)

    no_rows = _NO_ROWS.fullmatch(text)
    if not no_rows and found in _NO_WORDS:
        flags |= Flag.SILENT
        if call.flags & Flag.SEARCH and code <= 1:  # grep exits 1 when nothing matches
            return flags | Flag.NOTHING, []
        return flags | (Flag.FAILED if failed or code else Flag.RECEIPT), [b"%d" % code]
    counts_none = text.startswith(b"0 ") and 2 <= len(found) <= 3 and found[1].isalpha()
    says_none = "nothing" in hints and (
        flags & Flag.BRIEF or _opens_with("nothing", found, _FEW_WORDS)
    )
    if no_rows or counts_none or says_none:
        return flags | (Flag.RECEIPT if call.flags & Flag.WRITE else Flag.NOTHING), own

    flags |= _verdict(text, own, own_hints, bool(failed or code), flags | call.flags, call)
    if "transient" in hints and flags & Flag.FAILED:
        flags |= Flag.TRANSIENT
    if "started" in hints and not flags & Flag.FAILED:
        flags |= Flag.STARTED
    return flags | _sign_of_work(text, found, hints, flags | call.flags, call), own


def own_words(found: list[bytes], call: ClassifiedCall) -> list[bytes]:
    """The words that are no echo of the call."""
    return list(filterfalse(set(call.words).__contains__, found))


def _opens_with(hint: str, found: list[bytes], count: int) -> bool:
    return hint in RESULT.find(found[:count])


def _verdict(
    text: bytes, own: list[bytes], hints: set[str], failed: bool, flags: int, call: ClassifiedCall
) -> int:
    """Whether a short result fails, confirms or denies. `hints` are those of its own words."""
    is_write = flags & Flag.WRITE
    denies = "negation" in hints and _opens_with("negation", own, 20)
    # Below its first line, a receipt may give warnings, and a file may say anything.
    confirms = "success" in hints and "success" in RESULT.find(_first_line(text, call) or own)
    says_failed = _says_failed(own, hints)
    if says_failed and ((is_write and confirms) or (flags & Flag.READ and text.count(b"\n") >= 3)):
        first_line = _first_line(text, call)
        says_failed = _says_failed(first_line, RESULT.find(first_line))
    complains = text in _HTTP_FAILURES or (flags & Flag.ECHO and _COMPLAINT.fullmatch(text))
    if failed or says_failed or complains:
        return Flag.FAILED | (Flag.RECEIPT if is_write and confirms and not denies else 0)
    if denies and flags & Flag.SEARCH and len(own) <= 2 * _FEW_WORDS:
        return Flag.NOTHING
    only_echoes = not own and (is_write or not flags & (Flag.READ | Flag.COMMAND))
    if only_echoes or (confirms and (is_write or flags & Flag.BRIEF)):
        return Flag.RECEIPT
    return Flag.DENIES if denies and len(own) >= 2 else 0


def _first_line(text: bytes, call: ClassifiedCall) -> list[bytes]:
    return own_words(words(text.partition(b"\n")[0]), call)


def _says_failed(own: list[bytes], hints: set[str]) -> bool:
    return "failure" in hints or _EXCEPTION.search(b" ".join(own)) is not None


def _sign_of_work(
    text: bytes, found: list[bytes], hints: set[str], flags: int, call: ClassifiedCall
) -> int:
    """The flag for what a short result says of work in hand, or 0.

    `flags` has what is known so far of the call and of the result.
    """
    is_brief, has_failed = flags & Flag.BRIEF, flags & Flag.FAILED
    if is_brief and not has_failed and not flags & Flag.READ and (size := _FULL_BATCH.search(text)):
        # If this result comes again, it will be about other items.
        return Flag.PENDING if size[0] in call.words else Flag.UNSETTLED
    if _is_content(text, found, flags):
        return 0
    if "retry" in hints and (is_brief or has_failed):
        return Flag.THROTTLED
    if state := _stated_state(text, flags):
        return state
    if flags & Flag.SEARCH and len(found) > 2:
        return 0
    if "idle" in hints:  # a quiet job is still a job, but an empty queue is no wait
        return Flag.PENDING if flags & (Flag.WAITS | Flag.CONSOLE) else Flag.STATUS
    is_terse = len(found) <= _FEW_WORDS
    ended = Flag.ENDED if is_terse and "ended" in hints else 0
    if "pending" in hints or "busy" in hints:
        if has_failed:  # one part may have failed while another runs on
            return Flag.UNSETTLED if flags & (Flag.STATUS | Flag.WAITS) else ended
        is_clear = "pending" in hints or flags & _WATCHES or len(found) <= 3
        if is_brief and flags & Flag.COMMAND and not is_clear:
            return Flag.STATUS
        if is_brief or flags & _WATCHES:
            is_sentence = not is_terse and call.words and not call.handles()
            return Flag.UNSETTLED if is_sentence else Flag.PENDING
    if is_terse and not has_failed and not flags & Flag.COMMAND:
        is_under_way = found[0].endswith(b"ing") and not found[0].endswith(b"thing")
        if is_under_way or text.endswith(b"..."):
            return Flag.UNSETTLED
    return ended


def _is_content(text: bytes, found: list[bytes], flags: int) -> bool:
    """In a file, a listing or a test report, "pending" is content, unless it is all there is."""
    if flags & Flag.WRITE and not flags & Flag.CONSOLE:
        return True
    if flags & Flag.STORED:
        is_bare = len(found) <= 2 and flags & Flag.READ
        return not is_bare or any(map(text.__contains__, b"\n./"))
    return flags & (Flag.READ | Flag.STATUS | Flag.CONSOLE) == Flag.READ and text.count(b"\n") > 4


def _stated_state(text: bytes, flags: int) -> int:
    """The flag for what a field such as "status" says, or 0."""
    state = _STATE.search(text) if b"sta" in text or b"phase" in text else None
    if state is None:
        return 0
    found = words(state[1])
    hints = RESULT.find(found)
    # A whole record, such as an order, may be pending for days with nobody waiting for it.
    is_record = not flags & (Flag.BRIEF | _WATCHES)
    if "pending" in hints or "busy" in hints:
        return Flag.STATUS if is_record and found[0] == b"pending" else Flag.PENDING
    if "ended" in hints or "failure" in hints:
        return Flag.ENDED
    if not found or is_record or text.startswith(b"[") or found[0] in RESULT.words["settled"]:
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
    head = _without_good_news(head)
    own = own_words(words(head), call)
    # A failure is announced at once, in front of a colon, or in the last line.
    places = b" ".join(_BEFORE_A_COLON.findall(head))
    if not call.flags & Flag.WRITE:
        places += b" " + _without_good_news(tail.rpartition(b"\n")[2])
    told = own[: 2 * _FEW_WORDS] + own_words(words(places), call)
    if _says_failed(told, RESULT.find(told)):
        return Flag.FAILED
    return Flag.RECEIPT if call.flags & Flag.WRITE and "success" in RESULT.find(own) else 0


def _without_good_news(text: bytes) -> bytes:
    """Drop phrases such as "0 errors"."""
    may_have_some = b"err" in text or b"fail" in text or b"timed" in text
    return _GOOD_NEWS.sub(b"ok", text) if may_have_some else text


def _exit_code(text: bytes) -> int:
    match = _EXIT_CODE.search(text) if b"exit" in text or b"returncode" in text else None
    return int(match[1]) if match else 0
