"""What a thread remembers, and the terms in which detectors answer."""

from enum import IntEnum

import msgspec

from loopguard.loops.fingerprints import CallFingerprint, Fingerprint


class SeenCall(msgspec.Struct, gc=False):
    """A call that the thread has made. Trackers share it, so it never changes once it is judged."""

    step: int
    mark: CallFingerprint
    preview: str
    times: int = 1  # how often it has had this result with nothing new in between
    excused: bool = False  # one of those times was a second read after a compaction
    gains: int = 0  # the thread's gains when the repeats earned their note, or so far
    wait: str = ""  # the kind of wait that it was taken for
    change: int | None = None  # in the result's numbers, since the last time
    erratic: bool = False  # those numbers have moved in a way that progress does not
    failures: int = 0  # how often this failure has come, whatever was tried in between
    reruns: int = 0  # how often this check has been run without getting better
    stale: int = 0  # how many steps in a row have had only old answers, this one included
    repeats: bool = False  # the call and its result were both old
    gained: bool = False


class SeenReply(msgspec.Struct, frozen=True, gc=False):
    """A reply without calls."""

    reply: Fingerprint
    times: int = 1
    first_echoed: int = 0  # how much of it was in the prompt when it first came


class LastSteps(msgspec.Struct, frozen=True, gc=False):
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

    recent: tuple[SeenCall, ...]  # oldest first
    related: list[SeenCall]  # those with its arguments or its answer, newest first
    same: SeenCall | None  # the newest that it repeats
    times: int  # how often it has now had this result with nothing learned in between
    at: LastSteps
    told_to_wait: bool
    seconds: float | None
    noted: bool  # the thread has had a note lately


class Gain(IntEnum):
    """What a step that is no stall brought."""

    NONE = 0
    TRIED = 1  # a new attempt, which failed or found nothing
    LEARNED = 2  # a new answer
    CHANGED = 3  # a new action that worked


class Stall(msgspec.Struct, frozen=True, gc=False):
    """A step that brought nothing new."""

    kind: str  # a row of the table in `escalation`
    count: int = 0  # how often, if the detector keeps a count of its own
