"""A reusable holdout: Thresholdout (Dwork, Feldman, Hardt, Pitassi, Reingold and Roth, 2015).

A query is the mean of a loss that is bounded by the training rows alone. With s its standard error
on the holdout rows, as judged from the training rows, and σ = s/4:

    if |holdout − training| > 3s + Lap(2σ) + Lap(4σ):  answer holdout + Lap(σ), and charge 1    (1)
    otherwise:                                         answer training

The first noise term is drawn anew only after a charge. The paper's theorems need far more rows than
these parameters do, so this is a defence against overfitting, and no guarantee of privacy.

k adaptive queries need about √k times the rows of one, so n rows give a budget of (n/100)². Once
the holdout is full, it earns that again with each turnover of its rows, and never holds more.

All chance comes from a keyed hash of the secret seed, so the same queries get the same answers.
"""

import hashlib
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from stream_app.engine.columns import LARGEST_VALUE, Floats, missing
from stream_app.engine.config import MAX_TERMS, MIN_GROUP_ROWS, MIN_ROWS, SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.features import Feature, to_feature
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.fitting.design import Design
from stream_app.engine.fitting.fit import Fit
from stream_app.engine.fitting.fitted_window import FittedWindow

Metric: TypeAlias = Literal["r2", "accuracy"]

ROWS_OF_ONE_QUERY = 100
PLOT_COST = 50
_THRESHOLD = 3
_PLOT_BINS = 10
# A fit that is perfect on the training rows must not switch the noise off.
_LEAST_SPREAD = 0.25
_BOUNDING_QUANTILE = 0.999


def rows_needed(queries: int, rows_of_one: int = ROWS_OF_ONE_QUERY) -> int:
    """Give the holdout rows that so many adaptive queries need when they share them."""
    return math.isqrt(queries * rows_of_one**2 - 1) + 1


def uniforms(seed: bytes, purpose: str, keys: Iterable[object]) -> Floats:
    """Give each key a number in (0, 1) that cannot be foreseen without the seed."""
    keyed = hashlib.blake2b(key=seed, person=purpose.encode(), digest_size=8)
    digests = bytearray()
    for key in keys:
        hasher = keyed.copy()
        hasher.update(str(key).encode())
        digests += hasher.digest()
    numbers: Floats = ((np.frombuffer(digests, "<u8") >> 12) + 0.5) / 2**52
    return numbers


@dataclass(frozen=True)
class QueryBudget:
    """The budget, as of the time when `counted` rows had been set aside."""

    credit: float = 0.0
    counted: int = 0
    queries: int = 0
    charges: int = 0

    def balance(self, arrived: int, capacity: int) -> float:
        """Give the budget once `arrived` rows have entered a holdout of this capacity."""

        def earned(rows: int) -> float:
            return min(rows, capacity) * rows / ROWS_OF_ONE_QUERY**2

        most = earned(min(arrived, capacity))
        return min(self.credit + (earned(arrived) - earned(self.counted)), most)

    def rows_short(self, cost: int, arrived: int, capacity: int) -> int | None:
        """Count the holdout rows that must still come to pay `cost`. None if no number will do."""
        if capacity < rows_needed(cost):
            return None
        return bisect_left(
            range(2 * capacity + 1),
            cost,
            key=lambda more: math.floor(self.balance(arrived + more, capacity)),
        )


class Bin(NamedTuple):
    prediction: float
    mean: float
    spread: float
    error: float
    """The standard error of the mean and of the spread."""


@dataclass(frozen=True)
class Reply:
    value: float
    error: float
    """The standard error of a value from the holdout rows."""
    overfit: bool
    charged: int
    bins: tuple[Bin, ...]


class Query:
    """A set of features, fitted to the training rows, and its predictions on both sets of rows."""

    def __init__(self, training: Design, holdout: Design) -> None:
        fit, y = Fit(training).normal, training.values[-1]
        self._targets = y, holdout.values[-1]
        made = (d.predictions(fit.coefficients, fit.intercept) for d in (training, holdout))
        self._predictions = [np.nan_to_num(p).clip(-LARGEST_VALUE, LARGEST_VALUE) for p in made]
        self._deviations = y - y.mean()
        if not np.ptp(y) > 1 / LARGEST_VALUE:
            raise InputError("The target is constant, so there is nothing to predict.")
        usual = float(np.quantile(np.abs(self._deviations), _BOUNDING_QUANTILE, method="higher"))
        self._bound = max(usual, 2 * float(self._deviations.std()))

    def scores(self, metric: Metric) -> tuple[Floats, Floats, float]:
        """Give each training and holdout row's score, and the spread of an intercept's scores."""
        if metric == "accuracy":
            classes = np.unique(self._targets[0])
            if len(classes) != 2:
                raise InputError("Accuracy needs a target with two values. Ask for r2.")
            training, holdout = (
                ((y > classes.mean()) == (predicted > classes.mean())).astype(np.float64)
                for y, predicted in zip(self._targets, self._predictions, strict=True)
            )
            return training, holdout, float((self._targets[0] == classes[0]).std())
        plain = np.square(self._deviations / self._bound).clip(max=1)
        training, holdout = (1 - self.residuals(side) ** 2 / plain.mean() for side in (0, 1))
        return training, holdout, float(plain.std() / plain.mean())

    def residuals(self, side: int) -> Floats:
        """Give the training (0) or holdout (1) residuals, cut to the bound and in its units."""
        errors = self._targets[side] - self._predictions[side]
        bounded: Floats = errors.clip(-self._bound, self._bound) / self._bound
        return bounded

    def bins(self, noise: Floats) -> Iterator[Bin]:
        """Sum up the holdout residuals in deciles of the training rows' predictions."""
        fitted, tried = self._predictions
        edges = np.unique(np.quantile(fitted, np.arange(1, _PLOT_BINS) / _PLOT_BINS))
        own, others = np.searchsorted(edges, fitted), np.searchsorted(edges, tried)
        spread = max(self.residuals(0).std() * self._bound, _LEAST_SPREAD * self._deviations.std())
        residuals = self.residuals(1) * self._bound
        for number in np.unique(own).tolist():
            inside = residuals[others == number]
            if len(inside) >= MIN_GROUP_ROWS:
                error = float(spread) / math.sqrt(len(inside))
                mean, size = [inside.mean(), np.abs(inside).mean()] + noise[number] * error / 2
                centre = float(fitted[own == number].mean())
                yield Bin(centre, float(mean), max(float(size), 0.0), error)


def ask(
    query: Query,
    metric: Metric,
    seed: bytes,
    ledger: QueryBudget,
    holdout: Window,
    plot: bool = False,
) -> tuple[Reply, QueryBudget]:
    """Answer a query that the budget can pay for."""
    training, tried, plain_spread = query.scores(metric)
    spread = max(float(training.std()), _LEAST_SPREAD * plain_spread, _LEAST_SPREAD / len(tried))
    error = spread / math.sqrt(len(tried))
    sigma = error / 4
    (lasting,) = _laplace(seed, "threshold", [ledger.charges])
    draws = _laplace(seed, "query", [(ledger.queries, i) for i in range(2 + 2 * _PLOT_BINS)])
    threshold = _THRESHOLD * error + 2 * sigma * lasting + 4 * sigma * draws[0]
    overfit = bool(abs(tried.mean() - training.mean()) > threshold)  # (1)
    value = float(tried.mean() + sigma * draws[1] if overfit else training.mean())
    bins = tuple(query.bins(draws[2:].reshape(-1, 2))) if plot else ()
    charged = PLOT_COST if plot else int(overfit)
    credit = ledger.balance(holdout.end, holdout.capacity) - charged
    ledger = QueryBudget(credit, holdout.end, ledger.queries + 1, ledger.charges + overfit)
    return Reply(min(value, 1.0), error, overfit, charged, bins), ledger


def to_query(
    window: Window,
    holdout: Window,
    selected: Sequence[Feature],
    names: Sequence[str],
    settings: SelectorSettings,
) -> Query:
    """Prepare a query about selected features, and fields that both sets of rows carry."""
    if not names:
        raise InputError("No feature is selected, so name those to evaluate.")
    features = {each.name: replace(each, uncovered=()) for each in selected}
    for name in names:
        if name not in features:
            features[name] = _field_feature(name, window, settings)
    terms = sum(len(features[name].fills) for name in names)
    if terms > MAX_TERMS or len(window) < terms + MIN_ROWS:
        raise InputError(
            f"These features have {terms:,} coefficients. A fit can have {MAX_TERMS:,}, and needs "
            f"{MIN_ROWS} rows more than it has coefficients; the window holds {len(window):,}."
        )
    sides = [FittedWindow(w, settings, features.values()) for w in (window, holdout)]
    for name in names:
        if not sides[1].carried(name).any():
            raise InputError(f"No held-out row has a value for {quoted(name)}.")
    return Query(*(side.design(names, np.arange(len(side.window))) for side in sides))


def _field_feature(name: str, window: Window, settings: SelectorSettings) -> Feature:
    column = window.column(name)
    if missing(column).all():
        raise InputError(f"{quoted(name)} is not selected, and no row in the window carries it.")
    one = Candidates.of_columns([name], [column], {*window.categorical, *settings.categorical})
    feature = to_feature(name, one.column(0), bool(one.categories), settings.max_levels)
    if feature is None:
        raise InputError(f"The levels of {quoted(name)} are too rare to fit.")
    return feature


def _laplace(seed: bytes, purpose: str, keys: Iterable[object]) -> Floats:
    centred = uniforms(seed, purpose, keys) - 0.5
    draws: Floats = -np.sign(centred) * np.log1p(-2 * np.abs(centred))
    return draws
