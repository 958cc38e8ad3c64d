"""A running LoopGuard: the guard, the agents' port and the people's port."""

import asyncio
import contextlib
import importlib.util
import logging
import os
import secrets
import socket
import ssl
import sys
from collections.abc import Coroutine, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import urlsplit

import uvicorn

from loopguard.admin.app import admin_app
from loopguard.config import ConfigError, Settings, Source
from loopguard.config.settings import is_loopback
from loopguard.guard.guard import Guard
from loopguard.guard.observers import Observer
from loopguard.proxy import hosts, tls, trust
from loopguard.proxy.asgi import ProxyApp
from loopguard.proxy.client import Client
from loopguard.store import keys
from loopguard.store.database import Database

if TYPE_CHECKING:
    from loopguard.proxy.interceptor import Interceptor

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
        bound = socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {why}. Choose another with {flag}."
        ) from None
    # Connections inherit this. Without uvloop nothing else sets it, and replies lag by 40 ms.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound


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
        self.interceptor: Interceptor | None = None
        self._listeners: list[_Listener] = []

    async def __aenter__(self) -> Self:
        settings = self._settings
        if settings.intercept:
            _require_mitmproxy()
            leave_own_proxy(settings.intercept_port)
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
            self._client = Client(settings.upstream_timeout)
            stack.push_async_callback(self._client.close)
            # The people's port closes last, so that probes see the drain.
            admin = _Listener(admin_app(self.core, self.token, self.url), people, 1, admin_secure)
            stack.push_async_callback(admin.stop)
            outer = await stack.enter_async_context(contextlib.AsyncExitStack())
            stack.push_async_callback(self._drain)  # before the interceptor that carries the calls
            app = ProxyApp(self.guard, self._client)
            self._listeners.append(_Listener(app, agents, settings.drain_timeout, secure))
            if settings.intercept:
                await self._intercept(outer)
            if self._source is not None and self._source.path is not None:
                stack.callback(asyncio.create_task(self._reload(self._source)).cancel)
            self._stack = stack.pop_all()
        return self

    def open_origin_port(self) -> int:
        """Listen on loopback for the requests that mitmproxy has decrypted."""
        bound = _bind("127.0.0.1", 0, "--intercept")
        app = ProxyApp(hosts.ByOrigin(self.guard), self._client)
        self._listeners.append(_Listener(app, bound, self._settings.drain_timeout, None))
        return int(bound.getsockname()[1])

    async def _intercept(self, stack: contextlib.AsyncExitStack) -> None:
        from loopguard.proxy.addon import Interception
        from loopguard.proxy.interceptor import Interceptor

        addon = Interception(self.core, self.open_origin_port())
        interceptor = Interceptor(addon, self._settings.intercept_port)
        self.interceptor = await stack.enter_async_context(interceptor)

    def intercept_env(self, session_id: str = "") -> dict[str, str]:
        """Variables to lay over a child's environment, so that its calls land in this session."""
        if self.interceptor is None:
            raise RuntimeError("This server was started without `intercept`.")
        address, ca = self.interceptor.address, self.interceptor.ca
        return trust.child_env(address, session_id, ca, hosts.known_origins(self.core))

    async def _drain(self) -> None:
        await asyncio.gather(*(listener.stop() for listener in self._listeners))

    async def __aexit__(self, *_: object) -> None:
        self.core.draining = True
        await self._stack.aclose()

    def abandon_calls(self) -> None:
        """Cut the drain short. Calls in flight are charged as estimates."""
        for listener in self._listeners:
            listener.abandon()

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


def _require_mitmproxy() -> None:
    if importlib.util.find_spec("mitmproxy") is None:
        running = "{}.{}".format(*sys.version_info)
        under = f"Python 3.12 or newer (this is {running})"
        where = f"under {under}, " if sys.version_info < (3, 12) else ""
        raise ConfigError(
            f"--intercept needs mitmproxy: {where}install LoopGuard as "
            "'loopguard-proxy[intercept]' (in a clone: pip install '.[intercept]')."
        )


def leave_own_proxy(port: int) -> None:
    """In a shell that is set up for the agent, our own calls would come back to us for ever."""
    for name, value in list(os.environ.items()):
        if name.lower() in ("https_proxy", "http_proxy"):
            with contextlib.suppress(ValueError):
                proxy = urlsplit(value if "://" in value else f"//{value}")
                if proxy.port == port and is_loopback(proxy.hostname or ""):
                    del os.environ[name]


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
