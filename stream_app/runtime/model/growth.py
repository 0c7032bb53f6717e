"""Bounds on the cells that single rows can add to a model, by the rules in `engine/data/cells`.

Rows bring values of their own, and they can make those that are there count for more: a field takes
a place in each new row, and its first text makes objects of its numbers.
"""

from collections.abc import Iterable

from stream_app.engine.columns import texts_of
from stream_app.engine.data.cells import (
    BOXED_CELLS,
    CELL_BYTES,
    ID_CELLS,
    ROW_CELLS,
    TEXT_CELLS,
    text_bytes,
)
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.sparse import Scattered, parts_of
from stream_app.engine.data.window import Window
from stream_app.engine.past.aggregates import Past
from stream_app.runtime.model.runs import Coming
from stream_app.wire import limits

_NUMBER_CELLS = 2 + BOXED_CELLS
MOST_GROWTH = _NUMBER_CELLS - 1
"""What is stored can come to count for no more than so many times itself besides."""
# Tidying can make a text three times as long, and a character may take four bytes.
_LONGEST_TEXT_CELLS = 2 * limits.TEXT_LENGTH
_LABEL, _LABELS_READ = "", 64


def widest_row(rows: Rows, past: Past, largest_waiting: int) -> int:
    """Bound the cells of any of these rows, without reading them."""
    return (_width(rows, past) + 1) * _LONGEST_TEXT_CELLS + largest_waiting


def most_brought(rows: Rows, past: Past, largest_waiting: int) -> tuple[int, set[str]]:
    """Bound the cells of these rows, once they are whole. Name their fields with text."""
    count, parts, lookups = len(rows), parts_of(rows.features), past.joined.lookups
    width = _width(rows, past)
    # A waiting row's size is at least a quarter of its bytes in a window.
    cells = count * (ROW_CELLS + ID_CELLS + _NUMBER_CELLS * width + largest_waiting // 2 + 1)
    cells += text_bytes(list(filter(None, rows.ids or ()))) // CELL_BYTES
    names = {name for name, lookup in lookups.items() if lookup.has_text}
    cells += sum(min(2 * lookups[name].cells, count * _LONGEST_TEXT_CELLS) for name in names)
    for name, part in (*parts.items(), (_LABEL, rows.y)):
        column = part.values if isinstance(part, Scattered) else part
        if column.dtype.hasobject and (texts := texts_of(column)):
            names.add(name)
            # Both the window and the holdout may keep a text.
            cells += 2 * (TEXT_CELLS * len(texts) + text_bytes(texts) // CELL_BYTES + 1)
    return cells, names


def most_grown(windows: Iterable[Window], coming: Coming, texts: set[str]) -> int:
    """Bound what the values that are there can gain, if these and the waiting rows' have text."""
    for row in coming.waited.values():
        texts = texts.union(n for n, c in (row.backfills | row.cells).items() if type(c) is str)
    cells = 0
    for window in windows:
        cells += min(coming.count, window.capacity - len(window)) * len(window.fields)
        for name in texts:
            if name == _LABEL:
                cells += BOXED_CELLS * len(window) * (not texts_of(window.y[-_LABELS_READ:]))
            elif not window.values(name, 0, slice(0)).dtype.hasobject:
                cells += BOXED_CELLS * window.count(name)
    return cells


def _width(rows: Rows, past: Past) -> int:
    return 1 + len(rows.features) + len(past.tracks) + len(past.joined.fed)
