"""An agent's HTTP/1.1 connection: uvicorn's protocol, with what a proxy needs on top."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from loopguard.frontends.asgi import Hangup

_MAX_HEAD_BYTES = 2**20


class Http(HttpToolsProtocol):
    """uvicorn's HTTP/1.1, which on its own takes headers without end and loses the body of a
    request that offers an upgrade. Java's HttpClient offers h2c with every call."""

    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"hangup": Hangup()}

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.app_state["hangup"].happen()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if not self.pipeline:  # a large body pauses reading, and only reading shows a hang-up
            self.flow.resume_reading()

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
