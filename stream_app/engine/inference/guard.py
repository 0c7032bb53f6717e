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

import numpy as np
from scipy import ndimage, special

from stream_app.engine.columns import Floats, Integers
from stream_app.engine.inference.autoregression import Autoregression, fit_autoregression
from stream_app.engine.inference.saddlepoint import normal_score
from stream_app.engine.linalg.orthogonal import (
    constant_vector,
    new_directions,
    outside,
    standardised,
)

_DECISIVE_P_VALUE = 1e-7
_SMOOTHED_FREQUENCIES = 17
_TINY = 1e-30


@dataclass(frozen=True)
class _FilteredFit:
    autoregression: Autoregression
    vectors: Floats
    residual: Floats
    leverage: Floats

    @property
    def freedom(self) -> int:
        return len(self.residual) - len(self.vectors)


class Guard:
    """The further tests against one fit."""

    def __init__(self, vectors: Floats, residual: Floats, time_order: Integers | None) -> None:
        self._order = slice(None) if time_order is None else time_order
        self._vectors = vectors[:, self._order]
        self._residual = residual[self._order]
        self._usual_fit = self._filtered_fit(self._autoregression_of_errors())

    def p_value(self, directions: Floats, stop_above: float = 1.0) -> float:
        """Give the larger of the two p-values, or a lower bound once one is above `stop_above`."""
        directions = directions[:, self._order]
        fit = self._filtered_fit_for(directions)
        z = new_directions(fit.vectors, standardised(fit.autoregression.filter(directions)))
        if not len(z) or len(z) >= fit.freedom:
            return 1.0
        scores = z @ fit.residual
        errors = fit.residual - scores @ z
        pooled = max(float(errors @ errors) / (fit.freedom - len(z)), _TINY)
        # The Wald p-value is never below this one, which costs far less.
        plain = float(special.chdtrc(len(z), scores @ scores / pooled))
        if plain > stop_above:
            return plain
        wald = float(special.chdtrc(len(z), _wald_statistic(fit, z, errors, pooled)))
        if wald > stop_above or not scores.any():
            return wald
        # With several directions, the tail is corrected along the one that fits best.
        best = scores @ z / np.linalg.norm(scores)
        return max(wald, float(special.chdtrc(len(z), normal_score(best, fit.residual) ** 2)))

    def _autoregression_of_errors(self) -> Autoregression:
        """Take one step of Cochrane–Orcutt: slow features make the residual look too stationary."""
        first = fit_autoregression(self._residual)
        features = self._vectors[1:]
        if first.does_nothing or not len(features):
            return first
        filtered = first.filter(np.vstack((features, self._residual)))
        filtered -= filtered.mean(axis=1, keepdims=True)
        gram = filtered @ filtered.T
        shift = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1])[0]
        return fit_autoregression(self._residual - shift @ features)

    def _filtered_fit_for(self, directions: Floats) -> _FilteredFit:
        usual = self._usual_fit.autoregression
        if not usual.does_nothing:
            refitted = fit_autoregression(outside(directions, self._residual))
            decisive = special.chdtri(len(directions), _DECISIVE_P_VALUE)
            if usual.deviance - refitted.deviance > decisive:
                return self._filtered_fit(refitted)
        return self._usual_fit

    def _filtered_fit(self, autoregression: Autoregression) -> _FilteredFit:
        vectors, residual = self._vectors, self._residual
        if not autoregression.does_nothing:
            filtered = standardised(autoregression.filter(np.vstack((vectors[1:], residual))))
            intercept = constant_vector(filtered.shape[1])
            vectors = np.vstack((intercept, new_directions(intercept, filtered[:-1])))
            residual = outside(vectors, filtered[-1])
        return _FilteredFit(autoregression, vectors, residual, _column_squares(vectors))


def _wald_statistic(fit: _FilteredFit, z: Floats, errors: Floats, pooled: float) -> float:
    """Give the robust Wald statistic, with each direction's t turned into a normal score."""
    weighted = z * (errors / np.maximum(1 - fit.leverage - _column_squares(z), 1e-6))
    variance = _floored(weighted @ weighted.T, pooled)  # HC3

    waves = np.fft.rfft(z)[:, 1:] * np.sqrt(2 / len(errors))
    noise = _smoothed(np.abs(np.fft.rfft(errors)[1:]) ** 2) + _TINY
    noise /= noise.mean()
    inflation = _floored(((waves * noise) @ waves.conj().T).real, 1.0, power=0.5)

    variances, axes = np.linalg.eigh(inflation @ variance @ inflation)
    t = np.abs(axes.T @ (z @ fit.residual)) / np.sqrt(np.maximum(variances, pooled))
    # Satterthwaite's degrees of freedom, for a variance that rests on few rows or few frequencies.
    rows = _effective_count((axes.T @ z) ** 2)
    frequencies = _effective_count(_smoothed(np.abs(axes.T @ waves) ** 2) * noise)
    degrees = np.minimum(2 * np.minimum(rows, frequencies), fit.freedom - len(z))
    return float(np.square(special.ndtri(special.stdtr(degrees, -t))).sum())


def _effective_count(weights: Floats) -> Floats:
    """Give, for each row, how many equal weights would be as concentrated as its own."""
    shares = (weights + _TINY) / (weights + _TINY).sum(axis=1, keepdims=True)
    counts: Floats = 1 / np.vecdot(shares, shares)
    return counts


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
