"""A filter that takes out of a series what its own past predicts.

It has up to 30 short lags, and one long lag for a season of up to a third of the series. Both are
fitted by least squares, since Yule–Walker estimates fall too far short of a random walk's.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, sparse

from stream_app.engine.columns import Floats, Integers

_MAX_LAGS = 30
_ROWS_PER_LAG = 10
_PENALTY_PER_LAG = 3
# The long lag is the best of many, so it has to stand out by 5 standard errors.
_PENALTY_FOR_SEASON = 25
_MANY_ROWS = 20_000
_TINY = 1e-30


@dataclass(frozen=True)
class Autoregression:
    taps: Floats
    """1 and then the negated coefficients of the short lags."""
    deviance: float
    """n ln(variance of what is left), plus the penalties for the lags."""
    season: int = 0
    season_coefficient: float = 0.0

    @property
    def does_nothing(self) -> bool:
        return len(self.taps) == 1 and not self.season

    def filter(self, vectors: Floats) -> Floats:
        """Filter each row of a matrix. The first entries, which have no past, are dropped."""
        if self.season:
            past = vectors[:, : -self.season]
            vectors = vectors[:, self.season :] - self.season_coefficient * past
        return np.array([np.convolve(vector, self.taps, "valid") for vector in vectors])

    def matrix(self, count: int) -> "sparse.csr_array[np.float64]":
        """Give the same filter as a matrix, for a series of this length."""
        seasonal = np.zeros(self.season + 1)
        seasonal[-1], seasonal[0] = -self.season_coefficient, 1
        taps = np.convolve(seasonal, self.taps)[::-1]
        used, shape = np.flatnonzero(taps), (count + 1 - len(taps), count)
        return sparse.diags_array(taps[used], offsets=used.tolist(), shape=shape, format="csr")


NO_FILTER = Autoregression(np.ones(1), 0.0)


def fit_autoregression(series: Floats) -> Autoregression:
    """Choose the lags with the least penalised deviance, in O(n log n + 30n)."""
    count = len(series)
    short = _fit_short_lags(series, count)
    if count // 3 <= _MAX_LAGS:
        return short
    rest = short.filter(series[None])[0]
    rest -= rest.mean()
    size = fft.next_fast_len(count + count // 3, real=True)
    if len(rest) >= _MANY_ROWS and _surely_has_no_season(rest, count, size):
        return short
    covariances = np.fft.irfft(np.abs(np.fft.rfft(rest, size)) ** 2, size)
    lag = _MAX_LAGS + 1 + int(covariances[_MAX_LAGS + 1 : count // 3 + 1].argmax())
    if count * covariances[lag] ** 2 <= _PENALTY_FOR_SEASON * covariances[0] ** 2 + _TINY**2:
        return short
    coefficient = min(float(covariances[lag] / (rest[:-lag] @ rest[:-lag] + _TINY)), 1.0)
    both = _fit_short_lags(series[lag:] - coefficient * series[:-lag], count)
    deviance = both.deviance + _PENALTY_FOR_SEASON
    return (
        Autoregression(both.taps, deviance, lag, coefficient)
        if deviance < short.deviance
        else short
    )


def _surely_has_no_season(rest: Floats, count: int, size: int) -> bool:
    """Look in single precision, at a third of the cost.

    A correlation is then off by less than 1e-5, so the answer is that of double precision.
    """
    unit = (rest / (np.linalg.norm(rest) + _TINY)).astype(np.float32)
    correlations = fft.irfft(np.abs(fft.rfft(unit, size)) ** 2, size)
    highest = float(correlations[_MAX_LAGS + 1 : count // 3 + 1].max())
    return count * (abs(highest) + 1e-5) ** 2 < _PENALTY_FOR_SEASON * float(correlations[0]) ** 2


def _fit_short_lags(series: Floats, count: int) -> Autoregression:
    most = min(_MAX_LAGS, len(series) // _ROWS_PER_LAG)
    # Lags 1, 2, ... and last the series itself, so that one Cholesky factor fits every order.
    gram = _lag_covariances(series, np.roll(np.arange(most + 1), -1))
    gram += (1e-12 * gram.trace() + _TINY) * np.eye(most + 1)
    variances = np.cumsum(np.linalg.cholesky(gram)[-1, ::-1] ** 2)[::-1]
    deviances = count * np.log(variances) + _PENALTY_PER_LAG * np.arange(most + 1)
    order = int(deviances.argmin())
    coefficients = np.linalg.solve(gram[:order, :order], gram[:order, -1])
    return Autoregression(np.concatenate(([1.0], -coefficients)), float(deviances[order]))


def _lag_covariances(series: Floats, lags: Integers) -> Floats:
    """Give the covariances of the series at the lags 0 to m, in this order, past its first m rows.

    With m zeros at each end, the sums of products depend only on the distance between two lags. So
    they take m + 1 products, less those of the m rows at each end that reach into the zeros.
    """
    most, count = len(lags) - 1, len(series)
    padded = np.zeros(count + 2 * most)
    centred = np.subtract(series, series.mean(), out=padded[most : most + count])
    sums = np.correlate(padded[most:], centred)[np.abs(lags[:, None] - lags)]
    ends = padded[np.r_[most : 2 * most, most + count : 2 * most + count] - lags[:, None]]
    means = (centred.sum() - ends.sum(axis=1)) / (count - most)
    covariances: Floats = (sums - ends @ ends.T) / (count - most) - np.outer(means, means)
    return covariances
