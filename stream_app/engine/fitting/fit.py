"""The fit of a design, in the forms that the engine reads.

For least squares there are three. All solve one problem, so whatever changes the problem belongs in
the design or in `Fit`. They differ in cost and in rounding, and a replay must repeat each one's.

A design with a `Problem` is fitted by likelihood. That gives an `Equation`, and least-squares fits
that stand for it near its maximum.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_app.engine.columns import Floats
from stream_app.engine.data.classes import Classes
from stream_app.engine.data.features import Feature
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.design import Design
from stream_app.engine.fitting.general import GeneralBasis, first_basis
from stream_app.engine.fitting.problem import Problem
from stream_app.engine.linalg import orthogonal
from stream_app.engine.linalg.moments import Moments
from stream_app.engine.linalg.normal import NormalEquations
from stream_app.engine.linalg.sliding import SlidingSolver, Solution

# A term of which the controls leave less than this share has no coefficient of its own.
_ABSORBED_SHARE = 1e-8


@dataclass(frozen=True)
class Equation:
    """A general fit's coefficients, on the link's scale, for rows of the newest deployment."""

    controls: tuple[Feature, ...]
    coefficients: tuple[tuple[float, ...], ...]
    """For each modelled class: the intercept, the controls' terms, and the features' terms."""
    r_squared: float
    """The share of the deviance that is explained."""

    def means(self, design: Design) -> Floats:
        """Predict the rows of a design with the same features and classes."""
        assert design.problem is not None
        controls = design.problem.deployed.terms(self.controls)
        terms = np.vstack((np.ones(design.rows), controls, design.values[:-1]))
        with np.errstate(all="ignore"):
            return design.problem.family.mean(np.nan_to_num(np.array(self.coefficients) @ terms))

    def solution(self) -> Solution:
        """Give the features' coefficients, in the order of `coefficient_names`."""
        table = np.array(self.coefficients)
        own = table[:, 1 + sum(len(feature.fills) for feature in self.controls) :].T.ravel()
        if len(table) > 1:
            return Solution(np.concatenate((own, table[:, 0])), 0.0, self.r_squared)
        return Solution(own, float(table[0, 0]), self.r_squared)


def coefficient_names(terms: list[str], classes: Classes, intercepts: bool = True) -> list[str]:
    """A multinomial fit has a coefficient for each term and class, and then each intercept."""
    if len(classes.modelled) < 2:
        return terms
    named = [*terms, "intercept"] if intercepts else terms
    return [f"{term} [{label}]" for term in named for label in classes.modelled]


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
        if self.design.problem is not None:
            return self.equation.solution()
        values = self.design.values
        return SlidingSolver(lambda start, stop: values[:, start:stop]).solve(0, self.design.rows)

    def basis_before(self, name: str) -> Basis:
        """For testing: the fit of the features before this one. Ask in their order."""
        values, problem = self.design.values, self.design.problem
        stop = self.design.terms[name].start
        basis, start = self._grown or (
            Basis.of_target(values[-1]) if problem is None else first_basis(problem),
            0,
        )
        self._grown = basis.extended(values[start:stop]) if stop > start else basis, stop
        return self._grown[0]

    @cached_property
    def general(self) -> GeneralBasis | None:
        """The fit by likelihood, unless the target has too few rows or too little variety."""
        first = first_basis(self._problem, general=True)
        return first.extended(self.design.values[:-1]) if isinstance(first, GeneralBasis) else None

    @cached_property
    def equation(self) -> Equation:
        problem, terms = self._problem, self.design.values[:-1]
        if self.general is None:
            centres = problem.family.link(problem.targets.mean(axis=1, keepdims=True))
            table = np.hstack((centres, np.zeros((len(centres), len(terms)))))
            return Equation((), tuple(map(tuple, table.tolist())), 0.0)
        deployed = problem.deployed
        own = slice(len(deployed.controls), None)
        newest = slice(sum(len(feature.fills) for feature in deployed.features))
        fits = (
            Fit(Design(np.vstack((deployed.controls, terms, linear)), ())).solution()
            for linear in self._linear
        )
        rows = ((f.intercept, *f.coefficients[newest], *f.coefficients[own]) for f in fits)
        coefficients = tuple(tuple(map(float, row)) for row in rows)
        return Equation(deployed.features, coefficients, 1 - self.general.rss)

    def weighted(self) -> list["Fit"]:
        """For estimates: for each class, Newton's least squares, less the controls."""
        fits = []
        for at, linear in enumerate(self._linear):
            assert self.general is not None
            part, problem = self.general.part(at), self._problem
            variance = problem.family.variance(self.general.means[at])
            errors = problem.weights * (problem.targets[at] - self.general.means[at])
            errors /= np.mean(problem.weights * variance)
            values = part.scaled(_shifted(np.vstack((self.design.values[:-1], linear))))
            values[-1] += part.unscaled(errors)
            fits.append(self._beside(part.vectors[: part.controls], values))
        return fits

    def unweighted(self) -> list["Fit"]:
        """For dependence: for each class, a fit with no scale whose residual is w(y − μ)."""
        fits = []
        for at, linear in enumerate(self._linear):
            assert self.general is not None
            problem, means = self._problem, self.general.means[at]
            usual = np.mean(problem.weights * problem.family.variance(means))
            target = usual * linear + problem.weights * (problem.targets[at] - means)
            values = _shifted(np.vstack((self.design.values[:-1], target)))
            fits.append(self._beside(self.general.vectors[: self.general.controls], values))
        return fits

    @property
    def _problem(self) -> Problem:
        assert self.design.problem is not None
        return self.design.problem

    @property
    def _linear(self) -> Floats:
        """The linear predictors, if any. Several are taken against their weighted mean."""
        if self.general is None:
            return np.empty((0, self.design.rows))
        linear: Floats = self.general.linear
        return linear - (1 - self.general.class_weights) @ linear

    def _beside(self, controls: Floats, values: Floats) -> "Fit":
        rest = orthogonal.outside(controls, values)
        rest[np.vecdot(rest, rest) <= _ABSORBED_SHARE * np.vecdot(values, values)] = 0
        return through_origin(rest, self.design, self.design.rows)


def through_origin(values: Floats, like: Design, rows: int) -> Fit:
    """Fit values that stand for so many rows, and have the intercept projected out already."""
    moments = Moments(rows, np.zeros(len(values)), values @ values.T)
    return Fit(Design(values, like.features, moments))


def _shifted(values: Floats) -> Floats:
    """Subtracting one of its own values makes a constant row exactly zero."""
    return values - values[:, :1]
