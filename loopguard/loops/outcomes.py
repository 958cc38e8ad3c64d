"""What a result says of its call: did it fail, find nothing, or only confirm?"""

import re
from http import HTTPStatus

from loopguard.loops import lines, progress
from loopguard.loops import vocabulary as known
from loopguard.loops.calls import Call
from loopguard.loops.prints import Is

# A longer result is a document: its words are about its subject, not about the call.
MESSAGE = 600
LINE = 160
_OPENING = 20  # words

_EXIT_CODE = re.compile(rb"(?:exit(?:ed with)?.?(?:code|status)|returncode)\W{1,4}(\d{1,3})")
# What clients wrap around a command's output.
_ENVELOPE = re.compile(
    rb"""<(?:/?(?:output|stdout|stderr|untrusted_context)>|returncode>\d{1,3}</returncode>)
    | process\ (?:exited\ with\ code\ \d{1,3}|group\ pgid) | command\ exited\ with\ code\ \d{1,3}
    | exit.(?:code|status)\W{1,4}\d{1,3} | script\ completed | wall.time(?:_seconds)? | chunk.id
    | (?:error|signal|background\ pids):\ \(none\) | directory:\ \(root\)
    | original.token.count | output"?: | std(?:out|err)"?:
    | \((?:empty|no\ output|\w{1,20}\ completed\ with\ no\ output)\)""",
    re.VERBOSE,
)
_EXCEPTION_ENDINGS = (b"error ", b"exception ", b"denied ", b"exceeded ", b"notfound ")
_ENVELOPE_HINTS = (b"output", b"exit", b"stdout", b"returncode", b"empty")
_NO_FAILURE = re.compile(
    rb" (?:(?:0|(?:no|zero|without)(?: (?!such )[a-z]+)?) (?:errors?|failed|failures?|failing)"
    rb"|(?:errors?|err|failed|failures?|invalid|timed out|rejected) (?:0|null|none|false))(?= )"
)
_EMPTY_FIELD = re.compile(rb'"(?:errors?|err|failed|failures|warnings)": ?(?:\[\]|""|\{\})')
_NO_ROWS = re.compile(rb"(?:\[\]|\{\}|null|none|\{(?:[^\[\]]{0,80}: ?\[\])[^\[\]]{0,80}\})")
_TEST_REPORT = re.compile(rb"FAIL|Assertion|[0-9] (?:failed|failing|passed)")
_TESTS_FAIL = re.compile(rb"[1-9]\d{0,4} (?:failing test|failed test|tests? failed)")
_HTTP_FAILURES = {f"{s} {s.phrase}".lower().encode() for s in HTTPStatus if s >= 400}
_HTTP_SUCCESS = re.compile(rb"(?:http\S{0,4} )?(?:204 no content|304 not modified)")
_SURELY_FAILED = re.compile(rb"(?:error|exception|fatal|failed)\W?[: ]|traceback|\A\W*[45]\d\d ")
_ESCAPED_BREAK = re.compile(rb"(?<!\\)\\[nrt]")
_POSITION = re.compile(rb"line \d{1,9}(?:,? column \d{1,9})?")


def with_tests(text: bytes, flags: int) -> int:
    """For an edit, whose tool may also run the tests."""
    if flags & Is.RECEIPT and _TESTS_FAIL.search(text, 0, MESSAGE):  # written, but no good
        return flags & ~Is.RECEIPT | Is.FAILED | Is.TESTED
    is_report = flags & Is.FAILED and _TEST_REPORT.search(text[-MESSAGE:])
    return flags | Is.TESTED if is_report else flags


def unwrapped(text: bytes) -> bytes:
    return _ENVELOPE.sub(b" ", text[:MESSAGE].lower()).strip()


def confirms(found: list[bytes]) -> bool:
    return known.SUCCESS.within(found, known.as_line(found))


def in_message(text: bytes, failed: bool, call: Call) -> tuple[int, bytes]:
    """The flags, and the words that are no echo of the call."""
    code = 0
    if any(map(text.__contains__, _ENVELOPE_HINTS)):
        code = _exit_code(text)
        # Codex shows a session id in place of an exit code while a command runs.
        if b'"session_id"' in text and b"wall_time" in text and b"exit_code" not in text:
            return Is.PENDING, text
        text = _ENVELOPE.sub(b" ", text).strip()
    if b"\\" in text and text.startswith(b"{"):
        text = _ESCAPED_BREAK.sub(b" ", text)
    if b'":' in text:
        text = _EMPTY_FIELD.sub(b"", text)
    found = known.words(_POSITION.sub(b"", text) if b"line " in text else text)
    if not found and not (text and _NO_ROWS.fullmatch(text)):
        if call.flags & Is.SEARCH and code <= 1:  # grep exits 1 when nothing matches
            return Is.NOTHING | Is.BRIEF, b""
        return Is.BRIEF | (Is.FAILED if failed or code else Is.RECEIPT), b"%d" % code

    found, line = _without_denied_failures(found)
    echo = set(call.words)
    own = [word for word in found if word not in echo]
    brief = len(text) <= LINE
    flags = (Is.BRIEF if brief else 0) | (Is.ONE_WORD if len(own) <= 1 else 0)
    if not call.flags & Is.READ and not (failed or code) and text in (b"{}", b"null", b"none"):
        return Is.BRIEF | Is.RECEIPT, text
    says_nothing = known.NOTHING.within(found, line) or _NO_ROWS.fullmatch(text)
    negated = known.NEGATION.within(found[:_OPENING], line) and known.FAULTS.isdisjoint(own)
    succeeded = known.SUCCESS.within(own, line)
    # What an edit reports may quote the code that it wrote.
    opening = own[:_OPENING] if call.flags & Is.EDIT and succeeded else own
    if b"\n" in text and call.flags & (Is.WRITES | Is.STORED):
        # Below its first line, a receipt may give warnings, and a file may say anything.
        first_line = known.words(text.partition(b"\n")[0])
        if confirms(first_line) if call.flags & Is.WRITES else text.count(b"\n") >= lines.FEWEST:
            opening = [word for word in opening if word in first_line]
    # "find: ..." is how a Unix program complains.
    complains = call.words and text.startswith((call.words[0] + b": ", b"/bin/bash: ", b"bash: "))
    says_failed = (
        known.FAILURE.within(opening, line)
        or _names_exception(opening)
        or text in _HTTP_FAILURES
        or (complains and call.flags & Is.SEARCH)
    )

    if brief and not call.flags & Is.EDIT and says_nothing:
        flags |= Is.NOTHING
    elif failed or code or says_failed:
        flags |= Is.FAILED
        if not (failed or code or _SURELY_FAILED.search(text) or _TESTS_FAIL.search(text)):
            flags |= Is.GUESSED
    elif _HTTP_SUCCESS.match(text):
        flags |= Is.RECEIPT
    elif negated and call.flags & Is.EDIT and not succeeded:
        flags |= Is.FAILED | Is.DENIES | Is.GUESSED
    elif negated and call.flags & Is.SEARCH and len(own) <= 12:
        flags |= Is.NOTHING
    elif not own or (succeeded and (call.flags & Is.EDIT or (brief and not negated))):
        flags |= Is.RECEIPT
    elif negated and brief and len(own) >= 4:
        flags |= Is.DENIES
    if flags & Is.FAILED and known.UNREACHABLE.within(found, line):
        flags |= Is.UNREACHABLE
    if own and known.ALL_WELL.issuperset(own):
        flags |= Is.FINE
    if not call.flags & Is.EDIT or call.flags & Is.WAITS:
        told = own if call.flags & Is.SEARCH else found
        flags |= progress.in_message(text, told, line, flags | call.flags, call)
        if progress.could_be_a_state(text, own, flags | call.flags):
            flags |= Is.MAY_BE_STATE
    if brief and not flags & Is.FAILED:
        flags |= progress.in_batch(line, call)
    if not flags & Is.FAILED and not call.flags & Is.READ and known.STARTED.within(found, line):
        flags |= Is.STARTED
    if known.THROTTLED.within(found, line) and (brief or flags & Is.FAILED):
        flags |= Is.THROTTLED
    # In "Here is a page on X", the echo is all that tells one answer from another. In a language
    # that we cannot read, the same shape may say that there is no such page.
    is_frame = not (negated or flags & (Is.FAILED | Is.NOTHING)) and (
        len(own) <= 2 or not known.ENGLISH.isdisjoint(own)
    )
    return flags, text if is_frame else b" ".join(own)


def in_document(text: bytes, failed: bool, call: Call) -> int:
    head, tail = text[:LINE].lower(), text[-LINE:].lower()
    if failed or _exit_code(head) or _exit_code(tail):
        return Is.FAILED
    if state := progress.in_document(text[:MESSAGE].lower(), call):
        return state
    if call.flags & Is.READ:
        return 0
    ends = head if call.flags & Is.EDIT else head + b" " + tail.rpartition(b"\n")[2]
    found, line = _without_denied_failures(known.words(ends))
    echo = set(call.words)
    found = [word for word in found if word not in echo]
    if call.flags & Is.EDIT and known.SUCCESS.within(found, line):
        return Is.RECEIPT
    refused = call.flags & Is.EDIT and known.NEGATION.within(found, line)
    says_failed = refused or known.FAILURE.within(found, line) or _names_exception(found)
    return Is.FAILED if says_failed else 0


def _without_denied_failures(found: list[bytes]) -> tuple[list[bytes], bytes]:
    """The words and their line, less good news such as "0 errors"."""
    line = known.as_line(found)
    if b" status running " in line:  # what timed out was only the look at it
        line = line.replace(b" timeout ", b" ")
    elif not any(map(line.__contains__, (b" err", b" fail", b" 0 ", b" false "))):
        return found, line
    line = _NO_FAILURE.sub(b"", line)
    return line.split(), line


def _exit_code(text: bytes) -> int:
    match = _EXIT_CODE.search(text) if b"exit" in text or b"returncode" in text else None
    return int(match[1]) if match else 0


def _names_exception(found: list[bytes]) -> bool:
    line = known.as_line(found)
    return any(map(line.__contains__, _EXCEPTION_ENDINGS))
