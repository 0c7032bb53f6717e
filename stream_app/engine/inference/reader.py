"""Reads a proposal's runs of candidates, and on several threads reads ahead.

Judging a run is serial Python, and takes about as long as reading it. So helper threads read the
next run meanwhile, in the kernel, which frees the GIL. They change nothing but their own sums, and
an acceptance only wastes their work.

The threads are borrowed from BLAS: there are as many as it may use, and it keeps to one until they
are given back, because its idle threads would spin on the same cores. None outlives the proposal.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from stream_app.engine.linalg.sums import Matrix, lies_by_columns, suits_kernel, sums_of

Ends: TypeAlias = Callable[[Matrix], bool]

# Handing a piece to a thread costs about as much as reading a tenth of it.
_PIECE_BYTES = 1 << 23
_PIECE_COLUMNS = 128
# A smaller block is over before a thread repays its start.
_LEAST_SHARED_BYTES = 1 << 26
# The serial part is the limit well before this.
_MOST_THREADS = 4

# BLAS's limit is one for the whole process, so one reader at a time may change it.
_borrowing = Lock()


def sums_until(matrix: Matrix, probes: Matrix, ends: Ends | None = None) -> Matrix:
    """Give `sums_of`. Where that saves time, stop after a piece whose sums `ends` is true of."""
    if ends is None or not (lies_by_columns(matrix) and suits_kernel(probes, matrix)):
        return sums_of(probes, matrix)
    pieces, width = [], max(_PIECE_COLUMNS, _PIECE_BYTES // (matrix.itemsize * len(matrix)))
    for first in range(0, matrix.shape[1], width):
        pieces.append(sums_of(probes, matrix[:, first : first + width]))
        if ends(pieces[-1]):
            break
    return np.hstack(pieces)


class _Sums:
    """A run's sums, under way. Its pieces follow the memory order, so each is read in long runs."""

    def __init__(self, pool: Executor, probes: Matrix, matrix: Matrix, run: slice) -> None:
        self.probes, self.run = probes, run
        block = matrix[:, run]
        self._by_columns = lies_by_columns(matrix)
        length = block.shape[self._by_columns]
        count = max(1, min(length, round(block.nbytes / _PIECE_BYTES)))
        cuts = (slice(length * n // count, length * (n + 1) // count) for n in range(count))
        self._pieces = [
            (probes, block[:, cut]) if self._by_columns else (probes[:, cut], block[cut])
            for cut in cuts
        ]
        self._futures = [pool.submit(sums_of, *piece) for piece in self._pieces]

    def finish(self) -> Matrix:
        """Helpers take the pieces from the first on, and this thread those that they have not."""
        backwards = zip(reversed(self._futures), reversed(self._pieces), strict=True)
        parts = [sums_of(*piece) if each.cancel() else each.result() for each, piece in backwards]
        return np.hstack(parts[::-1]) if self._by_columns else np.add.reduce(parts)

    def cancel(self) -> None:
        for future in self._futures:
            future.cancel()


class Reader:
    """Gives `sums_of` for runs of a matrix's columns. Close it to end its threads."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._ahead: _Sums | None = None
        self._borrowed = ExitStack()
        large = matrix.nbytes >= _LEAST_SHARED_BYTES
        self._pool = self._borrowed.enter_context(_helpers()) if large else None

    def sums(
        self, run: slice, following: slice, probes: Matrix, ends: Ends | None = None
    ) -> Matrix:
        """Read `run`, and expect to be asked for `following` with the same probes.

        It may stop after a piece whose sums `ends` is true of.
        """
        if self._pool is not None and not suits_kernel(probes, self._matrix):
            self.close()
        if self._pool is None:
            return sums_until(self._matrix[:, run], probes, ends)
        reading = self._ahead
        if reading is not None and (reading.probes is not probes or reading.run != run):
            reading.cancel()
            reading = None
        try:
            reading = reading or _Sums(self._pool, probes, self._matrix, run)
            self._ahead = _Sums(self._pool, probes, self._matrix, following)
        except RuntimeError:  # No thread can start, or the main one has ended.
            self.close()
            return sums_of(probes, self._matrix[:, run])
        return reading.finish()

    def close(self) -> None:
        self._pool = self._ahead = None
        self._borrowed.close()


@contextmanager
def _helpers() -> Iterator[Executor | None]:
    """Borrow BLAS's other threads, if it has any and no other reader has them."""
    with ExitStack() as undo:
        pool = None
        if _borrowing.acquire(blocking=False):
            undo.callback(_borrowing.release)
            threads = min((each.num_threads or 1 for each in _blas().lib_controllers), default=1)
            if threads > 1:
                undo.enter_context(_blas().limit(limits=1))
                pool = ThreadPoolExecutor(min(threads, _MOST_THREADS) - 1, "stream-app-reader")
                undo.callback(pool.shutdown, cancel_futures=True)
        yield pool


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
