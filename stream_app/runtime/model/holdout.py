"""The rows that a model sets aside, and its answers to questions about them.

A keyed hash of a row's id decides where the row goes, so its updates follow it, and a backfill need
not wait for it. A row that is already on one side stays there when the share changes.

With `groups`, the hash is of the row's entity instead, since a model that has learned an entity
does better on its other rows than on a stranger's. A row with no entity still goes by its id.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from stream_app.engine import holdout
from stream_app.engine.columns import Column, Mask, as_levels, missing
from stream_app.engine.data.numbering import count_updates
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError
from stream_app.engine.investing.names import storable
from stream_app.engine.query import to_query
from stream_app.engine.selector import Selector
from stream_app.runtime.model.disclosure import disclosed
from stream_app.runtime.storage.row_chunks import RowChunks
from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire.events_out import Evaluation, ResidualBin
from stream_app.wire.journal import Order
from stream_app.wire.state import ModelState
from stream_app.wire.views import HoldoutView


class Holdout:
    def __init__(self, table: StoredTable, state: ModelState) -> None:
        self._model_state, self._state = state, state.holdout
        self._chunks = RowChunks(table)
        capacity = self._capacity(state.kept_rows or state.selector.settings.window)
        self.window = self._chunks.load(capacity, 0, self._state.end, self._state.chunks)

    @property
    def nbytes(self) -> int:
        return self.window.nbytes + self._chunks.nbytes if self.window.capacity else 0

    def take_seed(self, offered: str) -> None:
        """Keep the first seed that a record offers."""
        if offered and not self._state.seed:
            self._state.seed = hashlib.sha256(offered.encode()).digest()

    def entity(self, selector: Selector) -> str | None:
        """Name the field by which rows are set aside, if it is not their id."""
        return next(iter(selector.settings.groups), None) if self.window.capacity else None

    def sides(self, rows: Rows, selector: Selector) -> dict[str, bool]:
        """Tell of each of these rows that is on a side already whether that is the holdout."""
        names = list(filter(None, rows.ids or ())) if self.window.capacity else []
        there = dict.fromkeys(filter(selector.window.has_row, names), False)
        return there | dict.fromkeys(filter(self.window.has_row, names), True)

    def set_aside(self, rows: Rows, selector: Selector, sides: dict[str, bool]) -> Rows:
        """Keep the rows that go to the holdout, and give the others. It adds to `sides`."""
        if not self.window.capacity:
            return rows
        ids = rows.ids or [None] * len(rows)
        named = np.array([row_id is not None for row_id in ids], dtype=bool)
        names = [row_id for row_id in ids if row_id is not None]
        entities = rows.features.get(self.entity(selector) or "", np.full(len(rows), np.nan))
        known, aside = ~missing(entities), np.zeros(len(rows), dtype=bool)
        aside[known] = self._drawn("entity", as_levels(entities[known]))
        aside[named & ~known] = self._drawn("named", [*compress(ids, named & ~known)])
        # A row's first event decides for its others.
        aside[named] = list(map(sides.setdefault, names, aside[named].tolist()))
        unnamed = np.flatnonzero(~named & ~known & ~missing(rows.y))
        first, self._state.unnamed = self._state.unnamed, self._state.unnamed + len(unnamed)
        aside[unnamed] = self._drawn("unnamed", range(first, self._state.unnamed))
        end, numbers = self.window.end, self.window.write(rows.take(np.flatnonzero(aside)))
        self._model_state.counts.updated += count_updates(numbers, self.window.end - end)
        return rows.take(np.flatnonzero(~aside))

    def holds(self, ids: Sequence[str], selector: Selector) -> Mask:
        """Mark the ids whose rows are in the holdout, or are known to go there when they come."""
        if not self.window.capacity:
            return np.zeros(len(ids), dtype=bool)
        aside = self.window.positions(ids) >= 0
        if self.entity(selector) is None:
            undecided = np.flatnonzero(~aside & (selector.window.positions(ids) < 0))
            aside[undecided] = self._drawn("named", [ids[i] for i in undecided.tolist()])
        return aside

    def backfill(self, name: str, ids: Sequence[str], values: Column, *, gaps_only: bool) -> None:
        """Store those of a feature's values that belong to holdout rows."""
        positions = self.window.positions(ids)
        if (here := (positions >= 0) & ~missing(values)).any():
            given = name, positions[here], values[here]
            for write in storable(self.window, *given, gaps_only=gaps_only):
                self.window.set_values(*write)

    def resize(self, training_capacity: int) -> None:
        """Follow a change of the share or of the window. It never adds to the budget."""
        old, capacity = self.window, self._capacity(training_capacity)
        if capacity == old.capacity:
            return
        ledger = self._state.ledger
        credit = ledger.balance(old.end, old.capacity)
        self._chunks.clear()
        old.resize(min(capacity, old.capacity))
        self.window = Window(capacity)
        self.window.lost = old.lost
        for _, rows in old.blocks(np.arange(max(old.first, old.end - capacity), old.end)):
            self.window.write(rows)
        self._state.ledger = replace(ledger, credit=credit, counted=self.window.end)

    def evaluate(self, order: Order, selector: Selector) -> Evaluation:
        """Answer a query, or raise InputError and charge nothing."""
        self._check_budget(holdout.PLOT_COST if order.plot else 1)
        query = to_query(
            selector.window,
            self.window,
            selector.features,
            order.features or selector.selected,
            selector.settings,
        )
        state, service = self._state, self._model_state.service
        reply, state.ledger = holdout.ask(
            query, order.metric, state.seed, state.ledger, self.window, plot=order.plot
        )
        value, error = disclosed(reply.value, reply.error, service)
        return Evaluation(
            metric=order.metric,
            value=value,
            error=error,
            overfit=reply.overfit,
            charged=reply.charged,
            budget=self._budget,
            rows=query.rows,
            residuals=[
                ResidualBin(*(disclosed(number, error, service)[0] for number in numbers))
                for *numbers, error in reply.bins
            ],
        )

    def view(self) -> HoldoutView | None:
        if not self.window.capacity:
            return None
        return HoldoutView(len(self.window), self._budget, self._state.ledger.queries)

    def save(self) -> None:
        self._state.end = self.window.end
        self._state.chunks = self._chunks.save(self.window)

    @property
    def _share(self) -> float:
        return self._model_state.service.holdout

    @property
    def _budget(self) -> int:
        return math.floor(self._state.ledger.balance(self.window.end, self.window.capacity))

    def _capacity(self, training_capacity: int) -> int:
        """Give the size at which the holdout rows span the same time as the window."""
        return round(training_capacity * self._share / (1 - self._share))

    def _drawn(self, purpose: str, keys: Sequence[object]) -> Mask:
        return holdout.uniforms(self._state.seed, purpose, keys) < self._share

    def _check_budget(self, cost: int) -> None:
        window = self.window
        if not self._share:
            raise InputError(
                "The model holds no rows out. Set `holdout` to a share, such as 0.2, and send rows."
            )
        short = self._state.ledger.rows_short(cost, window.end, window.capacity)
        if short is None:
            raise InputError(
                f"This needs {holdout.rows_needed(cost):,} held-out rows, and the model keeps "
                f"only {window.capacity:,}. Raise `holdout`, or use a larger window."
            )
        if short:
            raise InputError(
                f"The holdout's budget is {self._budget:,}, and this needs {cost}. That takes "
                f"{short:,} more held-out rows, so send about {math.ceil(short / self._share):,} "
                "more rows."
            )
