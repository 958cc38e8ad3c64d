"""Near-duplicate calls that keep getting an answer the thread already has."""

from itertools import takewhile

from loopguard.loops.history import Past, Sighting, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.settings import LoopRules

_REWORDED = 3  # words


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | None:
    flags = mark.flags
    if flags & Is.THOUGHT and flags & Is.COMMAND and not past.same:
        return _says_again(mark, past)
    # One word from a tool that is not known to read may be a receipt or a label.
    is_label = flags & Is.ONE_WORD and not flags & Is.READ
    if (
        past.same
        or is_label
        or flags & (Is.FAILED | Is.NOTHING | Is.RECEIPT | Is.PAGE | Is.TICKED_OFF)
    ):
        return None
    answered = [seen for seen in past.related if _same_answer(mark, seen, past)]
    if not answered:
        return None
    is_batch = any(_other_item(mark, seen.mark) for seen in answered)
    usage_pattern = flags & Is.SEARCH or not flags & Is.BRIEF
    alike = usage_pattern or (not flags & Is.EDIT and any(mark.resembles(s.mark) for s in answered))
    if is_batch or not alike:
        is_batch |= bool(flags & Is.COMMAND) and mark.swaps_a_word_of(answered[0].mark)
        # The items of a batch are seldom all about one file or id.
        one_subject = mark.subject and mark.subject == answered[0].mark.subject
        doubtful = flags & Is.DENIES or (one_subject and not flags & (Is.EDIT | Is.ONE_WORD))
        return None if is_batch and not doubtful else _in_a_row(mark, past, rules)

    # What we do not know to be a read may still be a batch, as may a one-word swap. A short answer
    # fits many questions, and those that agree only without their echo may differ in what matters.
    last = answered[0].mark
    agrees = last.result == mark.result or flags & Is.LINES
    lists = mark.swaps_a_word_of(last) or all(_one_for_another(mark, s.mark) for s in answered)
    rewords = not lists and any(mark.resembles(seen.mark) for seen in answered)
    surer = flags & Is.READ and agrees and rewords and not flags & Is.BRIEF
    count = len({seen.step for seen in answered if seen.step >= past.at.learned}) + 1
    return Stall("similar", count, weight=0.8 if surer else 0, note=count >= rules.stop_after)


def _other_item(mark: Mark, other: Mark) -> bool:
    return mark.operation == other.operation and mark.terms != other.terms


def _one_for_another(mark: Mark, other: Mark) -> bool:
    """As when one check is made of each column."""
    return mark.words_apart(other) <= 1


def _says_again(mark: Mark, past: Past) -> Stall | None:
    """An `echo` of a sentence, with no action since nearly the same words were echoed."""
    run = list(takewhile(lambda seen: seen.mark.flags & Is.THOUGHT, reversed(past.recent)))
    long = mark.terms.bit_count() > 2 * _REWORDED
    if long and any(mark.words_apart(s.mark) <= _REWORDED and mark.resembles(s.mark) for s in run):
        return Stall("similar", len(run) + 1, weight=0.7)
    return None


def _same_answer(mark: Mark, seen: Sighting, past: Past) -> bool:
    other = seen.mark
    # In an unbroken run of one answer, what looked like changes were only more questions.
    unbroken = mark.gist == past.recent[-1].mark.gist
    if other.call == mark.call or (seen.step < past.at.changed and not unbroken):
        return False
    # A read's echo of its arguments can be the answer itself.
    by_gist = mark.flags & Is.SEARCH or not mark.flags & Is.READ
    return other.result == mark.result or bool(by_gist and other.gist == mark.gist)


def _in_a_row(mark: Mark, past: Past, rules: LoopRules) -> Stall | None:
    """One sentence for every attempt may be a refusal in words that we do not know."""
    # A question in words, as against the name of an item, may come back inside the refusal.
    is_question = not mark.handles and not mark.flags & (Is.READ | Is.EDIT | Is.COMMAND)
    steps = set()
    for seen in reversed(past.recent):
        if seen.mark.result != mark.result and not (is_question and seen.mark.gist == mark.gist):
            break
        steps.add(seen.step)
    count = len(steps) + 1
    if count < rules.stop_after:
        return None
    return Stall("similar", count, 0, note=True, scored=False)
