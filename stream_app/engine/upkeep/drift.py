"""The error on rows that have not been learned from, and the detection of a lasting rise.

The predictor is fitted to the window when its features change, and then left alone, as a deployed
model is. It scores each new row once, a batch at a time. A batch's root mean square error, without
glitches, is z standard deviations above the usual one, and Page's CUSUM

    alarm ← max(0, alarm + min(z, 4) − 1.5)                                                 (1)

reports drift at 6, which takes at least three batches. The standard deviation is the largest of
that between batches, that implied by runs of rows within them, and 3% of the usual error.

Where there is a baseline, that is the predictor: it is the deployed model's own error that is
watched, so a better model never looks like drift.

After a drift the predictor follows the window, with no alarm, until the window has turned over.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stream_app.engine.columns import Floats, is_plain
from stream_app.engine.config import MIN_ROWS
from stream_app.engine.data.classes import Classes
from stream_app.engine.fitting.design import Design, ordinary
from stream_app.engine.fitting.fit import Equation, Fit
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.spelling import LARGEST_VALUE

_ALARM = 6.0
_UNUSUAL_SCORE = 3.0
_LEAST_DEVIATION = 0.03
_RUNS = 10
# An error under this share of the target's standard deviation is only rounding.
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class UsualError:
    """The usual error of a batch, by Welford's updates."""

    batches: int = 0
    mean: float = 0.0
    squares: float = 0.0
    within: float = 0.0
    """The mean variance that the runs within a batch imply."""

    def including(self, error: float, variance: float) -> "UsualError":
        count = self.batches + 1
        mean = self.mean + (error - self.mean) / count
        squares = self.squares + (error - self.mean) * (error - mean)
        return UsualError(count, mean, squares, self.within + (variance - self.within) / count)

    @property
    def deviation(self) -> float:
        variance = max(self.squares / max(self.batches - 1, 1), self.within)
        return max(math.sqrt(variance * (1 + 1 / self.batches)), _LEAST_DEVIATION * self.mean)


@dataclass(frozen=True)
class Predictor:
    names: tuple[str, ...]
    coefficients: tuple[float, ...]
    intercept: float
    rows: int
    end: int
    """It has learned from no row of this number or later."""
    negligible: float
    classes: Classes | None = None
    equation: Equation | None = None
    """For a general fit with no baseline, in place of the coefficients."""

    def errors(self, design: Design) -> Floats:
        errors: Floats
        if (problem := design.problem) is None:
            errors = design.values[-1] - design.predictions(self.coefficients, self.intercept)
        else:
            means = self.equation.means(design) if self.equation else problem.deployed.scores
            with np.errstate(over="ignore"):
                errors = problem.errors(means)
        if is_plain(errors):
            return errors
        return np.nan_to_num(errors, nan=LARGEST_VALUE).clip(-LARGEST_VALUE, LARGEST_VALUE)


@dataclass(frozen=True)
class DriftState:
    predictor: Predictor | None = None
    baseline: UsualError = UsualError()
    scored_end: int = 0
    """The number of the first row that is still to be scored."""
    error: float | None = None
    """The root mean square error of the last batch, glitches and all."""
    alarm: float = 0.0
    settles_at: int | None = None
    """After a drift, the row number at which the window holds only later rows."""


def scored(fitted: FittedWindow, state: DriftState, batch: int, *, alert: bool) -> DriftState:
    """Score the rows that have come. With `alert`, a drift sets `settles_at`."""
    predictor, window = state.predictor, fitted.window
    if predictor is None:
        return state
    start = max(state.scored_end, window.first)
    end = fitted.carried_end(predictor.names, start) if predictor.names else window.end
    positions = fitted.counted(np.arange(start, end) - window.first, predictor.classes)
    if 2 * len(positions) < batch:
        return state
    design = fitted.design(predictor.names, positions, classes=predictor.classes)
    errors = predictor.errors(design)
    # A class's error is bounded, and a rare class's is no glitch.
    bounded = design.problem is not None and design.problem.family.most_classes
    error, variance = _level(errors if bounded else errors[ordinary(errors[None])])
    baseline = state.baseline
    score = (error - baseline.mean) / max(baseline.deviation, predictor.negligible)
    if score < _UNUSUAL_SCORE:
        baseline = baseline.including(error, variance)
    alarm, settles_at = 0.0, state.settles_at
    if alert and settles_at is None:
        alarm = max(0.0, state.alarm + min(score, 4) - 1.5)  # (1)
    if alarm >= _ALARM:
        alarm, settles_at = 0.0, end + window.capacity
    with_glitches = math.sqrt(float(errors @ errors) / len(errors))
    return DriftState(predictor, baseline, end, with_glitches, alarm, settles_at)


def kept_current(
    fitted: FittedWindow, state: DriftState, names: Sequence[str], batch: int
) -> DriftState:
    """Fit the predictor again if it is due, but never while a rise is being weighed."""
    predictor, window = state.predictor, fitted.window
    if predictor is not None and state.alarm:
        return state
    if predictor is not None and predictor.names == tuple(names):
        rows, since = state.scored_end - window.first, state.scored_end - predictor.end
        settling = state.settles_at is not None and (
            state.scored_end >= state.settles_at or 2 * since >= window.capacity
        )
        if not settling and rows < 2 * predictor.rows:
            return state
    end = fitted.carried_end(names, window.first) if names else window.end
    if len(positions := fitted.counted(np.arange(end - window.first))) < MIN_ROWS:
        return replace(state, predictor=None, alarm=0.0)
    design = fitted.design(names, positions).without_glitches()
    negligible = max(_NEGLIGIBLE * float(design.values[-1].std()), 1 / LARGEST_VALUE)
    predictor, fit = (
        Predictor(tuple(names), (), 0.0, end - window.first, end, negligible),
        Fit(design),
    )
    if design.problem is None:
        coefficients, intercept = tuple(fit.normal.coefficients.tolist()), fit.normal.intercept
        predictor = replace(predictor, coefficients=coefficients, intercept=intercept)
    else:
        equation = fit.equation if names else None
        predictor = replace(predictor, classes=design.problem.classes, equation=equation)
    # Akaike's final prediction error: a fit errs less on its own rows than on new ones.
    terms = len(design.values)
    errors = predictor.errors(design) * math.sqrt(
        (design.rows + terms) / max(design.rows - terms, 1)
    )
    baseline = UsualError()
    for part in np.array_split(errors, max(1, round(design.rows / batch))):
        baseline = baseline.including(*_level(part))
    settles_at = state.settles_at if end < (state.settles_at or 0) else None
    return DriftState(predictor, baseline, end, state.error, 0.0, settles_at)


def _level(errors: Floats) -> tuple[float, float]:
    """Give the root mean square, and its variance as judged from runs of consecutive rows."""
    mean, runs = float(errors @ errors) / len(errors), min(_RUNS, len(errors))
    if not mean:
        return 0.0, 0.0
    by_run = errors[: len(errors) // runs * runs].reshape(runs, -1)
    ratios = np.vecdot(by_run, by_run) / (mean * by_run.shape[1])
    ratios -= ratios.sum() / runs
    return math.sqrt(mean), mean * float(ratios @ ratios) / runs / max(runs - 1, 1) / 4
