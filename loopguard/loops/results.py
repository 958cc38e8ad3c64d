"""Read a tool's result: did the call fail, find nothing, or report work still going on?"""

import re
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from loopguard.loops import noise
from loopguard.loops import vocabulary as known
from loopguard.loops.calls import Call
from loopguard.loops.prints import Is, encode

# A longer result is a document: its words are about its subject, not about the call.
_MESSAGE = 600
_LINE = 160
_OPENING = 20  # words

_EXIT_CODE = re.compile(rb"(?:exit(?:ed with)?.?(?:code|status)|returncode)\W{1,4}(\d{1,3})")
# What clients wrap around a command's output.
_ENVELOPE = re.compile(
    rb"""<(?:/?(?:output|stdout|stderr|untrusted_context)>|returncode>\d{1,3}</returncode>)
    | process\ (?:exited\ with\ code\ \d{1,3}|group\ pgid) | command\ exited\ with\ code\ \d{1,3}
    | exit.code\W{1,4}\d{1,3} | script\ completed | wall.time(?:_seconds)? | chunk.id
    | original.token.count | output"?: | std(?:out|err)"?:
    | \((?:empty|no\ output|\w{1,20}\ completed\ with\ no\ output)\)""",
    re.VERBOSE,
)
_EXCEPTION_ENDINGS = (b"error ", b"exception ", b"denied ", b"exceeded ", b"notfound ")
_ENVELOPE_HINTS = (b"output", b"exit", b"stdout", b"returncode", b"empty")
_NO_FAILURE = re.compile(
    rb" (?:(?:0|no|zero|without) (?:errors?|failed|failures?|failing)"
    rb"|(?:errors?|err|failed|failures?) (?:0|null|none|false))(?= )"
)
_EMPTY_FIELD = re.compile(rb'"(?:errors?|err)": ?(?:\[\]|""|\{\})')
_NO_ROWS = re.compile(rb"(?:\[\]|\{\}|null|none|\{(?:[^\[\]]{0,80}: ?\[\])[^\[\]]{0,80}\})")
_STATE = re.compile(rb"(?:status|state|phase)\W{1,6}([a-z_ ]{2,24})")
_TEST_REPORT = re.compile(rb"FAIL|Assertion|[0-9] (?:failed|failing|passed)")
# "40% complete", "3 of 9 done" and "finished: false" have the words of an ending, but are none.
_PARTLY = re.compile(
    rb"(?<!100)%|\d(?: of |/)\d|\bnot |(?:ed|_at|done|complete|code)\W{1,4}(?:false|null|none|no)\b"
)
_POSITION = re.compile(rb"line \d{1,9}(?:,? column \d{1,9})?")


class Result(NamedTuple):
    exact: int
    outline: int
    gist: int
    flags: int


def read_result(text: str, failed: bool, call: Call) -> Result:
    steady = noise.steady(encode(noise.without_reminders(text)))
    plain = noise.without_ids(steady)
    if len(plain) <= _MESSAGE:
        flags, rest = _read_message(plain.lower(), failed, call)
    else:
        flags, rest = _read_document(plain, failed, call), plain
    if flags & Is.FAILED and call.flags & Is.EDIT and _TEST_REPORT.search(plain[-_MESSAGE:]):
        flags |= Is.TESTED
    if flags & (Is.FAILED | Is.NOTHING):
        # Here an id cannot be what the agent was after, and a number may not be.
        steady, plain = plain, noise.without_numbers(plain)
    return Result(
        xxh3_64_intdigest(steady), xxh3_64_intdigest(plain), xxh3_64_intdigest(rest), flags
    )


def _read_message(text: bytes, failed: bool, call: Call) -> tuple[int, bytes]:
    """The flags, and the words that are no echo of the call."""
    code = 0
    if any(map(text.__contains__, _ENVELOPE_HINTS)):
        code = _exit_code(text)
        # Codex shows a session id in place of an exit code while a command runs.
        if b'"session_id"' in text and b"wall_time" in text and b"exit_code" not in text:
            return Is.PENDING, text
        text = _ENVELOPE.sub(b" ", text).strip()
    if b"err" in text:
        text = _EMPTY_FIELD.sub(b"", text)
    found = known.words(_POSITION.sub(b"", text))
    if not found and not (text and _NO_ROWS.fullmatch(text)):
        if call.flags & Is.SEARCH and code <= 1:
            return Is.NOTHING | Is.BRIEF, b""
        return Is.BRIEF | (Is.FAILED if failed or code else Is.RECEIPT), b"%d" % code

    found, line = _without_denied_failures(found)
    echo = set(call.words)
    own = [word for word in found if word not in echo]
    brief = len(text) <= _LINE
    flags = (Is.BRIEF if brief else 0) | (Is.ONE_WORD if len(own) <= 1 else 0)
    says_nothing = known.NOTHING.within(found, line) or _NO_ROWS.fullmatch(text)
    negated = known.NEGATION.within(found[:_OPENING], line)
    succeeded = known.SUCCESS.within(own, line)
    # What an edit reports may quote the code that it wrote.
    opening = own[:_OPENING] if call.flags & Is.EDIT and succeeded else own
    # "find: ..." is how a Unix program complains.
    complains = call.words and text.startswith((call.words[0] + b": ", b"/bin/bash: ", b"bash: "))
    says_failed = (
        known.FAILURE.within(opening, line)
        or _names_exception(opening)
        or (complains and call.flags & Is.SEARCH)
    )

    if brief and not call.flags & Is.EDIT and says_nothing:
        flags |= Is.NOTHING
    elif failed or code or says_failed or (negated and call.flags & Is.EDIT and not succeeded):
        flags |= Is.FAILED
        flags |= Is.UNREACHABLE if known.UNREACHABLE.within(found, line) else 0
    elif negated and call.flags & Is.SEARCH and len(own) <= 12:
        flags |= Is.NOTHING
    elif not own or (succeeded and (call.flags & Is.EDIT or (brief and not negated))):
        flags |= Is.RECEIPT
    if not call.flags & Is.EDIT or call.flags & Is.WAITS:
        flags |= _progress_flags(
            text, own if call.flags & Is.SEARCH else found, line, flags | call.flags
        )
    if not flags & Is.FAILED and not call.flags & Is.READ and known.STARTED.within(found, line):
        flags |= Is.STARTED
    if known.THROTTLED.within(found, line) and (brief or flags & Is.FAILED):
        flags |= Is.THROTTLED
    return flags, b" ".join(own)


def _progress_flags(text: bytes, found: list[bytes], line: bytes, flags: int) -> int:
    """Whether a message reports on work that is going on, or that has ended."""
    reports = flags & (Is.STATUS | Is.WAITS) or known.STATE_FIELDS.intersection(found)
    # A search's hits may say anything, but a few words are a status that was looked up.
    if not reports and (not flags & Is.BRIEF or (flags & Is.SEARCH and len(found) > 6)):
        return 0
    if known.PENDING.within(found, line):
        return Is.NOT_YET | Is.UNREACHABLE if flags & Is.FAILED else Is.PENDING
    ended = Is.ENDED if known.ENDED.within(found, line) and not _PARTLY.search(text) else 0
    if flags & (Is.FAILED | Is.NOTHING):
        return ended
    if known.BUSY.within(found, line):
        return Is.STATUS if ended or known.NEGATION.within(found, line) else Is.PENDING
    if ended or flags & Is.SEARCH:
        return ended
    if flags & Is.RECEIPT:
        state = _STATE.search(text)
        named = known.words(state[1]) if state else []
        if not named or known.SUCCESS.within(named, known.as_line(named)):
            return Is.STATUS if _PARTLY.search(text) else 0
    # A state that we do not know, or a few words with a present participle or a percentage.
    ongoing = len(found) <= 8 and (b"ing " in line or b"%" in text or text.endswith(b"..."))
    return Is.STATUS if reports or ongoing else 0


def _read_document(text: bytes, failed: bool, call: Call) -> int:
    head, tail = text[:_LINE].lower(), text[-_LINE:].lower()
    if failed or _exit_code(head) or _exit_code(tail):
        return Is.FAILED
    opening = text[:_MESSAGE].lower()
    if (b"stat" in opening or b"phase" in opening) and (state := _STATE.search(opening)):
        found = known.words(state[1])
        line = known.as_line(found)
        if known.PENDING.within(found, line) or known.BUSY.within(found, line):
            is_report = head.startswith(b"{") or not call.flags & (Is.READ | Is.EDIT)
            return Is.PENDING if is_report else Is.STATUS
    if call.flags & Is.READ:
        return 0
    ends = head if call.flags & Is.EDIT else head + b" " + tail.rpartition(b"\n")[2]
    found, line = _without_denied_failures(known.words(ends))
    echo = set(call.words)
    found = [word for word in found if word not in echo]
    if call.flags & Is.EDIT and known.SUCCESS.within(found, line):
        return Is.RECEIPT
    refused = call.flags & Is.EDIT and known.NEGATION.within(found, line)
    return (
        Is.FAILED if refused or known.FAILURE.within(found, line) or _names_exception(found) else 0
    )


def _without_denied_failures(found: list[bytes]) -> tuple[list[bytes], bytes]:
    """The words and their line, less good news such as "0 errors"."""
    line = known.as_line(found)
    if b" err" not in line and b" fail" not in line:
        return found, line
    line = _NO_FAILURE.sub(b"", line)
    return line.split(), line


def _exit_code(text: bytes) -> int:
    match = _EXIT_CODE.search(text) if b"exit" in text or b"returncode" in text else None
    return int(match[1]) if match else 0


def _names_exception(found: list[bytes]) -> bool:
    line = known.as_line(found)
    return any(map(line.__contains__, _EXCEPTION_ENDINGS))
