"""The window in storage, as chunks of the rows that each commit wrote.

A chunk is deleted when its last row leaves the window. Two things write rows a second time:

- The *tail* is the newest chunks, as long as they are small. Once they are several, or have enough
  rows, they give way to one chunk, which takes the first of their keys. So the keys stay dense.
- Updates store a row again. Once the chunks hold twice the window, or are far too many, a *sweep*
  copies the rows anew, a part with each commit, and then the older chunks go.

So a commit costs, on average, what its batch holds, none costs the whole of a large window, and
neither storage nor the time to load depends much on how the rows came.

The model's state says which chunks there are. Without that, the loss of a chunk of updates would
silently bring back the rows as they were before.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_app.engine.columns import Integers
from stream_app.engine.data.numbering import as_run
from stream_app.engine.data.rows import Rows, layout_of, stacked
from stream_app.engine.data.window import IncompleteWindow, Window
from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire import stored
from stream_app.wire.packing import pack_integers, pack_rows, unpack_integers, unpack_rows
from stream_app.wire.state import Chunk, ChunkKeys
from stream_app.wire.stored import Damaged

_SWEPT_BYTES = 1 << 24
_JOINED_BYTES = 1 << 19
_CHUNKS_A_READ = 128
# A chunk with fewer rows takes longer to open than its rows do.
_ENOUGH_ROWS = 200
_LONGEST_TAIL = 8
# The memory of one chunk's entries in the heap and the set.
_NOTE_BYTES = 220


class _Note(NamedTuple):
    last_row: int
    key: int
    rows: int
    has_fields: bool


class RowChunks:
    def __init__(self, table: StoredTable) -> None:
        self._table = table
        self._by_last_row: list[_Note] = []  # a heap of the chunks before the tail
        self._tail: dict[_Note, Integers] = {}  # with their rows' numbers
        self._keys: set[int] = set()
        self._stored_rows = self._rows_with_fields = 0
        self._key_sum = self._first_key = self._next_key = 0
        self._sweep: tuple[int, int] | None = None

    @property
    def nbytes(self) -> int:
        return _NOTE_BYTES * len(self._keys)

    def load(self, capacity: int, first: int, end: int, keys: ChunkKeys | None) -> Window:
        """Read a few chunks at a time. With no `keys`, as in format 1, all that are there count."""
        try:
            window = Window.restore(capacity, end, frozenset(), self._newest_first(keys), first)
        except IncompleteWindow as error:
            raise self._damaged(str(error)) from None
        if keys is None:
            self._first_key = min(self._keys, default=0)
            return window
        if (len(self._keys), self._key_sum) != (keys.count, keys.total):
            raise self._damaged(f"not all of its {keys.count:,} chunks are there")
        self._first_key, self._next_key, self._sweep = keys.first, keys.end, keys.sweep
        return window

    def save(self, window: Window) -> ChunkKeys:
        changed = window.take_changed()
        while self._by_last_row and self._by_last_row[0].last_row < window.first:
            self._delete(heapq.heappop(self._by_last_row))
        for note in [each for each in self._tail if each.last_row < window.first]:
            self._delete(note)
        enough = min(_ENOUGH_ROWS, 1 + window.block_rows // 2)
        if self._sweep or self._is_wasteful(window, len(changed), enough):
            changed = self._swept(window, changed)
        elif len(changed):
            changed = self._merged(window, changed, enough)
        for part in _parted(window, changed, enough):
            for numbers, rows in window.blocks(part):
                self._put(numbers, rows, in_tail=len(numbers) < enough and not self._sweep)
        while self._first_key < self._next_key and self._first_key not in self._keys:
            self._first_key += 1
        extent = self._first_key, self._next_key, len(self._keys), self._key_sum
        return ChunkKeys(*extent, self._sweep)

    def clear(self) -> None:
        self._table.clear()
        self._by_last_row, self._tail, self._keys, self._sweep = [], {}, set(), None
        self._stored_rows = self._rows_with_fields = self._key_sum = 0
        self._first_key = self._next_key

    def _newest_first(self, keys: ChunkKeys | None) -> Iterator[tuple[Integers, Rows]]:
        """Join the neighbours that have the same columns, since the window takes long over each."""
        alike: list[tuple[Integers, Rows]] = []
        layout, size = None, 0
        for key, value in self._values(keys):
            numbers, rows = open_chunk(value, key, self._table.name)
            note = self._note(int(key), numbers, rows)
            is_newest = not self._by_last_row and len(self._tail) < _LONGEST_TAIL
            if is_newest and note.rows < _ENOUGH_ROWS and len(value) < _JOINED_BYTES:
                self._tail[note] = numbers
            else:
                heapq.heappush(self._by_last_row, note)
            earlier, layout = layout, layout_of(rows)
            if alike and (layout is None or layout != earlier or size > _JOINED_BYTES):
                yield _joined(alike)
                alike, size = [], 0
            alike.append((numbers, rows))
            size += len(value)
        if alike:
            yield _joined(alike)

    def _values(self, keys: ChunkKeys | None) -> Iterator[tuple[str, bytes]]:
        if keys is None:
            page = self._table.read()
            for key in sorted(page, key=lambda key: (len(key), key), reverse=True):
                if not key.isdecimal():
                    raise self._damaged(f"{key!r} is no chunk's key")
                yield key, page.pop(key)
            return
        backwards = range(keys.end - 1, keys.first - 1, -1)
        for start in range(0, len(backwards), _CHUNKS_A_READ):
            wanted = list(map(str, backwards[start : start + _CHUNKS_A_READ]))
            yield from (each for each in self._table.each(wanted) if each[1])

    def _is_wasteful(self, window: Window, coming: int, enough: int) -> bool:
        """Rows that have only a label are small, and the rule is that their features follow."""
        return (
            self._rows_with_fields + coming > 2 * len(window)
            or self._stored_rows + coming > 3 * len(window)
            or len(self._keys) > 2 * (self._stored_rows // enough + _LONGEST_TAIL)
        )

    def _merged(self, window: Window, changed: Integers, enough: int) -> Integers:
        """Add the tail's rows to those that are to be written, if it is time."""
        tail = self._tail
        rows = len(changed) + sum(each.rows for each in tail)
        if not tail or (rows < enough and len(tail) < _LONGEST_TAIL):
            return changed
        numbers = np.unique(np.concatenate([changed, *tail.values()]))
        self._next_key = min(each.key for each in tail)
        for note in list(tail):
            self._delete(note)
        return numbers[numbers >= window.first]

    def _swept(self, window: Window, changed: Integers) -> Integers:
        """Add the sweep's next rows to those that are to be written. It outruns the updates."""
        self._end_tail()
        from_key, start = self._sweep or (self._next_key, 0)
        start = max(start, window.first)
        stop = start + 2 * len(changed) + _SWEPT_BYTES * len(window) // window.nbytes
        self._sweep = (from_key, stop) if stop < window.end else None
        if self._sweep is None and from_key == self._next_key:
            self.clear()
        elif self._sweep is None:
            for note in self._by_last_row:
                if note.key < from_key:
                    self._delete(note)
            self._by_last_row = sorted(each for each in self._by_last_row if each.key >= from_key)
        return np.union1d(changed, np.arange(start, min(stop, window.end)))

    def _put(self, numbers: Integers, rows: Rows, *, in_tail: bool) -> None:
        key, run = str(self._next_key), as_run(numbers)
        chunk = Chunk(b"" if run else pack_integers(numbers), pack_rows(rows), int(numbers[0]))
        self._table.put(key, stored.dump(chunk, key))
        self._tail[self._note(self._next_key, numbers, rows)] = numbers.copy()
        if not in_tail:
            self._end_tail()

    def _end_tail(self) -> None:
        while self._tail:
            heapq.heappush(self._by_last_row, self._tail.popitem()[0])

    def _note(self, key: int, numbers: Integers, rows: Rows) -> _Note:
        note = _Note(int(numbers[-1]), key, len(numbers), bool(rows.features))
        self._keys.add(key)
        self._count(note, 1)
        self._next_key = max(self._next_key, key + 1)
        return note

    def _delete(self, note: _Note) -> None:
        self._table.delete(str(note.key))
        self._tail.pop(note, None)
        self._keys.remove(note.key)
        self._count(note, -1)

    def _count(self, note: _Note, sign: int) -> None:
        self._stored_rows += sign * note.rows
        self._rows_with_fields += sign * note.rows * note.has_fields
        self._key_sum += sign * note.key

    def _damaged(self, problem: str) -> Damaged:
        return Damaged(f"the table `{self._table.name}` is damaged: {problem}")


def open_chunk(value: bytes, key: str, table: str) -> tuple[Integers, Rows]:
    """Give a stored chunk's rows, after their rising numbers."""
    chunk = stored.load(value, Chunk, f"chunk {key} of the table `{table}`", key)
    rows = unpack_rows(chunk.rows)
    if chunk.numbers:
        return unpack_integers(chunk.numbers), rows
    return np.arange(chunk.first, chunk.first + len(rows)), rows


def _joined(newest_first: list[tuple[Integers, Rows]]) -> tuple[Integers, Rows]:
    """Make one block of several, with each row's newest copy."""
    if len(newest_first) == 1:
        return newest_first[0]
    numbers = np.concatenate([numbers for numbers, _ in reversed(newest_first)])
    rows = stacked([rows for _, rows in reversed(newest_first)])
    if (numbers[1:] > numbers[:-1]).all():
        return numbers, rows
    distinct, from_end = np.unique(numbers[::-1], return_index=True)
    return distinct, rows.take(len(numbers) - 1 - from_end)


def _parted(window: Window, numbers: Integers, enough: int) -> list[Integers]:
    """Put many rows that have only a label apart, where they take no place in any field."""
    if len(numbers) < enough:
        return [numbers] if len(numbers) else []
    described = window.described[numbers - window.first]
    more, fewer = sorted((numbers[described], numbers[~described]), key=len, reverse=True)
    return [more, fewer] if len(more) >= enough and 8 * len(fewer) >= len(more) else [numbers]
