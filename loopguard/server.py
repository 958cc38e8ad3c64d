"""A running LoopGuard: the guard, the agents' port and the people's port."""

import asyncio
import contextlib
import logging
import os
import secrets
import socket
import ssl
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any, Self, TypeVar

import uvicorn

from loopguard.admin.app import admin_app
from loopguard.config import ConfigError, Settings, Source
from loopguard.config.settings import is_loopback
from loopguard.guard.guard import Guard
from loopguard.guard.observers import Observer
from loopguard.proxy import tls
from loopguard.proxy.asgi import ProxyApp
from loopguard.proxy.client import Client
from loopguard.store import keys
from loopguard.store.database import Database

T = TypeVar("T")
log = logging.getLogger("loopguard")

TOKEN_VARIABLE = "LOOPGUARD_ADMIN_TOKEN"
_RELOAD_SECONDS = 0.5
_NEED_RESTART = (
    "host",
    "port",
    "admin_host",
    "admin_port",
    "tls_cert",
    "tls_key",
    "intercept",
    "intercept_port",
    "database",
    "upstream_timeout",
    "log_format",
)


def run(main: Coroutine[Any, Any, T]) -> T:
    try:
        import uvloop
    except ImportError:  # there is none for Windows
        return asyncio.run(main)
    return uvloop.run(main)


class _Listener(uvicorn.Server):
    """One port. Signals are left to whoever runs the server."""

    def __init__(
        self, app: Any, bound: socket.socket, drain_seconds: float, context: ssl.SSLContext | None
    ) -> None:
        config = uvicorn.Config(
            app,
            http="httptools",
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=4096,
            timeout_keep_alive=620,  # above clients' and load balancers' own, so they close first
            timeout_graceful_shutdown=max(round(drain_seconds), 1),
        )
        config.load()
        config.ssl = context
        super().__init__(config)
        self.serving = asyncio.create_task(self.serve([bound]))

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    def abandon(self) -> None:
        for task in self.server_state.tasks:
            task.cancel()
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    async def stop(self) -> None:
        self.should_exit = True
        await self.serving
        await asyncio.gather(*self.server_state.tasks, return_exceptions=True)


def _bind(host: str, port: int, flag: str) -> socket.socket:
    host = host.strip("[]")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {why}. Choose another with {flag}."
        ) from None


def _url(bound: socket.socket, context: ssl.SSLContext | None) -> str:
    host, port = bound.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if context else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


class Server:
    """Use with `async with`, which drains calls in flight at the end.

    With a `source`, edits to its file apply while it runs.
    """

    def __init__(
        self, settings: Settings, source: Source | None = None, observers: Sequence[Observer] = ()
    ) -> None:
        self._settings, self._source, self._observers = settings, source, observers
        self.token = os.environ.get(TOKEN_VARIABLE, "").strip() or secrets.token_urlsafe(24)

    async def __aenter__(self) -> Self:
        settings = self._settings
        async with contextlib.AsyncExitStack() as stack:
            agents = stack.enter_context(_bind(settings.host, settings.port, "--port"))
            admin_host = settings.admin_host or settings.host
            people = stack.enter_context(_bind(admin_host, settings.admin_port, "--admin-port"))
            secure = tls.server_context(settings.tls_cert, settings.tls_key)
            # On loopback it would protect nothing, and the browser would warn of the certificate.
            admin_secure = None if is_loopback(admin_host) else secure
            self.url, self.admin_url = _url(agents, secure), _url(people, admin_secure)
            database = Database(settings.database)
            _check_exposure(settings, database)
            self.guard = Guard(settings, database)
            self.core = self.guard.core
            self.core.observers += self._observers
            stack.push_async_callback(self.guard.close)
            await self.guard.start()
            client = Client(settings.upstream_timeout)
            stack.push_async_callback(client.close)
            # The people's port closes last, so that probes see the drain.
            admin = _Listener(admin_app(self.core, self.token), people, 1, admin_secure)
            stack.push_async_callback(admin.stop)
            self._proxy = _Listener(
                ProxyApp(self.guard, client), agents, settings.drain_timeout, secure
            )
            stack.push_async_callback(self._proxy.stop)
            if self._source is not None and self._source.path is not None:
                stack.callback(asyncio.create_task(self._reload(self._source)).cancel)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.core.draining = True
        await self._stack.aclose()

    def abandon_calls(self) -> None:
        """Cut the drain short. Calls in flight are charged as estimates."""
        self._proxy.abandon()

    async def _reload(self, source: Source) -> None:
        applied = seen = _content(source)
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            before, seen = seen, _content(source)
            # Only once it has stood still, since a half-saved file could be one without caps.
            if seen == applied or seen != before:
                continue
            applied = seen
            try:
                if seen is not None and not seen.strip():
                    raise ConfigError(f"{source.path}: is empty")
                settings = await asyncio.to_thread(source.read, serving=True)
            except ConfigError as error:
                log.error("The config was not reloaded, and the old one stays in force. %s", error)
                continue
            fixed = {name: getattr(self._settings, name) for name in _NEED_RESTART}
            changed = [name for name, value in fixed.items() if getattr(settings, name) != value]
            self.core.configure(settings.model_copy(update=fixed))
            later = f" A change to {', '.join(changed)} needs a restart." if changed else ""
            log.info("Reloaded %s.%s", source.path, later)


def _content(source: Source) -> bytes | None:
    try:
        return source.path.read_bytes() if source.path else None
    except OSError:
        return None


def _check_exposure(settings: Settings, database: Database) -> None:
    if settings.local or settings.allow_anonymous or settings.require_key or keys.every(database):
        return
    raise ConfigError(
        f"Listening on {settings.host} would let other machines in, and there are no keys. Make "
        "one (loopguard keys create --team TEAM), or pass --require-key to start before you do, "
        "or --allow-anonymous to serve anyone."
    )
