"""A model's fields, read from its newest stored rows when someone asks. A commit does nothing."""

from collections.abc import Iterator
from heapq import nlargest

import numpy as np

from stream_app.engine.data.reading import guess
from stream_app.engine.data.window import Window
from stream_app.engine.operations import DERIVED
from stream_app.runtime.ports import Store
from stream_app.runtime.storage import tables
from stream_app.runtime.storage.row_chunks import open_chunk
from stream_app.wire import stored
from stream_app.wire.limits import MIB
from stream_app.wire.state import ModelState
from stream_app.wire.views import FieldListing, FieldView

# The work of one listing is bounded, whatever the size of the window.
_MOST_ROWS, _MOST_CHUNKS, _MOST_BYTES = 10_000, 500, 8 * MIB
# Over all chunks. Where each commit wrote one wide row, this is what takes the time.
_MOST_COLUMNS = 50_000


def read_fields(store: Store, partition: int, model: str) -> FieldListing:
    """Raise FormatError if what is stored is damaged."""
    value = store.get(partition, tables.STATES, [model])[0]
    if value is None:
        return FieldListing([], 0)
    state = stored.load(value, ModelState, "the model's stored state", model)
    sample = _newest_rows(store, partition, tables.model_table(tables.ROWS, model), state)
    return FieldListing(list(_describe(sample, state)), len(sample))


def _newest_rows(store: Store, partition: int, table: str, state: ModelState) -> Window:
    if state.chunks is None:  # Format 1 does not say which there are.
        keys = nlargest(_MOST_CHUNKS, store.keys(partition, table), lambda key: (len(key), key))
    else:
        keys = list(map(str, range(state.chunks.first, state.chunks.end)[::-1][:_MOST_CHUNKS]))
    values = store.get(partition, table, keys, _MOST_BYTES) if keys else []
    sample, seen, columns = Window(_MOST_ROWS), set[int](), 0
    for key, value in zip(keys, values, strict=False):
        if value is None:  # Its rows have left the window, perhaps since the state was read.
            continue
        rising, rows = open_chunk(value, key, table)
        numbers = rising.tolist()
        # An update stores a row again, and the newest copy came first.
        new = [at for at, n in enumerate(numbers) if n >= state.window_first and n not in seen]
        seen.update(numbers)
        if new:
            sample.write(rows.take(np.array(new[len(sample) - _MOST_ROWS :])))
            columns += len(rows.features)
        if len(sample) == _MOST_ROWS or columns >= _MOST_COLUMNS:
            break
    return sample


def _describe(sample: Window, state: ModelState) -> Iterator[FieldView]:
    settings = state.selector.settings
    declared, reserved = {*state.categorical, *settings.categorical}, settings.fields
    stems = (name.removesuffix(".0") for name in sample.fields if name.endswith(".0"))
    widths = {stem: sample.width(stem) for stem in stems if settings.switches.own_model}
    parts = {f"{stem}.{index}" for stem, width in widths.items() for index in range(width)}
    # A replacement that waits keeps its values under a name that is nobody's to use.
    hidden = parts | {held.field for held in state.selector.held}
    for name in sorted({*sample.fields, *widths}):
        if name in hidden or name.startswith(DERIVED):
            continue
        width = widths.get(name, 0)
        kind = "vector" if width else "category" if name in declared else "number"
        if kind == "number" and (column := sample.column(name)).dtype.hasobject:
            found = guess(column, settings.switches.reads_text)
            kind = "category" if found and found.spelling is None else kind
        coverage = float(sample.carried(name, width).mean())
        setting = "baseline" if settings.is_score(name) else reserved.get(name)
        yield FieldView(name, kind, coverage, width or None, setting)
