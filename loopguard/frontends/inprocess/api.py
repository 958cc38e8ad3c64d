"""The Python surface: a guard inside the program, its sessions and their phases."""

import atexit
import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Self, TypedDict, Unpack

from loopguard.config import Source
from loopguard.errors import ConfigError, DatabaseError
from loopguard.frontends.inprocess.thread import GuardThread
from loopguard.frontends.inprocess.transport import Transport
from loopguard.sessions import views
from loopguard.spend.caps import CAP_NAMES, parse_caps
from loopguard.store import queries, records
from loopguard.store.database import Database

__all__ = ["ConfigError", "LoopGuard", "Session", "Transport", "Usage"]

_NESTED = "A {} inside a block with caps would take its calls out from under them. {}."


class CapArguments(TypedDict, total=False):
    """Numbers, or text as in the config file: "$5", "15k", "2h". `timeout` is in seconds."""

    max_usd: float | Decimal | str | None
    max_tokens: int | str | None
    max_turns: int | str | None
    timeout: float | timedelta | str | None


@dataclass(frozen=True)
class SessionUsage:
    """What a session has used. `reason` and `message` say why it ended, if it did."""

    state: str
    reason: str | None
    message: str | None
    turns: int
    usd: float
    estimated: bool
    unpriced: bool
    input_tokens: int  # cached included
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int  # reasoning included


class GuardedSession:
    """Made by `LoopGuard.session`. It can still be read after its block has ended."""

    def __init__(self, guard: "LoopGuard", name: str, caps: str) -> None:
        self.id = name
        self._ledger_id = name  # under a LoopGuard key, the first reply gives another
        self._guard = guard
        self._block = _Block(self, {"x-loopguard-session": name, "x-loopguard-caps": caps})

    def transport(self) -> Transport:
        """A transport whose calls belong to this session, whichever thread makes them."""

        def block() -> _Block:
            current = self._guard._block.get()
            if current.session is None:  # a thread may have begun a phase of its own
                return replace(self._block, headers=current.headers | self._block.headers)
            return current if current.session is self else self._block

        return Transport(self._guard._thread, block)

    def usage(self) -> SessionUsage:
        """As the ledger has it now. Calls in flight are not counted."""
        database = Database(self._guard._database)
        with contextlib.closing(database), database.read() as connection:
            found = queries.session(connection, self._ledger_id)
        view = views.session(found or records.Session(self.id, self.id, records.Caller()))
        return SessionUsage(**{each.name: view[each.name] for each in fields(SessionUsage)})


# Their public names. Inside the package, `Session` is the ledger's record and `Usage` a reply's.
Session = GuardedSession
Usage = SessionUsage


@dataclass(frozen=True)
class _Block:
    """The `with` block that a call is made in: its session, and the headers that say so."""

    session: GuardedSession | None = None
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def capped(self) -> bool:
        return any("=" in value for value in self.headers.values())  # as in "max_usd=5"

    def answered(self, ledger_id: str) -> None:
        if self.session is not None:
            self.session._ledger_id = ledger_id


class LoopGuard:
    """Guards the SDK clients that are given its transport. Make one for the whole program.

    Settings are found as `loopguard serve` finds them, and these arguments act as its flags.
    The caps apply to each session. Raises `ConfigError`.
    """

    def __init__(
        self,
        *,
        config: str | os.PathLike[str] | None = None,
        database: str | os.PathLike[str] | None = None,
        daily_usd: float | Decimal | str | None = None,
        observe: bool | None = None,
        **caps: Unpack[CapArguments],
    ) -> None:
        source = Source.find(
            None if config is None else Path(config),
            database=None if database is None else os.fspath(database),
            daily_usd=None if daily_usd is None else str(daily_usd),
            observe=observe,
            host="127.0.0.1",  # a config that a server shares must not make this caller a stranger
            **_as_text(caps),
        )
        settings = source.read(serving=True)
        try:
            with contextlib.closing(Database(settings.database)) as ledger:
                # By its full path, as the program may change folder before its first call.
                self._database = settings.database if ledger.shared else ledger.label
        except DatabaseError as error:
            raise ConfigError(str(error)) from None
        self._thread = GuardThread(settings.replacing(database=self._database))
        self._block = ContextVar("loopguard", default=_Block())  # noqa: B039 (it is never changed)
        atexit.register(self._thread.close)

    def transport(self) -> Transport:
        """For a `Client` or `AsyncClient` of httpx or httpx2."""
        return Transport(self._thread, self._block.get)

    @contextlib.contextmanager
    def session(
        self, name: str | None = None, **caps: Unpack[CapArguments]
    ) -> Iterator[GuardedSession]:
        """Count the calls in this block as one session: a new one, unless `name` was used before.

        It covers asyncio tasks begun inside it. For other threads, see `Session.transport`.
        """
        name = records.new_id() if name is None else _checked(name)
        outer = self._block.get()
        if outer.capped and outer.session is not None:
            raise ConfigError(_NESTED.format("session", "Use guard.phase() for the inner block"))
        session = GuardedSession(self, name, _as_header(caps))
        with self._within(session._block):
            yield session

    @contextlib.contextmanager
    def phase(self, name: str, **caps: Unpack[CapArguments]) -> Iterator[None]:
        """Count the calls in this block as a phase of their session, with caps of its own too."""
        block = self._block.get()
        value = f"{_checked(name)}; {_as_header(caps)}"
        if "=" in block.headers.get("x-loopguard-phase", ""):
            raise ConfigError(_NESTED.format("phase", "End the outer phase first"))
        with self._within(replace(block, headers=block.headers | {"x-loopguard-phase": value})):
            yield

    @contextlib.contextmanager
    def _within(self, block: _Block) -> Iterator[None]:
        before = self._block.get()
        self._block.set(block)
        try:
            yield
        finally:
            self._block.set(before)  # not reset(), which fails if a generator ends in another task

    def close(self) -> None:
        """Cut the calls in flight and enter them in the ledger. It is also called at exit."""
        self._thread.close()
        atexit.unregister(self._thread.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _checked(name: str) -> str:
    if not records.NAME.fullmatch(name):
        raise ConfigError(f"{name[:140]!r}: a name is 1 to 128 of A-Z a-z 0-9 . _ : -")
    return name


def _as_text(caps: CapArguments) -> dict[str, str]:
    """Spell caps as a flag would. Raises `TypeError` for a bad name, `ConfigError` for a value."""
    texts: dict[str, str] = {}
    for name, cap in caps.items():
        if name not in CAP_NAMES:  # a misspelt cap would be no cap at all
            raise TypeError(f"unexpected argument {name!r}: the caps are {', '.join(CAP_NAMES)}")
        value = cap.total_seconds() if isinstance(cap, timedelta) else cap
        if value is not None:
            number = isinstance(value, float | Decimal)
            texts[name] = f"{Decimal(str(value)):f}" if number else " ".join(str(value).split())
            try:
                parse_caps(f"{name}={texts[name]}")
            except ValueError as error:
                raise ConfigError(f"{name}: {error}") from None
    return texts


def _as_header(caps: CapArguments) -> str:
    return "; ".join(f"{name}={text}" for name, text in _as_text(caps).items())
