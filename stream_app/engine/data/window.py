"""The most recent rows of one model.

Invariants:

- A row's *number* counts the rows that entered before it, and never changes. The window holds the
  numbers `first` to `end - 1`. A *position* is a number less `first`, so the oldest row is at 0.
- Rows leave in the order in which they entered. An update does not renew a row.
- Writing a block gives the same window as writing its rows one at a time.
- Every row has a label, and no two rows have the same id.

Columns lie in buffers of up to twice the capacity, so each is one contiguous view, and moving the
rows back to the buffer's start costs O(1) a row.
"""

import sys
from collections.abc import Iterable, Sequence
from itertools import count, repeat
from typing import Any

import numpy as np

from stream_app.engine.columns import (
    Column,
    Floats,
    Integers,
    as_cells,
    as_numbers,
    is_plain,
    missing,
)
from stream_app.engine.data.rows import Rows
from stream_app.engine.errors import InputError

LEFT_OUT = -1
# An id's text and number, and its entry in the index.
_ID_BYTES = 150
_SAMPLED_CELLS = 32


class IncompleteWindow(ValueError):
    """The rows given to `Window.restore` are not those of the window."""


class Window:
    """Holds the last `capacity` rows. The arrays that it gives are valid until the next write."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.end = 0
        self.categorical: frozenset[str] = frozenset()
        self.base = 0
        """The number of the row at the start of the buffers."""
        self._live = slice(0, 0)  # the window's part of the buffers
        self._y: Column = np.empty(0)
        self._times = np.empty(0)
        self._sent = np.empty(0)
        self._ids = np.empty(0, dtype=object)
        self._changed = np.empty(0, dtype=bool)
        self._columns: dict[str, Column] = {}
        self._last_carried: dict[str, int] = {}
        self._numbers: dict[str, int] = {}

    def __len__(self) -> int:
        return min(self.end, self.capacity)

    @property
    def first(self) -> int:
        return max(self.end - self.capacity, 0)

    @property
    def y(self) -> Column:
        return self._y[self._live]

    @property
    def sent(self) -> Floats:
        """When each row was first produced, or NaN."""
        return self._sent[self._live]

    @property
    def ids(self) -> list[str | None]:
        return list(self._ids[self._live])

    @property
    def names(self) -> list[str]:
        """The fields that at least one row carries."""
        return sorted(self._columns)

    @property
    def nbytes(self) -> int:
        """About how much memory it holds."""
        buffers = [self._y, self._times, self._sent, self._ids, *self._columns.values()]
        total = sum(each.nbytes for each in buffers) + _ID_BYTES * len(self._numbers)
        for buffer in (self._y, *self._columns.values()):
            if buffer.dtype == object and len(self):
                sample = buffer[self._live][:: max(1, len(self) // _SAMPLED_CELLS)].tolist()
                boxed = sum(sys.getsizeof(cell) for cell in sample if cell is not None)
                total += boxed * len(self) // len(sample)
        return total

    def column(self, name: str) -> Column:
        """Give a field's values, oldest first. They are all missing if no row carries it."""
        buffer = self._columns.get(name)
        return np.full(len(self), np.nan) if buffer is None else buffer[self._live]

    def width(self, name: str) -> int:
        """Count the fields of the vector of this name. A field of the name itself goes first."""
        if name in self._columns:
            return 0
        return next(index for index in count() if f"{name}.{index}" not in self._columns)

    def values(self, name: str, width: int, part: slice | Integers = slice(None)) -> Column:
        """Give some rows of a vector of this width, or of a field if the width is 0."""
        if not width:
            return self.column(name)[part]
        return np.array([as_numbers(self.column(f"{name}.{j}")[part]) for j in range(width)]).T

    def buffers(self, names: Iterable[str]) -> tuple[Column, ...]:
        """Give these fields' buffers and then `y`'s, or nothing if no row carries one of them.

        This spares many small views. The buffers begin at row `base`, which may have left.
        """
        try:
            return (*map(self._columns.__getitem__, names), self._y)
        except KeyError:
            return ()

    def has_row(self, row_id: str) -> bool:
        return row_id in self._numbers

    def positions(self, ids: Sequence[str]) -> Integers:
        """Find rows by id. An id that is not in the window gives a negative position."""
        if not self._numbers:
            return np.full(len(ids), LEFT_OUT - self.first)
        numbers = map(self._numbers.get, ids, repeat(LEFT_OUT))
        return np.fromiter(numbers, np.int64, len(ids)) - self.first

    def time_order(self) -> Integers | None:
        """Give the positions in time order, or None if that is the order they are in.

        A row with no event time goes by when it was sent, or else stays behind the row before it.
        """
        times, sent = self._times[self._live], self._sent[self._live]
        untimed = np.isnan(times)
        unknown = untimed & np.isnan(sent)
        if unknown.all():
            return None
        keys = np.where(untimed, sent, times)
        keys = keys[np.maximum.accumulate(np.where(unknown, 0, np.arange(len(keys))))]
        keys[np.isnan(keys)] = -np.inf
        return None if np.all(keys[1:] >= keys[:-1]) else np.argsort(keys, kind="stable")

    def write(self, rows: Rows) -> Integers:
        """Append new rows, and update those whose id is here with the cells that they give.

        Returns each row's number, or LEFT_OUT for one that has no label and updates nothing. A
        number below the earlier `end` is an update. One below the new `first` has left already.
        """
        numbers, end = self._place(rows)
        self._advance(end)
        self.categorical |= rows.categorical
        if numbers.min(initial=end) >= self.first:
            self._store(numbers, rows)
        else:
            kept = np.flatnonzero(numbers >= self.first)
            self._store(numbers[kept], rows.take(kept))
        return numbers

    def set_values(self, name: str, positions: Integers, values: Column) -> None:
        """Replace a field's values in some rows, with missing values too."""
        slots = positions + self.first - self.base
        self._set(name, slots, values)
        self._changed[slots] = True
        self._recount(name)

    def take_changed(self) -> Integers:
        """Give the numbers of the rows written since the last call."""
        numbers = np.flatnonzero(self._changed[self._live]) + self.first
        self._changed[self._live] = False
        return numbers

    def export(self, numbers: Integers) -> Rows:
        """Copy whole rows, for storage."""
        slots = numbers - self.base
        cut = {name: self._columns[name][slots] for name in self.names}
        return Rows(
            self._y[slots],
            {name: column for name, column in cut.items() if not missing(column).all()},
            self._ids[slots].tolist(),
            self._times[slots],
            sent=self._sent[slots],
        )

    @classmethod
    def restore(
        cls,
        capacity: int,
        end: int,
        categorical: frozenset[str],
        chunks: Iterable[tuple[Integers, Rows]],
    ) -> "Window":
        """Rebuild a window from exported rows, the latest export first. Older copies are unused."""
        window = cls(capacity)
        window._advance(end)
        window.categorical = categorical
        needed = np.ones(len(window), dtype=bool)
        for numbers, rows in chunks:
            if numbers.max(initial=-1) >= end:
                raise IncompleteWindow(f"row {numbers.max():,} lies beyond the window's end")
            kept = np.flatnonzero(numbers >= window.first)
            kept = kept[needed[numbers[kept] - window.first]]
            needed[numbers[kept] - window.first] = False
            window._store(numbers[kept], rows.take(kept))
        if needed.any():
            raise IncompleteWindow(
                f"{int(needed.sum()):,} of the window's {len(window):,} rows are missing"
            )
        window.take_changed()
        return window

    def _place(self, rows: Rows) -> tuple[Integers, int]:
        labelled = ~missing(rows.y)
        if rows.ids is None or (
            len(set(rows.ids)) == len(rows) and self._numbers.keys().isdisjoint(rows.ids)
        ):
            if labelled.all():
                return np.arange(self.end, self.end + len(rows)), self.end + len(rows)
            appended = np.where(labelled, self.end + np.cumsum(labelled) - 1, LEFT_OUT)
            return appended, self.end + int(labelled.sum())
        end = self.end
        entered: dict[str, int] = {}
        numbers = []
        for row_id, has_label in zip(rows.ids, labelled.tolist(), strict=True):
            number = None if row_id is None else entered.get(row_id, self._numbers.get(row_id))
            if number is None or number < end - self.capacity:
                number = end if has_label else LEFT_OUT
                end += has_label
                if has_label and row_id is not None:
                    entered[row_id] = number
            numbers.append(number)
        return np.array(numbers, dtype=np.int64), end

    def _advance(self, end: int) -> None:
        """Let old rows go, and make blank rows up to `end`."""
        first = max(0, end - self.capacity)
        staying = slice(min(first, self.end) - self.base, self.end - self.base)
        if self._numbers:
            for row_id in self._ids[self.first - self.base : staying.start].tolist():
                self._numbers.pop(row_id, None)
        for name in [name for name, last in self._last_carried.items() if last < first]:
            del self._columns[name], self._last_carried[name]
        if end - self.base > len(self._y):
            size = 2 * (end - first)
            self._y = _moved(self._y, staying, size, None if self._y.dtype == object else np.nan)
            self._times = _moved(self._times, staying, size, np.nan)
            self._sent = _moved(self._sent, staying, size, np.nan)
            self._ids = _moved(self._ids, staying, size, None)
            self._changed = _moved(self._changed, staying, size, False)
            for name, buffer in self._columns.items():
                blank = None if buffer.dtype == object else np.nan
                self._columns[name] = _moved(buffer, staying, size, blank)
            self.base = first
        self.end = end
        self._live = slice(first - self.base, end - self.base)

    def _store(self, numbers: Integers, rows: Rows) -> None:
        """Write the cells that the rows give. Where a number repeats, the last cell wins."""
        if not len(numbers):
            return
        slots, newest = numbers - self.base, int(numbers.max())
        # New rows lie side by side, and a slice is far quicker to write than their indices.
        side_by_side = (slots[1:] - slots[:-1] == 1).all()
        all_slots = slice(int(slots[0]), int(slots[-1]) + 1) if side_by_side else slots
        y = rows.y
        if y.dtype.hasobject or self._y.dtype.hasobject:
            self._y, y = as_cells(self._y), as_cells(y)
        for buffer, values in ((self._y, y), (self._times, rows.times)):
            if values is not None and is_plain(values):
                buffer[all_slots] = values
            elif values is not None:
                given = ~missing(values)
                buffer[slots[given]] = values[given]
        if rows.sent is not None:
            np.fmin.at(self._sent, slots, rows.sent)
        if rows.ids is not None:
            self._ids[slots] = rows.ids
            pairs = zip(rows.ids, numbers.tolist(), strict=True)
            self._numbers.update(pair for pair in pairs if pair[0] is not None)  # type: ignore[misc]
        self._changed[all_slots] = True
        for name, column in rows.features.items():
            if is_plain(column) or not (absent := missing(column)).any():
                self._set(name, all_slots, column)
                last = newest
            elif not absent.all():
                self._set(name, slots[~absent], column[~absent])
                last = int(numbers[~absent].max())
            else:
                continue
            if last >= self._last_carried.get(name, 0):
                self._last_carried[name] = last

    def _set(self, name: str, slots: Integers | slice, values: Column) -> None:
        buffer = self._columns.get(name)
        if buffer is None:
            buffer = self._columns[name] = np.full(len(self._y), np.nan)
        if buffer.dtype is not values.dtype and (buffer.dtype.hasobject or values.dtype.hasobject):
            buffer = self._columns[name] = as_cells(buffer)
            values = as_cells(values)
        buffer[slots] = values

    def _recount(self, name: str) -> None:
        carried = np.flatnonzero(~missing(self.column(name)))
        if carried.size:
            self._last_carried[name] = self.first + int(carried[-1])
        else:
            del self._columns[name]
            self._last_carried.pop(name, None)


def to_positions(positions: Any, window_rows: int) -> Integers:
    """Check that positions name distinct rows of the window."""
    array = np.asarray(positions)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError("positions must be a list of whole numbers", "wrong_type")
    outside = array[(array < 0) | (array >= window_rows)]
    if outside.size:
        raise InputError(f"position {outside[0]} is outside the window's {window_rows:,} rows")
    checked = array.astype(np.int64)
    repeated = np.flatnonzero(np.bincount(checked) > 1)
    if repeated.size:
        raise InputError(f"position {repeated[0]} is given more than once")
    return checked


def _moved(buffer: Column, staying: slice, size: int, blank: Any) -> Column:
    moved, kept = np.empty(size, buffer.dtype), staying.stop - staying.start
    moved[:kept], moved[kept:] = buffer[staying], blank
    return moved
