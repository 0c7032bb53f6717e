"""The selector: rows and candidates in, verdicts out."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from stream_app.engine.columns import Column, Integers, missing, to_column
from stream_app.engine.config import (
    REVISIT_ACCOUNT,
    SHARED_ACCOUNT,
    SelectorSettings,
    name_set,
)
from stream_app.engine.data.candidates import (
    Candidates,
    check_categorical,
    to_candidates,
    to_names,
    to_positions,
)
from stream_app.engine.data.features import Feature, runs_of
from stream_app.engine.data.rows import Rows, common_length, to_rows
from stream_app.engine.data.window import LEFT_OUT, Window
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.expression import parse_expression
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.investing.revisiting import Revisiting, RevisitState
from stream_app.engine.investing.trial import Trial, category_notes, total_wealth
from stream_app.engine.investing.wealth import (
    AccountSummary,
    account_name,
    fund_revisiting,
    open_accounts,
    summarise,
)
from stream_app.engine.state import Held, SelectorState
from stream_app.engine.upkeep.keeper import Keeper, UpkeepState
from stream_app.engine.verdicts import Code, Verdicts


@dataclass(frozen=True)
class _Proposal:
    source: str | None
    allow_leak: bool
    backfill: bool = False
    """Whether the values come with the proposal, and so must be stored."""
    expression: str | None = None
    own: bool = False
    """Whether the model made it, and so pays for it."""


class Selector:
    """Decides, one candidate after another, which features deserve a place in a linear model.

    It keeps the latest `window` rows, and tests each candidate against the features selected so
    far, at a bid paid from its alpha wealth. `SelectorSettings` describes every argument.

    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(500, 4))
    >>> selector = Selector()
    >>> selector.observe(X[:, 1] + X[:, 3])
    >>> selector.propose(X[:, :3], ["a", "b", "c"])
    Verdicts(1 accepted, 2 rejected)
    >>> selector.selected
    ['b']
    """

    def __init__(
        self,
        window: int = SelectorSettings.window,
        rule: str = SelectorSettings.rule,
        test: str = SelectorSettings.test,
        initial_wealth: float = SelectorSettings.initial_wealth,
        payout: float = SelectorSettings.payout,
        max_bid: float = SelectorSettings.max_bid,
        **more: Any,
    ) -> None:
        self._settings = SelectorSettings(
            window, rule, test, initial_wealth, payout, max_bid, **more
        )
        self._fitted = FittedWindow(Window(self._settings.window))
        self.upkeep = Keeper(self._fitted, UpkeepState())
        """Each feature's standing, the changes of status, and the prediction error."""
        self._accounts = open_accounts(self._settings)
        self._held: dict[str, Held] = {}
        self._revisiting = Revisiting(self._fitted, RevisitState())
        self._proposed = 0
        self.unlabelled = 0
        """How many rows were left out because they had no label."""

    @classmethod
    def from_settings(cls, settings: SelectorSettings) -> "Selector":
        return cls(**vars(settings))

    @classmethod
    def restore(cls, state: SelectorState, window: Window) -> "Selector":
        """Continue from a snapshot and the window as it was then, exactly as if never stopped.

        On several threads, p-values may differ by rounding.
        """
        selector = cls.from_settings(state.settings)
        selector._fitted = FittedWindow(window, state.features)
        selector.upkeep = Keeper(selector._fitted, state.upkeep)
        selector._accounts = dict(state.accounts)
        selector._held = {held.name: held for held in state.held}
        selector._revisiting = Revisiting(selector._fitted, state.revisiting)
        selector._proposed = state.proposed
        selector.unlabelled = state.unlabelled
        return selector

    def snapshot(self) -> SelectorState:
        return SelectorState(
            self._settings,
            tuple(self._accounts.items()),
            tuple(self._fitted.features.values()),
            tuple(self._held.values()),
            self._proposed,
            self.unlabelled,
            self.upkeep.snapshot(),
            self._revisiting.state,
        )

    def reconfigure(self, settings: SelectorSettings) -> None:
        """Change settings. The window's size is fixed, and so is wealth once any has been bid."""
        if settings.window != self._settings.window:
            raise InputError(f"window is fixed at {self._settings.window:,} for this model")
        for name in ("initial_wealth", "payout", "sources"):
            if self.tested and getattr(settings, name) != getattr(self._settings, name):
                raise InputError(
                    f"{name} cannot change once a candidate has been tested: "
                    "that would void the bound on false discoveries"
                )
        self._accounts = (
            fund_revisiting(self._accounts, settings) if self.tested else open_accounts(settings)
        )
        self._settings = settings

    def observe(self, y: Any, features: Any = None, *, ids: Any = None, times: Any = None) -> None:
        """Add rows. One with a known id updates that row. A new one with no label is left out."""
        self.observe_rows(to_rows(y, features, ids=ids, times=times))

    def observe_rows(self, rows: Rows) -> Integers:
        """Add rows that are already converted, and give their numbers as `Window.write` does."""
        numbers = self.upkeep.write(rows)
        self.unlabelled += int(np.count_nonzero(numbers == LEFT_OUT))
        return numbers

    def propose(
        self,
        X: Any,
        names: Any = None,
        *,
        source: str | None = None,
        categorical: Iterable[str] = (),
        positions: Any = None,
        allow_leak: bool = False,
    ) -> Verdicts:
        """Test the columns of a matrix, mapping or DataFrame now, in their order.

        X has one row for each row of the window, oldest first, or else for each of `positions`.
        Accepted and held values are stored under their name, and later rows should carry them.
        """
        categorical = name_set(categorical, "categorical")
        candidates = to_candidates(X, names, self._categorical(categorical), self._proposed)
        check_categorical(categorical, candidates.names)
        covered = None if positions is None else to_positions(positions, self.rows)
        if len(candidates):
            rows = ("the window", self.rows) if covered is None else ("positions", len(covered))
            common_length([rows, ("each candidate", candidates.rows)])
        verdicts = Verdicts(candidates.names)
        proposal = _Proposal(source, allow_leak, backfill=True)
        self._decide(candidates, range(len(candidates)), covered, proposal, verdicts)
        return verdicts

    def propose_fields(
        self,
        names: Any,
        *,
        source: str | None = None,
        categorical: Iterable[str] = (),
        allow_leak: bool = False,
    ) -> Verdicts:
        """Test fields that the rows carry, each on the rows since the first that carries it."""
        fields, categorical = to_names(names), name_set(categorical, "categorical")
        check_categorical(categorical, fields)
        columns = [self._fitted.values(name) for name in fields]
        candidates = Candidates.of_columns(fields, columns, self._categorical(categorical))
        return self._decide_carried(candidates, _Proposal(source, allow_leak))

    def propose_expression(
        self, name: str, expression: str, *, source: str | None = None, allow_leak: bool = False
    ) -> Verdicts:
        """Test an expression of fields and selected features. New rows need not carry it."""
        values = self._fitted.evaluate(parse_expression(expression))
        candidates = Candidates.of_columns(to_names(name), [values], self._settings.categorical)
        return self._decide_carried(candidates, _Proposal(source, allow_leak, False, expression))

    def top_up(self, name: str, positions: Any, values: Any) -> None:
        """Give a selected or held feature more values, at no cost. A missing one erases none."""
        feature = self._fitted.features.get(name) or self._held.get(name)
        if feature is None:
            raise InputError(f"{quoted(name)} is neither selected nor held")
        if feature.expression is not None:
            raise InputError(
                f"{quoted(name)} is computed from an expression, so it takes no values"
            )
        covered, column = to_positions(positions, self.rows), to_column(values, name)
        common_length([("positions", len(covered)), (quoted(name), len(column))])
        given = ~missing(column)
        self._fitted.set_values(name, covered[given], column[given])
        self.upkeep.count_written(int(given.sum()))

    def values(self, name: str) -> Column:
        """Give a field's values, or a selected expression's, oldest first."""
        return self._fitted.values(name)

    def release(self, name: str) -> Verdicts:
        """Test a held candidate again, as no leak. It stays held if it cannot be tested now."""
        held = self._held.get(name)
        if held is None:
            raise InputError(f"{quoted(name)} is not held")
        if held.expression is None:
            column = self.window.column(name)
        else:
            column = self._fitted.evaluate(parse_expression(held.expression))
        covered = held.covered(column, self.window.first)
        candidates = Candidates.of_columns([name], [column[covered]], [name] * held.categorical)
        verdicts = Verdicts([name])
        proposal = _Proposal(held.source, True, False, held.expression)
        self._decide(candidates, range(1), covered, proposal, verdicts)
        return verdicts

    def review(self) -> list[tuple[str, Verdicts]]:
        """Make the model's own tests that have fallen due, and give each cause with its verdicts.

        With `revisit` or `interactions` on, call it after each event: they act only here.
        """
        verdicts = self._revisiting.review(self._settings, self._held, self._decide_own)
        return [] if verdicts is None else [("revisit", verdicts)]

    @property
    def settings(self) -> SelectorSettings:
        return self._settings

    @property
    def window(self) -> Window:
        """For reading and storing. Write to it only through the selector."""
        return self._fitted.window

    @property
    def rows(self) -> int:
        return len(self.window)

    @property
    def selected(self) -> list[str]:
        """The accepted features that have not been retired, in order of entry."""
        return list(self._fitted.features)

    @property
    def features(self) -> list[Feature]:
        """How each selected feature enters the fit."""
        return list(self._fitted.features.values())

    @property
    def confirmed(self) -> list[str]:
        """The selected features that rows from after their proposal have confirmed."""
        return self.upkeep.confirmed

    @property
    def held(self) -> list[str]:
        """The suspected leaks that wait for `release`."""
        return list(self._held)

    @property
    def coverage(self) -> dict[str, float]:
        """For each selected feature, the share of the window's rows that have a value."""
        return {name: self._fitted.coverage(name) for name in self._fitted.features}

    @property
    def coefficients(self) -> dict[str, float]:
        """By name. A category has "name=level", against its most frequent level, and "name is
        other". Where being missing counts, there is also "name is missing"."""
        values = self._fitted.solve().coefficients.tolist()
        return dict(zip(self._fitted.term_names, values, strict=True))

    @property
    def intercept(self) -> float:
        return self._fitted.solve().intercept

    @property
    def r_squared(self) -> float:
        return self._fitted.solve().r_squared

    @property
    def wealth(self) -> float:
        """The total over all accounts."""
        return total_wealth(self._accounts)

    @property
    def tested(self) -> int:
        return sum(account.tested for account in self._accounts.values())

    @property
    def accepted(self) -> int:
        return sum(account.accepted for account in self._accounts.values())

    @property
    def accounts(self) -> dict[str, AccountSummary]:
        """By source, with "shared" for unlisted sources and "revisit" for the model itself."""
        return {
            name: summarise(account, self._settings, self.rows)
            for name, account in self._accounts.items()
            if name != REVISIT_ACCOUNT or self._settings.proposes_itself
        }

    @property
    def next_bid(self) -> float:
        """The shared account's, or the highest if named sources have all the wealth."""
        bids = {name: account.next_bid for name, account in self.accounts.items()}
        return bids.get(SHARED_ACCOUNT, max(bids.values()))

    @property
    def starved(self) -> bool:
        """Whether some account's bids have become too small to find anything but huge effects."""
        return any(account.starved for account in self.accounts.values())

    def _categorical(self, declared: Iterable[str]) -> frozenset[str]:
        standing = self.window.categorical.union(self._settings.categorical)
        return standing | name_set(declared, "categorical")

    def _decide_carried(self, candidates: Candidates, proposal: _Proposal) -> Verdicts:
        """Decide columns that span the window, each on the rows since its first value."""
        verdicts = Verdicts(candidates.names)

        def first_value(index: int) -> int:
            return int(missing(candidates.column(index)).argmin()) if self.rows else 0

        for oldest, group in groupby(range(len(candidates)), first_value):
            indices = list(group)
            self._decide(
                candidates.on_rows(slice(oldest, None)) if oldest else candidates,
                range(indices[0], indices[-1] + 1),
                np.arange(oldest, self.rows) if oldest else None,
                proposal,
                verdicts,
            )
        return verdicts

    def _decide_own(self, one: Candidates, covered: Integers, expression: str | None) -> Verdicts:
        verdicts = Verdicts(one.names)
        proposal = _Proposal(None, False, False, expression, own=True)
        self._decide(one, range(1), covered, proposal, verdicts)
        return verdicts

    def _decide(
        self,
        candidates: Candidates,
        indices: range,
        covered: Integers | None,
        proposal: _Proposal,
        verdicts: Verdicts,
    ) -> None:
        """Run a trial on the covered rows, and then apply its outcome."""
        basis = self._fitted.basis(covered)
        trial = Trial(
            self._settings,
            basis,
            candidates,
            verdicts,
            dict(self._accounts),
            REVISIT_ACCOUNT if proposal.own else account_name(proposal.source, self._settings),
            dict(self._fitted.features),
            set(self._held),
            proposal.allow_leak,
        )
        trial.run(indices.start, indices.stop)

        verdicts.notes |= category_notes(candidates)
        self._accounts = trial.accounts
        self._proposed += len(indices)
        positions = np.arange(self.rows) if covered is None else covered
        for index, feature in trial.kept.items():
            name = feature.name
            gaps = np.ones(self.rows, dtype=bool)
            gaps[positions] = False
            uncovered = runs_of(gaps, self.window.first)
            if proposal.backfill:
                self._fitted.set_values(name, positions, candidates.column(index))
            if verdicts.codes[index] == Code.SUSPECTED_LEAK:
                self._held[name] = Held(
                    name, proposal.source, bool(feature.levels), uncovered, proposal.expression
                )
            else:
                uncovered = uncovered if feature.marks_missing else ()
                self._fitted.admit(
                    replace(feature, uncovered=uncovered, expression=proposal.expression)
                )
        self._fitted.keep_basis(basis, trial.basis)
        self._revisiting.note(candidates, indices, verdicts, proposal.expression, self._settings)
        if self._held:
            self._end_holds(verdicts, indices)

    def _end_holds(self, verdicts: Verdicts, indices: range) -> None:
        """A held name stays so until a later test settles it."""
        settled = (Code.SIGNIFICANT, Code.NOT_SIGNIFICANT, Code.REDUNDANT)
        latest = {verdicts.names[i]: i for i in indices if verdicts.names[i] in self._held}
        for name, index in latest.items():
            if name in self._fitted.features or verdicts.codes[index] in settled:
                del self._held[name]
