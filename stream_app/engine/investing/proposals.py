"""A model's proposals: which rows each is tested on, who pays, and what its verdicts change.

Every test of a live model is made here, and nothing else bids or adds a feature.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from stream_app.engine.columns import Column, Integers, as_cells, as_numbers, missing, spread
from stream_app.engine.config import PROBLEM_SETTINGS, REVISIT_ACCOUNT, SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.checks import check_window
from stream_app.engine.data.features import Feature, runs_of, within_runs
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError
from stream_app.engine.expression import parse_expression
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.investing.revisiting import Revisiting
from stream_app.engine.investing.trial import Trial, category_notes
from stream_app.engine.investing.wealth import Account, account_name, open_accounts
from stream_app.engine.verdicts import Code, Verdicts


@dataclass(frozen=True)
class Request:
    source: str | None = None
    allow_leak: bool = False
    expression: str | None = None
    backfill: bool = False
    """Whether the values come with the proposal, and so must be stored."""
    own: bool = False
    """Whether the model made it, and so pays for it."""


@dataclass(frozen=True)
class Held:
    """A suspected leak, with all that is needed to test it again on release."""

    name: str
    source: str | None
    categorical: bool
    uncovered: tuple[int, ...]
    """As in `Feature`."""
    expression: str | None = None
    width: int = 0

    def covered(self, column: Column, first: int) -> Integers:
        """Find the positions that are evidence on it, in a window that begins at row `first`.

        Later rows may not carry it.
        """
        present, positions = ~missing(column), np.arange(len(column))
        gaps = within_runs(self.uncovered, positions + first)
        gaps |= positions > positions[present].max(initial=-1)
        return positions[present | ~gaps]


@dataclass
class Proposals:
    settings: SelectorSettings
    fitted: FittedWindow
    revisiting: Revisiting
    accounts: dict[str, Account]
    held: dict[str, Held]
    count: int
    """How many candidates there have been."""
    backfilled: set[str]
    """As in `SelectorState`. It is empty unless the algorithm keeps observed fields."""
    most_terms: Callable[[], int] | None = None
    """Gives the most coefficients that the fit may have, where memory allows fewer than usual."""

    @property
    def observed(self) -> set[str]:
        """The fields whose values a proposal may not change."""
        keeps = self.settings.switches.keeps_observed
        fields = set(self.fitted.window.names) - self.backfilled if keeps else set()
        return fields | {name.removesuffix(".0") for name in fields}

    def reconfigure(self, settings: SelectorSettings) -> None:
        tested = any(account.tested for account in self.accounts.values())
        for name in ("initial_wealth", "payout", "sources"):
            if tested and getattr(settings, name) != getattr(self.settings, name):
                raise InputError(
                    f"{name} cannot change once a candidate has been tested: "
                    "that would void the bound on false discoveries"
                )
        if any(getattr(settings, n) != getattr(self.settings, n) for n in PROBLEM_SETTINGS):
            check_window(self.fitted.window, settings)
        if any(each.width or each.knots or each.partner for each in self.fitted.features.values()):
            settings.require_own_model("A selected curve, interaction or vector")
        self.accounts = open_accounts(settings, self.accounts if tested else None)
        self.settings = settings
        self.fitted.configure(settings)
        if not settings.switches.keeps_observed:
            self.backfilled.clear()

    def note_carried(self, fields: Mapping[str, Column]) -> None:
        """Note that rows have come with these fields."""
        self.backfilled -= {
            name for name in self.backfilled if name in fields and not missing(fields[name]).all()
        }

    def decide_carried(self, candidates: Candidates, request: Request) -> Verdicts:
        """Decide columns that span the window, each on the rows since its first value."""
        verdicts, rows = Verdicts(candidates.names), len(self.fitted.window)

        def first_value(index: int) -> int:
            return int(missing(candidates.column(index)).argmin()) if rows else 0

        for oldest, group in groupby(range(len(candidates)), first_value):
            indices = list(group)
            part = candidates.on_rows(slice(oldest, None)) if oldest else candidates
            covered = np.arange(oldest, rows) if oldest else None
            self._decide(part, range(indices[0], indices[-1] + 1), covered, request, verdicts)
        return verdicts

    def decide(
        self, candidates: Candidates, covered: Integers | None, request: Request
    ) -> Verdicts:
        """Decide columns that hold the rows at these positions, or else all of the rows."""
        verdicts = Verdicts(candidates.names)
        self._decide(candidates, range(len(candidates)), covered, request, verdicts)
        return verdicts

    def release(self, held: Held) -> Verdicts:
        column = self._column(held.name, held.expression, held.width)
        covered = held.covered(column, self.fitted.window.first)
        one = Candidates.of_columns([held.name], [column[covered]], [held.name] * held.categorical)
        return self.decide(one, covered, Request(held.source, True, held.expression))

    def test_own(
        self, name: str, expression: str | None, categorical: bool, oldest: int
    ) -> Verdicts | None:
        """Test on the rows from the first at or after position `oldest` that has a value."""
        column = self._column(name, expression)
        present = ~missing(column[oldest:])
        if not present.any():
            return None
        covered = np.arange(oldest + int(present.argmax()), len(column))
        one = Candidates.of_columns([name], [column[covered]], [name] * categorical)
        return self.decide(one, covered, Request(expression=expression, own=True))

    def store(self, name: str, positions: Integers, values: Column) -> None:
        """Keep a backfill's values. Of an observed field they can only fill the gaps."""
        window = self.fitted.window
        observed, keeps = self.observed, self.settings.switches.keeps_observed
        fields = spread(name, values)
        if keeps and (new := fields.keys() - observed.intersection(window.names)):
            self.backfilled = self.backfilled.intersection(window.names) | new
        for write in storable(window, name, positions, values, observed):
            self.fitted.set_values(*write)

    def would_change(self, name: str, positions: Integers, values: Column) -> bool:
        """Tell whether these values differ from those that the window has."""
        fields, window = spread(name, values).items(), self.fitted.window
        return any(differs(window.column(field)[positions], given) for field, given in fields)

    def _column(self, name: str, expression: str | None, width: int | None = None) -> Column:
        if expression is None:
            window = self.fitted.window
            vectors = self.settings.switches.own_model
            return window.values(name, vectors * window.width(name) if width is None else width)
        return self.fitted.evaluate(parse_expression(expression))

    def _decide(
        self,
        candidates: Candidates,
        indices: range,
        covered: Integers | None,
        request: Request,
        verdicts: Verdicts,
    ) -> None:
        """Run a trial on the covered rows, and then apply its outcome."""
        fitted, names, expression = self.fitted, candidates.names, request.expression
        positions = np.arange(len(fitted.window)) if covered is None else covered
        fills = self._factor_fills(expression) if expression and not candidates.categories else ()
        if expression and fills:
            product = fitted.evaluate(parse_expression(expression), fills)
            candidates = Candidates.of_columns(names, [product[positions]])
        tested = candidates
        if not self.settings.is_plain:
            fitted.check()
            if not (counts := fitted.counts(positions)).all():
                covered, tested = positions[counts], candidates.on_rows(np.flatnonzero(counts))
        basis, observed = fitted.basis(covered), self.observed if request.backfill else set()
        trial = Trial(
            self.settings,
            basis,
            tested,
            verdicts,
            dict(self.accounts),
            REVISIT_ACCOUNT if request.own else account_name(request.source, self.settings),
            dict(fitted.features),
            set(self.held),
            request.allow_leak,
            observed,
            lambda at: self.would_change(names[at], positions, candidates.column(at)),
            self._reserved(),
            self.most_terms,
        )
        trial.run(indices.start, indices.stop)

        verdicts.add_notes({i: n for i, n in category_notes(candidates).items() if i in indices})
        self.accounts = trial.accounts
        self.count += len(indices)
        for index, feature in trial.kept.items():
            if request.backfill:
                self.store(feature.name, positions, candidates.column(index))
            feature = replace(feature, expression=expression, factor_fills=fills)
            self._keep(feature, positions, request, verdicts.codes[index] == Code.SUSPECTED_LEAK)
        # An observed field's values may differ from the tested ones in their last digits.
        if observed.isdisjoint(feature.name for feature in trial.kept.values()):
            fitted.keep_basis(basis, trial.basis)
        self.revisiting.note(candidates, indices, verdicts, expression, self.settings)
        if self.held:
            self._end_holds(verdicts, indices)

    def _reserved(self) -> set[str]:
        named = self.settings.fields
        return {*named, *filter(self.settings.reserves, self.fitted.window.names if named else ())}

    def _factor_fills(self, expression: str) -> tuple[tuple[str, float], ...]:
        """Give the fills of the factors, if it is a product of selected numbers."""
        names, selected = sorted(parse_expression(expression).factors), self.fitted.features
        numbers = all(name in selected and selected[name].is_number for name in names)
        fills = numbers and self.settings.switches.fills_factors
        return tuple((name, selected[name].fills[0]) for name in names) if fills else ()

    def _keep(self, feature: Feature, positions: Integers, request: Request, leak: bool) -> None:
        gaps = np.ones(len(self.fitted.window), dtype=bool)
        gaps[positions] = False
        name, uncovered = feature.name, runs_of(gaps, self.fitted.window.first)
        if leak:
            categorical = bool(feature.levels)
            described = categorical, uncovered, feature.expression, feature.width
            self.held[name] = Held(name, request.source, *described)
        else:
            uncovered = uncovered if feature.marks_missing else ()
            self.fitted.admit(replace(feature, uncovered=uncovered))

    def _end_holds(self, verdicts: Verdicts, indices: range) -> None:
        """A held name stays so until a later test settles it."""
        settled = (Code.SIGNIFICANT, Code.NOT_SIGNIFICANT, Code.REDUNDANT, Code.ECHO)
        latest = {verdicts.names[i]: i for i in indices if verdicts.names[i] in self.held}
        for name, index in latest.items():
            if name in self.fitted.features or verdicts.codes[index] in settled:
                del self.held[name]


def storable(
    window: Window, name: str, positions: Integers, values: Column, observed: Collection[str]
) -> Iterator[tuple[str, Integers, Column]]:
    """Give each field of a backfill with what may be written: of an observed one, only gaps."""
    for field, column in spread(name, values).items():
        gaps = missing(window.column(field)[positions]) if field in observed else slice(None)
        yield field, positions[gaps], column[gaps]


def differs(observed: Column, given: Column) -> bool:
    """Tell whether some row has an observed value, and is given none, or more than a rounding."""
    old, new = as_numbers(observed), as_numbers(given)
    with np.errstate(over="ignore"):
        same = np.isclose(old, new, rtol=1e-12, atol=0) | (old.astype(np.float32) == new)
    if observed.dtype == object:
        same |= observed == as_cells(given)
    return not (same | missing(observed)).all()
