"""Every correction for rows that depend on each other, or are unequally noisy.

- For a test, `FilteredFit` and its `wald_statistic`.
- For an estimate, `standard_errors`, clustered by runs of rows.
- For the watch over confirmed features, `without_first_lag`.

All of them take rows in time order.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from stream_app.engine.columns import Floats
from stream_app.engine.fitting.design import Design
from stream_app.engine.fitting.fit import Fit
from stream_app.engine.inference.autoregression import Autoregression
from stream_app.engine.linalg.orthogonal import column_squares

_RUNS = 30
_SMOOTHED_FREQUENCIES = 17
_TINY = 1e-30


@dataclass(frozen=True)
class FilteredFit:
    """A fit's orthonormal vectors and its residual, after a filter."""

    autoregression: Autoregression
    vectors: Floats
    residual: Floats
    leverage: Floats

    @property
    def freedom(self) -> int:
        return len(self.residual) - len(self.vectors)


def standard_errors(fit: Fit) -> Floats:
    """Give each term's textbook error, or the one clustered by runs of rows if that is larger."""
    normal, rows = fit.normal, fit.design.rows
    starts = np.linspace(0, rows, min(_RUNS, rows), endpoint=False).astype(np.intp).tolist()
    influences = normal.inverse @ normal.scores(starts)
    textbook = normal.variance * normal.inverse.diagonal()
    errors: Floats = np.sqrt(np.maximum(np.vecdot(influences, influences), textbook)) * normal.units
    return errors


def without_first_lag(fit: Fit) -> Fit:
    """Fit again with the residual's first autocorrelation filtered away, if that is clear."""
    normal, values = fit.normal, fit.design.values
    lagged = float(normal.residual[1:] @ normal.residual[:-1]) / (normal.variance * normal.freedom)
    if abs(lagged) * math.sqrt(fit.design.rows) > 3:
        return Fit(Design(values[:, 1:] - lagged * values[:, :-1], fit.design.features))
    return fit


def wald_statistic(fit: FilteredFit, z: Floats, errors: Floats, pooled: float) -> float:
    """Give the robust Wald statistic, with each direction's t turned into a normal score."""
    weighted = z * (errors / np.maximum(1 - fit.leverage - column_squares(z), 1e-6))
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
