"""The default front end: a plain ASGI app for the agents' port, which any ASGI server can run."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, Protocol
from urllib.parse import quote

from loopguard.guard.interfaces import ClientConnection, Headers, HttpRequest, UpstreamClient
from loopguard.guard.responses import Refusal, restarting
from loopguard.wire.body import BadRequest

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

log = logging.getLogger("loopguard")


class Hangup:
    """Tells of a client's hang-up. Our own servers put one in `scope["state"]["hangup"]`.

    ASGI itself tells of one only through `receive`, which costs each call a task.
    """

    __slots__ = ("happened", "listener")

    def __init__(self) -> None:
        self.happened = False
        self.listener: Callable[[], None] | None = None

    def happen(self) -> None:
        self.happened = True
        if self.listener is not None:
            self.listener()


class AsgiConnection:
    """One request's two directions: its `BodySource` and its `ClientConnection`."""

    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        servers_own: Hangup | None = scope.get("state", {}).get("hangup")
        self._hangup, self._must_watch = servers_own or Hangup(), servers_own is None
        self._watcher: asyncio.Task[None] | None = None
        self._callback: Callable[[], None] | None = None
        self.finished = False  # the request's body has been read
        self.started = False  # the response's headers have been sent

    async def read(self) -> bytes:
        message = await self._receive()
        if message["type"] != "http.request":
            self._hangup.happen()
            raise ConnectionResetError
        self.finished = not message.get("more_body")
        if self.finished and self._must_watch:
            self._watcher = asyncio.create_task(self._watch())
        body: bytes = message.get("body", b"")
        return body

    async def _watch(self) -> None:
        await self._receive()  # after the body, the only message is "http.disconnect"
        self._hangup.happen()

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
        if not self.finished and (status == 408 or b"expect" in dict(self._scope["headers"])):
            encoded.append((b"connection", b"close"))  # the rest of the body may never come
        try:
            await self._send({"type": "http.response.start", "status": status, "headers": encoded})
        except OSError:  # how some servers tell of a hang-up
            self._hangup.happen()

    async def write(self, data: bytes, last: bool = False) -> None:
        try:
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})
        except OSError:
            self._hangup.happen()

    def abort(self) -> None:
        """Do nothing: the server closes the connection when we return from an unfinished reply."""

    def close(self) -> None:
        if self._watcher is not None:
            self._watcher.cancel()


class Handler(Protocol):
    """A `Guard`, or something in front of one. It reads the request's body with an `Upload`."""

    async def handle(
        self, http: HttpRequest, client: ClientConnection, upstream: UpstreamClient, /
    ) -> None: ...

    async def refuse(
        self, http: HttpRequest, client: ClientConnection, refusal: Refusal, /
    ) -> None: ...


class ProxyApp:
    def __init__(self, handler: Handler, upstream: UpstreamClient) -> None:
        self._handler, self._upstream = handler, upstream

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # a server then goes without lifespan events and WebSockets
            return
        client = AsgiConnection(scope, receive, send)
        http = _request(scope, client)
        refusal = None
        try:
            if scope.get("state", {}).get("has_body"):  # it came with the headers: no need to wait
                http.body, http.source = await client.read(), None
            await self._handler.handle(http, client, self._upstream)
        except BadRequest as error:
            refusal = Refusal(error.status, "bad_request", str(error))
        except Refusal as error:
            refusal = error
        except asyncio.CancelledError:
            refusal = restarting()  # the drain was cut short, and the call has been charged
        except Exception as error:
            if not (client.gone and isinstance(error, ConnectionResetError)):
                log.exception("A request failed inside LoopGuard")
                text = "This request met a fault in LoopGuard. See its log."
                refusal = Refusal(503, "internal", text)
        finally:
            client.close()
        if refusal is not None and not client.started:
            await self._handler.refuse(http, client, refusal)


def _request(scope: Message, client: AsgiConnection) -> HttpRequest:
    headers = [
        (name.decode("latin-1").lower(), value.decode("latin-1"))
        for name, value in scope["headers"]
    ]
    raw_path = scope.get("raw_path")
    path = quote(scope["path"], "/:@") if raw_path is None else raw_path.decode("latin-1")
    query = scope.get("query_string", b"").decode("latin-1")
    return HttpRequest(scope["method"], path, query, headers, b"", source=client)
