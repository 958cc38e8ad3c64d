"""Writes a decision into the request: notes, a lower limit, disabled tools."""

from loopguard.policy.call import PreparedCall
from loopguard.policy.decision import Forward
from loopguard.wire import notes
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.body import Body
from loopguard.wire.request import Request

_DENIED = "[LoopGuard] This call was denied."
_NOT_KEPT = "[LoopGuard] This call was run, but the work was stopped and its result was not kept."


def edited_body(request: Request, call: PreparedCall, decision: Forward, provider: str) -> Body:
    api, body = request.api, request.body.copy()
    notes.insert(request, body, decision.placed)
    if decision.limit is not None:
        api.set_limit(body, decision.limit, provider)
    if isinstance(api, ConversationApi):
        if decision.thinking is not None:
            api.set_thinking(body, decision.thinking)
        if decision.stop is not None and request.has_tools:
            api.disable_tools(body)
        parent = call.lineage.parent
        if parent and parent.memo.denied and request.stateful:
            ours = parent.call.action == "reply"
            api.answer_calls(body, list(parent.memo.calls), _NOT_KEPT if ours else _DENIED)
            if parent.memo.stands_for:
                api.continue_from(body, parent.memo.stands_for)
    return body
