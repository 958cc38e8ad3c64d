"""Different attempts that meet the same failure."""

from itertools import groupby

from loopguard.loops.history import Gain, Past, Sighting, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.settings import LoopRules


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | Gain | None:
    if not mark.flags & Is.FAILED:
        return None
    # After a real change, trying again is how work is checked.
    alike = [
        seen
        for seen in past.related
        if seen.step > past.at.changed
        and seen.mark.flags & Is.FAILED
        and (seen.mark.gist == mark.gist or seen.mark.result == mark.result)
    ]
    if not alike:
        return None
    count = len({seen.step for seen in alike}) + 1
    is_batch = not past.same and any(_other_item(mark, seen.mark) for seen in alike)
    if mark.flags & Is.GUESSED and not (past.same or mark.flags & (Is.COMMAND | Is.TESTED)):
        # "Application rejected" may be a receipt, unless every call is about one thing.
        is_batch |= not mark.subject or any(seen.mark.subject != mark.subject for seen in alike)
    if (is_batch and not _goes_back(alike)) or mark.flags & Is.THROTTLED:
        # A batch may fail for many items and still be doing its job.
        return Stall("failure", count, 0, note=count >= rules.stop_after, scored=False)
    # A call that edits and then tests may be honest work on a hard bug.
    edits_and_tests = mark.flags & Is.EDIT and mark.flags & Is.TESTED and not past.same
    return Stall("failure", count, weight=0.4 if edits_and_tests else 1)


def _other_item(mark: Mark, other: Mark) -> bool:
    # Calls that differ only in spacing or punctuation are attempts at one thing.
    names_it = mark.result != other.result and mark.terms != other.terms
    is_verdict = bool(mark.flags & Is.COMMAND and mark.flags & Is.ONE_WORD)
    # With only a "no" to go by, it may be "no change needed".
    is_verdict |= bool(mark.flags & Is.DENIES and not mark.flags & Is.WRITES)
    if mark.operation == other.operation:
        return True
    if mark.flags & Is.WRITES and mark.subject and mark.subject == other.subject:
        return False
    return (names_it or is_verdict) and mark.swaps_a_word_of(other)


def _goes_back(sightings: list[Sighting]) -> bool:
    """Whether a call was made again after others. A batch may retry an item, but then moves on."""
    calls = [call for call, _ in groupby(seen.mark.call for seen in sightings)]
    return len(set(calls)) < len(calls)
