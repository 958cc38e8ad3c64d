"""The same call with the same result, or with a result whose changes are no news."""

from itertools import takewhile

from loopguard.loops.fingerprints import CallFingerprint, Flag, unseen_lines
from loopguard.loops.history import Gain, LastSteps, Past, SeenCall, Stall

_EXPECTS_CHANGE = Flag.WAITS | Flag.PENDING | Flag.CONSOLE | Flag.ADVANCES | Flag.DECLARED_WAIT
# A count of remaining items falls in small steps. A process id or a seed jumps at random.
_MAX_FALL = 100
_LEAP = 1000
# In a result with fewer different words than these, the numbers are the content.
_MIN_WORDS, _MIN_WORDS_OF_A_READ = 5, 14


def previous(mark: CallFingerprint, related: list[SeenCall]) -> SeenCall | None:
    """The last time that this call was made."""
    return next((seen for seen in related if seen.mark.call == mark.call), None)


def movement(mark: CallFingerprint, last: SeenCall | None) -> tuple[int | None, bool]:
    """How the result's numbers have changed, and whether they have ever moved unlike progress.

    Progress is a share that climbs, or a count or a time that falls.
    """
    if last is None or last.mark.outline != mark.outline:
        return None, False
    change = mark.numbers - last.mark.numbers
    if mark.result == last.mark.result:
        is_countdown = mark.durations < last.mark.durations and mark.flags & Flag.BRIEF
        return change, last.erratic or not is_countdown or bool(mark.flags & Flag.FRUITLESS)
    climbs = mark.shares > last.mark.shares
    falls = change < 0 and (change >= -_MAX_FALL or not mark.flags & (Flag.FRUITLESS | Flag.DENIES))
    if climbs or (falls and not last.erratic):
        return change, False
    return change, True


def repeated(
    mark: CallFingerprint, related: list[SeenCall], last_step: int, at: LastSteps
) -> SeenCall | None:
    """The latest sighting that this call surely repeats."""
    last = previous(mark, related)
    change, erratic = movement(mark, last)
    if last and change is not None and not erratic and last.mark.result != mark.result:
        return None
    for seen in related:
        if seen.mark.result == mark.result and _is_same_call(mark, seen.mark):
            return seen
    if last is None or change is None:
        return None
    back_to_back = last.step == last_step
    is_refusal = mark.flags & (Flag.DENIES | Flag.BRIEF | Flag.PENDING) == Flag.DENIES | Flag.BRIEF
    if mark.flags & Flag.FRUITLESS or (is_refusal and not mark.flags & _EXPECTS_CHANGE):
        takes_from_a_queue = (
            mark.flags & Flag.ADVANCES and mark.flags & Flag.BRIEF and not back_to_back
        )
        # After a change, "3 failed" in place of "2 failed" is news.
        is_news = takes_from_a_queue or (change and last.step < at.changed)
        return None if is_news else last
    if mark.flags & Flag.WRITE and mark.flags & Flag.RECEIPT and last.change in (None, change):
        return last
    # An id that the agent went on to use is an item. One that it never used is noise.
    has_only_an_id = mark.words <= 2 and not mark.flags & (Flag.RECEIPT | Flag.WRITE)
    is_item = has_only_an_id or (mark.flags & Flag.ADVANCES and not mark.flags & Flag.RECEIPT)
    return last if back_to_back and not change and not is_item else None


def _is_same_call(mark: CallFingerprint, other: CallFingerprint) -> bool:
    """A read is the same read if only its range drifts and it shows the same."""
    if mark.call == other.call:
        return True
    shows_something = mark.words and not mark.flags & (
        Flag.FRUITLESS | Flag.RECEIPT | Flag.WRITE | Flag.SEARCH
    )
    is_ranged = mark.subject and mark.flags & (Flag.POSITION | Flag.STORED)
    is_alike = mark.template == other.template and mark.subject == other.subject
    return bool(shows_something and is_ranged and is_alike)


def judge(mark: CallFingerprint, past: Past) -> Stall | Gain | None:
    same = past.same
    if same is None:
        return _but_for_numbers(mark, past)
    if same.step < past.at.learned:
        return Stall("return") if _is_a_third_look(mark, same, past) else Gain.NONE
    if same.change == 0 and movement(mark, same) == (0, False):
        return Gain.LEARNED  # a time that keeps falling
    if any(
        s.step == same.step and s.mark.call == mark.call and s is not same for s in past.related
    ):
        return Stall("draw")  # it gave several answers in one turn
    since = list(takewhile(lambda seen: seen.step > same.step, reversed(past.recent)))
    if all(seen.mark.flags & Flag.THOUGHT for seen in since):
        run = past.recent[1 - past.times :]
        is_fruitless = mark.flags & Flag.FRUITLESS and all(s.mark.call == mark.call for s in run)
        return Stall("fruitless" if is_fruitless else "repeat", past.times)
    if _is_a_draw(mark, since):
        return Stall("draw")
    earlier = {seen.mark.call for seen in past.recent[: -len(since)]}
    is_round = all(seen.mark.call in earlier for seen in since)
    return Stall("cycle" if is_round else "return", past.times)


def _is_a_third_look(mark: CallFingerprint, same: SeenCall, past: Past) -> bool:
    """A second read is allowed after anything new. A third is allowed only after a change."""
    at = past.at
    looks = [s for s in past.related if s.step >= at.changed and s.mark.call == same.mark.call]
    if len(looks) < 2 or looks[1].mark.result != same.mark.result or looks[1].step <= at.compacted:
        return False
    return bool(mark.flags & (Flag.READ | Flag.FRUITLESS)) and at.learned < past.recent[-1].step


def _is_a_draw(mark: CallFingerprint, since: list[SeenCall]) -> bool:
    """A die, a sensor or a debugger gives an old answer again, and that is still a new reading."""
    may_be_one = mark.flags & (Flag.BRIEF | Flag.ADVANCES) and not mark.flags & Flag.FAILED
    return bool(may_be_one) and all(seen.mark.call == mark.call for seen in since)


def _but_for_numbers(mark: CallFingerprint, past: Past) -> Stall | None:
    last = previous(mark, past.related)
    if last is None or last.step < past.at.learned:
        return None
    flags = mark.flags
    change, erratic = movement(mark, last)
    if change is None:
        return Stall("counter") if _has_no_new_line(mark, last) else None
    if not erratic or flags & Flag.FRUITLESS:
        return None
    is_counter = change > 0 and last.change in (None, change)
    # Between other calls, a counter may be the number of the item in hand.
    counts = Stall("count") if is_counter and last.step == past.recent[-1].step else None
    if flags & (_EXPECTS_CHANGE | Flag.SLOW) or past.at.slept > last.step:
        return counts
    is_a_file = flags & Flag.READ and flags & Flag.STORED
    if is_a_file and mark.footer and mark.footer == last.mark.footer:
        return Stall("drift")  # a file is as it was, but for a last line that counts
    if mark.duplicates > last.mark.duplicates:
        return Stall("counter")
    enough_words = _MIN_WORDS_OF_A_READ if flags & (Flag.READ | Flag.STATUS) else _MIN_WORDS
    if flags & Flag.WRITE or mark.words >= enough_words:
        if is_counter:
            return Stall("counter")
        return Stall("drift" if mark.words >= _MIN_WORDS_OF_A_READ else "jitter")
    if not is_counter and abs(change) > _LEAP and mark.words > 1 and not flags & Flag.READ:
        return Stall("jitter")
    return counts


def _has_no_new_line(mark: CallFingerprint, last: SeenCall) -> bool:
    """Whether the same action shows little but what it showed the last time."""
    if not (mark.lines and last.mark.lines) or mark.flags & _EXPECTS_CHANGE:
        return False
    if mark.flags & Flag.READ and not mark.flags & Flag.FAILED:
        return False
    if not mark.flags & Flag.WRITE and len(mark.lines) < len(last.mark.lines):
        return False  # it reports fewer problems
    allowed = len(mark.lines) // 20 if mark.flags & (Flag.FAILED | Flag.WRITE) else 0
    return unseen_lines(mark.lines, [last.mark.lines]) <= allowed
