"""The window in storage, as append-only chunks of the rows that each commit wrote.

A chunk is deleted when its last row leaves the window. Updates store a row again; once the chunks
hold three times the window, a *sweep* copies the rows anew, a part with each commit, and then the
older chunks go. So a commit costs, on average, what its batch holds, none costs the whole of a
large window, and storage stays within a constant factor of the window.

The model's state says which chunks there are. Without that, the loss of a chunk of updates would
silently bring back the rows as they were before.
"""

import heapq
from collections.abc import Iterator

import numpy as np

from stream_app.engine.columns import Integers
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.window import IncompleteWindow, Window
from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire import stored
from stream_app.wire.packing import pack_integers, pack_rows, unpack_integers, unpack_rows
from stream_app.wire.state import Chunk, ChunkKeys
from stream_app.wire.stored import Damaged

_SWEPT_BYTES = 1 << 24
_CHUNKS_A_READ = 16
# The memory of one chunk's entries in the heap and the set.
_NOTE_BYTES = 220


class RowChunks:
    def __init__(self, table: StoredTable) -> None:
        self._table = table
        self._by_last_row: list[tuple[int, int, int]] = []  # a heap of (last row, key, rows)
        self._keys: set[int] = set()
        self._stored_rows = self._key_sum = self._first_key = self._next_key = 0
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
        while self._by_last_row and self._by_last_row[0][0] < window.first:
            self._delete(*heapq.heappop(self._by_last_row)[1:])
        if self._sweep or self._stored_rows + len(changed) > 3 * len(window):
            changed = self._swept(window, changed)
        for numbers, rows in window.blocks(changed) if len(changed) else ():
            chunk = Chunk(pack_integers(numbers), pack_rows(rows))
            self._table.put(str(self._next_key), stored.dump(chunk, str(self._next_key)))
            self._note(self._next_key, numbers)
        while self._first_key < self._next_key and self._first_key not in self._keys:
            self._first_key += 1
        extent = self._first_key, self._next_key, len(self._keys), self._key_sum
        return ChunkKeys(*extent, self._sweep)

    def clear(self) -> None:
        self._table.clear()
        self._by_last_row, self._keys, self._sweep = [], set(), None
        self._stored_rows, self._key_sum, self._first_key = 0, 0, self._next_key

    def _newest_first(self, keys: ChunkKeys | None) -> Iterator[tuple[Integers, Rows]]:
        for page in [self._table.read()] if keys is None else self._pages(keys):
            for key in sorted(page, key=lambda key: (len(key), key), reverse=True):
                if not key.isdecimal():
                    raise self._damaged(f"{key!r} is no chunk's key")
                what = f"chunk {key} of the table `{self._table.name}`"
                chunk = stored.load(page.pop(key), Chunk, what, key)
                numbers = unpack_integers(chunk.numbers)
                self._note(int(key), numbers)
                yield numbers, unpack_rows(chunk.rows)

    def _pages(self, keys: ChunkKeys) -> Iterator[dict[str, bytes]]:
        backwards = range(keys.end - 1, keys.first - 1, -1)
        for start in range(0, len(backwards), _CHUNKS_A_READ):
            yield self._table.get(list(map(str, backwards[start : start + _CHUNKS_A_READ])))

    def _swept(self, window: Window, changed: Integers) -> Integers:
        """Add the sweep's next rows to those that are to be written. It outruns the updates."""
        from_key, start = self._sweep or (self._next_key, 0)
        start = max(start, window.first)
        stop = start + 2 * len(changed) + _SWEPT_BYTES * len(window) // window.nbytes
        self._sweep = (from_key, stop) if stop < window.end else None
        if self._sweep is None and from_key == self._next_key:
            self.clear()
        elif self._sweep is None:
            for _, key, rows in self._by_last_row:
                if key < from_key:
                    self._delete(key, rows)
            self._by_last_row = sorted(each for each in self._by_last_row if each[1] >= from_key)
        return np.union1d(changed, np.arange(start, min(stop, window.end)))

    def _delete(self, key: int, rows: int) -> None:
        self._table.delete(str(key))
        self._keys.remove(key)
        self._stored_rows -= rows
        self._key_sum -= key

    def _note(self, key: int, numbers: Integers) -> None:
        heapq.heappush(self._by_last_row, (int(numbers[-1]), key, len(numbers)))
        self._keys.add(key)
        self._stored_rows += len(numbers)
        self._key_sum += key
        self._next_key = max(self._next_key, key + 1)

    def _damaged(self, problem: str) -> Damaged:
        return Damaged(f"the table `{self._table.name}` is damaged: {problem}")
