"""Every correction for rows that depend on each other, or are unequally noisy.

- For a test, `FilteredFit` and its `wald_statistic`, or `episodes_p_value` for a slow feature.
- For an estimate, `standard_errors`, clustered by runs of rows and by entity.
- For the watch over confirmed features, `without_first_lag`, or with entities `independent`.

All of them take rows in time order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, ndimage, sparse, special

from stream_app.engine.columns import Floats, Integers
from stream_app.engine.fitting.design import Design
from stream_app.engine.fitting.fit import Fit, through_origin
from stream_app.engine.inference.autoregression import Autoregression, fit_autoregression
from stream_app.engine.inference.entities import Entities, marks_of
from stream_app.engine.linalg.orthogonal import column_squares, outside

_RUNS = 30
_SMOOTHED_FREQUENCIES = 17
_TINY = 1e-30


@dataclass(frozen=True)
class FilteredFit:
    """A fit's orthonormal vectors and its residual, after a filter and the entities' whitening."""

    autoregression: Autoregression
    vectors: Floats
    residual: Floats
    leverage: Floats
    spread: Floats | None = None
    """Each row's variance as the family and the weights give it. The mean is 1."""
    entities: Entities | None = None

    @property
    def rows(self) -> int:
        """How many of the entries are rows. The rest are entities."""
        return len(self.residual) if self.entities is None else self.entities.rows

    @property
    def freedom(self) -> int:
        return self.rows - len(self.vectors)

    @cached_property
    def clusters(self) -> list["sparse.csr_array[np.float64]"]:
        return [] if self.entities is None else list(map(marks_of, self.entities.clusters()))

    @cached_property
    def cosine_leverage(self) -> Floats:
        return column_squares(_cosines(self.vectors))

    def least_variance(self, z: Floats, errors: Floats, pooled: float) -> tuple[Floats, Floats]:
        """Give the variance of z·e that the model implies, and each entry's share in its doubt.

        Rows and each grouping's entities have a variance of their own. That of the entities rests
        on few entries, which limits the degrees of freedom.
        """
        variances, doubts = np.full(len(errors), pooled), np.zeros(len(errors))
        if self.entities is not None:
            left = self._kept - self.leverage - column_squares(z)
            for part in (slice(self.rows), *self.entities.groupings):
                count = max(float(left[part].sum() / self._kept[part].max()), _TINY)
                if count > 2:
                    variances[part] = errors[part] @ errors[part] / left[part].sum() + _TINY
                    doubts[part] = count**-0.5
        if self.spread is not None:
            variances[: self.rows] *= self.spread[-self.rows :]
        return (z * variances) @ z.T, doubts

    @cached_property
    def _kept(self) -> Floats:
        assert self.entities is not None
        return self.entities.freedom()


def standard_errors(fit: Fit) -> Floats:
    """Give each term's textbook error, or the one clustered by runs of rows if that is larger."""
    normal, rows = fit.normal, fit.design.rows
    starts = np.linspace(0, rows, min(_RUNS, rows), endpoint=False).astype(np.intp).tolist()
    influences = normal.inverse @ normal.scores(starts)
    textbook = normal.variance * normal.inverse.diagonal()
    errors: Floats = np.sqrt(np.maximum(np.vecdot(influences, influences), textbook)) * normal.units
    return errors


def sandwich_errors(fit: Fit, groups: Sequence[Integers]) -> Floats:
    """Give each term's error with no model of the noise: by rows, runs of rows and entities."""
    variances = clustered_variances(fit.normal.influences(), groups)
    errors: Floats = np.sqrt(variances) * fit.normal.units
    return errors


def clustered_variances(influences: Floats, groups: Sequence[Integers]) -> Floats:
    """Give the variance of each row's sum: by observations, plus what each clustering adds."""
    rows = influences.shape[1]
    variances: Floats = np.vecdot(influences, influences)
    alone = variances.copy()
    for numbers in (np.arange(rows) * min(_RUNS, rows) // rows, *groups):
        sums = np.array([np.bincount(numbers, each) for each in influences])
        count = sums.shape[-1]
        variances += np.maximum(np.vecdot(sums, sums) * count / max(count - 1, 1) - alone, 0)
    return variances


def independent(fit: Fit, groups: Sequence[Integers]) -> Fit:
    """Fit again by generalised least squares, for time and any entities. Values have mean 0."""
    if not groups:
        return without_first_lag(fit)
    autoregression = fit_autoregression(fit.normal.residual)
    entities = Entities(groups, autoregression, fit.normal.residual)
    values = np.vstack((np.ones(fit.design.rows), fit.design.values))
    lengths = np.sqrt(np.vecdot(values, values))[:, None] + _TINY
    values = entities.whiten(autoregression.filter(values / lengths))
    intercept = values[:1] / (np.linalg.norm(values[0]) + _TINY)
    return through_origin(outside(intercept, values[1:]) * lengths[1:], fit.design, entities.rows)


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
    variance, doubts = _clustered(weighted, fit.clusters), None  # HC3
    if fit.spread is None and fit.entities is None:
        variance = _floored(variance, pooled)
    else:
        least, doubts = fit.least_variance(z, errors, pooled)
        variance, pooled = least + _floored(variance - least, 0), _TINY

    within, between = z[:, : fit.rows], z[:, fit.rows :]
    waves = np.fft.rfft(within)[:, 1:] * np.sqrt(2 / fit.rows)
    noise = _smoothed(np.abs(np.fft.rfft(errors[: fit.rows])[1:]) ** 2) + _TINY
    noise /= noise.mean()
    spectral = ((waves * noise) @ waves.conj().T).real + between @ between.T
    inflation = _floored(spectral, 1.0, power=0.5)

    variances, axes = np.linalg.eigh(inflation @ variance @ inflation)
    t = np.abs(axes.T @ (z @ fit.residual)) / np.sqrt(np.maximum(variances, pooled))
    # Satterthwaite's degrees of freedom, for a variance that rests on few rows, few frequencies
    # or few entities.
    squares = (axes.T @ z) ** 2
    frequencies = _effective_count(_smoothed(np.abs(axes.T @ waves) ** 2) * noise)
    counts = [_effective_count(squares), *(_effective_count(squares @ c) for c in fit.clusters)]
    if doubts is not None:
        frequencies /= squares[:, : fit.rows].sum(axis=1) ** 2 + _TINY
        counts.append(0.5 / ((squares @ doubts) ** 2 + _TINY))
    degrees = np.minimum(2 * np.minimum.reduce([frequencies, *counts]), fit.freedom - len(z))
    return float(np.square(special.ndtri(special.stdtr(degrees, -t))).sum())


def episodes_p_value(
    fit: FilteredFit, z: Floats, errors: Floats, groups: Sequence[Integers]
) -> float:
    """Test with no filter, by Hotelling's T² with HC3's variance over cosine waves.

    The waves of a series are nearly independent even if it is a random walk. A slow series has
    most of its variance in a few of them, and gets as few degrees of freedom.
    """
    waves, noise = _cosines(z), _cosines(errors)
    by_wave = waves * (noise / np.maximum(1 - fit.cosine_leverage - column_squares(waves), 1e-6))
    by_row = z * (errors / np.maximum(1 - fit.leverage - column_squares(z), 1e-6))
    clusters = list(map(marks_of, groups))
    variance = _clustered(by_row, clusters) + _floored(by_wave @ by_wave.T - by_row @ by_row.T, 0)
    variances, axes = np.linalg.eigh(variance)
    squares, spectra = (axes.T @ z) ** 2, (axes.T @ waves) ** 2
    counts = [
        _effective_count(squares),
        _effective_count(spectra * _smoothed(noise**2)),
        3 * _effective_count((axes.T @ by_wave) ** 2),
        *(_effective_count(squares @ each) for each in clusters),
    ]
    count, degrees = float(np.min(counts)), len(z)
    if count <= degrees:
        return 1.0
    statistic = np.sum((axes.T @ (z @ fit.residual)) ** 2 / np.maximum(variances, _TINY))
    left = count - degrees + 1
    return float(special.fdtrc(degrees, left, statistic * left / (count * degrees)))


def _clustered(influences: Floats, clusters: Sequence["sparse.csr_array[np.float64]"]) -> Floats:
    """Add to the variance by entries what each clustering has beyond it."""
    variance = alone = influences @ influences.T
    for marks in clusters:
        sums = influences @ marks
        variance = variance + _floored(sums @ sums.T - alone, 0)
    return variance


def _cosines(series: Floats) -> Floats:
    return np.asarray(fft.dct(series, norm="ortho"), dtype=np.float64)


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
