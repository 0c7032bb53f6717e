"""Sums for a stack of series and their ramps, in single precision, with a bound on the rounding.

A series has a ramp between each two neighbouring knots. The kernel never writes the ramps out, and
finds the knots with no sort. NumPy does both.
"""

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from stream_app.engine import compiled
from stream_app.engine.columns import Floats, Integers
from stream_app.engine.linalg.sums import Matrix

Singles: TypeAlias = NDArray[np.float32]

EPSILON = float(np.finfo(np.float32).eps)
# No sum is of more values at once than these, here or in the kernel: for ramps, and for lines.
_RUN, _LINE_RUN = 512, 2048
RAMP_ROUNDING, LINE_ROUNDING = (_RUN + 24) * EPSILON / 2, (_LINE_RUN + 24) * EPSILON / 2
"""The most that `ramp_sums` and `line_sums` err by, as a share of their summands' sizes."""
_SAMPLED = 15
_PROBE_STEP = 8
_CACHE_LINE_BYTES = 64
_EXPANDED_SERIES = 32


def products_rounding(rows: int, probes: int) -> float:
    """Bound the error of ‖t‖² − ‖Wt‖² from `ramp_products` with orthonormal W, over ‖t‖²."""
    each = RAMP_ROUNDING + (2 * rows // _RUN + probes) * EPSILON / 2
    return each * (2.2 * math.sqrt(probes) + 2)


def narrowed(matrix: Matrix, ranks: Integers) -> tuple[Singles, Floats, Floats]:
    """Give each column as a row less a centre, the centres, and its own values at these ranks.

    Those are NaN for a column that has a missing value, or is too large for single precision.
    """
    series = _as_rows(matrix)
    sample = np.sort(series[:, :: max(1, len(matrix) // _SAMPLED)], axis=1)
    centres = sample[:, sample.shape[1] // 2].copy()
    singles, found = np.empty(series.shape, np.float32), np.empty((len(series), len(ranks)))
    if compiled.AVAILABLE:
        kernel, wanted = compiled.kernel, ranks.astype(np.int32)
        kernel.fill_ranked(series, centres, wanted, singles, found, kernel.VECTOR_BYTES)
    else:
        np.subtract(series, centres[:, None], out=singles)
        found[:] = np.sort(series, axis=1)[:, ranks]
        found[~np.isfinite(singles).all(axis=1)] = np.nan
    return singles, centres, found


def line_sums(singles: Singles, probes: Singles) -> Floats:
    """Give `probes @ singles.T`."""
    sums = np.zeros((len(probes), len(singles)))
    for run in _runs(singles.shape[1], _LINE_RUN):
        sums += probes[:, run] @ singles[:, run].T
    return sums


def ramp_sums(singles: Singles, knots: Singles, probe: Singles, weights: Singles) -> Floats:
    """Give the probe's product with each ramp and the series, and the weights' with its square."""
    sums = np.zeros((len(singles), knots.shape[1] + 1))
    if compiled.AVAILABLE:
        kernel = compiled.kernel
        kernel.add_ramp_sums(singles, knots, probe, weights, sums, kernel.VECTOR_BYTES)
        return sums
    for some, run, terms in _expanded(singles, knots):
        sums[some, :-2] += terms @ probe[run]
        sums[some, -2] += singles[some, run] @ probe[run]
        sums[some, -1] += np.square(singles[some, run]) @ weights[run]
    return sums


def by_rows(probes: Floats) -> Singles:
    """Lay probes out for `ramp_products`: a row's lie together, aligned, and zeros follow them."""
    rows, width = probes.shape[1], -(-len(probes) // _PROBE_STEP) * _PROBE_STEP
    space = np.zeros(rows * width + _CACHE_LINE_BYTES, np.float32)
    start = -space.ctypes.data % _CACHE_LINE_BYTES // space.itemsize
    laid = space[start : start + rows * width].reshape(rows, width)
    laid[:, : len(probes)] = probes.T
    return laid


def ramp_products(
    singles: Singles, knots: Singles, probes: Singles, weights: Singles
) -> tuple[Singles, Floats]:
    """With T a series' ramps, give `T @ probes` and `T * weights @ T.T` for each series."""
    shape = len(knots), knots.shape[1] - 1
    products, grams = np.zeros((*shape, probes.shape[1]), np.float32), np.zeros((*shape, shape[1]))
    if compiled.AVAILABLE:
        kernel = compiled.kernel
        given = singles, knots, probes, weights
        kernel.fill_ramp_products(*given, products, grams, kernel.VECTOR_BYTES)
        return products, grams
    for some, run, terms in _expanded(singles, knots):
        products[some] += (terms.reshape(-1, terms.shape[2]) @ probes[run]).reshape(
            *terms.shape[:2], -1
        )
        grams[some] += terms * weights[run] @ terms.mT
    return products, grams


def _as_rows(matrix: Matrix) -> Floats:
    if matrix.dtype == np.float64 and matrix.strides[0] == 8 and matrix.flags.aligned:
        return matrix.T
    series = np.empty(matrix.shape[::-1])
    for run in _runs(len(matrix)):  # A whole transposition would miss the cache at each value.
        series[:, run] = matrix[run].T
    return series


def _runs(rows: int, length: int = _RUN) -> Iterator[slice]:
    return (slice(top, top + length) for top in range(0, rows, length))


def _expanded(singles: Singles, knots: Singles) -> Iterator[tuple[slice, slice, Singles]]:
    for first in range(0, len(singles), _EXPANDED_SERIES):
        some = slice(first, first + _EXPANDED_SERIES)
        for run in _runs(singles.shape[1]):
            yield (
                some,
                run,
                np.diff(np.minimum(singles[some, None, run], knots[some, :, None]), axis=1),
            )
