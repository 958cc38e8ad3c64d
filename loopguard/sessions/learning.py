"""What a turn keeps of its reply, for the request that will extend it."""

import logging
import time

from msgspec.structs import replace

from loopguard.loops import fingerprint, mask_secrets
from loopguard.sessions.lineage import Lineage
from loopguard.sessions.loop_state import request_key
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
    reading: ResponseSummary,
    is_turn: bool,
    reply_is_step: bool,
) -> list[LinkKey]:
    """Keep what the next request will lack, and give the links by which it will come."""
    if turn.record.stopped:
        turn.stops = 1 + (lineage.same.stops if lineage.same else 0)
    keys = lineage.reply_keys(request, reading)
    turn.record.called = keys[0][1] if reading.calls else 0
    if request.options.stored and (reading.calls or reading.text):
        learn_reply(turn, reading)
    if is_turn:
        try:
            _learn_for_loops(turns, turn, request, lineage, reading, reply_is_step)
        except Exception:
            log.exception("Loop detection failed on a reply, which goes ahead unjudged")
    if turn.record.alone and is_turn:
        keys.append(lineage.alone_key)
    return keys


def _learn_for_loops(
    turns: TurnCache,
    turn: Turn,
    request: Request,
    lineage: Lineage,
    reading: ResponseSummary,
    reply_is_step: bool,
) -> None:
    record = turn.record
    key = request_key(request, lineage, record.fingerprints)
    prompt = request.prompt(_PROMPT_KEPT) if key.opening is not None else ""
    times = turn.call.started_at, time.time()
    finished = FinishedTurn(
        reading,
        prompt,
        record.fingerprints,
        turn.tracker,
        record.alone,
        record.stopped,
        record.resumes,
        *times,
    )
    turns.session_loops.record(key, finished)
    if turn.tracker.finding and turn.tracker.finding.of_session:
        turn.tracker, record.stopped = replace(turn.tracker, finding=None, note_due=False), False
    if reply_is_step and reading.text:
        _learn_step(turns, turn, lineage, Step(reading.text, prompt=prompt))


def _learn_step(turns: TurnCache, turn: Turn, lineage: Lineage, step: Step) -> None:
    latest = turns.recall(lineage.alone_key)  # calls may have ended since ours began
    if latest and latest.call.id > turn.record.parent and not turn.record.cleared:
        turn.record.parent, turn.tracker = latest.call.id, latest.tracker
    if turn.record.cleared:  # a replay would clear after the step, so start a new line instead
        turn.record.parent, turn.record.cleared = "", False
    seen = fingerprint(step, turns.rules)
    turn.tracker = turn.tracker.after(seen)
    turn.record.fingerprints, turn.record.note_due = (seen,), turn.tracker.note_due


def learn_reply(turn: Turn, reading: ResponseSummary) -> None:
    """A stored reply's calls: whole enough to judge in memory, and only previews on record."""
    turn.reply = Entry("assistant", [reading.text[:1000]] if reading.text else [])
    turn.reply.calls = [_shortened(call, _ARGUMENTS_IN_MEMORY) for call in reading.calls]
    masked = (c._replace(arguments=mask_secrets(c.arguments)) for c in turn.reply.calls)
    turn.record.calls = tuple(_shortened(call, _ARGUMENTS_ON_RECORD) for call in masked)


def _shortened(call: ToolCall, most: int) -> ToolCall:
    short = call.shortened(most).arguments
    return call._replace(arguments=short.encode(errors="replace").decode())  # no lone surrogate
