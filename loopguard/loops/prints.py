"""What is kept of a happening: hashes, flags and a preview, but none of its text.

Prints are stored as arrays, so add fields only at the end, with defaults, and renumber nothing.
"""

from enum import IntEnum

import msgspec
from xxhash import xxh3_64_intdigest


class Kind(IntEnum):
    ASIDE = 0  # a client's reminder or context block
    CALLS = 1
    REPLY = 2
    MESSAGE = 3  # from a person, or from a script in a person's place
    CLIENT_WARNING = 4  # the client's own loop detector spoke
    COMPACTED = 5


class Is:
    """Bits of `flags`. Plain integers, because `IntFlag` arithmetic is slow."""

    FAILED = 1 << 0
    NOTHING = 1 << 1  # it found nothing
    RECEIPT = 1 << 2  # the result only says that the call was carried out
    PENDING = 1 << 3  # the result says that work goes on
    ENDED = 1 << 4  # the result says that work is over, well or badly
    UNREACHABLE = 1 << 5  # a failure that time may cure
    THROTTLED = 1 << 6  # a failure that invites a retry
    STATUS = 1 << 7  # it asks for a state, or reports one in words that we do not know
    BRIEF = 1 << 8  # the result is a line or so
    WAITS = 1 << 9  # the call lets time pass
    SLEEP = 1 << 10  # and does nothing else
    EDIT = 1 << 11
    READ = 1 << 12  # it changes nothing
    SEARCH = 1 << 13
    EXEMPT = 1 << 14
    DECLARED_WAIT = 1 << 15  # named in `waiting_tools`
    PLAN = 1 << 16  # a reply that lists or announces work
    ASKS_FOR_PLAN = 1 << 17
    ASKS_TO_WAIT = 1 << 18
    SLOW = 1 << 19  # seen live: the agent took a while to come back with the result
    BULKY = 1 << 20  # the arguments are long, as an edit's content is
    TESTED = 1 << 21  # the result is a report of tests
    ONE_WORD = 1 << 22  # the result, apart from its echo of the call
    PROBE = 1 << 23  # it is what a poll might look like, but so is much else
    STARTED = 1 << 24  # the result says that something was set going
    NOT_YET = 1 << 25  # a failure that says the work goes on
    FINE = 1 << 26  # the result says "ok" and no more
    MAY_SLEEP = 1 << 27  # the call has the shape of a pause, in words that we do not know
    WRITES = 1 << 28  # an edit to a file or the like, which sets nothing going
    DENIES = 1 << 29  # the result is a sentence with a "no" or "not"
    BARE_ID = 1 << 30  # an id in the result is what the call was for
    BY_ID = 1 << 31  # an unknown tool that is given only a number or an id
    COMMAND = 1 << 32  # the call is a command line or a program
    EVERYDAY = 1 << 33  # it searches, reads a file or does another thing that nobody waits on
    MAY_BE_STATE = 1 << 34  # the result has the shape of a status, whatever its words
    STORED = 1 << 35  # the call shows files, a repository, an issue or a to-do list
    QUOTES_WORK = 1 << 36  # the result has words such as "pending", but as part of its content
    WRITTEN = 1 << 37  # the call was written out in a reply, and answered in a message
    SCRIPTED = 1 << 38  # a message that is only a script's counter
    THOUGHT = 1 << 39  # the call only thinks aloud
    PAGE = 1 << 40  # the result is a browser's snapshot of a page
    LINES = 1 << 41  # the result has several lines, and its gist is those in any order
    TICKED_OFF = 1 << 42  # the model says which of a stated number of items this is
    GUESSED = 1 << 43  # a failure that only a word somewhere in the result suggests


class Mark(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One call with its result."""

    call: int
    result: int  # without what is certainly noise
    outline: int  # also without what may be noise
    gist: int  # the outline without its echo of the arguments
    operation: int  # the call without the item that it works on
    values: int  # the arguments whatever their keys, so an edit and its undoing agree
    terms: int  # a bit per word of the arguments
    flags: int
    # 16-bit hashes of words: enough to see that a call asks about what another handed out.
    handles: tuple[int, ...] = ()  # the things that the call names
    offers: tuple[int, ...] = ()  # those, and the first words of its result
    stages: tuple[int, ...] = ()  # for a written call, its outline after each message
    subject: int = 0  # the paths and ids that the call names, if any
    lines: bytes = b""  # a sketch of what a read of a file showed
    # If the result ends in a count of steps or tokens: that less its numbers, and all before it.
    footer: tuple[int, int] | None = None

    def resembles(self, other: "Mark") -> bool:
        shared, either = self.terms & other.terms, self.terms | other.terms
        return shared.bit_count() >= 0.4 * either.bit_count()

    def words_apart(self, other: "Mark") -> int:
        """The most words that either call has and the other lacks."""
        return max((self.terms & ~other.terms).bit_count(), (other.terms & ~self.terms).bit_count())

    def swaps_a_word_of(self, other: "Mark") -> bool:
        """Whether two short calls differ as the items of a batch do."""
        return self.terms.bit_count() <= 8 and self.words_apart(other) <= 1


class Prose(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A reply without calls."""

    sample: tuple[int, ...]  # the lowest hashes of its words
    figures: int  # its numbers and how many of its tasks are ticked off
    tasks: int
    prompt: int = 0  # only for a request without history
    echoed: int = 0  # how many of its lines were in that prompt


class Fingerprint(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: Kind = Kind.ASIDE
    preview: str = ""
    marks: tuple[Mark, ...] = ()  # for a reply or message, its half of a written call
    digest: int = 0  # of a reply or message
    flags: int = 0
    prose: Prose | None = None


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def digest(text: str) -> int:
    return xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"))
