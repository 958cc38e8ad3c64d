"""A guard on a thread of its own, so that sync code and any event loop can share it."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import ParamSpec, TypeVar

from loopguard.config import Settings
from loopguard.frontends.asgi import Hangup, Message, ProxyApp
from loopguard.frontends.origins import ByOrigin
from loopguard.frontends.upstream_client import AiohttpClient
from loopguard.guard.guard import Guard
from loopguard.store.database import Database

P = ParamSpec("P")
T = TypeVar("T")

# A reply is read this far ahead of the program.
_BUFFER_BYTES = 2**20
# At closing, how long calls in flight get to report their usage before it is estimated.
_GRACE_SECONDS = 1.5


class Exchange:
    """One request, as ASGI to the guard's thread and as futures to the caller's.

    The caller's thread uses `write`, `read` and `hang_up`. It changes shared state only under
    `_lock`, and sets an asyncio event only through `_in_guard_thread`.
    """

    def __init__(self, scope: Message, body: bytes | None, loop: asyncio.AbstractEventLoop) -> None:
        """Without a `body`, the caller gives it in pieces to `write`."""
        self._hangup = Hangup()
        self.scope = {**scope, "state": {"hangup": self._hangup}}
        self._loop = loop
        self._lock = threading.Lock()
        # Each piece of the body, whether more follow, and the future to set when it is taken.
        self._pieces: deque[tuple[bytes, bool, Future[bool]]] = deque()
        if body is not None:
            self._pieces.append((body, False, Future()))
        self._written = asyncio.Event()
        self._answered = False
        # The reply, as far as the caller has not read it.
        self._messages: deque[Message] = deque()
        self._size = 0
        self._ended = False
        self._reader: Future[Message | None] | None = None
        self._room = asyncio.Event()

    def write(self, piece: bytes, more: bool) -> "Future[bool]":
        """Give a piece of the body. The result is whether the guard wants the next one."""
        taken: Future[bool] = Future()
        taken.set_running_or_notify_cancel()  # so that a caller's timeout cannot cancel it
        with self._lock:
            if self._answered:
                taken.set_result(False)
            else:
                self._pieces.append((piece, more, taken))
                self._in_guard_thread(self._written.set)
        return taken

    def read(self) -> "Future[Message | None]":
        """Return the next ASGI message, or None if there are no more."""
        future: Future[Message | None] = Future()
        with self._lock:
            if self._messages:
                future.set_result(message := self._messages.popleft())
                was_full = self._size > _BUFFER_BYTES
                self._size -= len(message.get("body", b""))
                if was_full:  # only now, since the guard's thread reads the size without the lock
                    self._in_guard_thread(self._room.set)
            elif self._ended:
                future.set_result(None)
            else:
                self._reader = future
        return future

    def hang_up(self) -> None:
        """Tell the guard that the caller has left. The garbage collector may call it: no lock."""
        if not self._ended:
            self._in_guard_thread(self._hangup.happen)
            self._in_guard_thread(self._room.set)
            self._in_guard_thread(self._written.set)

    def _in_guard_thread(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback)

    # The rest runs in the guard's thread.

    async def receive(self) -> Message:
        while not self._pieces:
            if self._hangup.happened:
                return {"type": "http.disconnect"}
            await self._written.wait()
            self._written.clear()
        piece, more, taken = self._pieces.popleft()
        taken.set_result(True)
        return {"type": "http.request", "body": piece, "more_body": more}

    async def send(self, message: Message) -> None:
        while self._size > _BUFFER_BYTES and not self._hangup.happened:
            await self._room.wait()
            self._room.clear()
        with self._lock:
            self._stop_upload()
            if not self._wake(message) and not self._hangup.happened:
                self._messages.append(message)
                self._size += len(message.get("body", b""))

    def end(self) -> None:
        with self._lock:
            self._ended = True
            self._stop_upload()
            self._wake(None)

    def _stop_upload(self) -> None:
        self._answered = True
        while self._pieces:
            self._pieces.pop()[2].set_result(False)

    def _wake(self, message: Message | None) -> bool:
        """Give a message straight to a caller that waits for one. Returns whether there was one."""
        reader, self._reader = self._reader, None
        if reader is None or not reader.set_running_or_notify_cancel():
            return False
        reader.set_result(message)
        return True


class _Workers(ThreadPoolExecutor):
    """Runs a job inline once Python has shut its pools, as it does when the main thread ends."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> "Future[T]":
        with suppress(RuntimeError):
            return super().submit(fn, *args, **kwargs)
        future: Future[T] = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class GuardThread:
    """Owns the guard's thread. It starts at the first call, so one can be made before a fork."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._pid = 0
        self._closed = False
        self._calls: dict[asyncio.Task[None], Exchange] = {}

    def submit(self, scope: Message, body: bytes | None) -> Exchange:
        if self._forked:
            raise RuntimeError(
                "This LoopGuard was in use before the process forked, and a ledger's connection "
                'cannot cross a fork. Start processes with "spawn", or make no call before forking.'
            )
        with self._lock:
            if self._closed:
                raise RuntimeError("This LoopGuard is closed.")
            if self._thread is None:
                self._start()
            exchange = Exchange(scope, body, self._loop)
            self._loop.call_soon_threadsafe(self._begin, exchange)
        return exchange

    def close(self) -> None:
        if self._forked:
            return
        with self._lock:
            if self._thread is not None and not self._closed:
                self._loop.call_soon_threadsafe(self._closing.set)
            self._closed = True
        if self._thread is not None:
            self._thread.join()

    @property
    def _forked(self) -> bool:
        return self._pid not in (0, os.getpid())

    def _start(self) -> None:
        ready: Future[None] = Future()
        thread = threading.Thread(target=self._run, args=[ready], name="loopguard", daemon=True)
        thread.start()
        ready.result()
        self._thread, self._pid = thread, os.getpid()

    def _run(self, ready: "Future[None]") -> None:
        # Not asyncio.run, whose clean-up starts a thread, which Python may refuse at exit.
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(_Workers(thread_name_prefix="loopguard"))
        try:
            self._loop.run_until_complete(self._serve(ready))
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)
        finally:
            self._loop.close()

    async def _serve(self, ready: "Future[None]") -> None:
        self._closing = asyncio.Event()
        guard = Guard(self._settings, Database(self._settings.database))
        client = AiohttpClient(self._settings.upstream_timeout)
        self._app = ProxyApp(ByOrigin(guard, any_host=True), client)
        try:
            await guard.start()
            ready.set_result(None)
            await self._closing.wait()
            guard.services.draining = True
            await self._end_calls()
        finally:
            await client.close()
            await guard.close()

    def _begin(self, exchange: Exchange) -> None:
        task = asyncio.create_task(self._app(exchange.scope, exchange.receive, exchange.send))
        self._calls[task] = exchange
        task.add_done_callback(lambda _: self._calls.pop(task).end())

    async def _end_calls(self) -> None:
        if not self._calls:
            return
        for exchange in self._calls.values():
            exchange.hang_up()
        _, unfinished = await asyncio.wait(self._calls, timeout=_GRACE_SECONDS)
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
