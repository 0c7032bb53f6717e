"""The selector: rows and candidates in, verdicts out."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Unpack

import numpy as np

from stream_app.engine.columns import Integers, is_plain, to_values
from stream_app.engine.config import PROBLEM_SETTINGS, SPENT, SelectorSettings, name_set
from stream_app.engine.data.candidates import Candidates, check_categorical, to_candidates, to_names
from stream_app.engine.data.checks import check_family, check_rows
from stream_app.engine.data.lost import LostTimes
from stream_app.engine.data.numbering import LEFT_OUT, to_positions
from stream_app.engine.data.rows import Rows, common_length, to_rows
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError
from stream_app.engine.explore.live import (
    EXPLORE_ACCOUNT,
    MOST_FINDS,
    WindowSearch,
    price_of_search,
)
from stream_app.engine.expression import parse_expression
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.investing.accounts import Books
from stream_app.engine.investing.joining import TableTrial
from stream_app.engine.investing.names import Names, WaitingValues
from stream_app.engine.investing.proposals import Proposals
from stream_app.engine.investing.request import Asking, AskingOn, Request
from stream_app.engine.investing.revisiting import Revisiting
from stream_app.engine.investing.wealth import summariser
from stream_app.engine.orders import SelectorOrders
from stream_app.engine.past.aggregates import Pages, Past
from stream_app.engine.past.entity_table import EntityTable, to_entity_table
from stream_app.engine.past.homes import Host
from stream_app.engine.past.joined import JoinedFields
from stream_app.engine.record import PastVerdicts
from stream_app.engine.state import SelectorState
from stream_app.engine.upkeep.keeper import Keeper, UpkeepState
from stream_app.engine.verdicts import LazySequence, Verdict, Verdicts


class Selector(SelectorOrders):
    """Decides, one candidate after another, which features deserve a place in a model.

    It keeps the latest `window` rows, and tests each candidate against the features selected so
    far, at a bid paid from its alpha wealth. `SelectorSettings` describes every argument.

    Every kind of proposal also takes `check`, `replace`, `by` and `ref`, as in `Request`.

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
        accounts = tuple(Books.open(settings).accounts.items())
        state = SelectorState(settings, accounts, (), (), 0, 0, UpkeepState())
        self._start(state, Window(settings.window))

    @classmethod
    def from_settings(cls, settings: SelectorSettings) -> "Selector":
        return cls(**vars(settings))

    @classmethod
    def restore(
        cls, state: SelectorState, window: Window, pages: Pages | None = None
    ) -> "Selector":
        """Continue from a snapshot and the window as it was then, exactly as if never stopped.

        With aggregates or tables it needs their pages too, as `past.pages` gives them. On several
        threads, p-values may differ by rounding.
        """
        selector = cls.__new__(cls)
        selector._start(state, window, pages)
        return selector

    def snapshot(self) -> SelectorState:
        names, books = self._proposals.names, self._proposals.books
        return SelectorState(
            self.settings,
            tuple(books.accounts.items()),
            tuple(self._fitted.features.values()),
            tuple(names.aside.values()),
            self._proposals.count,
            self.unlabelled,
            self.upkeep.snapshot(),
            self._proposals.revisiting.state,
            tuple(sorted(names.backfilled)),
            tuple(names.owners.items()),
            books.withheld,
            books.transferred,
            self.past.snapshot(),
            self.window.lost.spans if self.window.lost else (),
        )

    def reconfigure(self, settings: SelectorSettings) -> None:
        """Change settings. The window's size is fixed, and so is wealth once any has been bid.

        A source that is added after that takes its share from the shared account.
        """
        if settings.window != self.settings.window:
            raise InputError(f"window is fixed at {self.settings.window:,} for this model")
        self.past.check_settings(settings)
        earlier = self.settings
        changes_fit = any(getattr(settings, n) != getattr(earlier, n) for n in PROBLEM_SETTINGS)
        if changes_fit:
            self.upkeep.enrol()
        self._proposals.reconfigure(settings)
        self.past.follow_settings()
        self.drop_unread_tables()
        if changes_fit:
            self.upkeep.follow_settings(earlier)

    def keep_rows(self, count: int) -> None:
        """From now on keep only so many of the latest rows, whatever `window` says."""
        self._fitted.resize(count)
        self.upkeep = Keeper(self._fitted, self.upkeep.snapshot(), self._record)

    def limit_coefficients(self, most: Callable[[], int]) -> None:
        """Let a candidate in only if the fit then has no more coefficients than `most` gives."""
        self._proposals.most_terms = most

    def serve(
        self, beside: Callable[[], Iterable[Window]], host: Host, waiting: WaitingValues
    ) -> None:
        """Work for a service, which keeps the record itself, and some rows in other windows."""
        self._verdicts.is_kept, self._proposals.names.beside = False, beside
        self.past.joined.host, self._proposals.names.waiting = host, waiting

    def observe(self, y: Any, features: Any = None, *, ids: Any = None, times: Any = None) -> None:
        """Add rows. One with a known id updates that row. A new one with no label is left out."""
        check_family(y, self.settings)
        self.observe_rows(to_rows(y, features, ids=ids, times=times))

    def arrive(self, rows: Rows) -> Rows:
        """Give new events the values that the model computes. A service calls it before they wait.

        It then calls `drop_unread_tables` once they are written.
        """
        if self._fitted.keys:
            names = self._proposals.names
            names.note_carried(rows.features, names.backfilled.difference(self._fitted.keys))
        return self.past.arrive(rows)

    def observe_rows(self, rows: Rows, backfilled: Iterable[str] = ()) -> Integers:
        """Add rows that are already converted, and give their numbers as `Window.write` does.

        `backfilled` names the fields that they have only from a backfill.
        """
        check_rows(rows := self.read(rows), self.settings)
        numbers = self.upkeep.write(rows if self.past.host else self.arrive(rows))
        self._proposals.names.note_carried(rows.features, (*backfilled, *self._fitted.keys))
        if not self.past.host:
            self.drop_unread_tables()
        if not is_plain(rows.y):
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
        on: str | None = None,
        as_of: str | None = None,
        **asking: Unpack[Asking],
    ) -> Verdicts:
        """Test the columns of a matrix, mapping or DataFrame now, in their order.

        X has one row for each row of the window, oldest first, or else for each of `positions`.
        Accepted and held values are stored under their name, and later rows should carry them.
        Values that differ from those of a feature or an observed field of that name are skipped.

        With `on`, X is a table of entities, whose column of that name is joined to the rows' field.
        The model keeps what passes, and gives later rows their values. `as_of` names a column of
        times, and a row then gets its key's last version from before its own time.
        """
        categorical = name_set(categorical, "categorical")
        if on is not None or as_of is not None:
            if positions is not None:
                raise InputError("a table is joined by `on`, so it takes no `positions`")
            table = to_entity_table(X, names, on, as_of, categorical)
            return self.propose_table(table, source=source, allow_leak=allow_leak, **asking)
        declared, count = self._categorical | categorical, self._proposals.count
        candidates = to_candidates(X, names, declared, count, self._reads_text)
        check_categorical(categorical, candidates.names)
        if len(candidates.wide) > len(candidates.categories):
            self.settings.require_own_model("A vector")
        covered = None if positions is None else to_positions(positions, self.rows)
        if len(candidates):
            rows = ("the window", self.rows) if covered is None else ("positions", len(covered))
            common_length([rows, ("each candidate", candidates.rows)])
        request = Request(source, allow_leak, backfill=True, **asking)
        return self._answer(partial(self._proposals.decide, candidates, covered), request)

    def propose_table(
        self,
        table: EntityTable,
        *,
        source: str | None = None,
        allow_leak: bool = False,
        **asking: Unpack[Asking],
    ) -> Verdicts:
        """Do what `propose` does with `on`, for a table that is already converted."""
        self.settings.require_own_model("A table")
        request = Request(source, allow_leak, backfill=True, join=table.join, **asking)
        declared = self._categorical | table.categorical
        trial = TableTrial(self._proposals, table, declared, self.upkeep.count_written)
        return self._answer(trial.decide, request)

    def propose_vector(
        self,
        name: str,
        values: Any = None,
        *,
        source: str | None = None,
        positions: Any = None,
        allow_leak: bool = False,
        **asking: Unpack[AskingOn],
    ) -> Verdicts:
        """Test a matrix, such as an embedding, as one candidate with one verdict.

        It has a row for each row, as in `propose`. Its columns are the fields `name.0`, `name.1`
        and so on, which is how a matrix given to `observe` is stored. With no values, those fields
        are tested. With `on`, `values` is a table that has the matrix under its name.
        """
        self.settings.require_own_model("A vector")
        options: dict[str, Any] = {"source": source, "allow_leak": allow_leak, **asking}
        if values is None:
            return self.propose_fields(name, **options)
        named = values if asking.get("on") else {name: to_values(values, name)}
        return self.propose(named, name, positions=positions, **options)

    def propose_fields(
        self,
        names: Any,
        *,
        source: str | None = None,
        categorical: Iterable[str] = (),
        allow_leak: bool = False,
        **asking: Unpack[Asking],
    ) -> Verdicts:
        """Test fields that the rows carry, each on the rows since the first that carries it."""
        fields, categorical = to_names(names), name_set(categorical, "categorical")
        check_categorical(categorical, fields)

        def read(fitted: FittedWindow) -> Candidates:
            columns = LazySequence(len(fields), lambda index: fitted.values(fields[index]))
            declared = self._categorical | categorical
            return Candidates.of_columns(fields, columns, declared, self._reads_text)

        decide = partial(self._proposals.decide_fields, fields, read)
        return self._answer(decide, Request(source, allow_leak, **asking), fields)

    def propose_expression(
        self,
        name: str,
        expression: str,
        *,
        source: str | None = None,
        allow_leak: bool = False,
        **asking: Unpack[Asking],
    ) -> Verdicts:
        """Test an expression of fields and selected features. New rows need not carry it."""
        formula, names = parse_expression(expression), to_names(name)

        def read(fitted: FittedWindow) -> Candidates:
            values = [fitted.evaluate(formula)]
            return Candidates.of_columns(names, values, self.settings.categorical, self._reads_text)

        decide = partial(self._proposals.decide_fields, names, read)
        return self._answer(decide, Request(source, allow_leak, expression, **asking))

    def check(
        self, X: Any, names: Any = None, *, expression: str | None = None, **options: Any
    ) -> Verdicts:
        """Test as the proposals do, and select nothing. What has `passed` can be adopted.

        X is what `propose` takes, or the names of fields, or the name for an `expression`.
        """
        if expression is not None:
            return self.propose_expression(X, expression, check=True, **options)
        listed = [X] if isinstance(X, str) else X if isinstance(X, list | tuple) else [None]
        if names is None and all(isinstance(each, str) for each in listed):
            return self.propose_fields(X, check=True, **options)
        return self.propose(X, names, check=True, **options)

    def explore(
        self,
        source: str = EXPLORE_ACCOUNT,
        *,
        ignore: Iterable[str] = (),
        max_features: int = MOST_FINDS,
        time_limit: float | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> list[tuple[Verdict, str | None]]:
        """Invent features from the window's fields, and propose up to `max_features` of them.

        Only the account `source` pays, and the search takes half of it. Each verdict comes with its
        expression, or with None for a field.
        """
        paid = price_of_search({name: each.wealth for name, each in self.accounts.items()}, source)
        search = WindowSearch(
            self.snapshot(), self.window, ignore, max_features, time_limit, progress
        )
        self.transfer(source, SPENT, paid)
        return [
            (self.propose_expression(name, text, source=source)[0], text)
            if text
            else (self.propose_fields(name, source=source)[0], None)
            for name, text in search.run(paid)
        ]

    def review(self) -> list[tuple[str, Verdicts]]:
        """Make the model's own tests that have fallen due, and give each cause with its verdicts.

        With `revisit` or `interactions` on, call it after each event: they act only here.
        """
        proposals = self._proposals
        if self.settings.proposes_itself and self.problem:
            return []
        verdicts = proposals.revisiting.review(
            self.settings, proposals.names.aside, proposals.test_own
        )
        if verdicts is None:
            return []
        self.drop_unread_tables()
        self._verdicts.add_verdicts(verdicts, Request(own=True), self.window.end)
        return [("revisit", verdicts)]

    @property
    def _categorical(self) -> frozenset[str]:
        return self.window.categorical.union(self.settings.categorical)

    @property
    def _reads_text(self) -> bool:
        return self.settings.switches.reads_text

    def _make_way(self, name: str) -> None:
        self.upkeep.retire([name], "replaced")

    def _start(self, state: SelectorState, window: Window, pages: Pages | None = None) -> None:
        fitted = self._fitted = FittedWindow(window, state.settings, state.features)
        aside = {held.name: held for held in state.held}
        joined = JoinedFields(fitted, state.past.lookups, pages)
        self._proposals = Proposals(
            fitted,
            Names(fitted, aside, dict(state.owners), set(state.backfilled), joined),
            Books(dict(state.accounts), state.withheld, state.transferred),
            Revisiting(fitted, state.revisiting),
            state.proposed,
            self._make_way,
        )
        window.lost = LostTimes(state.lost) if state.settings.switches.own_model else None
        self.past = Past(fitted, self._proposals.names.expressions, joined, state.past, pages)
        self._verdicts, self._summarise = PastVerdicts(), summariser()
        self.upkeep = Keeper(fitted, state.upkeep, self._record)
        self.unlabelled = state.unlabelled
        """How many rows were left out because they had no label."""
