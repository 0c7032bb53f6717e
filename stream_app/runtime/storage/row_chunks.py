"""The window in storage, as append-only chunks of the rows that each commit wrote.

A chunk is deleted when its last row leaves the window. Updates store a row again; once the chunks
hold three times the window, one full copy replaces them. So a commit costs, on average, what its
batch holds, and storage stays within a constant factor of the window.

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

_CHUNK_ROWS = 4096
_CHUNKS_A_READ = 16
# The memory of one chunk's entries in the heap and the set.
_NOTE_BYTES = 220


class RowChunks:
    def __init__(self, table: StoredTable) -> None:
        self._table = table
        self._by_last_row: list[tuple[int, int, int]] = []  # a heap of (last row, key, rows)
        self._keys: set[int] = set()
        self._stored_rows = self._key_sum = self._first_key = self._next_key = 0

    @property
    def nbytes(self) -> int:
        return _NOTE_BYTES * len(self._keys)

    def load(
        self, capacity: int, end: int, categorical: frozenset[str], keys: ChunkKeys | None
    ) -> Window:
        """Read a few chunks at a time. With no `keys`, as in format 1, all that are there count."""
        try:
            window = Window.restore(capacity, end, categorical, self._newest_first(keys))
        except IncompleteWindow as error:
            raise self._damaged(str(error)) from None
        if keys is None:
            self._first_key = min(self._keys, default=0)
            return window
        if (len(self._keys), self._key_sum) != (keys.count, keys.total):
            raise self._damaged(f"not all of its {keys.count:,} chunks are there")
        self._first_key, self._next_key = keys.first, keys.end
        return window

    def save(self, window: Window) -> ChunkKeys:
        changed = window.take_changed()
        while self._by_last_row and self._by_last_row[0][0] < window.first:
            _, key, rows = heapq.heappop(self._by_last_row)
            self._table.delete(str(key))
            self._keys.remove(key)
            self._stored_rows -= rows
            self._key_sum -= key
        if self._stored_rows + len(changed) > 3 * len(window):
            self.clear()
            changed = np.arange(window.first, window.end)
        for start in range(0, len(changed), _CHUNK_ROWS):
            numbers = changed[start : start + _CHUNK_ROWS]
            chunk = Chunk(pack_integers(numbers), pack_rows(window.export(numbers)))
            self._table.put(str(self._next_key), stored.dump(chunk, str(self._next_key)))
            self._note(self._next_key, numbers)
        while self._first_key < self._next_key and self._first_key not in self._keys:
            self._first_key += 1
        return ChunkKeys(self._first_key, self._next_key, len(self._keys), self._key_sum)

    def clear(self) -> None:
        self._table.clear()
        self._by_last_row, self._keys = [], set()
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

    def _note(self, key: int, numbers: Integers) -> None:
        heapq.heappush(self._by_last_row, (int(numbers[-1]), key, len(numbers)))
        self._keys.add(key)
        self._stored_rows += len(numbers)
        self._key_sum += key
        self._next_key = max(self._next_key, key + 1)

    def _damaged(self, problem: str) -> Damaged:
        return Damaged(f"the table `{self._table.name}` is damaged: {problem}")
