"""A running LoopGuard: the guard, the agents' port and the admin port."""

import asyncio
import contextlib
import importlib.util
import os
import secrets
import sys
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import urlsplit

from starlette.types import ASGIApp

from loopguard.admin.access import AccessTokens
from loopguard.admin.app import admin_app
from loopguard.config import Settings, Source
from loopguard.config.settings import is_loopback
from loopguard.errors import ConfigError
from loopguard.frontends import origins, tls
from loopguard.frontends.asgi import ProxyApp
from loopguard.frontends.intercept import trust
from loopguard.frontends.upstream_client import AiohttpClient
from loopguard.guard.guard import Guard
from loopguard.server.listener import Listener, bind, url_of
from loopguard.server.reloading import follow
from loopguard.sinks import notify
from loopguard.store import keys
from loopguard.store.database import Database

if TYPE_CHECKING:
    from loopguard.frontends.intercept.master import Interceptor

T = TypeVar("T")

TOKEN_VARIABLE = "LOOPGUARD_ADMIN_TOKEN"
_METRICS_TOKEN_VARIABLE = "LOOPGUARD_METRICS_TOKEN"


def run(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, on uvloop where there is one."""
    try:
        import uvloop
    except ImportError:  # there is none for Windows
        return asyncio.run(main)
    return uvloop.run(main)


class Server:
    """Use with `async with`, which drains calls in flight at the end.

    With a `source`, edits to its file apply while it runs.
    """

    def __init__(self, settings: Settings, source: Source | None = None) -> None:
        self._settings, self._source = settings, source
        self.config_path = source.path.absolute() if source and source.path else None
        given = os.environ.get(TOKEN_VARIABLE, "").strip()
        self.token = given or secrets.token_urlsafe(24)
        self.token_is_given = bool(given)
        # For commands on this machine. Unlike the admin token, it is worthless after we exit.
        self.local_token = secrets.token_urlsafe(24)
        self.interceptor: Interceptor | None = None
        self._listeners: list[Listener] = []

    async def __aenter__(self) -> Self:
        """Start each part, to be stopped in reverse. Raises `ConfigError` or `DatabaseError`."""
        settings = self._settings
        notify.check_urls(settings.alerts.notify)
        if settings.intercept:
            _require_mitmproxy()
            leave_own_proxy(settings.intercept_port)
        async with contextlib.AsyncExitStack() as stack:
            admin_host = settings.admin_host or settings.host
            agent_socket = stack.enter_context(bind(settings.host, settings.port, "--port"))
            admin_socket = stack.enter_context(
                bind(admin_host, settings.admin_port, "--admin-port")
            )
            agent_tls = tls.server_context(settings.tls_cert, settings.tls_key)
            # On loopback it would protect nothing, and the browser would warn of the certificate.
            admin_tls = None if settings.admin_local else agent_tls
            self.url = url_of(agent_socket, agent_tls)
            self.admin_url = url_of(admin_socket, admin_tls)
            await self._start_guard(stack)

            # The admin port closes after the drain, so that probes see it.
            stack.push_async_callback(Listener(self._admin_app(), admin_socket, 1, admin_tls).stop)
            # The interceptor starts last, but must outlast the drain of the calls that it carries.
            after_drain = await stack.enter_async_context(contextlib.AsyncExitStack())
            stack.push_async_callback(self._drain)
            app = ProxyApp(self.guard, self._client)
            self._listeners.append(Listener(app, agent_socket, settings.drain_timeout, agent_tls))
            if settings.intercept:
                await self._intercept(after_drain)
            if self._source is not None:
                stack.callback(asyncio.create_task(follow(self._source, self.services)).cancel)
            self._stack = stack.pop_all()
        return self

    async def _start_guard(self, stack: contextlib.AsyncExitStack) -> None:
        database = Database(self._settings.database)
        _check_exposure(self._settings, database)
        self.guard = Guard(self._settings, database)
        self.services = self.guard.services
        self.services.admin_url = self.admin_url
        stack.push_async_callback(self.guard.close)
        await self.guard.start()
        self._client = AiohttpClient(self._settings.upstream_timeout)
        stack.push_async_callback(self._client.close)

    def _admin_app(self) -> ASGIApp:
        metrics_token = os.environ.get(_METRICS_TOKEN_VARIABLE, "").strip()
        tokens = AccessTokens(self.token, self.local_token, metrics_token)
        return admin_app(self.services, tokens, self.url)

    def open_origin_port(self) -> int:
        """Listen on loopback for the requests that mitmproxy has decrypted."""
        bound = bind("127.0.0.1", 0, "--intercept")
        app = ProxyApp(origins.ByOrigin(self.guard), self._client)
        self._listeners.append(Listener(app, bound, self._settings.drain_timeout, None))
        return int(bound.getsockname()[1])

    async def _intercept(self, stack: contextlib.AsyncExitStack) -> None:
        from loopguard.frontends.intercept.addon import Interception
        from loopguard.frontends.intercept.master import Interceptor

        addon = Interception(self.services, self.open_origin_port())
        interceptor = Interceptor(addon, self._settings.intercept_port)
        self.interceptor = await stack.enter_async_context(interceptor)

    def intercept_env(self, session_id: str = "") -> dict[str, str]:
        """Variables to lay over a child's environment, so that its calls land in this session."""
        if self.interceptor is None:
            raise RuntimeError("This server was started without `intercept`.")
        address, ca = self.interceptor.address, self.interceptor.ca
        return trust.child_env(address, session_id, ca, origins.known_origins(self.services))

    async def _drain(self) -> None:
        await asyncio.gather(*(listener.stop() for listener in self._listeners))

    async def __aexit__(self, *_: object) -> None:
        self.services.draining = True
        await self._stack.aclose()

    def abandon_calls(self) -> None:
        """Cut the drain short. Calls in flight are charged as estimates."""
        for listener in self._listeners:
            listener.abandon()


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
    """Unset each proxy variable that names this port, or our own calls would come back to us."""
    for name, value in list(os.environ.items()):
        if name.lower() in ("https_proxy", "http_proxy", "all_proxy"):
            with contextlib.suppress(ValueError):
                proxy = urlsplit(value if "://" in value else f"//{value}")
                if proxy.port == port and is_loopback(proxy.hostname or ""):
                    del os.environ[name]


def _check_exposure(settings: Settings, database: Database) -> None:
    """Raise `ConfigError` if the agents' port is open to other machines, and no key exists."""
    if settings.local or settings.allow_anonymous or settings.require_key or keys.every(database):
        return
    raise ConfigError(
        f"Listening on {settings.host} would let other machines in, and there are no keys. Make "
        "one (loopguard keys create --team TEAM), or pass --require-key to start before you do, "
        "or --allow-anonymous to serve anyone."
    )
