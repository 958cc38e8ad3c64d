"""The default front end: bare ASGI, on the agents' port."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, Protocol

from loopguard.guard.interfaces import ClientConnection, Headers, HttpRequest, UpstreamClient
from loopguard.guard.responses import Refusal, restarting
from loopguard.wire.compression import MAX_REQUEST_BYTES, TooLarge

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

log = logging.getLogger("loopguard")


class Hangup:
    """One for each connection, in `scope["state"]["hangup"]`. ASGI itself tells of a hang-up only
    through `receive`, which would cost every call a task."""

    __slots__ = ("happened", "listener")

    def __init__(self) -> None:
        self.happened = False
        self.listener: Callable[[], None] | None = None

    def happen(self) -> None:
        self.happened = True
        if self.listener is not None:
            self.listener()


class AsgiConnection:
    __slots__ = ("_callback", "_hangup", "_send", "started")

    def __init__(self, send: Send, hangup: Hangup) -> None:
        self._send, self._hangup = send, hangup
        self._callback: Callable[[], None] | None = None
        self.started = False

    @property
    def gone(self) -> bool:
        return self._hangup.happened

    def when_gone(self, callback: Callable[[], None] | None) -> None:
        if self._hangup.listener is self._callback or callback:  # else the next request has begun
            self._hangup.listener = self._callback = callback
        if callback is not None and self.gone:
            callback()

    async def start(self, status: int, headers: Headers) -> None:
        self.started = True
        encoded = [
            (name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers
        ]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def write(self, data: bytes, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    def abort(self) -> None:
        """The server closes the connection when we return from an unfinished reply."""


class Handler(Protocol):
    """A `Guard`, or something that stands before one."""

    async def handle(
        self, incoming: HttpRequest, agent: ClientConnection, provider: UpstreamClient
    ) -> None: ...

    async def refuse(
        self, incoming: HttpRequest, agent: ClientConnection, refusal: Refusal
    ) -> None: ...


class ProxyApp:
    def __init__(self, guard: Handler, provider: UpstreamClient) -> None:
        self._guard, self._provider = guard, provider

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        headers = [
            (name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]
        ]
        path, query = scope["raw_path"].decode("latin-1"), scope["query_string"].decode("latin-1")
        incoming = HttpRequest(scope["method"], path, query, headers, b"")
        agent = AsgiConnection(send, scope["state"]["hangup"])
        try:
            if await _read_body(incoming, receive):
                await self._guard.handle(incoming, agent, self._provider)
        except TooLarge as error:
            await self._guard.refuse(incoming, agent, Refusal(413, "bad_request", str(error)))
        except asyncio.CancelledError:
            # The drain was cut short, and the call has been charged. A reply under way is cut.
            if not agent.started:
                await self._guard.refuse(incoming, agent, restarting())
        except Exception:
            log.exception("A request failed inside LoopGuard")
            if not agent.started:
                refusal = Refusal(
                    503, "internal", "This request met a fault in LoopGuard. See its log."
                )
                await self._guard.refuse(incoming, agent, refusal)


async def _read_body(incoming: HttpRequest, receive: Receive) -> bool:
    """False if the client hung up first."""
    if int(incoming.named.get("content-length", 0)) > MAX_REQUEST_BYTES:
        raise TooLarge
    pieces, size = [], 0
    while (message := await receive())["type"] == "http.request":
        pieces.append(message["body"])
        size += len(message["body"])
        if size > MAX_REQUEST_BYTES:
            raise TooLarge
        if not message["more_body"]:
            incoming.body = b"".join(pieces)
            return True
    return False
