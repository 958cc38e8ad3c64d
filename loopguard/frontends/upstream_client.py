"""The HTTP client for providers. It adds nothing to a request, decodes nothing and follows nothing.

It uses aiohttp's connection pool, TLS, proxy tunnels and response parser, and writes each request
itself: `ClientSession` has much to do for cookies, redirects and payloads that a proxy must not.
This is the only module that relies on aiohttp's internals.
"""

import asyncio
import contextlib
import functools
import os
import re
import socket
from collections.abc import AsyncIterator

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from aiohttp.streams import EMPTY_PAYLOAD, StreamReader
from yarl import URL

from loopguard.config.settings import is_loopback
from loopguard.guard.interfaces import BodyStream, Headers, UpstreamError
from loopguard.outbound import proxy_for, tls_context

_CONNECT_SECONDS = 10
_CONNECT_TIMEOUT = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
_SWEEP_SECONDS = 0.5
# Below the idle limits of common servers: a call sent on a connection just as the server closes
# it fails, and we could not tell whether it was billed. A TLS handshake is worth keeping longer.
_IDLE_SECONDS = {"http": 4, "https": 30}
# As in Anthropic's SDK. The probes keep a NAT from dropping a long call, and notice if it has.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
_WRITE_BYTES = 2**20  # a larger body is written in pieces, so that TLS never copies all of it
_MAX_HEADER_BYTES = 2**16
_URL = re.compile(r"(\w+://[^/?#]*)([^#]*)")
_LINE_BREAK = re.compile(r"[\r\n\0]")
_READ_METHODS = ("GET", "HEAD", "OPTIONS")
# aiohttp takes control characters in a header's value, and no server may send them on.
_CONTROLS_AS_SPACES = bytes(b if b == 9 or 32 <= b != 127 else 32 for b in range(256))
_NOT_WAITING = -(2**29)
_BROKEN = (aiohttp.ClientError, HttpProcessingError, aiohttp.EofStream, OSError)


def _describe(error: Exception) -> str:
    """Say what went wrong. Never `str(error)`, which can hold the URL and so a key in its query."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted"
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.os_error.errno or 0
        named = number > 0 and not isinstance(error, aiohttp.ClientSSLError)
        return os.strerror(number) if named else error.os_error.strerror or "no connection"
    if isinstance(error, TimeoutError):
        return str(error) or f"no connection within {_CONNECT_SECONDS} s"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the HTTP proxy on the way answered {error.status}"
    if isinstance(error, aiohttp.ClientResponseError | HttpProcessingError):
        return "what it sent is not valid HTTP"
    closed = aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | ConnectionError
    return "it closed the connection" if isinstance(error, closed) else type(error).__name__


def _keep_alive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        with contextlib.suppress(AttributeError, OSError):  # each system has only some of them
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


class _Host:
    """Where one origin's connections come from, and how its requests begin."""

    def __init__(self, origin: str, connector: aiohttp.TCPConnector) -> None:
        url = URL(origin, encoded=True)
        proxy = None if is_loopback(url.raw_host or "") else proxy_for(origin)
        self._connector = connector
        self._template = aiohttp.ClientRequest(
            "GET", url, loop=asyncio.get_running_loop(), proxy=URL(proxy) if proxy else None
        )
        # Plain HTTP goes through a proxy with no tunnel, and with the whole URL as its target.
        self._target_prefix = origin if proxy and url.scheme == "http" else ""

    async def connect(self) -> Connection:
        return await self._connector.connect(self._template, [], _CONNECT_TIMEOUT)

    def head(self, method: str, target: str, headers: Headers, length: int | None) -> bytes:
        """Return a request's line and headers. Call it once connected. Raises `ValueError`."""
        ours = self._template.headers
        lines = [f"{method} {self._target_prefix}{target} HTTP/1.1", f"Host: {ours['Host']}"]
        lines += [f"{name}: {value}" for name, value in headers]
        if self._target_prefix and (login := ours.get("Proxy-Authorization")):
            lines.append(f"Proxy-Authorization: {login}")
        if length is None:
            lines.append("Transfer-Encoding: chunked")
        elif length or method not in _READ_METHODS:
            lines.append(f"Content-Length: {length}")
        if _LINE_BREAK.search("".join(lines)):
            raise ValueError
        return ("\r\n".join(lines) + "\r\n\r\n").encode("latin-1")


class AiohttpResponse:
    """One request on one connection, and the response to it."""

    status: int
    headers: Headers

    def __init__(self, connection: Connection, in_progress: set["AiohttpResponse"]) -> None:
        assert connection.protocol is not None
        self._connection, self._protocol = connection, connection.protocol
        self._content: StreamReader | None = None  # once the headers have come
        self._writer: asyncio.Task[None] | None = None
        self._body_error: Exception | None = None
        self._silent_sweeps = 0  # for which we have waited for the provider
        self._in_progress = in_progress
        in_progress.add(self)

    async def request(self, method: str, head: bytes, body: bytes | BodyStream) -> None:
        """Write the request, and wait for the response's headers."""
        self._protocol.set_response_params(
            skip_payload=method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )
        transport = self._connection.transport
        if transport is None or transport.is_closing():
            raise UpstreamError("it closed the connection", sent=False)
        if isinstance(body, bytes) and len(body) <= _WRITE_BYTES:
            transport.writelines((head, body) if body else (head,))
        else:  # in a task, since a provider may answer before it has read it all
            transport.write(head)
            self._writer = asyncio.create_task(self._write(body))
        try:
            message, self._content = await self._protocol.read()
            while 100 <= message.code < 200 and message.code != 101:
                message, self._content = await self._protocol.read()
        except _BROKEN as error:
            raise self._body_error or UpstreamError(_describe(error), sent=True) from None
        self.status, self._silent_sweeps = message.code, _NOT_WAITING
        if not 200 <= self.status < 600:
            raise UpstreamError(f"{self.status} is not the status of an answer", sent=True)
        self.headers = [
            (name.decode("latin-1").lower(), value.translate(_CONTROLS_AS_SPACES).decode("latin-1"))
            for name, value in message.raw_headers
        ]
        if self.status in (204, 304):  # these have no body, whatever length they claim
            self.headers = [header for header in self.headers if header[0] != "content-length"]

    async def _write(self, body: bytes | BodyStream) -> None:
        writer = StreamWriter(self._protocol, asyncio.get_running_loop())
        if not isinstance(body, bytes) and body.length is None:
            writer.enable_chunking()
        try:
            async for piece in _pieces(body):
                await writer.write(piece)
                self._silent_sweeps = min(self._silent_sweeps, 0)
            await writer.write_eof()
        except Exception as error:
            self._protocol.force_close()
            if not self._connection.closed:  # so it is the body that failed, and not the provider
                self._body_error = error
                self._fail(ConnectionAbortedError())

    @property
    def finished(self) -> bool:
        return self._content is not None and self._content.at_eof()

    async def read(self) -> bytes:
        assert self._content is not None
        self._silent_sweeps = 0
        try:
            return await self._content.readany()
        except _BROKEN as error:
            # aiohttp raises before it hands over what came ahead of the fault, usage included.
            if unread := self._content._buffer:
                return bytes(unread.popleft())
            raise UpstreamError(_describe(error), sent=True) from None
        finally:
            self._silent_sweeps = _NOT_WAITING  # a slow agent's time is not the provider's

    def check_silence(self, max_sweeps: float) -> None:
        self._silent_sweeps += 1
        if self._silent_sweeps > max_sweeps + 1:
            self._fail(TimeoutError("it was silent for longer than upstream_timeout"))
        elif self._silent_sweeps > 1 and self._connection.closed:
            # At a malformed chunk aiohttp closes the connection, and leaves its reader waiting.
            self._fail(HttpProcessingError())

    def _fail(self, error: Exception) -> None:
        self._protocol.set_exception(error)
        if self._content is not None and self._content is not EMPTY_PAYLOAD:
            self._content.set_exception(error)

    def close(self) -> None:
        """Return the connection to the pool if both ways are complete, and else close it."""
        self._in_progress.discard(self)
        transport = self._connection.transport
        still_writing = self._writer is not None and self._writer.cancel()
        if transport is not None and (still_writing or transport.get_write_buffer_size()):
            transport.abort()  # a close would wait for a provider that may have stopped reading
            self._protocol.force_close()
        elif self._content is None:
            self._protocol.force_close()
        self._connection.release()


async def _pieces(body: bytes | BodyStream) -> AsyncIterator[bytes]:
    if isinstance(body, bytes):
        for start in range(0, len(body), _WRITE_BYTES):
            yield body[start : start + _WRITE_BYTES]
    else:
        async for whole in body:
            async for piece in _pieces(whole):
                yield piece


class AiohttpClient:
    """An `UpstreamClient` that gives up on a provider which is silent for `silence_seconds`."""

    def __init__(self, silence_seconds: float) -> None:
        self._silence_seconds = silence_seconds
        self._in_progress: set[AiohttpResponse] = set()
        self._sweeper: asyncio.TimerHandle | None = None
        self._connectors: dict[str, aiohttp.TCPConnector] = {}  # by scheme
        self._host = functools.lru_cache(maxsize=256)(self._new_host)

    async def send(
        self, method: str, url: str, headers: Headers, body: bytes | BodyStream
    ) -> AiohttpResponse:
        try:
            return await self._send_once(method, url, headers, body)
        except UpstreamError as error:
            # A pooled connection may have just been closed, and reading twice does no harm.
            if method in _READ_METHODS and body == b"" and error.sent and "closed" in str(error):
                return await self._send_once(method, url, headers, body)
            raise

    async def _send_once(
        self, method: str, url: str, headers: Headers, body: bytes | BodyStream
    ) -> AiohttpResponse:
        try:
            host, target = self._locate(url)
            response = AiohttpResponse(await host.connect(), self._in_progress)
        except (*_BROKEN, ValueError) as error:
            raise UpstreamError(_describe(error), sent=False) from None
        if self._sweeper is None:
            self._sweep()
        length = len(body) if isinstance(body, bytes) else body.length
        try:
            try:
                head = host.head(method, target, headers, length)
            except ValueError:
                raise UpstreamError("a header has a character that HTTP forbids", False) from None
            await response.request(method, head, body)
        except BaseException:
            response.close()
            raise
        return response

    def _locate(self, url: str) -> tuple[_Host, str]:
        """Return a URL's host, and its path and query. Raises `ValueError`."""
        parts = _URL.match(url)
        if parts is None:
            raise ValueError
        origin, target = parts.groups()
        return self._host(origin), target if target.startswith("/") else f"/{target}"

    def _new_host(self, origin: str) -> _Host:
        return _Host(origin, self._connector(URL(origin).scheme))

    def _connector(self, scheme: str) -> aiohttp.TCPConnector:
        if scheme not in _IDLE_SECONDS:
            raise ValueError
        if scheme not in self._connectors:
            self._connectors[scheme] = aiohttp.TCPConnector(
                limit=0,
                keepalive_timeout=_IDLE_SECONDS[scheme],
                ssl=tls_context() if scheme == "https" else True,
                socket_factory=_keep_alive_socket,
            )
        return self._connectors[scheme]

    def _sweep(self) -> None:
        """Check all calls with one timer. aiohttp's read timeout sets a new one for every chunk."""
        for response in self._in_progress:
            response.check_silence(self._silence_seconds / _SWEEP_SECONDS)
        self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)

    async def close(self) -> None:
        if self._sweeper is not None:
            self._sweeper.cancel()
        for connector in self._connectors.values():
            await connector.close()
