"""Tell waiting from looping. The watch counts the waits, and ends one that never does."""

from loopguard.loops.detectors import repeat
from loopguard.loops.history import Gain, Past, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.rules import LoopRules


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | Gain | None:
    flags, same = mark.flags, past.same
    if same is None:
        if flags & Is.SLEEP and flags & Is.RECEIPT:
            return Gain.WAITED
        polled = flags & Is.PENDING and any(
            seen.mark.call == mark.call and seen.mark.outline == mark.outline
            for seen in past.related
        )
        return Gain.WAITED if polled else None
    if flags & (Is.PENDING | Is.SLEEP | Is.DECLARED_WAIT):
        return Gain.WAITED

    lets_time_pass = flags & Is.WAITS or past.at.slept > same.step
    has_ended = flags & Is.ENDED and not flags & (Is.UNREACHABLE | Is.STATUS | Is.THROTTLED)
    was_pending = any(s.mark.call == mark.call and s.mark.flags & Is.PENDING for s in past.related)
    if has_ended and was_pending:
        return None  # the job that it waited for is over, so this is a plain repeat
    if lets_time_pass:
        curable = flags & (Is.UNREACHABLE | Is.THROTTLED) or not flags & Is.FAILED
        if curable and not has_ended and not was_pending:
            return Gain.WAITED
        return _maybe_waiting(past, rules, rules.stop_after)

    if flags & Is.STATUS and not has_ended:
        if not flags & Is.FAILED or flags & Is.UNREACHABLE or not flags & Is.ENDED:
            return _maybe_waiting(past, rules, rules.note_after)
    elif past.told_to_wait and flags & Is.BRIEF and not flags & (Is.EDIT | Is.SEARCH):
        if not has_ended and (flags & Is.UNREACHABLE or not flags & Is.FAILED):
            return _maybe_waiting(past, rules, rules.note_after)
    return None


def _maybe_waiting(past: Past, rules: LoopRules, note_at: int) -> Stall | Gain:
    """Worth a note, but stopped only at the limit for waits."""
    count = repeat.times(past, rules)
    if count < note_at:
        return Gain.WAITED
    return Stall("wait", count, 0, note=True, stop=count >= rules.max_polls, scored=False)
