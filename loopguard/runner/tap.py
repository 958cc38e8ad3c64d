"""The address that the agent is given, in front of the run's LoopGuard.

It ties every call to the run's session, phase and attempt, and gives each finished call to the
attempt's log. It ends with this process, so an agent that outlives a killed run cannot spend.
"""

import contextlib
import re
import socket
from contextvars import ContextVar
from typing import Self
from urllib.parse import urlsplit

from loopguard.events import CallFinished, Event, Sink
from loopguard.frontends.asgi import Handler, ProxyApp
from loopguard.frontends.upstream_client import AiohttpClient
from loopguard.guard import auth, responses, routing, websites
from loopguard.guard.interfaces import ClientConnection, Headers, HttpRequest, UpstreamClient
from loopguard.guard.responses import Refusal
from loopguard.guard.session_api import RUN_PATH
from loopguard.guard.uploads import Upload
from loopguard.runner.attempt_log import AttemptLog
from loopguard.runner.remote import RemoteGuard
from loopguard.runner.session import SessionClient
from loopguard.server import Server
from loopguard.server.listener import Listener
from loopguard.wire import clients, routes

_SESSION_PREFIX = re.compile(r"^/s/[^/]*")
_TAGS = "x-loopguard-tags"
_REMOTE_SILENCE_SECONDS = 7 * 86400  # a paused call waits for a person; the server has its limit
# The request in hand, with its path below /s/ID. Events carry no credentials, so it is kept here.
_request: ContextVar[HttpRequest | None] = ContextVar("request", default=None)


class Tap(Sink):
    """Serves a bound socket, with `async with`. `server` is None if a team's LoopGuard is used."""

    wants_content = True

    def __init__(
        self, bound: socket.socket, session: SessionClient, key: str, server: Server | None
    ) -> None:
        self._bound = bound
        self._session, self._key, self._server = session, key, server
        self._prefix = "/s/" + session.url.rpartition("/")[2]
        self.attempt_log = AttemptLog()
        self.time_cap_message = ""  # while it is set, model calls are refused with it

    async def __aenter__(self) -> Self:
        self._guard: Handler
        if self._server is None:
            self._guard = RemoteGuard(self._session.server_url, self)
            self._client = AiohttpClient(_REMOTE_SILENCE_SECONDS)
        else:
            self._guard = self._server.guard
            self._server.services.add_sink(self)
            self._client = AiohttpClient(self._server.services.settings.upstream_timeout)
        self.own_ports = {self._bound.getsockname()[1]}  # a connection to one of these is guarded
        if self._server is not None and self._server.interceptor is not None:
            self.own_ports.add(urlsplit(f"//{self._server.interceptor.address}").port)
        self._listener = Listener(ProxyApp(self, self._client), self._bound, 1, None)
        return self

    async def __aexit__(self, *_: object) -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._client.close)
            self._listener.abandon()
            await self._listener.stop()

    async def handle(
        self, incoming: HttpRequest, agent: ClientConnection, provider: UpstreamClient
    ) -> None:
        path = _SESSION_PREFIX.sub("", incoming.path)
        own = HttpRequest(incoming.method, path, incoming.query, incoming.headers, b"")
        # Checked here, since the guard sees the run's key on every call.
        allowed = self._server.services.settings.allowed_origins if self._server else ()
        websites.check_origin(incoming.named, allowed)
        if self._server is None or self.time_cap_message:  # otherwise the guard reads the body
            await Upload(incoming).receive(routes.classify(incoming.method, path).kind)
        if refusal := self._refusal(incoming, path):
            return await self.refuse(own, agent, refusal)
        headers = self._with_our_headers(incoming)
        sent = HttpRequest(own.method, self._prefix + path, own.query, headers, incoming.body)
        sent.source = incoming.source
        token = _request.set(own)
        try:
            return await self._guard.handle(sent, agent, provider)
        finally:
            _request.reset(token)

    async def refuse(
        self, incoming: HttpRequest, agent: ClientConnection, refusal: Refusal
    ) -> None:
        api = routes.envelope_api(None, incoming.path, incoming.named)
        await responses.refuse(agent, api, refusal, clients.identify(incoming.named, None).codex)

    def emit(self, event: Event) -> None:
        # A call of an earlier attempt may finish late. An intercepted one names no attempt.
        if isinstance(event, CallFinished) and event.client.attempt in ("", self.attempt_log.id):
            self.attempt_log.add(event, _request.get())

    def _refusal(self, incoming: HttpRequest, path: str) -> Refusal | None:
        if not incoming.path.startswith("/"):
            return Refusal(400, "bad_request", "This is a base URL, not a forward proxy.")
        if not self._key and auth.credentials(incoming).ours:
            # Under that key it would be another session, without the run's caps.
            advice = "The agent has a LoopGuard key that the run lacks. Set LOOPGUARD_KEY to it."
            return Refusal(401, "key", advice)
        if incoming.method != "PUT" and not self.time_cap_message:
            return None
        route = routes.classify(incoming.method, path, incoming.body)
        if route.path == RUN_PATH:
            return Refusal(403, "bad_request", "Only `loopguard run` reports how the run is going.")
        if self.time_cap_message and route.kind is routes.RouteKind.MODEL:
            return Refusal(
                402, "timeout", f"{self.time_cap_message} Exit the agent to end the run."
            )
        return None

    def _with_our_headers(self, incoming: HttpRequest) -> Headers:
        log = self.attempt_log
        ours = {"x-loopguard-key": self._key, "x-loopguard-attempt": log.id}
        ours |= dict(self._session.labels)
        if log.phase:
            ours["x-loopguard-phase"] = log.phase
        if _TAGS in ours and (agents_tags := incoming.named.get(_TAGS)):
            ours[_TAGS] = f"{agents_tags}; {ours[_TAGS]}"
        return routing.without(incoming.headers, *ours) + [pair for pair in ours.items() if pair[1]]
