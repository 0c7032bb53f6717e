"""Cheap proof that numbers miss their bid in every look, with curves, controls or a general fit.

A line and its interactions need only products with vectors that are known beforehand. Those are
taken in single precision, and the most that this can err by is allowed for.

A curve costs six times as much. With b the products of its ramps T with the residual, and
U = TTᵀ − (TQ)(TQ)ᵀ what the fit leaves of them, its gain is bᵀU⁻¹b. Nearly all of the cost is in
TQ. So b is taken on all of the rows, and U is bounded as `bands` explains for a line:

    U ⪰ Σ over some bands of rows of (what the band's own fit leaves of T), less margins     (1)

The margins cover rounding and the bands' ridge. They also hold what the screen takes for an echo,
so a proof shows too that the screen would test the number, and in all of its directions.

Whatever is not proved is left to the screen, so no verdict depends on this. A proved curve's gain
is an estimate. It comes from the first band unless later ones belie that, so that it seldom depends
on how many bands the proof took.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import constants, special

from stream_app.engine.columns import Floats, Integers, Mask
from stream_app.engine.data.features import KNOTS, knot_ranks, makes_curve
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.deployed import ECHO_SHARE
from stream_app.engine.inference import looks
from stream_app.engine.inference.partners import partners_of, rough_probes
from stream_app.engine.linalg import orthogonal, ramps
from stream_app.engine.linalg.bands import RIDGE, SINGLE_RANGE, band_probes
from stream_app.engine.linalg.ramps import Singles
from stream_app.engine.linalg.sums import Matrix

# A gain this many times the least that can pass is likely to be accepted.
_CLEAR_MARGIN = 1.2
# The guard may reject many such gains in a row, and each early end costs another read.
_FEWEST_SCORED = 64
# Preparing a fit for proofs costs about what the screen does for this many numbers.
_FEWEST_NUMBERS = 16
_BAND_ENDS = (3 / 16, 5 / 16, 8 / 16)
# Rows are dealt to bands in chunks. Long ones are read faster, and many give a better sample.
_CHUNKS, _SHORTEST_CHUNK = 80, 32
_FEWEST_BAND_ROWS = 512
_ROWS_PER_VECTOR = 4
# (a + e)² ≤ (1 + δ)a² + (1 + 1/δ)e², which turns an error e into a margin.
_DELTA = 0.01
# The first band's estimate gives way where it is this many times that of all that were taken.
_ALIKE = 1.5
# The share of the rows from which an estimate is good enough to give up on.
_PATIENCE = 0.2
_RAMPS = KNOTS - 1
# A curve's variance is at most this form in the ramps' rises: its knots' heights about their mean.
_HEIGHTS = np.tri(KNOTS, _RAMPS, -1)
_MOST_VARIANCE = (_HEIGHTS - _HEIGHTS.mean(axis=0)).T @ _HEIGHTS

_prepared: "WeakKeyDictionary[Basis, dict[bool, _Probes]]" = WeakKeyDictionary()


class Misses(NamedTuple):
    """The numbers that are proved to miss. The arrays' last axis has one entry for each."""

    scored: int
    """How many columns were looked at. They end soon after one that is likely to be accepted."""
    indices: Integers
    squares: Floats
    """The χ² statistics, by part and shape."""
    degrees: Integers
    bends: Mask
    rough: Floats
    """The least of the `rough_p_values`."""


def are_clear(gains: Floats, least_gain: float) -> Mask:
    return gains > _CLEAR_MARGIN * least_gain


def worth_scoring(gains: Floats, least_gain: float) -> int:
    """Give how many of a run to score, from gains that are at most the true ones."""
    clear = np.flatnonzero(are_clear(gains, least_gain))
    return min(max(int(clear[0]) + 1, _FEWEST_SCORED), len(gains)) if len(clear) else len(gains)


def repays(basis: Basis, count: int, level: float) -> bool:
    roomy = basis.rows >= 2 * _ROWS_PER_VECTOR * (len(basis.vectors) + KNOTS)
    return 0 < level < 1 and count >= _FEWEST_NUMBERS and roomy


@np.errstate(all="ignore")
def proved_misses(basis: Basis, matrix: Matrix, curves: bool, level: float) -> Misses:
    """Find columns that can be tested, and whose p-value in the screen is above `level`."""
    numbers, parts = _Numbers.of(matrix, curves), basis.parts
    partners = len(partners_of(basis)) * curves
    share, interaction_share = looks.shares(len(parts), np.arange(2), partners)
    # By degrees of freedom from 1, and by whether a number bends.
    limits = special.chdtri(np.arange(1, KNOTS)[:, None], level * share) / basis.freedom
    prepared = [_probes_of(part, partners > 0) for part in parts]
    all_sums = np.array(
        [ramps.ramp_sums(numbers.singles, numbers.knots, p.residual, p.weights).T for p in prepared]
    )
    scored = worth_scoring((all_sums[:, -2] ** 2 / all_sums[:, -1]).max(axis=0), limits[0, 1])
    numbers = numbers.first(scored)
    degrees = np.array([np.ones(len(numbers.bends), np.int64), (numbers.units > 0).sum(axis=0)])
    line_limits, curve_limits = limits[np.maximum(degrees - 1, 0), numbers.bends.astype(int)]
    proved, rough = numbers.varies.copy(), np.ones(len(numbers.varies))
    gains = np.zeros((len(parts), *degrees.shape))
    for probes, sums, own in zip(prepared, all_sums[..., :scored], gains, strict=True):
        lines = _Lines(probes, numbers.singles, sums[-1])
        own[0] = lines.gains
        proved &= lines.are_under(line_limits, level * interaction_share)
        rough = np.minimum(rough, lines.rough_p_values())
        if basis.problem is not None and probes is prepared[0]:
            suspects = np.flatnonzero(proved & lines.follow(basis.controls))
            proved[suspects] = ~basis.problem.deployed.may_determine(numbers.singles, suspects)
        bent = np.flatnonzero(proved & numbers.bends)
        own[1, bent] = _curve_gains(probes, numbers, bent, sums[:_RAMPS, bent], curve_limits[bent])
        proved &= ~np.isnan(own[1])
    at, shapes = np.flatnonzero(proved), slice(1 + curves)
    squares = gains[:, shapes, at] * basis.freedom
    each_part = np.broadcast_to(degrees[shapes, at], squares.shape)
    return Misses(scored, at, squares, each_part, numbers.bends[at], rough[at])


@dataclass(frozen=True)
class _Numbers:
    singles: Singles
    knots: Singles
    varies: Mask
    bends: Mask
    units: Floats
    """For each ramp and number, what makes its height 1, or 0 where there is no such ramp."""
    blur: Floats
    """The most that rounding has moved a ramp's value, in those units."""

    @classmethod
    def of(cls, matrix: Matrix, curves: bool) -> "_Numbers":
        singles, centres, ranked = ramps.narrowed(matrix, knot_ranks(np.array([len(matrix)]))[0])
        spread, size = ranked[:, -1] - ranked[:, 0], np.abs(ranked).max(axis=1)
        knots, bends = ranked[:, 1:-1] - centres[:, None], makes_curve(ranked) & curves
        heights = np.diff(ranked[:, 1:-1]).T * bends
        units = np.where(heights > 0, 1 / heights, 0)
        # The screen rounds too, as it divides by the spread, and tiny squares underflow.
        moved = 4 * ramps.EPSILON * np.abs(knots).max(axis=1) + 1e-15 * spread + 1e-18
        varies = spread > 2 * orthogonal.ROUNDING * size
        return cls(singles, knots.astype(np.float32), varies, bends, units, moved * units)

    def first(self, count: int) -> "_Numbers":
        singles, knots = self.singles[:count], self.knots[:count]
        return _Numbers(
            singles,
            knots,
            self.varies[:count],
            self.bends[:count],
            self.units[:, :count],
            self.blur[:, :count],
        )


class _Probes:
    """One part of a fit, in single precision and with its scale, for numbers that have none."""

    def __init__(self, part: Basis, interactions: bool) -> None:
        self.vectors, self.freedom = part.vectors, part.freedom
        self._scale = part.scaled(np.ones(part.rows))
        self.weights = np.square(self._scale).astype(np.float32)
        self.mass = float(self._scale @ self._scale)
        rough, self.marks = rough_probes(part) if interactions else (self.vectors[:0], np.eye(0))
        self.rough_squares = np.vecdot(rough, rough) @ self.marks
        self.for_lines = np.vstack((self.vectors, part.unit_residual, rough), dtype=np.float32)
        self.for_lines *= self._scale.astype(np.float32)
        self.residual = self.for_lines[len(self.vectors)]
        self.bands = [
            _Band(part, self._scale, chunks)
            for chunks in _banded_chunks(self._scale, len(part.vectors))
        ]


class _Band:
    """Chunks of rows from all over the window, so that a number that drifts is seen whole."""

    def __init__(self, part: Basis, scale: Floats, chunks: Integers) -> None:
        self._vectors, self._chunks = part.vectors, chunks
        self._scale = self.of(scale[None])[0]
        self.weights = np.square(self._scale).astype(np.float32)
        kept = (1 - len(part.vectors) / len(self._scale)) * part.rows / part.freedom
        self.share = kept * float(self._scale @ self._scale) / float(scale @ scale)
        """The share of U that it can be expected to hold."""

    def of(self, series: Matrix, at: Integers | None = None) -> Matrix:
        """Copy its rows of these series, or of all."""
        at = np.arange(len(series)) if at is None else at
        copy: Matrix = _in_chunks(series)[at[:, None], self._chunks].reshape(len(at), -1)
        return copy

    @cached_property
    def probes(self) -> Singles:
        return ramps.by_rows(band_probes(self.of(self._vectors)) * self._scale)


def _in_chunks(series: Matrix) -> Matrix:
    """Give each series an axis of chunks. The few rows that fill none are in no band."""
    rows = series.shape[1]
    length = max(_SHORTEST_CHUNK, rows // _CHUNKS)
    return series[:, : rows - rows % length].reshape(len(series), -1, length)


def _banded_chunks(scale: Floats, vectors: int) -> list[Integers]:
    """Deal the chunks to bands. Multiples of the golden ratio spread evenly, and have no period."""
    weights = np.square(_in_chunks(scale[None])[0])
    (count, length), fewest = weights.shape, max(_FEWEST_BAND_ROWS, _ROWS_PER_VECTOR * vectors)
    order = np.argsort(np.arange(count) * constants.golden % 1)
    weights, ends = weights[order], [0]
    for end in (max(int(share * count), 1) for share in _BAND_ENDS):
        # Unequal weights make rows count for fewer, and the estimate needs them all the same.
        counted = weights[:end].sum() ** 2 / np.square(weights[:end]).sum()
        if min(length * (end - ends[-1]), length * (count - end), counted) >= fewest:
            ends.append(end)
    return list(map(np.sort, np.split(order, ends[1:])))


def _probes_of(part: Basis, interactions: bool) -> _Probes:
    known = _prepared.setdefault(part, {})
    if interactions not in known:
        known[interactions] = _Probes(part, interactions)
    return known[interactions]


class _Lines:
    """The looks at some numbers' lines and interactions. Numbers are the arrays' last axis."""

    def __init__(self, probes: _Probes, singles: Singles, squares: Floats) -> None:
        count, self._probes = len(probes.vectors), probes
        self._squares = np.where(squares > SINGLE_RANGE[0], squares, np.nan)
        products = np.square(ramps.line_sums(singles, probes.for_lines))
        self._explained, self._own = products[:count], products[count]
        self._interactions = self._own + probes.marks.T @ products[count + 1 :]
        self._degrees = 1 + probes.marks.sum(axis=0)
        self._left = squares - self._explained.sum(axis=0)
        self._doubt = ramps.LINE_ROUNDING * (2.2 * np.sqrt(count) + 2) * self._squares
        self.gains = self._own / self._left

    def are_under(self, limits: Floats, interaction_level: float) -> Mask:
        """Mark those that are no echo, whose gain is under its limit, and with no interaction."""
        probes, error = self._probes, ramps.LINE_ROUNDING * np.sqrt(self._squares)
        needed = np.maximum((np.sqrt(self._own) + error) ** 2 / limits, ECHO_SHARE * self._squares)
        most = (
            np.sqrt(self._interactions) + np.outer(np.sqrt(1 + probes.rough_squares), error)
        ) ** 2
        most *= (probes.freedom / special.chdtri(self._degrees, interaction_level))[:, None]
        under: Mask = self._left - self._doubt > np.maximum(needed, most.max(axis=0, initial=0))
        return under & (self._squares < SINGLE_RANGE[1])

    def follow(self, controls: int) -> Mask:
        """Mark those of which the controls may explain enough for a plain function of them."""
        explained, centred = (
            self._explained[1:controls].sum(axis=0),
            self._squares - self._explained[0],
        )
        follow: Mask = explained + 2 * self._doubt > looks.SUSPECT_SHARE * centred
        return follow

    def rough_p_values(self) -> Floats:
        least = np.ones(len(self._left))
        for degrees in np.unique(self._degrees):
            gains = self._interactions[self._degrees == degrees].max(axis=0) / self._left
            least = np.minimum(least, special.chdtrc(degrees, gains * self._probes.freedom))
        return least


def _curve_gains(
    probes: _Probes, numbers: _Numbers, chosen: Integers, products: Floats, limits: Floats
) -> Floats:
    """Estimate the gains that the bands prove to be under their limits. The others are NaN."""
    units, blur = numbers.units[:, chosen], numbers.blur[:, chosen]
    products, exists = products * units, units > 0
    limits = limits * (1 - _DELTA) / (1 + _DELTA)
    errors = (np.square(ramps.RAMP_ROUNDING + blur) / limits + np.square(blur)).sum(axis=0)
    bound = -ECHO_SHARE * probes.mass * _MOST_VARIANCE[..., None] * exists * exists[:, None]
    _diagonal(bound)[:] += np.where(exists, -errors * probes.mass * (1 + 1 / _DELTA), 1)
    first, latest = np.full(len(chosen), np.nan), np.full(len(chosen), np.nan)
    at, share = np.arange(len(chosen)), 0.0
    for band in probes.bands:
        if not len(at):
            break
        left, margins = _left_in(band, probes, numbers, chosen[at])
        share += band.share
        if band is probes.bands[0]:
            first = share * _gains(left + np.eye(_RAMPS)[..., None] * ~exists, products)
        _diagonal(left)[:] -= margins
        bound = bound + left  # (1)
        gains = _gains(bound, products[:, at])
        enough = gains < limits[at]
        latest[at[enough]] = share * gains[enough]
        # More bands are unlikely to help one whose estimate is over the limit.
        going = ~enough & ~((share > _PATIENCE) & (share * gains > limits[at]))
        at, bound = at[going], bound[..., going]
    estimates: Floats = np.where(first < np.minimum(_ALIKE * latest, limits), first, latest)
    return estimates


def _left_in(
    band: _Band, probes: _Probes, numbers: _Numbers, at: Integers
) -> tuple[Floats, Floats]:
    """Give what a band's own fit leaves of each number's ramps, and a margin for each ramp."""
    singles, units = band.of(numbers.singles, at), numbers.units[:, at]
    products, grams = ramps.ramp_products(singles, numbers.knots[at], band.probes, band.weights)
    left = np.multiply((grams - products @ products.mT).T, units * units[:, None], order="C")
    squares = grams.diagonal(axis1=1, axis2=2).T * units**2
    rounding = ramps.products_rounding(singles.shape[1], len(probes.vectors))
    # A sum of six ramps has at most six times the sum of their squares.
    return left, _RAMPS * (rounding * squares + 2 * RIDGE * probes.mass)


def _diagonal(matrices: Floats) -> Floats:
    view: Floats = np.einsum("iij->ij", matrices)
    return view


def _gains(matrices: Floats, products: Floats) -> Floats:
    """Give bᵀU⁻¹b for each of a stack, or NaN where U is not positive definite.

    LAPACK would refuse the whole stack for one such matrix.
    """
    gains = np.zeros(products.shape[1])
    while len(products):
        pivot = np.where(matrices[0, 0] > 0, matrices[0, 0], np.nan)
        gains += products[0] ** 2 / pivot
        factors = matrices[0, 1:] / pivot
        products = products[1:] - factors * products[0]
        matrices = matrices[1:, 1:] - factors[:, None] * matrices[0, 1:]
    return gains
