"""The address that the agent is given. It passes bytes to the run's LoopGuard, and listens.

A LoopGuard keeps no conversation and no key, and a team's is out of our reach, so this is where
the judge gets both. It also holds every call to the run's session and phase, and since it ends
with this process, an agent that outlives a killed run cannot spend.
"""

import asyncio
import contextlib
import logging
import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from aiohttp import web

from loopguard.frontends.upstream_client import AiohttpClient
from loopguard.guard import auth, routing
from loopguard.guard.interfaces import Headers, HttpRequest, UpstreamError, UpstreamResponse
from loopguard.runner.threads import Threads
from loopguard.runner.transcript import Transcript
from loopguard.wire import clients, compression, routes
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.body import BadRequest, encode
from loopguard.wire.meter import Meter, framing_of
from loopguard.wire.parser import RequestParser
from loopguard.wire.request import Request

log = logging.getLogger("loopguard")

_SESSION_PREFIX = re.compile(r"^/s/[^/]*")
# A stream's headers have gone out before its tool call is denied, so only its text tells.
_DENIED = re.compile(r"\[LoopGuard\] The .* (?:was|were) denied")
_SILENCE_SECONDS = 7 * 86400  # a paused call waits for a person; the LoopGuard has its own limit


@dataclass(frozen=True)
class Access:
    """How the agent reaches its model."""

    api: ConversationApi
    path: str
    query: str = field(repr=False)
    headers: Headers = field(repr=False)
    model: str


@dataclass
class Hearing:
    """What the tap has heard in one attempt."""

    attempt: str = ""
    phase: str = ""
    transcript: Transcript | None = None
    access: Access | None = None
    threads: Threads = field(default_factory=Threads)
    reply: str = ""
    left_calls: bool = False  # the last reply asked for a tool, whose result never came
    repeated: bool = False  # the last reply's text was that of the one before
    refusal: str = ""  # the guard's reason, the last time that it refused a turn


class _Turn(NamedTuple):
    request: Request
    thread: int | None  # a call without tools is in none


class Tap:
    """Use with `async with`. `session_url` ends in /s/ID."""

    def __init__(self, session_url: str, key: str) -> None:
        self._session_url, self._key = session_url, key
        self._client, self._reader = AiohttpClient(_SILENCE_SECONDS), RequestParser()
        self.hearing = Hearing()

    async def __aenter__(self) -> Self:
        server = web.Server(
            self._handle,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            max_field_size=2**16,
            max_line_size=2**16,
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        session = self._session_url.rpartition("/")[2]
        self.address = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"http://{self.address}/s/{session}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()
        await self._client.close()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        path, _, query = http.raw_path.partition("?")
        headers = [(n.decode("latin-1").lower(), v.decode("latin-1")) for n, v in http.raw_headers]
        incoming = HttpRequest(http.method, _SESSION_PREFIX.sub("", path), query, headers, b"")
        if not path.startswith("/"):
            return _refusal(incoming, 400, "This is a base URL, not a forward proxy.")
        if not self._key and auth.credentials(incoming).ours:
            # Under that key it would be another session, without the run's caps.
            advice = "The agent has a LoopGuard key that the run lacks. Set LOOPGUARD_KEY to it."
            return _refusal(incoming, 401, advice)
        if incoming.named.get("expect", "").lower() == "100-continue":
            await http.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        while chunk := await http.content.readany():
            body += chunk
            if len(body) > compression.MAX_REQUEST_BYTES:
                return _refusal(incoming, 413, str(compression.TooLarge()))
        incoming.body, hearing = bytes(body), self.hearing
        turn = await self._hear(incoming, hearing)
        url = self._session_url + incoming.path + (f"?{query}" if query else "")
        try:
            sent = self._headers(incoming, hearing)
            reply = await self._client.send(http.method, url, sent, incoming.body)
        except UpstreamError as error:
            return _refusal(incoming, 503, f"The run's LoopGuard cannot be reached: {error}")
        with contextlib.closing(reply):
            return await _relay(http, reply, turn, hearing)

    def _headers(self, incoming: HttpRequest, hearing: Hearing) -> Headers:
        ours = {name: value for name, value in incoming.headers if name.startswith("x-loopguard-")}
        ours["upgrade"] = incoming.named.get("upgrade", "")  # for the guard to decline
        ours["x-loopguard-key"], ours["x-loopguard-attempt"] = self._key, hearing.attempt
        if hearing.phase:
            ours["x-loopguard-phase"] = hearing.phase
        return routing.request_headers(incoming) + [pair for pair in ours.items() if pair[1]]

    async def _hear(self, incoming: HttpRequest, hearing: Hearing) -> _Turn | None:
        """The request, if it is a turn of the agent's own work."""
        try:
            route = routes.classify(incoming.method, incoming.path)
            if route.kind is not routes.RouteKind.MODEL or not isinstance(
                route.api, ConversationApi
            ):
                return None
            data = incoming.body
            if encoding := incoming.named.get("content-encoding"):
                data = await asyncio.to_thread(compression.decode_request, data, encoding)
            request = self._reader.read(route.api, route.path, data)
            client = clients.identify(incoming.named, request)
            if client.side or (hearing.threads and not request.has_tools):
                return None
            thread = hearing.threads.turn(client, request) if request.has_tools else None
            model = request.options.model
            hearing.access = Access(
                route.api, incoming.path, incoming.query, incoming.headers, model
            )
            if hearing.transcript is not None:
                hearing.transcript.hear_request(request)
            return _Turn(request, thread)
        except BadRequest:  # the guard will say so
            return None
        except Exception:
            log.exception("A request is missing from the judge's transcript")
            return None


async def _relay(
    http: web.BaseRequest, reply: UpstreamResponse, turn: _Turn | None, hearing: Hearing
) -> web.StreamResponse:
    named = dict(reply.headers)
    headers = routing.reply_headers(reply.headers, named.get("connection"))
    headers += [header for header in reply.headers if header[0].startswith("x-loopguard-")]
    response = web.StreamResponse(status=reply.status, headers=headers)
    meter, request = None, turn.request if turn else None
    action, reason = named.get("x-loopguard-action"), named.get("x-loopguard-reason", "")
    if request is not None and action == "reject":
        hearing.refusal = reason
    if turn and turn.thread and reason in ("loop", "denied"):
        hearing.threads.stop(turn.thread, "noted" if action == "note" else reason)
    if request is not None and reply.status == 200:
        framing = framing_of(request.api, named.get("content-type", ""), request.options.stream)
        meter = Meter(request.api, framing, named.get("content-encoding", ""), wants_text=True)
    try:
        await response.prepare(http)
        while chunk := await reply.read():
            await response.write(chunk)
            if meter is not None:
                with contextlib.suppress(Exception):  # listening never fails a call
                    meter.feed(chunk)
    except (UpstreamError, ConnectionError):
        if http.transport is not None:
            http.transport.close()  # so that the agent can tell that the reply was cut
    finally:
        if turn is not None and meter is not None:
            with contextlib.suppress(Exception):
                _hear_reply(turn, meter, hearing)
    return response


def _hear_reply(turn: _Turn, meter: Meter, hearing: Hearing) -> None:
    (request, thread), reading = turn, meter.close()
    if thread is not None:
        hearing.threads.replied(thread, reading.id, bool(reading.calls))
        if _DENIED.search(reading.text):
            hearing.threads.stop(thread, "denied")
    hearing.left_calls = bool(reading.calls)
    hearing.repeated = bool(reading.text) and reading.text == hearing.reply
    hearing.reply = reading.text
    if hearing.transcript is not None:
        hearing.transcript.hear_reply(request, reading)


def _refusal(incoming: HttpRequest, status: int, message: str) -> web.Response:
    api = routes.envelope_api(None, incoming.path, incoming.named)
    body = encode(api.error(status, "run", f"[LoopGuard] {message}"))
    return web.Response(status=status, body=body, content_type="application/json")
