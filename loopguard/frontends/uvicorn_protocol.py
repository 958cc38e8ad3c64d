"""uvicorn, with what a proxy needs on top. This is the only module that relies on its internals."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Iterator

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from loopguard.frontends.asgi import Hangup

_MAX_HEAD_BYTES = 2**20
# For a request's headers to end, and for a refused request's body to pause.
_UNFINISHED_SECONDS = 30


class EmbeddedServer(uvicorn.Server):
    """A uvicorn server inside a larger program, which handles the signals."""

    def __init__(self, config: uvicorn.Config, context: ssl.SSLContext | None) -> None:
        config.load()
        config.ssl = context
        super().__init__(config)
        self._stopping = asyncio.Event()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    def stop(self) -> None:
        """Take no more requests. `serve` returns once those in flight have ended."""
        self._stopping.set()

    async def main_loop(self) -> None:
        """uvicorn's own would wake ten times a second, to update headers that we do not send."""
        await self._stopping.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """End at once if no connection is busy. uvicorn's own always takes a tenth of a second."""
        state = self.server_state
        for server in self.servers:
            server.close()
        for connection in list(state.connections):
            connection.shutdown()
        await asyncio.sleep(0.001)  # for the idle ones to close
        if state.connections or state.tasks:
            await super().shutdown(sockets)

    def abandon(self) -> None:
        """Cancel the requests in flight, and close every connection."""
        for task in self.server_state.tasks:
            task.cancel()
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    async def requests_ended(self) -> None:
        await asyncio.gather(*self.server_state.tasks, return_exceptions=True)


class AgentProtocol(HttpToolsProtocol):
    """uvicorn's HTTP/1.1, with limits on headers, notice of a hang-up, and upgrades declined.

    On its own, uvicorn loses the body of a request that offers an upgrade, as Java's HttpClient
    does with every call.
    """

    _head_bytes = 0
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"hangup": Hangup()}

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._cancel_deadline()
        self.app_state["hangup"].happen()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self.scope["state"]["has_body"] = True  # tells `ProxyApp` that one read gives all of it
        if self.cycle is not None and self.cycle.response_complete:
            self.cycle.more_body = False
        if not self.pipeline:  # a large body pauses reading, and only reading shows a hang-up
            self.flow.resume_reading()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and self.cycle.more_body:
            self.cycle.body = bytearray()
            self._set_deadline()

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
        if self._head_bytes > _MAX_HEAD_BYTES:
            self.send_400_response("[LoopGuard] The headers are larger than the limit of 1 MiB.")
        if not in_head:
            self._cancel_deadline()
        discarding = not in_head and self.cycle.response_complete and self.cycle.more_body
        if in_head or discarding:
            self._set_deadline()
        if discarding:  # let other connections have a turn before the next piece
            self.flow.pause_reading()
            self.loop.call_soon(self._resume_if_open)
        return None

    def _resume_if_open(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _set_deadline(self) -> None:
        """Limit the wait for bytes that no request is reading, and so no request times out."""
        if self._deadline is None and not self.transport.is_closing():
            self._deadline = self.loop.call_later(_UNFINISHED_SECONDS, self._close_if_idle)

    def _cancel_deadline(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None

    def _close_if_idle(self) -> None:
        self._deadline = None
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()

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
