"""A bounded search horizon: calls in a row that find nothing, however they are worded."""

from loopguard.loops.history import Gain, Past, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.settings import LoopRules


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | Gain | None:
    if past.same or not mark.flags & Is.NOTHING:
        return None
    # The same question put to another item is an audit, where "nothing" is an answer.
    if mark.flags & Is.TICKED_OFF or any(s.mark.operation == mark.operation for s in past.recent):
        return Gain.LEARNED
    if not past.misses:
        return None
    count = past.misses + 1
    # Going down a list of names may be an audit too. Tinkering with one query is not.
    misses = [seen.mark for seen in past.related if seen.mark.flags & Is.NOTHING]
    lists = any(map(mark.swaps_a_word_of, misses)) or all(mark.words_apart(m) <= 2 for m in misses)
    tinkers = not lists and any(map(mark.resembles, misses))
    return Stall(
        "search",
        count,
        weight=0.7 if tinkers and count > rules.note_after else 0,
        note=count >= rules.search_note_after,
        stop=count >= rules.search_stop_after,
        scored=False,
    )
