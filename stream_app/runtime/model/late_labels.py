"""Features that wait, in storage, for a label with their id.

A label that comes first enters at once, unless the holdout must know the row's entity to choose its
side. Then it waits for its features in the same way.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from stream_app.engine import columns
from stream_app.engine.columns import Cell, Floats, Integers
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.rows import Rows
from stream_app.engine.selector import Selector
from stream_app.runtime.model.holdout import Holdout
from stream_app.runtime.model.refusals import broken, only
from stream_app.runtime.storage.tables import AgeingTable, StoredTable
from stream_app.wire.state import Aged, ModelState, WaitingRow

_LABEL = ""
"""A waiting label's name among the cells. No field has it."""


class Joined(NamedTuple):
    rows: Rows
    """Those that go on to the window or the holdout."""
    unfit: Rows
    """Those that have become whole, and that the settings have ruled out while they waited."""
    unfit_at: Integers
    """Where each of those was among the given rows."""


class LateLabels:
    def __init__(self, table: StoredTable, state: ModelState) -> None:
        self._waiting = AgeingTable(table, state.waiting, WaitingRow)
        self._state = state

    def join(self, rows: Rows, selector: Selector, holdout: Holdout) -> Joined:
        """Set aside the rows that must wait, and complete those whose other half has come."""
        labelled = ~columns.missing(rows.y)
        # Whether a row has the features that it needs to enter, which as a rule is none.
        described = np.full(len(rows), holdout.entity(selector) is None)
        for column in () if described.all() else rows.features.values():
            described |= ~columns.missing(column)
        whole = labelled & described
        if rows.ids is None or (not self._state.waiting.count and whole.all()):
            return Joined(rows, Rows(np.empty(0)), np.empty(0, dtype=np.int64))
        outside = [
            (i, id_)
            for i, id_ in enumerate(rows.ids)
            if id_ and not (selector.window.has_row(id_) or holdout.window.has_row(id_))
        ]
        waiting: dict[str, Aged[WaitingRow]] = self._waiting.get([id_ for _, id_ in outside])
        reader, outdated = _RowReader(rows), _outdated(waiting, selector.settings)
        entered: set[str] = set()
        joined: dict[int, WaitingRow] = {}
        kept, unfit = np.ones(len(rows), dtype=bool), np.zeros(len(rows), dtype=bool)
        for i, row_id in outside:
            if row_id in entered:
                continue
            earlier = waiting.pop(row_id, None)
            cells = {} if earlier is None else earlier.value.cells
            has_label = _LABEL in cells
            if not ((labelled[i] or has_label) and (described[i] or len(cells) > has_label)):
                kept[i] = False
                row = reader.row(i) if earlier is None else _merged(earlier.value, reader.row(i))
                waiting[row_id] = self._waiting.put(row_id, row, earlier, self._state.clock)
                continue
            if earlier is not None:
                self._waiting.remove(row_id)
                joined[i] = earlier.value
                if row_id in outdated:
                    one = _completed(rows.take(slice(i, i + 1)), {0: earlier.value})
                    unfit[i] = broken(one, selector.settings)[0]
            if not unfit[i]:
                entered.add(row_id)
        at = np.flatnonzero(unfit)
        self._state.counts.joined += len(joined) - len(at)
        completed = _completed(rows, joined) if joined else rows
        if len(at):
            return Joined(only(completed, np.flatnonzero(kept & ~unfit)), completed.take(at), at)
        going_on = completed if kept.all() else completed.take(np.flatnonzero(kept))
        return Joined(going_on, Rows(np.empty(0)), at)

    def expire(self) -> None:
        state = self._state
        born_by = state.clock - state.service.label_seconds
        state.counts.unmatched += self._waiting.expire(born_by, state.service.max_waiting)

    @property
    def due(self) -> float | None:
        """When to expire rows if no event comes. The slack lets one tick serve many rows."""
        extent = self._state.waiting
        return extent.oldest + 1.01 * self._state.service.label_seconds if extent.count else None


class _RowReader:
    def __init__(self, rows: Rows) -> None:
        given = {**rows.features, _LABEL: rows.y}
        self._cells = {name: columns.as_cells(c).tolist() for name, c in given.items()}
        self._times = _or_blank(rows.times, len(rows)).tolist()
        self._sent = _or_blank(rows.sent, len(rows)).tolist()

    def row(self, i: int) -> WaitingRow:
        cells = {name: cell for name, c in self._cells.items() if (cell := c[i]) is not None}
        return WaitingRow(self._times[i], self._sent[i], cells)


def _outdated(waiting: Mapping[str, Aged[WaitingRow]], settings: SelectorSettings) -> set[str]:
    """Find the waiting rows that the settings, as they now are, would refuse."""
    cells = [each.value.cells for each in waiting.values()]
    names = () if settings.is_plain else filter(settings.reserves, set().union(*cells))
    table = {n: columns.from_cells([each.get(n) for each in cells]) for n in (*names, _LABEL)}
    return set(compress(waiting, broken(Rows(table.pop(_LABEL), table), settings)))


def _merged(earlier: WaitingRow, later: WaitingRow) -> WaitingRow:
    time = earlier.time if math.isnan(later.time) else later.time
    return WaitingRow(time, earlier.sent, earlier.cells | later.cells)


def _completed(rows: Rows, joined: dict[int, WaitingRow]) -> Rows:
    """Fill in what the rows do not say from what waited for them."""
    at = np.array(list(joined))
    waited = list(joined.values())
    features = {**rows.features, _LABEL: rows.y}
    for name in dict.fromkeys(name for row in waited for name in row.cells):
        cells: list[Cell] = [row.cells.get(name) for row in waited]
        filling = columns.from_cells(cells)
        column = features[name].copy() if name in features else np.full(len(rows), np.nan)
        if object in (column.dtype, filling.dtype):
            column, filling = columns.as_cells(column), columns.as_cells(filling)
        blank = columns.missing(column[at])
        column[at[blank]] = filling[blank]
        features[name] = column
    times, sent = _or_blank(rows.times, len(rows)), _or_blank(rows.sent, len(rows))
    times[at] = np.where(np.isnan(times[at]), [row.time for row in waited], times[at])
    sent[at] = np.fmin(sent[at], [row.sent for row in waited])
    return replace(rows, y=features.pop(_LABEL), features=features, times=times, sent=sent)


def _or_blank(values: Floats | None, count: int) -> Floats:
    return np.full(count, np.nan) if values is None else values.copy()
