"""Near-duplicate calls that keep getting an answer the thread already has."""

from loopguard.loops.history import Past, Sighting, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.rules import LoopRules


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | None:
    flags = mark.flags
    if past.same or flags & (Is.FAILED | Is.NOTHING | Is.RECEIPT):
        return None
    # A short answer to an edit, or one word from an unknown tool, may be a receipt or a label.
    if (flags & Is.EDIT and flags & Is.BRIEF) or (flags & Is.ONE_WORD and not flags & Is.READ):
        return None
    answered = [seen for seen in past.related if _same_answer(mark, seen, past)]
    if any(seen.mark.operation == mark.operation for seen in answered):
        return None  # one operation over many items
    telling = flags & Is.SEARCH or not flags & Is.BRIEF
    if not any(telling or mark.resembles(seen.mark) for seen in answered):
        return None
    count = len({seen.step for seen in answered}) + 1
    # What we do not know to be a read may still be a batch, as may a one-word swap.
    surer = flags & Is.READ and not mark.swaps_a_word_of(answered[0].mark)
    return Stall("similar", count, weight=0.7 if surer else 0, note=count >= rules.stop_after)


def _same_answer(mark: Mark, seen: Sighting, past: Past) -> bool:
    other = seen.mark
    # In an unbroken run of one answer, what looked like changes were only more questions.
    unbroken = mark.gist == past.recent[-1].mark.gist
    if other.call == mark.call or (seen.step < past.at.changed and not unbroken):
        return False
    # A read's echo of its arguments can be the answer itself.
    by_gist = mark.flags & Is.SEARCH or not mark.flags & Is.READ
    return other.result == mark.result or bool(by_gist and other.gist == mark.gist)
