"""Reads for the admin port. They have connections and threads of their own."""

import asyncio
import math
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import sqlalchemy as sa

from loopguard.guard.services import Services

T = TypeVar("T")
# An answer that was not quick is reused for this many times as long as it took.
_REUSE_FACTOR = 20
_QUICK_SECONDS = 0.03
_HURRIED_SECONDS = 0.05
_RECENT_SECONDS = 10


async def read(services: Services, query: Callable[[sa.Connection], T]) -> T:
    def run() -> T:
        with services.database.read() as connection:
            return query(connection)

    return await asyncio.to_thread(run)


class Sums(Generic[T]):
    """Sums over many calls: fresh on a small ledger, and never a burden on a large one."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._kept: dict[Hashable, tuple[float, T]] = {}  # each with when it goes stale
        self._working: dict[Hashable, asyncio.Task[None]] = {}

    async def read(
        self, key: Hashable, query: Callable[[sa.Connection], T], *, hurried: bool = False
    ) -> T:
        """`hurried`: take the last answer, if it is a recent one, rather than wait long."""
        stale_for = time.monotonic() - self._kept[key][0] if key in self._kept else math.inf
        if stale_for > 0:
            work = self._working.get(key)
            if work is None or work.done():
                work = self._working[key] = asyncio.create_task(self._work_out(key, query))
                # Fetch its error, or asyncio logs it when a hurried reader has left.
                work.add_done_callback(lambda done: done.cancelled() or done.exception())
            patience = _HURRIED_SECONDS if hurried and stale_for < _RECENT_SECONDS else None
            finished, _ = await asyncio.wait([work], timeout=patience)
            if finished:
                work.result()  # raises if the query did
        return self._kept[key][1]

    async def _work_out(self, key: Hashable, query: Callable[[sa.Connection], T]) -> None:
        began = time.monotonic()
        value = await read(self._services, query)
        took = time.monotonic() - began
        self._kept[key] = (began + (took * _REUSE_FACTOR if took > _QUICK_SECONDS else 0), value)
