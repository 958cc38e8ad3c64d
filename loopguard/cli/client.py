"""The admin API as commands use it: over HTTP, or straight on a ledger with no server.

`--server`, `--database` or `--config` says where. With none of them, a command goes to a server
that is running on this machine, or else to the ledger that the config names.
"""

import atexit
import functools
import inspect
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

from loopguard.cli import options
from loopguard.errors import ConfigError, DatabaseError, NotFound, NotPossible

if TYPE_CHECKING:
    from loopguard.local.running import RunningServer

T = TypeVar("T")
Params = Mapping[str, Any]
TOKEN_VARIABLE = "LOOPGUARD_ADMIN_TOKEN"
_LEDGER_VARIABLES = ("LOOPGUARD_CONFIG", "LOOPGUARD_DATABASE", "LOOPGUARD_DATABASE_URL")
_TIMEOUT_SECONDS = 120  # a report on a large ledger takes a while


class AdminClient(ABC):
    label: str  # the ledger or the server, for messages
    server: "RunningServer | None" = None  # if it runs on this machine

    def get(self, path: str, **query: Any) -> Any:
        return self.call("GET", path, query)

    def post(self, path: str, **body: Any) -> Any:
        return self.call("POST", path, body)

    def delete(self, path: str) -> Any:
        return self.call("DELETE", path, {})

    def call(self, method: str, path: str, params: Params) -> Any:
        """Return the reply's JSON, or its text for CSV. Parameters that are None are left out.

        Raises `NotFound`, `NotPossible`, `DatabaseError` or `ConfigError`.
        """
        given = {name: value for name, value in params.items() if value is not None}
        status, reply = self._send(method, path, given)
        if status >= 300:
            raise _error(status, reply, given)
        return reply

    @abstractmethod
    def _send(self, method: str, path: str, params: Params) -> tuple[int, Any]:
        """Return the status, with the reply or the error's message."""


class LedgerClient(AdminClient):
    """Calls the API's routes in this process, on a ledger that it opens."""

    def __init__(self, config: Path | None, create: bool, flags: Params) -> None:
        from loopguard.config import load
        from loopguard.store.database import Database

        self._settings = settings = load(config, **flags)
        # A mistyped path should be an error, not a new and empty ledger.
        self._database = Database(settings.database, create=create or not settings.database)
        atexit.register(self._database.close)  # or SQLite would leave its log beside the file
        self.label = self._database.label

    def _send(self, method: str, path: str, params: Params) -> tuple[int, Any]:
        from loopguard.admin import routes
        from loopguard.admin.errors import ApiError

        try:
            return 200, routes.call(self._database, self._settings, method, path, params)
        except ApiError as error:
            return error.status, str(error)


class HttpClient(AdminClient):
    """Calls a server's admin port."""

    def __init__(self, url: str, token: str, server: "RunningServer | None" = None) -> None:
        import httpx

        self.url, self.server = url, server
        self.label = server.ledger if server else url
        direct = server is not None or urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
        self._http = httpx.Client(
            base_url=url,
            headers={b"authorization": f"Bearer {token}".encode(errors="replace")},
            timeout=httpx.Timeout(_TIMEOUT_SECONDS, connect=10),
            # A transport of our own leaves HTTP_PROXY unused. The certificate of a server that
            # runs here is for its public name, so it cannot be checked against this address.
            transport=httpx.HTTPTransport(verify=server is None) if direct else None,
        )

    def accepts_token(self) -> bool:
        """Whether the server answers and takes our token. A killed one's record may be stale."""
        import httpx

        try:
            return self._http.get("/api/sessions?limit=1").status_code in (200, 503)
        except httpx.TimeoutException:
            return True  # only slow: another ledger must not be used in its place
        except httpx.HTTPError:
            return False

    def require_admin_port(self) -> None:
        """Refuse the agents' port, which would pass the admin token on to a provider."""
        import httpx

        try:
            reply = self._http.get("/s/probe/loopguard", headers={"authorization": ""})
        except httpx.HTTPError as error:
            raise DatabaseError(self._no_answer(error)) from None
        if "x-loopguard-reason" in reply.headers or b'"held_usd"' in reply.content:
            raise ConfigError(
                f"--server: {self.url} is the agents' port. Give the admin port, often 4748."
            )

    def _no_answer(self, error: Exception) -> str:
        return f"No answer from {self.url}: {str(error) or type(error).__name__}"

    def _send(self, method: str, path: str, params: Params) -> tuple[int, Any]:
        import httpx

        try:
            if method == "GET":
                reply = self._http.get(path, params=dict(params))
            else:
                reply = self._http.request(method, path, content=json.dumps(params))
            if reply.headers.get("content-type", "").startswith("text/csv"):
                return reply.status_code, reply.text
            value = reply.json()
            return reply.status_code, value if reply.is_success else value["error"]["message"]
        except httpx.HTTPError as error:
            return 503, self._no_answer(error)
        except (ValueError, LookupError, TypeError):
            return 503, f"What answers at {self.url} is not LoopGuard's admin port."


class Where(NamedTuple):
    """The options that say which LoopGuard a command is for."""

    config: options.Config = None
    database: options.Database = None
    server: options.Server = None

    def or_else(self, other: "Where") -> "Where":
        """Fill in the options that were not given from `other`."""
        return Where(
            self.config or other.config,
            self.database or other.database,
            self.server or other.server,
        )

    def connect(self, *, create: bool = False, **flags: str | None) -> AdminClient:
        """`flags` are settings for a ledger that is opened here. `create` may make one."""
        return next(self.candidates(create=create, **flags))

    def candidates(self, *, create: bool = False, **flags: str | None) -> Iterator[AdminClient]:
        """Yield each LoopGuard that the command could mean, the likeliest first."""
        if self.server:
            if self.database or self.config:
                raise ConfigError("--server: give it without --database and --config")
            yield _remote(self.server)
            return
        settings = {**flags, "database": self.database}
        if self.is_explicit:
            yield LedgerClient(self.config, create, settings)
            return
        here = Path("loopguard.toml").absolute()
        # A server that was started with this folder's config comes first, flags and all.
        servers = sorted(_running_servers(), key=lambda api: not _uses_config(api, here))
        if not (servers and _uses_config(servers[0], here)) and _names_a_ledger(here):
            yield LedgerClient(None, create, settings)
            yield from servers
        else:
            yield from servers
            yield LedgerClient(None, create, settings)

    def all_running(self) -> list[AdminClient]:
        """Return the likeliest LoopGuard, and every other server that runs on this machine."""
        first = self.connect()
        others = [] if self.is_explicit else _running_servers()
        return [first, *(api for api in others if api.label != first.label)]

    @property
    def is_explicit(self) -> bool:
        return any((*self, *map(os.environ.get, _LEDGER_VARIABLES)))

    def first_that_has(self, action: Callable[[AdminClient], T], **flags: str | None) -> T:
        """Run an action on each candidate until one has the session or the like that it names."""
        misses: list[NotFound] = []
        try:
            for client in self.candidates(create=False, **flags):
                try:
                    return action(client)
                except NotFound as miss:
                    misses.append(miss)
        except DatabaseError:
            if not misses:  # a later candidate's broken ledger must not hide what the first said
                raise
        raise misses[0]


def takes_where(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --config, --database and --server, which reach it as its first argument."""

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        command(Where(*map(given.pop, Where._fields)), **given)

    _, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(Where).parameters.values()
    with_options.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return with_options


def segment(text: str) -> str:
    """Quote a name for a URL's path. Dots too, or ".." would climb out of it."""
    return quote(text.encode(errors="replace"), safe="").replace(".", "%2E")


def server_url(given: str) -> str:
    """Tidy the value of --server, which may lack its scheme or be a link copied from the page."""
    url = given.strip() if "://" in given else f"http://{given.strip()}"
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.username or re.search(r"\s", url):
        raise ConfigError(
            "--server: is not a web address: write one like https://loopguard.example.com:4748"
        )
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"


def _remote(given: str) -> HttpClient:
    from loopguard.local import running

    url = server_url(given)
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if token and token.isprintable():
        client = HttpClient(url, token)
        client.require_admin_port()
        return client
    here = {server.admin_url: server for server in running.servers()}
    server = here.get(url.replace("//localhost", "//127.0.0.1"))
    if server is None:
        raise ConfigError(f"--server needs that server's admin token, in {TOKEN_VARIABLE}.")
    return HttpClient(server.admin_url, server.token, server)


def _running_servers() -> list[HttpClient]:
    from loopguard.local import running

    clients = (HttpClient(server.admin_url, server.token, server) for server in running.servers())
    return [client for client in clients if client.accepts_token()]


def _uses_config(api: HttpClient, config: Path) -> bool:
    return api.server is not None and api.server.config == str(config)


def _names_a_ledger(config: Path) -> bool:
    if not config.exists():
        return False
    from loopguard.config import load

    return bool(load(config).database)


def _error(status: int, message: str, params: Params) -> Exception:
    """Return the error for a status. The API names a bad field, and here that becomes its flag."""
    if status == 401:
        return ConfigError(f"The server did not accept the token in {TOKEN_VARIABLE}.")
    if status in (404, 409):
        return NotFound(message) if status == 404 else NotPossible(message)
    if status >= 500:
        return DatabaseError(message)
    for name in params:
        message = re.sub(rf"(^|; ){name}:", rf"\1--{name.replace('_', '-')}:", message)
    return ConfigError(message)
