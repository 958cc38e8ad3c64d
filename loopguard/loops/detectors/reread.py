"""Different calls that show only what the thread has just seen: a file's lines, or a web page."""

from loopguard.loops import lines
from loopguard.loops.history import Past, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.rules import WINDOW, LoopRules


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | None:
    if past.same or mark.flags & (Is.FAILED | Is.PENDING | Is.STATUS):
        return None
    if mark.flags & Is.PAGE:
        # A snapshot may not show what a click did, so it takes many to be sure.
        stale, limit = any(seen.mark.gist == mark.gist for seen in past.related), WINDOW // 2
    else:
        stale, limit = _has_no_new_lines(mark, past), 2 * rules.stop_after
    if not stale:
        return None
    count = past.recent[-1].step - max(past.at.tried, past.at.polled, past.at.compacted) + 1
    note, stop = count > rules.note_after, count >= max(limit, rules.stop_after)
    return Stall("reread", count, 0, note=note, stop=stop, scored=False)


def _has_no_new_lines(mark: Mark, past: Past) -> bool:
    since = max(past.at.changed, past.at.compacted)
    earlier = [
        seen.mark.lines
        for seen in past.recent
        if seen.mark.subject == mark.subject and seen.step > since
    ]
    return bool(mark.lines and earlier) and lines.all_seen(mark.lines, earlier)
