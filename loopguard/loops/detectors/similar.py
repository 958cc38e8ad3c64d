"""Different calls that keep getting an answer which the thread already has."""

from loopguard.loops.detectors.relation import relation
from loopguard.loops.fingerprints import CallFingerprint, Flag
from loopguard.loops.history import Gain, Past, Stall

_RECENT_STEPS = 16
_EXCUSABLE = ("unmoved", "reworded", "return", "failing edit")
_PLAIN = ("repeat", "fruitless", "cycle", "undo", "failure", "dominant")
_RECEIPT_WORDS = 6
_NO_ANSWER = Flag.FAILED | Flag.NOTHING | Flag.SILENT | Flag.PAGE | Flag.COUNTED


def judge(mark: CallFingerprint, past: Past) -> Stall | Gain | None:
    flags = mark.flags
    if flags & Flag.THOUGHT:
        return _says_again(mark, past)
    if flags & (_NO_ANSWER | Flag.RECEIPT):
        return None
    alike = [
        seen for seen in past.related if seen.mark.gist == mark.gist and seen.mark.call != mark.call
    ]
    if not alike:
        return None
    related = relation(mark, alike)
    stall = _judge_related(mark, related, alike[0].mark, past)
    if stall and alike[0].step < past.at.learned:
        # A known answer is not progress, but it does not count as a stall yet.
        return None if flags & Flag.WRITE and flags & Flag.ECHO else Gain.NONE
    return stall


def _judge_related(
    mark: CallFingerprint, related: str, last: CallFingerprint, past: Past
) -> Stall | None:
    flags = mark.flags
    if related == "number" and flags & Flag.POSITION and not flags & Flag.WRITE:
        return Stall("empty page")
    # The items of a batch are seldom all about one file or id.
    is_one_thing = (
        mark.subject and mark.subject == last.subject and not flags & (Flag.WRITE | Flag.COMMAND)
    )
    is_doubtful = bool(flags & Flag.DENIES or (is_one_thing and mark.words > 1))
    is_doubtful |= bool(flags & Flag.READ) and mark.words > 3 and mark.result == last.result
    if related in ("number", "item"):
        if flags & Flag.SEARCH and not flags & Flag.COMMAND and mark.words > 3:
            return Stall("same hits")
        return Stall("same answer") if is_doubtful else None
    # If the tool has given other answers, this one is not just its usual confirmation.
    answers = {seen.mark.gist for seen in past.recent if seen.mark.tool == mark.tool}
    is_an_answer = flags & (Flag.READ | Flag.DENIES) or len(answers) > 2
    if flags & Flag.WRITE and not flags & Flag.DENIES:
        # A receipt is short, or names what was written.
        is_no_receipt = not flags & Flag.BRIEF or (
            is_an_answer and mark.words > 4 and flags & Flag.COMMAND
        )
        return Stall("unmoved") if is_no_receipt else None
    if related == "reworded" and (is_an_answer or flags & Flag.COMMAND):
        is_label = mark.words <= 1 and not flags & Flag.COMMAND
        return Stall("same answer" if is_label else "reworded")
    if mark.words <= 2 and not is_doubtful:
        return None
    return Stall("unmoved" if is_an_answer else "same answer")


def or_dominant(verdict: Stall | Gain, mark: CallFingerprint, past: Past) -> Stall | Gain:
    """A new thing now and then does not excuse one answer that fills most of the recent steps."""
    may_excuse = verdict is Gain.NONE or (isinstance(verdict, Stall) and verdict.kind in _EXCUSABLE)
    if not may_excuse or mark.flags & (Flag.RECEIPT | Flag.SILENT | Flag.COUNTED) or mark.words < 2:
        return verdict
    since = max(past.recent[-1].step - _RECENT_STEPS + 1, past.at.compacted, past.at.asked)
    steps = {
        s.step
        for s in past.related
        if s.step > since and s.mark.gist == mark.gist and not (s.wait or s.gained)
    }
    return Stall("dominant", len(steps) + 2) if 2 * len(steps) >= _RECENT_STEPS else verdict


def stale(mark: CallFingerprint, past: Past, verdict: Stall | Gain) -> int:
    """How many steps in a row have had an old answer, whatever each seemed to be for.

    The call must have related ones.
    """
    if mark.flags & (Flag.COUNTED | Flag.THOUGHT):
        return 0
    so_far = past.recent[-1].stale
    if isinstance(verdict, Stall) and verdict.kind not in _EXCUSABLE + _PLAIN:
        return so_far  # it has a longer horizon of its own
    if mark.flags & (Flag.WAITS | Flag.PENDING | Flag.DECLARED_WAIT) or past.recent[-1].wait:
        return so_far
    if past.same:
        return 0 if verdict is Gain.LEARNED else so_far + 1
    # A few words may be a receipt, and a new path or id may be the next item of a batch.
    if mark.words <= _RECEIPT_WORDS or mark.flags & Flag.RECEIPT:
        return 0
    is_old = any(s.mark.gist == mark.gist and s.mark.subject == mark.subject for s in past.related)
    return so_far + 1 if is_old else 0


def _says_again(mark: CallFingerprint, past: Past) -> Stall | None:
    """A sentence that is only echoed, in nearly the words of the one before."""
    last = past.recent[-1].mark if past.recent else None
    if not (last and last.flags & Flag.THOUGHT and last.flags & mark.flags & Flag.COMMAND):
        return None
    shared = set(mark.terms).intersection(last.terms)
    return Stall("said again") if len(shared) >= max(5, len(mark.terms) - 3) else None
