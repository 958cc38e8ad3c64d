"""The default front end: bare ASGI, on the agents' port."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, Protocol

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from loopguard.guard.ports import Agent, Headers, Incoming, Provider
from loopguard.guard.refusal import Refusal
from loopguard.wire.codings import MAX_REQUEST_BYTES, TooLarge

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

log = logging.getLogger("loopguard")
# Returning early is how ASGI cuts a reply. uvicorn would log each as a fault of ours.
logging.getLogger("uvicorn.error").addFilter(
    lambda record: "without completing response" not in str(record.msg)
)

# Listening for a hang-up takes a task, which a call that is over by then is spared.
_WATCH_AFTER_SECONDS = 0.02
_MOST_HEAD_BYTES = 2**20


class Http(HttpToolsProtocol):
    """uvicorn's HTTP/1.1, which on its own takes headers without end and loses the body of a
    request that offers an upgrade. Java's HttpClient offers h2c with every call."""

    _head_bytes = 0

    def _should_upgrade(self) -> bool:
        return True  # so that uvicorn starts nothing, and we can parse the request again

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            while data:
                try:
                    self.parser.feed_data(data)
                    break
                except httptools.HttpParserUpgrade as offer:
                    data = data[offer.args[0] :]
                    self._decline_upgrade()
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):  # the second is CONNECT
            return self.send_400_response("[LoopGuard] This is not an HTTP/1.1 request for a path.")
        in_head = self.cycle is None or self.cycle.scope is not self.scope
        self._head_bytes = self._head_bytes + len(data) if in_head else 0
        if self._head_bytes > _MOST_HEAD_BYTES:
            self.send_400_response("[LoopGuard] The headers are larger than the limit of 1 MiB.")
        return None

    def _decline_upgrade(self) -> None:
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        for name, value in self.headers:
            offers = name in (b"connection", b"proxy-connection")
            lines.append(
                name + b": " + (value.lower().replace(b"upgrade", b"") if offers else value)
            )
        self.parser = httptools.HttpRequestParser(self)
        self.parser.feed_data(b"\r\n".join([*lines, b"", b""]))


class AsgiAgent:
    __slots__ = ("_callback", "_receive", "_send", "_watcher", "gone", "started")

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._callback: Callable[[], None] | None = None
        self._watcher: asyncio.Task[None] | asyncio.TimerHandle | None = None
        self.gone = self.started = False

    def watch(self) -> None:
        """Listen for a hang-up. Only once the request's body has been read."""
        self._watcher = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, self._listen)

    def _listen(self) -> None:
        self._watcher = asyncio.ensure_future(self._until_gone())

    async def _until_gone(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.gone = True
        if self._callback is not None:
            self._callback()

    def when_gone(self, callback: Callable[[], None] | None) -> None:
        self._callback = callback
        if callback is not None and self.gone:
            callback()

    async def start(self, status: int, headers: Headers) -> None:
        self.started = True
        encoded = [
            (name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers
        ]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def write(self, data: bytes, last: bool = False) -> None:
        if last:
            self._callback = None  # the server reports the end of a reply as a hang-up
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    def abort(self) -> None:
        """The server closes the connection when we return from an unfinished reply."""

    def close(self) -> None:
        if self._watcher is not None:
            self._watcher.cancel()


class Handler(Protocol):
    """A `Guard`, or something that stands before one."""

    async def handle(self, incoming: Incoming, agent: Agent, provider: Provider) -> None: ...

    async def refuse(self, incoming: Incoming, agent: Agent, refusal: Refusal) -> None: ...


class ProxyApp:
    def __init__(self, guard: Handler, provider: Provider) -> None:
        self._guard, self._provider = guard, provider

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        headers = [
            (name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]
        ]
        path, query = scope["raw_path"].decode("latin-1"), scope["query_string"].decode("latin-1")
        incoming = Incoming(scope["method"], path, query, headers, b"")
        agent = AsgiAgent(receive, send)
        try:
            if await _read_body(incoming, receive):
                agent.watch()
                await self._guard.handle(incoming, agent, self._provider)
        except TooLarge as error:
            await self._guard.refuse(incoming, agent, Refusal(413, "bad_request", str(error)))
        except asyncio.CancelledError:
            # The drain was cut short, and the call has been charged. A reply under way is cut.
            if not agent.started:
                refusal = Refusal(503, "shutdown", "LoopGuard is restarting. Try again.")
                await self._guard.refuse(incoming, agent, refusal)
        except Exception:
            log.exception("A request failed inside LoopGuard")
            if not agent.started:
                refusal = Refusal(
                    503, "internal", "This request met a fault in LoopGuard. See its log."
                )
                await self._guard.refuse(incoming, agent, refusal)
        finally:
            agent.close()


async def _read_body(incoming: Incoming, receive: Receive) -> bool:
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
