"""The fit of a generalised linear model, and the least-squares problems that stand for it.

Newton's method finds the weighted maximum likelihood. At that point, with weights w, means μ and
variances v, the score test of a candidate x is the least-squares test of

    w(y − μ)/s  on  s·x,  beside s times the fit's own terms,  where s = √(wv)               (1)

(Pregibon, 1982), so everything that tests least squares tests this too. The noise is estimated by
Σ w²(y − μ)² / Σ s², which allows for overdispersion and for sampling weights.

A multinomial fit is one softmax, and has a part like (1) for each class. A part projects out only
its own class's coefficients, which makes its test a little conservative.

A fit costs O(nk²) for each class and each of about six steps, and is made only when it is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from stream_app.engine.columns import Floats
from stream_app.engine.config import MIN_GROUP_ROWS
from stream_app.engine.fitting.basis import Basis, Working
from stream_app.engine.fitting.problem import Problem

# Keeps the coefficients finite where a term separates the classes.
_RIDGE = 1e-9
_MOST_STEPS = 50
_MOST_HALVINGS = 40
_CONVERGED = 1e-11
_LEAST_WORKING_WEIGHT = 1e-9
_SEPARATED = 1e-5


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralBasis(Basis):
    """Its `vectors` have no scale, and its `residual` is w(y − μ), of the last class if several."""

    problem: Problem = field()
    linear: Floats
    """The linear predictors, shaped like the targets."""
    null_loss: float

    @classmethod
    def of_intercept(cls, target: Basis, problem: Problem) -> "GeneralBasis":
        """Start from the least-squares fit of the intercept, which must have no fault."""
        family, weights = problem.family, problem.weights
        centre = family.link((problem.targets @ weights / len(weights))[:, None])
        linear = np.repeat(centre, len(weights), axis=1)
        means = family.mean(linear)
        return cls(
            target.vectors,
            weights * (problem.targets - means)[-1],
            target.time_order,
            None,
            _SEPARATED if family.lowest == 0 else target.rounding_rss,
            problem=problem,
            linear=linear,
            null_loss=float(weights @ family.deviances(problem.targets, means)),
        )

    def extended(self, terms: Floats) -> "GeneralBasis":
        return self.along(self.directions(terms))

    def along(self, directions: Floats) -> "GeneralBasis":
        if not len(directions):
            return replace(self)
        vectors, problem = np.vstack((self.vectors, directions)), self.problem
        linear = _maximised(problem, vectors, self.linear, _CONVERGED * self.null_loss)
        residual = problem.weights * (problem.targets - problem.family.mean(linear))[-1]
        return replace(self, vectors=vectors, residual=residual, linear=linear)

    @cached_property
    def means(self) -> Floats:
        return self.problem.family.mean(self.linear)

    @cached_property
    def losses(self) -> Floats:
        problem = self.problem
        return (
            problem.weights * problem.family.deviances(problem.targets, self.means) / self.null_loss
        )

    @cached_property
    def rss(self) -> float:
        """The share of the intercept's deviance that is left."""
        return float(self.losses.sum())

    @cached_property
    def unit_residual(self) -> Floats:
        unit: Floats = self.residual / np.linalg.norm(self.residual)
        return unit

    @cached_property
    def parts(self) -> Sequence[Basis]:
        """Classes that are too rare are not tested, and of two the second says it all."""
        targets = self.problem.targets
        tested = np.flatnonzero(targets.sum(axis=1) >= MIN_GROUP_ROWS).tolist()
        return [self.part(at) for at in (tested if len(targets) > 2 else [len(targets) - 1])]

    @cached_property
    def class_weights(self) -> Floats:
        """What makes the classes' separate χ² statistics add up to their joint one."""
        targets, weights = self.problem.targets, self.problem.weights
        return 1 - targets @ weights / len(weights) if len(targets) > 1 else np.ones(1)

    def part(self, at: int) -> Basis:
        problem, means = self.problem, self.means[at]
        working = problem.weights * problem.family.variance(means)
        usual = float(working.mean())
        scale = np.sqrt(np.maximum(working / usual, _LEAST_WORKING_WEIGHT))  # (1)
        scaled = self.vectors * scale
        # A triangular change of basis keeps the controls first.
        vectors = linalg.inv(linalg.cholesky(scaled @ scaled.T, lower=True)) @ scaled
        scores = problem.weights * (problem.targets[at] - means)
        worth = float(scores @ scores) / (usual * self.rss * self.null_loss)
        if len(problem.targets) > 2:
            worth *= float(self.class_weights[at])
        residual = scores / (scale * np.linalg.norm(scores))  # (1)
        working_form = Working(scale, self.vectors, worth, at)
        return Basis(
            vectors, residual, self.time_order, None, 0.0, problem, self.controls, working_form
        )


def first_basis(problem: Problem, general: bool = False) -> Basis:
    """Fit the intercept and the controls. Least squares stays a plain basis unless `general`."""
    targets = problem.targets
    # Nothing can be tested unless two classes are frequent enough.
    second = int(np.argsort(targets.sum(axis=1))[-2:][0])
    basis = Basis.of_target(targets[second], problem.deployed.time_order)
    basis = replace(basis, problem=problem, spares_passes=True)
    if basis.target_fault is not None:
        return basis
    if general or not problem.is_least_squares:
        basis = GeneralBasis.of_intercept(basis, problem)
    if len(controls := problem.deployed.controls):
        basis = basis.extended(controls)
    return replace(basis, controls=len(basis.vectors))


def _maximised(problem: Problem, span: Floats, start: Floats, tolerance: float) -> Floats:
    """Give the linear predictors in the span with the least deviance, by damped Newton steps."""
    family, targets, weights = problem.family, problem.targets, problem.weights
    centre = family.link((targets @ weights / len(weights))[:, None])
    ridge = _RIDGE * float(family.variance(family.mean(centre)).mean())

    def evaluated(coefficients: Floats) -> tuple[float, Floats]:
        means = family.mean(centre + coefficients @ span)
        loss = weights @ family.deviances(targets, means) + ridge * np.square(coefficients).sum()
        return float(loss), means

    coefficients = (start - centre) @ span.T
    loss, means = evaluated(coefficients)
    for _ in range(_MOST_STEPS):
        gradient = (weights * (targets - means)) @ span.T - ridge * coefficients
        step = _newton_step(problem, span, means, gradient, ridge)
        if np.vdot(step, gradient) <= tolerance:
            coefficients = coefficients + step
            break
        for _ in range(_MOST_HALVINGS):
            if (tried := evaluated(coefficients + step))[0] < loss:
                break
            step /= 2
        else:
            break
        coefficients, (loss, means) = coefficients + step, tried
    linear: Floats = centre + coefficients @ span
    return linear


def _newton_step(
    problem: Problem, span: Floats, means: Floats, gradient: Floats, ridge: float
) -> Floats:
    """Solve with each class's own Hessian. Conjugate gradients then couple the classes."""
    family, shape = problem.family, gradient.shape
    scaled = (span * np.sqrt(each) for each in problem.weights * family.variance(means))
    inverses = np.linalg.inv([each @ each.T + ridge * np.eye(len(span)) for each in scaled])

    def separately(flat: Floats) -> Floats:
        solved: Floats = inverses @ flat.reshape(*shape, 1)
        return solved.ravel()

    def hessian(flat: Floats) -> Floats:
        response = problem.weights * family.response(means, flat.reshape(shape) @ span)
        return (response @ span.T).ravel() + ridge * flat

    if len(means) == 1:
        return separately(gradient).reshape(shape)
    size = gradient.size, gradient.size
    operator, inverse = (LinearOperator(size, f, dtype=np.float64) for f in (hessian, separately))
    step: Floats = cg(operator, gradient.ravel(), rtol=1e-3, maxiter=30, M=inverse)[0]
    return step.reshape(shape)
