"""Stored tables as a model sees them: with its own uncommitted changes on top.

A read therefore gives the same answer wherever the commits fell, which a replay depends on.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from stream_app.runtime.ports import Store, TableWrite
from stream_app.wire import stored
from stream_app.wire.state import Aged, Ageing

_T = TypeVar("_T")

HEAD, LISTINGS, STATES, OUTBOX = "head", "listings", "states", "outbox"
ROWS, WAITING, REMEMBERED, PENDING = "rows", "waiting", "remembered", "pending"
HISTORY, HELD_OUT = "history", "held_out"
CONTENT_TABLES = (ROWS, WAITING, REMEMBERED, PENDING, HISTORY, HELD_OUT)

_PAGE = 1000
# One step expires no more than this by age, so that one commit stays short.
_MOST_EXPIRED = 20_000


def model_table(kind: str, model: str) -> str:
    """Name a model's table. No kind holds a colon, so no two models share a name."""
    return f"{kind}:{model}"


class StoredTable:
    def __init__(self, store: Store, partition: int, name: str) -> None:
        self.name = name
        self._store, self._partition = store, partition
        self._write = TableWrite(name)

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Give the values of those keys that have one."""
        write = self._write
        found = {key: write.puts[key] for key in keys if key in write.puts}
        unknown = [key for key in keys if key not in found and key not in write.deletes]
        if unknown and not write.clear:
            values = self._store.get(self._partition, self.name, unknown)
            found.update((k, v) for k, v in zip(unknown, values, strict=True) if v is not None)
        return found

    def read(self) -> dict[str, bytes]:
        write = self._write
        kept = {} if write.clear else self._store.read(self._partition, [self.name])[0]
        return {key: value for key, value in kept.items() if key not in write.deletes} | write.puts

    def ranked(self, lowest: int) -> Iterator[list[str]]:
        """Give pages of keys in order of rank. New ranks must be above all stored ones."""
        write = self._write
        start = lowest
        while not write.clear and (
            page := self._store.ranked(self._partition, self.name, start, _PAGE)
        ):
            yield [key for key, _ in page if key not in write.deletes and key not in write.ranks]
            start = page[-1][1] + 1
        yield sorted(write.ranks, key=write.ranks.__getitem__)

    def put(self, key: str, value: bytes, rank: int | None = None) -> None:
        self._write.puts[key] = value
        if rank is not None:
            self._write.ranks[key] = rank

    def delete(self, key: str) -> None:
        self._write.puts.pop(key, None)
        self._write.ranks.pop(key, None)
        self._write.deletes.add(key)

    def clear(self) -> None:
        self._write = TableWrite(self.name, clear=True)

    def take_writes(self) -> list[TableWrite]:
        write, self._write = self._write, TableWrite(self.name)
        return [write] if write.clear or write.deletes or write.puts else []


class AgeingTable(Generic[_T]):
    """A table whose entries expire in the order they came. Memory holds only its extent."""

    def __init__(self, table: StoredTable, extent: Ageing, kind: type[_T]) -> None:
        self._table, self._extent = table, extent
        self._kind: type[Aged[_T]] = Aged[kind]  # type: ignore[valid-type]

    def get(self, keys: Sequence[str]) -> dict[str, Aged[_T]]:
        found = self._table.get(keys) if self._extent.count else {}
        what = f"an entry of {self._table.name!r}"
        return {key: stored.load(value, self._kind, what, key) for key, value in found.items()}

    def put(self, key: str, value: _T, earlier: Aged[_T] | None, now: float) -> Aged[_T]:
        """Add an entry, or change the `earlier` one without renewing it."""
        extent = self._extent
        if earlier is not None:
            entry = Aged(earlier.rank, earlier.time, value)
            self._table.put(key, stored.dump(entry, key))
            return entry
        entry = Aged(extent.next_rank, now, value)
        self._table.put(key, stored.dump(entry, key), entry.rank)
        if not extent.count:
            extent.oldest, extent.first_rank = now, entry.rank
        extent.count += 1
        extent.next_rank += 1
        return entry

    def remove(self, key: str) -> None:
        """Remove an entry that is there."""
        self._table.delete(key)
        self._extent.count -= 1

    def expire(self, born_by: float, limit: int) -> int:
        """Remove the entries from `born_by` or before, and the oldest beyond `limit`."""
        extent, removed = self._extent, 0
        if not extent.count or (extent.count <= limit and extent.oldest > born_by):
            return 0
        for page in self._table.ranked(extent.first_rank):
            entries = self.get(page)
            for key in page:
                entry = entries[key]
                extent.oldest, extent.first_rank = entry.time, entry.rank
                if extent.count <= limit and (entry.time > born_by or removed >= _MOST_EXPIRED):
                    return removed
                self.remove(key)
                removed += 1
        return removed


def fill(table: StoredTable, values: Mapping[str, bytes], *, ageing: bool) -> None:
    """Replace a table's content with exported values."""
    table.clear()
    for key, value in values.items():
        table.put(key, value, stored.load(value, Aged, "an entry", key).rank if ageing else None)
