"""Tell waiting from looping, and say how strong the signs of a wait are."""

from loopguard.loops.fingerprints import CallFingerprint, Flag
from loopguard.loops.history import Gain, Past, SeenCall, Stall

# A job that is being polled was started by one of the last few other calls.
_SINCE_LAUNCH = 4
_RUSHED = 1.0  # seconds
_TAKES_TIME = Flag.WAITS | Flag.PENDING
_NO_SLEEP = Flag.COMMAND | Flag.READ | Flag.WRITE | Flag.FAILED
_STARTS_NOTHING = Flag.READ | Flag.FAILED | Flag.NOTHING | Flag.SLEEP | Flag.PAGE | Flag.THOUGHT


def judge(mark: CallFingerprint, past: Past) -> Stall | Gain | None:
    flags, same = mark.flags, past.same
    if flags & Flag.SLEEP and (same or flags & Flag.RECEIPT):
        # A sleep between two polls is part of the same wait.
        just_slept = past.recent and past.recent[-1].mark.flags & Flag.SLEEP
        return Stall("poll") if just_slept else Gain.NONE
    if same and _may_be_a_sleep(mark) and past.recent[-1].mark.call != mark.call:
        return Gain.NONE if past.recent[-1].step > past.at.slept else Stall("unsettled")
    if same is None:
        looks_again = flags & _TAKES_TIME or (
            flags & Flag.CONSOLE and past.at.slept > past.at.tried
        )
        is_known = any(
            s.mark.result == mark.result and s.step >= past.at.tried for s in past.related
        )
        is_batch = not flags & (Flag.COMMAND | Flag.CONSOLE) or flags & Flag.WRITE
        return Stall("pause") if looks_again and is_known and not is_batch else None
    kind = _kind_of_wait(mark, same, past)
    if kind is None:
        return None
    if kind == "launched" and past.seconds is not None and past.seconds < _RUSHED:
        kind = kind if flags & Flag.CONSOLE else "unsettled"
    return Gain.NONE if same.step < past.at.learned else Stall(kind)


def lets_time_pass(mark: CallFingerprint) -> bool:
    """Whether the call is a pause, or shows work that is going on."""
    return bool(mark.flags & _TAKES_TIME) or _may_be_a_sleep(mark)


def _may_be_a_sleep(mark: CallFingerprint) -> bool:
    """Whether an unfamiliar tool takes what could be a length of time, and says little."""
    return mark.flags & (Flag.TIMED | _NO_SLEEP) == Flag.TIMED and mark.words <= 1


def _kind_of_wait(mark: CallFingerprint, same: SeenCall, past: Past) -> str | None:
    """The kind of stall if a repeated call may be a wait, by the strongest sign that it has."""
    flags = mark.flags
    if flags & (Flag.PENDING | Flag.DECLARED_WAIT):
        return "poll"
    may_pass = flags & (Flag.TRANSIENT | Flag.THROTTLED | Flag.UNSETTLED)
    looks_final = flags & (Flag.ENDED | Flag.FAILED) and not may_pass
    was_pending = any(
        s.mark.call == mark.call and s.mark.flags & Flag.PENDING for s in past.related
    )
    if looks_final and was_pending:
        return None  # the job that it waited for is over, so this is a plain repeat
    beside_a_poll = past.recent[-1].mark.flags & Flag.PENDING and not looks_final
    if beside_a_poll or (flags & Flag.WAITS and flags & Flag.CONSOLE):
        return "poll"
    if flags & Flag.WAITS or past.at.slept > same.step:
        return "late pause" if looks_final or was_pending else "pause"
    if flags & Flag.THROTTLED:
        return "retry"
    if flags & Flag.WRITE and not flags & (Flag.CONSOLE | Flag.UNSETTLED):
        return None
    blocked = flags & Flag.SLOW and flags & Flag.BRIEF
    if blocked and not flags & (Flag.FAILED | Flag.SEARCH | Flag.ENDED):
        return "poll"
    if same.wait and same.step >= past.at.tried:
        return same.wait
    # Only an action before the repeats began can have started a job to wait for.
    launch = _launch(mark, same, past) if same.times == 1 else None
    if launch:
        return launch
    if flags & Flag.FAILED:
        # It may be a check that has a time limit, or that takes a while and says little.
        has_a_limit = flags & Flag.TIMED and not flags & Flag.COMMAND
        ran_out = flags & Flag.SLOW and flags & (Flag.TIMED | Flag.SILENT)
        may_go_on = not looks_final and flags & (Flag.SLOW | Flag.UNSETTLED)
        return "unsettled" if has_a_limit or ran_out or may_go_on else None
    if looks_final:
        return None
    if flags & Flag.CONSOLE or past.at.polled > same.step:
        return "launched"
    if flags & Flag.UNSETTLED or (past.told_to_wait and flags & Flag.BRIEF):
        return "unsettled"
    if flags & Flag.SLOW and not flags & Flag.SEARCH:
        return "unsettled"
    return "status" if flags & Flag.STATUS and not flags & (Flag.RECEIPT | Flag.NOTHING) else None


def _launch(mark: CallFingerprint, first: SeenCall, past: Past) -> str | None:
    """Whether something was started before the first look. The thread's shape shows it."""
    flags = mark.flags
    # A call that has been made again since is part of this round, and launched nothing.
    latest = {seen.mark.call: seen.step for seen in past.recent}
    before = [seen.mark for seen in past.recent if seen.step == latest[seen.mark.call] < first.step]
    actions = [other for other in before[-_SINCE_LAUNCH:] if not other.flags & _STARTS_NOTHING]
    if flags & Flag.ENDED and not flags & (Flag.FAILED | Flag.STORED):
        return None
    is_short_answer = flags & Flag.BRIEF and not flags & Flag.FAILED
    may_report = is_short_answer or flags & (Flag.TRANSIENT | Flag.STORED)
    if may_report and any(other.flags & (Flag.STARTED | Flag.PENDING) for other in actions):
        return "launched"
    others = [other for other in actions if other.operation != mark.operation]
    names_its_handle = any(not set(mark.handles).isdisjoint(other.offers) for other in others)
    if not flags & Flag.BRIEF:  # a whole record may be a job's, or only data
        return (
            "unsettled" if names_its_handle and not flags & (Flag.FAILED | Flag.NO_LOOK) else None
        )
    if names_its_handle and not (flags & Flag.FAILED and flags & Flag.COMMAND):
        return "launched"
    # One of a series of like actions is more often a chore than the start of something.
    operations = [other.operation for other in before]
    follows_an_action = any(
        not other.flags & (Flag.WRITE | Flag.ENDED) and operations.count(other.operation) == 1
        for other in others[-1:]
    )
    if not follows_an_action or flags & (Flag.SEARCH | Flag.STORED):
        return None
    if flags & Flag.FAILED:
        return "launched" if flags & Flag.TRANSIENT else None
    is_a_look = not flags & Flag.COMMAND and len(mark.terms) <= 2 and others[-1].tool != mark.tool
    if is_a_look and flags & (Flag.NOTHING | Flag.SILENT):
        return "empty look"
    is_an_answer = mark.subject or flags & (Flag.DENIES | Flag.RECEIPT | Flag.WRITE)
    return "unsettled" if is_a_look and not is_an_answer else None
