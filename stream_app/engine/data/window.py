"""The most recent rows of one model.

Invariants:

- A row's *number* counts the rows that entered before it, and never changes. The window holds the
  numbers `first` to `end - 1`. A *position* is a number less `first`, so the oldest row is at 0.
- Rows leave in the order in which they entered. An update does not renew a row.
- Writing a block gives the same window as writing its rows one at a time.
- Every row has a label, and no two rows have the same id.

Columns lie in buffers with room to spare, so each is one contiguous view, and moving the rows back
to the buffer's start costs O(1) a row. Fields that few rows carry are sparse: see `fields`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import count

import numpy as np

from stream_app.engine.columns import (
    Column,
    Floats,
    Integers,
    Mask,
    as_cells,
    as_numbers,
    is_plain,
    missing,
)
from stream_app.engine.data.cells import CELL_BYTES, ROW_CELLS, TextPool
from stream_app.engine.data.fields import FieldStore, moved
from stream_app.engine.data.lost import LostTimes
from stream_app.engine.data.numbering import LEFT_OUT, RowIndex, as_run
from stream_app.engine.data.rows import Rows, time_or_sent

# Buffers have at most twice the rows, and beyond so many cells at most a quarter more.
_MOST_DOUBLED_CELLS = 1 << 22
# A worker holds thousands of windows of up to so many rows, and moving one is quick.
_SMALL_ROWS, _LEAST_SPARE = 4096, 32
_BLOCK_ROWS, _BLOCK_CELLS = 4096, 1 << 18


class IncompleteWindow(ValueError):
    """The rows given to `Window.restore` are not those of the window."""


class Window:
    """Holds the last `capacity` rows. The arrays that it gives are valid until the next write."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.first = self.end = 0
        self.categorical: frozenset[str] = frozenset()
        self.lost: LostTimes | None = None
        """If it is set, it is told the time of each row that leaves."""
        self.base = 0
        """The number of the row at the start of the buffers."""
        self._live = slice(0, 0)  # the window's part of the buffers
        self._y: Column = np.empty(0)
        self._times = np.empty(0)
        self._sent = np.empty(0)
        self._ids = np.empty(0, dtype=object)
        self._changed = np.empty(0, dtype=bool)
        self._described = np.empty(0, dtype=bool)  # whether a row has a value in any field
        self._fields = FieldStore()
        self._labels = TextPool()
        self._index = RowIndex()
        self._has_times = self._has_sent = False

    def __len__(self) -> int:
        return self.end - self.first

    @property
    def y(self) -> Column:
        return self._y[self._live]

    @property
    def times(self) -> Floats:
        """Each row's event time, or NaN."""
        return self._times[self._live]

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
        return sorted(self.fields)

    @property
    def fields(self) -> Collection[str]:
        """The same in no order, at no cost."""
        return self._fields.last_carried.keys()

    @property
    def described(self) -> Mask:
        """Marks the rows that have more than a label."""
        return self._described[self._live]

    @property
    def featureless(self) -> int:
        """How many rows have only a label."""
        return len(self) - int(np.count_nonzero(self.described))

    @property
    def nbytes(self) -> int:
        """About how much memory it holds."""
        own = CELL_BYTES * (ROW_CELLS * len(self._y) + self._labels.cells)
        return own + self._index.nbytes + self._fields.nbytes

    @property
    def most_cells(self) -> int:
        """No less than `count_cells` would give, at no cost. It depends on the layout."""
        labels = self._labels.cells if self._labels.has_text else 0
        return ROW_CELLS * len(self) + self._index.most_cells + labels + self._fields.most_cells

    def count_cells(self) -> int:
        """Count what is stored, by the rules in `cells`, and free the memory that is beyond it."""
        self._index.count_cells()
        self._labels = TextPool(self.y)
        if self._y.dtype.hasobject:
            self._y[: self._live.start] = None
        self._fields.count_cells()
        return self.most_cells

    def count(self, name: str) -> int:
        """Count the rows that carry a field."""
        return self._fields.count(name)

    def column(self, name: str) -> Column:
        """Give a field's values, oldest first. They are all missing if no row carries it."""
        return self._fields.read(name, slice(None))

    def width(self, name: str) -> int:
        """Count the fields of the vector of this name. A field of the name itself goes first."""
        if name in (fields := self.fields):
            return 0
        return next(index for index in count() if f"{name}.{index}" not in fields)

    def values(self, name: str, width: int, part: slice | Integers = slice(None)) -> Column:
        """Give some rows of a vector of this width, or of a field if the width is 0."""
        read = self._fields.read
        if not width:
            return read(name, part)
        return np.array([as_numbers(read(f"{name}.{j}", part)) for j in range(width)]).T

    def carried(self, name: str, width: int) -> Mask:
        """Mark the rows in which `values` has a value, without making all of a vector at once."""
        if not width:
            return ~missing(self.column(name))
        found = np.ones(len(self), dtype=bool)
        for index in range(width):
            found &= ~np.isnan(as_numbers(self.column(f"{name}.{index}")))
        return found

    def buffers(self, names: Iterable[str]) -> tuple[Column, ...]:
        """Give these fields' buffers and then `y`'s, or nothing unless all of them are dense.

        This spares many small views. The buffers begin at row `base`, which may have left.
        """
        try:
            return (*map(self._fields.dense.__getitem__, names), self._y)
        except KeyError:
            return ()

    @property
    def has_row(self) -> Callable[[str], bool]:
        """A quick test of an id, which is valid until the next write."""
        return self._index.has

    def positions(self, ids: Sequence[str]) -> Integers:
        """Find rows by id. An id that is not in the window gives a negative position."""
        return self._index.numbers(ids) - self.first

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
        earlier_end, (numbers, end) = self.end, self._place(rows)
        self._advance(end, rows.features)
        if rows.categorical:
            self.categorical |= rows.categorical
        if 0 < end - earlier_end == len(numbers) <= self.capacity:
            self._store(numbers, rows, range(earlier_end, end))
        elif numbers.min(initial=end) >= self.first:
            self._store(numbers, rows)
        else:
            kept = np.flatnonzero(numbers >= self.first)
            self._store(numbers[kept], rows.take(kept))
            self._lose_unstored(numbers, rows, earlier_end)
        return numbers

    def set_values(self, name: str, positions: Integers, values: Column) -> None:
        """Replace a field's values in some rows, with missing values too."""
        slots, given = positions + self.first - self.base, ~missing(values)
        erased = positions[~given][~missing(self.values(name, 0, positions[~given]))]
        self._fields.replace(name, positions + self.first, values)
        self._changed[slots], self._described[slots[given]] = True, True
        for other in self.fields if len(erased) else ():
            erased = erased[missing(self.values(other, 0, erased))]
        self.described[erased] = False

    def resize(self, capacity: int) -> None:
        """Keep the latest rows that fit, with their numbers. Rows that have left do not return."""
        self.capacity = capacity
        self._advance(self.end)

    def take_changed(self) -> Integers:
        """Give the numbers of the rows written since the last call."""
        numbers = np.flatnonzero(self._changed[self._live]) + self.first
        self._changed[self._live] = False
        return numbers

    def export(self, numbers: Integers) -> Rows:
        """Copy whole rows, for storage."""
        slots = numbers - self.base
        return Rows(
            self._y[slots],
            self._fields.export(numbers),
            self._ids[slots].tolist(),
            self._times[slots],
            sent=self._sent[slots],
        )

    @property
    def block_rows(self) -> int:
        """How many rows make about 2 MiB."""
        return min(_BLOCK_ROWS, 1 + _BLOCK_CELLS * CELL_BYTES * len(self) // max(self.nbytes, 1))

    def blocks(self, numbers: Integers) -> Iterator[tuple[Integers, Rows]]:
        """Export rows in blocks of `block_rows`."""
        size = self.block_rows
        for start in range(0, len(numbers), size):
            yield numbers[start : start + size], self.export(numbers[start : start + size])

    @classmethod
    def restore(
        cls,
        capacity: int,
        end: int,
        categorical: frozenset[str],
        chunks: Iterable[tuple[Integers, Rows]],
        first: int = 0,
    ) -> "Window":
        """Rebuild a window from exported rows, the latest export first. Older copies are unused.

        `first` is needed where a resized window has not filled again.
        """
        window = cls(capacity)
        window.first = window.end = window.base = max(first, end - capacity)
        window._index = RowIndex(window.first)
        window._advance(end, size=(end - window.first) * 9 // 8)
        window.categorical = categorical
        needed = np.ones(len(window), dtype=bool)
        for numbers, rows in chunks:
            if numbers.max(initial=-1) >= end:
                raise IncompleteWindow(f"row {numbers.max():,} lies beyond the window's end")
            kept = np.flatnonzero(numbers >= window.first)
            kept = kept[needed[numbers[kept] - window.first]]
            if len(kept):
                numbers = numbers[kept]
                needed[numbers - window.first] = False
                if len(kept) < len(rows):
                    run = as_run(kept)
                    rows = rows.take(slice(run.start, run.stop) if run else kept)
                window._store(numbers, rows, as_run(numbers))
        if needed.any():
            raise IncompleteWindow(
                f"{int(needed.sum()):,} of the window's {len(window):,} rows are missing"
            )
        window.take_changed()
        return window

    def _lose(self, times: Floats, sent: Floats) -> None:
        if self.lost is not None:
            self.lost.add(time_or_sent(times, sent))

    def _lose_unstored(self, numbers: Integers, rows: Rows, start: int) -> None:
        """Note the rows from number `start` on that came and went within one write."""
        gone = np.flatnonzero((numbers >= start) & (numbers < self.first))
        found = np.full((2, max(self.first - start, 0)), np.nan)
        for merged, given in zip(found, (rows.times, rows.sent), strict=True):
            if given is not None:
                np.fmin.at(merged, numbers[gone] - start, given[gone])
        self._lose(*found)

    def _place(self, rows: Rows) -> tuple[Integers, int]:
        are_new = rows.ids is None or self._index.are_new(rows.ids)
        if are_new and is_plain(rows.y):
            return np.arange(self.end, end := self.end + len(rows.y)), end
        labelled = ~missing(rows.y)
        if rows.ids is None or are_new:
            appended = np.where(labelled, self.end + np.cumsum(labelled) - 1, LEFT_OUT)
            return appended, self.end + int(labelled.sum())
        end = self.end
        entered: dict[str, int] = {}
        numbers = []
        for row_id, has_label in zip(rows.ids, labelled.tolist(), strict=True):
            number = LEFT_OUT if row_id is None else entered.get(row_id, self._index.number(row_id))
            if number == LEFT_OUT or number < end - self.capacity:
                number = end if has_label else LEFT_OUT
                end += has_label
                if has_label and row_id is not None:
                    entered[row_id] = number
            numbers.append(number)
        return np.array(numbers, dtype=np.int64), end

    def _advance(self, end: int, coming: Collection[str] = (), size: int | None = None) -> None:
        """Let old rows go, and make blank rows up to `end`, which will carry these fields."""
        first = max(self.first, end - self.capacity)
        staying = slice(min(first, self.end) - self.base, self.end - self.base)
        if first > self.first:
            self._let_go(slice(self.first - self.base, staying.start))
        self._fields.advance(first, end)
        rows, width = end - first, max(len(self._fields.dense), len(coming)) + ROW_CELLS
        most_spare = rows if rows * width <= _MOST_DOUBLED_CELLS else rows // 4
        is_far_too_large = 2 * len(self._y) > 3 * (rows + most_spare) + _BLOCK_ROWS
        if end - self.base > len(self._y) or is_far_too_large:
            if rows <= _SMALL_ROWS:
                size = size or rows + max(rows // 8, _LEAST_SPARE)
                # A dict that has lost as many keys as it holds takes twice the memory.
                self._index = RowIndex(first, self._ids[staying].tolist() if self._index else ())
            # Otherwise there is room for many more writes like this one.
            size = size or rows + min(most_spare, max(rows // 8, 32 * (end - self.end)))
            self._y, self._ids = moved(self._y[staying], size), moved(self._ids[staying], size)
            self._times = moved(self._times[staying], size)
            self._sent = moved(self._sent[staying], size)
            self._changed = moved(self._changed[staying], size)
            self._described = moved(self._described[staying], size)
            self._fields.move(size, self.end, coming)
            self.base = first
        self.first, self.end = first, end
        self._live = slice(first - self.base, end - self.base)

    def _let_go(self, slots: slice) -> None:
        if self.lost is not None and self._has_times:
            self._lose(self._times[slots], self._sent[slots])
        elif self.lost is not None and self._has_sent:
            self.lost.add(self._sent[slots])
        if self._index:
            self._index.remove(self._ids[slots].tolist())

    def _store(self, numbers: Integers, rows: Rows, run: range | None = None) -> None:
        """Write the cells that the rows give. Where a number repeats, the last cell wins.

        `run` gives the same numbers, if they are those of blank rows that lie side by side.
        """
        if not len(numbers):
            return
        slots = slice(run.start - self.base, run.stop - self.base) if run else numbers - self.base
        y = rows.y
        self._has_times |= rows.times is not None
        self._has_sent |= rows.sent is not None
        if y.dtype.hasobject or self._y.dtype.hasobject:
            if not self._y.dtype.hasobject or self._labels.is_stale(len(self._y)):
                self._y = as_cells(self._y)
                self._labels = TextPool(self.y)
            y = self._labels.share(as_cells(y))
        for buffer, values in ((self._y, y), (self._times, rows.times)):
            if values is not None and (run or is_plain(values)):
                buffer[slots] = values
            elif values is not None:
                given = ~missing(values)
                buffer[numbers[given] - self.base] = values[given]
        if rows.sent is not None and run:
            self._sent[slots] = rows.sent
        elif rows.sent is not None:
            np.fmin.at(self._sent, numbers - self.base, rows.sent)
        if rows.ids is not None:
            self._ids[slots] = rows.ids
            self._index.add(rows.ids, run or numbers)
        self._changed[slots] = True
        bare = self._fields.store(numbers, slots, rows.features)
        self._described[slots if bare is None else numbers[~bare] - self.base] = True
