"""The values of a window's fields, each field dense or sparse by how many rows carry it.

Invariants:

- What is read never depends on the layout, and neither does `count_cells`.
- A field is here while, and only while, one of the rows `first` to `end - 1` has a value for it.
- A dense field has a buffer of `size` places from row `base` on, as the window's labels have.
- A field becomes dense when half the rows carry it. It becomes sparse when the buffers move, if
  under a third do. So memory follows the count of values, and not rows × fields.
- `most_cells` is never below `count_cells()`, and costs nothing to ask for.
"""

from collections.abc import Collection, Mapping

import numpy as np

from stream_app.engine.columns import (
    Column,
    Integers,
    Mask,
    are_plain,
    as_cells,
    blanks,
    is_plain,
    missing,
)
from stream_app.engine.data.cells import CELL_BYTES, TextPool, field_cells
from stream_app.engine.data.sparse import MixedColumns, Scattered, SparseField, parts_of

# A field's objects and its entries in the indices.
_FIELD_BYTES = 500
_BLANKS = {"O": None, "b": False}


class FieldStore:
    def __init__(self) -> None:
        self.dense: dict[str, Column] = {}
        self.last_carried: dict[str, int] = {}
        """For every field, the number of the last row that has a value."""
        self._sparse: dict[str, SparseField] = {}
        self._pools: dict[str, TextPool] = {}  # of the fields that are held as objects
        self._first = self._end = self._base = self._size = 0
        self._all_stay_until = 0  # no field's last row lies before this
        self._other_cells = 0  # no fewer than there are outside the dense buffers

    @property
    def nbytes(self) -> int:
        total = CELL_BYTES * self._size * len(self.dense) + _FIELD_BYTES * len(self.last_carried)
        for pool in self._pools.values():
            total += CELL_BYTES * pool.cells
        for field in self._sparse.values():
            total += field.nbytes
        return total

    @property
    def most_cells(self) -> int:
        return (self._end - self._first) * len(self.dense) + self._other_cells

    def count_cells(self) -> int:
        """Count exactly, and lay the fields out so that they take no more than that."""
        rows, self._other_cells = self._end - self._first, 0
        for name in self.last_carried:
            count = self.count(name)
            if name in self._pools:
                self._renew_pool(name)
            if name in self.dense and 2 * count < rows:
                self._make_sparse(name)
            elif name in self._sparse and 2 * count >= rows:
                self._make_dense(name)
            elif name in self._sparse and self._sparse[name].size > count:
                self._sparse[name].compact(self._first)
        sparse = sum(field_cells(each.size, rows) for each in self._sparse.values())
        self._other_cells = sparse + sum(pool.cells for pool in self._pools.values())
        return self.most_cells

    def count(self, name: str) -> int:
        """Count the rows that carry a field."""
        if name in self._sparse:
            return len(self._sparse[name].entries(self._first)[0])
        if name not in self.dense or is_plain(live := self._live(name)):
            return (self._end - self._first) * (name in self.dense)
        return len(live) - int(np.count_nonzero(missing(live)))

    def read(self, name: str, part: slice | Integers) -> Column:
        """Give a field's values at some positions. A slice of a dense field is a view."""
        if name in self.dense:
            return self._live(name)[part]
        field = self._sparse.get(name) or SparseField()
        if isinstance(part, slice):
            numbers = range(self._first, self._end)[part]
            if numbers.step == 1:
                return field.between(numbers.start, numbers.stop).dense()
        elif 8 * len(part) < self._end - self._first:
            return field.at(part + self._first).dense()
        return field.between(self._first, self._end).dense()[part]

    def export(self, numbers: Integers) -> Mapping[str, Column]:
        """Copy the values of some rows. A field that few of them carry comes scattered."""
        parts: dict[str, Column | Scattered] = {}
        oldest, slots = int(numbers.min(initial=self._end)), numbers - self._base
        for name in sorted(name for name, last in self.last_carried.items() if last >= oldest):
            if name in self._sparse:
                part = self._sparse[name].at(numbers)
            elif is_plain(column := self.dense[name][slots]):
                parts[name] = column
                continue
            else:
                at = np.flatnonzero(~missing(column))
                part = Scattered(at, column[at], len(column))
            if len(part.at):
                parts[name] = part if 2 * len(part.at) < part.length else part.dense()
        return MixedColumns(parts)

    def advance(self, first: int, end: int) -> None:
        """Let old rows go, and make blank rows up to `end`."""
        if first > self._all_stay_until:
            for name in [name for name, last in self.last_carried.items() if last < first]:
                self._drop(name)
            self._all_stay_until = min(self.last_carried.values(), default=first)
        self._first, self._end = first, end

    def move(self, size: int, written_end: int, coming: Collection[str]) -> None:
        """Begin the buffers at the first row. Rows from `written_end` on will carry `coming`."""
        written = max(written_end - self._first, 0)
        rows, end, self._end = self._end - self._first, self._end, self._first + written
        for name in list(self.dense):
            if 3 * (self.count(name) + (rows - written) * (name in coming)) < rows:
                self._make_sparse(name)
            else:
                self.dense[name] = moved(self._live(name), size)
        self._base, self._size, self._end = self._first, size, end

    def store(
        self, numbers: Integers, slots: Integers | slice, columns: Mapping[str, Column]
    ) -> Mask | None:
        """Write the values that some rows give. Mark the rows that give none, if there may be any.

        Where a number repeats, the last value wins.
        """
        dense, pools, parts = self.dense, self._pools, parts_of(columns)
        rising = isinstance(slots, slice) or bool((numbers[1:] > numbers[:-1]).all())
        newest = int(numbers[-1] if rising else numbers.max())
        plain = parts is columns and len(parts) > 0 and are_plain([*columns.values()])
        if plain and newest == self._end - 1 and not pools and columns.keys() <= dense.keys():
            for name, column in columns.items():
                dense[name][slots] = column
                self.last_carried[name] = newest
            return None
        bare: Mask | None = np.ones(len(numbers), dtype=bool)
        for name, part in parts.items():
            if isinstance(part, Scattered):
                at, values = part.at, part.values
            elif plain or is_plain(part) or not (absent := missing(part)).any():
                if name in dense and name not in pools and not part.dtype.hasobject:
                    dense[name][slots] = part
                else:
                    self._put(name, numbers, part, simple=rising)
                if newest > self.last_carried.get(name, -1):
                    self.last_carried[name] = newest
                bare = None
                continue
            else:
                at = np.flatnonzero(~absent)
                values = part[at]
            if len(at):
                self._put(name, numbers[at], values, simple=rising)
                last = int(numbers[at].max())
                self.last_carried[name] = max(last, self.last_carried.get(name, last))
                if bare is not None:
                    bare[at] = False
        return bare

    def replace(self, name: str, numbers: Integers, values: Column) -> None:
        """Write one field in some distinct rows, with missing values too."""
        if not len(numbers):
            return
        self._put(name, numbers, values, simple=False)
        if name in self._sparse:
            carried = self._sparse[name].entries(self._first)[0]
        else:
            carried = np.flatnonzero(~missing(self._live(name))) + self._first
        self.last_carried[name] = int(carried[-1]) if len(carried) else self._first
        self._all_stay_until = self._first
        if not len(carried):
            self._drop(name)

    def _put(self, name: str, numbers: Integers, values: Column, *, simple: bool) -> None:
        rows, field = self._end - self._first, self._sparse.get(name)
        if field is None and name not in self.dense:
            self._all_stay_until = self._first
            if simple and 2 * len(numbers) >= rows:
                self.dense[name] = np.full(self._size, np.nan)
            else:
                field = self._sparse[name] = SparseField()
        if values.dtype.hasobject or name in self._pools:
            values = self._shared(name, as_cells(values))
        if field is None:
            self.dense[name][numbers - self._base] = values
        else:
            field.add(numbers, values, self._first, simple=simple)
            self._other_cells += 2 * len(numbers)
            # The margin keeps a field that is just under half from being compacted at each write.
            if field.size >= 0.6 * rows:
                field.compact(self._first)
                if 2 * field.size >= rows:
                    self._make_dense(name)

    def _shared(self, name: str, values: Column) -> Column:
        places = self._sparse[name].size if name in self._sparse else self._size
        if name not in self._pools or self._pools[name].is_stale(places):
            if name in self.dense:
                self.dense[name] = as_cells(self.dense[name])
            known = self._pools[name].cells if name in self._pools else 0
            self._pools[name] = TextPool(as_cells(self._held(name)))
            self._other_cells += self._pools[name].cells - known
        pool = self._pools[name]
        self._other_cells -= pool.cells
        values = pool.share(values)
        self._other_cells += pool.cells
        return values

    def _renew_pool(self, name: str) -> None:
        """Forget the texts that have left. With the last, the field is numbers again."""
        if name in self.dense:
            self.dense[name][: self._first - self._base] = None
        self._pools[name] = TextPool(self._held(name))
        if self._pools[name].has_text:
            return
        del self._pools[name]
        if name in self.dense:
            self.dense[name] = self.dense[name].astype(np.float64)
        else:
            numbers, values = self._sparse[name].entries(self._first)
            self._sparse[name] = field = SparseField()
            field.add(numbers, values.astype(np.float64), self._first, simple=True)

    def _make_dense(self, name: str) -> None:
        numbers, values = self._sparse.pop(name).entries(self._first)
        self.dense[name] = blanks(self._size, values)
        self.dense[name][numbers - self._base] = values
        self._other_cells -= 2 * len(numbers)

    def _make_sparse(self, name: str) -> None:
        at = np.flatnonzero(~missing(live := self._live(name)))
        self._sparse[name] = field = SparseField()
        field.add(at + self._first, live[at], self._first, simple=True)
        self._other_cells += 2 * len(at)
        del self.dense[name]

    def _held(self, name: str) -> Column:
        return (
            self._live(name) if name in self.dense else self._sparse[name].entries(self._first)[1]
        )

    def _live(self, name: str) -> Column:
        return self.dense[name][self._first - self._base : self._end - self._base]

    def _drop(self, name: str) -> None:
        for each in (self.dense, self._sparse, self._pools, self.last_carried):
            each.pop(name, None)


def moved(kept: Column, size: int) -> Column:
    """Give a new buffer that begins with these values, and is blank after them."""
    buffer = np.empty(size, kept.dtype)
    buffer[: len(kept)] = kept
    buffer[len(kept) :] = _BLANKS.get(kept.dtype.kind, np.nan)
    return buffer
