"""An agent without tools that restates its plan, in one conversation or in separate requests."""

from loopguard.loops.history import Stall, Statement
from loopguard.loops.prints import Fingerprint, Is, Prose
from loopguard.loops.replies import SAMPLE_SIZE
from loopguard.loops.settings import LoopRules

_ALIKE = 0.5
_FEW_WORDS = 12


def judge(
    reply: Fingerprint, earlier: tuple[Statement, ...], answered: bool, rules: LoopRules
) -> tuple[Statement, Stall | None]:
    """`answered` says that a message, though no new one, came just before the reply."""
    prose = reply.prose
    assert prose is not None
    last = _last_like(reply, prose, earlier)
    if last is None:
        return Statement(reply, 1, prose.echoed), None
    exact = last.print.digest == reply.digest
    if not exact and _moves_on(prose, last, earlier):
        return Statement(reply, max(last.times - 1, 1), last.first_echoed), None
    if prose.prompt and not _feeds_itself(reply, prose, last, earlier):
        return Statement(reply, last.times, last.first_echoed), None

    count = last.times + 1
    limit = rules.stop_after if exact else 2 * rules.stop_after
    if answered and not reply.flags & Is.PLAN and len(prose.sample) < _FEW_WORDS:
        # A person may be asking again, and getting the same short answer.
        note, stop = count >= rules.max_polls // 2, count >= rules.max_polls
    else:
        note, stop = count >= rules.note_after, count >= limit
    stall = Stall("text", count, 0, note=note, stop=stop, scored=False)
    return Statement(reply, count, last.first_echoed), stall


def _last_like(
    reply: Fingerprint, prose: Prose, earlier: tuple[Statement, ...]
) -> Statement | None:
    if prose.prompt and not reply.flags & Is.PLAN:
        return None
    for statement in reversed(earlier):
        other = statement.print.prose
        if statement.print.digest == reply.digest or (other and _overlap(prose, other) >= _ALIKE):
            return statement
    return None


def _overlap(one: Prose, other: Prose) -> float:
    """The share of their words that both use, estimated from the samples."""
    lowest = sorted({*one.sample, *other.sample})[:SAMPLE_SIZE]
    shared = set(one.sample).intersection(other.sample, lowest)
    return len(shared) / len(lowest) if lowest else 0


def _moves_on(prose: Prose, last: Statement, earlier: tuple[Statement, ...]) -> bool:
    """A new word or figure, or a task fewer."""
    others = [statement.print.prose for statement in earlier if statement.print.prose]
    if last.print.prose and prose.tasks < last.print.prose.tasks:
        return True
    if all(other.figures != prose.figures for other in others):
        return True
    return bool(set(prose.sample).difference(*(other.sample for other in others)))


def _feeds_itself(
    reply: Fingerprint, prose: Prose, last: Statement, earlier: tuple[Statement, ...]
) -> bool:
    """Whether separate requests are one agent's, not a batch's or a load test's."""
    prompts = [statement.print.prose.prompt for statement in earlier if statement.print.prose]
    if prose.prompt == prompts[-1]:
        return False
    # Its own plan has come back to it, and was not simply part of the template.
    if prose.echoed > last.first_echoed:
        return True
    return bool(reply.flags & Is.ASKS_FOR_PLAN and prose.tasks and prose.prompt not in prompts)
