"""Rows that are counted now and written later, where writing them could change nothing else.

Writing a few rows costs nearly as much as writing hundreds. So a model at rest keeps whole, new
rows as they came, and writes them as one run before it next does anything else. They stop short of
any row at which it may act, so the time at which they are written cannot matter.
"""

import numpy as np
from msgspec.structs import replace

from stream_app.engine.columns import Column, are_plain, missing
from stream_app.engine.config import MIN_ROWS
from stream_app.engine.data.rows import Rows
from stream_app.engine.past.events import concatenated
from stream_app.engine.selector import Selector
from stream_app.runtime.model.budget import CellBudget
from stream_app.runtime.model.growth import most_brought
from stream_app.wire.journal import Observed, Record, sources_of, take_unseen
from stream_app.wire.packing import unpack_rows
from stream_app.wire.state import ModelState
from stream_app.wire.views import ModelView


class PostponedRows:
    """It holds for as long as nothing else touches the model."""

    def __init__(
        self, state: ModelState, selector: Selector, budget: CellBudget, is_idle: bool
    ) -> None:
        """`is_idle` says that nothing waits in the model, for rows or for the clock."""
        self._state, self._selector = state, selector
        self._runs: list[Rows] = []
        self._ids: set[str | None] = set()
        self.room = self._cells = 0
        """How many more rows may come."""
        if is_idle and _is_at_rest(state, selector):
            self.room, self._cells = budget.leeway(selector)
            if (until := selector.upkeep.rows_until_due) is not None:
                self.room = min(self.room, until - 1)
            self._numbers = [each.name for each in selector.features if not each.levels]
            self._categories = [each.name for each in selector.features if each.levels]

    def add(self, record: Record, time: float) -> int:
        """Take the record's rows and give their count, or else change nothing and give 0."""
        state, entry = self._state, record.entries[0] if len(record.entries) == 1 else None
        if not (isinstance(entry, Observed) and record.origin):
            return 0
        origins, places = sources_of(entry, record.origin)
        if len(places) > self.room or entry.rows.sparse:
            return 0
        rows, seen = self._selector.read(unpack_rows(entry.rows)), dict(state.seen)
        cells, ids = most_brought(rows, self._selector.past, 0)[0], [*filter(None, rows.ids or ())]
        is_new = len(take_unseen(origins, places, seen)) == len(rows) and self._are_new(ids)
        if not (is_new and cells <= self._cells and self._are_whole(rows)):
            return 0
        state.seen, state.clock = seen, max(state.clock, time)
        self.room, self._cells = self.room - len(rows), self._cells - cells
        self._runs.append(rows)
        self._ids.update(ids)
        return len(rows)

    def counted(self, view: ModelView, count: int) -> ModelView:
        """Give the view that follows from the one before the last rows."""
        return replace(
            view,
            updated=self._state.clock,
            rows=min(view.rows + count, self._selector.window.capacity),
            received=view.received + count,
            counts=replace(view.counts, observations=view.counts.observations + count),
        )

    def together(self) -> Rows | None:
        if len(runs := self._runs) < 2:
            return next(iter(runs), None)
        return Rows(
            concatenated([each.y for each in runs]),
            {
                name: concatenated([each.features[name] for each in runs])
                for name in runs[0].features
            },
            [row_id for each in runs for row_id in each.ids or [None] * len(each)],
            concatenated([_or_blank(each.times, each) for each in runs]),
            sent=concatenated([_or_blank(each.sent, each) for each in runs]),
        )

    def _are_new(self, ids: list[str]) -> bool:
        is_known = any(map(self._selector.window.has_row, ids)) or not self._ids.isdisjoint(ids)
        return not is_known and len(set(ids)) == len(ids)

    def _are_whole(self, rows: Rows) -> bool:
        """Each has a label, a value for every feature, and no field or category that is new."""
        window, fields = self._selector.window, rows.features
        if self._runs and fields.keys() != self._runs[0].features.keys():
            return False
        # With no features, any field shows that a row has more than a label.
        numbers = self._numbers if self._numbers or self._categories else [*fields][:1] or [""]
        if not {*numbers, *self._categories} <= fields.keys() <= {*window.fields}:
            return False
        return (
            rows.categorical <= window.categorical
            and are_plain([rows.y, *map(fields.__getitem__, numbers)])
            and not any(missing(fields[name]).any() for name in self._categories)
        )


def _is_at_rest(state: ModelState, selector: Selector) -> bool:
    """Tell whether whole rows lead to no refusal or choice, and change only a view's counts."""
    settings, service, window = selector.settings, state.service, selector.window
    return (
        settings.is_plain
        and settings.switches.ignores_runs
        and bool(state.holdout.seed)
        and not (state.deleted or service.holdout or service.disclosure == "full")
        and not (settings.proposes_itself or selector.past.tracks or selector.past.joined.lookups)
        and not any(each.expression or each.width or each.knots for each in selector.features)
        # More rows can end an account's starving, and push out those that have gaps.
        and (len(window) == window.capacity or (len(window) >= MIN_ROWS and not selector.starved))
        and not window.featureless
        and all(share == 1 for share in selector.coverage.values())
    )


def _or_blank(times: Column | None, rows: Rows) -> Column:
    return np.full(len(rows), np.nan) if times is None else times
