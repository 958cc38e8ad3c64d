"""One limit on the memory that all request bodies take together.

Three rules keep requests moving:
- Large bodies may fill only three quarters of the allowance, so ordinary ones pass them.
- A request that holds nothing waits until its whole size fits.
- A request that holds some memory and needs more, as when it is decompressed, may go over the
  limit. Only one does so at a time, and it waits for nobody, so there is no deadlock. As soon as
  it fits again it is counted with the rest, and another may go over.
"""

import asyncio

from loopguard.guard.responses import Refusal

MIB = 2**20
LARGE_BODY_BYTES = 4 * MIB
_LARGE_SHARE = 0.75
_WAIT_SECONDS = 300


class MemoryAllowance:
    """Counts the bytes that each holder, which is any hashable object, has reserved."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._sizes: dict[object, int] = {}
        self._used = 0  # the sum of `_sizes`
        self._over_limit: object | None = None  # the one holder that is not counted
        self._over_limit_size = 0
        self._freed = asyncio.Event()
        # Decoding takes several times a body's size, so large ones are decoded one at a time.
        self.decoding = asyncio.Lock()

    async def reserve(self, holder: object, size: int) -> None:
        """Wait until `holder` may hold `size` bytes in all. Raises `Refusal` after five minutes."""
        if self._try_to_reserve(holder, size):
            return
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                while not self._try_to_reserve(holder, size):
                    await self._freed.wait()
        except TimeoutError:
            text = f"Other requests have filled request_memory_mib for {_WAIT_SECONDS} s."
            raise Refusal(503, "busy", f"{text} Try again.") from None

    def shrink(self, holder: object, size: int) -> None:
        """Give back all that `holder` has reserved beyond `size`."""
        if holder is self._over_limit:
            self._over_limit_size = min(self._over_limit_size, size)
        elif size < self._sizes.get(holder, 0):
            self._record(holder, size)
        else:
            return
        self._count_again_if_it_fits()
        self._wake_waiters()

    def _count_again_if_it_fits(self) -> None:
        holder, size = self._over_limit, self._over_limit_size
        if holder is not None and (size == 0 or self._fits(holder, size)):
            self._over_limit = None
            self._record(holder, size)

    def _try_to_reserve(self, holder: object, size: int) -> bool:
        if holder is self._over_limit:
            self._over_limit_size = max(self._over_limit_size, size)
            return True
        if size <= self._sizes.get(holder, 0):
            return True
        if self._fits(holder, size):
            self._record(holder, size)
            return True
        if holder in self._sizes and self._over_limit is None:
            self._over_limit, self._over_limit_size = holder, size
            self._record(holder, 0)
            self._wake_waiters()
            return True
        return False

    def _fits(self, holder: object, size: int) -> bool:
        ceiling = self.limit * _LARGE_SHARE if size > LARGE_BODY_BYTES else self.limit
        return self._used - self._sizes.get(holder, 0) + size <= ceiling

    def _record(self, holder: object, size: int) -> None:
        self._used += size - self._sizes.pop(holder, 0)
        if size:
            self._sizes[holder] = size

    def _wake_waiters(self) -> None:
        self._freed.set()  # they try again in the order in which they came
        self._freed.clear()
