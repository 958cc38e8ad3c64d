"""The in-process front end: a transport for httpx and for httpx2, sync and async.

The two libraries share no classes, so each reply is built with the library that
its request came from.
"""

import asyncio
import functools
import sys
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, Self

from loopguard.frontends.asgi import Message
from loopguard.frontends.inprocess.thread import Exchange, GuardThread
from loopguard.frontends.origins import ORIGIN_HEADER, Origin

if TYPE_CHECKING:
    import httpx
    import httpx2

    # So that a type checker lets either library's clients take it.
    class _Base(  # type: ignore[misc]
        httpx2.BaseTransport,
        httpx2.AsyncBaseTransport,
        httpx.BaseTransport,
        httpx.AsyncBaseTransport,
    ): ...
else:
    _Base = object

_NO_REPLY = "LoopGuard was closed before the reply came."
_CUT = "The reply was cut before its end."
_TIMED_OUT = "The read operation timed out."


class Block(Protocol):
    """The `with` block of a session or a phase that a request is made in."""

    @property
    def headers(self) -> dict[str, str]: ...

    def answered(self, ledger_id: str) -> None:
        """Take note of the id that the ledger has for the block's session."""


class Transport(_Base):
    """Made by `LoopGuard.transport`. Closing a client leaves the guard open for the others."""

    def __init__(self, thread: GuardThread, block: Callable[[], Block]) -> None:
        self._thread, self._block = thread, block

    def handle_request(self, request: Any) -> Any:
        block, body = self._block(), _body_in_memory(request)
        reply = _Reply(request, self._submit(request, body, block))
        if body is None:
            reply.upload(request.stream)
        return reply.response(reply.next(), block)

    async def handle_async_request(self, request: Any) -> Any:
        block, body = self._block(), _body_in_memory(request)
        reply = _Reply(request, self._submit(request, body, block))
        if body is None:
            await reply.aupload(request.stream)
        return reply.response(await reply.anext(), block)

    def _submit(self, request: Any, body: bytes | None, block: Block) -> Exchange:
        url = request.url
        origin = Origin.at(url.scheme, url.raw_host.decode("ascii"), url.port)
        ours = {**block.headers, ORIGIN_HEADER: str(origin)}
        headers = [(name.lower(), value) for name, value in request.headers.raw]
        # After the client's own, since the last one wins.
        headers += [(name.encode(), value.encode()) for name, value in ours.items()]
        path, _, query = url.raw_path.partition(b"?")
        asgi = {"type": "http", "method": request.method, "raw_path": path, "query_string": query}
        return self._thread.submit({**asgi, "headers": headers}, body)

    def __deepcopy__(self, _memo: object) -> Self:
        return self  # SDKs copy their options

    def close(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


def _library(request: Any) -> Any:
    packages = (kind.__module__.partition(".")[0] for kind in type(request).__mro__)
    return sys.modules[next(name for name in packages if name in ("httpx", "httpx2"))]


def _body_in_memory(request: Any) -> bytes | None:
    """Return a request's body, or None if it comes from a file or a generator."""
    return request.read() if isinstance(request.stream, _library(request).ByteStream) else None


class _Reply:
    """The caller's side of an exchange, with the timeout and the errors of the caller's library."""

    def __init__(self, request: Any, exchange: Exchange) -> None:
        self._library, self._exchange = _library(request), exchange
        self._timeout = request.extensions.get("timeout", {}).get("read")
        # A stream that is dropped unread must stop, as it would when its socket was collected.
        self.hang_up = weakref.finalize(self, exchange.hang_up)

    def upload(self, pieces: Iterable[bytes]) -> None:
        try:
            for piece in pieces:
                if not self._exchange.write(bytes(piece), more=True).result(self._timeout):
                    return
            self._exchange.write(b"", more=False)
        except BaseException as error:
            raise self._failure(error) from None

    async def aupload(self, pieces: AsyncIterable[bytes]) -> None:
        try:
            async for piece in pieces:
                async with asyncio.timeout(self._timeout):
                    if not await asyncio.wrap_future(self._exchange.write(bytes(piece), more=True)):
                        return
            self._exchange.write(b"", more=False)
        except BaseException as error:
            raise self._failure(error) from None

    def next(self) -> Message | None:
        try:
            return self._exchange.read().result(self._timeout)
        except BaseException as error:
            raise self._failure(error) from None

    async def anext(self) -> Message | None:
        try:
            future = self._exchange.read()
            if future.done():
                return future.result()
            async with asyncio.timeout(self._timeout):
                return await asyncio.wrap_future(future)
        except BaseException as error:
            raise self._failure(error) from None

    def _failure(self, error: BaseException) -> BaseException:
        self.hang_up()
        return self._library.ReadTimeout(_TIMED_OUT) if isinstance(error, TimeoutError) else error

    def response(self, start: Message | None, block: Block) -> Any:
        if start is None:
            raise self._library.RemoteProtocolError(_NO_REPLY)
        if session := dict(start["headers"]).get(b"x-loopguard-session"):
            block.answered(session.decode("latin-1"))
        return self._library.Response(
            start["status"],
            headers=start["headers"],
            stream=_stream_class(self._library)(self),
            extensions={"http_version": b"HTTP/1.1"},
        )

    def piece(self, message: Message | None) -> tuple[bytes, bool]:
        if message is None:
            raise self._library.RemoteProtocolError(_CUT)
        return message["body"], message["more_body"]


class _Stream:
    def __init__(self, reply: _Reply) -> None:
        self._reply = reply

    def __iter__(self) -> Iterator[bytes]:
        more = True
        while more:
            data, more = self._reply.piece(self._reply.next())
            if data:
                yield data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            data, more = self._reply.piece(await self._reply.anext())
            if data:
                yield data

    def close(self) -> None:
        self._reply.hang_up()

    async def aclose(self) -> None:
        self._reply.hang_up()


@functools.cache
def _stream_class(library: Any) -> type:
    return type("Stream", (_Stream, library.SyncByteStream, library.AsyncByteStream), {})
