"""The collector's and the allocator's settings, for a process that works in large batches."""

import asyncio
import ctypes
import gc
import platform

from stream_app.wire.limits import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_TRIM_SECONDS = 10
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune_memory() -> None:
    # A batch makes many short-lived objects and next to no cycles.
    gc.freeze()
    gc.set_threshold(100_000)
    if libc := _GLIBC:
        # Otherwise each copy of a large message is on fresh pages, and faults on every one.
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * MIB)
        # Otherwise what one job's thread has freed is of no use to the next.
        libc.mallopt(_M_ARENA_MAX, 1)

        def give_back(phase: str, info: dict[str, int]) -> None:
            """A full collection follows when models are dropped, which leaves holes in the heap."""
            if (phase, info["generation"]) == ("stop", 2):
                libc.malloc_trim(0)

        gc.callbacks.append(give_back)


async def keep_trimming() -> None:
    """Give back the holes that batches leave between models."""
    while _GLIBC:
        await asyncio.sleep(_TRIM_SECONDS)
        _GLIBC.malloc_trim(0)
