"""The window in storage, as append-only chunks of the rows that each commit wrote.

A chunk is deleted when its last row leaves the window. Updates store a row again; once the chunks
hold three times the window, one full copy replaces them. So a commit costs, on average, what its
batch holds, and storage stays within a constant factor of the window.
"""

import heapq

import numpy as np

from stream_app.engine.columns import Integers
from stream_app.engine.data.window import Window
from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire import stored
from stream_app.wire.packing import pack_integers, pack_rows, unpack_integers, unpack_rows
from stream_app.wire.state import Chunk

_CHUNK_ROWS = 4096


class RowChunks:
    def __init__(self, table: StoredTable) -> None:
        self._table = table
        self._by_last_row: list[tuple[int, int, int]] = []  # a heap of (last row, key, rows)
        self._stored_rows = 0
        self._next_key = 0

    def load(self, capacity: int, end: int, categorical: frozenset[str]) -> Window:
        chunks = []
        for key, value in sorted(self._table.read().items(), key=lambda p: (len(p[0]), p[0])):
            chunk = stored.load(value, Chunk, f"chunk {key} of the window", key)
            numbers = unpack_integers(chunk.numbers)
            chunks.append((numbers, unpack_rows(chunk.rows)))
            self._note(int(key), numbers)
        return Window.restore(capacity, end, categorical, chunks)

    def save(self, window: Window) -> None:
        changed = window.take_changed()
        while self._by_last_row and self._by_last_row[0][0] < window.first:
            _, key, rows = heapq.heappop(self._by_last_row)
            self._table.delete(str(key))
            self._stored_rows -= rows
        if self._stored_rows + len(changed) > 3 * len(window):
            self.clear()
            changed = np.arange(window.first, window.end)
        for start in range(0, len(changed), _CHUNK_ROWS):
            numbers = changed[start : start + _CHUNK_ROWS]
            chunk = Chunk(pack_integers(numbers), pack_rows(window.export(numbers)))
            self._table.put(str(self._next_key), stored.dump(chunk, str(self._next_key)))
            self._note(self._next_key, numbers)

    def clear(self) -> None:
        self._table.clear()
        self._by_last_row, self._stored_rows = [], 0

    def _note(self, key: int, numbers: Integers) -> None:
        heapq.heappush(self._by_last_row, (int(numbers[-1]), key, len(numbers)))
        self._stored_rows += len(numbers)
        self._next_key = key + 1
