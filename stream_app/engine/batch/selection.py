"""`select`: from a whole table to its selected features, a verdict on each column, and a fit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stream_app.engine.batch import diagnostics, leaks
from stream_app.engine.batch.advice import WITH_ARGUMENTS, WITH_FLAGS
from stream_app.engine.batch.diagnostics import SuppressorPair
from stream_app.engine.batch.effects import Effect, effects_of
from stream_app.engine.batch.formula import Formula
from stream_app.engine.batch.passes import revisit
from stream_app.engine.batch.pool import Pool
from stream_app.engine.batch.search import Search, WealthStep
from stream_app.engine.batch.stepwise import StepwiseVerdicts, stepwise
from stream_app.engine.batch.stream import stream
from stream_app.engine.batch.table import SAMPLE_WEIGHT, PartedTable, part_table
from stream_app.engine.columns import Floats
from stream_app.engine.config import OWN_MODEL_SETTINGS, SelectorSettings, name_set
from stream_app.engine.data.frames import typed_classes
from stream_app.engine.data.order import assumed_order
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.verdicts import Advice, Code, Verdicts, copy_verdicts

_SEARCHES = {"revisit": revisit, "stream": stream, "stepwise": stepwise}
METHODS = tuple(_SEARCHES)
SETTINGS = (
    "rule",
    "test",
    "initial_wealth",
    "payout",
    "max_bid",
    "leak_r2",
    "max_features",
    "max_levels",
    "algorithm",
    *OWN_MODEL_SETTINGS,
)


@dataclass(frozen=True, eq=False)
class Selection:
    """The outcome of `select`."""

    method: str
    rows: int
    """How many rows were used."""
    tested: int
    """How many candidates were accepted or rejected, each counted once."""
    wealth: float
    """What is left. Stepwise spends none."""
    selected: list[str]
    """In order of entry. A product is called "a * b"."""
    held: list[str]
    """The suspected leaks."""
    verdicts: Verdicts = field(repr=False)
    """The last verdict on each column, in the table's order, and then on each product."""
    warnings: list[str]
    r_squared: float
    coefficients: dict[str, float]
    """Named as a `Selector` names them."""
    intercept: float
    submodularity: float | None
    """The selected features' gains alone, added up, over their gain together."""
    suppressors: list[SuppressorPair]
    _predictor: Formula = field(repr=False)
    partners: dict[str, list[str]] = field(default_factory=dict)
    """For each suspected leak, the selected features that it needs to reproduce the target."""
    caveats: dict[str, str] = field(default_factory=dict)
    """A sentence for each selected feature that is such a partner, or a product of one."""
    steps: list[WealthStep] = field(default_factory=list, repr=False)
    """The wealth at the start, and then as revisiting spent and earned it."""

    def predict(self, features: Any) -> Floats:
        """Predict from a table with the selected columns, or a matrix with all of the columns.

        Predictions are on the target's scale. With a baseline, the table needs it and its inputs.
        A multinomial target gets a column of probabilities for each of `classes`.
        """
        return self._predictor.predict(features)

    @property
    def shapes(self) -> dict[str, str]:
        """For each selected feature: line, curve, interaction, category or vector."""
        return {feature.name: feature.shape for feature in self._predictor.features}

    @property
    def effects(self) -> list[Effect]:
        """The coefficients by feature, with a category's levels in order and its reference."""
        return effects_of(self._predictor, self.coefficients)

    @property
    def classes(self) -> list[str]:
        """The target's classes, if it names any. Of two, predictions are for the second."""
        return list(self._predictor.classes.labels)


def select(
    y: Any,
    features: Any,
    *,
    names: Any = None,
    method: str = "revisit",
    interactions: bool = False,
    categorical: Iterable[str] = (),
    times: Any = None,
    allow_leaks: bool = False,
    progress: Callable[[str], None] | None = None,
    sample_weight: Any = None,
    flags: bool = False,
    order: str = "auto",
    **settings: Any,
) -> Selection:
    """Select among the columns of a mapping, a DataFrame or a matrix.

    Rows are taken to be in time order, unless `times` gives another, or they are sorted by the
    target. `order` settles that: "time" or "none".

    `progress` is called with a line of text now and then. `settings` are a `Selector`'s: rule
    (which only "stream" uses), test, initial_wealth, payout, max_bid, leak_r2, max_features,
    max_levels, algorithm, family, baseline, baseline_inputs, groups, weight, shape and min_gain.
    The columns that they name are no candidates. `sample_weight` gives the weights as an array, in
    place of `weight`. With `flags`, advice names the flags of `stream-app select`, and not these
    arguments.

    >>> X = np.random.default_rng(0).normal(size=(500, 5))
    >>> select(X[:, 0] + X[:, 2] + 2 * X[:, 4], X[:, 1:], names=list("abcd")).selected
    ['d', 'b']
    """
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {quoted(method)}")
    chosen = table_settings(y, settings, SETTINGS, allow_leaks, sample_weight)
    chosen, categorical = (
        replace(chosen, interactions=interactions),
        name_set(categorical, "categorical"),
    )
    table = part_table(y, features, names, categorical, times, sample_weight, chosen, order)
    search = Search(table.first, Pool(table.candidates, chosen), chosen, progress)
    _SEARCHES[method](search)
    advice = WITH_FLAGS if flags else WITH_ARGUMENTS
    return conclude(search, method, table, advice, diagnostics.suppressor_pairs(search))


def table_settings(
    y: Any, settings: dict[str, Any], known: Sequence[str], allow_leaks: bool, sample_weight: Any
) -> SelectorSettings:
    """Check the settings that a caller gave by name, and add what its other arguments imply."""
    for name in settings.keys() - known:
        raise InputError(f"{quoted(name)} is not a setting; there are {', '.join(known)}")
    if allow_leaks:
        settings["leak_r2"] = None
    if sample_weight is not None:
        if settings.get("weight") is not None:
            raise InputError("give `weight` or `sample_weight`, not both")
        settings["weight"] = SAMPLE_WEIGHT
    chosen = SelectorSettings(**settings)
    if "family" not in settings and chosen.switches.reads_text and typed_classes(y) > 2:
        chosen = replace(chosen, family="multinomial")
    return chosen


def conclude(
    search: Search,
    method: str,
    table: PartedTable,
    advice: Advice,
    suppressors: list[SuppressorPair],
) -> Selection:
    pool = search.pool
    names = [*pool.columns.names, *map(pool.name, range(len(pool.columns), len(pool)))]
    verdicts = (StepwiseVerdicts if method == "stepwise" else Verdicts)(names)
    copy_verdicts(search.verdicts, verdicts, np.arange(len(names)))
    verdicts.advice = advice
    verdicts.add_notes(pool.columns.notes)
    partners = leaks.find_partners(search)
    caveats = leaks.caveats(search, partners)
    verdicts.add_notes(leaks.notes(search, partners))
    verdicts.add_notes({i: caveats[names[i]] for i in search.selected if names[i] in caveats})
    formula = Formula.fit(search, table)
    coefficients, intercept = formula.equation()
    return Selection(
        method=method,
        rows=len(table.y),
        tested=int(np.isin(verdicts.codes, (Code.SIGNIFICANT, Code.NOT_SIGNIFICANT)).sum()),
        wealth=search.wealth,
        selected=[feature.name for feature in search.selected.values()],
        held=[suspect.feature.name for suspect in search.suspects],
        verdicts=verdicts,
        warnings=[
            *table.warnings,
            *assumed_order(verdicts, table.order_is_assumed),
            *_warnings(search, verdicts, partners, suppressors),
        ],
        r_squared=formula.solution.r_squared,
        coefficients=coefficients,
        intercept=intercept,
        submodularity=diagnostics.submodularity_ratio(search),
        suppressors=suppressors,
        _predictor=formula,
        partners=partners,
        caveats=caveats,
        steps=search.steps,
    )


def _warnings(
    search: Search, verdicts: Verdicts, partners: dict[str, list[str]], pairs: list[SuppressorPair]
) -> Iterator[str]:
    advice = verdicts.advice
    if search.target.fault is not None:
        yield f"Nothing could be tested. {verdicts.reason[0]}"
    if crowded_out := np.count_nonzero(verdicts.codes == Code.MODEL_FULL):
        yield (
            f"The model is full, so candidates went untested: {crowded_out:,}. "
            f"See {advice.max_features}."
        )
    ignore = "Use --ignore on" if advice is WITH_FLAGS else "Leave out"
    yield from leaks.warnings(search, partners, advice.allow_leak, ignore)
    for pair in pairs:
        yield (
            f"{quoted(pair.names[0])} and {quoted(pair.names[1])} are a suppressor pair, which "
            f"testing one at a time misses: together they explain {pair.gain:.1%} of the remaining "
            f"variance (submodularity ratio {pair.ratio:.2g}). Add both, or their difference or "
            "sum as one column."
        )
