"""Different attempts that meet the same failure."""

from loopguard.loops.detectors.relation import relation
from loopguard.loops.fingerprints import CallFingerprint, Flag
from loopguard.loops.history import Past, SeenCall, Stall

_NEARBY = 6  # steps
_FEW_WORDS = 12
_SAYS_LITTLE = Flag.RECEIPT | Flag.SILENT | Flag.PENDING
_NO_CHECK = _SAYS_LITTLE | Flag.READ | Flag.WAITS | Flag.CONSOLE | Flag.ADVANCES


def judge(mark: CallFingerprint, past: Past) -> Stall | None:
    if not mark.flags & Flag.FAILED:
        return None
    # After a real change, trying again is how work is checked.
    alike = [
        seen
        for seen in past.related
        if seen.step > past.at.changed
        and _fails_alike(mark, seen)
        # `repeat` has found the numbers of an equal call to be progress.
        and (seen.mark.call != mark.call or seen.mark.outline != mark.outline)
    ]
    if not alike or (mark.flags & Flag.ADVANCES and mark.flags & Flag.BRIEF):
        return None
    related = relation(mark, alike)
    names_the_item = mark.flags & Flag.ECHO and mark.result != alike[0].mark.result
    if related == "number" and mark.flags & Flag.POSITION:
        return Stall("empty page")
    is_batch = related == "item" or (
        related == "number"
        and (names_the_item or (len(mark.terms) <= 3 and not mark.flags & Flag.WRITE))
    )
    if is_batch or mark.flags & Flag.THROTTLED:
        return Stall("failing item")
    if related == "unrelated" and names_the_item and not mark.flags & Flag.WRITE:
        return Stall("failing item")
    if mark.flags & Flag.RECEIPT:
        return Stall("failing edit")
    # What the model says can put off the stop, but not the note.
    attempts = [mark, *(seen.mark for seen in alike)]
    is_wanted = any(attempt.flags & Flag.MEANT_TO_FAIL for attempt in attempts)
    return Stall("wanted failure" if is_wanted and past.noted else "failure")


def failures(mark: CallFingerprint, related: list[SeenCall], step: int) -> int:
    """How often one check has now failed in this way, whatever was tried in between."""
    if not mark.flags & Flag.FAILED or mark.flags & (Flag.ADVANCES | Flag.SILENT):
        return 0
    for seen in related:
        other = seen.mark
        if _has_improved(mark, seen) or (other.call == mark.call and not other.flags & Flag.FAILED):
            break
        is_nearby = seen.step > step - _NEARBY and not mark.flags & Flag.BRIEF
        if seen.failures and _fails_alike(mark, seen) and (other.call == mark.call or is_nearby):
            return seen.failures + 1
    return 1


def reruns(mark: CallFingerprint, related: list[SeenCall]) -> int:
    """How often a command has now failed in one way or another, or given one long report."""
    if not mark.flags & Flag.COMMAND or mark.flags & _NO_CHECK:
        return 0
    for seen in related:
        other = seen.mark
        if _has_improved(mark, seen):
            break
        fails_again = other.call == mark.call and other.flags & mark.flags & Flag.FAILED
        if seen.reruns and (
            fails_again or (other.outline == mark.outline and mark.words > _FEW_WORDS)
        ):
            return seen.reruns + 1
    return 1


def _has_improved(mark: CallFingerprint, seen: SeenCall) -> bool:
    """Whether the same check now counts fewer of something."""
    other = seen.mark
    is_same_report = other.call == mark.call and other.outline == mark.outline
    return is_same_report and mark.numbers < other.numbers and not seen.erratic


def _fails_alike(mark: CallFingerprint, seen: SeenCall) -> bool:
    other = seen.mark
    return bool(other.flags & Flag.FAILED) and (
        other.gist == mark.gist or other.result == mark.result
    )
