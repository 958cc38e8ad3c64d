"""What is kept of a step or a message: hashes, flags and a preview, but none of its text.

Fingerprints are stored as arrays, so add fields only at the end, with defaults, and renumber no
kind or flag. Bits that are missing here may be set in stored rows, and must not be used again.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from operator import methodcaller
from zlib import crc32

import msgspec
from xxhash import xxh3_64_intdigest


class Kind(IntEnum):
    ASIDE = 0  # a client's reminder or context block
    CALLS = 1
    REPLY = 2
    MESSAGE = 3  # from a person, or from a script in a person's place
    CLIENT_WARNING = 4  # the client's own loop detector spoke
    COMPACTED = 5
    OPINION = 6  # a second opinion on the thread's finding


class Flag:
    """Bits of `flags`. Plain integers, because `IntFlag` arithmetic is slow."""

    # What kind of call it is.
    WRITE = 1 << 11
    READ = 1 << 12
    SEARCH = 1 << 13
    COMMAND = 1 << 32  # a command line or a program
    THOUGHT = 1 << 39  # it only thinks aloud
    STORED = 1 << 35  # it shows files, a repository or an issue
    ADVANCES = 1 << 44  # it may move on by itself, as "next" does
    POSITION = 1 << 45  # it takes a page number, an offset or a range of lines
    COUNTED = 1 << 42  # the model says which of a few rounds this is
    MEANT_TO_FAIL = 1 << 51  # the model says that it wants a failure, as in a negative test
    EXEMPT = 1 << 14
    NO_LOOK = WRITE | SEARCH | STORED  # any of these: it is unlikely to be a look at a job

    # Its outcome.
    FAILED = 1 << 0
    NOTHING = 1 << 1  # it found nothing
    FRUITLESS = FAILED | NOTHING  # either
    RECEIPT = 1 << 2  # the result only says that the call was carried out
    SILENT = 1 << 46  # the result has no words
    BRIEF = 1 << 8  # the result is a line or so
    ECHO = 1 << 47  # the result repeats words of the call
    DENIES = 1 << 29  # the result is a sentence with a "no" or "not"
    PAGE = 1 << 40  # the result is a browser's snapshot

    # Signs of a wait.
    DECLARED_WAIT = 1 << 15  # named in `waiting_tools`
    PENDING = 1 << 3  # the result says that work goes on
    UNSETTLED = 1 << 7  # the result, or the model's remark, may mean that
    ENDED = 1 << 4
    TRANSIENT = 1 << 5  # a failure that may pass with time
    THROTTLED = 1 << 6  # a failure that invites a retry
    WAITS = 1 << 9  # the call lets time pass
    SLEEP = 1 << 10  # and does nothing else
    TIMED = 1 << 27  # the call takes a length of time, which may be a pause or a limit
    SLOW = 1 << 19  # the agent took `slow_step` or longer to come back
    STATUS = 1 << 23  # the call's name suggests that it asks for a state
    CONSOLE = 1 << 48  # it looks at a log or a terminal
    STARTED = 1 << 24  # it set something going

    # Of replies and messages.
    PLAN = 1 << 16  # a reply that lists or announces work
    ASKS_FOR_PLAN = 1 << 17
    ASKS_TO_WAIT = 1 << 18
    SCRIPTED = 1 << 38  # a message that no person wrote
    LONG = 1 << 49  # a message that nobody would type twice
    STUCK = 1 << 50  # of a second opinion


class CallFingerprint(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One call with its result."""

    call: int = 0
    result: int = 0  # without times, durations and labelled ids
    outline: int = 0  # also without other ids, numbers, repeated lines and the order of lines
    gist: int = 0  # without its echo of the call, to compare the answers to different calls
    operation: int = 0  # the call without the item that it works on
    values: int = 0  # the arguments whatever their keys, so that an edit and its undoing agree
    template: int = 0  # the call without its numbers
    flags: int = 0
    # These three are 16-bit hashes of words.
    handles: tuple[int, ...] = ()  # the things that the call names
    offers: tuple[int, ...] = ()  # the things that an action's result hands out
    terms: tuple[int, ...] = ()  # a sample of the arguments
    subject: int = 0  # the paths and ids that the call names
    lines: bytes = b""  # a `sketch` of the result's lines
    footer: tuple[int, int] | None = None  # the last line less its digits, and all before it
    tool: int = 0  # 0 in rows from version 0.1, whose hashes were made in another way
    # Sums of the result's numbers, each offset by a hash of its text. Only the difference between
    # two results with one outline means anything.
    numbers: int = 0
    shares: int = 0  # percentages, and the 3 of "3 of 9"
    durations: int = 0
    words: int = 0  # how many different words the result has, or 0 if it is mostly numbers
    duplicates: int = 0  # how many of its lines repeat an earlier one


class Prose(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A reply without calls."""

    sample: tuple[int, ...]  # the lowest hashes of its words
    figures: int  # its numbers and how many of its tasks are ticked off
    tasks: int
    # The rest are only for a request without history.
    prompt: int = 0
    echoed: int = 0  # how many of the reply's lines were in the prompt
    action: int = 0  # the call that the reply writes out
    prompt_words: bytes = b""  # with an action, a bit for each word of the prompt
    reply_words: bytes = b""


class Fingerprint(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: Kind = Kind.ASIDE
    preview: str = ""
    marks: tuple[CallFingerprint, ...] = ()
    digest: int = 0  # of a reply or message
    flags: int = 0
    prose: Prose | None = None
    seconds: float | None = None  # how long the agent took to come back, if that is known
    clock: int | None = None  # the minute of the day that a message states
    remark: str = ""  # of a second opinion


encode: Callable[[str], bytes] = methodcaller("encode", "utf-8", "surrogatepass")


def digest(text: str) -> int:
    return xxh3_64_intdigest(encode(text))


def short_hashes(items: Iterable[bytes]) -> Iterator[int]:
    """A 16-bit hash of each."""
    return (crc32(item) & 0xFFFF for item in items)


def sketch(lines: Iterable[bytes]) -> bytes:
    """Two bytes for each line."""
    return array("H", sorted(short_hashes(lines))).tobytes()


def unseen_lines(lines: bytes, earlier: Iterable[bytes]) -> int:
    """How many lines of a sketch are in none of the earlier sketches."""
    return len(set(array("H", lines)).difference(array("H", b"".join(earlier))))
