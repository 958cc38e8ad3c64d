"""Near-duplicate calls that keep getting an answer the thread already has."""

from loopguard.loops.history import Past, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.rules import LoopRules

_ALIKE = 0.4


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | None:
    if past.same or mark.flags & (Is.EDIT | Is.FAILED | Is.NOTHING):
        return None
    if mark.flags & Is.RECEIPT and not mark.flags & Is.READ:
        return None
    answered = [
        seen
        for seen in past.related
        if seen.step >= past.at.changed
        and seen.mark.call != mark.call
        and (
            seen.mark.result == mark.result
            or (mark.flags & Is.SEARCH and seen.mark.gist == mark.gist)
        )
    ]
    if any(seen.mark.operation == mark.operation for seen in answered):
        return None  # one operation over many items
    if not any(mark.flags & Is.SEARCH or _alike(seen.mark.terms, mark.terms) for seen in answered):
        return None
    count = len({seen.step for seen in answered}) + 1
    # An unknown tool's one answer to many inputs may be a batch's receipt.
    return Stall("similar", count, weight=0.4 if mark.flags & Is.READ else 0)


def _alike(one: int, other: int) -> bool:
    return (one & other).bit_count() >= _ALIKE * (one | other).bit_count()
