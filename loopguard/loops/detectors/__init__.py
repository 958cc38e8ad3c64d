"""One file for each way of being stuck, and the order in which they are asked."""

from loopguard.loops.detectors import cycle, failure, repeat, reread, search, similar, undo, wait
from loopguard.loops.history import Gain, Past, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.settings import LoopRules

_DETECTORS = (wait.judge, undo.judge, cycle.judge, repeat.judge, failure.judge, search.judge,
              similar.judge, reread.judge)  # fmt: skip


def judge_call(mark: Mark, past: Past, rules: LoopRules) -> Stall | Gain:
    """The first answer of a detector, or else what the call gained."""
    if past.related or mark.lines or mark.flags & (Is.NOTHING | Is.SLEEP | Is.THOUGHT):
        for judge in _DETECTORS:
            verdict = judge(mark, past, rules)
            if isinstance(verdict, Stall) and verdict.detector in rules.disable:
                return Gain.NONE
            if verdict is not None:
                return verdict
    if past.same:
        return Gain.NONE  # a fair second look, since something has happened in between
    if mark.flags & Is.THOUGHT and mark.flags & Is.BRIEF:
        return Gain.NONE  # new words between two calls do not make the second one new
    # A new answer to an old question is news, even if it is bad.
    asked_before = any(seen.mark.call == mark.call for seen in past.related)
    if mark.flags & (Is.FAILED | Is.NOTHING) and not asked_before:
        return Gain.TRIED
    return Gain.LEARNED if mark.flags & Is.READ else Gain.CHANGED
