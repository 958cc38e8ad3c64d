"""Tunes the garbage collector and the allocator, for a process that does nothing but serve."""

import asyncio
import ctypes
import gc
import platform

_OBJECTS_PER_COLLECTION = 20_000
_TRIM_SECONDS = 2


def calm_collector() -> None:
    """Collect less often, and never search what exists by now, such as the price list.

    Calls in flight outlive Python's default of 700 objects, and would be searched many times.
    """
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)


async def return_freed_memory() -> None:
    """Keep asking glibc to give back freed memory, which it would keep after a burst."""
    if platform.libc_ver()[0] != "glibc":
        return
    trim = ctypes.CDLL(None).malloc_trim
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(trim, 0)
