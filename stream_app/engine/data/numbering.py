"""Rows' numbers and positions, as `window` defines them, and the index from an id to its number."""

import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from stream_app.engine.columns import Integers
from stream_app.engine.data.cells import CELL_BYTES, ID_CELLS, text_bytes
from stream_app.engine.errors import InputError

LEFT_OUT = -1
# All small indices share these objects, which would otherwise take 32 bytes a row.
_SMALL_NUMBERS = list(range(8192))
# A text's header, with what the allocator rounds up; and a number.
_TEXT_BYTES, _NUMBER_BYTES = 56, 32


class RowIndex:
    """It begins with the ids of the rows from number `base` on. None is no id."""

    def __init__(self, base: int = 0, ids: Sequence[str | None] = ()) -> None:
        self._base = base
        self._places: dict[str | None, int] = {}  # a row's number less the base
        self._added = self._added_bytes = 0  # no fewer than are here
        self.add(ids, range(base, base + len(ids)))

    def __len__(self) -> int:
        return len(self._places)

    @property
    def has(self) -> Callable[[str], bool]:
        return self._places.__contains__

    @property
    def nbytes(self) -> int:
        """About how much memory it holds, with the ids."""
        each = _TEXT_BYTES + self._added_bytes // (self._added or 1)
        each += _NUMBER_BYTES * (self._added > len(_SMALL_NUMBERS))
        return sys.getsizeof(self._places) + each * len(self._places)

    @property
    def most_cells(self) -> int:
        return ID_CELLS * len(self._places) + self._added_bytes // CELL_BYTES

    def count_cells(self) -> None:
        """Make `most_cells` exact."""
        self._added, self._added_bytes = len(self), text_bytes([*filter(None, self._places)])

    def are_new(self, ids: Sequence[str | None]) -> bool:
        """Tell whether the ids are distinct, and none is here."""
        return len(set(ids)) == len(ids) and self._places.keys().isdisjoint(ids)

    def number(self, row_id: str) -> int:
        return self._places.get(row_id, LEFT_OUT - self._base) + self._base

    def numbers(self, ids: Sequence[str]) -> Integers:
        if not self._places:
            return np.full(len(ids), LEFT_OUT)
        places = map(self._places.get, ids, repeat(LEFT_OUT - self._base))
        return np.fromiter(places, np.int64, len(ids)) + self._base

    def add(self, ids: Sequence[str | None], numbers: range | Integers) -> None:
        places: Iterable[int]
        if isinstance(numbers, range):
            start, stop = numbers.start - self._base, numbers.stop - self._base
            is_small = stop <= len(_SMALL_NUMBERS)
            places = _SMALL_NUMBERS[start:stop] if is_small else range(start, stop)
        else:
            places = (numbers - self._base).tolist()
        self._places.update(zip(ids, places, strict=True))
        self._places.pop(None, None)
        given = [*filter(None, ids)]
        self._added += len(given)
        self._added_bytes += text_bytes(["".join(given)])

    def remove(self, ids: Iterable[str | None]) -> None:
        for row_id in ids:
            self._places.pop(row_id, None)


def as_run(numbers: Integers) -> range | None:
    """Give one or more numbers as a range, if they are one."""
    run = range(int(numbers[0]), int(numbers[-1]) + 1)
    return run if len(run) == len(numbers) and (numbers[1:] > numbers[:-1]).all() else None


def count_updates(numbers: Integers, entered: int) -> int:
    """Count the rows of a write that were there before, given how many entered."""
    if entered == len(numbers):
        return 0
    return int(np.count_nonzero(numbers != LEFT_OUT)) - entered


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
