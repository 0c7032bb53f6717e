"""The selector: rows and candidates in, verdicts out."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stream_app.engine.columns import Column, Integers, Mask, missing, to_values
from stream_app.engine.config import (
    PROBLEM_SETTINGS,
    REVISIT_ACCOUNT,
    SHARED_ACCOUNT,
    SelectorSettings,
    name_set,
)
from stream_app.engine.data.candidates import Candidates, check_categorical, to_candidates, to_names
from stream_app.engine.data.checks import check_rows
from stream_app.engine.data.features import Feature
from stream_app.engine.data.rows import Rows, common_length, to_rows
from stream_app.engine.data.window import LEFT_OUT, Window, to_positions
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.expression import parse_expression
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.investing.proposals import Proposals, Request
from stream_app.engine.investing.revisiting import Revisiting
from stream_app.engine.investing.wealth import (
    AccountSummary,
    open_accounts,
    summarise,
    total_wealth,
)
from stream_app.engine.state import SelectorState
from stream_app.engine.upkeep.keeper import Keeper, UpkeepState
from stream_app.engine.verdicts import LazySequence, Verdicts


class Selector:
    """Decides, one candidate after another, which features deserve a place in a model.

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
        settings = SelectorSettings(window, rule, test, initial_wealth, payout, max_bid, **more)
        accounts = tuple(open_accounts(settings).items())
        state = SelectorState(settings, accounts, (), (), 0, 0, UpkeepState())
        self._start(state, Window(settings.window))

    @classmethod
    def from_settings(cls, settings: SelectorSettings) -> "Selector":
        return cls(**vars(settings))

    @classmethod
    def restore(cls, state: SelectorState, window: Window) -> "Selector":
        """Continue from a snapshot and the window as it was then, exactly as if never stopped.

        On several threads, p-values may differ by rounding.
        """
        selector = cls.from_settings(state.settings)
        selector._start(state, window)
        return selector

    def snapshot(self) -> SelectorState:
        return SelectorState(
            self.settings,
            tuple(self._proposals.accounts.items()),
            tuple(self._fitted.features.values()),
            tuple(self._proposals.held.values()),
            self._proposals.count,
            self.unlabelled,
            self.upkeep.snapshot(),
            self._proposals.revisiting.state,
            tuple(sorted(self._proposals.backfilled)),
        )

    def reconfigure(self, settings: SelectorSettings) -> None:
        """Change settings. The window's size is fixed, and so is wealth once any has been bid."""
        if settings.window != self.settings.window:
            raise InputError(f"window is fixed at {self.settings.window:,} for this model")
        earlier = self.settings
        changes_fit = any(getattr(settings, n) != getattr(earlier, n) for n in PROBLEM_SETTINGS)
        if changes_fit:
            self.upkeep.enrol()
        self._proposals.reconfigure(settings)
        if changes_fit:
            self.upkeep.follow_settings(earlier)

    def keep_rows(self, count: int) -> None:
        """From now on keep only so many of the latest rows, whatever `window` says."""
        self._fitted.resize(count)
        self.upkeep: Keeper = Keeper(self._fitted, self.upkeep.snapshot())

    def limit_coefficients(self, most: Callable[[], int]) -> None:
        """Let a candidate in only if the fit then has no more coefficients than `most` gives."""
        self._proposals.most_terms = most

    def observe(self, y: Any, features: Any = None, *, ids: Any = None, times: Any = None) -> None:
        """Add rows. One with a known id updates that row. A new one with no label is left out."""
        self.observe_rows(to_rows(y, features, ids=ids, times=times))

    def observe_rows(self, rows: Rows) -> Integers:
        """Add rows that are already converted, and give their numbers as `Window.write` does."""
        check_rows(rows, self.settings)
        numbers = self.upkeep.write(rows)
        self._proposals.note_carried(rows.features)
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
        Values that differ from those of an observed field of the same name are skipped.
        """
        categorical = name_set(categorical, "categorical")
        candidates = to_candidates(X, names, self._categorical | categorical, self._proposals.count)
        check_categorical(categorical, candidates.names)
        if len(candidates.wide) > len(candidates.categories):
            self.settings.require_own_model("A vector")
        covered = None if positions is None else to_positions(positions, self.rows)
        if len(candidates):
            rows = ("the window", self.rows) if covered is None else ("positions", len(covered))
            common_length([rows, ("each candidate", candidates.rows)])
        request = Request(source, allow_leak, backfill=True)
        return self._proposals.decide(candidates, covered, request)

    def propose_vector(
        self,
        name: str,
        values: Any = None,
        *,
        source: str | None = None,
        positions: Any = None,
        allow_leak: bool = False,
    ) -> Verdicts:
        """Test a matrix, such as an embedding, as one candidate with one verdict.

        It has a row for each row, as in `propose`. Its columns are the fields `name.0`, `name.1`
        and so on, which is how a matrix given to `observe` is stored. With no values, those fields
        are tested.
        """
        self.settings.require_own_model("A vector")
        if values is None:
            return self.propose_fields(name, source=source, allow_leak=allow_leak)
        vector = {name: to_values(values, name)}
        return self.propose(vector, name, source=source, positions=positions, allow_leak=allow_leak)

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
        columns = LazySequence(len(fields), lambda index: self._fitted.values(fields[index]))
        candidates = Candidates.of_columns(fields, columns, self._categorical | categorical)
        return self._proposals.decide_carried(candidates, Request(source, allow_leak))

    def propose_expression(
        self, name: str, expression: str, *, source: str | None = None, allow_leak: bool = False
    ) -> Verdicts:
        """Test an expression of fields and selected features. New rows need not carry it."""
        values = self._fitted.evaluate(parse_expression(expression))
        candidates = Candidates.of_columns(to_names(name), [values], self.settings.categorical)
        return self._proposals.decide_carried(candidates, Request(source, allow_leak, expression))

    def top_up(self, name: str, positions: Any, values: Any, *, correct: bool = True) -> None:
        """Give a selected or held feature more values, at no cost. A missing one erases none.

        Without `correct`, values that differ from an observed field's are refused.
        """
        feature = self._fitted.features.get(name) or self._proposals.held.get(name)
        if feature is None:
            raise InputError(f"{quoted(name)} is neither selected nor held")
        if feature.expression is not None:
            problem = f"{quoted(name)} is computed from an expression, so it takes no values"
            raise InputError(problem, "computed")
        covered, column = to_positions(positions, self.rows), to_values(values, name)
        if column.shape[1:] != (feature.width,) * bool(feature.width):
            expected = f"{feature.width} values" if feature.width else "one value"
            raise InputError(f"{quoted(name)} has {expected} for each row", "wrong_type")
        common_length([("positions", len(covered)), (quoted(name), len(column))])
        covered, column = covered[given := ~missing(column)], column[given]
        check_rows(Rows(np.full(len(column), np.nan), {name: column}), self.settings)
        if (
            not correct
            and name in self.observed
            and self._proposals.would_change(name, covered, column)
        ):
            raise InputError(f"Rows carry {quoted(name)} with other values", "name_in_use")
        (self._fitted.set_values if correct else self._proposals.store)(name, covered, column)
        self.upkeep.count_written(len(covered))

    def values(self, name: str) -> Column:
        """Give a field's values, or a selected expression's, oldest first."""
        return self._fitted.values(name)

    def release(self, name: str) -> Verdicts:
        """Test a held candidate again, as no leak. It stays held if it cannot be tested now."""
        if name not in self._proposals.held:
            raise InputError(f"{quoted(name)} is not held")
        return self._proposals.release(self._proposals.held[name])

    def review(self) -> list[tuple[str, Verdicts]]:
        """Make the model's own tests that have fallen due, and give each cause with its verdicts.

        With `revisit` or `interactions` on, call it after each event: they act only here.
        """
        proposals = self._proposals
        if self.settings.proposes_itself and self.problem:
            return []
        verdicts = proposals.revisiting.review(self.settings, proposals.held, proposals.test_own)
        return [] if verdicts is None else [("revisit", verdicts)]

    @property
    def settings(self) -> SelectorSettings:
        return self._proposals.settings

    @property
    def window(self) -> Window:
        """For reading and storing. Write to it only through the selector."""
        return self._fitted.window

    @property
    def rows(self) -> int:
        return len(self.window)

    @property
    def nbytes(self) -> int:
        """About how much memory the rows and the fit hold."""
        return self._fitted.nbytes

    @property
    def selected(self) -> list[str]:
        """The accepted features that have not been retired, in order of entry.

        One that has since been named among the baseline's inputs is only in `shipped`.
        """
        reserved = self.settings.fields
        return [name for name in self._fitted.features if name not in reserved]

    @property
    def features(self) -> list[Feature]:
        """How each selected feature enters the fit."""
        return list(self._fitted.features.values())

    @property
    def confirmed(self) -> list[str]:
        """The features that rows from after their proposal have confirmed, and the shipped."""
        return self.upkeep.confirmed

    @property
    def shipped(self) -> list[str]:
        """The features that the deployed model has taken in. They are never retired."""
        return [name for name, each in self.upkeep.standings.items() if each.shipped]

    @property
    def problem(self) -> str | None:
        """Why nothing can be tested, if the rows lack what the settings ask of them."""
        try:
            self._fitted.check()
        except InputError as error:
            return str(error)
        return None

    @property
    def usable(self) -> Mask:
        """Marks the rows that a fit can use: they have a baseline, a known class and a weight."""
        plain, positions = self.settings.is_plain, np.arange(self.rows)
        return np.ones(self.rows, dtype=bool) if plain else self._fitted.counts(positions)

    @property
    def held(self) -> list[str]:
        """The suspected leaks that wait for `release`."""
        return list(self._proposals.held)

    @property
    def coverage(self) -> dict[str, float]:
        """For each selected feature, the share of the window's rows with a value that it uses."""
        rows, usable = self.rows, self._fitted.usable
        gaps = {
            name: int(np.count_nonzero(missing(usable(name)))) for name in self._fitted.features
        }
        return {name: (rows - count) / max(rows, 1) for name, count in gaps.items()}

    @property
    def observed(self) -> set[str]:
        """The fields that came with rows, which a backfill of the same name cannot change."""
        return self._proposals.observed

    @property
    def coefficients(self) -> dict[str, float]:
        """By name. A category has "name=level", against its most frequent level, and "name is
        other". Where being missing counts, there is also "name is missing". A curve has "name from
        a to b", for the slope that is added there. They are on the link's scale, and a multinomial
        fit has "term [class]" and "intercept [class]"."""
        values = self._fitted.solve().coefficients.tolist()
        return dict(zip(self._fitted.coefficient_names, values, strict=True))

    @property
    def intercept(self) -> float:
        return self._fitted.solve().intercept

    @property
    def r_squared(self) -> float:
        return self._fitted.solve().r_squared

    @property
    def wealth(self) -> float:
        """The total over all accounts."""
        return float(total_wealth(self._proposals.accounts))

    @property
    def tested(self) -> int:
        return sum(account.tested for account in self._proposals.accounts.values())

    @property
    def accepted(self) -> int:
        return sum(account.accepted for account in self._proposals.accounts.values())

    @property
    def accounts(self) -> dict[str, AccountSummary]:
        """By source, with "shared" for unlisted sources and "revisit" for the model itself."""
        return {
            name: summarise(account, self.settings, self.rows)
            for name, account in self._proposals.accounts.items()
            if name != REVISIT_ACCOUNT or self.settings.proposes_itself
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

    @property
    def _categorical(self) -> frozenset[str]:
        return self.window.categorical.union(self.settings.categorical)

    def _start(self, state: SelectorState, window: Window) -> None:
        self._fitted = FittedWindow(window, state.settings, state.features)
        self._proposals = Proposals(
            state.settings,
            self._fitted,
            Revisiting(self._fitted, state.revisiting),
            dict(state.accounts),
            {held.name: held for held in state.held},
            state.proposed,
            set(state.backfilled),
        )
        self.upkeep = Keeper(self._fitted, state.upkeep)
        """Each feature's standing, the changes of status, and the prediction error."""
        self.unlabelled = state.unlabelled
        """How many rows were left out because they had no label."""
