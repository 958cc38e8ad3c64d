"""Reads for the admin port. They have connections and threads of their own."""

import asyncio
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import sqlalchemy as sa

from loopguard.guard.core import Core

T = TypeVar("T")
# An answer is reused for this many times as long as it took.
_REST = 20


async def read(core: Core, query: Callable[[sa.Connection], T]) -> T:
    def run() -> T:
        with core.database.read() as connection:
            return query(connection)

    return await asyncio.to_thread(run)


class Sums(Generic[T]):
    """Sums over many calls: fresh on a small ledger, and never a burden on a large one."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._kept: dict[Hashable, tuple[float, T]] = {}
        self._lock = asyncio.Lock()

    async def read(self, key: Hashable, query: Callable[[sa.Connection], T]) -> T:
        async with self._lock:
            began = time.monotonic()
            if key not in self._kept or self._kept[key][0] < began:
                value = await read(self._core, query)
                self._kept[key] = (began + (time.monotonic() - began) * _REST, value)
            return self._kept[key][1]
