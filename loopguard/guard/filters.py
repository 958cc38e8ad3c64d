"""The one loop that copies a response to the agent, and the filters that it passes through."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Protocol

from loopguard.guard.interfaces import ClientConnection, UpstreamError, UpstreamResponse
from loopguard.wire import compression
from loopguard.wire.meter import Meter
from loopguard.wire.rewriter import Rewriter

log = logging.getLogger("loopguard")

_ERROR_BYTES_KEPT = 4096


class Filter(Protocol):
    async def feed(self, data: bytes, last: bool) -> bytes:
        """Return what goes on to the agent. A filter ends the copy early by raising."""


async def copy(
    response: UpstreamResponse,
    client: ClientConnection,
    filters: Sequence[Filter] = (),
    *,
    finish: bool = True,
) -> None:
    """Copy a response's body. Without `finish`, the agent's response is left open."""
    last = False
    while not last:
        data = await response.read()
        last = not data or response.finished
        for each in filters:
            data = await each.feed(data, last)
        if data or (last and finish):
            await client.write(data, last and finish)


class Decompressed:
    """A response read in decompressed pieces, since one compressed chunk can hold gigabytes."""

    def __init__(self, response: UpstreamResponse, decode: compression.Decoder) -> None:
        self.status, self.headers = response.status, response.headers
        self._response, self._decode = response, decode
        self._pieces: Iterator[bytes] = iter(())

    @property
    def finished(self) -> bool:
        return False  # known only once `read` finds no more

    async def read(self) -> bytes:
        try:
            while not (piece := next(filter(None, self._pieces), b"")):
                if self._response.finished or not (chunk := await self._response.read()):
                    return b""
                self._pieces = iter(self._decode(chunk))
        except compression.CodingError as error:
            raise UpstreamError(str(error), sent=True) from None
        if len(piece) >= compression.PIECE:
            await asyncio.sleep(0)  # let other agents' streams go on
        return piece

    def close(self) -> None:
        self._response.close()


class MeterFilter:
    """Reads the usage, and has the call settled before the agent can act on the reply."""

    def __init__(self, meter: Meter, settle: Callable[[], Awaitable[None]]) -> None:
        self._meter, self._settle = meter, settle
        self._encoded = meter.encoded

    async def feed(self, data: bytes, last: bool) -> bytes:
        try:
            if self._encoded:
                for _ in self._meter.feed_in_steps(data):
                    await asyncio.sleep(0)
            else:
                self._meter.feed(data)
        except Exception:
            log.exception("A reply could not be metered, so its cost is estimated")
        if last or self._meter.reading.ended:
            await self._settle()
        return data


class RewriteFilter:
    """Hides the usage that we asked for, and holds back tool calls and the end of a reply."""

    def __init__(self, rewriter: Rewriter, keeps_sent: bool) -> None:
        self._rewriter, self._keeps_sent = rewriter, keeps_sent
        self.sent: list[bytes] = []  # for a retry that joins a reply which waits for approval

    async def feed(self, data: bytes, last: bool) -> bytes:
        data = self._rewriter.feed(data) if data else b""
        if data and self._keeps_sent:
            self.sent.append(data)
        return data


class ErrorFilter:
    """Keeps the start of a provider's error."""

    def __init__(self) -> None:
        self.start = b""

    async def feed(self, data: bytes, last: bool) -> bytes:
        self.start += data[: _ERROR_BYTES_KEPT - len(self.start)]
        return data
