"""Copies a paid call's response to the agent, through the filters that it needs.

A successful reply is always metered. Beyond that, it takes one of three ways:

- Unchanged, if we need not edit it and could not end it.
- Through a rewriter, which can hold back tool calls, hide usage and end a stream early.
- As the gzip that it came in, with a rewriter that only reads it, to be able to end it.
"""

from loopguard.guard import own_reply, routing
from loopguard.guard.approvals import HeldResponse
from loopguard.guard.filters import (
    Decompressed,
    ErrorFilter,
    Filter,
    GzipFilter,
    MeterFilter,
    RewriteFilter,
    copy,
)
from loopguard.guard.interfaces import Headers, Peeked, UpstreamError, UpstreamResponse
from loopguard.guard.settlement import OpenCall
from loopguard.guard.stream_watch import StreamWatch
from loopguard.policy.decision import Stop
from loopguard.sessions import messages
from loopguard.wire import compression
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.framing import Framing
from loopguard.wire.meter import Meter, framing_of, sniff_framing
from loopguard.wire.request import Request
from loopguard.wire.response import Usage
from loopguard.wire.rewriter import PlainRewriter, Rewriter, StreamRewriter


class ResponseCopy:
    def __init__(self, open_call: OpenCall, watch: StreamWatch) -> None:
        self._open, self._flow, self._watch = open_call, open_call.flow, watch
        self._call, self._decision = open_call.admission.call, open_call.decision
        self.started = False  # the agent has had the response's headers
        self._gated = bool(self._call.settings.approvals) and self._call.is_conversation
        may_be_cut = self._decision.at_risk or self._decision.lowered_by
        # Whether the reply's tool calls and its end have to be held back.
        self._holds_end = bool(self._gated or may_be_cut or self._decision.stop)
        self._rewriter: Rewriter | None = None
        self._gzip: GzipFilter | None = None

    async def copy(self, response: UpstreamResponse, hides_usage: bool) -> HeldResponse | None:
        """Copy the response, and return its end if a rewriter has held that back."""
        flow, request = self._flow, self._call.request
        flow.result.status, flow.result.headers = response.status, dict(response.headers)
        headers = routing.reply_headers(response.headers, flow.result.headers.get("connection"))
        headers += own_reply.decision_headers(self._open.admission)
        if request is None or not 200 <= response.status < 300:
            await self._copy_unmetered(response, headers)
            return None

        encoding = flow.result.headers.get("content-encoding", "")
        content_type = flow.result.headers.get("content-type", "")
        framing = framing_of(request.api, content_type, request.options.stream)
        if request.options.stream and framing is None and not encoding:  # some hosts call it JSON
            response = Peeked(response, await response.read())
            framing = sniff_framing(request.api, response.first)
        edits = self._holds_end or hides_usage or flow.opened
        if edits and encoding:
            response, encoding = self._decompressed(response, encoding)
        if encoding in ("", "gzip"):  # no other encoding can be given an end of ours
            self._rewriter = self._new_rewriter(request, framing, hides_usage)
        meter = self._start_meter(request, framing, "" if self._rewriter else encoding)
        filters: list[Filter] = [MeterFilter(meter, self._open.settle, self._open.first_chunk_came)]
        if framing is not None:
            filters.append(self._watch)

        if self._rewriter is not None:
            keeps_alive = not self._call.settings.observe
            rewrite = RewriteFilter(self._rewriter, self._gated, keeps_alive)
            filters.append(rewrite)
            if not encoding:
                if edits:
                    headers = routing.without(headers, "content-length", "content-encoding", "etag")
                return await self._copy_all_but_end(response, headers, filters, rewrite, meter)
            self._gzip = GzipFilter(filters)
            filters = [self._gzip]
        await self._start(response.status, headers)
        await copy(response, flow.client, filters)
        return None

    def hold_tool_calls(self) -> None:
        """Hold back tool calls from now on, because a cap may cut the stream."""
        self._holds_end = True
        if isinstance(self._rewriter, StreamRewriter) and self._gzip is None:
            self._rewriter.hold_tool_calls()

    async def end_early(self, stop: Stop) -> None:
        """End the agent's stream in its API's own way, once the provider's has been closed."""
        flow, rewriter, request = self._flow, self._rewriter, self._call.request
        text = "[LoopGuard] This reply was cut short, and the work may be unfinished. "
        text += stop.message
        if not self.started and request is not None:
            await own_reply.send_text(flow, request, text, self._open.admission, stop)
            return
        ending = None
        if self.started and isinstance(rewriter, StreamRewriter) and not rewriter.mid_event:
            row = self._open.turn.call
            usage = Usage(row.input_tokens, row.output_tokens, row.cache_read_tokens)
            ending = rewriter.end_early(text, usage)
            if self._gzip is not None:
                ending = self._gzip.finish(ending)
        if ending is None:
            flow.client.abort()
        else:
            await flow.client.write(ending, last=True)

    async def _start(self, status: int, headers: Headers) -> None:
        self.started = True
        if not self._flow.opened:
            await self._flow.client.start(status, headers)

    async def _copy_unmetered(self, response: UpstreamResponse, headers: Headers) -> None:
        """Copy an error, or the response of a route that cannot be metered."""
        await self._open.settle()
        if self._flow.opened:
            self._flow.client.abort()  # too late for the status, which the retry will get
            return
        error = ErrorFilter()
        await self._start(response.status, headers)
        await copy(response, self._flow.client, [error] if response.status >= 400 else [])
        self._flow.result.error = error.start

    async def _copy_all_but_end(
        self,
        response: UpstreamResponse,
        headers: Headers,
        filters: list[Filter],
        rewrite: RewriteFilter,
        meter: Meter,
    ) -> HeldResponse:
        if isinstance(rewrite.rewriter, StreamRewriter):
            await self._start(response.status, headers)
        await copy(response, self._flow.client, filters, finish=False)
        line, cut_line = self._closing_lines(hit_limit=meter.reading.hit_limit)
        return HeldResponse(
            call=self._call,
            turn=self._open.turn,
            status=response.status,
            headers=headers,
            sent=rewrite.sent,
            rewriter=rewrite.rewriter,
            gated=self._gated,
            line=line,
            cut_line=cut_line,
        )

    def _start_meter(self, request: Request, framing: Framing | None, encoding: str) -> Meter:
        """Return the reply's meter. Frees the request's content, unless it is needed at the end."""
        call, for_sinks = self._call, self._open.services.wants_content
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

    def _new_rewriter(
        self, request: Request, framing: Framing | None, hides_usage: bool
    ) -> Rewriter | None:
        api, holds = request.api, self._holds_end
        if framing is None:
            return PlainRewriter(api) if holds and isinstance(api, ConversationApi) else None
        # A stream whose length is known has been written already, so there is nothing to end.
        is_live = "content-length" not in self._flow.result.headers
        if hides_usage or (api.can_end_early and (is_live or holds)):
            return StreamRewriter(api, framing, hides_usage, holds, request.options.model)
        return None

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

    def _closing_lines(self, hit_limit: bool) -> tuple[str, str]:
        """Return our line under a final answer, and the one under a reply that our limit cut."""
        decision, request = self._decision, self._call.request
        if request is not None and request.options.structured:
            return "", ""
        line = messages.cut_short(decision.stop.message) if decision.stop else ""
        if not (decision.lowered_by and hit_limit):
            return line, ""
        return line, (
            f"[LoopGuard] This reply was cut at {decision.limit:,} tokens, a limit that LoopGuard "
            f"set {decision.lowered_by}"
        )
