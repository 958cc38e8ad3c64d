"""Calls that wait, in turn, for other calls' holds to be settled.

A call that fits may pass those that wait, as long as they could not have gone anyway. Once only
such calls stand in the way of the head, new ones queue behind it, so that it cannot starve.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field

WAIT_SECONDS = 25
# Other replicas' settlements are seen only by asking again.
_POLL_SECONDS = 0.1

Amounts = tuple[int, int]  # nanodollars and tokens


@dataclass
class WaitQueue:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # first come, first served
    waiting: int = 0
    shortfall: Amounts = (0, 0)  # what has to come free for the head
    passed: dict[str, Amounts] = field(default_factory=dict)  # holds in flight, by call

    def may_be_passed(self) -> bool:
        usd = sum(usd for usd, _ in self.passed.values())
        tokens = sum(tokens for _, tokens in self.passed.values())
        return usd < self.shortfall[0] or tokens < self.shortfall[1]


class WaitQueues:
    """One queue for each session or budget that is short of room. Only its head asks the ledger."""

    def __init__(self) -> None:
        self._queues: dict[str, WaitQueue] = {}
        self._freed = asyncio.Event()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def to_join(self, names: Iterable[str]) -> str | None:
        """The first of these queues that a new call may not pass."""
        waiting = (name for name in names if name in self._queues)
        return next((name for name in waiting if not self._queues[name].may_be_passed()), None)

    def passed(self, names: Iterable[str], call_id: str, hold: Amounts) -> None:
        for name in names:
            if name in self._queues:
                self._queues[name].passed[call_id] = hold

    @contextlib.asynccontextmanager
    async def turn(self, name: str, deadline: float) -> AsyncIterator[WaitQueue]:
        """Raises `TimeoutError` if the turn has not come by `deadline`, in the loop's time."""
        queue = self._queues.setdefault(name, WaitQueue())
        queue.waiting += 1
        try:
            async with asyncio.timeout_at(deadline):
                await queue.lock.acquire()
            try:
                yield queue
            finally:
                queue.lock.release()
        finally:
            queue.waiting -= 1
            if not queue.waiting:
                del self._queues[name]

    def settled(self, call_id: str) -> None:
        for queue in self._queues.values():
            queue.passed.pop(call_id, None)
            self._freed.set()

    async def until_freed(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                await self._freed.wait()
        self._freed.clear()
