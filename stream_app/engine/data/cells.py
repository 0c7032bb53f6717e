"""What stored values count for. A *cell* stands for the 8 bytes of one number.

A count follows from the values alone, and never from how they happen to lie in memory, so a replay
counts the same. It is close to the memory that they take when laid out well.
"""

from collections.abc import Collection
from itertools import islice
from operator import countOf

import numpy as np

from stream_app.engine.columns import Column

CELL_BYTES = 8
ROW_CELLS = 4
"""A row's label, its two times, and the place for its id."""
ID_CELLS = 18
"""An id as an object, with its entry in an index. Its characters come on top."""
TEXT_CELLS = 12
# Among text, a number is an object too.
BOXED_CELLS = 3


def field_cells(values: int, rows: int) -> int:
    """A field takes a place in every row, or if that is less, a place and a row number a value."""
    return min(rows, 2 * values)


def text_bytes(texts: Collection[str]) -> int:
    """Python may spend 4 bytes on each character of a text that is not ASCII."""
    if all(map(str.isascii, texts)):
        return sum(map(len, texts))
    return sum(len(text) if text.isascii() else 4 * len(text) for text in texts)


class TextPool:
    """The distinct texts of one column, so that all rows with the same text share one object."""

    def __init__(self, column: Column | None = None) -> None:
        """Begin with the texts of a column that shares them already."""
        self._texts: dict[str, str] = {}
        self._bytes = self._numbers = 0
        if column is not None and column.dtype.hasobject:
            cells = column.tolist()
            self._texts = {cell: cell for cell in set(cells) if isinstance(cell, str)}
            self._bytes, self._numbers = text_bytes(self._texts), countOf(map(type, cells), float)
        self._first_cells = self.cells

    @property
    def has_text(self) -> bool:
        return bool(self._texts)

    @property
    def cells(self) -> int:
        """What the column's objects count for, with any that have left it since the pool began."""
        texts = TEXT_CELLS * len(self._texts) + self._bytes // CELL_BYTES
        return texts + BOXED_CELLS * self._numbers

    def is_stale(self, places: int) -> bool:
        """Tell whether it has grown enough to repay a new start, for a column of this length."""
        return self.cells > 2 * self._first_cells + places + 1_000

    def share(self, column: Column) -> Column:
        """Take in some cells, and give them back with the pool's own texts."""
        texts, cells, known = self._texts, column.tolist(), len(self._texts)
        shared = [texts.setdefault(c, c) if isinstance(c, str) else c for c in cells]
        self._bytes += text_bytes(list(islice(reversed(texts), len(texts) - known)))
        self._numbers += countOf(map(type, cells), float)
        return np.array(shared, dtype=object)
