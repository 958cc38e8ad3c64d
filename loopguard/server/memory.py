"""How a process that does nothing but serve treats its memory."""

import asyncio
import ctypes
import gc
import platform

_OBJECTS_PER_COLLECTION = 20_000
_TRIM_SECONDS = 2


def calm_collector() -> None:
    """Call once started. What exists by then, such as the price list, is never garbage.

    Calls in flight outlive Python's default of 700 objects, and would be searched many times.
    """
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)


async def return_freed_memory() -> None:
    """glibc keeps what a burst of large requests took, unless it is asked to give it back."""
    if platform.libc_ver()[0] != "glibc":
        return
    trim = ctypes.CDLL(None).malloc_trim
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(trim, 0)
