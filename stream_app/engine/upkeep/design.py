"""Some of the window's rows as a matrix, and a quick least-squares fit of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from stream_app.engine.columns import Floats, Integers, Mask, missing
from stream_app.engine.features import Feature
from stream_app.engine.model import Model
from stream_app.engine.orthogonal import ROUNDING

# Keeps the equations solvable where terms are constant or collinear.
_RIDGE = 1e-10
_TINY = 1e-300
_LARGEST_UNIT = 1e280
_FEWEST_GLITCHES = 5
_GLITCH_SHARE = 0.01
_GLITCH_RANGES = 4
# No value can be a glitch unless some value lies this many standard deviations from the mean.
_SUSPECT_DEVIATIONS = 5


@dataclass(frozen=True)
class Design:
    values: Floats
    """One row for each term, and a last one for the target."""
    terms: dict[str, slice]
    """Each feature's rows of `values`."""

    @classmethod
    def read(cls, model: Model, features: Sequence[Feature], positions: Integers) -> "Design":
        """Read the window's rows at these positions, of which there is at least one."""
        part = slice(int(positions.min()), int(positions.max()) + 1)
        terms, start = {}, 0
        for feature in features:
            terms[feature.name] = slice(start, start := start + len(feature.fills))
        values = model.terms_and_target(features, part)
        if not np.array_equal(positions, np.arange(part.start, part.stop)):
            values = values[:, positions - part.start]
        return cls(values, terms)

    @property
    def rows(self) -> int:
        return len(self.values[-1])

    def without_glitches(self) -> "Design":
        kept = ordinary(self.values)
        return self if kept.all() else Design(self.values[:, kept], self.terms)


def ordinary(values: Floats) -> Mask:
    """Mark the columns that hold no glitch.

    A glitch is one of the 1% (or 5) most extreme values of its row, and lies over four times the
    range of the others beyond them. Where the others are all equal, as in a rare flag, none is.
    """
    count = values.shape[1]
    kept = np.ones(count, dtype=bool)
    few = max(_FEWEST_GLITCHES, int(_GLITCH_SHARE * count))
    if count <= 4 * few:
        return kept
    centred = values - values.mean(axis=1, keepdims=True)
    farthest = np.maximum(centred.max(axis=1), -centred.min(axis=1))
    deviations = np.sqrt(np.vecdot(centred, centred) / count)
    limit = min(_SUSPECT_DEVIATIONS, np.sqrt(count / few) / 2)
    for row in values[farthest > limit * deviations]:
        low, high = np.partition(row, (few, -few - 1))[[few, -few - 1]]
        if high > low:
            reach = _GLITCH_RANGES * (high - low)
            kept &= (row >= low - reach) & (row <= high + reach)
    return kept


def in_time_order(model: Model, positions: Integers) -> Integers:
    order = model.time_order(positions)
    return positions if order is None else positions[order]


def carried_end(model: Model, names: Iterable[str], start: int) -> int:
    """Give the number after the last row, from number `start` on, that has any of the features.

    The rows beyond it have a label, and may still be waiting for their features.
    """
    window = model.window
    end = start = max(start, window.first)
    for name in names:
        if end == window.end or not missing(model.values(name, slice(-1, None)))[0]:
            return window.end
        present = np.flatnonzero(~missing(model.values(name, slice(start - window.first, None))))
        end = max(end, start + int(present.max(initial=-1)) + 1)
    return end


class Regression:
    """The fit of a matrix's last row on the others and an intercept, by the normal equations.

    They cost one matrix product, and keep enough digits for monitoring. Attributes are in units in
    which each row has mean 0 and length 1, unless they say otherwise.
    """

    def __init__(self, values: Floats) -> None:
        low, high = values.min(axis=1), values.max(axis=1)
        spread = np.where(high - low > ROUNDING * np.abs(high) + _TINY, high - low, np.inf)
        self.means = values.mean(axis=1)
        self.scaled: Floats = values - self.means[:, None]
        self.scaled *= 1 / spread[:, None]
        gram = self.scaled @ self.scaled.T
        lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        self.scaled *= 1 / lengths[:, None]
        self._gram = gram / np.outer(lengths, lengths) + _RIDGE * np.eye(len(gram))
        scales = spread * lengths
        target = float(scales[-1]) if np.isfinite(scales[-1]) else 0.0
        self.target_length = target
        """In the data's own units. It is 0 for a constant target."""
        self.units: Floats = target / np.maximum(scales[:-1], target / _LARGEST_UNIT)
        """What turns a slope into a coefficient in the data's own units."""
        self.inverse: Floats = np.linalg.inv(self._gram[:-1, :-1])
        self.slopes: Floats = self.inverse @ self._gram[:-1, -1]
        self.freedom = max(values.shape[1] - len(values), 1)

    @cached_property
    def residual(self) -> Floats:
        residual: Floats = self.scaled[-1] - self.slopes @ self.scaled[:-1]
        return residual

    @cached_property
    def variance(self) -> float:
        return max(float(self.residual @ self.residual), _RIDGE) / self.freedom

    @property
    def coefficients(self) -> Floats:
        """In the data's own units."""
        return self.slopes * self.units

    @property
    def intercept(self) -> float:
        return float(self.means[-1] - self.coefficients @ self.means[:-1])

    def coefficients_on_entry(self, terms: slice) -> Floats:
        """Give these terms' coefficients in the fit that ends with them."""
        block = self._factor[terms, terms]
        slopes: Floats = linalg.solve_triangular(block.T, self._factor[-1, terms])
        return slopes * self.units[terms]

    def contribution(self, terms: slice) -> tuple[float, int]:
        """Give the χ² statistic for dropping these terms, and how many of them add a direction."""
        variances, slopes = self.inverse[terms, terms].diagonal(), self.slopes[terms]
        if len(slopes) > 1:
            variances, axes = np.linalg.eigh(self.inverse[terms, terms])
            slopes = slopes @ axes
        degrees = np.count_nonzero(variances < 0.01 / _RIDGE)
        return float(slopes @ (slopes / variances.clip(_RIDGE))) / self.variance, int(degrees)

    @cached_property
    def _factor(self) -> Floats:
        return np.asarray(np.linalg.cholesky(self._gram), dtype=np.float64)
