"""Calls in a row that find nothing, however they are worded."""

from loopguard.loops.detectors.relation import relation
from loopguard.loops.fingerprints import CallFingerprint, Flag
from loopguard.loops.history import Gain, Past, Stall

_EMPTY = Flag.NOTHING | Flag.SILENT


def judge(mark: CallFingerprint, past: Past) -> Stall | Gain | None:
    flags = mark.flags
    if not flags & _EMPTY or flags & (Flag.WRITE | Flag.FAILED | Flag.THOUGHT):
        return None
    misses = [
        seen
        for seen in reversed(past.recent)
        if seen.step >= past.at.learned and seen.mark.flags & _EMPTY and seen.mark.call != mark.call
    ]
    if not misses:
        return None
    related = relation(mark, misses)
    if related == "number" and (flags & (Flag.POSITION | Flag.NOTHING) or mark.subject):
        return Stall("empty page")
    # The same question put to another item is an audit, where "nothing" is an answer.
    is_list_of_names = flags & Flag.NOTHING and misses[0].mark.operation != mark.operation
    if flags & Flag.COUNTED or related == "number" or (related == "item" and not is_list_of_names):
        return Gain.LEARNED if flags & (Flag.NOTHING | Flag.READ) else Gain.CHANGED
    if related == "item":
        return Stall("miss" if len(mark.terms) <= 6 else "same answer")
    if related == "reworded":
        return Stall("reworded miss" if flags & (Flag.NOTHING | Flag.READ) else "unmoved")
    return Stall("miss") if flags & Flag.NOTHING else None
