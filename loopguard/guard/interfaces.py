"""The interfaces between the guard and a front end, which moves bytes and decides nothing."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Protocol

from loopguard.config.upstreams import Upstream

Headers = list[tuple[str, str]]  # names in lower case


class BodySource(Protocol):
    """The part of a request's body that has not been read from the client."""

    @property
    def finished(self) -> bool: ...

    async def read(self) -> bytes:
        """Return the next bytes. Raises `ConnectionResetError` if the client has hung up."""


class BodyStream(Protocol):
    """A request's body that is sent on as it arrives."""

    length: int | None

    def __aiter__(self) -> AsyncIterator[bytes]: ...


@dataclass(slots=True)
class HttpRequest:
    method: str
    path: str  # as sent, still percent-encoded
    query: str
    headers: Headers
    body: bytes  # as much as has been read
    # Set by a front end that knows where the agent was going; otherwise the path says.
    upstream: Upstream | None = None
    source: BodySource | None = None  # the rest of the body, if there is any
    named: dict[str, str] = field(init=False)  # the last header of each name

    def __post_init__(self) -> None:
        self.named = dict(self.headers)


class ClientConnection(Protocol):
    """The way back to the client."""

    @property
    def gone(self) -> bool: ...

    def when_gone(self, callback: Callable[[], None] | None) -> None:
        """Set the one function to call if the client hangs up. It is called at once if it has."""

    async def start(self, status: int, headers: Headers) -> None: ...

    async def write(self, data: bytes, last: bool = False) -> None: ...

    def abort(self) -> None:
        """End a reply so that the client can tell that it was cut."""


class UpstreamError(Exception):
    """`sent`: the provider may have had the request, and may bill it."""

    def __init__(self, message: str, sent: bool) -> None:
        super().__init__(message)
        self.sent = sent


class UpstreamResponse(Protocol):
    status: int
    headers: Headers

    @property
    def finished(self) -> bool:
        """Whether the bytes read so far are known to be all."""

    async def read(self) -> bytes:
        """Return the next bytes as they came, still encoded; empty at the end."""

    def close(self) -> None: ...


async def read_and_close(reply: UpstreamResponse, limit: int) -> bytes:
    """Return a short response's body. Reading stops once `limit` bytes have come."""
    with contextlib.closing(reply):
        data = b""
        while len(data) < limit and (chunk := await reply.read()):
            data += chunk
    return data


class Buffered:
    """A response that has been read whole."""

    def __init__(self, status: int, headers: Headers, body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body
        self.finished = False

    async def read(self) -> bytes:
        data, self.finished = b"" if self.finished else self.body, True
        return data

    def again(self) -> "Buffered":
        return Buffered(self.status, self.headers, self.body)

    def close(self) -> None:
        pass


class Peeked:
    """A reply whose first bytes have been looked at, and are still to be read."""

    def __init__(self, reply: UpstreamResponse, first: bytes) -> None:
        self.status, self.headers, self.first = reply.status, reply.headers, first
        self._reply = reply

    @property
    def finished(self) -> bool:
        return not self.first and self._reply.finished

    async def read(self) -> bytes:
        first, self.first = self.first, b""
        return first or await self._reply.read()

    def close(self) -> None:
        self._reply.close()


class UpstreamClient(Protocol):
    async def send(
        self, method: str, url: str, headers: Headers, body: bytes | BodyStream
    ) -> UpstreamResponse:
        """Send a request, and follow no redirect.

        Raises `UpstreamError`, as does reading the response, or whatever `body` raises.
        """
