"""Writes a ruling into the request: notes, a lower limit, disabled tools."""

from loopguard.guard.ruling import Ask, Ruling
from loopguard.wire import notes
from loopguard.wire.api import ConversationApi
from loopguard.wire.body import Body
from loopguard.wire.request import Request


def edited_body(request: Request, ask: Ask, ruling: Ruling, provider: str) -> Body:
    api, body = request.api, request.body.copy()
    notes.insert(request, body, ruling.placed)
    if ruling.limit is not None:
        api.set_limit(body, ruling.limit, provider)
    if isinstance(api, ConversationApi):
        if ruling.thinking is not None:
            api.set_thinking(body, ruling.thinking)
        if ruling.action == "final_answer" and request.has_tools:
            api.disable_tools(body)
        parent = ask.lineage.parent
        if parent and parent.memo.denied and request.stateful:
            api.answer_calls(body, list(parent.memo.calls), "[LoopGuard] This call was denied.")
    return body
