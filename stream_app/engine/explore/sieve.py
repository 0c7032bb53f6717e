"""A rough test of thousands of inventions at once, as lines, on a sample of the rows.

It picks the few that go on to the full test. It reads the target, so all that it sees have paid.
A pass costs one product of the stored values with the fit's vectors, in single precision.

On dependent rows hundreds pass the textbook test, and the guard would take long to refuse them. So
those get three quick statistics that foretell it: with each row's own variance, after the guard's
filter, and summed over stretches of time.
"""

import zlib
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from stream_app.engine.columns import Floats, Integers
from stream_app.engine.config import MIN_ROWS
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.inference.autoregression import Autoregression, fit_autoregression
from stream_app.engine.inference.scoring import Scores
from stream_app.engine.linalg.sums import Matrix
from stream_app.engine.verdicts import Code, Veto

_RUNS, _RUN_ROWS = 128, 128
_STRETCHES = 64
_BLOCK = 256
# Single precision cannot tell a smaller share of a column from rounding.
_LEAST_NEW = 1e-4
_DEGENERATE = 1e-9
# The guard's statistic may be this many times the quick one.
_LENIENCE = 1.15
_ALIKE = 0.85


def sample_of(basis: Basis) -> Integers:
    """Give rows in time order: all of them, or runs that are evenly spread."""
    order = np.arange(basis.rows) if basis.time_order is None else basis.time_order
    if basis.rows <= _RUNS * _RUN_ROWS:
        return order
    starts = np.arange(_RUNS) * (basis.rows - _RUN_ROWS) // (_RUNS - 1)
    return order[np.add.outer(starts, np.arange(_RUN_ROWS)).ravel()]


class Doubts(NamedTuple):
    p_values: Floats
    vetoes: Integers


class _SampledFit:
    """One part of a fit, on the sample."""

    def __init__(self, part: Basis, sample: Integers) -> None:
        vectors, residual = part.vectors[:, sample], part.unit_residual[sample]
        if len(sample) < part.rows:
            squares, axes = np.linalg.eigh(vectors @ vectors.T)
            kept = squares > _DEGENERATE
            vectors = (axes[:, kept] / np.sqrt(squares[kept])).T @ vectors
            residual = residual - (vectors @ residual) @ vectors
            residual /= np.linalg.norm(residual) or 1
        self._scale = None if part.working is None else part.working.scale[sample].astype("f4")
        self._vectors, self.residual = vectors.astype("f4"), residual.astype("f4")

    def new(self, lines: Matrix) -> Matrix:
        """Give a unit vector for what each line adds to the fit."""
        scaled = self._scaled(lines)
        rest = scaled - (scaled @ self._vectors.T) @ self._vectors
        units: Matrix = rest / _norms(rest)[:, None]
        return units

    def shares(self, lines: Matrix, unit: Matrix) -> Floats:
        """Give the share of a unit vector, outside the fit, that each explains, or NaN."""
        scaled = self._scaled(lines)
        squares, known = np.vecdot(scaled, scaled), scaled @ self._vectors.T
        left = (squares - np.vecdot(known, known)).astype(np.float64)
        shares: Floats = (scaled @ unit) ** 2 / np.where(left > _LEAST_NEW * squares, left, np.nan)
        return shares

    def statistics(self, lines: Matrix) -> tuple[Floats, Floats]:
        """Give each line's statistic with unequal noise, and what dependence in time leaves."""
        z = self.new(lines)
        scores = z @ self.residual
        errors = self.residual - scores[:, None] * z
        starts = np.linspace(0, z.shape[1], min(_STRETCHES, z.shape[1]), False).astype(np.int64)
        stretches = np.add.reduceat(terms := z * errors, starts, axis=1)
        own, slow = (np.abs(scores) / _norms(each) for each in (terms, stretches))
        if self._filter.does_nothing:
            return own, own
        z, residual = self._filter.filter(z), self._filter.filter(self.residual[None])[0]
        slopes = (filtered := z @ residual) / _norms(z) ** 2
        quick = np.sign(scores) * filtered / _norms(z * (residual - slopes[:, None] * z))
        return own, np.maximum(slow, np.minimum.reduce([own, quick, 2 * slow]))

    @cached_property
    def _filter(self) -> Autoregression:
        return fit_autoregression(self.residual.astype(np.float64))

    def _scaled(self, lines: Matrix) -> Matrix:
        return lines if self._scale is None else lines * self._scale


class InventionSieve:
    def __init__(self, sample: Integers, room: int) -> None:
        self._sample, self._count = sample, 0
        self._lines = np.empty((room, len(sample)), np.float32)
        self._seen: set[int] = set()
        self._latest: tuple[Basis, list[_SampledFit]] | None = None

    def add(self, values: Floats) -> bool:
        """Keep a column, unless it says nothing, or only what an earlier one does."""
        present = values[known := ~np.isnan(values)]
        if len(present) < MIN_ROWS:
            return False
        line = np.where(known, values - present.mean(), 0)
        if (largest := np.abs(line).max()) <= _DEGENERATE * np.abs(present).max():
            return False
        line /= largest
        if (digest := zlib.crc32(np.rint(line * 1e6).astype(np.int32).data)) in self._seen:
            return False
        self._seen.add(digest)
        self._lines[self._count] = line / np.linalg.norm(line)
        self._count += 1
        return True

    def score(self, basis: Basis, indices: Integers) -> Scores:
        """Estimate what the textbook test of all the rows would give."""
        gains = np.array([self._shares(fit, indices, fit.residual) for fit in self._fits(basis)])
        codes = np.where(np.isnan(gains).all(axis=0), Code.REDUNDANT, 0).astype(np.uint8)
        # Noise gains 1/rows on the sample, and less on all the rows.
        gains = np.clip(np.nan_to_num(gains) - (1 / len(self._sample) - 1 / basis.rows), 0, 1)
        best = gains.max(axis=0)
        p_values = np.minimum(len(gains) * special.chdtrc(1, best * basis.freedom), 1)
        savings = np.array([part.worth for part in basis.parts]) @ (gains - 1 / basis.freedom)
        return Scores(codes, best, np.ones(len(indices), np.int64), p_values, savings.clip(0, 1))

    def doubts(self, basis: Basis, indices: Integers) -> Doubts:
        """Foretell the guard's p-values, on the low side, and what would raise them."""
        fits, found = self._fits(basis), np.zeros((2, len(indices)))
        for start in range(0, len(indices), _BLOCK):
            lines = self._lines[indices[block := slice(start, start + _BLOCK)]]
            found[:, block] = np.max([fit.statistics(lines) for fit in fits], axis=0)
        squares = (_LENIENCE * found[1]) ** 2 * basis.rows / len(self._sample)
        vetoes = np.where(found[1] < found[0], Veto.TIME, Veto.UNEQUAL_NOISE)
        return Doubts(np.minimum(len(fits) * special.chdtrc(1, squares), 1), vetoes)

    def alike(self, basis: Basis, index: int, indices: Integers) -> Integers:
        """Give those that would add much the same to the fit as this one."""
        fit = self._fits(basis)[0]
        return indices[self._shares(fit, indices, fit.new(self._lines[[index]])[0]) > _ALIKE]

    def _shares(self, fit: _SampledFit, indices: Integers, unit: Matrix) -> Floats:
        blocks = np.split(indices, range(_BLOCK, len(indices), _BLOCK))
        return np.concatenate([fit.shares(self._lines[block], unit) for block in blocks])

    def _fits(self, basis: Basis) -> list[_SampledFit]:
        if self._latest is None or self._latest[0] is not basis:
            self._latest = basis, [_SampledFit(part, self._sample) for part in basis.parts]
        return self._latest[1]


def _norms(vectors: Matrix) -> Floats:
    norms: Floats = np.sqrt(np.vecdot(vectors, vectors)) + 1e-15
    return norms
