"""Writes a decision into the request: notes, a lower limit, disabled tools."""

from typing import NamedTuple

from loopguard.policy.call import Edit, PreparedCall
from loopguard.policy.decision import Forward
from loopguard.wire import notes
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.body import Body
from loopguard.wire.notes import Note
from loopguard.wire.request import Request

_DENIED = "[LoopGuard] This call was denied."
_NOT_KEPT = "[LoopGuard] This call was run, but the work was stopped and its result was not kept."


class Edits(NamedTuple):
    """What a request has been changed in."""

    kinds: frozenset[Edit]
    limit: int | None
    notes: list[Note]


def edits_in(request: Request, decision: Forward, asks_usage: bool) -> Edits:
    kinds: set[Edit] = {"usage"} if asks_usage else set()
    if decision.limit is not None:
        kinds.add("limit")
    if decision.stop is not None:
        kinds.add("final")
    for index, _ in decision.placed:
        kinds.add("old_notes" if notes.was_answered(request, index) else "notes")
    return Edits(frozenset(kinds), decision.limit, [note for _, note in decision.placed])


def edited_body(request: Request, call: PreparedCall, decision: Forward, provider: str) -> Body:
    api, body = request.api, request.body.copy()
    notes.insert(request, body, decision.placed)
    if decision.limit is not None:
        api.set_limit(body, decision.limit, provider)
    elif decision.capped and "limit" not in call.refused:
        api.enforce_limit(body, provider)
    if isinstance(api, ConversationApi):
        if decision.thinking is not None:
            api.set_thinking(body, decision.thinking)
        if decision.stop is not None and request.has_tools:
            api.disable_tools(body, provider)
        parent = call.lineage.parent
        if parent and parent.record.denied and request.stateful:
            ours = parent.call.action == "reply"
            api.answer_calls(body, list(parent.record.calls), _NOT_KEPT if ours else _DENIED)
            if parent.record.stands_for:
                api.continue_from(body, parent.record.stands_for)
    return body
