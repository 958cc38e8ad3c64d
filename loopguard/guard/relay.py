"""Sends an admitted call to the provider, and copies its response through the filters it needs."""

import asyncio
import contextlib
import logging
import time

from loopguard.guard import routing
from loopguard.guard.approvals import HeldResponse
from loopguard.guard.edits import edited_body
from loopguard.guard.filters import (
    Decompressed,
    ErrorFilter,
    Filter,
    MeterFilter,
    RewriteFilter,
    copy,
)
from loopguard.guard.flow import Flow, response_headers
from loopguard.guard.interfaces import Headers, Peeked, UpstreamError, UpstreamResponse
from loopguard.guard.own_reply import decision_headers
from loopguard.guard.services import Services
from loopguard.guard.settlement import OpenCall
from loopguard.policy.decision import Forward
from loopguard.sessions import messages
from loopguard.wire import compression
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.framing import Framing
from loopguard.wire.meter import Meter, framing_of, sniff_framing
from loopguard.wire.request import Request
from loopguard.wire.rewriter import PlainRewriter, Rewriter, StreamRewriter

log = logging.getLogger("loopguard")

# After the agent hangs up, how long we listen on for the usage. A provider finishes and bills a
# plain reply regardless, but stops a stream when we close it, which saves the user's money.
_PLAIN_GRACE_SECONDS = 5
_STREAM_GRACE_SECONDS = 1


class Relay:
    def __init__(
        self, services: Services, flow: Flow, open_call: OpenCall, decision: Forward
    ) -> None:
        self._services, self._flow, self._open = services, flow, open_call
        self._decision, self._call = decision, open_call.admission.call
        self._gated = bool(self._call.settings.approvals) and self._call.is_conversation
        self._hides_usage = False
        self._started = False  # the agent has had the response's headers

    async def run(self) -> HeldResponse | None:
        """Relay the call. Returns the end of the response, if that has been held back."""
        flow, request = self._flow, self._call.request
        streamed = request is not None and request.options.stream
        grace = _STREAM_GRACE_SECONDS if streamed else _PLAIN_GRACE_SECONDS
        try:
            async with asyncio.timeout(None) as timeout:
                with (
                    flow.expire_on_hangup(timeout, grace if request else 0),
                    contextlib.closing(await self._send()) as response,
                ):
                    flow.result.status, flow.result.headers = (
                        response.status,
                        dict(response.headers),
                    )
                    headers = response_headers(response) + decision_headers(self._open.admission)
                    if request is not None and 200 <= response.status < 300:
                        return await self._copy_reply(request, response, headers)
                    await self._copy_unread(response, headers)
        except TimeoutError:
            pass
        except UpstreamError as error:
            self._open.sent, flow.result.broke_off = error.sent, True
            if not self._started:
                raise flow.unreachable(error, self._open.admission.session.id) from None
            log.warning("A reply from %s was cut: %s.", flow.upstream.host, error)
            flow.client.abort()
        return None

    async def _send(self) -> UpstreamResponse:
        request, provider, body = self._call.request, self._flow.upstream.host_info.name, None
        if request is not None:
            body = edited_body(request, self._call, self._decision, provider)
            self._hides_usage = request.options.stream and request.api.ask_usage(body, provider)
        self._open.sent = True
        return await self._flow.send(body)

    async def _start(self, status: int, headers: Headers) -> None:
        self._started = True
        if not self._flow.opened:
            await self._flow.client.start(status, headers)

    async def _copy_unread(self, response: UpstreamResponse, headers: Headers) -> None:
        """Copy a provider's error, or the response of a route that cannot be metered."""
        await self._open.settle()
        if self._flow.opened:
            self._flow.client.abort()  # too late for the status, which the retry will get
            return
        await self._start(response.status, headers)
        error = ErrorFilter()
        await copy(response, self._flow.client, [error] if response.status >= 400 else [])
        self._flow.result.error = error.start

    async def _copy_reply(
        self, request: Request, response: UpstreamResponse, headers: Headers
    ) -> HeldResponse | None:
        flow, api, named = self._flow, request.api, self._flow.result.headers
        encoding = named.get("content-encoding", "")
        framing = framing_of(api, named.get("content-type", ""), request.options.stream)
        if request.options.stream and framing is None and not encoding:  # some hosts call it JSON
            response = Peeked(response, await response.read())
            framing = sniff_framing(api, response.first)
        wants_text = self._open.admission.reply_is_step or self._services.wants_content
        if not (wants_text or flow.opened):
            request.release()
            flow.http.body = b""

        rewriter = self._rewriter(request, framing)
        if rewriter or flow.opened:
            try:
                if decode := compression.decoder(encoding):
                    response, encoding = Decompressed(response, decode), ""
            except compression.CodingError as error:
                if self._gated:  # a tool call that we cannot read must not get past a rule
                    flow.result.status = 0
                    raise UpstreamError(f"its encoding {error}", sent=True) from None
                rewriter = None
        self._open.meter = meter = Meter(api, framing, encoding, wants_text)
        self._open.streamed = framing is not None
        filters: list[Filter] = [self, MeterFilter(meter, self._open.settle)]
        if rewriter is None:
            await self._start(response.status, headers)
            await copy(response, flow.client, filters)
            return None

        headers = routing.without(headers, "content-length", "content-encoding", "etag")
        if not isinstance(rewriter, PlainRewriter):
            await self._start(response.status, headers)
        rewrite = RewriteFilter(rewriter, keeps_sent=self._gated)
        await copy(response, flow.client, [*filters, rewrite], finish=False)
        stop = self._decision.stop
        line = messages.cut_short(stop.message) if stop and not request.options.structured else ""
        turn, status = self._open.turn, response.status
        return HeldResponse(
            self._call, turn, status, headers, rewrite.sent, rewriter, line, self._gated
        )

    async def feed(self, data: bytes, last: bool) -> bytes:
        if self._flow.result.first_chunk is None:
            self._flow.result.first_chunk = time.monotonic() - self._open.began
        return data

    def _rewriter(self, request: Request, framing: Framing | None) -> Rewriter | None:
        api = request.api
        if isinstance(api, ConversationApi) and (self._gated or self._decision.stop):
            if framing is None:
                return PlainRewriter(api)
            return StreamRewriter(api, framing, self._hides_usage, hold=True)
        if self._hides_usage and framing is not None:
            return StreamRewriter(api, framing, hide_usage=True)
        return None
