"""Rows that a model's settings rule out: a text label for a number, a weight of -1, and the like.

Intake cannot know those settings, so the model refuses such rows itself, before they touch it.
Each source message gets its own dead letters, made from its own rows alone, so nothing depends on
how intake cut the runs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stream_app.engine.columns import Column, Integers, Mask, from_cells, missing
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.checks import refusals
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.sparse import MixedColumns, Scattered, parts_of
from stream_app.engine.errors import quoted
from stream_app.runtime.dead_letters import late_letter
from stream_app.wire import limits
from stream_app.wire.journal import Observed, Origin, Record, locate
from stream_app.wire.observations import to_json
from stream_app.wire.packing import unpack_integers, unpack_rows
from stream_app.wire.state import Output


def broken(rows: Rows, settings: SelectorSettings) -> Mask:
    """Mark the rows that break a rule."""
    marked = np.zeros(len(rows), dtype=bool)
    for refusal in refusals(rows, settings):
        marked |= refusal.rows
    return marked


def refused(rows: Rows, offsets: Integers, settings: SelectorSettings) -> Mask:
    """Mark the rows to refuse. Release 1 refused all of a message, and algorithm 1 still does."""
    marked = broken(rows, settings)
    if settings.switches.own_model or not marked.any():
        return marked
    return np.isin(offsets, offsets[marked])


def refuses_all(record: Record, settings: SelectorSettings) -> bool:
    return bool(record.entries) and all(
        isinstance(entry, Observed)
        and refused(unpack_rows(entry.rows), unpack_integers(entry.offsets), settings).all()
        for entry in record.entries
    )


def only(rows: Rows, index: slice | Integers) -> Rows:
    """Take some rows, with no trace of the others' fields or types."""
    some = rows.take(index)
    fields = {
        name: each if isinstance(each, Scattered) else _tight(each)
        for name, each in parts_of(some.features).items()
        if not missing(each.values if isinstance(each, Scattered) else each).all()
    }
    return replace(some, y=_tight(some.y), features=MixedColumns(fields))


@dataclass(frozen=True)
class Reporter:
    """Writes the dead letters for the rows of one journal entry."""

    model: str
    origins: Sequence[Origin]
    settings: SelectorSettings

    def on_loss(self, place: int, reason: str, cause: str, time: float) -> Output:
        """Report that rows were kept only in part, from this one on."""
        return late_letter(self.model, *locate(self.origins, place), reason, cause, time)

    def on_arrival(
        self, rows: Rows, offsets: Integers, marked: Mask, originals: Mapping[int, bytes]
    ) -> Iterator[Output]:
        for offset, part in _messages(offsets, marked):
            count, size = int(marked[part].sum()), part.stop - part.start
            note = f" Rows refused: {count:,} of {size:,}; the others were kept." * (count < size)
            some = only(rows, np.flatnonzero(marked[part]) + part.start)
            exact = originals.get(offset)
            if exact is not None and _has_text_label(some, self.settings):
                yield self._letter(only(rows, part), offset, exact, note, "")
            else:
                yield from self._letters(some, offset, note, "")

    def on_joining(self, rows: Rows, offsets: Integers, index: int) -> Iterator[Output]:
        """Report rows that were sound when they began to wait, and are whole in this slice."""
        note = " It waited to be joined while the settings changed."
        for offset, part in _messages(offsets, np.ones(len(rows), dtype=bool)):
            yield from self._letters(only(rows, part), offset, note, f"/joined{index or ''}")

    def _letters(self, rows: Rows, offset: int, note: str, suffix: str) -> Iterator[Output]:
        """Give the rows as events that can be mended and sent again, halved until they fit."""
        event = to_json({"model": self.model}, _in_order(rows))
        if len(event) <= limits.EVENT_BYTES or len(rows) == 1:
            yield self._letter(rows, offset, event, note, suffix)
            return
        for at, half in enumerate((slice(len(rows) // 2), slice(len(rows) // 2, None))):
            yield from self._letters(rows.take(half), offset, note, f"{suffix}/{at}")

    def _letter(self, rows: Rows, place: int, original: bytes, note: str, suffix: str) -> Output:
        origin, offset = locate(self.origins, place)
        error = next(refusals(_in_order(rows), self.settings)).error
        cause = f"for model {quoted(self.model)}, at offset {offset}: {error}.{note}"
        time = 0.0 if rows.sent is None else float(np.nan_to_num(rows.sent[0]))
        return late_letter(self.model, origin, offset, error.code, cause, time, original, suffix)


def _messages(offsets: Integers, marked: Mask) -> Iterator[tuple[int, slice]]:
    """Give the place and the rows of each message that has a marked row."""
    starts = np.flatnonzero(np.diff(offsets, prepend=-1, append=-1))
    for at in np.unique(np.searchsorted(starts, np.flatnonzero(marked), "right")).tolist():
        yield int(offsets[starts[at - 1]]), slice(int(starts[at - 1]), int(starts[at]))


def _has_text_label(rows: Rows, settings: SelectorSettings) -> bool:
    return any(each.error.code == "wrong_type" for each in refusals(Rows(rows.y), settings))


def _in_order(rows: Rows) -> Rows:
    return replace(rows, features={name: rows.features[name] for name in sorted(rows.features)})


def _tight(column: Column) -> Column:
    return from_cells(column.tolist()) if column.dtype == object else column
