"""Answers a paid call in the provider's place, with a reply or a rejection."""

import contextlib

from loopguard.guard import refused_edits
from loopguard.guard.flow import Flow
from loopguard.guard.interfaces import Headers
from loopguard.guard.refused_edits import EditRefused
from loopguard.guard.responses import Refusal, respond, respond_json, verdict_headers
from loopguard.guard.services import Services
from loopguard.guard.writer import Admission
from loopguard.policy.decision import Forward, Reject, Respond, Stop
from loopguard.sessions import messages
from loopguard.sessions.turn_cache import Turn, link_key
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import Link, new_id
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.request import Request


def decision_headers(admission: Admission) -> Headers:
    row = admission.row
    headers = verdict_headers(row.session_id, row.action, row.reason)
    decision = admission.decision
    if isinstance(decision, Forward) and decision.limit is not None:
        thinking = f"; thinking={decision.thinking}" if decision.thinking else ""
        headers.append(("x-loopguard-lowered", f"max_tokens={decision.limit}{thinking}"))
    if admission.call.client.attempt:  # so that `loopguard run` can match events to its requests
        headers.append(("x-loopguard-call", row.id))
    return headers


async def answer(
    services: Services,
    flow: Flow,
    admission: Admission,
    decision: Reject | Respond,
    refused: EditRefused | None,
) -> None:
    """Send the reply of a `Respond`. A `Reject` is raised as a `Refusal`."""
    if refused is not None and isinstance(decision, Respond):
        await refused_edits.learn(services, flow, admission, refused, kept=[])
    request, stop = admission.call.request, decision.stop
    api = request.api if request and isinstance(decision, Respond) else None
    reply_id = api.new_reply_id(admission.row.id) if isinstance(api, ConversationApi) else ""
    if decision.thread_stopped:
        await _link_stopped_turn(services, admission, reply_id)
    if request is None or not isinstance(api, ConversationApi):
        status, wait = (
            (decision.status, decision.retry_after) if isinstance(decision, Reject) else (402, 0)
        )
        raise Refusal(status, stop.reason, stop.message, admission.session.id, wait)
    await send_text(flow, request, messages.cut_short(stop.message), admission, stop)


async def send_text(
    flow: Flow, request: Request, text: str, admission: Admission, stop: Stop
) -> None:
    """Send a whole reply of our own. An API without a conversation gets a `Refusal` instead."""
    api, row = request.api, admission.row
    if not isinstance(api, ConversationApi) or not request.items:  # or it has been released
        raise Refusal(402, stop.reason, stop.message, row.session_id)
    reply = api.build_reply(text, api.new_reply_id(row.id), request.body, flow.path_and_query)
    flow.result.status = 200
    if flow.opened:
        await flow.client.write(reply.body, last=True)
    else:
        row.action, row.reason = "reply", stop.reason
        await respond(flow.client, 200, decision_headers(admission), reply.content_type, reply.body)


async def ask_to_resend(flow: Flow, admission: Admission) -> None:
    """Answer with the error on which the client sends its whole conversation again."""
    request = admission.call.request
    assert request is not None and isinstance(request.api, ConversationApi)
    if flow.opened:
        flow.client.abort()  # after a broken stream, too, the client starts a new thread
        return
    status, error = request.api.resend_error("[LoopGuard] Send the whole conversation again.")
    flow.result.status = status
    await respond_json(flow.client, status, decision_headers(admission), error)


async def refuse_in_stream(flow: Flow, request: Request, refusal: Refusal) -> None:
    """Refuse a call whose headers have gone. Words end the agent's turn; a cut is retried."""
    api = request.api
    if refusal.status >= 500 or refusal.retry_after or not isinstance(api, ConversationApi):
        flow.client.abort()
        return
    reply_id = api.new_reply_id(new_id())
    reply = api.build_reply(f"[LoopGuard] {refusal}", reply_id, request.body, flow.path_and_query)
    await flow.client.write(reply.body, last=True)


async def _link_stopped_turn(services: Services, admission: Admission, reply_id: str) -> None:
    """Store links to this turn, so that whatever follows it is known as the stopped thread."""
    lineage = admission.call.lineage
    if lineage.alone and not admission.stored:
        return
    keys = list(lineage.keys)
    if lineage.alone:
        keys.append(lineage.alone_key)
    if reply_id:
        keys.append(link_key(lineage.owner, "reply", reply_id))
    turn = Turn(admission.row, admission.record, admission.decision.tracker)
    if lineage.same and not admission.stored:
        turn = lineage.same
    services.resolver.turns.remember(turn, keys)
    links = [Link(scope, key, turn.call.id) for scope, key in keys]
    with contextlib.suppress(LedgerDown):
        await services.ledger.run(lambda work: work.add_links(links))
