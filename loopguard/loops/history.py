"""What a thread remembers, and the terms in which detectors answer."""

from enum import IntEnum

import msgspec

from loopguard.loops.prints import Fingerprint, Mark


class Sighting(msgspec.Struct, frozen=True, gc=False):
    """A call that the thread has made."""

    step: int
    mark: Mark
    preview: str
    times: int = 1  # how often it has had this result with nothing new in between
    excused: bool = False  # one of those times was a re-read after a compaction
    gains: int = 0  # the thread's gains when the repeats earned their note, or so far
    polls: bool = False  # it was taken for a wait


class Statement(msgspec.Struct, frozen=True, gc=False):
    """A reply without calls."""

    print: Fingerprint
    times: int = 1
    first_echoed: int = 0  # how much of it was in the prompt when it first came


class Moments(msgspec.Struct, frozen=True, gc=False):
    """The latest step at which each thing happened; 0 for never."""

    tried: int = 0  # anything new, even a new failure
    learned: int = 0  # anything new that worked
    changed: int = 0  # anything new that worked and may have changed the world
    slept: int = 0
    polled: int = 0
    asked: int = 0  # a message that was sent before came again, after an answer
    compacted: int = 0


class Past(msgspec.Struct, frozen=True, gc=False):
    """What a detector is shown, besides the call to judge."""

    recent: tuple[Sighting, ...]  # oldest first
    related: list[Sighting]  # those with its arguments or its answer, newest first
    same: Sighting | None  # the newest with the same call and result
    at: Moments
    gains: int  # steps that brought something new
    misses: int  # steps that found nothing since the last that worked
    told_to_wait: bool


class Gain(IntEnum):
    """What a step that is no stall brought."""

    NONE = 0
    WAITED = 1
    TRIED = 2
    LEARNED = 3
    CHANGED = 4


class Stall(msgspec.Struct, frozen=True, gc=False):
    """A step that brought nothing new."""

    detector: str
    count: int
    weight: float  # toward a stop: 1 when sure, 0 when it could well be healthy
    note: bool = False  # enough for a note by itself, whatever the thread's score
    stop: bool = False
    scored: bool = True  # it adds to the thread's score
