"""The same call with the same result, good results included."""

from itertools import takewhile

from loopguard.loops.history import Gain, Past, Sighting, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.settings import WINDOW, LoopRules

# After a note, this many new things are a detour. More are progress, and the count starts again.
_DETOUR = 4


def last_time(mark: Mark, related: list[Sighting], last_step: int) -> Sighting | None:
    """The latest sighting of this call with this result."""
    # An id that the agent went on to use is an item. One that it never used is noise.
    ids_are_noise = not mark.flags & (Is.BARE_ID | Is.FAILED | Is.NOTHING)
    for seen in related:
        other = seen.mark
        if other.call == mark.call and (
            other.result == mark.result
            or (ids_are_noise and seen.step == last_step and other.outline == mark.outline)
        ):
            return seen
    return None


def times(past: Past, rules: LoopRules) -> int:
    """How often the call has now had this result with nothing learned in between."""
    same = past.same
    if same is None or same.step <= _last_other_answer(same.mark, past):
        return 1
    if same.step >= past.at.tried:
        return same.times + 1
    if same.times >= rules.note_after and past.gains - same.gains <= _DETOUR:
        return same.times + (same.step >= past.at.changed)  # a real change earns one free look
    return 1


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | Gain | None:
    same = past.same
    if same is None:
        return _but_for_numbers(mark, past, rules)
    if same.step < past.at.learned:
        return None
    count = times(past, rules)
    if count < rules.note_after and (draws := _draws(mark, past)):
        # A switch that is flipped for ever looks the same, until it has filled the window.
        noted, stopped = draws >= rules.stop_after, draws >= max(WINDOW // 2, rules.stop_after + 1)
        return Stall("repeat", draws, 0, note=noted, stop=stopped, scored=False)
    if mark.flags & Is.THROTTLED:
        # It was told to retry, so the first few are obedience.
        if count < rules.stop_after:
            return Gain.NONE
        return Stall("repeat", count, 0, note=True, stop=count >= 3 * rules.stop_after)
    sure = same.step >= past.at.tried
    limit = rules.stop_after - 1 if _is_plain(mark, past, count, rules) else rules.stop_after
    note, stop = count >= rules.note_after, sure and count >= limit
    return Stall("repeat", count, weight=1, note=note, stop=stop)


def _is_plain(mark: Mark, past: Past, count: int, rules: LoopRules) -> bool:
    """Back to back, fruitless, and twice more since the note: the surest loop stops one sooner."""
    if not mark.flags & (Is.FAILED | Is.NOTHING) or count < rules.note_after + 2:
        return False
    return all(
        seen.mark.call == mark.call and seen.mark.result == mark.result
        for seen in past.recent[1 - count :]
    )


def _last_other_answer(mark: Mark, past: Past) -> int:
    """The step at which the call last answered otherwise, if no other call has been made since."""
    if not mark.flags & Is.FAILED:
        for seen in reversed(past.recent):
            if seen.mark.call != mark.call:
                break
            if seen.mark.outline != mark.outline:
                return seen.step
    return 0


def _draws(mark: Mark, past: Past) -> int:
    """How often the result has come up, if the call's answers come and go by themselves.

    A die or a sensor gives an old answer again, and that is still a new reading.
    """
    run = takewhile(lambda seen: seen.mark.call == mark.call, reversed(past.recent))
    hits = [seen.step for seen in run if seen.mark.result == mark.result]
    return len(hits) + 1 if hits and hits[-1] <= _last_other_answer(mark, past) else 0


def _but_for_numbers(mark: Mark, past: Past, rules: LoopRules) -> Stall | None:
    """One failure with other numbers in it. They could be progress, so this never stops."""
    if not mark.flags & (Is.FAILED | Is.NOTHING):
        return None
    if not mark.terms and past.recent and past.recent[-1].mark.call != mark.call:
        return None  # it takes the next item from a queue of failures
    count = 1 + sum(
        seen.mark.call == mark.call
        and seen.mark.outline == mark.outline
        and seen.step >= past.at.tried
        for seen in past.related
    )
    if count == 1:
        return None
    return Stall("repeat", count, 0, note=count >= rules.note_after, scored=False)
