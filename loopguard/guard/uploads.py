"""Receives a request's body: against a deadline, and within the memory allowance."""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncIterator, Callable
from typing import TypeVar, TypeVarTuple

from loopguard.guard.allowance import LARGE_BODY_BYTES, MIB, MemoryAllowance
from loopguard.guard.interfaces import BodyStream, HttpRequest
from loopguard.guard.responses import Refusal
from loopguard.text import decode
from loopguard.wire.compression import MAX_REQUEST_BYTES, TooLarge, decode_request
from loopguard.wire.routes import RouteKind

T = TypeVar("T")
Args = TypeVarTuple("Args")

# Read without a reservation. A server buffers as much for each connection anyway.
_START_BYTES = 2**16
# What is reserved at first for a body of unknown size. Nearly all are smaller.
_LIKELY_BYTES = 2 * MIB
# An upload keeps the memory for its whole body only while a MiB arrives in this time.
_RESERVED_SECONDS = 1
_MIN_BYTES_PER_SECOND = 1_000


class Upload:
    """Moves bytes from `http.source` to `http.body`. Call `release` when they are not needed.

    Reading raises `Refusal` if the client stalls, and `ConnectionResetError` if it hangs up.
    """

    def __init__(
        self, http: HttpRequest, allowance: MemoryAllowance | None = None, timeout: float = 30
    ) -> None:
        self._http, self._allowance = http, allowance or MemoryAllowance(sys.maxsize)
        self._timeout = self._seconds_left = timeout
        self._held_bytes = 0
        declared = http.named.get("content-length", "")
        self.length = int(declared) if declared.isdecimal() else None

    async def receive(self, kind: RouteKind) -> None:
        """Read the whole body, or only its start if the rest cannot make it a paid call."""
        http = self._http
        may_stream = kind is RouteKind.FREE or kind is RouteKind.UNKNOWN
        if not may_stream:
            self._check_length()
        while http.source is not None and len(http.body) < _START_BYTES:
            http.body += await self._read()
        if not may_stream or (kind is RouteKind.UNKNOWN and self._may_be_json()):
            await self.receive_rest()

    async def receive_rest(self) -> None:
        """Read to the body's end. Raises `TooLarge`."""
        http = self._http
        if http.source is None and len(http.body) <= _START_BYTES:
            return
        self._check_length()
        pieces, size = [http.body], len(http.body)
        while http.source is not None and size <= MAX_REQUEST_BYTES:
            unknown = _LIKELY_BYTES if size < _LIKELY_BYTES else MAX_REQUEST_BYTES
            await self._allowance.reserve(self, self.length or unknown)
            # A slow upload holds what it has sent, and not what it has promised.
            goal, loop = size + MIB, asyncio.get_running_loop()
            lapse = loop.call_later(_RESERVED_SECONDS, self._allowance.shrink, self, goal)
            try:
                while http.source is not None and size < goal:
                    pieces.append(await self._read())
                    size += len(pieces[-1])
            finally:
                lapse.cancel()
        if size > MAX_REQUEST_BYTES:
            raise TooLarge
        await self._hold_exactly(size)
        http.body = b"".join(pieces)

    async def decompressed(self) -> bytes:
        """Return the body without its content encoding. Raises `BadRequest`."""
        data, encoding = self._http.body, self._http.named.get("content-encoding", "")
        if not encoding:
            return data
        content = None
        with contextlib.suppress(TooLarge):
            content = await self._decompress(data, encoding, _LIKELY_BYTES)
        if content is None:
            self._allowance.shrink(self, len(data))  # while it waits, others can use the rest
            content = await self._decompress(data, encoding, MAX_REQUEST_BYTES)
        await self._hold_exactly(len(data) + len(content))
        return content

    async def in_thread(self, work: Callable[[*Args], T], *args: *Args) -> T:
        """Run work that decodes this body in a thread, so that other agents' streams go on."""
        if self._held_bytes <= LARGE_BODY_BYTES:
            return await asyncio.to_thread(work, *args)
        async with self._allowance.decoding:
            return await asyncio.to_thread(work, *args)

    @property
    def payload(self) -> bytes | BodyStream:
        """What to send on: the body, or a stream of it if its end has not been read."""
        return self._http.body if self._http.source is None else self

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._http.body
        while self._http.source is not None:
            yield await self._read()

    def release(self) -> None:
        self._http.body = b""
        self._allowance.shrink(self, 0)

    def _check_length(self) -> None:
        if (self.length or len(self._http.body)) > MAX_REQUEST_BYTES:
            raise TooLarge

    def _may_be_json(self) -> bool:
        if "content-encoding" in self._http.named:
            return True
        return decode(self._http.body[:_START_BYTES], "replace").lstrip()[:1] in ("{", "")

    async def _decompress(self, data: bytes, encoding: str, limit: int) -> bytes:
        await self._allowance.reserve(self, len(data) + limit)
        return await asyncio.to_thread(decode_request, data, encoding, limit)

    async def _hold_exactly(self, size: int) -> None:
        await self._allowance.reserve(self, size)
        self._allowance.shrink(self, size)
        self._held_bytes = size

    async def _read(self) -> bytes:
        """Return the next piece. Waiting for it uses up time, and its bytes earn time back."""
        source, began = self._http.source, time.monotonic()
        assert source is not None
        try:
            async with asyncio.timeout(self._seconds_left):
                piece = await source.read()
        except TimeoutError:
            text = (
                f"The request's body stalled for longer than upload_timeout ({self._timeout:g} s)."
            )
            raise Refusal(408, "bad_request", text) from None
        earned = len(piece) / _MIN_BYTES_PER_SECOND - (time.monotonic() - began)
        self._seconds_left = min(self._seconds_left + earned, self._timeout)
        if source.finished:
            self._http.source = None
        return piece
