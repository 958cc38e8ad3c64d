"""Calls that wait, in turn, for other calls' holds to be settled."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field

WAIT_SECONDS = 25
# Other replicas' settlements are seen only by asking again.
_POLL_SECONDS = 0.1


@dataclass
class _Line:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # fair: first come, first served
    waiting: int = 0


class WaitQueues:
    """One line for each session or budget that is short of room. Only its head asks the ledger."""

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}
        self._freed = asyncio.Event()

    def busy(self, names: Iterable[str]) -> str | None:
        return next((name for name in names if name in self._lines), None) if self._lines else None

    @contextlib.asynccontextmanager
    async def turn(self, name: str, deadline: float) -> AsyncIterator[None]:
        """Raises `TimeoutError` if the turn has not come by `deadline`, in the loop's time."""
        line = self._lines.setdefault(name, _Line())
        line.waiting += 1
        try:
            async with asyncio.timeout_at(deadline):
                await line.lock.acquire()
            try:
                yield
            finally:
                line.lock.release()
        finally:
            line.waiting -= 1
            if not line.waiting:
                del self._lines[name]

    def freed(self) -> None:
        if self._lines:
            self._freed.set()

    async def until_freed(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                await self._freed.wait()
        self._freed.clear()
