"""Cheap proof that candidates miss their bid, for a fit with many features, in algorithm 1.

Its estimates are part of that algorithm's verdicts. Later ones use `prefixes`, which is quicker.

The VIF test needs u = ‖x‖² − ‖Qᵀx‖², the part of x that k features leave unexplained, at O(nk).
The paper estimates it from a subsample, which misjudges rare flags. Here some rows give a bound
instead: a fit to those rows alone leaves no more of them unexplained than the fit to all rows does.
With x and Q cut down to a band of rows, and a small λ for features that do not vary there,

    u ≥ Σ over bands of (‖x‖² − xᵀQ(QᵀQ + λ)⁻¹Qᵀx) − λ‖x‖² for each band                     (1)

where the last ‖x‖² is over all rows, and bounds the squared coefficients since Q is orthonormal.
Q spans the intercept, so x can first be centred. Single precision then serves for (1), and the most
that it can err by is taken off.

Most candidates are so far from their bid that a sixteenth of the rows proves it. The others get
more bands, and then the exact test. So the order of the rows affects the speed, and no verdict.
"""

import math

import numpy as np

from stream_app.engine.columns import Floats
from stream_app.engine.linalg.orthogonal import column_squares
from stream_app.engine.linalg.sums import Matrix, columns_of, sums_of

_FEWEST_VECTORS = 24
_ROWS_PER_VECTOR = 32
# Bands serve a fit until it has this many more vectors. A pass takes those along at little cost.
_RENEWAL = 6
# The bands end at these shares of the rows.
_BAND_ENDS = (1 / 16, 2 / 16, 4 / 16, 8 / 16)
RIDGE = 1e-6
# Past this share of a band's squares, rounding costs more than single precision saves.
_MOST_SINGLE_ERROR = 0.1
SINGLE_RANGE = (1e-25, 1e35)
_TILE_CELLS = 1 << 20


def banded_count(count: int, rows: int) -> int:
    """Give how many of a fit's vectors its bands should hold, or 0 if bands would save no time."""
    if count < _FEWEST_VECTORS or rows < _ROWS_PER_VECTOR * count:
        return 0
    return count - count % _RENEWAL


class Bands:
    """A fit's vectors on each band of rows, made orthonormal there when first needed."""

    def __init__(self, vectors: Floats) -> None:
        self.vectors = vectors
        ends = [int(share * vectors.shape[1]) for share in _BAND_ENDS]
        self._bands = list(map(slice, [0, *ends], ends))
        self._probes: dict[int, Matrix] = {}

    def unexplained(self, matrix: Matrix, means: Floats, squares: Floats, needed: Floats) -> Floats:
        """Estimate u for each column in which it is proved to be above `needed`, or give NaN."""
        count, rows = self.vectors.shape
        estimates, bounds = np.full(len(squares), np.nan), np.zeros(len(squares))
        margins, centred = np.zeros(len(squares)), squares - rows * means**2
        unproved, freedom = np.flatnonzero(needed < _BAND_ENDS[-1] * centred), 0
        for band in self._bands:
            if not len(unproved):
                break
            part = matrix[band]
            if 4 * len(unproved) > 3 * len(squares):
                left, error = self._left_in(band, part, means)[:, unproved]
            else:
                left, error = self._left_in(band, columns_of(part, unproved), means[unproved])
            bounds[unproved] += left  # (1)
            # The second λ is for rounding in double precision.
            margins[unproved] += error + 2 * RIDGE * centred[unproved] + 1e-12 * squares[unproved]
            freedom += len(part) - count
            enough = bounds[unproved] - margins[unproved] > needed[unproved]
            proved, unproved = unproved[enough], unproved[~enough]
            estimates[proved] = bounds[proved] * (rows - count) / freedom
        return estimates.clip(max=centred)

    def _left_in(self, band: slice, part: Matrix, means: Floats) -> Floats:
        """Give what the band's own fit leaves of each column, and the most that this errs by."""
        probes = self._probes_for(band)
        sums = np.empty((len(probes) + 1, part.shape[1]))
        width = max(len(probes), _TILE_CELLS // len(part))
        for first in range(0, part.shape[1], width):
            run = slice(first, first + width)
            tile = np.empty_like(part[:, run], dtype=probes.dtype)
            sums[:, run] = sums_of(probes, np.subtract(part[:, run], means[run], out=tile))
        left = sums[-1] - column_squares(sums[:-1])
        low, high = SINGLE_RANGE if probes.dtype == np.float32 else (0, np.inf)
        left[(sums[-1] < low) | ~(sums[-1] < high)] = 0
        error = np.where(left, _rounding_share(probes.shape, probes.dtype) * sums[-1], 0)
        return np.stack((left, error))

    def _probes_for(self, band: slice) -> Matrix:
        if band.start not in self._probes:
            vectors = self.vectors[:, band]
            single = _rounding_share(vectors.shape, np.dtype(np.float32)) <= _MOST_SINGLE_ERROR
            probes = band_probes(vectors)
            self._probes[band.start] = probes.astype(np.float32) if single else probes
        return self._probes[band.start]


def band_probes(vectors: Floats) -> Floats:
    """Give W, for which ‖Wx‖² is what a band's vectors explain of x in (1)."""
    factor = np.linalg.cholesky(vectors @ vectors.T + RIDGE * np.eye(len(vectors)))
    probes: Floats = np.linalg.inv(factor) @ vectors
    return probes


def _rounding_share(shape: tuple[int, ...], dtype: np.dtype[np.floating]) -> float:
    """Bound the error of ‖x‖² − ‖Wx‖², as a share of ‖x‖², for k orthonormal probes of m rows.

    In any order of summing, a product errs by at most (m + 2)ε‖x‖/2, and the squares by mε‖x‖²/2.
    """
    count, rows = shape
    return (rows + 4) * float(np.finfo(dtype).eps) * (1.1 * math.sqrt(count) + 1)
