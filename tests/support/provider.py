"""A scripted provider on a loopback socket, which keeps its own bill."""

import asyncio
import contextlib
import threading

from aiohttp import web

from . import sdk_types
from .model import Model, Refusal
from .received import Received
from .script import PRICES, Gate, Usage
from .sockets import reserved_port

STREAM_TYPES = ("event-stream", "eventstream", "x-ndjson")


def has_field(value, path):
    """Whether a JSON value has a field such as "generationConfig.maxOutputTokens", in any item."""
    name, _, rest = path.partition(".")
    if isinstance(value, list):
        return any(has_field(item, path) for item in value)
    return isinstance(value, dict) and name in value and (not rest or has_field(value[name], rest))


class Provider:
    """Use as a context manager. `model` holds the switches: see `Model.__init__`."""

    def __init__(self, port=None):
        self._port = port or reserved_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._dropping = False
        self.model = Model()
        self.reset()

    def __enter__(self):
        sdk_types.load()  # slow the first time on a machine, so not while a call waits
        self._thread.start()
        self._run(self._listen())
        return self

    def __exit__(self, *_):
        self.reset()
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def reset(self):
        """Forget the script and the bill, and let go of replies still held at a gate."""
        old, self.model = self.model, Model()
        old.forgotten.open()
        self.requests = []
        self.dropped = 0  # connections and requests that an outage turned away
        self.prices = PRICES

    def script(self, *replies):
        """Queue the next answers: each a Reply, a Raw, or a function of the request.

        A Raw answers the next request on any route; the others wait for a model call.
        """
        self.model.queue.extend(replies)

    def always(self, reply):
        """Set the answer to model calls once the queue is empty."""
        self.model.behaviour = reply

    def refuse(self, what, status=400, message=None):
        """Refuse model calls that have a field, or for which a function of the request is true.

        refuse("stream_options"), refuse("generationConfig.maxOutputTokens", 422),
        refuse(lambda request: request.notes), refuse(lambda request: request.tools_off)
        """
        if callable(what):
            refusal = Refusal(what, status, message or "The request is invalid.")
        else:
            message = message or f"Unsupported parameter: '{what}'."
            refusal = Refusal(lambda request: has_field(request.json, what), status, message)
        self.model.refusals.append(refusal)

    @contextlib.contextmanager
    def outage(self, how):
        """Fail every call while the block runs, and bill none of them.

        "refuse": connections are refused. "close": they are accepted and closed at once. Both also
        close those that are open. "drop": each request is read, and then its connection is closed.
        """
        assert how in ("refuse", "close", "drop"), how
        outage = contextlib.AsyncExitStack()
        self._run(self._begin_outage(how, outage))
        try:
            yield
        finally:
            self._run(outage.aclose())

    @property
    def in_flight(self):
        """The requests that the provider is still working on, and whose bill may yet grow."""
        return [request for request in self.requests if not request.finished]

    @property
    def calls(self):
        """The model calls among the requests."""
        return [request for request in self.requests if request.api]

    @property
    def last(self):
        return self.requests[-1]

    @property
    def usd(self):
        return round(sum(r.usage.usd_at(self.prices) for r in self.requests if r.usage), 9)

    @property
    def tokens(self):
        return sum(request.usage.tokens for request in self.requests if request.usage)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _listen(self):
        server = web.Server(self._handle, auto_decompress=False, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=1)
        await self._runner.setup()
        await self._open_port()

    async def _open_port(self):
        self._site = web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=1024)
        await self._site.start()

    async def _begin_outage(self, how, undo):
        self._dropping = True
        undo.callback(setattr, self, "_dropping", False)
        if how == "drop":
            return
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        await self._site.stop()
        undo.push_async_callback(self._open_port)
        if how == "close":
            listener = await asyncio.start_server(self._hang_up, "127.0.0.1", self._port)
            undo.callback(listener.close)

    def _hang_up(self, reader, writer):
        self.dropped += 1
        writer.transport.abort()

    async def _handle(self, http):
        request = Received(http.method, http.raw_path, http.headers, await http.content.read())
        if self._dropping:
            self.dropped += 1
            _close(http)
            return web.Response()
        model = self.model
        raw = model.answer(request)
        chunks = [raw.chunks] if isinstance(raw.chunks, bytes) else raw.chunks
        # Billed on arrival: a real provider charges whether or not anyone reads the reply.
        request.status, request.usage = raw.status, raw.usage
        if isinstance(chunks, list | tuple):
            request.sent = b"".join(chunk for chunk in chunks if isinstance(chunk, bytes))
        else:
            chunks = _recorded(chunks, request)
        self.requests.append(request)

        headers = {"content-type": raw.content_type, **raw.headers}
        response = web.StreamResponse(status=raw.status, headers=headers)
        if not raw.cut and not raw.content_type.partition(";")[0].endswith(STREAM_TYPES):
            response.content_length = len(request.sent)
        try:
            await self._send(http, response, chunks, request, model)
        finally:
            request.finished = True
        if raw.cut:
            _close(http)
        return response

    async def _send(self, http, response, chunks, request, model):
        for chunk in chunks:
            if not http.transport or http.transport.is_closing():
                request.closed_early = True
                return
            if isinstance(chunk, bytes):
                with contextlib.suppress(ConnectionError):
                    await response.prepare(http)
                    await response.write(chunk)
            elif isinstance(chunk, Usage):
                request.usage = chunk
            elif isinstance(chunk, Gate):
                chunk.reached.set()
                await _any_opened(chunk, model.forgotten)
            elif self.model is model:
                await asyncio.sleep(chunk)


async def _any_opened(*gates):
    opened = [asyncio.wrap_future(gate.opened) for gate in gates]
    await asyncio.wait(opened, return_when=asyncio.FIRST_COMPLETED)


def _close(http):
    if http.transport:
        http.transport.close()


def _recorded(chunks, request):
    request.sent = bytearray()
    for chunk in chunks:
        if isinstance(chunk, bytes):
            request.sent += chunk
        yield chunk
