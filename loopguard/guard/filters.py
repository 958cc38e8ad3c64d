"""The one loop that copies a response to the agent, and the filters that it passes through."""

import asyncio
import logging
import struct
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Protocol

from loopguard.guard.interfaces import ClientConnection, UpstreamError, UpstreamResponse
from loopguard.wire import compression
from loopguard.wire.meter import Meter
from loopguard.wire.rewriter import Rewriter

log = logging.getLogger("loopguard")

_ERROR_BYTES_KEPT = 4096
_KEEP_ALIVE_SECONDS = 5
# A server that streams gzip ends each write with this, and new blocks can follow it.
_DEFLATE_FLUSH = b"\x00\x00\xff\xff"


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

    def __init__(
        self,
        meter: Meter,
        settle: Callable[[], Awaitable[None]],
        on_first_chunk: Callable[[], None] | None = None,
    ) -> None:
        self._meter, self._settle, self._on_first_chunk = meter, settle, on_first_chunk
        self._encoded = meter.encoded

    async def feed(self, data: bytes, last: bool) -> bytes:
        if self._on_first_chunk is not None:
            self._on_first_chunk()
            self._on_first_chunk = None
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
    """Passes on whole events, less those that the rewriter hides or holds back."""

    def __init__(self, rewriter: Rewriter, keeps_sent: bool, keeps_alive: bool) -> None:
        self.rewriter, self._keeps_sent, self._keeps_alive = rewriter, keeps_sent, keeps_alive
        self._silent_since = 0.0
        self.sent: list[bytes] = []  # for a retry that joins a reply which waits for approval

    async def feed(self, data: bytes, last: bool) -> bytes:
        data = self.rewriter.feed(data) if data else b""
        if data:
            self._silent_since = 0
            if self._keeps_sent:
                self.sent.append(data)
        elif self._keeps_alive and not last:
            return self._keep_alive()
        return data

    def _keep_alive(self) -> bytes:
        """A long tool call that is held back must not look like a dead stream."""
        now = time.monotonic()
        self._silent_since = self._silent_since or now
        if now - self._silent_since < _KEEP_ALIVE_SECONDS:
            return b""
        self._silent_since = now
        return self.rewriter.keep_alive()


class GzipFilter:
    """Passes gzip on as it came, and shows its content to filters that only read it."""

    def __init__(self, readers: Sequence[Filter]) -> None:
        self._readers, self._decode = readers, compression.decoder("gzip")
        self._checksum = self._size = self._accepted = 0
        self._flushed = False

    async def feed(self, data: bytes, last: bool) -> bytes:
        checksum, size, accepted = self._checksum, self._size, self._accepted
        try:
            for piece in self._decode(data) if self._decode and data else ():
                checksum, size = zlib.crc32(piece, checksum), size + len(piece)
                accepted += len(await self._show(piece, last=False))
                if len(piece) >= compression.PIECE:
                    await asyncio.sleep(0)
        except compression.CodingError:
            self._decode = None
        if last:
            await self._show(b"", last=True)
        self._checksum, self._size, self._accepted = checksum, size, accepted
        self._flushed = data.endswith(_DEFLATE_FLUSH)
        return data

    async def _show(self, piece: bytes, last: bool) -> bytes:
        for reader in self._readers:
            piece = await reader.feed(piece, last)
        return piece

    def finish(self, ending: bytes) -> bytes | None:
        """The rest of the gzip stream, or None unless what was sent stops between two events."""
        if not (self._flushed and self._decode and self._accepted == self._size):
            return None
        checksum, size = zlib.crc32(ending, self._checksum), self._size + len(ending)
        return zlib.compress(ending, wbits=-15) + struct.pack("<II", checksum, size % 2**32)


class ErrorFilter:
    """Keeps the start of a provider's error."""

    def __init__(self) -> None:
        self.start = b""

    async def feed(self, data: bytes, last: bool) -> bytes:
        self.start += data[: _ERROR_BYTES_KEPT - len(self.start)]
        return data
