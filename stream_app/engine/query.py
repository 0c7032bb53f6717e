"""A question to the holdout: some features, fitted to the training rows and scored on both sides.

The fit is the model's own, with its family, weights and baseline. Every bound on a row's score
comes from the training rows alone, so no held-out row can weigh much.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from stream_app.engine.columns import Floats, Integers, as_levels, missing
from stream_app.engine.config import MAX_TERMS, MIN_GROUP_ROWS, MIN_ROWS, SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.features import Feature, to_curve
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.fitting.design import Design
from stream_app.engine.fitting.fit import Fit
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.fitting.problem import row_weights
from stream_app.engine.spelling import LARGEST_VALUE

Metric: TypeAlias = Literal["r2", "accuracy"]

PLOT_BINS = 10
LEAST_SPREAD = 0.25
"""A fit that is perfect on the training rows must not switch the noise off."""
_BOUNDING_QUANTILE = 0.999


class Bin(NamedTuple):
    prediction: float
    mean: float
    spread: float
    error: float
    """The standard error of the mean and of the spread."""


class Query:
    """Each pair here has the training side first. Targets have a row for each modelled class."""

    def __init__(
        self, training: Design, holdout: Design, weights: Sequence[Floats] | None = None
    ) -> None:
        sides, problem = (training, holdout), training.problem
        self.rows = holdout.rows
        self._targets = [d.problem.targets if d.problem else d.values[-1:] for d in sides]
        if not np.ptp(self._targets[0], axis=1).max() > 1 / LARGEST_VALUE:
            raise InputError("The target is constant, so there is nothing to predict.")
        if problem is None:
            fit = Fit(training).normal
            made = [d.predictions(fit.coefficients, fit.intercept)[None] for d in sides]
        else:
            made = list(map(Fit(training).equation.means, sides))
        self._predictions = [np.nan_to_num(p).clip(-LARGEST_VALUE, LARGEST_VALUE) for p in made]
        self._weighted = weights is not None
        given = weights or [np.ones(d.rows) for d in sides]
        self._weights = [w / w.mean() for w in (w.clip(max=given[0].max()) for w in given)]
        self._entities = problem.groups[0] if problem and problem.groups else None
        self._has_classes = bool(problem and problem.family.most_classes)
        centres = [(y * self._weights[0]).mean() for y in self._targets[0]]
        self._deviations = _distances(self._targets[0] - np.array(centres)[:, None])
        usual = float(np.quantile(np.abs(self._deviations), _BOUNDING_QUANTILE, method="higher"))
        # A class's error is bounded as it is, and a rare class's must not be cut.
        self._bound = 2.0 if self._has_classes else max(usual, 2 * float(self._deviations.std()))

    def scores(self, metric: Metric) -> tuple[Floats, Floats, float]:
        """Give each training and holdout row's score, and the spread of an intercept's scores."""
        if metric == "accuracy":
            truths, guesses = map(self._classes, (self._targets, self._predictions))
            scores = [
                np.equal(*pair).astype(np.float64) for pair in zip(truths, guesses, strict=True)
            ]
            spread = float((truths[0] == np.bincount(truths[0]).argmax()).std())
        else:
            plain = np.square(self._deviations / self._bound).clip(max=1)
            usual = (plain * self._weights[0]).mean()
            scores = [1 - self.residuals(side) ** 2 / usual for side in (0, 1)]
            spread = float(self._weighed(plain, 0).std() / usual)
        return self._weighed(scores[0], 0), self._weighed(scores[1], 1), spread

    def clustering(self, scores: Floats) -> float:
        """Give the factor by which entities widen the standard error of the training rows' mean.

        Entities are set aside whole, so it holds for the holdout too.
        """
        centred = scores - scores.mean()
        if self._entities is None or not centred.any():
            return 1.0
        sums = np.bincount(self._entities, centred)
        between = float(sums @ sums) * len(sums) / max(len(sums) - 1, 1)
        return math.sqrt(max(between / float(centred @ centred), 1))

    def residuals(self, side: int) -> Floats:
        """Give the training (0) or holdout (1) residuals, cut to the bound and in its units."""
        errors = _distances(self._targets[side] - self._predictions[side])
        bounded: Floats = errors.clip(-self._bound, self._bound) / self._bound
        return bounded

    def bins(self, noise: Floats) -> Iterator[Bin]:
        """Sum up the holdout residuals in deciles of the training rows' predictions."""
        if len(self._predictions[0]) > 1:
            raise InputError("A plot needs one prediction a row, and this has one for each class.")
        (fitted,), (tried,) = self._predictions
        edges = np.unique(np.quantile(fitted, np.arange(1, PLOT_BINS) / PLOT_BINS))
        own, others = np.searchsorted(edges, fitted), np.searchsorted(edges, tried)
        usual = self._weighed(self.residuals(0), 0)
        spread = max(usual.std() * self._bound, LEAST_SPREAD * self._deviations.std())
        spread *= self.clustering(usual)
        residuals = self.residuals(1) * self._bound
        for number in np.unique(own).tolist():
            inside, weights = residuals[others == number], self._weights[1][others == number]
            if len(inside) >= MIN_GROUP_ROWS:
                error = float(spread) / math.sqrt(len(inside))
                means = [(each * weights).mean() / weights.mean() for each in (inside, abs(inside))]
                mean, size = means + noise[number] * error / 2
                centre = float(fitted[own == number].mean())
                yield Bin(centre, float(mean), max(float(size), 0.0), error)

    def _classes(self, sides: list[Floats]) -> list[Integers]:
        """Give the class that each row's target, or its prediction, stands for."""
        if len(self._targets[0]) > 1:
            return [each.argmax(axis=0) for each in sides]
        values = np.array([0, 1]) if self._has_classes else np.unique(self._targets[0])
        if len(values) != 2:
            raise InputError("Accuracy needs a target with two values. Ask for r2.")
        return [(each[0] > values.mean()).astype(np.int64) for each in sides]

    def _weighed(self, scores: Floats, side: int) -> Floats:
        """Give values whose plain mean and standard error are those of the weighted mean."""
        if not self._weighted:
            return scores
        mean = (scores * self._weights[side]).mean()
        weighed: Floats = mean + self._weights[side] * (scores - mean)
        return weighed


def to_query(
    window: Window,
    holdout: Window,
    selected: Sequence[Feature],
    names: Sequence[str],
    settings: SelectorSettings,
) -> Query:
    """Prepare a query about selected features, and fields that both sets of rows carry."""
    if not names and settings.baseline is None:
        raise InputError("No feature is selected, so name those to evaluate.")
    features = {each.name: replace(each, uncovered=()) for each in selected}
    for name in names:
        if name not in features:
            features[name] = _field_feature(name, window, settings)
    training, tried = (FittedWindow(w, settings, features.values()) for w in (window, holdout))
    training.check()
    own = training.counted(np.arange(len(window)))
    terms = sum(len(features[name].fills) for name in names)
    if terms > MAX_TERMS or len(own) < terms + MIN_ROWS:
        raise InputError(
            f"These features have {terms:,} coefficients. A fit can have {MAX_TERMS:,}, and needs "
            f"{MIN_ROWS} rows more than it has coefficients; the window holds {len(own):,}."
        )
    for name in names:
        if not tried.carried(name).any():
            raise InputError(f"No held-out row has a value for {quoted(name)}.")
    if settings.is_plain:
        return Query(training.design(names, own), tried.design(names, np.arange(len(holdout))))
    own = training.in_time_order(own)
    others = tried.counted(_strangers(window, holdout, settings), training.classes)
    if len(others) < MIN_ROWS:
        raise InputError(
            f"Only {len(others):,} held-out rows can be scored, and a query needs {MIN_ROWS}. The "
            "others lack a baseline, a known class or a weight, or their entity is in the window."
        )
    weights = [row_weights(window, settings, own), row_weights(holdout, settings, others)]
    return Query(
        training.design(names, own),
        tried.design(names, others, classes=training.classes),
        weights if settings.weight else None,
    )


def _strangers(window: Window, holdout: Window, settings: SelectorSettings) -> Integers:
    """Find the held-out rows whose entity the window lacks. Until settings change, that is all."""
    if not settings.groups:
        return np.arange(len(holdout))
    known = set(as_levels(window.column(settings.groups[0]))) - {None}
    return np.flatnonzero([e not in known for e in as_levels(holdout.column(settings.groups[0]))])


def _field_feature(name: str, window: Window, settings: SelectorSettings) -> Feature:
    column = window.values(name, settings.switches.own_model and window.width(name))
    if missing(column).all():
        raise InputError(f"{quoted(name)} is not selected, and no row in the window carries it.")
    declared = {*window.categorical, *settings.categorical}
    one = Candidates.of_columns([name], [column], declared, settings.switches.reads_text)
    feature = one.feature(0, one.column(0), settings.max_levels)
    if feature is None:
        raise InputError(f"The levels of {quoted(name)} are too rare to fit.")
    curved = settings.finds_curves and feature.is_number
    return to_curve(feature, one.column(0)) if curved else feature


def _distances(errors: Floats) -> Floats:
    """Give one error for each row. With several classes it is a length, and has no sign."""
    found: Floats = errors[0] if len(errors) == 1 else np.linalg.norm(errors, axis=0)
    return found
