"""An agent without tools that restates its plan, in one conversation or in separate requests."""

from loopguard.loops.fingerprints import Fingerprint, Flag, Prose
from loopguard.loops.history import SeenReply, Stall
from loopguard.loops.parse.replies import SAMPLE_SIZE

_ALIKE = 0.5
_FEW_WORDS = 12
_PROMPTS_COMPARED = 4


def judge(
    reply: Fingerprint, earlier: tuple[SeenReply, ...], asked: str
) -> tuple[SeenReply, Stall | None]:
    """`asked` is the kind of stall for a short answer, if an old message came just before it."""
    prose = reply.prose
    assert prose is not None
    if prose.action:
        return _judge_action(reply, prose, earlier)
    last = _last_like(reply, prose, earlier)
    if last is None:
        return SeenReply(reply, 1, prose.echoed), None
    exact = last.reply.digest == reply.digest
    if not exact and _moves_on(prose, last, earlier):
        return SeenReply(reply, max(last.times - 1, 1), last.first_echoed), None
    if prose.prompt and not _feeds_itself(reply, prose, last, earlier):
        return SeenReply(reply, last.times, last.first_echoed), None
    seen = SeenReply(reply, last.times + 1, last.first_echoed)
    if asked and not reply.flags & Flag.PLAN and len(prose.sample) < _FEW_WORDS:
        return seen, Stall(asked)  # a person may be asking again, and getting the same answer
    return seen, Stall("restated" if exact else "rephrased", seen.times)


def _judge_action(
    reply: Fingerprint, prose: Prose, earlier: tuple[SeenReply, ...]
) -> tuple[SeenReply, Stall | None]:
    """For an agent that rebuilds one message each time, with its past actions and what it sees."""
    recent = [(seen, seen.reply.prose) for seen in earlier[-_PROMPTS_COMPARED:] if seen.reply.prose]
    times = next((seen.times for seen, old in recent[::-1] if old.action == prose.action), 0)
    if not times or prose.prompt == recent[-1][1].prompt:  # the same prompt again is sampling
        return SeenReply(reply, times or 1), None
    known = 0
    for _, old in recent:
        known |= int.from_bytes(old.prompt_words) | int.from_bytes(old.reply_words)
    if int.from_bytes(prose.prompt_words) & ~known:
        return SeenReply(reply), None
    kind = "idle action" if reply.flags & Flag.WAITS else "same action"
    return SeenReply(reply, times + 1), Stall(kind, times + 1)


def _last_like(
    reply: Fingerprint, prose: Prose, earlier: tuple[SeenReply, ...]
) -> SeenReply | None:
    if prose.prompt and not reply.flags & Flag.PLAN:
        return None
    for seen in reversed(earlier):
        other = seen.reply.prose
        if seen.reply.digest == reply.digest or (other and _overlap(prose, other) >= _ALIKE):
            return seen
    return None


def _overlap(one: Prose, other: Prose) -> float:
    """The share of their words that both use, estimated from the samples."""
    lowest = sorted({*one.sample, *other.sample})[:SAMPLE_SIZE]
    shared = set(one.sample).intersection(other.sample, lowest)
    return len(shared) / len(lowest) if lowest else 0


def _moves_on(prose: Prose, last: SeenReply, earlier: tuple[SeenReply, ...]) -> bool:
    """A new word or figure, or a task fewer."""
    others = [seen.reply.prose for seen in earlier if seen.reply.prose]
    if last.reply.prose and prose.tasks < last.reply.prose.tasks:
        return True
    if all(other.figures != prose.figures for other in others):
        return True
    return bool(set(prose.sample).difference(*(other.sample for other in others)))


def _feeds_itself(
    reply: Fingerprint, prose: Prose, last: SeenReply, earlier: tuple[SeenReply, ...]
) -> bool:
    """Whether separate requests are one agent's, not a batch's or a load test's."""
    prompts = [seen.reply.prose.prompt for seen in earlier if seen.reply.prose]
    if prose.prompt == prompts[-1]:
        return False
    # Its own plan has come back to it, and was not simply part of the template.
    if prose.echoed > last.first_echoed:
        return True
    return bool(reply.flags & Flag.ASKS_FOR_PLAN and prose.tasks and prose.prompt not in prompts)
