"""Means and centred sums of products, and when they keep enough digits to be fitted from.

As elsewhere in the engine, a matrix has a row for each variable and a column for each observation.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_app.engine import compiled
from stream_app.engine.columns import Column, Floats

# Products of lengths within this range neither overflow nor lose digits to underflow.
_LENGTHS = (1e-100, 1e100)
# A mean this many standard deviations from 0 leaves a deviation 11 digits.
_FARTHEST_MEAN = 1e5
# The kernel keeps all the deviations in the cache. Past this many, BLAS does better.
_MOST_KERNEL_CELLS = 1 << 15


class Moments(NamedTuple):
    rows: int
    means: Floats
    gram: Floats
    """The sums of products of the deviations from the means."""

    def of(self, variables: list[int]) -> "Moments":
        return Moments(self.rows, self.means[variables], self.gram[variables][:, variables])

    def safe_lengths(self) -> Floats | None:
        """Give the deviations' lengths, unless a variable is nearly constant, tiny or huge."""
        lengths: Floats = np.sqrt(self.gram.diagonal())
        least = np.abs(self.means) * (math.sqrt(self.rows) / _FARTHEST_MEAN) + _LENGTHS[0]
        return lengths if ((lengths > least) & (lengths < _LENGTHS[1])).all() else None


def moments_in_place(series: tuple[Column, ...], start: int, stop: int) -> Moments | None:
    """Give the moments of a slice of each series, if the kernel can, and no value is missing."""
    count, rows = len(series), stop - start
    if not compiled.AVAILABLE or count * rows > _MOST_KERNEL_CELLS:
        return None
    found, kernel = np.empty((count + 1, count)), compiled.kernel
    if not kernel.fill_moments(series, start, stop, found, kernel.VECTOR_BYTES):
        return None
    return None if math.isnan(sum(found[-1].tolist())) else Moments(rows, found[-1], found[:-1])


def moments_of(values: Floats) -> Moments:
    """Give the same as `moments_in_place`, to the bit, wherever that gives anything."""
    rows = values.shape[1]
    if values.size <= _MOST_KERNEL_CELLS and (
        found := moments_in_place(tuple(np.ascontiguousarray(values)), 0, rows)
    ):
        return found
    means = np.add.reduce(values, axis=1) / rows
    deviations = values - means[:, None]
    return Moments(rows, means, deviations.dot(deviations.T))


def pooled(parts: list[Moments]) -> Moments:
    """Give the moments of all the parts' rows: those within parts, plus those between them."""
    counts, means, grams = zip(*parts, strict=True)
    rows, weights, centres = sum(counts), np.array(counts, np.float64), np.array(means)
    mean = weights.dot(centres) / rows
    centres -= mean
    return Moments(rows, mean, sum(grams, (centres.T * weights).dot(centres)))
