"""Tell content from a report of progress: a file or a test may say "pending" and mean nothing."""

import re

from loopguard.loops import vocabulary as known
from loopguard.loops.prints import Is

_SIGNS_OF_WORK = Is.PENDING | Is.STATUS | Is.NOT_YET | Is.THROTTLED
_MAY_POLL = Is.STATUS | Is.PROBE | Is.WAITS
_FEW_WORDS = 6

# A file that another process is likely to be writing.
_LIVE_FILE = re.compile(
    r"(?i)\.(?:out|output|err|pid|lock)\b|/(?:proc|sys|run)/"
    r"|(?<![a-z])(?:logs?|status|state|progress)(?![a-z])"
    r"(?![\w-]{0,30}+\.(?!txt|json|log|\d))"  # but not status.py
)
_SOURCE = rb"\.(?:py|[jt]sx?|rb|go|rs|java|kt|c|cc|cpp|h|cs|php|swift)"
_NEXT_COMMAND = re.compile(r"&&|\|\||[;\n]")
_TEST_TALK = re.compile(rb"assert|\d passing|\d examples?,")
_PLACE_IN_CODE = re.compile(rb"%b[:(]\d" % _SOURCE)
_TEST_TOTALS = re.compile(rb"\d (?:failed|failing|failures?|passed|tests?|specs?)\b")
_CHECKLIST = re.compile(rb"(?m)^\W{0,3}\d{0,4}\W{0,2}\[(?:pending|in.progress)\] ")
_CODE_OR_PATH = re.compile(rb"[\n=/(]|%b\b" % _SOURCE)


def command_reads_stored(command: str) -> bool:
    """Whether all that it does is to show files, a repository or an issue."""
    for part in _NEXT_COMMAND.split(command):
        program, *arguments = part.partition("|")[0].split() or ["cd"]
        if program in ("cd", "echo", "git") or arguments[:1] == ["issue"]:
            continue
        if program not in known.FILE_READERS:
            return False
        operands = [word for word in arguments if not word.startswith("-")]
        # The first thing that a search is given is no file.
        if names_a_live_file(" ".join(operands[program.endswith(("grep", "rg")) :])):
            return False
    return True


def names_a_live_file(path: str) -> bool:
    return bool(_LIVE_FILE.search(path))


def is_content(text: bytes, flags: int, call_words: list[bytes], failed: bool) -> bool:
    """`text` is a result in lower case, and `flags` are its call's."""
    if flags & Is.STORED:
        # A file that holds a few words and nothing else is there to give a state.
        is_bare = len(text.split()) <= _FEW_WORDS and not _CODE_OR_PATH.search(text)
        is_record = text.startswith((b"{", b"[", b"#")) and not flags & Is.EVERYDAY
        return not is_bare or is_record or b"git" in call_words
    if flags & _MAY_POLL:
        return False
    runs_tests = not known.TEST_RUNNERS.isdisjoint(call_words) and _TEST_TOTALS.search(text)
    quotes_code = failed and _PLACE_IN_CODE.search(text)
    return bool(runs_tests or quotes_code or _TEST_TALK.search(text) or _CHECKLIST.search(text))


def may_mislead(flags: int) -> bool:
    return bool(flags & _SIGNS_OF_WORK)


def as_quoted(flags: int) -> int:
    """A result's flags, with its signs of work going on taken as mere words."""
    if not may_mislead(flags):
        return flags
    return flags & ~(_SIGNS_OF_WORK | Is.UNREACHABLE | Is.MAY_BE_STATE) | Is.QUOTES_WORK
