"""One model's events, packed in order into the entries of journal records of bounded size."""

import math
import struct
from collections.abc import Sequence
from typing import TypeAlias

import msgspec

from stream_app.engine.data.rows import Rows
from stream_app.runtime.ports import Message
from stream_app.wire import limits, stored
from stream_app.wire.journal import OFFSET_BITS, Entry, Observed, Order, Origin, Proposed
from stream_app.wire.observations import Row, pack_numeric, to_block
from stream_app.wire.packing import PackedRows, pack_rows, unpack_rows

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
            return self._append(self._observed(pack_rows(event), [message], [origin]), checked=True)
        return self._append(event, checked=True)

    def finish(self) -> list[list[Entry]]:
        self._end_run()
        return [entries for entries in self._records if entries]

    def _end_run(self) -> None:
        if self._run:
            rows, messages, origins = zip(*self._run, strict=True)
            packed = pack_numeric(rows, self._names) or pack_rows(to_block(rows, self._names))
            run = self._observed(packed, messages, origins)
            self._append(run, checked=False)
            self._run, self._names, self._run_bytes = [], {}, 0

    def _observed(
        self, rows: PackedRows, messages: Sequence[Message], origins: Sequence[Origin]
    ) -> Observed:
        """Say where rows came from: one message, or one that is given for each."""
        places, numbers = [message.offset for message in messages], {}
        if origins.count(self.origin) < len(origins):
            numbers = {each: number for number, each in enumerate(dict.fromkeys(origins))}
            pairs = zip(origins, places, strict=True)
            places = [(numbers[origin] << OFFSET_BITS) + offset for origin, offset in pairs]
        times = [math.nan if m.timestamp is None else m.timestamp / 1000 for m in messages]
        count, copies = len(messages), len(rows.y) // 8 // len(messages)
        originals = {}
        if rows.classes and not self._expects_classes:
            named = [isinstance(label, str) for label in unpack_rows(rows).y.tolist()]
            located = zip(places, messages, named if count > 1 else [True], strict=True)
            originals = {at: message.value or b"" for at, message, is_text in located if is_text}
        if not all(map(math.isnan, times)):
            rows = msgspec.structs.replace(rows, sent=struct.pack(f"<{count}d", *times) * copies)
        offsets = struct.pack(f"<{count}q", *places) * copies
        return Observed(offsets, rows, originals, list(numbers), self._gathered)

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
