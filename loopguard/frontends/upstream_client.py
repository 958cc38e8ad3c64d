"""The way to providers: aiohttp, told to add nothing, decode nothing and follow nothing."""

import asyncio
import functools
import os
import urllib.request

import aiohttp
from yarl import URL

from loopguard.config.settings import is_loopback
from loopguard.guard.interfaces import Headers, UpstreamError
from loopguard.outbound import tls_context

_CONNECT_SECONDS = 10
_SWEEP_SECONDS = 0.5
# aiohttp takes control characters in a header's value, and no server may send them on.
_SENDABLE = bytes(b if b == 9 or 32 <= b != 127 else 32 for b in range(256))
_NOT_LISTENING = -(2**29)
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
# Below the idle limits of common servers: a call sent on a connection just as the server closes
# it fails, and we could not tell whether it was billed. A TLS handshake is worth keeping longer.
_IDLE_SECONDS = {"http": 4, "https": 30}
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    ValueError,
)


@functools.lru_cache(maxsize=256)
def _proxy(scheme: str, host: str) -> str | None:
    """The user's own HTTPS_PROXY, looked up once per host."""
    if is_loopback(host) or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(scheme)


def _describe(error: Exception) -> str:
    """Never `str(error)`, which can hold the URL and so a key in its query."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted"
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.os_error.errno or 0
        named = number > 0 and not isinstance(error, aiohttp.ClientSSLError)
        return os.strerror(number) if named else error.os_error.strerror or "no connection"
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return f"no connection within {_CONNECT_SECONDS} s"
    if isinstance(error, TimeoutError):
        return "it was silent for longer than upstream_timeout"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the HTTP proxy on the way answered {error.status}"
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.http.HttpProcessingError):
        return "what it sent is not valid HTTP"
    closed = aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | ConnectionError
    return "it closed the connection" if isinstance(error, closed) else type(error).__name__


class AiohttpResponse:
    __slots__ = ("_content", "_open", "_reply", "headers", "silence", "status")

    def __init__(self, reply: aiohttp.ClientResponse, open_replies: set["AiohttpResponse"]) -> None:
        self._reply, self._content, self._open = reply, reply.content, open_replies
        self.silence = _NOT_LISTENING  # sweeps for which we have waited for its next bytes
        open_replies.add(self)
        self.status = reply.status
        self.headers = [
            (n.decode("latin-1").lower(), v.translate(_SENDABLE).decode("latin-1"))
            for n, v in reply.raw_headers
        ]
        if self.status in (204, 304):  # these have no body, whatever length they claim
            self.headers = [header for header in self.headers if header[0] != "content-length"]

    @property
    def finished(self) -> bool:
        return self._content.at_eof()

    async def read(self) -> bytes:
        self.silence = 0
        try:
            return await self._content.readany()
        except _BROKEN as error:
            # aiohttp raises before it hands over what came ahead of the fault, usage included.
            if unread := self._content._buffer:
                return bytes(unread.popleft())
            raise UpstreamError(_describe(error), sent=True) from None
        finally:
            self.silence = _NOT_LISTENING  # the time that a slow agent takes is not the provider's

    def check(self, most_silence: float) -> None:
        self.silence += 1
        connection = self._reply.connection
        if self.silence > most_silence + 1:
            self._content.set_exception(TimeoutError())
        elif self.silence > 1 and connection is not None and connection.closed:
            # At a malformed chunk aiohttp closes the connection, and leaves its reader waiting.
            self._content.set_exception(aiohttp.http.HttpProcessingError())

    def close(self) -> None:
        self._open.discard(self)
        self._reply.release()  # closes the connection unless the reply was read to its end


class AiohttpClient:
    def __init__(self, silence_seconds: float) -> None:
        self._silence_seconds = silence_seconds
        self._open: set[AiohttpResponse] = set()
        self._sweeper: asyncio.TimerHandle | None = None
        self._sessions: dict[str, aiohttp.ClientSession] = {}

    def _session(self, scheme: str) -> aiohttp.ClientSession:
        if scheme not in self._sessions:
            tls = tls_context() if scheme == "https" else True
            self._sessions[scheme] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0, keepalive_timeout=_IDLE_SECONDS[scheme], ssl=tls
                ),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
                max_field_size=2**16,
                max_line_size=2**16,
            )
        return self._sessions[scheme]

    def _sweep(self) -> None:
        """One timer for all replies. aiohttp's own read timeout sets a new one for every chunk."""
        for reply in self._open:
            reply.check(self._silence_seconds / _SWEEP_SECONDS)
        self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)

    async def send(self, method: str, url: str, headers: Headers, body: bytes) -> AiohttpResponse:
        try:
            address = URL(url, encoded=True)
            async with asyncio.timeout(self._silence_seconds):
                reply = await self._session(address.scheme).request(
                    method,
                    address,
                    headers=[
                        (n, v if v.isascii() else v.encode("latin-1").decode(errors="replace"))
                        for n, v in headers
                    ],
                    data=body or None,
                    allow_redirects=False,
                    proxy=_proxy(address.scheme, address.raw_host or ""),
                )
        except (*_BROKEN, ValueError) as error:
            raise UpstreamError(_describe(error), sent=not isinstance(error, _NEVER_SENT)) from None
        if not 200 <= reply.status < 600:
            reply.close()
            raise UpstreamError(f"{reply.status} is not the status of an answer", sent=True)
        if self._sweeper is None:
            self._sweep()
        return AiohttpResponse(reply, self._open)

    async def close(self) -> None:
        if self._sweeper is not None:
            self._sweeper.cancel()
        for session in self._sessions.values():
            await session.close()
