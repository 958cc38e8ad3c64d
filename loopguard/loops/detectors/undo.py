"""An edit that is applied and undone, or a version of a file that is written again."""

from loopguard.loops.fingerprints import CallFingerprint, Flag
from loopguard.loops.history import Past, Stall


def judge(mark: CallFingerprint, past: Past) -> Stall | None:
    if mark.flags & (Flag.READ | Flag.FAILED):
        return None
    if past.same and past.same.step >= past.at.learned and mark.flags & Flag.WRITE and mark.subject:
        since = (seen.mark for seen in past.recent if seen.step > past.same.step)
        if any(other.flags & Flag.WRITE and other.subject == mark.subject for other in since):
            return Stall("undo")
    flips = [
        seen
        for seen in past.related
        if seen.mark.values == mark.values and not seen.mark.flags & Flag.FAILED
    ]
    # Taking an edit back once is a decision. Making it again, with nothing else changed, is not.
    if len(flips) < 2 or flips[0].step < past.at.changed or flips[0].mark.call == mark.call:
        return None
    return Stall("undo")
