"""The least-squares fit of a design, in the three forms that the engine reads.

All three solve one problem, so whatever changes the problem belongs in the design or in `Fit`.
They differ in cost and in rounding, and a replay must repeat each one's rounding.
"""

from functools import cached_property

from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.design import Design
from stream_app.engine.linalg.normal import NormalEquations
from stream_app.engine.linalg.sliding import SlidingSolver, Solution


class Fit:
    def __init__(self, design: Design) -> None:
        self.design = design
        self._grown: tuple[Basis, int] | None = None  # with the number of terms in it

    @cached_property
    def normal(self) -> NormalEquations:
        """For monitoring: the quickest form, with variances, and with fewer digits."""
        return NormalEquations(self.design.values, self.design.moments)

    def solution(self) -> Solution:
        """For reporting: coefficients with all their digits."""
        values = self.design.values
        return SlidingSolver(lambda start, stop: values[:, start:stop]).solve(0, self.design.rows)

    def basis_before(self, name: str) -> Basis:
        """For testing: the fit of the features before this one. Ask in their order."""
        values, stop = self.design.values, self.design.terms[name].start
        basis, start = self._grown or (Basis.of_target(values[-1]), 0)
        self._grown = basis.extended(values[start:stop]) if stop > start else basis, stop
        return self._grown[0]
