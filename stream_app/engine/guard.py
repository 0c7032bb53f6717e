"""The guard: p-values that stay valid where rows are dependent, unequally noisy or heavy-tailed.

A candidate must pass the VIF test and two more, so it is wrongly accepted only if all three err.
Both work on rows in time order, filtered by an autoregression fitted to the residual, and with the
filtered features projected out. That gives the residual e and the candidate's directions z.

- A Wald test of e on z. Its variance is HC3's, never below the pooled variance, and raised where z
  lies at frequencies at which the filter left e noisier than average (slow trends, long seasons).
  Its degrees of freedom fall as z rests on few rows or few frequencies.
- A saddlepoint tail for Σ zᵢEᵢ, with Eᵢ drawn from the values of e (sparse flags, rare targets).

A strong trend or season in the target is itself autocorrelation, so that filter would remove the
very feature that explains it. Where a candidate predicts decisively better than the target's own
past does, the filter is fitted again to what the candidate leaves.

The cost is O(nk²) once for each fit, and O(nk + n log n) for each candidate that gets this far.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, special

from stream_app.engine.columns import Floats, Integers
from stream_app.engine.orthogonal import constant_vector, new_directions, outside, standardised
from stream_app.engine.saddlepoint import normal_score

_MAX_LAGS = 30
_ROWS_PER_LAG = 10
_PENALTY_PER_LAG = 3
_DECISIVE_P_VALUE = 1e-7
_SMOOTHED_FREQUENCIES = 17
_TINY = 1e-30


@dataclass(frozen=True)
class Autoregression:
    taps: Floats
    """1 and then the negated coefficients: convolving with these whitens the series."""
    deviance: float
    """n ln(innovation variance), plus the penalty for the lags."""


def fit_autoregression(series: Floats) -> Autoregression:
    """Solve the Yule–Walker equations, at the order with the least penalised deviance."""
    count = len(series)
    lags = np.arange(min(_MAX_LAGS, count // _ROWS_PER_LAG) + 1)
    covariances = np.correlate(np.concatenate((series, np.zeros(lags[-1]))), series)
    covariances[0] = covariances[0] * (1 + 1e-10) + _TINY
    toeplitz = covariances[np.abs(lags[:, None] - lags)]
    # The Cholesky factor's diagonal holds the innovations' deviation at every order.
    deviances = 2 * count * np.log(np.linalg.cholesky(toeplitz).diagonal())
    deviances += _PENALTY_PER_LAG * lags
    order = int(deviances.argmin())
    coefficients = np.linalg.solve(toeplitz[:order, :order], covariances[1 : order + 1])
    return Autoregression(np.concatenate(([1.0], -coefficients)), float(deviances[order]))


class Guard:
    """The further tests against one fit."""

    def __init__(self, vectors: Floats, residual: Floats, time_order: Integers | None) -> None:
        self._order = slice(None) if time_order is None else time_order
        self._vectors = vectors
        self._residual = residual[self._order]
        self._autoregression = fit_autoregression(self._residual)

    def p_value(self, directions: Floats, stop_above: float = 1.0) -> float:
        """Give the larger of the two p-values, or the first that is above `stop_above`."""
        directions = directions[:, self._order]
        fit = self._filtered_fit_for(directions)
        z = new_directions(fit.vectors, _filtered(directions, fit.taps))
        if not len(z) or len(z) + len(fit.vectors) >= len(fit.residual):
            return 1.0
        scores = z @ fit.residual
        wald = float(special.chdtrc(len(z), _wald_statistic(fit, z, scores)))
        if wald > stop_above or not scores.any():
            return wald
        # With several directions, the tail is corrected along the one that fits best.
        best = scores @ z / np.linalg.norm(scores)
        return max(wald, float(special.chdtrc(len(z), normal_score(best, fit.residual) ** 2)))

    def _filtered_fit_for(self, directions: Floats) -> "_FilteredFit":
        if len(self._autoregression.taps) > 1:
            refitted = fit_autoregression(outside(directions, self._residual))
            decisive = special.chdtri(len(directions), _DECISIVE_P_VALUE)
            if self._autoregression.deviance - refitted.deviance > decisive:
                return self._filter_fit(refitted.taps)
        return self._usual_fit

    @cached_property
    def _usual_fit(self) -> "_FilteredFit":
        return self._filter_fit(self._autoregression.taps)

    def _filter_fit(self, taps: Floats) -> "_FilteredFit":
        vectors = self._vectors[:, self._order]
        residual = _filtered(self._residual[None], taps)[0]
        if len(taps) > 1:
            features = vectors[1:]
            vectors = constant_vector(len(residual))
            if len(features):
                vectors = np.vstack((vectors, new_directions(vectors, _filtered(features, taps))))
        return _FilteredFit(taps, vectors, outside(vectors, residual), _column_squares(vectors))


@dataclass(frozen=True)
class _FilteredFit:
    taps: Floats
    vectors: Floats
    residual: Floats
    leverage: Floats


def _filtered(vectors: Floats, taps: Floats) -> Floats:
    return standardised(np.array([np.convolve(vector, taps, "valid") for vector in vectors]))


def _wald_statistic(fit: _FilteredFit, z: Floats, scores: Floats) -> float:
    """Give the robust Wald statistic, with each direction's t turned into a normal score."""
    errors = fit.residual - scores @ z
    freedom = len(errors) - len(fit.vectors) - len(z)
    pooled = max(float(errors @ errors) / freedom, _TINY)
    weighted = z * (errors / np.maximum(1 - fit.leverage - _column_squares(z), 1e-6))
    variance = _floored(weighted @ weighted.T, pooled)  # HC3

    waves = np.fft.rfft(z)[:, 1:] * np.sqrt(2 / len(errors))
    noise = _smoothed(np.abs(np.fft.rfft(errors)[1:]) ** 2) + _TINY
    noise /= noise.mean()
    inflation = _floored(((waves * noise) @ waves.conj().T).real, 1.0, power=0.5)

    variances, axes = np.linalg.eigh(inflation @ variance @ inflation)
    t = np.abs(axes.T @ scores) / np.sqrt(np.maximum(variances, pooled))
    # Satterthwaite's degrees of freedom, for a variance that rests on few rows or few frequencies.
    by_rows = 3 / (np.square(np.square(axes.T @ z))).sum(axis=1)
    weights = _smoothed(np.abs(axes.T @ waves) ** 2) * noise
    by_frequencies = 2 * weights.sum(axis=1) ** 2 / np.vecdot(weights, weights)
    degrees = np.minimum(np.minimum(by_rows, by_frequencies), freedom)
    return float(np.square(special.ndtri(special.stdtr(degrees, -t))).sum())


def _floored(symmetric: Floats, least: float, power: float = 1.0) -> Floats:
    """Raise a matrix's eigenvalues to at least `least`, and then to a power."""
    values, axes = np.linalg.eigh(symmetric)
    floored: Floats = (axes * np.maximum(values, least) ** power) @ axes.T
    return floored


def _smoothed(spectra: Floats) -> Floats:
    return np.abs(ndimage.uniform_filter1d(spectra, _SMOOTHED_FREQUENCIES, mode="reflect"))


def _column_squares(vectors: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->j", vectors, vectors)
    return squares
