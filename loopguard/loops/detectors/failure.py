"""Different attempts that meet the same failure."""

from loopguard.loops.history import Gain, Past, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.rules import LoopRules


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
    other_item = any(s.mark.operation == mark.operation and s.mark.call != mark.call for s in alike)
    if (other_item and not past.same) or mark.flags & Is.THROTTLED:
        # A batch may fail for many items and still be doing its job.
        return Stall("failure", count, 0, note=count >= rules.stop_after, scored=False)
    return Stall("failure", count, weight=1)
