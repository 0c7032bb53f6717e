"""Features that wait, in storage, for a label with their id."""

import math
from dataclasses import replace

import numpy as np

from stream_app.engine import columns
from stream_app.engine.columns import Cell, Floats
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.window import Window
from stream_app.runtime.storage.tables import AgeingTable, StoredTable
from stream_app.wire.state import Aged, ModelState, WaitingRow


class LateLabels:
    def __init__(self, table: StoredTable, state: ModelState) -> None:
        self._waiting = AgeingTable(table, state.waiting, WaitingRow)
        self._state = state

    def join(self, rows: Rows, window: Window, holdout: Window) -> Rows:
        """Set aside the rows that must wait, and complete those whose label has come."""
        labelled = ~np.isnan(rows.y)
        if rows.ids is None or (not self._state.waiting.count and labelled.all()):
            return rows
        outside = [
            (i, id_)
            for i, id_ in enumerate(rows.ids)
            if id_ and not (window.has_row(id_) or holdout.has_row(id_))
        ]
        waiting: dict[str, Aged[WaitingRow]] = self._waiting.get([id_ for _, id_ in outside])
        reader = _RowReader(rows)
        entered: set[str] = set()
        joined: dict[int, WaitingRow] = {}
        kept = np.ones(len(rows), dtype=bool)
        for i, row_id in outside:
            if row_id in entered:
                continue
            earlier = waiting.get(row_id)
            if labelled[i]:
                entered.add(row_id)
                if earlier is not None:
                    self._waiting.remove(row_id)
                    joined[i] = earlier.value
            else:
                kept[i] = False
                row = reader.row(i) if earlier is None else _merged(earlier.value, reader.row(i))
                waiting[row_id] = self._waiting.put(row_id, row, earlier, self._state.clock)
        self._state.counts.joined += len(joined)
        completed = _completed(rows, joined) if joined else rows
        return completed if kept.all() else completed.take(np.flatnonzero(kept))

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
        self._cells = {name: columns.as_cells(c).tolist() for name, c in rows.features.items()}
        self._times = _or_blank(rows.times, len(rows)).tolist()
        self._sent = _or_blank(rows.sent, len(rows)).tolist()

    def row(self, i: int) -> WaitingRow:
        cells = {name: cell for name, c in self._cells.items() if (cell := c[i]) is not None}
        return WaitingRow(self._times[i], self._sent[i], cells)


def _merged(earlier: WaitingRow, later: WaitingRow) -> WaitingRow:
    time = earlier.time if math.isnan(later.time) else later.time
    return WaitingRow(time, earlier.sent, earlier.cells | later.cells)


def _completed(rows: Rows, joined: dict[int, WaitingRow]) -> Rows:
    """Fill in what the labelled rows do not say from what waited for them."""
    at = np.array(list(joined))
    waited = list(joined.values())
    features = dict(rows.features)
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
    return replace(rows, features=features, times=times, sent=sent)


def _or_blank(values: Floats | None, count: int) -> Floats:
    return np.full(count, np.nan) if values is None else values.copy()
