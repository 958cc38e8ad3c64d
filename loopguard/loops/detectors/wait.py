"""Tell waiting from looping. The watch counts the waits, and ends one that never does."""

from loopguard.loops.detectors import repeat
from loopguard.loops.history import Gain, Past, Sighting, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.settings import LoopRules

# A job that is being polled was started by one of the last few other calls.
_SINCE_LAUNCH = 4
_PAUSES = Is.SLEEP | Is.MAY_SLEEP
_STARTS_NOTHING = Is.READ | Is.FAILED | Is.NOTHING | Is.SLEEP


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

    if flags & Is.WAITS or past.at.slept > same.step:
        hopeless = has_ended or (flags & Is.FAILED and not flags & (Is.UNREACHABLE | Is.THROTTLED))
        patience = 0 if hopeless or was_pending or flags & Is.MAY_SLEEP else rules.max_polls // 4
        note_at = max(patience, rules.stop_after)
    elif has_ended:
        return None
    elif flags & Is.SLOW and flags & Is.BRIEF and not flags & (Is.FAILED | Is.SEARCH | Is.EDIT):
        return Gain.WAITED
    elif _could_be_a_poll(mark, same, past):
        note_at = rules.note_after
    else:
        return None

    # Nothing says that the work goes on. That is worth a note, but no stop before the limit.
    if same.step < past.at.learned:
        return Gain.NONE
    count = repeat.times(past, rules)
    if count < note_at:
        return Gain.WAITED
    return Stall("wait", count, 0, note=True, stop=count >= rules.max_polls, scored=False)


def _could_be_a_poll(mark: Mark, same: Sighting, past: Past) -> bool:
    flags = mark.flags
    if flags & Is.NOT_YET or (same.polls and same.step >= past.at.tried):
        return True
    if not flags & (Is.FAILED | Is.WRITES):
        # The other calls of a round that polls are part of that wait, and one may be its sleep.
        in_a_round = same.step < past.recent[-1].step and past.recent[-1].mark.call != mark.call
        if past.at.polled > same.step or (flags & Is.MAY_SLEEP and in_a_round):
            return True
    if flags & (Is.FINE | Is.WRITES):
        return False
    if flags & Is.QUOTES_WORK and past.told_to_wait and not flags & Is.FAILED:
        return True
    if flags & Is.MAY_BE_STATE and _is_alone(same, past):
        return True
    if flags & Is.FAILED and flags & Is.MAY_SLEEP and flags & (Is.UNREACHABLE | Is.PROBE):
        return True
    if not flags & (Is.SEARCH | Is.EDIT) and (flags & Is.UNREACHABLE or not flags & Is.FAILED):
        if flags & Is.SLOW or (past.told_to_wait and flags & Is.BRIEF):
            return True
        if flags & Is.STATUS and not flags & Is.FAILED:
            return True
    # What it does after its repeats have begun cannot make a wait of them.
    return same.times == 1 and _has_something_to_wait_for(mark, same, past)


def _has_something_to_wait_for(mark: Mark, first: Sighting, past: Past) -> bool:
    """Judged by the shape of the thread, so that it holds in any words."""
    flags = mark.flags
    # A call that has been made again since is part of this round, and launched nothing.
    latest = {seen.mark.call: seen.step for seen in past.recent}
    before = [seen.mark for seen in past.recent if seen.step == latest[seen.mark.call] < first.step]
    named_by = [other for other in before if _asks_about(mark, other)]
    actions = [m for m in before[-_SINCE_LAUNCH:] if not m.flags & (_STARTS_NOTHING | Is.WRITES)]
    started = any(other.flags & (Is.STARTED | Is.PENDING) for other in actions)
    follows_up = any(not other.flags & (_STARTS_NOTHING | Is.PAGE) for other in named_by)
    # One of a series of like actions is more often a chore than the start of something.
    operations = [other.operation for other in before]
    may_go_on = started or any(
        not other.flags & Is.ENDED and operations.count(other.operation) == 1 for other in actions
    )
    # Right after an action, a short answer from any but an everyday tool may be about that action.
    doubtful = may_go_on and flags & Is.BRIEF and not flags & (Is.EVERYDAY | Is.EDIT)
    finds_nothing = flags & Is.SEARCH and flags & Is.NOTHING
    takes_time = flags & Is.MAY_SLEEP or not (finds_nothing or flags & (Is.FAILED | Is.COMMAND))
    if doubtful and takes_time and _is_alone(first, past):
        return True
    if flags & Is.FAILED:
        not_up_yet = flags & (Is.UNREACHABLE | Is.STATUS | Is.QUOTES_WORK) and (
            started or follows_up or (may_go_on and flags & Is.PROBE)
        )
        return bool(not_up_yet or (follows_up and not flags & (Is.EDIT | Is.COMMAND)))
    if flags & Is.PROBE and not flags & (Is.SEARCH | Is.EDIT):
        return may_go_on or bool(named_by) or _has_moved(mark, past)
    may_report = flags & (Is.BRIEF | Is.PROBE | Is.QUOTES_WORK)
    return bool(may_report) and (follows_up or (started and not flags & Is.EDIT))


def _is_alone(same: Sighting, past: Past) -> bool:
    """Whether only pauses came between two looks. A round of several calls is seldom a wait."""
    since = [seen.mark for seen in past.recent[-3:] if seen.step >= same.step and seen is not same]
    return all(other.flags & _PAUSES and other.call != same.mark.call for other in since)


def _asks_about(mark: Mark, other: Mark) -> bool:
    """Whether the call names a thing that another operation named or handed out."""
    return mark.operation != other.operation and not set(mark.handles).isdisjoint(other.offers)


def _has_moved(mark: Mark, past: Past) -> bool:
    """Whether the answer changed by itself just before it stuck."""
    if len(past.recent) < 2:
        return False
    other = past.recent[-2].mark
    return other.call == mark.call and other.result != mark.result
