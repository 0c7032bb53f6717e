"""Measuring the memory that a piece of code takes."""

import tracemalloc
from contextlib import contextmanager

from stream_app.wire.limits import MIB


@contextmanager
def within(mebibytes):
    """Fail if Python and NumPy, in any thread, ever hold more than this beyond what they had."""
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < mebibytes * MIB, f"it took {peak / MIB:.0f} MiB"
