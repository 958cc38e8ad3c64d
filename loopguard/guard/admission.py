"""Admits a call, deciding again while it waits for capacity, a person or a token count."""

import asyncio
import contextlib
import time

from msgspec.structs import replace

from loopguard.guard import billing, status_line, token_count
from loopguard.guard.approvals import KEEP_ALIVE_SECONDS
from loopguard.guard.flow import Flow
from loopguard.guard.prepare import models_named
from loopguard.guard.responses import Refusal, restarting, verdict_headers
from loopguard.guard.services import Services
from loopguard.guard.wait_queue import WAIT_SECONDS, Amounts
from loopguard.guard.writer import Admission, decide_and_apply
from loopguard.policy.call import PreparedCall
from loopguard.policy.decision import Forward, Wait
from loopguard.sessions import messages
from loopguard.store.accounting import Settlement
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import Call, new_id
from loopguard.store.unit_of_work import Prefetch, UnitOfWork
from loopguard.wire.apis.base import ConversationApi

_PAUSE_POLL_SECONDS = 0.25
# Gemini CLI gives up on a stream that has no headers after a minute.
_SILENT_SECONDS = 15


class HungUp(Exception):
    """The agent left before its call was sent."""


async def admit(services: Services, flow: Flow, call: PreparedCall) -> Admission:
    """Return a decision that is no `Wait`. Raises `HungUp`, or a `Refusal` worth a retry."""
    if services.outages.is_down(flow.upstream):
        await services.outages.wait_for_turn(flow.upstream, call.lineage.session)
    queue, deadline, shortfall = None, 0.0, (0, 0)
    if services.queues and not call.is_free:
        queue = services.queues.to_join(_queue_names(call))
    while True:
        if queue is None:
            admission = await _decide(services, call)
        else:
            began = time.monotonic()
            deadline = deadline or asyncio.get_running_loop().time() + WAIT_SECONDS
            try:
                admission = await _decide_in_turn(services, flow, call, queue, deadline, shortfall)
            finally:
                flow.result.waited += time.monotonic() - began
        call, decision, queue = admission.call, admission.decision, None
        if not isinstance(decision, Wait):
            break
        if flow.client.gone:
            raise HungUp
        began = time.monotonic()
        if decision.on == "capacity":
            queue, shortfall = _queue_name(call, decision), decision.shortfall
        elif decision.on == "count":
            call = await _with_count(flow, call)
        else:
            await _wait_for_person(services, flow, admission)
            call, deadline = await _renewed(services, flow, call), 0
        flow.result.paused += time.monotonic() - began
    flow.result.decided = time.monotonic()
    if flow.opened:
        await status_line.clear(flow, call)
    if flow.client.gone and admission.stored and isinstance(decision, Forward):
        await _release(services, call, admission.row)
        raise HungUp
    if services.queues and not deadline and isinstance(decision, Forward):
        row = admission.row
        services.queues.passed(_queue_names(call), row.id, (row.usd, row.tokens))
    return admission


async def _decide(services: Services, call: PreparedCall) -> Admission:
    periods = [period.id for period in call.periods]
    rates = [each.id for each in call.limits if each.has_rate] if call.limits else ()
    prefetch = Prefetch([call.lineage.session], (), periods, rates)
    try:
        admission = await services.ledger.run(lambda work: decide_and_apply(work, call), prefetch)
    except asyncio.CancelledError:
        await _release(services, call, call.row)
        raise
    except LedgerDown as down:
        admission = await _decide_without_ledger(services, call, down)
    services.remember(admission.session, admission.notes)
    return admission


async def _decide_without_ledger(
    services: Services, call: PreparedCall, down: LedgerDown
) -> Admission:
    """Decide on what was last seen of the session. Only an uncapped call may go."""
    work = UnitOfWork(None)
    if seen := services.last_seen(call.lineage.session, call.caller.key_id):
        work.restore(*seen)
    admission = decide_and_apply(work, call)
    admission.stored, decision = False, admission.decision
    if down.unsure and (decision.capped or not isinstance(decision, Forward)):
        await _release(services, call, call.row)  # a stalled ledger may yet take its hold
    if decision.capped:
        text = f"{down}. A capped call cannot go without it. Try again."
        raise Refusal(503, "database", text, admission.session.id)
    return admission


async def _release(services: Services, call: PreparedCall, row: Call) -> None:
    await services.settle(Settlement(billing.void(row), call.lineage.session, call.caller), [])


def _queue_names(call: PreparedCall) -> list[str]:
    # Two keys can have sessions of one name.
    return [f"{call.lineage.session}~{call.caller.key_id}", *(p.id for p in call.periods)]


def _queue_name(call: PreparedCall, wait: Wait) -> str:
    return wait.budget.id if wait.budget else _queue_names(call)[0]


async def _decide_in_turn(
    services: Services,
    flow: Flow,
    call: PreparedCall,
    queue: str,
    deadline: float,
    shortfall: Amounts,
) -> Admission:
    """Wait for the head of a queue, and decide there until this queue is not what is in the way."""
    with contextlib.suppress(TimeoutError):
        async with services.queues.turn(queue, deadline) as head:
            head.shortfall = shortfall
            while (left := deadline - asyncio.get_running_loop().time()) > 0:
                call = replace(call, impatient=left < WAIT_SECONDS / 2)
                if flow.client.gone:
                    raise HungUp
                admission = await _decide(services, await _renewed(services, flow, call))
                wait = admission.decision
                if not isinstance(wait, Wait) or wait.on != "capacity":
                    return admission
                if _queue_name(call, wait) != queue:
                    return admission
                head.shortfall = wait.shortfall
                await services.queues.until_freed()
    text = f"Other calls have held all that is left of a cap for {WAIT_SECONDS} s. Try again."
    raise Refusal(503, "busy", text, call.lineage.session)


async def _renewed(services: Services, flow: Flow, call: PreparedCall) -> PreparedCall:
    """A call belongs to the period in which it is sent, under the config and keys of that time."""
    await services.keyring.confirm(call.caller)
    now, models = time.time(), models_named(call.row.model, call.request)
    return replace(
        call,
        row=replace(call.row, id=new_id(), started_at=now),
        settings=services.settings,
        limits=services.limits_of(call.caller),
        periods=services.periods_covering(call.caller, flow.upstream.provider, models, now),
    )


async def _wait_for_person(services: Services, flow: Flow, admission: Admission) -> None:
    """Wait a moment, and keep a streaming client from giving up."""
    await asyncio.sleep(_PAUSE_POLL_SECONDS)
    if flow.client.gone:
        raise HungUp
    if services.draining:
        raise restarting(admission.session.id)
    request = admission.call.request
    silent = time.monotonic() - (flow.kept_alive_at or flow.result.began)
    if request is None or silent < (KEEP_ALIVE_SECONDS if flow.opened else _SILENT_SECONDS):
        return
    api = request.api
    if not request.options.stream or not isinstance(api, ConversationApi):
        return
    if data := api.keep_alive_bytes(flow.path_and_query, admission.call.client.codex):
        if not flow.opened:
            headers = verdict_headers(admission.session.id, "allow", "")
            await flow.client.start(200, [*headers, ("content-type", api.framing.content_type)])
        flow.opened, flow.kept_alive_at = True, time.monotonic()
        await flow.client.write(data)
        call, for_loop = admission.call, admission.decision.stop is not None
        text = messages.paused(admission.session, for_loop, call.settings.contact)
        await status_line.show(flow, call, text)


async def _with_count(flow: Flow, call: PreparedCall) -> PreparedCall:
    """Ask the provider's free counting route, before a call is held back for its size in bytes."""
    assert call.request is not None and call.bound is not None
    tokens = await token_count.of_request(flow, call.request.api, call.request.body.copy())
    bound = call.bound.with_count(tokens) if tokens else call.bound
    row = replace(call.row, unbounded=bound.unbounded)
    return replace(call, row=row, bound=bound, counted=True)
