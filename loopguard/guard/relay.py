"""Sends an admitted call, taps its reply for the meter, and settles before the last byte."""

import asyncio
import logging
import time
from collections.abc import Iterator

from msgspec.structs import replace

from loopguard.guard import billing, routing
from loopguard.guard.approvals import Approvals, HeldResponse
from loopguard.guard.channel import Channel
from loopguard.guard.editing import edited_body
from loopguard.guard.interfaces import Headers, Peeked, UpstreamError, UpstreamResponse
from loopguard.guard.learning import learn
from loopguard.guard.responses import verdict_headers
from loopguard.guard.ruling import Ask, Ruling
from loopguard.guard.services import Services
from loopguard.sessions.turn_cache import Turn, encode_memo
from loopguard.store.accounting import Settlement
from loopguard.store.records import Call, Link
from loopguard.wire import compression
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.framing import Framing
from loopguard.wire.meter import Meter, begins_events, framing_of
from loopguard.wire.request import Request
from loopguard.wire.response import ResponseSummary
from loopguard.wire.rewriter import PlainRewriter, Rewriter, StreamRewriter

log = logging.getLogger("loopguard")

# After the agent hangs up, how long we listen on for the usage. A provider finishes and bills a
# plain reply regardless, but stops a stream when we close it, which saves the user's money.
_PLAIN_GRACE_SECONDS = 5
_STREAM_GRACE_SECONDS = 1
_UNMETERED = "A reply could not be metered, so its cost is estimated"


class Relay:
    def __init__(
        self, services: Services, approvals: Approvals, channel: Channel, ask: Ask, ruling: Ruling
    ) -> None:
        assert ask.request is not None
        self._services, self._approvals, self._channel = services, approvals, channel
        self._ask, self._ruling = ask, ruling
        self._request: Request = ask.request
        twin = ask.lineage.twin.call.id if ask.lineage.twin else ""
        self._turn = Turn(ruling.call, ruling.memo, ruling.watch, twin=twin)
        self._meter: Meter | None = None
        self._framing: Framing | None = None
        self._hide_usage = False
        self._settled = False
        self._started = False  # the agent has had the reply's headers
        self._began = time.monotonic()
        self.status = 0
        self.first_chunk: float | None = None
        self.latency: float | None = None

    async def run(self) -> None:
        channel, request, provider = self._channel, self._request, self._channel.upstream.provider
        grace = _STREAM_GRACE_SECONDS if request.options.stream else _PLAIN_GRACE_SECONDS
        self._services.linker.turns.remember(self._turn, self._ask.lineage.keys)
        withheld = None
        sent = False
        try:
            body = edited_body(request, self._ask, self._ruling, provider)
            self._hide_usage = request.options.stream and request.api.ask_usage(body, provider)
            sent = True
            async with asyncio.timeout(None) as timeout:
                with channel.ending_if_gone(timeout, lambda: grace):
                    reply = await channel.send(body)
                    del body
                    try:
                        withheld = await self._relay(reply)
                    finally:
                        reply.close()
        except TimeoutError:
            pass
        except UpstreamError as error:
            sent = error.sent
            if not self._started:
                raise channel.unreachable(error, self._ruling.session.id) from None
            log.warning("A reply from %s was cut: %s.", channel.upstream.host, error)
            channel.agent.abort()
        finally:
            await self._settle(sent=sent, whole=False)
        if withheld is not None:
            await self._approvals.release(withheld, channel)

    async def _relay(self, reply: UpstreamResponse) -> HeldResponse | None:
        agent, ruling, api = self._channel.agent, self._ruling, self._request.api
        named = dict(reply.headers)
        encoding = named.get("content-encoding", "")
        headers = routing.reply_headers(reply.headers, named.get("connection"))
        headers += verdict_headers(ruling.session.id, ruling.action, ruling.reason)
        self.status = reply.status
        if not 200 <= reply.status < 300:
            await self._settle(sent=True, whole=True)
            await self._relay_refusal(reply, headers)
            return None
        streamed = self._request.options.stream
        self._framing = framing_of(api, named.get("content-type", ""), streamed)
        if streamed and self._framing is None and not encoding:  # some hosts call a stream JSON
            reply = Peeked(reply, await reply.read())
            self._framing = api.framing if begins_events(reply.first) else None
        if not (self._ruling.reply_is_step or self._channel.opened):
            self._request.release()
            self._channel.body = b""
        editor = self._editor()
        try:
            decode = compression.decoder(encoding) if editor or self._channel.opened else None
        except compression.CodingError as error:
            if self._gated():  # a call that we cannot read must not get past a rule
                self.status = 0
                raise UpstreamError(f"its encoding {error}", sent=True) from None
            decode = editor = None
        if editor:
            headers = routing.without(headers, "content-length", "content-encoding", "etag")
        self._meter = Meter(
            api, self._framing, "" if decode else encoding, self._ruling.reply_is_step
        )
        self._started = not isinstance(editor, PlainRewriter)
        if self._started and not self._channel.opened:
            await agent.start(reply.status, headers)
        if editor is None and decode is None:
            await self._pump(reply, self._meter)
            return None
        flowed = await self._pump_edited(reply, self._meter, editor, decode)
        if editor is None:
            return None
        line = (
            ruling.message
            if ruling.action == "final_answer" and not self._request.options.structured
            else ""
        )
        return HeldResponse(
            self._ask, self._turn, reply.status, headers, flowed, editor, line, self._gated()
        )

    async def _pump(self, reply: UpstreamResponse, meter: Meter) -> None:
        write, reading, last = self._channel.agent.write, meter.reading, False
        encoded = meter.encoded
        while not last:
            chunk = await reply.read()
            last = not chunk or reply.finished
            if encoded:
                await self._tap_encoded(meter, chunk)
            else:
                self._tap(meter, chunk)
            if last or reading.ended:
                await self._settle(sent=True, whole=True)
            await write(chunk, last)

    async def _pump_edited(
        self,
        reply: UpstreamResponse,
        meter: Meter,
        editor: Rewriter | None,
        decode: compression.Decoder | None,
    ) -> list[bytes]:
        """Gives what went out, if a retry may need it again."""
        write, gated, last = self._channel.agent.write, self._gated(), False
        flowed: list[bytes] = []
        while not last:
            chunk = await reply.read()
            last = not chunk or reply.finished
            for piece in (chunk,) if decode is None else _decoded(decode, chunk):
                self._tap(meter, piece)
                if meter.reading.ended:
                    await self._settle(sent=True, whole=True)
                if out := editor.feed(piece) if editor else piece:
                    await write(out)
                    if gated:
                        flowed.append(out)
                if decode and len(piece) >= compression.PIECE:
                    await asyncio.sleep(0)
        await self._settle(sent=True, whole=True)
        if editor is None:
            await write(b"", last=True)
        return flowed

    def _tap(self, meter: Meter, piece: bytes) -> None:
        if self.first_chunk is None:
            self.first_chunk = time.monotonic() - self._began
        try:
            meter.feed(piece)
        except Exception:
            log.exception(_UNMETERED)

    async def _tap_encoded(self, meter: Meter, chunk: bytes) -> None:
        """Other agents' streams go on while a chunk that expands hugely is read."""
        self._tap(meter, b"")
        try:
            for _ in meter.feed_in_steps(chunk):
                await asyncio.sleep(0)
        except Exception:
            log.exception(_UNMETERED)

    async def _relay_refusal(self, reply: UpstreamResponse, headers: Headers) -> None:
        if self._channel.opened:
            self._channel.agent.abort()  # too late for the status, which the retry will get
            return
        self._started = True
        await self._channel.agent.start(reply.status, headers)
        while chunk := await reply.read():
            await self._channel.agent.write(chunk)
        await self._channel.agent.write(b"", last=True)

    def _gated(self) -> bool:
        return bool(self._ask.settings.approvals) and isinstance(self._request.api, ConversationApi)

    def _editor(self) -> Rewriter | None:
        api = self._request.api
        if isinstance(api, ConversationApi) and (
            self._gated() or self._ruling.action == "final_answer"
        ):
            if self._framing is None:
                return PlainRewriter(api)
            return StreamRewriter(api, self._framing, self._hide_usage, api.ending())
        if self._hide_usage and self._framing is not None:
            return StreamRewriter(api, self._framing, True, None)
        return None

    async def _settle(self, *, sent: bool, whole: bool) -> None:
        """`whole`: the provider ended the reply itself."""
        if self._settled:
            return
        self._settled = True
        self.latency = time.monotonic() - self._began
        turn, ask, turns = self._turn, self._ask, self._services.linker.turns
        reading, call = ResponseSummary(), billing.in_full(turn.call)
        keys = list(ask.lineage.keys)
        try:
            reading = self._meter.close() if self._meter else reading
            call = self._cost(reading, sent, whole)
            if call.state != "void":
                keys += learn(turns, turn, self._request, ask.lineage, self._ruling, reading)
        except Exception:
            log.exception("A reply could not be metered, so all that it held is charged")
        turn.call = replace(call, status=self.status, memo=encode_memo(turn.memo))
        turns.remember(turn, keys)
        links = [Link(scope, key, call.id) for scope, key in keys]
        unsaved = [] if self._ruling.recorded else self._ruling.notes
        settlement = Settlement(
            turn.call, ask.lineage.session, ask.caller, links, unsaved, reading.refused
        )
        await self._services.settle(settlement, ask.spans)

    def _cost(self, reading: ResponseSummary, sent: bool, whole: bool) -> Call:
        held, options, meter = self._turn.call, self._request.options, self._meter
        if not sent or self.status >= 300:
            return billing.void(held)
        if reading.usage is not None and reading.final:
            self._turn.memo.counted = True
            provider = self._channel.upstream.provider
            return billing.reported(held, reading, self._services.prices, provider, options.model)
        if self._ask.bound is None or options.background or not (whole or options.stream):
            return billing.in_full(held)
        seconds = time.monotonic() - self._began
        if reading.refused:
            return billing.refused(held, self._ask.bound, reading.usage, seconds)
        if self._ruling.capped and whole and reading.usage is None:
            return billing.in_full(held)  # it ran to its end, and may have thought up to its limit
        written = billing.most_written(
            meter.size if meter else 0,
            seconds,
            streamed=self._framing is not None,
            cautious=self._ruling.capped,
        )
        return billing.estimated(held, self._ask.bound, reading.usage, written)


def _decoded(decode: compression.Decoder, chunk: bytes) -> Iterator[bytes]:
    try:
        yield from decode(chunk) if chunk else ()
    except compression.CodingError as error:
        raise UpstreamError(str(error), sent=True) from None
