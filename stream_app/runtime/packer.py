"""One model's events, packed in order into the entries of journal records of bounded size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import msgspec
import numpy as np

from stream_app.engine.data.rows import Rows
from stream_app.runtime.ports import Message
from stream_app.wire import limits, stored
from stream_app.wire.journal import OFFSET_BITS, Entry, Observed, Order, Origin, Proposed
from stream_app.wire.observations import Row, to_block
from stream_app.wire.packing import pack_integers, pack_rows

Event: TypeAlias = Row | Rows | Proposed | Order
Sourced: TypeAlias = tuple[Row, Message, Origin]

# A run of rows ends before it has this many cells, blanks included, or this many source bytes.
_RUN_CELLS = 250_000
_RUN_BYTES = 2 * limits.MIB


class Packer:
    def __init__(self, origin: Origin, expects_classes: bool, gathered: bool) -> None:
        """`origin` is that of the records. Only single rows may come from another."""
        self.origin, self._expects_classes = origin, expects_classes
        self._gathered = gathered
        self._records: list[list[Entry]] = [[]]
        self._record_bytes = 0
        self._run: list[Sourced] = []
        self._names: dict[str, object] = {}
        self._declared: set[str] = set()
        self._run_bytes = 0

    def add(self, event: Event, message: Message, origin: Origin) -> int:
        """Give the bytes that the event adds to the records."""
        if isinstance(event, Row):
            is_full = (
                self._run_bytes > _RUN_BYTES
                or len(self._run) * max(len(self._names), len(event.cells), 4) > _RUN_CELLS
                or len(self._names) > limits.COLUMNS
            )
            # A run's categories hold from its first row on.
            if declares := event.categorical and not self._declared.issuperset(event.categorical):
                self._declared.update(event.categorical)
            # The rest of a message that was cut would look like a repeat.
            if (is_full or declares) and self._run and message is not self._run[-1][1]:
                self._end_run()
            cells = len(self._run) * len(self._names)
            self._run.append((event, message, origin))
            self._names.update(event.cells)
            self._run_bytes += len(message.value or b"")
            return 8 * (len(self._run) * len(self._names) - cells)
        self._end_run()
        if isinstance(event, Rows):
            return self._append(self._observed(event, [message], [origin]), checked=True)
        return self._append(event, checked=True)

    def finish(self) -> list[list[Entry]]:
        self._end_run()
        return [entries for entries in self._records if entries]

    def _end_run(self) -> None:
        if self._run:
            rows, messages, origins = zip(*self._run, strict=True)
            run = self._observed(to_block(rows, self._names), messages, origins)
            self._append(run, checked=False)
            self._run, self._names, self._run_bytes = [], {}, 0

    def _observed(
        self, rows: Rows, messages: Sequence[Message], origins: Sequence[Origin]
    ) -> Observed:
        """Pack rows that came in one message, or with one given for each."""
        places, numbers = [message.offset for message in messages], {}
        if origins.count(self.origin) < len(origins):
            numbers = {each: number for number, each in enumerate(dict.fromkeys(origins))}
            pairs = zip(origins, places, strict=True)
            places = [(numbers[origin] << OFFSET_BITS) + offset for origin, offset in pairs]
        each = len(rows) // len(messages)
        of_rows = np.array(places).repeat(each)
        sent = np.array([message.timestamp for message in messages], dtype=np.float64) / 1000
        originals = {}
        if rows.y.dtype == object and not self._expects_classes:
            named = set(of_rows[[isinstance(label, str) for label in rows.y.tolist()]].tolist())
            located = zip(places, messages, strict=True)
            originals = {at: message.value or b"" for at, message in located if at in named}
        packed = pack_rows(replace(rows, sent=sent.repeat(each)))
        return Observed(pack_integers(of_rows), packed, originals, list(numbers), self._gathered)

    def _append(self, entry: Entry, *, checked: bool) -> int:
        size = _size(entry)
        if checked:
            limits.check_count(size, limits.RECORD_BYTES - limits.MIB, "bytes, once unpacked,")
        if self._record_bytes + size > limits.EVENT_BYTES:
            self._records.append([])
            self._record_bytes = 0
        self._records[-1].append(entry)
        self._record_bytes += size
        return size


def _size(entry: Entry) -> int:
    """Give an entry's size in the journal, without copying a backfill's numbers to learn it."""
    if isinstance(entry, Proposed) and entry.values is not None:
        rest = msgspec.structs.replace(entry, values=None), entry.values.text
        return len(stored.dump(rest)) + len(entry.values.numbers)
    return len(stored.dump(entry))
