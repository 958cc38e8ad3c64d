"""One request to a provider and its response, on a connection that is borrowed from the pool.

The response is parsed by httptools, and its pieces are handed over with no reader in between: a
stream has hundreds of them, and aiohttp's reader took a third of its time.
"""

import asyncio
from collections.abc import AsyncIterator, Callable

import httptools

from loopguard.guard.interfaces import BodyStream, Headers, UpstreamError

CLOSED = "it closed the connection"
_INVALID = "what it sent is not valid HTTP"
_WRITE_BYTES = 2**20  # a larger body is written in pieces, so that TLS never copies all of it
_READ_AHEAD_BYTES = 2**17
_MAX_HEAD_BYTES, _MAX_HEADER_BYTES = 2**20, 2**16
# We take control characters in a header's value, and no server may send them on.
_CONTROLS = bytes([*range(0x09), *range(0x0A, 0x20), 0x7F])
_CONTROLS_AS_SPACES = bytes.maketrans(_CONTROLS, b" " * len(_CONTROLS))


class UpstreamExchange(asyncio.Protocol):
    """An `UpstreamResponse`. It is the transport's protocol until `close` calls `give_back`."""

    def __init__(self, transport: asyncio.Transport, give_back: Callable[[bool], None]) -> None:
        self.status = 0  # until the headers have come
        self.headers: Headers = []
        self._silent_seconds = 0.0  # for which the provider has kept us waiting
        self._transport, self._give_back = transport, give_back
        self._loop = asyncio.get_running_loop()
        self._idle_protocol = transport.get_protocol()
        transport.set_protocol(self)
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(  # as other clients are, with a response
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._pieces: list[bytes] = []
        self._unread_bytes = 0
        self._is_head = self._complete = self._reusable = self._paused = self._closed = False
        self._error: Exception | None = None
        self._reader: asyncio.Future[None] | None = None
        self._writer: asyncio.Task[None] | None = None
        self._writable: asyncio.Future[None] | None = None

    async def request(self, head: bytes, body: bytes | BodyStream) -> None:
        """Write the request, and wait for the response's headers."""
        self._is_head = head.startswith(b"HEAD ")
        if isinstance(body, bytes) and len(body) <= _WRITE_BYTES:
            self._transport.writelines((head, body) if body else (head,))
        else:  # in a task, since a provider may answer before it has read it all
            self._transport.write(head)
            self._writer = self._loop.create_task(self._write(body))
        while not self.status:
            await self._next_event()
        if not 200 <= self.status < 600:
            raise UpstreamError(f"{self.status} is not the status of an answer", sent=True)

    @property
    def finished(self) -> bool:
        return self._complete and not self._pieces

    async def read(self) -> bytes:
        while not (self._pieces or self._complete):  # what came before a fault is given first
            await self._next_event()
        data, self._pieces, self._unread_bytes = b"".join(self._pieces), [], 0
        if self._paused:
            self._paused = False
            if not self._transport.is_closing():
                self._transport.resume_reading()
        return data

    def count_silence(self, seconds: float, limit: float) -> None:
        """Note that time has passed. That which a slow agent takes is not the provider's."""
        if self._reader is not None:
            self._silent_seconds += seconds
            if self._silent_seconds > limit + seconds:
                self._fail(UpstreamError("it was silent for longer than upstream_timeout", True))

    def close(self) -> None:
        if self._closed:
            return
        self._closed, transport = True, self._transport
        still_writing = self._writer is not None and self._writer.cancel()
        if transport.is_closing():
            self._reusable = False
        elif still_writing or transport.get_write_buffer_size():
            self._reusable = False
            transport.abort()  # a close would wait for a provider that may have stopped reading
        elif self._reusable:
            transport.set_protocol(self._idle_protocol)
        self._give_back(self._reusable and not (self._paused or self._error))
        del self._parser  # which refers to us, so that only the garbage collector would free us

    def _next_event(self) -> asyncio.Future[None]:
        """Return a future that ends when bytes come or the connection fails."""
        if self._error is not None:
            raise self._error
        self._reader = self._loop.create_future()
        return self._reader

    def _wake_reader(self) -> None:
        reader, self._reader, self._silent_seconds = self._reader, None, 0
        if reader is not None and not reader.done():
            reader.set_result(None)

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self._wake_reader()

    async def _write(self, body: bytes | BodyStream) -> None:
        chunked = not isinstance(body, bytes) and body.length is None
        try:
            async for piece in _in_pieces(body):
                if self._transport.is_closing():
                    return
                self._transport.write(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
                self._silent_seconds = 0
                if self._writable is not None:
                    await asyncio.shield(self._writable)
        except Exception as error:  # the agent stalled or left
            self._fail(UpstreamError("the upload broke off", True) if self.status else error)
        else:
            if chunked and not self._transport.is_closing():
                self._transport.write(b"0\r\n\r\n")

    # Called by the transport.

    def data_received(self, data: bytes) -> None:
        if self._closed or self._error:
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(UpstreamError(_INVALID, sent=True))
        self._unread_bytes += len(data)
        if not self.status:
            if self._unread_bytes > _MAX_HEAD_BYTES:
                self._fail(UpstreamError(_INVALID, sent=True))
        elif self._unread_bytes > _READ_AHEAD_BYTES and self._pieces and not self._paused:
            self._paused = True
            self._transport.pause_reading()
        self._wake_reader()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_protocol.connection_lost(exc)
        named = dict(self.headers)
        chunked = named.get("transfer-encoding", "").lower().endswith("chunked")
        if self.status and not (exc or self._error or chunked or "content-length" in named):
            self._complete = True  # a body of no stated length ends with its connection
        self._fail(UpstreamError(CLOSED, sent=True))
        self.resume_writing()

    def pause_writing(self) -> None:
        self._writable = self._loop.create_future()

    def resume_writing(self) -> None:
        writable, self._writable = self._writable, None
        if writable is not None:
            writable.set_result(None)

    # Called by the parser.

    def on_message_begin(self) -> None:
        if self.status:
            raise ValueError("a second response")

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(name) + len(value) > _MAX_HEADER_BYTES:
            raise ValueError("a header that is too long")
        if not self.status:  # else it is a trailer
            value = value.translate(_CONTROLS_AS_SPACES).strip()
            self.headers.append((name.decode("latin-1").lower(), value.decode("latin-1")))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if 100 <= status < 200 and status != 101:  # the real response is still to come
            self.headers = []
            return
        self.status = status or -1
        if status in (204, 304):  # these have no body, whatever length they claim
            self.headers = [header for header in self.headers if header[0] != "content-length"]
        if self._is_head or status in (204, 304):
            self.on_message_complete()

    def on_body(self, body: bytes) -> None:
        if not self._complete:
            self._pieces.append(body)

    def on_message_complete(self) -> None:
        if self.status:
            self._complete, self._reusable = True, self._parser.should_keep_alive()


async def _in_pieces(body: bytes | BodyStream) -> AsyncIterator[bytes]:
    """Yield a body in pieces that are neither empty nor large."""
    if isinstance(body, bytes):
        for start in range(0, len(body), _WRITE_BYTES):
            yield body[start : start + _WRITE_BYTES]
    else:
        async for whole in body:
            async for piece in _in_pieces(whole):
                yield piece
