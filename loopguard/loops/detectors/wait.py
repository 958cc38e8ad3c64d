"""Tell waiting from looping. The watch counts the waits, and ends one that never does."""

from loopguard.loops.detectors import repeat
from loopguard.loops.history import Gain, Past, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.rules import LoopRules

# New things that an agent may do between starting a job and polling it.
_AFTER_LAUNCH = 3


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
    elif flags & Is.SLOW and flags & (Is.BRIEF | Is.STATUS) and not flags & Is.FAILED:
        return Gain.WAITED
    elif _could_be_a_poll(mark, past):
        note_at = rules.note_after
    else:
        return None

    # Nothing says that the work goes on. That is worth a note, but no stop before the limit.
    count = repeat.times(past, rules)
    if count < note_at:
        return Gain.WAITED
    return Stall("wait", count, 0, note=True, stop=count >= rules.max_polls, scored=False)


def _could_be_a_poll(mark: Mark, past: Past) -> bool:
    flags = mark.flags
    if flags & (Is.SLOW | Is.NOT_YET) or (past.told_to_wait and flags & Is.BRIEF):
        return True
    if flags & Is.FAILED:
        return False
    if flags & Is.STATUS:
        return True
    return bool(flags & Is.BRIEF and (flags & Is.HANDLE or _follows_a_launch(mark, past)))


def _follows_a_launch(mark: Mark, past: Past) -> bool:
    if past.at.launched and past.at.tried - past.at.launched <= _AFTER_LAUNCH:
        return True
    # Just before it began to ask about this thing, it did something else to it.
    return any(
        seen.step == past.at.tried - 1
        and mark.terms
        and seen.mark.terms & mark.terms == mark.terms
        and seen.mark.operation != mark.operation
        and not seen.mark.flags & (Is.READ | Is.EDIT | Is.FAILED)
        for seen in past.recent
    )
