"""A round of several calls that comes again with the same results."""

from msgspec.structs import replace

from loopguard.loops.detectors import repeat
from loopguard.loops.history import Past, Stall
from loopguard.loops.prints import Mark
from loopguard.loops.settings import LoopRules


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | None:
    same = past.same
    if same is None or same.step == past.recent[-1].step:
        return None
    earlier = {(s.mark.call, s.mark.result) for s in past.recent if s.step < same.step}
    between = {(s.mark.call, s.mark.result) for s in past.recent if s.step > same.step}
    if not between <= earlier:
        return None
    stall = repeat.judge(mark, past, rules)
    return replace(stall, detector="cycle") if isinstance(stall, Stall) else None
