"""How much each candidate would add to the current fit. Nothing here changes anything.

The VIF test (Lin, Foster and Ungar, 2011) needs, for each candidate x, its product with the
residual r, and the part of it that the selected features Q do not explain:

    gain = (x·r)² / (‖r‖² (‖x‖² − ‖Qᵀx‖²))                                                  (1)

which is its partial R². `score` gets all three for a block in one pass over memory, at O(nk)
each. Candidates that are far from their bid can be settled for less: by a bound from some of the
rows where k is large (see `prefixes`), or else in single precision if that is what they come in.

With curves, controls or a general fit, a candidate has several terms, and `screening` scores them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stream_app.engine.columns import Floats, Integers, Mask
from stream_app.engine.config import MIN_GROUP_ROWS, SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.inference.examination import Examination, examine, faults, is_simple
from stream_app.engine.inference.guard import vif_p_values
from stream_app.engine.inference.misses import are_clear, worth_scoring
from stream_app.engine.inference.reader import Ends, sums_until
from stream_app.engine.inference.screening import screen
from stream_app.engine.linalg import orthogonal
from stream_app.engine.linalg.bands import SINGLE_RANGE
from stream_app.engine.linalg.sums import Matrix, columns_of, sums_of
from stream_app.engine.spelling import LARGEST_VALUE
from stream_app.engine.verdicts import Code, smallest_gain

Read: TypeAlias = Callable[[Matrix, Ends | None], Matrix]
"""Gives `sums_until` for the run that is being scored."""

_CAREFUL_CELLS = 1 << 16
_COPIED_CELLS = 1 << 21
# So few candidates do not repay laying out a fit's probes.
_FEW_COLUMNS = 8
# Where the subtraction in (1) leaves less than this share, too few digits are left.
_TRUSTED_SHARE = 1e-8
_DOUBLE_RANGE = (1e-250, LARGEST_VALUE**2)
# The same for sums in single precision, whose error the margin on the gain must also cover.
_SINGLE_TRUSTED_SHARE = 0.02
_SINGLE_MARGIN = 1.5
_MOST_SINGLE_ROWS = 100_000


class Scores(NamedTuple):
    """The VIF test of a run of candidates."""

    codes: NDArray[np.uint8]
    """The `Code` for skipping each, or 0 if it can be tested."""
    gains: Floats
    """The share of the residual's sum of squares that each explains."""
    degrees: Integers
    p_values: Floats
    savings: Floats
    """The estimated share of the whole fit's loss that each saves."""

    def at(self, kept: Mask | Integers) -> "Scores":
        return Scores._make(values[kept] for values in self)


def score(
    basis: Basis,
    candidates: Candidates,
    start: int,
    stop: int,
    settings: SelectorSettings,
    read: Read | None = None,
    exact_below: float = 1.0,
) -> Scores:
    """Run the VIF test on the candidates from `start` to `stop`. The basis must have no fault.

    A p-value that is surely above `exact_below` may be an estimate, which is above it too. The
    scores may also end early if one is well below it, since an acceptance outdates the rest.
    """
    if is_simple(basis, settings):
        scores = _score_lines(basis, candidates, start, stop, read, exact_below)
    else:
        run = range(start, stop)
        scores = Scores(*screen(basis, candidates, run, settings.finds_curves, exact_below))
    wide = candidates.wide
    for index in wide.intersection(range(start, start + len(scores.codes))) if wide else ():
        found = examine(basis, candidates, index, settings)
        entries = (found, 0, 1, 1, 0) if isinstance(found, Code) else _summary(found)
        for values, entry in zip(list[Any](scores), entries, strict=True):
            np.put(values, index - start, entry)
    return scores


def _summary(found: Examination) -> tuple[int, float, int, float, float]:
    best = found.looks[0]
    p_value = min(each.textbook / each.share for each in found.looks)
    return 0, best.gain, len(best.directions), min(p_value, 1), found.saving(best)


def _score_lines(
    basis: Basis, candidates: Candidates, start: int, stop: int, read: Read | None, level: float
) -> Scores:
    matrix = candidates.matrix(start, stop)
    with np.errstate(all="ignore"):
        gains = _screened_gains(basis, matrix, level, read or partial(sums_until, matrix))
    stop = start + len(gains)
    codes, degrees = np.zeros(len(gains), dtype=np.uint8), np.ones(len(gains), dtype=np.int64)
    doubtful = np.flatnonzero(np.isnan(gains))
    width = max(1, _CAREFUL_CELLS // basis.rows)
    for first in range(0, len(doubtful), width):
        chosen = doubtful[first : first + width]
        vectors = np.ascontiguousarray(matrix.T[chosen], dtype=np.float64)
        if (np.abs(vectors) > LARGEST_VALUE).any():
            candidates.refuse_infinite(start, stop)
        codes[chosen], gains[chosen], degrees[chosen] = _score_with_care(basis, vectors)
    savings = np.maximum(gains - degrees / basis.freedom, 0)
    return Scores(codes, gains, degrees, vif_p_values(basis, gains, degrees), savings)


def _gains(sums: Matrix, trusted_share: float, limits: tuple[float, float]) -> Floats:
    """Give each column's gain from its `sums_of` a basis's probes, or NaN where it is in doubt."""
    sums = sums.astype(np.float64, copy=False)
    unexplained = sums[-1] - orthogonal.column_squares(sums[:-2])
    trusted = unexplained > _least_trusted(sums[-1], trusted_share, limits)
    return np.where(trusted, (sums[-2] / np.sqrt(unexplained)) ** 2, np.nan)  # (1)


def _exact_gains(sums: Matrix) -> Floats:
    return _gains(sums, _TRUSTED_SHARE, _DOUBLE_RANGE)


def _least_trusted(squares: Floats, share: float, limits: tuple[float, float]) -> Floats:
    return np.where(squares < limits[1], np.maximum(share * squares, limits[0]), np.inf)


def _screened_gains(basis: Basis, matrix: Matrix, level: float, read: Read) -> Floats:
    """Give gains that are exact wherever the p-value may be within `level`."""
    if basis.spares_passes and matrix.shape[1] <= _FEW_COLUMNS < len(basis.vectors):
        return _exact_gains(_few_sums(basis, matrix))
    if level < 1 and basis.is_bounded:
        least = smallest_gain(level, basis.freedom)
        sums = read(
            basis.unbanded_probes, lambda sums: bool(are_clear(_least_gains(sums), least).any())
        )
        gains = _bounded_gains(basis, matrix, sums, least)
    elif level < 1 and matrix.dtype == np.float32 and basis.rows <= _MOST_SINGLE_ROWS:
        gains = _gains(read(basis.single_probes, None), _SINGLE_TRUSTED_SHARE, SINGLE_RANGE)
        gains[gains * _SINGLE_MARGIN >= smallest_gain(level, basis.freedom)] = np.nan
    else:
        return _exact_gains(read(basis.probes, None))
    unsettled = np.flatnonzero(np.isnan(gains))
    if 2 * len(unsettled) > len(gains):
        return _exact_gains(sums_of(basis.probes, matrix[:, : len(gains)]))
    width = max(1, _COPIED_CELLS // basis.rows)
    for first in range(0, len(unsettled), width):
        chosen = unsettled[first : first + width]
        gains[chosen] = _exact_gains(_few_sums(basis, columns_of(matrix, chosen)))
    return gains


def _few_sums(basis: Basis, columns: Matrix) -> Floats:
    """Give `sums_of(basis.probes, columns)`, where the probes may well be the larger of the two."""
    vectors = np.ascontiguousarray(columns.T, dtype=np.float64)
    products = sums_of(vectors, basis.vectors.T)[:-1].T
    return np.vstack((products, vectors @ basis.unit_residual, np.vecdot(vectors, vectors)))


def _least_gains(sums: Floats) -> Floats:
    """Give the gains that candidates would have if the fit explained only their means."""
    gains: Floats = sums[-2] ** 2 / np.maximum(sums[-1] - sums[0] ** 2, _TRUSTED_SHARE * sums[-1])
    return gains


def _bounded_gains(basis: Basis, matrix: Matrix, sums: Floats, least_gain: float) -> Floats:
    """Estimate the gains that some rows prove to be under `least_gain`. The others are NaN."""
    end = worth_scoring(_least_gains(sums), least_gain)
    matrix, sums = matrix[:, :end], sums[:, :end]
    means, newest = sums[0] / np.sqrt(len(matrix)), orthogonal.column_squares(sums[1:-2])
    products, squares = sums[-2:]
    needed = np.maximum(
        products**2 / least_gain, _least_trusted(squares, _TRUSTED_SHARE, _DOUBLE_RANGE)
    )
    if basis.bands is None:
        left = basis.prefixes.unexplained(basis.vectors, matrix, means, squares, needed)
    else:
        left = basis.bands.unexplained(matrix, means, squares, needed + newest) - newest
    gains: Floats = products**2 / left
    return gains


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
    for part in map(orthogonal.standardised, parts):
        varies |= part.any(axis=1)
        rest = orthogonal.outside(basis.vectors, part)
        rest -= np.vecdot(rest, direction)[:, None] * direction
        shares = np.vecdot(rest, rest)
        new = shares > orthogonal.REDUNDANT_SHARE
        direction = rest / np.sqrt(np.where(new, shares, np.inf))[:, None]
        gains += (direction @ basis.unit_residual) ** 2
        degrees += new
    found = faults(basis, present, varies, degrees)
    codes = np.select(list(found.values()), list(found))
    return codes, np.where(codes, 0, gains), np.maximum(degrees, 1)
