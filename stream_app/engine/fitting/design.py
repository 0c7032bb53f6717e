"""Some of the window's rows as a matrix, and a quick least-squares fit of it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from stream_app.engine.columns import Floats, Integers, Mask, missing
from stream_app.engine.data.features import Feature
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.linalg.moments import Moments, moments_of
from stream_app.engine.linalg.orthogonal import ROUNDING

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
    features: Sequence[Feature]
    known_moments: Moments | None = None

    @classmethod
    def read(
        cls,
        fitted: FittedWindow,
        features: Sequence[Feature],
        positions: Integers,
        to_fit: bool = False,
    ) -> "Design":
        """Read the window's rows at these distinct positions, of which there is at least one.

        `to_fit` also takes their moments from the model, which then need not sum these rows again.
        """
        part = slice(int(positions.min()), int(positions.max()) + 1)
        values = fitted.terms_and_target(features, part)
        no_gaps = len(positions) == part.stop - part.start
        if not no_gaps or (positions[1:] < positions[:-1]).any():
            values = values[:, positions - part.start]
        return cls(values, features, fitted.moments(features, part) if to_fit and no_gaps else None)

    @cached_property
    def moments(self) -> Moments:
        return self.known_moments or moments_of(self.values)

    @cached_property
    def terms(self) -> dict[str, slice]:
        """Each feature's rows of `values`."""
        terms, start = {}, 0
        for feature in self.features:
            terms[feature.name] = slice(start, start := start + len(feature.fills))
        return terms

    @property
    def rows(self) -> int:
        return len(self.values[-1])

    def without_glitches(self) -> "Design":
        kept = ordinary(self.values, self.moments)
        return self if kept.all() else Design(self.values[:, kept], self.features)


def ordinary(values: Floats, moments: Moments | None = None) -> Mask:
    """Mark the columns that hold no glitch.

    A glitch is one of the 1% (or 5) most extreme values of its row, and lies over four times the
    range of the others beyond them. Where the others are all equal, as in a rare flag, none is.
    """
    count = values.shape[1]
    kept = np.ones(count, dtype=bool)
    few = max(_FEWEST_GLITCHES, int(_GLITCH_SHARE * count))
    if count <= 4 * few:
        return kept
    _, means, gram = moments or moments_of(values)
    farthest = np.maximum(values.max(axis=1) - means, means - values.min(axis=1))
    limit = min(_SUSPECT_DEVIATIONS, math.sqrt(count / few) / 2)
    for row in values[farthest > np.sqrt(gram.diagonal() / count) * limit]:
        low, high = np.partition(row, (few, -few - 1))[[few, -few - 1]]
        if high > low:
            reach = _GLITCH_RANGES * (high - low)
            kept &= (row >= low - reach) & (row <= high + reach)
    return kept


def in_time_order(fitted: FittedWindow, positions: Integers) -> Integers:
    order = fitted.time_order(positions)
    return positions if order is None else positions[order]


def carried_end(fitted: FittedWindow, names: Iterable[str], start: int) -> int:
    """Give the number after the last row, from number `start` on, that has any of the features.

    The rows beyond it have a label, and may still be waiting for their features.
    """
    window = fitted.window
    end = start = max(start, window.first)
    for name in names:
        if end == window.end or not missing(fitted.values(name, slice(-1, None)))[0]:
            return window.end
        present = np.flatnonzero(~missing(fitted.values(name, slice(start - window.first, None))))
        end = max(end, start + int(present.max(initial=-1)) + 1)
    return end


class Regression:
    """The fit of a matrix's last row on the others and an intercept, by the normal equations.

    They cost one matrix product, and keep enough digits for monitoring. Attributes are in units in
    which each row has mean 0 and length 1, unless they say otherwise.
    """

    def __init__(self, values: Floats, moments: Moments | None = None) -> None:
        _, self.means, gram = moments = moments or moments_of(values)
        # The rows are `_values` less `_centres`, over `_lengths`.
        self._values: Floats = values
        self._centres = self.means
        if (lengths := moments.safe_lengths()) is not None:
            scales = lengths
        else:
            low, high = values.min(axis=1), values.max(axis=1)
            spread = np.where(high - low > ROUNDING * np.abs(high) + _TINY, high - low, np.inf)
            self._values = (values - self.means[:, None]) * (1 / spread[:, None])
            self._centres = np.zeros(len(values))
            gram = self._values @ self._values.T
            lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
            scales = spread * lengths
        self._lengths = lengths
        self._gram = gram / np.outer(lengths, lengths) + _RIDGE * np.eye(len(gram))
        target = float(scales[-1]) if np.isfinite(scales[-1]) else 0.0
        self.target_length = target
        """In the data's own units. It is 0 for a constant target."""
        self.units: Floats = target / np.maximum(scales[:-1], target / _LARGEST_UNIT)
        """What turns a slope into a coefficient in the data's own units."""
        self.inverse: Floats = np.asarray(np.linalg.inv(self._gram[:-1, :-1]), dtype=np.float64)
        self.slopes: Floats = self.inverse @ self._gram[:-1, -1]
        self.freedom = max(values.shape[1] - len(values), 1)

    @cached_property
    def residual(self) -> Floats:
        weights = np.append(-self.slopes, 1) / self._lengths
        residual: Floats = weights @ self._values - weights @ self._centres
        return residual

    def scores(self, starts: list[int]) -> Floats:
        """Give each term's product with the residual, with a column for each run of rows."""
        runs = map(slice, starts, [*starts[1:], None])
        products = np.array([self._values[:, run] @ self.residual[run] for run in runs])
        products -= np.outer(np.add.reduceat(self.residual, starts), self._centres)
        scores: Floats = (products / self._lengths).T[:-1]
        return scores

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
        statistic, degrees = 0.0, 0
        for slope, variance in zip(slopes.tolist(), variances.tolist(), strict=True):
            statistic += slope * slope / max(variance, _RIDGE)
            degrees += variance < 0.01 / _RIDGE
        return statistic / self.variance, degrees

    @cached_property
    def _factor(self) -> Floats:
        return np.asarray(np.linalg.cholesky(self._gram), dtype=np.float64)
