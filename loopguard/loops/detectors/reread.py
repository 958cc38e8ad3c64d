"""Different calls that show only what the thread has just seen: a file's lines, or a web page."""

from loopguard.loops import lines
from loopguard.loops.history import Past, Stall
from loopguard.loops.prints import Is, Mark
from loopguard.loops.settings import WINDOW, LoopRules


def judge(mark: Mark, past: Past, rules: LoopRules) -> Stall | None:
    if past.same or mark.flags & (Is.FAILED | Is.PENDING | Is.STATUS):
        return None
    is_page = mark.flags & Is.PAGE
    if is_page and all(seen.mark.outline != mark.outline for seen in past.related):
        return None
    if not (is_page or _seen_since(max(past.at.changed, past.at.compacted), mark, past)):
        return None
    count = past.recent[-1].step - max(past.at.tried, past.at.polled, past.at.compacted) + 1
    if is_page:
        stop = count >= max(_page_limit(mark, past, rules), rules.stop_after)
    else:  # a closer look at each part of a file is one pass, until a part comes again
        stop = count >= 2 * rules.stop_after and _seen_since(past.at.tried, mark, past)
    return Stall("reread", count, 0, note=count > rules.note_after, stop=stop, scored=False)


def _page_limit(mark: Mark, past: Past, rules: LoopRules) -> int:
    """A snapshot may not show what was clicked or typed, so it takes many to be sure."""
    is_worded = mark.terms.bit_count() > 1
    has_new_words = is_worded and all(seen.mark.terms != mark.terms for seen in past.recent)
    return rules.max_polls if has_new_words else WINDOW // 2


def _seen_since(step: int, mark: Mark, past: Past) -> bool:
    earlier = [
        s.mark.lines for s in past.recent if s.mark.subject == mark.subject and s.step > step
    ]
    return bool(mark.lines and earlier) and lines.all_seen(mark.lines, earlier)
