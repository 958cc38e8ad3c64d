"""Different calls that show only what the thread has just seen: a file's lines, or a web page."""

from loopguard.loops.fingerprints import CallFingerprint, Flag, unseen_lines
from loopguard.loops.history import Past, Stall


def judge(mark: CallFingerprint, past: Past) -> Stall | None:
    flags = mark.flags
    if flags & (Flag.FAILED | Flag.PENDING | Flag.CONSOLE):
        return None
    if flags & Flag.PAGE:
        same_page = [seen for seen in past.related if seen.mark.result == mark.result]
        if not same_page:
            return None
        # A snapshot may not show what was typed into the page.
        is_typing = len(mark.terms) > 2 and all(s.mark.terms != mark.terms for s in past.recent)
        return Stall("closer look" if is_typing else "same page")
    if not (mark.subject and mark.lines and flags & Flag.READ) or flags & Flag.SEARCH:
        return None
    if not _seen_since(max(past.at.changed, past.at.compacted), mark, past):
        return None
    # A closer look at each part of a file is one pass, until a part comes again.
    return Stall("reread" if _overlaps_the_last(mark, past) else "closer look")


def _seen_since(step: int, mark: CallFingerprint, past: Past) -> bool:
    earlier = [
        s.mark.lines for s in past.recent if s.mark.subject == mark.subject and s.step > step
    ]
    return bool(earlier) and not unseen_lines(mark.lines, earlier)


def _overlaps_the_last(mark: CallFingerprint, past: Past) -> bool:
    """Whether most of its lines were shown by the reads since the thread last learned anything."""
    earlier = [seen.mark.lines for seen in past.recent if seen.step >= past.at.tried]
    closer_looks = earlier[1:] or earlier
    return 8 * unseen_lines(mark.lines, closer_looks) <= len(mark.lines)
