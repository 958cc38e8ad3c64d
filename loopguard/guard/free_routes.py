"""Forwards the requests that cost nothing: listings, files, token counts and stored replies."""

import asyncio
import contextlib
from collections.abc import Callable

from msgspec.structs import replace

from loopguard.guard import billing, prepare, routing
from loopguard.guard.filters import Filter, MeterFilter, copy
from loopguard.guard.flow import Flow
from loopguard.guard.interfaces import Headers, UpstreamError, UpstreamResponse
from loopguard.guard.responses import verdict_headers
from loopguard.guard.services import Services
from loopguard.sessions.learning import learn_reply
from loopguard.sessions.turn_cache import Turn, encode_record
from loopguard.store.accounting import Settlement
from loopguard.wire import notes
from loopguard.wire.apis.base import Api
from loopguard.wire.body import Body
from loopguard.wire.meter import Meter, framing_of
from loopguard.wire.routes import RouteKind


async def forward(services: Services, flow: Flow) -> None:
    kind, api = flow.route.kind, flow.route.api
    if kind is RouteKind.FETCH and api is not None:
        await _fetch_stored_reply(services, flow, api)
    elif kind is RouteKind.COUNT and api is not None:
        request = await prepare.parse(services, flow, api)
        notes.insert(request, request.body, await prepare.notes_for_count(services, flow, request))
        await _pass_through(flow, request.body)
    else:
        await _pass_through(flow)


async def _fetch_stored_reply(services: Services, flow: Flow, api: Api) -> None:
    """Forward a read of a stored reply, whose usage shows what a background call cost."""
    reply_id = flow.route.path.removesuffix("/cancel").rpartition("/")[2]
    turn = await services.resolver.stored_reply(flow.caller, reply_id)
    if turn is None:
        return await _pass_through(flow)

    def filters(response: UpstreamResponse) -> list[Filter]:
        if turn.call.state != "provisional":
            return []
        named = dict(response.headers)
        framing = framing_of(api, named.get("content-type", ""), streamed=False)
        meter = Meter(api, framing, named.get("content-encoding", ""))
        return [MeterFilter(meter, lambda: _replace_estimate(services, flow, turn, meter))]

    headers = verdict_headers(turn.call.session_id, "allow", "")
    return await _pass_through(flow, None, headers, filters, grace=1)


async def _replace_estimate(services: Services, flow: Flow, turn: Turn, meter: Meter) -> None:
    summary = meter.close()
    if summary.usage is None or not summary.final or turn.call.state != "provisional":
        return
    provider = flow.upstream.provider
    row = billing.reported(turn.call, summary, services.prices, provider, turn.record.model)
    learn_reply(turn, summary)
    turn.record.counted = True
    turn.call = replace(row, memo=encode_record(turn.record))
    settlement = Settlement(turn.call, turn.record.session, flow.caller)
    await services.settle(settlement, services.periods_of(flow.caller, row.started_at))


async def _pass_through(
    flow: Flow,
    edited: Body | None = None,
    extra_headers: Headers | None = None,
    filters: Callable[[UpstreamResponse], list[Filter]] = lambda _: [],
    grace: float = 0,
) -> None:
    """Forward a request and copy its response, for up to `grace` seconds after a hang-up."""
    started = False
    try:
        async with asyncio.timeout(None) as timeout:
            flow.expire_on_hangup(timeout, grace)
            with contextlib.closing(await flow.send(edited)) as response:
                connection = dict(response.headers).get("connection")
                headers = routing.reply_headers(response.headers, connection)
                await flow.client.start(response.status, headers + (extra_headers or []))
                started = True
                await copy(response, flow.client, filters(response))
    except TimeoutError:
        pass
    except UpstreamError as error:
        if not started:
            raise flow.unreachable(error) from None
        flow.client.abort()
    finally:
        flow.client.when_gone(None)
