"""A scripted provider on a loopback socket, which keeps its own bill."""

import asyncio
import contextlib
import threading

from aiohttp import web

from .apis.hosted import AnyModel, AnyReceived
from .script import Gate

STREAM_TYPES = ("event-stream", "eventstream", "x-ndjson")


class Provider:
    """Use as a context manager. `model` holds the switches: greedy, caching, max_output."""

    def __init__(self):
        self.model = AnyModel()
        self.requests = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._run(self._listen())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *_):
        self.reset()
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def reset(self):
        """Forget the script and the bill, and let go of replies still held at a gate."""
        self.model = AnyModel()
        self.requests = []

    def script(self, *replies):
        """Queue the next answers: each a Reply, a Raw, or a function of the request.

        A Raw answers the next request on any route; the others wait for a model call.
        """
        self.model.queue.extend(replies)

    def always(self, reply):
        """Set the answer to model calls once the queue is empty."""
        self.model.behaviour = reply

    @property
    def calls(self):
        """The model calls among the requests."""
        return [request for request in self.requests if request.api]

    @property
    def last(self):
        return self.requests[-1]

    @property
    def usd(self):
        return round(sum(request.usage.usd for request in self.requests if request.usage), 9)

    @property
    def tokens(self):
        return sum(request.usage.tokens for request in self.requests if request.usage)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _listen(self):
        server = web.Server(self._handle, auto_decompress=False, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()

    async def _handle(self, http):
        request = AnyReceived(http.method, http.raw_path, http.headers, await http.content.read())
        model = self.model
        raw = model.answer(request)
        chunks = [raw.chunks] if isinstance(raw.chunks, bytes) else raw.chunks
        # Billed on arrival: a real provider charges whether or not anyone reads the reply.
        request.status, request.usage = raw.status, raw.usage
        request.sent = b"".join(chunk for chunk in chunks if isinstance(chunk, bytes))
        self.requests.append(request)

        headers = {"content-type": raw.content_type, **raw.headers}
        response = web.StreamResponse(status=raw.status, headers=headers)
        if not raw.cut and not raw.content_type.partition(";")[0].endswith(STREAM_TYPES):
            response.content_length = len(request.sent)
        with contextlib.suppress(ConnectionError):
            for chunk in chunks:
                if isinstance(chunk, bytes):
                    await response.prepare(http)
                    await response.write(chunk)
                elif isinstance(chunk, Gate):
                    chunk.reached.set()
                    while not chunk.opened.is_set() and self.model is model:
                        await asyncio.sleep(0.005)
                else:
                    await asyncio.sleep(chunk)
            if raw.cut and http.transport:
                http.transport.close()
        return response
