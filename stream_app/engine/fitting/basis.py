"""The current fit, in the form that tests need: orthonormal vectors, and the residual."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from stream_app.engine.columns import Column, Floats, Integers
from stream_app.engine.config import MIN_GROUP_ROWS, MIN_ROWS
from stream_app.engine.fitting.problem import Problem
from stream_app.engine.linalg import orthogonal
from stream_app.engine.linalg.bands import Bands, banded_count
from stream_app.engine.linalg.prefixes import Prefixes
from stream_app.engine.verdicts import Code

_EXACT_FIT = 1e-20
# A residual with more of the target's variance than this is orthogonal to the fit to 12 digits.
_CLEAN_RSS = 1e-4


class _Stack:
    """Vectors with room for more, so that a fit and those that extend it can share them."""

    def __init__(self, vectors: Floats, more: int) -> None:
        self._used = len(vectors)
        self._buffer = np.empty((more + self._used * 3 // 2, vectors.shape[1]))
        self._buffer[: self._used] = vectors
        self._leverage: tuple[int, Floats] = 0, np.empty(0)

    @cached_property
    def prefixes(self) -> Prefixes:
        return Prefixes(*self._buffer.shape)

    def leverage(self, count: int) -> Floats:
        """Give the `column_squares` of the first vectors, to the bit, from an earlier answer."""
        known, squares = self._leverage
        if not 0 < known <= count:
            squares = orthogonal.column_squares(self._buffer[:count])
        elif known < count:
            more = self._buffer[known:count]
            factors = np.vstack((squares, more)), np.vstack((np.ones_like(squares), more))
            squares = np.einsum("ij,ij->j", *factors)
        self._leverage = count, squares
        return squares

    def can_extend(self, count: int, more: int) -> bool:
        return count == self._used and count + more <= len(self._buffer)

    def push(self, vectors: Floats) -> Floats:
        """Add vectors, and give all of them."""
        self._buffer[self._used : self._used + len(vectors)] = vectors
        self._used += len(vectors)
        return self._buffer[: self._used]


@dataclass(frozen=True, eq=False)
class Working:
    """What makes one part of a general fit least squares: each row is multiplied by a scale."""

    scale: Floats
    """The root of each row's working weight. The mean square is 1."""
    span: Floats
    """Orthonormal rows that span the same terms with no scale."""
    worth: float
    """The share of the whole fit's loss that a gain of 1 in this part stands for."""
    part: int
    """Its row of the targets."""


@dataclass(frozen=True, eq=False)
class Basis:
    """The least-squares fit of a target on some rows. A feature enters in O(nk), with no refit."""

    vectors: Floats
    """Orthonormal rows that span the intercept and the selected features."""
    residual: Floats
    """In units that make the target's sum of squares 1."""
    time_order: Integers | None
    target_fault: Code | None
    rounding_rss: float
    """A residual sum of squares this small is only rounding."""
    problem: Problem | None = None
    controls: int = 1
    """How many of the vectors span the intercept and the controls."""
    working: Working | None = None
    """Only in a part of a general fit."""
    spares_passes: bool = False
    """The switch of that name."""
    _stack: _Stack | None = None
    _earlier_bands: Bands | None = None

    @classmethod
    def of_target(cls, y: Floats, time_order: Integers | None = None) -> "Basis":
        """Fit the intercept alone. `time_order` sorts the rows by time, if they are not."""
        intercept = orthogonal.constant_vector(len(y))
        if len(y) < MIN_ROWS:
            return cls(intercept, np.zeros(len(y)), time_order, Code.TOO_FEW_ROWS, 0.0)
        residual = orthogonal.standardised(y[None])[0]
        if not residual.any():
            return cls(intercept, residual, time_order, Code.CONSTANT_TARGET, 0.0)
        lows, highs = np.count_nonzero(y == y.min()), np.count_nonzero(y == y.max())
        too_rare = lows + highs == len(y) and min(lows, highs) < MIN_GROUP_ROWS
        rounding = orthogonal.ROUNDING * np.abs(y).max() / np.ptp(y) * np.ptp(residual)
        return cls(
            intercept,
            residual,
            time_order,
            Code.TOO_FEW_POSITIVES if too_rare else None,
            max(_EXACT_FIT, len(y) * float(rounding) ** 2),
        )

    def extended(self, terms: Floats) -> "Basis":
        """Give the fit with one more feature. Terms that add nothing are left out."""
        return self if self.target_fault is not None else self.along(self.directions(terms))

    def along(self, directions: Floats) -> "Basis":
        """Give the fit with these `directions` too."""
        stack = self._stack
        if stack is None or not stack.can_extend(len(self.vectors), len(directions)):
            stack = _Stack(self.vectors, len(directions))
        residual = orthogonal.outside(directions, self.residual)
        return replace(
            self,
            vectors=stack.push(directions),
            residual=residual,
            _stack=stack,
            _earlier_bands=self.bands,
        )

    def extended_by_each(self, terms: Floats, sizes: Sequence[int], room: int) -> "Basis":
        """Give the bits of `extended` for features of these sizes in turn, with less work.

        `room` is how many terms are to come in all, so that the vectors are not copied again.
        """
        if self.target_fault is not None:
            return self
        basis, terms = self, self.scaled(orthogonal.standardised(terms))
        if self._stack is None or not self._stack.can_extend(len(self.vectors), room):
            basis = replace(self, _stack=_Stack(self.vectors, room))
        for start, stop in pairwise(accumulate(sizes, initial=0)):
            basis = basis.along(orthogonal.new_directions(basis.vectors, terms[start:stop]))
        return basis

    def directions(self, terms: Floats) -> Floats:
        """Give orthonormal directions for what the terms would add."""
        return orthogonal.new_directions(self.vectors, self.scaled(orthogonal.standardised(terms)))

    def scaled(self, vectors: Floats) -> Floats:
        return vectors if self.working is None else vectors * self.working.scale

    def unscaled(self, vectors: Floats) -> Floats:
        return vectors if self.working is None else vectors / self.working.scale

    @property
    def parts(self) -> Sequence["Basis"]:
        """The least-squares fits in which candidates are tested."""
        return (self,)

    def part(self, at: int) -> "Basis":
        """Give the least-squares fit for this row of the targets."""
        return self

    def input(self, name: str) -> Column:
        """Give the values of one of the deployed model's inputs."""
        assert self.problem is not None
        return self.problem.deployed.inputs[name]

    @property
    def groups(self) -> tuple[Integers, ...]:
        return () if self.problem is None else self.problem.groups

    @property
    def worth(self) -> float:
        return 1.0 if self.working is None else self.working.worth

    @property
    def losses(self) -> Floats:
        """Each row's part of `rss`."""
        return np.square(self.residual)

    @property
    def rows(self) -> int:
        return len(self.residual)

    @property
    def freedom(self) -> int:
        """The residual's degrees of freedom, n − 1 − k."""
        return self.rows - len(self.vectors)

    @cached_property
    def rss(self) -> float:
        """The share of the target's variance that is unexplained, 1 − R²."""
        scores = self.scaled(self.residual)
        return float(scores @ scores)

    @property
    def fault(self) -> Code | None:
        """Why nothing can be tested against this fit, if that is so."""
        if self.target_fault is not None:
            return self.target_fault
        if self.rss <= self.rounding_rss:
            return Code.EXACT_FIT
        return Code.TOO_FEW_ROWS if self.freedom <= MIN_GROUP_ROWS else None

    @cached_property
    def unit_residual(self) -> Floats:
        is_clean = self.spares_passes and self.rss > _CLEAN_RSS
        residual = self.residual if is_clean else orthogonal.outside(self.vectors, self.residual)
        unit: Floats = residual / np.sqrt(self.rss)
        return unit

    @property
    def leverage(self) -> Floats:
        if self._stack is None:
            return orthogonal.column_squares(self.vectors)
        return self._stack.leverage(len(self.vectors))

    @cached_property
    def probes(self) -> Floats:
        """The vectors and then the unit residual: one product with these tests a block."""
        return np.vstack((self.vectors, self.unit_residual))

    @cached_property
    def single_probes(self) -> NDArray[np.float32]:
        return self.probes.astype(np.float32)

    @property
    def is_bounded(self) -> bool:
        """Whether it has so many vectors that a bound from some of the rows saves time."""
        return banded_count(*self.vectors.shape) > 0

    @property
    def prefixes(self) -> Prefixes:
        assert self._stack is not None
        return self._stack.prefixes

    @cached_property
    def bands(self) -> Bands | None:
        """Bands of all but the newest few vectors, if they would save time."""
        count, earlier = banded_count(*self.vectors.shape), self._earlier_bands
        if earlier is not None and len(earlier.vectors) == count:
            return earlier
        return Bands(self.vectors[:count]) if count and not self.spares_passes else None

    @cached_property
    def unbanded_probes(self) -> Floats:
        """The intercept, the vectors that are not in the bands, and the unit residual."""
        newest = self.vectors[len((self.bands or self).vectors) :]
        return np.vstack((self.vectors[0], newest, self.unit_residual))
