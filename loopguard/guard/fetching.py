"""Reading a stored reply is free, but shows what a background call cost. That is charged once."""

import asyncio
import contextlib

from msgspec.structs import replace

from loopguard.guard import billing, routing
from loopguard.guard.channel import Channel
from loopguard.guard.interfaces import UpstreamError, UpstreamResponse
from loopguard.guard.learning import learn_reply
from loopguard.guard.responses import verdict_headers
from loopguard.guard.services import Services
from loopguard.sessions.turn_cache import Turn, encode_memo
from loopguard.store.accounting import Settlement
from loopguard.store.records import Caller
from loopguard.wire.apis.base import Api
from loopguard.wire.meter import Meter, framing_of


async def fetch(services: Services, channel: Channel, api: Api, caller: Caller, path: str) -> None:
    reply_id = path.removesuffix("/cancel").rpartition("/")[2]
    turn = await services.linker.stored_reply(caller, reply_id)
    extra = verdict_headers(turn.call.session_id, "allow", "") if turn else []
    if turn is None or turn.call.state != "provisional":
        await channel.pass_through(extra=extra)
        return
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            with (
                channel.ending_if_gone(timeout, lambda: 1),
                contextlib.closing(await channel.send()) as reply,
            ):
                named = dict(reply.headers)
                headers = routing.reply_headers(reply.headers, named.get("connection"))
                await channel.agent.start(reply.status, headers + extra)
                framing = framing_of(api, named.get("content-type", ""), streamed=False)
                meter = Meter(api, framing, named.get("content-encoding", ""))
                try:
                    await _tap(services, channel, reply, meter, turn, caller)
                except UpstreamError:
                    channel.agent.abort()


async def _tap(
    services: Services,
    channel: Channel,
    reply: UpstreamResponse,
    meter: Meter,
    turn: Turn,
    caller: Caller,
) -> None:
    last = False
    while not last:
        chunk = await reply.read()
        meter.feed(chunk)
        last = not chunk or reply.finished
        reading = meter.close() if last else meter.reading
        if reading.usage is not None and reading.final and turn.call.state == "provisional":
            call = billing.reported(
                turn.call, reading, services.prices, channel.upstream.provider, turn.memo.model
            )
            learn_reply(turn, reading)
            turn.memo.counted = True
            turn.call = replace(call, memo=encode_memo(turn.memo))
            await services.settle(
                Settlement(turn.call, turn.memo.session, caller), services.spans(call.started_at)
            )
        await channel.agent.write(chunk, last)
