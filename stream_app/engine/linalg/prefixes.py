"""Cheap proof that candidates miss their bid, for a fit with many features, from its first rows.

The VIF test needs u = ‖x‖² − ‖Qᵀx‖², the part of x that k features leave unexplained, at O(nk).
A fit to the first m rows alone leaves no more of them unexplained than the fit to all rows does.
With x and Q cut down to that *prefix*, and a small λ for features that do not vary there,

    u ≥ ‖x‖² − ‖AQᵀx‖² − λ‖x‖²,  where AᵀA = (QᵀQ + λ)⁻¹                                     (1)

The last ‖x‖² is over all rows, and bounds the squared coefficients since Q is orthonormal. Q spans
the intercept, so x can first be centred. Single precision then serves for Qᵀx, and the most that it
can err by is taken off.

Qᵀx is added up over longer and longer prefixes, for the candidates that are not yet proved. A is
triangular, so a new feature adds one row to it, in O(nk). Its rows are made in blocks where these
are whole, and else one by one, so a fit that is rebuilt has the same bits as one that grew.
"""

import numpy as np

from stream_app.engine.columns import Floats, Integers
from stream_app.engine.linalg.bands import SINGLE_RANGE
from stream_app.engine.linalg.orthogonal import column_squares
from stream_app.engine.linalg.sums import Matrix, centred_columns, lies_by_columns, sums_of

_PARTS = 32
# How many of those equal parts of the rows each prefix has. A last one has all of the rows, where
# Q is orthonormal, and A is the identity.
_LENGTHS = np.array([1, 2, 4, 7, 11, 18])
_RIDGE = 1e-4
_BLOCK = 16
_TILE_ROWS = 4096
_FEW_COLUMNS = 5


class Prefixes:
    """It serves any of the fits whose vectors begin one stack, of at most `room` vectors."""

    def __init__(self, room: int, rows: int) -> None:
        self._count, self._part = 0, rows // _PARTS
        self._singles = np.empty((room, rows), np.float32)
        self._factors = np.zeros((len(_LENGTHS), room, room))  # A
        self._ends = [*(_LENGTHS * self._part).tolist(), rows]
        self._single_factors = np.empty((0, 0, 0), np.float32)
        self._lengths = np.empty((len(_LENGTHS), room))
        self._spreads = np.empty(0)
        """‖AQᵀx‖ errs by at most this, for each share of ‖q‖‖x‖ by which a product qᵀx may."""

    @np.errstate(all="ignore")
    def unexplained(
        self, vectors: Floats, matrix: Matrix, means: Floats, squares: Floats, needed: Floats
    ) -> Floats:
        """Estimate u for each column in which it is proved to be above `needed`, or give NaN."""
        count, rows = vectors.shape
        if count != self._count:
            self._follow(vectors)
        estimates, centred = np.full(len(squares), np.nan), squares - rows * means**2
        # The second λ is for rounding in double precision.
        needed = needed + 2 * _RIDGE * centred + 1e-12 * squares
        at = np.flatnonzero(needed < centred)
        sums, start = np.zeros((count + 1, len(at))), 0
        for prefix, end in enumerate(self._ends):
            if not len(at):
                break
            if end < 2 * count:  # The fit leaves too little of so few rows.
                continue
            sums += self._sums(count, matrix, range(start, end), at, means[at])
            tried = np.flatnonzero(sums[-1] > needed[at])
            bounds, shares = self._left_in(prefix, sums[:, tried])
            enough = bounds > needed[at[tried]]
            proved = at[tried[enough]]
            kept = (end - 1) / (end - count) * (rows - count) / (rows - 1)
            likely = np.minimum(shares[enough] * kept, 1) * centred[proved]
            estimates[proved] = np.fmax(likely, bounds[enough])
            going = np.isnan(estimates[at])
            at, sums, start = at[going], sums[:, going], end
        return estimates

    def _sums(self, count: int, matrix: Matrix, rows: range, at: Integers, means: Floats) -> Floats:
        """Give Qᵀx for these rows and columns, and as a last row their squares."""
        sums, pieces = np.zeros((count + 1, len(at))), -(-len(rows) // _TILE_ROWS)
        for top in rows[:: (height := -(-len(rows) // pieces))]:
            some = slice(top, min(top + height, rows.stop))
            tile, probes = centred_columns(matrix[some], at, means), self._singles[:count, some]
            # For a few columns, BLAS would take longer to lay out the probes than to use them.
            few = len(at) <= _FEW_COLUMNS
            sums[:-1] += sums_of(tile.T, probes.T)[:-1].T if few else probes @ tile
            sums[-1] += np.vecdot(tile.T, tile.T) if lies_by_columns(tile) else column_squares(tile)
        return sums

    def _left_in(self, prefix: int, sums: Floats) -> tuple[Floats, Floats]:
        """Bound what a prefix's own fit leaves, and give that as a share of the variance there."""
        count, squares = len(sums) - 1, sums[-1]
        products = self._single_factors[prefix] @ sums[:-1].astype(np.float32)
        explained = column_squares(products).astype(np.float64)
        # In any order, a sum of m products errs by at most mε/2 of the sum of their sizes.
        summed = min(self._ends[prefix], _TILE_ROWS) + 2 * count + 8
        rounding = summed * float(np.finfo(np.float32).eps) / 2
        most = (
            np.sqrt(explained) + 1.01 * rounding * self._spreads[prefix] * np.sqrt(squares)
        ) ** 2
        within = (squares > SINGLE_RANGE[0]) & (squares < SINGLE_RANGE[1])
        bounds = np.where(within, (1 - 2 * rounding) * squares - most, 0)  # (1)
        return bounds, (squares - explained) / (squares - products[0] ** 2)

    def _follow(self, vectors: Floats) -> None:
        count = len(vectors)
        whole, start = count - count % _BLOCK, min(count, self._count)
        start -= start % _BLOCK if start < whole or count < self._count else 0
        for end in (
            *range(start + _BLOCK, whole + 1, _BLOCK),
            *range(max(start, whole) + 1, count + 1),
        ):
            self._take(vectors[:end], start)
            start = end
        factors, self._count = self._factors[:, :count, :count], count
        self._single_factors = np.concatenate((factors, np.eye(count)[None]), dtype=np.float32)
        columns = np.sqrt(np.einsum("pij,pij->pj", factors, factors))
        self._spreads = np.append(np.vecdot(columns, self._lengths[:, :count]), count)

    def _take(self, vectors: Floats, start: int) -> None:
        """Add the vectors from `start` on, by a step of Cholesky's method in every prefix."""
        old, new = slice(start), slice(start, len(vectors))
        parts = vectors[:, : self._ends[-2]].reshape(len(vectors), -1, self._part).swapaxes(0, 1)
        grams = np.cumsum(parts @ parts[:, new].mT, axis=0)[_LENGTHS - 1]
        known = self._factors[:, old, old] @ grams[:, old]
        rest = grams[:, new] + _RIDGE * np.eye(len(vectors) - start) - known.mT @ known
        self._factors[:, new, new] = corner = np.tril(np.linalg.inv(np.linalg.cholesky(rest)))
        self._factors[:, new, old] = -corner @ known.mT @ self._factors[:, old, old]
        self._lengths[:, new] = np.sqrt(grams[:, new].diagonal(axis1=1, axis2=2))
        self._singles[new] = vectors[new]
