"""Fields that few rows carry, kept as their values and the rows that have them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from stream_app.engine.columns import Column, Integers, as_cells, blanks, missing


@dataclass(frozen=True)
class Scattered:
    """A column of `length` rows that has values at these rising indices only."""

    at: Integers
    values: Column
    length: int

    def dense(self) -> Column:
        column = blanks(self.length, self.values)
        column[self.at] = self.values
        return column

    def take(self, index: slice | Integers) -> "Scattered":
        wanted = np.arange(self.length)[index] if isinstance(index, slice) else index
        return _among(self.at, self.values, wanted)


class MixedColumns(Mapping[str, Column]):
    """Columns by name, of which the scattered ones take their full length only while in use."""

    def __init__(self, parts: Mapping[str, Column | Scattered]) -> None:
        self.parts = parts

    def __getitem__(self, name: str) -> Column:
        part = self.parts[name]
        return part.dense() if isinstance(part, Scattered) else part

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts)

    def __len__(self) -> int:
        return len(self.parts)

    def take(self, index: slice | Integers) -> "MixedColumns":
        parts = self.parts.items()
        return MixedColumns(
            {name: p.take(index) if isinstance(p, Scattered) else p[index] for name, p in parts}
        )


def parts_of(columns: Mapping[str, Column]) -> Mapping[str, Column | Scattered]:
    return columns.parts if type(columns) is MixedColumns else columns


class SparseField:
    """One field's values by row number, as a log of writes that is put in order when it is read.

    So a write costs what it holds, wherever its rows are. Each method is told the number of the
    window's first row, and forgets what lies before it.
    """

    def __init__(self) -> None:
        self.size = 0
        """The length of the log, which is no less than the count of values."""
        self._numbers: Integers = np.empty(0, np.int64)
        self._values: Column = np.empty(0)
        self._ordered = 0  # so many entries have rising numbers, and a value each
        self._lowest = self._highest = -1
        self._overwrites = False  # whether a later entry may undo an earlier one

    @property
    def nbytes(self) -> int:
        return self._numbers.nbytes + self._values.nbytes

    def add(self, numbers: Integers, values: Column, first: int, *, simple: bool) -> None:
        """`simple` promises that the numbers rise, and that no value is missing."""
        if self.size + len(numbers) > len(self._numbers):
            self.compact(first, len(numbers))
        if self._values.dtype.hasobject or values.dtype.hasobject:
            self._values, values = as_cells(self._values), as_cells(values)
        start, self.size = self.size, self.size + len(numbers)
        self._numbers[start : self.size], self._values[start : self.size] = numbers, values
        ends = (numbers[0], numbers[-1]) if simple else (numbers.min(), numbers.max())
        low, high = map(int, ends)
        if simple and low > self._highest and self._ordered == start:
            self._ordered = self.size
        self._overwrites |= not simple or (low <= self._highest and high >= self._lowest)
        self._lowest = min(low, self._lowest) if start else low
        self._highest = max(high, self._highest)

    def compact(self, first: int, more: int = 0) -> None:
        """Cut the log down to one entry for each value, and leave room for more."""
        if self._overwrites:
            self._settle()
        kept = self._numbers[: self.size] >= first
        self._ordered = int(np.count_nonzero(kept[: self._ordered]))
        numbers, values = self._numbers[: self.size][kept], self._values[: self.size][kept]
        self.size = len(numbers)
        room = self.size + more + max(self.size // 4, 8)
        self._numbers, self._values = np.empty(room, np.int64), blanks(room, values)
        self._numbers[: self.size], self._values[: self.size] = numbers, values

    def entries(self, first: int) -> tuple[Integers, Column]:
        """Give the rising numbers of the rows that have a value, and their values."""
        self._settle()
        start = int(self._numbers[: self.size].searchsorted(first))
        return self._numbers[start : self.size], self._values[start : self.size]

    def between(self, start: int, stop: int) -> Scattered:
        numbers, values = self.entries(start)
        count = numbers.searchsorted(stop)
        return Scattered(numbers[:count] - start, values[:count], max(stop - start, 0))

    def at(self, numbers: Integers) -> Scattered:
        return _among(*self.entries(0), numbers)

    def _settle(self) -> None:
        """Sort the log, from the first entry that the unordered ones reach back to."""
        if self._ordered == self.size:
            return
        lowest = self._numbers[self._ordered : self.size].min()
        start = int(self._numbers[: self._ordered].searchsorted(lowest))
        order = start + np.argsort(self._numbers[start : self.size], kind="stable")
        numbers, values = self._numbers[order], self._values[order]
        kept = np.append(numbers[:-1] != numbers[1:], True) & ~missing(values)
        self._ordered = self.size = start + int(np.count_nonzero(kept))
        self._numbers[start : self.size] = numbers[kept]
        self._values[start : self.size] = values[kept]
        self._overwrites = False


def _among(numbers: Integers, values: Column, wanted: Integers) -> Scattered:
    """Look up some rows among rising numbers."""
    if not len(numbers):
        return Scattered(numbers, values, len(wanted))
    places = numbers.searchsorted(wanted).clip(max=len(numbers) - 1)
    at = np.flatnonzero(numbers[places] == wanted)
    return Scattered(at, values[places[at]], len(wanted))
