"""One shelf of a ledger: a log of entries whose oldest are dropped at a bound.

New entries are stored as slips, a value for each occasion. Once the slips are enough, they are
bound into a volume: a compressed index and compressed answers, which never change again. Both
steps follow from the entries alone, so the table does not depend on where the commits fell.
Memory holds only the extent.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

import cramjam

from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire import stored
from stream_app.wire.events_out import Answer
from stream_app.wire.ledger import Compressed, LedgerExtent, ShelfName, Slip, VolumeIndex
from stream_app.wire.limits import MIB

_T = TypeVar("_T")


class Retention(NamedTuple):
    """A shelf keeps at least its latest `entries`, unless they take more than `size` bytes."""

    entries: int
    size: int


RETENTION: dict[ShelfName, Retention] = {
    "lasting": Retention(200_000, 16 * MIB),
    "routine": Retention(2_000_000, 80 * MIB),
}
VOLUME_ENTRIES, _VOLUME_BYTES = 500, MIB // 4
_EXPANDED_BYTES = 4 * MIB
WHAT = "the model's ledger"


class Shelf:
    def __init__(self, table: StoredTable, name: ShelfName, ledger: LedgerExtent) -> None:
        self._table, self._name, self._ledger = table, name, ledger
        self._extent = ledger.shelves[name]

    def add(self, slip: Slip) -> None:
        extent = self._extent
        if extent.slip_entries + len(slip.answers) >= VOLUME_ENTRIES:
            self._bind(slip)
            return
        key = slip_key(self._name, extent.slips)
        value = stored.dump(slip, key)
        if extent.slip_size + len(value) >= _VOLUME_BYTES:
            self._bind(slip)
            return
        self._table.put(key, value)
        extent.slips += 1
        extent.slip_entries += len(slip.answers)
        extent.slip_size += len(value)

    def _bind(self, last: Slip) -> None:
        table, extent = self._table, self._extent
        keys = [slip_key(self._name, number) for number in range(extent.slips)]
        slips = [stored.load(value, Slip, WHAT, key) for key, value in table.each(keys)]
        index, answers = joined([*slips, last])
        for key in keys:
            table.delete(key)
        for key, content in zip(volume_keys(self._name, extent.end), (index, answers), strict=True):
            plain = stored.dump(content, key)
            value = stored.dump(Compressed(len(plain), bytes(cramjam.zstd.compress(plain, 1))), key)
            table.put(key, value)
            extent.size += len(value)
        extent.end += 1
        extent.entries += len(answers)
        extent.slips = extent.slip_entries = extent.slip_size = 0
        self._trim()

    def _trim(self) -> None:
        extent, ledger, kept = self._extent, self._ledger, RETENTION[self._name]
        while extent.entries >= kept.entries + VOLUME_ENTRIES or extent.size > kept.size:
            values = dict(self._table.each(volume_keys(self._name, extent.first)))
            (index,) = expand(list(values.items())[:1], VolumeIndex)
            if extent.entries - len(index.names) < kept.entries and extent.size <= kept.size:
                return
            for key, value in values.items():
                self._table.delete(key)
                extent.size -= len(value)
            extent.first += 1
            extent.entries -= len(index.names)
            ledger.forgotten += len(index.names)
            ledger.forgotten_until = max(ledger.forgotten_until or 0, index.occasions[-1].time)


def slip_key(shelf: ShelfName, number: int) -> str:
    return f"{shelf}/slip/{number}"


def volume_keys(shelf: ShelfName, number: int) -> tuple[str, str]:
    return f"{shelf}/index/{number}", f"{shelf}/answers/{number}"


def joined(slips: Sequence[Slip]) -> tuple[VolumeIndex, list[Answer]]:
    answers = [answer for slip in slips for answer in slip.answers]
    names, statuses = [each.name for each in answers], [each.status for each in answers]
    return VolumeIndex([slip.occasion for slip in slips], names, statuses), answers


def expand(values: Sequence[tuple[str, bytes]], kind: type[_T]) -> Iterator[_T]:
    """Read compressed values, a few megabytes in one call.

    Each call lets go of the interpreter, and a busy worker takes milliseconds to give it back.
    """
    batch, size = dict[str, Compressed](), 0
    for count, (key, value) in enumerate(values, 1):
        batch[key] = stored.load(value, Compressed, WHAT, key)
        size += batch[key].size
        if size >= _EXPANDED_BYTES or count == len(values):
            frames = b"".join(each.frame for each in batch.values())
            plain = bytes(cramjam.zstd.decompress(frames, output_len=size))
            ends = accumulate(each.size for each in batch.values())
            for (name, each), end in zip(batch.items(), ends, strict=True):
                yield stored.load(plain[end - each.size : end], kind, WHAT, name)
            batch, size = {}, 0
