"""Reads for the admin port, which use connections and threads of their own."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa
from cachetools import LRUCache

from loopguard.errors import DatabaseError
from loopguard.store import team_view
from loopguard.store.database import Database

if TYPE_CHECKING:
    from loopguard.guard.services import Services

T = TypeVar("T")
Query = Callable[[sa.Connection], T]
_QUICK_SECONDS = 0.03
# A slower result is reused for this many times as long as it took.
_REUSE_FACTOR = 20
# After that it is served for this long more, while a thread computes the next.
_GRACE_SECONDS = 5
_MAX_RESULTS = 4_096


async def read(services: "Services", query: Query[T], team: str = "") -> T:
    """Run a query in a thread. With a team, it sees only that team's rows."""

    def run() -> T:
        with team_view.read(services.database, team) as connection:
            return query(connection)

    return await asyncio.to_thread(run)


@dataclass
class _CachedResult:
    value: Any = None
    reuse_until: float = float("-inf")
    computing: threading.Lock = field(default_factory=threading.Lock)

    def refresh(self, connection: sa.Connection, query: Query[Any]) -> None:
        # SQLite works in this thread, so a wait for a busy machine can be left out of its cost.
        clock = time.thread_time if connection.dialect.name == "sqlite" else time.monotonic
        began, clock_before = time.monotonic(), clock()
        self.value = query(connection)
        took = clock() - clock_before
        self.reuse_until = began + took * _REUSE_FACTOR if took > _QUICK_SECONDS else float("-inf")


class SlowQueryCache:
    """Keeps only the results that were slow to compute, so a small ledger is always read afresh."""

    def __init__(self, database: Database, team: str = "") -> None:
        self._database, self._team = database, team
        self._results: LRUCache[Hashable, _CachedResult] = LRUCache(_MAX_RESULTS)
        self._lock = threading.Lock()

    def get(
        self, key: Hashable, connection: sa.Connection, query: Query[T], *, stale_ok: bool = False
    ) -> T:
        """Return the query's result, or a slow one's from a moment ago.

        With `stale_ok`, one that has just expired is returned while a thread computes the next.
        """
        with self._lock:
            result = self._results.setdefault(key, _CachedResult())
        if stale_ok and time.monotonic() < result.reuse_until + _GRACE_SECONDS:
            if time.monotonic() > result.reuse_until and result.computing.acquire(blocking=False):
                threading.Thread(target=self._refresh, args=(result, query), daemon=True).start()
        else:
            with result.computing:
                if time.monotonic() > result.reuse_until:
                    result.refresh(connection, query)
        value: T = result.value
        return value

    def _refresh(self, result: _CachedResult, query: Query[Any]) -> None:
        try:
            with (
                contextlib.suppress(DatabaseError),
                team_view.read(self._database, self._team) as connection,
            ):
                result.refresh(connection, query)
        finally:
            result.computing.release()
