"""Cheap proof that candidates miss their bid, for a fit with many features.

The VIF test needs u = ‖x‖² − ‖Qᵀx‖², the part of x that k features leave unexplained, at O(nk).
The paper estimates it from a subsample, which misjudges rare flags. Here some rows give a bound
instead: a fit to those rows alone leaves no more of them unexplained than the fit to all rows does.
With x and Q cut down to a band of rows, and a small λ for features that do not vary there,

    u ≥ Σ over bands of (‖x‖² − xᵀQ(QᵀQ + λ)⁻¹Qᵀx) − λ‖x‖² for each band                     (1)

where the last ‖x‖² is over all rows, and bounds the squared coefficients since Q is orthonormal.

Most candidates are so far from their bid that a sixteenth of the rows proves it. The others get
more bands, and then the exact test. So the order of the rows affects the speed, and no verdict.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.engine.columns import Floats
from stream_app.engine.products import columns_of, products_and_squares

_FEWEST_VECTORS = 24
# The bands end at these shares of the rows.
_BAND_ENDS = (1 / 16, 3 / 16, 7 / 16)
_ROWS_PER_VECTOR = 2
_RIDGE = 1e-6


class Bands:
    """The fit's vectors on each band of rows, made orthonormal there when first needed."""

    def __init__(self, vectors: Floats) -> None:
        self._vectors = vectors
        count, rows = vectors.shape
        ends = [int(share * rows) for share in _BAND_ENDS]
        self._bands = list(map(slice, [0, *ends], ends))
        self._probes: dict[int, Floats] = {}
        self.save_time = count >= _FEWEST_VECTORS and ends[0] >= _ROWS_PER_VECTOR * count

    def unexplained(self, matrix: NDArray[Any], squares: Floats, needed: Floats) -> Floats:
        """Estimate u for each column in which it is proved to be above `needed`, or give NaN."""
        count, rows = self._vectors.shape
        estimates, bounds = np.full(len(squares), np.nan), np.zeros(len(squares))
        unproved, freedom = np.flatnonzero(needed < squares), 0
        for band in self._bands:
            if not len(unproved):
                break
            if 2 * len(unproved) > len(squares):
                left = self._left_in(band, matrix[band])[unproved]
            else:
                left = self._left_in(band, columns_of(matrix[band], unproved))
            # The second λ is for rounding.
            bounds[unproved] += left - 2 * _RIDGE * squares[unproved]  # (1)
            freedom += band.stop - band.start - count
            enough = bounds[unproved] > needed[unproved]
            proved, unproved = unproved[enough], unproved[~enough]
            estimates[proved] = bounds[proved] * (rows - count) / freedom
        return estimates.clip(max=squares)

    def _left_in(self, band: slice, part: NDArray[Any]) -> Floats:
        if band.start not in self._probes:
            vectors = self._vectors[:, band]
            factor = np.linalg.cholesky(vectors @ vectors.T + _RIDGE * np.eye(len(vectors)))
            self._probes[band.start] = np.linalg.inv(factor) @ vectors
        products, squares = products_and_squares(self._probes[band.start], part)
        left: Floats = squares - np.einsum("ij,ij->j", products, products)
        return left
