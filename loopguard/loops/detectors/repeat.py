"""The same call with the same result, good results included."""

from loopguard.loops.history import Gain, Past, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.rules import LoopRules


def times(past: Past, rules: LoopRules) -> int:
    """How often the call has now had this result."""
    same = past.same
    if same is None:
        return 1
    if same.step >= past.at.tried:
        return same.times + 1
    # A detour does not wipe out a note; a real change earns one free look.
    if same.times >= rules.note_after:
        return same.times + (same.step >= past.at.changed)
    return 1


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | Gain | None:
    same = past.same
    if same is None:
        return _but_for_ids(mark, past, rules)
    if same.step < past.at.learned:
        return None
    count = times(past, rules)
    if mark.flags & Is.THROTTLED:
        # It was told to retry, so the first few are obedience.
        if count < rules.stop_after:
            return Gain.NONE
        return Stall("repeat", count, 0, note=True, stop=count >= 3 * rules.stop_after)
    sure = same.step >= past.at.tried
    return Stall(
        "repeat",
        count,
        weight=1,
        note=count >= rules.note_after,
        stop=sure and count >= rules.stop_after,
    )


def _but_for_ids(mark: Mark, past: Past, rules: LoopRules) -> Stall | None:
    """Only ids, or a failure's numbers, differ. They could be the news, so this never stops."""
    count = 1 + sum(
        seen.mark.call == mark.call
        and seen.mark.outline == mark.outline
        and seen.step >= past.at.tried
        for seen in past.related
    )
    if count == 1:
        return None
    return Stall("repeat", count, 0, note=count >= rules.note_after, scored=False)
