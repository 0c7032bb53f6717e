"""How much each candidate would add to the current fit. Nothing here changes anything.

The VIF test (Lin, Foster and Ungar, 2011) needs, for each candidate x, its product with the
residual r, and the part of it that the selected features Q do not explain:

    gain = (x·r)² / (‖r‖² (‖x‖² − ‖Qᵀx‖²))                                                  (1)

which is its partial R². `score` gets all three for a block in one pass over memory. The paper
estimates ‖Qᵀx‖ from a subsample, which misjudges rare flags; here it is exact, at O(nk) each.

`examine` looks at one candidate alone, so its result is the same to the bit in any block. Every
acceptance rests on it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.engine.basis import Basis
from stream_app.engine.candidates import Candidates
from stream_app.engine.columns import LARGEST_VALUE, Floats, Integers, missing
from stream_app.engine.config import MIN_GROUP_ROWS, MIN_ROWS, SelectorSettings
from stream_app.engine.features import Feature, category_feature, number_feature
from stream_app.engine.orthogonal import REDUNDANT_SHARE, new_directions, outside, standardised
from stream_app.engine.verdicts import Code

# A tile is read twice, so it should fit a core's cache.
_TILE_CELLS = 1 << 16
_TILE_ROWS = 32
# Where the subtraction in (1) leaves less than this share, too few digits are left.
_TRUSTED_SHARE = 1e-8
_SMALLEST_SQUARES = 1e-250


@dataclass(frozen=True)
class Scores:
    """The VIF test of a run of candidates."""

    codes: NDArray[np.uint8]
    """The `Code` for skipping each, or 0 if it can be tested."""
    gains: Floats
    """The share of the residual's sum of squares that each explains."""
    degrees: Integers
    p_values: Floats


@dataclass(frozen=True)
class Examination:
    """The test of one candidate, and what it takes to admit it."""

    basis: Basis
    feature: Feature
    terms: Floats
    """`basis.extended(terms)` is the fit with this candidate in it."""
    directions: Floats
    gain: float

    @property
    def degrees(self) -> int:
        return len(self.directions)

    def p_value(self, test: str, stop_above: float = 1.0) -> float:
        """Give the p-value. The guard stops at its first test that is above `stop_above`."""
        textbook = float(self.basis.p_values(np.array([self.gain]), np.array([self.degrees]))[0])
        if test == "paper" or textbook > stop_above:
            return textbook
        return max(textbook, self.basis.guard.p_value(self.directions, stop_above))

    def looks_like_leak(self, leak_r2: float | None) -> bool:
        """Tell whether it lifts R² to `leak_r2`, or, past that, explains as much of the rest."""
        if leak_r2 is None:
            return False
        unexplained = self.basis.rss if self.basis.rss > 1 - leak_r2 else 1.0
        return 1 - unexplained * (1 - self.gain) >= leak_r2


def score(
    basis: Basis, candidates: Candidates, start: int, stop: int, settings: SelectorSettings
) -> Scores:
    """Run the VIF test on the candidates from `start` to `stop`. The basis must have no fault."""
    matrix = candidates.matrix(start, stop)
    codes = np.zeros(stop - start, dtype=np.uint8)
    degrees = np.ones(stop - start, dtype=np.int64)
    with np.errstate(all="ignore"):
        products, squares = _products(basis.probes, matrix)
        unexplained = squares - np.einsum("ij,ij->j", products[:-1], products[:-1])
        gains = (products[-1] / np.sqrt(unexplained)) ** 2  # (1)
        trusted = unexplained > np.maximum(_TRUSTED_SHARE * squares, _SMALLEST_SQUARES)
    doubtful = np.flatnonzero(~(trusted & (squares < LARGEST_VALUE**2)))
    width = max(1, _TILE_CELLS // basis.rows)
    for first in range(0, len(doubtful), width):
        chosen = doubtful[first : first + width]
        vectors = np.ascontiguousarray(matrix.T[chosen], dtype=np.float64)
        if (np.abs(vectors) > LARGEST_VALUE).any():
            candidates.refuse_infinite(start, stop)
        codes[chosen], gains[chosen], degrees[chosen] = _score_with_care(basis, vectors)
    for index in candidates.categories.keys() & range(start, stop) if candidates.categories else ():
        found, at = examine(basis, candidates, index, settings), index - start
        if isinstance(found, Code):
            codes[at], gains[at], degrees[at] = found, 0, 1
        else:
            codes[at], gains[at], degrees[at] = 0, found.gain, found.degrees
    return Scores(codes, gains, degrees, basis.p_values(gains, degrees))


def examine(
    basis: Basis, candidates: Candidates, index: int, settings: SelectorSettings
) -> Examination | Code:
    """Look at one candidate, or say why it cannot be tested. The basis must have no fault."""
    name, column = candidates.names[index], candidates.column(index)
    present = column[~missing(column)]
    if len(present) < MIN_ROWS:
        return Code.TOO_FEW_VALUES if len(present) else Code.ALL_MISSING
    if index not in candidates.categories:
        feature = number_feature(name, column)
    elif (category := category_feature(name, column, settings.max_levels)) is not None:
        feature = category
    else:
        return Code.RARE_LEVELS
    terms = feature.terms(column)
    tested = standardised(terms)
    pool = len(feature.levels) - 1
    small_pool = pool >= 0 and 0 < round(feature.fills[pool] * len(present)) < MIN_GROUP_ROWS
    if small_pool:
        tested[pool] = 0
    if not tested.any():
        return Code.RARE_LEVELS if small_pool else Code.CONSTANT
    directions = new_directions(basis.vectors, tested)
    if not len(directions):
        return Code.REDUNDANT
    if basis.freedom - len(directions) < MIN_GROUP_ROWS:
        return Code.TOO_FEW_ROWS
    gain = float(np.square(directions @ basis.probes[-1]).sum())
    return Examination(basis, feature, terms, directions, min(gain, 1.0))


def _products(probes: Floats, matrix: NDArray[Any]) -> tuple[Floats, Floats]:
    """Give `probes @ matrix` and each column's sum of squares, a tile at a time."""
    rows, count = matrix.shape
    by_columns = abs(matrix.strides[0]) <= abs(matrix.strides[1])
    # Tiles follow the matrix's memory order, so that each is a few long contiguous runs.
    height = min(rows, _TILE_CELLS // 8 if by_columns else max(_TILE_ROWS, _TILE_CELLS // count))
    width = _TILE_CELLS // height
    products, squares = np.zeros((len(probes), count)), np.zeros(count)
    for left in range(0, count, width):
        across = slice(left, left + width)
        for top in range(0, rows, height):
            down = slice(top, top + height)
            tile = matrix[down, across].astype(np.float64, copy=False)
            squares[across] += (
                np.vecdot(tile.T, tile.T) if by_columns else np.einsum("ij,ij->j", tile, tile)
            )
            products[:, across] += probes[:, down] @ tile
    return products, squares


def _score_with_care(basis: Basis, vectors: Floats) -> tuple[Integers, Floats, Integers]:
    """Score candidates that have missing values, extreme scales, or little that is new in them."""
    absent = np.isnan(vectors)
    present = basis.rows - absent.sum(axis=1)
    parts = [vectors]
    if absent.any():
        shifted = np.where(absent, 0, vectors - np.fmin.reduce(vectors, axis=1, keepdims=True))
        means = np.fmin.reduce(vectors, axis=1) + shifted.sum(axis=1) / np.maximum(present, 1)
        marks = absent & (basis.rows - present >= MIN_GROUP_ROWS)[:, None]
        parts = [np.where(absent, np.nan_to_num(means)[:, None], vectors), marks.astype(np.float64)]
    gains, degrees = np.zeros(len(vectors)), np.zeros(len(vectors), dtype=np.int64)
    varies = np.zeros(len(vectors), dtype=bool)
    direction = np.zeros_like(vectors)
    for part in map(standardised, parts):
        varies |= part.any(axis=1)
        rest = outside(basis.vectors, part)
        rest -= np.vecdot(rest, direction)[:, None] * direction
        shares = np.vecdot(rest, rest)
        new = shares > REDUNDANT_SHARE
        direction = rest / np.sqrt(np.where(new, shares, np.inf))[:, None]
        gains += (direction @ basis.probes[-1]) ** 2
        degrees += new
    faults = {
        Code.ALL_MISSING: present == 0,
        Code.TOO_FEW_VALUES: present < MIN_ROWS,
        Code.CONSTANT: ~varies,
        Code.REDUNDANT: degrees == 0,
        Code.TOO_FEW_ROWS: basis.freedom - degrees < MIN_GROUP_ROWS,
    }
    codes = np.select(list(faults.values()), list(faults))
    return codes, np.where(codes, 0, gains), np.maximum(degrees, 1)
