"""Forwards the agent's calls to a team's LoopGuard, and reports them as a private one would."""

import asyncio
import contextlib

from loopguard.events import CallFinished, Sink
from loopguard.guard import responses, routing
from loopguard.guard.interfaces import (
    ClientConnection,
    Headers,
    HttpRequest,
    UpstreamClient,
    UpstreamError,
    UpstreamResponse,
)
from loopguard.guard.responses import Refusal
from loopguard.guard.uploads import Upload
from loopguard.wire import clients, compression, routes
from loopguard.wire.body import BadRequest
from loopguard.wire.meter import Meter, framing_of
from loopguard.wire.parser import RequestParser
from loopguard.wire.request import Request

_ERROR_BYTES = 4_096
_REFUSED = {"x-loopguard-action": "reject", "x-loopguard-reason": "upstream"}


class _RelayedReply:
    """Reads a reply while it is relayed."""

    def __init__(self) -> None:
        self.status = 0  # until the headers come
        self.headers: dict[str, str] = {}
        self.error = b""
        self.broke_off = False
        self.meter: Meter | None = None

    def start(self, response: UpstreamResponse, request: Request | None) -> None:
        self.status, self.headers = response.status, dict(response.headers)
        if request is not None and self.status == 200:
            kind = self.headers.get("content-type", "")
            framing = framing_of(request.api, kind, request.options.stream)
            encoding = self.headers.get("content-encoding", "")
            self.meter = Meter(request.api, framing, encoding, True, decodes_all=True)

    def feed(self, chunk: bytes) -> None:
        if self.meter is not None:
            self.meter.feed(chunk)
        elif self.status >= 400:
            self.error = (self.error + chunk)[:_ERROR_BYTES]

    def decoded_error(self) -> bytes:
        try:
            return compression.decode_request(self.error, self.headers.get("content-encoding", ""))
        except BadRequest:
            return b""


class RemoteGuard:
    """A denial inside a stream does not show here. The session's events name its call."""

    def __init__(self, server_url: str, sink: Sink) -> None:
        self._server_url, self._sink = server_url, sink
        self._parser = RequestParser()

    async def handle(
        self, incoming: HttpRequest, agent: ClientConnection, provider: UpstreamClient
    ) -> None:
        request, reply = await self._parse(incoming), _RelayedReply()
        relaying = asyncio.ensure_future(self._relay(incoming, agent, provider, request, reply))

        def hung_up() -> None:
            relaying.cancel()

        agent.when_gone(hung_up)
        try:
            await asyncio.wait([relaying])
            if not relaying.cancelled():
                relaying.result()
        except UpstreamError as error:
            reply.broke_off = True
            if not reply.status:
                reply.status, reply.headers = 503, _REFUSED
                message = f"The run's LoopGuard cannot be reached: {error}"
                await self.refuse(incoming, agent, Refusal(503, "upstream", message))
        finally:
            relaying.cancel()
            agent.when_gone(None)
            if request is not None:
                self._sink.emit(_finished(incoming, request, reply))

    async def refuse(
        self, incoming: HttpRequest, agent: ClientConnection, refusal: Refusal
    ) -> None:
        api = routes.envelope_api(None, incoming.path, incoming.named)
        await responses.refuse(agent, api, refusal)

    async def _parse(self, incoming: HttpRequest) -> Request | None:
        """Return a model call, or None for any other request. The server refuses a bad one."""
        with contextlib.suppress(BadRequest):
            below_session = "/" + incoming.path.split("/", 3)[-1]
            route = routes.classify(incoming.method, below_session, incoming.body, incoming.named)
            if route.kind is routes.RouteKind.MODEL and route.api is not None:
                data, encoding = incoming.body, incoming.named.get("content-encoding", "")
                if encoding:
                    data = await asyncio.to_thread(compression.decode_request, data, encoding)
                return self._parser.read(route.api, route.path, data)
        return None

    async def _relay(
        self,
        incoming: HttpRequest,
        agent: ClientConnection,
        provider: UpstreamClient,
        request: Request | None,
        reply: _RelayedReply,
    ) -> None:
        url = self._server_url + incoming.path + (f"?{incoming.query}" if incoming.query else "")
        headers = routing.request_headers(incoming) + _loopguard_headers(incoming.headers)
        if upgrade := incoming.named.get("upgrade"):  # for the server to decline
            headers.append(("upgrade", upgrade))
        response = await provider.send(incoming.method, url, headers, Upload(incoming).payload)
        with contextlib.closing(response):
            reply.start(response, request)
            headers = routing.reply_headers(response.headers, reply.headers.get("connection"))
            await agent.start(response.status, headers + _loopguard_headers(response.headers))
            while chunk := await response.read():
                reply.feed(chunk)
                await agent.write(chunk)
            await agent.write(b"", last=True)


def _loopguard_headers(headers: Headers) -> Headers:
    return [header for header in headers if header[0].startswith("x-loopguard-")]


def _finished(incoming: HttpRequest, request: Request, reply: _RelayedReply) -> CallFinished:
    client = clients.identify(incoming.named, request)
    return CallFinished(
        call_id=reply.headers.get("x-loopguard-call", ""),
        client=client,
        side=client.side,
        upstream="",
        model=request.options.model,
        team="",
        action=reply.headers.get("x-loopguard-action", "allow"),
        reason=reply.headers.get("x-loopguard-reason", ""),
        status=reply.status,
        overhead=0,
        headers=reply.headers,
        error=reply.decoded_error(),
        broke_off=reply.broke_off,
        summary=reply.meter.close() if reply.meter else None,
        request=request,
    )
