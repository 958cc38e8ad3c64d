"""An edit that is applied and undone, or applied once more."""

from loopguard.loops.detectors import repeat
from loopguard.loops.history import Past, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.settings import LoopRules


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | None:
    if not mark.flags & (Is.EDIT | Is.RECEIPT | Is.ONE_WORD) or mark.flags & (Is.FAILED | Is.READ):
        return None
    if past.same and past.same.step < past.at.changed and mark.flags & Is.BULKY:
        # It writes a version that it has already tried and moved on from.
        return Stall("undo", 2, weight=1) if mark.flags & Is.EDIT else None
    # The same values under swapped keys: whatever the tool calls them, old and new changed places.
    flips = [
        seen
        for seen in past.related
        if seen.mark.values == mark.values and not seen.mark.flags & Is.FAILED
    ]
    since_last_change = sum(seen.step >= past.at.changed for seen in flips)
    # Taking an edit back once is a decision. Making it again, with nothing else changed, is not.
    if len(flips) < 2 or not since_last_change or flips[0].mark.call == mark.call:
        return None
    count = min(since_last_change + 1, len(flips)) + 1
    return Stall(
        "undo",
        count,
        weight=1,
        note=count > rules.note_after,
        stop=repeat.times(past, rules) >= rules.stop_after,
    )
