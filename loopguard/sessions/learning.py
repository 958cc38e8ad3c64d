"""What a turn keeps of its reply, for the request that will extend it."""

import logging
import time

from msgspec.structs import replace

from loopguard.loops import fingerprint
from loopguard.masking import mask_secrets
from loopguard.sessions.lineage import Lineage
from loopguard.sessions.session_loops import FinishedTurn
from loopguard.sessions.turn_cache import LinkKey, Turn, TurnCache
from loopguard.steps import Step
from loopguard.wire.apis.base import Entry
from loopguard.wire.request import Request
from loopguard.wire.response import ResponseSummary, ToolCall

log = logging.getLogger("loopguard")

_PROMPT_KEPT = 65_536
_ARGUMENTS_IN_MEMORY = 2_000
_ARGUMENTS_ON_RECORD = 80


def learn(
    turns: TurnCache,
    turn: Turn,
    request: Request,
    lineage: Lineage,
    reply: ResponseSummary,
    is_turn: bool,
    reply_is_step: bool,
) -> list[LinkKey]:
    """Keep what the next request will lack, and give the links by which it will come."""
    record = turn.record
    if record.stopped:
        turn.stops = 1 + (lineage.same.stops if lineage.same else 0)
    keys = lineage.reply_keys(request, reply)
    record.called = keys[0][1] if reply.calls else 0
    if request.options.stored and (reply.calls or reply.text):
        learn_reply(turn, reply)
    if not is_turn:
        return keys
    try:
        prompt = request.prompt(_PROMPT_KEPT) if lineage.first else ""
        _tell_session(turns, turn, lineage, reply, prompt)
        if reply_is_step and reply.text:
            _learn_step(turns, turn, lineage, Step(reply.text, prompt=prompt))
    except Exception:
        log.exception("Loop detection failed on a reply, which goes ahead unjudged")
    return [*keys, lineage.alone_key] if record.alone else keys


def _tell_session(
    turns: TurnCache, turn: Turn, lineage: Lineage, reply: ResponseSummary, prompt: str
) -> None:
    """Add the turn to its session's history, and take the session's finding off its thread."""
    record, tracker = turn.record, turn.tracker
    if lineage.request_key:
        finished = FinishedTurn(
            reply,
            prompt,
            record.fingerprints,
            tracker,
            record.alone,
            record.stopped,
            record.resumes,
            turn.call.started_at,
            time.time(),
        )
        turns.session_loops.record(lineage.request_key, finished)
    if tracker.finding and tracker.finding.of_session:
        turn.tracker = replace(tracker, finding=None, note_due=False)
        record.stopped = False


def _learn_step(turns: TurnCache, turn: Turn, lineage: Lineage, step: Step) -> None:
    """Judge the reply to a call without history, since no later request will show it."""
    latest = turns.recall(lineage.alone_key)  # calls may have ended since ours began
    if latest and latest.call.id > turn.record.parent and not turn.record.cleared:
        turn.record.parent, turn.tracker = latest.call.id, latest.tracker
    if turn.record.cleared:  # a replay would clear after the step, so start a new line instead
        turn.record.parent, turn.record.cleared = "", False
    seen = fingerprint(step, turns.rules)
    turn.tracker = turn.tracker.after(seen)
    turn.record.fingerprints, turn.record.note_due = (seen,), turn.tracker.note_due


def learn_reply(turn: Turn, reply: ResponseSummary) -> None:
    """A stored reply's calls: whole enough to judge in memory, and only previews on record."""
    turn.reply = Entry("assistant", [reply.text[:1000]] if reply.text else [])
    turn.reply.calls = [_shortened(call, _ARGUMENTS_IN_MEMORY) for call in reply.calls]
    masked = (c._replace(arguments=mask_secrets(c.arguments)) for c in turn.reply.calls)
    turn.record.calls = tuple(_shortened(call, _ARGUMENTS_ON_RECORD) for call in masked)


def _shortened(call: ToolCall, limit: int) -> ToolCall:
    short = call.shortened(limit).arguments
    return call._replace(arguments=short.encode(errors="replace").decode())  # no lone surrogate
