"""The least-squares fit of a sliding window, kept current without ever subtracting a row.

Rows are cut into leaves at fixed row numbers. Each leaf, and each aligned run of 2, 4, 8, ...
leaves, is summed up by the R factor of its rows, and the window's factor merges O(log n) of those.
New, corrected and departed rows touch only their own leaves and those leaves' ancestors.

Invariants:

- The fit is a function of the window's rows and row numbers alone, to the bit. So a row that has
  left leaves no trace, however large it was, and a restored window needs no stored fit.
- A factor is of [1, X − anchor, y − anchor], with its first row as the anchor, so a large offset
  costs no digits and a constant column is exactly zero.

Reading the fit after m new rows costs O(mk² + k³ log n).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from stream_app.engine.columns import Floats, Integers, Mask
from stream_app.engine.orthogonal import ROUNDING

_LEAF_ROWS = 512
# LAPACK works on panels of columns only if it is given this much room for each column.
_PANEL_WIDTH = 32
_COLLINEAR = 1e-9


@dataclass(frozen=True)
class Solution:
    coefficients: Floats
    """Zero for a term that is constant in the window, or collinear with earlier ones."""
    intercept: float
    r_squared: float


@dataclass(frozen=True)
class _Factor:
    anchor: Floats
    r: Floats


class SlidingFit:
    """`read(start, stop)` gives the terms and then the target, as rows, for those row numbers."""

    def __init__(self, read: Callable[[int, int], Floats]) -> None:
        self._read = read
        self._factors: dict[tuple[int, int], _Factor] = {}
        self._first = self._end = 0
        self._solution: Solution | None = None

    def forget(self, numbers: Integers) -> None:
        """Note that these rows have changed."""
        self._solution = None
        if (fitted := numbers[numbers < self._end]).size:
            self._drop_leaves(np.unique(fitted // _LEAF_ROWS).tolist())

    def solve(self, first: int, end: int) -> Solution:
        """Fit the rows numbered `first` to `end - 1`, of which there is at least one."""
        if self._solution is None or (first, end) != (self._first, self._end):
            left = range(self._first // _LEAF_ROWS, _leaves_before(min(first, self._end)))
            self._drop_leaves(list(left))
            self._first, self._end = first, end
            self._solution = _solved(_merged(list(self._cover(first, end))), end - first)
        return self._solution

    def _drop_leaves(self, leaves: list[int]) -> None:
        for leaf in leaves:
            # A node is stored only after its children, so the first gap ends the ancestors.
            size = 1
            while self._factors.pop((leaf - leaf % size, size), None) is not None:
                size *= 2

    def _cover(self, first: int, end: int) -> Iterator[_Factor]:
        """Cover the rows with a part of a leaf at each end, and the largest nodes between."""
        leaf, last = _leaves_before(first), end // _LEAF_ROWS
        if leaf > last:
            yield self._factor_rows(first, end)
            return
        if first < leaf * _LEAF_ROWS:
            yield self._factor_rows(first, leaf * _LEAF_ROWS)
        while leaf < last:
            size = 1
            while leaf % (2 * size) == 0 and leaf + 2 * size <= last:
                size *= 2
            yield self._node(leaf, size)
            leaf += size
        if last * _LEAF_ROWS < end:
            yield self._factor_rows(last * _LEAF_ROWS, end)

    def _node(self, leaf: int, size: int) -> _Factor:
        if (leaf, size) not in self._factors:
            half = size // 2
            self._factors[leaf, size] = (
                _merged([self._node(leaf, half), self._node(leaf + half, half)])
                if half
                else self._factor_rows(leaf * _LEAF_ROWS, (leaf + 1) * _LEAF_ROWS)
            )
        return self._factors[leaf, size]

    def _factor_rows(self, start: int, stop: int) -> _Factor:
        values = self._read(start, stop)
        anchor = values[:, 0].copy()
        shifted = np.empty((len(values) + 1, stop - start))
        shifted[0] = 1
        np.subtract(values, anchor[:, None], out=shifted[1:])
        return _Factor(anchor, _triangle(shifted.T))


def _leaves_before(number: int) -> int:
    """Count the leaves that begin before this row number."""
    return -(-number // _LEAF_ROWS)


def _triangle(matrix: Floats) -> Floats:
    """Give the R factor. The matrix may be overwritten."""
    size = min(matrix.shape)
    packed = lapack.dgeqrf(matrix, lwork=_PANEL_WIDTH * matrix.shape[1], overwrite_a=True)[0]
    return np.where(_below_diagonal(size, matrix.shape[1]), 0.0, packed[:size])


@lru_cache(maxsize=16)
def _below_diagonal(rows: int, columns: int) -> Mask:
    return np.tri(rows, columns, -1, dtype=bool)


def _merged(factors: list[_Factor]) -> _Factor:
    anchor = factors[0].anchor
    stacked = np.concatenate([factor.r for factor in factors])
    top = 0
    for factor in factors:
        # Moving the anchor adds a multiple of the constant column, which only the top row holds.
        stacked[top, 1:] += stacked[top, 0] * (factor.anchor - anchor)
        top += len(factor.r)
    return _Factor(anchor, _triangle(stacked))


def _solved(factor: _Factor, rows: int) -> Solution:
    size = len(factor.anchor)
    means = factor.anchor + factor.r[0, 1:] / factor.r[0, 0]
    centred = np.zeros((size, size))
    centred[: len(factor.r) - 1] = factor.r[1:, 1:]
    lengths = np.hypot.reduce(centred, axis=0, initial=0.0)
    varies = lengths > ROUNDING * np.abs(means) * np.sqrt(rows)
    coefficients = np.zeros(size - 1)
    if not varies[-1]:
        return Solution(coefficients, float(means[-1]), 0.0)
    kept = np.flatnonzero(varies)
    r = _triangle(centred[:, kept] / lengths[kept])
    while (collinear := np.flatnonzero(np.abs(r.diagonal()[:-1]) < _COLLINEAR)).size:
        kept = np.delete(kept, collinear[0])
        r = _triangle(np.delete(r, collinear[0], axis=1))
    terms = kept[:-1]
    coefficients[terms] = np.linalg.solve(r[:-1, :-1], r[:-1, -1]) * lengths[-1] / lengths[terms]
    intercept = float(means[-1] - coefficients @ means[:-1])
    return Solution(coefficients, intercept, min(float(r[:-1, -1] @ r[:-1, -1]), 1.0))
