"""The HTTP client for providers. It adds nothing to a request, decodes nothing and follows nothing.

Connections come from aiohttp's pool, with its DNS cache, TLS and proxy tunnels. Its `ClientSession`
is not used, as it has much to do for cookies, redirects and payloads that a proxy must not. This is
the only module that relies on aiohttp's internals.
"""

import asyncio
import contextlib
import functools
import os
import re
import socket

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from loopguard.config.settings import is_loopback
from loopguard.frontends.upstream_exchange import CLOSED, UpstreamExchange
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
_URL = re.compile(r"(\w+://[^/?#]*)([^#]*)")
_UNSENDABLE = re.compile(r"[^\t\x20-\xff]")
_READ_METHODS = ("GET", "HEAD", "OPTIONS")
_CANNOT_CONNECT = (aiohttp.ClientError, HttpProcessingError, OSError, ValueError)


def _describe(error: Exception) -> str:
    """Say what went wrong. Never `str(error)`, which can hold the URL and so a key in its query."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted"
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.os_error.errno or 0
        named = number > 0 and not isinstance(error, aiohttp.ClientSSLError)
        return os.strerror(number) if named else error.os_error.strerror or "no connection"
    if isinstance(error, TimeoutError):
        return f"no connection within {_CONNECT_SECONDS} s"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the HTTP proxy on the way answered {error.status}"
    if isinstance(error, aiohttp.ClientResponseError | HttpProcessingError):
        return "what it sent is not valid HTTP"
    closed = isinstance(error, aiohttp.ClientConnectionError | ConnectionError)
    return CLOSED if closed else type(error).__name__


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
        """Return a request's line and headers. Call it once connected."""
        ours = self._template.headers
        lines = [f"{method} {self._target_prefix}{target} HTTP/1.1", f"Host: {ours['Host']}"]
        lines += [f"{name}: {value}" for name, value in headers]
        if self._target_prefix and (login := ours.get("Proxy-Authorization")):
            lines.append(f"Proxy-Authorization: {login}")
        if length is None:
            lines.append("Transfer-Encoding: chunked")
        elif length or method not in _READ_METHODS:
            lines.append(f"Content-Length: {length}")
        if _UNSENDABLE.search("".join(lines)):
            raise UpstreamError("a header has a character that HTTP forbids", sent=False)
        return ("\r\n".join(lines) + "\r\n\r\n").encode("latin-1")


class AiohttpClient:
    """An `UpstreamClient` that gives up on a provider which is silent for `silence_seconds`."""

    def __init__(self, silence_seconds: float) -> None:
        self._silence_seconds = silence_seconds
        self._in_progress: dict[Connection, UpstreamExchange] = {}
        self._sweeper: asyncio.TimerHandle | None = None
        self._connectors: dict[str, aiohttp.TCPConnector] = {}  # by scheme
        self._host = functools.lru_cache(maxsize=256)(self._new_host)

    async def send(
        self, method: str, url: str, headers: Headers, body: bytes | BodyStream
    ) -> UpstreamExchange:
        try:
            return await self._send_once(method, url, headers, body)
        except UpstreamError as error:
            # A pooled connection may have just been closed, and reading twice does no harm.
            if method in _READ_METHODS and body == b"" and str(error) == CLOSED:
                return await self._send_once(method, url, headers, body)
            raise

    async def _send_once(
        self, method: str, url: str, headers: Headers, body: bytes | BodyStream
    ) -> UpstreamExchange:
        try:
            host, target = self._locate(url)
            connection = await host.connect()
        except _CANNOT_CONNECT as error:
            raise UpstreamError(_describe(error), sent=False) from None
        exchange = self._borrow(connection)
        try:
            length = len(body) if isinstance(body, bytes) else body.length
            await exchange.request(host.head(method, target, headers, length), body)
        except BaseException:
            exchange.close()
            raise
        return exchange

    def _borrow(self, connection: Connection) -> UpstreamExchange:
        def give_back(reusable: bool) -> None:
            del self._in_progress[connection]
            if reusable:
                connection.release()
            else:
                connection.close()

        if connection.transport is None or connection.closed:
            connection.close()
            raise UpstreamError(CLOSED, sent=False)
        exchange = self._in_progress[connection] = UpstreamExchange(connection.transport, give_back)
        if self._sweeper is None:
            self._sweep()
        return exchange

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
        """Check all calls with one timer, which costs less than a new timer for every chunk."""
        for exchange in self._in_progress.values():
            exchange.count_silence(_SWEEP_SECONDS, self._silence_seconds)
        self._sweeper = None
        if self._in_progress:
            self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)

    async def close(self) -> None:
        if self._sweeper is not None:
            self._sweeper.cancel()
        for connector in self._connectors.values():
            await connector.close()
