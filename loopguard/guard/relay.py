"""Sends an admitted call to the provider, and copies its response through the filters it needs."""

import asyncio
import contextlib
import logging

from loopguard.guard import own_reply, refused_edits, routing
from loopguard.guard.approvals import HeldResponse
from loopguard.guard.edits import edited_body, edits_in
from loopguard.guard.filters import (
    Decompressed,
    ErrorFilter,
    Filter,
    GzipFilter,
    MeterFilter,
    RewriteFilter,
    copy,
)
from loopguard.guard.flow import Flow, response_headers
from loopguard.guard.hangup import HangupWatch
from loopguard.guard.interfaces import Headers, Peeked, UpstreamError, UpstreamResponse
from loopguard.guard.refused_edits import REFUSAL_STATUSES, EditRefused
from loopguard.guard.rolling_hold import RollingHold
from loopguard.guard.services import Services
from loopguard.guard.settlement import OpenCall
from loopguard.guard.stream_watch import EndEarly, StreamWatch
from loopguard.policy.decision import Forward, Stop
from loopguard.sessions import messages
from loopguard.wire import compression
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.framing import Framing
from loopguard.wire.meter import Meter, framing_of, sniff_framing
from loopguard.wire.request import Request
from loopguard.wire.response import Usage
from loopguard.wire.rewriter import PlainRewriter, Rewriter, StreamRewriter

log = logging.getLogger("loopguard")


class Relay:
    """Relays one call. `earlier` is the refusal of its last try, if this one has fewer edits."""

    def __init__(
        self,
        services: Services,
        flow: Flow,
        open_call: OpenCall,
        decision: Forward,
        earlier: EditRefused | None,
    ) -> None:
        self._services, self._flow, self._open = services, flow, open_call
        self._decision, self._call, self._earlier = decision, open_call.admission.call, earlier
        self._gated = bool(self._call.settings.approvals) and self._call.is_conversation
        self._hides_usage = False
        self._at_risk = decision.at_risk  # a cap may cut the stream, so tool calls are held back
        self._started = False  # the agent has had the response's headers
        self._rewriter: Rewriter | None = None
        self._gzip: GzipFilter | None = None
        self._metering: MeterFilter | None = None

    async def run(self) -> HeldResponse | None:
        """Relay the call, and return the end of the response if it may need approval.

        Raises `EditRefused`, or a `Refusal` if the provider gave no answer.
        """
        flow, timeout = self._flow, asyncio.timeout(None)
        watch, hold = StreamWatch(self._services, self._open, timeout), None
        try:
            async with timeout:
                hangup = HangupWatch(self._services, self._open, timeout)
                if self._call.rolls and self._open.admission.stored:
                    hold = self._rolling_hold(watch)
                try:
                    with contextlib.closing(await self._send()) as response:
                        return await self._copy(response, watch)
                finally:
                    hangup.close()
                    if hold is not None:
                        hold.close()
        except (TimeoutError, EndEarly):
            if watch.stop is not None:
                await self._end_early(watch, watch.stop)
        except UpstreamError as error:
            self._open.sent, flow.result.broke_off = error.sent, True
            if not self._started:
                raise flow.unreachable(error, self._open.admission.session.id) from None
            log.warning("A reply from %s was cut: %s.", flow.upstream.host, error)
            flow.client.abort()
        finally:
            if self._metering is not None and self._metering.first_chunk_at is not None:
                flow.result.first_chunk = self._metering.first_chunk_at - self._open.began
        return None

    def _rolling_hold(self, watch: StreamWatch) -> RollingHold:
        request = self._call.request
        no_limit = request is not None and not (request.options.limit or self._decision.limit)
        return RollingHold(
            self._services, self._open, no_limit, self._at_risk, self._on_risk, watch.end
        )

    async def _send(self) -> UpstreamResponse:
        call, flow, earlier = self._call, self._flow, self._earlier
        if call.request is None:
            self._open.sent = True
            return await flow.send()
        provider = flow.upstream.host_info.name
        body = edited_body(call.request, call, self._decision, provider)
        if call.request.options.stream and "usage" not in call.refused:
            self._hides_usage = call.request.api.ask_usage(body, provider)
        edits = edits_in(call.request, self._decision, self._hides_usage)
        if earlier is not None and edits == earlier.edits:  # the caps let none of them go
            response: UpstreamResponse = earlier.response.again()
        else:
            self._open.sent = True
            response = await flow.send(body)
        flow.result.status = response.status
        if response.status in REFUSAL_STATUSES and (edits.kinds or earlier):
            return await refused_edits.check(call, edits, response, earlier)
        if earlier is not None and response.status < 300:
            await refused_edits.learn(
                self._services, flow, self._open.admission, earlier, edits.notes
            )
        return response

    async def _start(self, status: int, headers: Headers) -> None:
        self._started = True
        if not self._flow.opened:
            await self._flow.client.start(status, headers)

    async def _copy(self, response: UpstreamResponse, watch: StreamWatch) -> HeldResponse | None:
        result, request = self._flow.result, self._call.request
        result.status, result.headers = response.status, dict(response.headers)
        headers = response_headers(response) + own_reply.decision_headers(self._open.admission)
        if request is not None and 200 <= response.status < 300:
            return await self._copy_reply(request, response, headers, watch)
        await self._open.settle()
        if self._flow.opened:
            self._flow.client.abort()  # too late for the status, which the retry will get
            return None
        error = ErrorFilter()
        await self._copy_unedited(response, headers, [error] if response.status >= 400 else [])
        result.error = error.start
        return None

    async def _copy_reply(
        self, request: Request, response: UpstreamResponse, headers: Headers, watch: StreamWatch
    ) -> HeldResponse | None:
        """Copy a successful response: as it is, as gzip that we can end, or through a rewriter."""
        flow, named = self._flow, self._flow.result.headers
        encoding = named.get("content-encoding", "")
        framing = framing_of(request.api, named.get("content-type", ""), request.options.stream)
        if request.options.stream and framing is None and not encoding:  # some hosts call it JSON
            response = Peeked(response, await response.read())
            framing = sniff_framing(request.api, response.first)

        edits = self._edits_reply or self._hides_usage or flow.opened
        if edits and encoding:
            response, encoding = self._decompressed(response, encoding)
        # Of the encodings that are passed on, only gzip can be given an end of ours.
        if not encoding or encoding == "gzip":
            self._rewriter = self._new_rewriter(request, framing)
        rewriter = self._rewriter
        meter = self._start_meter(request, framing, "" if rewriter else encoding)
        self._metering = MeterFilter(meter, self._open.settle)
        filters: list[Filter] = [self._metering, watch] if framing else [self._metering]
        if rewriter is None:
            await self._copy_unedited(response, headers, filters)
            return None

        rewrite = RewriteFilter(rewriter, self._gated, keeps_alive=not self._call.settings.observe)
        filters.append(rewrite)
        if encoding:
            self._gzip = GzipFilter(filters)
            await self._copy_unedited(response, headers, [self._gzip])
            return None
        if edits:
            headers = routing.without(headers, "content-length", "content-encoding", "etag")
        if isinstance(rewriter, StreamRewriter):
            await self._start(response.status, headers)
        await copy(response, flow.client, filters, finish=False)
        line, cut_line = self._closing_lines(request, meter)
        turn, status, sent = self._open.turn, response.status, rewrite.sent
        return HeldResponse(
            self._call, turn, status, headers, sent, rewriter, line, self._gated, cut_line=cut_line
        )

    async def _copy_unedited(
        self, response: UpstreamResponse, headers: Headers, filters: list[Filter]
    ) -> None:
        await self._start(response.status, headers)
        await copy(response, self._flow.client, filters)

    def _start_meter(self, request: Request, framing: Framing | None, encoding: str) -> Meter:
        """Return the reply's meter. Frees the request's content, unless it is needed at the end."""
        call, for_sinks = self._call, self._services.wants_content
        for_loops = self._open.admission.reply_is_step or call.loop_state.wants_text
        wants_text = for_sinks or for_loops or call.lineage.may_summarise
        if not (wants_text or self._flow.opened):
            request.release()
            self._flow.upload.release()
        meter = Meter(
            request.api,
            framing,
            encoding,
            wants_text,
            tracks_output=framing is not None,
            decodes_all=for_sinks or request.needs_whole_reply,
        )
        self._open.reply_began(meter, streamed=framing is not None)
        return meter

    @property
    def _edits_reply(self) -> bool:
        """Whether the reply's tool calls and its end have to be held back."""
        decision = self._decision
        return self._gated or self._at_risk or bool(decision.stop or decision.lowered_by)

    def _new_rewriter(self, request: Request, framing: Framing | None) -> Rewriter | None:
        api, holds = request.api, self._edits_reply
        if framing is None:
            return PlainRewriter(api) if holds and isinstance(api, ConversationApi) else None
        # A stream whose length is known has been written already, so there is nothing to end.
        can_end = api.can_end_early and "content-length" not in self._flow.result.headers
        if not (can_end or self._hides_usage or (holds and api.can_end_early)):
            return None
        return StreamRewriter(api, framing, self._hides_usage, holds, request.options.model)

    def _decompressed(
        self, response: UpstreamResponse, encoding: str
    ) -> tuple[UpstreamResponse, str]:
        """Return the response and what is left of its encoding."""
        try:
            decode = compression.decoder(encoding)
        except compression.CodingError as error:
            if self._gated:  # a tool call that we cannot read must not get past a rule
                self._flow.result.status = 0
                raise UpstreamError(f"its encoding {error}", sent=True) from None
            return response, encoding
        return Decompressed(response, decode) if decode else response, ""

    def _closing_lines(self, request: Request, meter: Meter) -> tuple[str, str]:
        """Return our line under a final answer, and the one under a reply that our limit cut."""
        decision = self._decision
        if request.options.structured:
            return "", ""
        line = messages.cut_short(decision.stop.message) if decision.stop else ""
        if not (decision.lowered_by and meter.reading.hit_limit):
            return line, ""
        return line, (
            f"[LoopGuard] This reply was cut at {decision.limit:,} tokens, a limit that LoopGuard "
            f"set {decision.lowered_by}"
        )

    def _on_risk(self) -> None:
        self._at_risk = True
        if isinstance(self._rewriter, StreamRewriter) and self._gzip is None:
            self._rewriter.hold_tool_calls()

    async def _end_early(self, watch: StreamWatch, stop: Stop) -> None:
        """Charge a stream that we have closed, and end the agent's in its API's own way."""
        flow, rewriter, request = self._flow, self._rewriter, self._call.request
        await self._open.settle(whole=False)
        await watch.record(stop)
        text = (
            f"[LoopGuard] This reply was cut short, and the work may be unfinished. {stop.message}"
        )
        if not self._started and request is not None:
            await own_reply.send_text(flow, request, text, self._open.admission, stop)
            return
        ending = None
        if self._started and isinstance(rewriter, StreamRewriter) and not rewriter.mid_event:
            row = self._open.turn.call
            usage = Usage(row.input_tokens, row.output_tokens, row.cache_read_tokens)
            ending = rewriter.end_early(text, usage)
            ending = self._gzip.finish(ending) if self._gzip else ending
        if ending is None:
            flow.client.abort()
        else:
            await flow.client.write(ending, last=True)
