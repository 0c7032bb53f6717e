"""The least-squares fit of a sliding window, from summaries that `row_tree` keeps current.

Where the terms are well scaled and far from collinear, the normal equations keep about 12 digits,
and the summaries can be moments. Any other fit comes from R factors, at several times the cost.
A factor is of [1, X − anchor, y − anchor], with its first row as the anchor, so a large offset
costs no digits and a constant column is exactly zero.

Either way, the fit is a function of the window's rows and row numbers alone, to the bit. Reading it
after m new rows costs O(mk² + k³ log n).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from stream_app.engine.columns import Floats, Integers, Mask
from stream_app.engine.linalg.moments import Moments, pooled
from stream_app.engine.linalg.orthogonal import ROUNDING
from stream_app.engine.linalg.row_tree import RowTree

_Read: TypeAlias = Callable[[int, int], Floats]

# The normal equations lose as many digits as the condition number of the correlations has.
_WORST_CONDITION = 1e4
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


class SlidingSolver:
    """`read(start, stop)` gives the terms and then the target, as rows, for those row numbers.

    `moments` gives their moments, where those are worth trying first.
    """

    def __init__(self, read: _Read, moments: Callable[[int, int], Moments] | None = None) -> None:
        self._moments = None if moments is None else RowTree(moments, pooled)
        self._factors = RowTree(partial(_factor_between, read), _merged)
        self._solved: tuple[int, int, Solution] | None = None

    @property
    def nbytes(self) -> int:
        return self._factors.nbytes + (0 if self._moments is None else self._moments.nbytes)

    def forget(self, numbers: Integers) -> None:
        """Note that these rows have changed."""
        self._solved = None
        self._factors.forget(numbers)
        if self._moments is not None:
            self._moments.forget(numbers)

    def moments(self, first: int, start: int, stop: int) -> Moments | None:
        """Give the moments of rows `start` to `stop - 1`, in a window that begins at `first`."""
        if self._moments is None:
            return None
        self._moments.begin_at(first)
        return self._moments.summary(start, stop)

    def solve(self, first: int, end: int) -> Solution:
        """Fit the rows numbered `first` to `end - 1`, of which there is at least one."""
        if self._solved is None or self._solved[:2] != (first, end):
            self._factors.begin_at(first)
            moments = self.moments(first, first, end)
            solution = None if moments is None else _from_moments(moments)
            solution = solution or _from_factor(self._factors.summary(first, end), end - first)
            self._solved = first, end, solution
        return self._solved[2]


def _from_moments(moments: Moments) -> Solution | None:
    """Solve the normal equations, unless they would lose digits."""
    lengths = moments.safe_lengths()
    if lengths is None or len(lengths) == 1:
        return None
    correlations = moments.gram / lengths / lengths[:, None]
    terms, target = correlations[:-1, :-1], correlations[-1, :-1]
    factor, slopes, singular = lapack.dposv(terms, target)
    norm = np.abs(terms).sum(axis=0).max()
    if singular or lapack.dpocon(factor, norm)[0] < 1 / _WORST_CONDITION:
        return None
    coefficients = slopes * (lengths[-1] / lengths[:-1])
    intercept = float(moments.means[-1] - coefficients.dot(moments.means[:-1]))
    return Solution(coefficients, intercept, min(float(slopes.dot(target)), 1.0))


def _factor_between(read: _Read, start: int, stop: int) -> _Factor:
    values = read(start, stop)
    anchor = values[:, 0].copy()
    shifted = np.empty((len(values) + 1, stop - start))
    shifted[0] = 1
    np.subtract(values, anchor[:, None], out=shifted[1:])
    return _Factor(anchor, _triangle(shifted.T))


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


def _from_factor(factor: _Factor, rows: int) -> Solution:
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
