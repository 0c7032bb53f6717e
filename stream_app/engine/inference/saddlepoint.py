"""The far tail of a weighted sum of resampled residuals, without resampling.

For S = Σ zᵢEᵢ, with each Eᵢ drawn from the values of e, the cumulant function is

    K(s) = Σᵢ ln mean(exp(s zᵢ e))                                                          (1)

and with K′(s) = z·e, Barndorff-Nielsen's r* is a normal score with the same tail:

    r* = w + ln(v/w)/w,  where w = √(2(s z·e − K(s))) and v = s √K″(s)                      (2)

Both z and e are binned, so that (1) costs the same for any number of rows. The variance that the
bins lose is put back as a normal term.
"""

import math

import numpy as np

from stream_app.engine.columns import Floats

_BINS = 48
_MAX_STEPS = 60
# Keeps the equation solvable where z·e is the largest value that S can take.
_LEAST_NORMAL_SHARE = 1e-3


def normal_score(z: Floats, e: Floats, variance: float = 1.0) -> float:
    """Give r* for a positive z·e, where z has length 1 and e has mean 0.

    `variance` is that of z·e, as a multiple of what equally noisy rows would give.
    """
    e = e / math.sqrt(float(e @ e) / len(e))
    observed = float(z @ e) / math.sqrt(variance)
    if observed < 1:  # (2) is unstable near the mean, where no correction is needed
        return observed
    z_values, z_counts = _binned(z)
    e_values, e_counts = _binned(e)
    e_shares = e_counts / len(e)
    products = np.outer(z_values, e_values)
    normal_share = max(1 - float(z_counts @ products**2 @ e_shares), _LEAST_NORMAL_SHARE)

    def cumulants(s: float) -> tuple[float, float, float]:
        peaks = s * products.max(axis=1)
        tilted = np.exp(s * products - peaks[:, None]) * e_shares
        totals = tilted.sum(axis=1)
        means = np.vecdot(tilted, products) / totals
        variances = np.vecdot(tilted, (products - means[:, None]) ** 2) / totals
        return (
            float(z_counts @ (peaks + np.log(totals))) + normal_share * s * s / 2,  # (1)
            float(z_counts @ means) + normal_share * s,
            float(z_counts @ variances) + normal_share,
        )

    # Newton's method, kept within a bracket.
    low, high, s = 0.0, observed / normal_share, observed
    for _ in range(_MAX_STEPS):
        value, slope, curvature = cumulants(s)
        if abs(slope - observed) < 1e-9 * observed:
            break
        low, high = (s, high) if slope < observed else (low, s)
        step = s + (observed - slope) / curvature
        s = step if low < step < high else (low + high) / 2
    w = math.sqrt(2 * max(s * observed - value, 1e-12))
    return max(w + math.log(s * math.sqrt(curvature) / w) / w, 0.0)  # (2)


def _binned(values: Floats) -> tuple[Floats, Floats]:
    """Give the mean and the count of each bin. Equal widths leave outliers in bins of their own."""
    bins = np.rint((values - values.min()) * ((_BINS - 1) / np.ptp(values))).astype(np.intp)
    counts = np.bincount(bins).astype(np.float64)
    used = counts > 0
    return np.bincount(bins, values)[used] / counts[used], counts[used]
