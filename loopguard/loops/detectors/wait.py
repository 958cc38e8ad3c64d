"""Tell waiting from looping. The watch counts the waits, and ends one that never does."""

from loopguard.loops.detectors import repeat
from loopguard.loops.history import Gain, Past, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.rules import LoopRules


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | Gain | None:
    flags, same = mark.flags, past.same
    earlier = [seen.mark for seen in past.related if seen.mark.call == mark.call]
    if same is None:
        only_sleeps = flags & Is.SLEEP and flags & Is.RECEIPT
        polls = flags & Is.PENDING and any(other.outline == mark.outline for other in earlier)
        return Gain.WAITED if only_sleeps or polls else None
    if flags & (Is.PENDING | Is.SLEEP | Is.DECLARED_WAIT) or past.at.asked > same.step:
        return Gain.WAITED

    has_ended = flags & Is.ENDED and not flags & (Is.UNREACHABLE | Is.THROTTLED)
    was_pending = any(other.flags & Is.PENDING for other in earlier)
    if has_ended and was_pending:
        return None  # the job that it waited for is over, so this is a plain repeat
    curable = not has_ended and (flags & (Is.UNREACHABLE | Is.THROTTLED) or not flags & Is.FAILED)

    if flags & Is.WAITS or past.at.slept > same.step:
        likely = curable and not was_pending
        note_at = max(rules.max_polls // 4, rules.stop_after) if likely else rules.stop_after
    elif not curable or flags & (Is.SEARCH | Is.EDIT):
        return None
    elif flags & Is.SLOW and flags & (Is.BRIEF | Is.STATUS):
        return Gain.WAITED
    elif flags & (Is.STATUS | Is.SLOW) or (past.told_to_wait and flags & Is.BRIEF):
        note_at = rules.note_after
    else:
        return None

    # Nothing says that the work goes on. That is worth a note, but no stop before the limit.
    count = repeat.times(past, rules)
    if count < note_at:
        return Gain.WAITED
    return Stall("wait", count, 0, note=True, stop=count >= rules.max_polls, scored=False)
