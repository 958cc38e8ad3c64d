"""One file for each way of being stuck, and the order in which they are asked.

Detectors see only hashes and flags. They name a kind of stall, and leave the rest to `escalation`.
"""

from types import ModuleType

from loopguard.loops.detectors import failure, repeat, reread, search, similar, undo, wait
from loopguard.loops.fingerprints import CallFingerprint, Flag
from loopguard.loops.history import Gain, Past, Stall

_DETECTORS: tuple[ModuleType, ...] = (wait, undo, repeat, failure, search, similar, reread)
# The others only compare a call with related ones.
_OF_NEW_TEXT = (search, reread)
_ALWAYS_JUDGED = Flag.NOTHING | Flag.SLEEP | Flag.THOUGHT


def judge_call(mark: CallFingerprint, past: Past) -> Stall | Gain:
    """The first answer of a detector, or else what the call gained."""
    if past.related or mark.flags & _ALWAYS_JUDGED:
        detectors = _DETECTORS
    else:
        detectors = _OF_NEW_TEXT if mark.lines else ()
    for detector in detectors:
        verdict: Stall | Gain | None = detector.judge(mark, past)
        if verdict is not None:
            return verdict if detector is wait else similar.or_dominant(verdict, mark, past)
    if mark.flags & Flag.THOUGHT and mark.flags & Flag.BRIEF:
        return Gain.NONE  # new words between two calls do not make the second one new
    if mark.flags & Flag.FRUITLESS:
        # A new answer to an old question is news, even if it is bad.
        asked_before = any(seen.mark.call == mark.call for seen in past.related)
        return Gain.LEARNED if asked_before else Gain.TRIED
    return Gain.LEARNED if mark.flags & Flag.READ else Gain.CHANGED
