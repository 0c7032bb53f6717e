"""Least squares by the normal equations."""

from functools import cached_property

import numpy as np
from scipy import linalg

from stream_app.engine.columns import Floats
from stream_app.engine.linalg.moments import Moments
from stream_app.engine.linalg.orthogonal import ROUNDING

# Keeps the equations solvable where terms are constant or collinear.
_RIDGE = 1e-10
_TINY = 1e-300
_LARGEST_UNIT = 1e280


class NormalEquations:
    """The fit of a matrix's last row on the others and an intercept, by the normal equations.

    They cost one matrix product, and keep enough digits for monitoring. Attributes are in units in
    which each row has mean 0 and length 1, unless they say otherwise.
    """

    def __init__(self, values: Floats, moments: Moments) -> None:
        _, self.means, gram = moments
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
        self.freedom = max(moments.rows - len(values), 1)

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

    def influences(self) -> Floats:
        """Give each observation's pull on each slope."""
        centred = (self._values[:-1] - self._centres[:-1, None]) / self._lengths[:-1, None]
        return self.inverse @ (centred * self.residual)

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
