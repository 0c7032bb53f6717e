"""Stored tables as a model sees them: with its own uncommitted changes on top.

A read therefore gives the same answer wherever the commits fell, which a replay depends on.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from operator import itemgetter
from typing import Generic, TypeVar

from msgspec import Raw

from stream_app.runtime.ports import Store, TableWrite
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.wire import stored
from stream_app.wire.limits import MIB
from stream_app.wire.state import Aged, Ageing, ModelState
from stream_app.wire.stored import Damaged

_T = TypeVar("_T")

HEAD, LISTINGS, STATES, OUTBOX, ATTEMPTS = "head", "listings", "states", "outbox", "attempts"
UNSAVED, WANTED = "unsaved", "wanted"
ROWS, WAITING, REMEMBERED, PENDING = "rows", "waiting", "remembered", "pending"
HISTORY, HELD_OUT, LEDGER, FACTS = "history", "held_out", "ledger", "facts"
CONTENT_TABLES = (ROWS, WAITING, REMEMBERED, PENDING, HISTORY, HELD_OUT, LEDGER, FACTS)
AGEING_TABLES = (WAITING, REMEMBERED)
LOADED_TABLES = (ROWS, HELD_OUT, PENDING, FACTS)

_PAGE, _READ_BYTES, _SKIMMED_BYTES = 1000, 4 * MIB, 2 * MIB
# One step expires no more than this by age, so that one commit stays short.
_MOST_EXPIRED = 20_000


def model_table(kind: str, model: str) -> str:
    """Name a model's table. No kind holds a colon, so no two models share a name."""
    return f"{kind}:{model}"


def check_sizes(model: str, state: ModelState, size: Callable[[str], int]) -> None:
    """Raise Damaged unless each kind of table has as many entries as the state says."""
    expected = {
        ROWS: state.chunks and state.chunks.count,
        HELD_OUT: state.holdout.chunks and state.holdout.chunks.count,
        WAITING: state.waiting.count,
        REMEMBERED: state.remembered.count,
        PENDING: len({key for entry in state.pending for key in entry.pieces}),
        FACTS: state.selector.past.page_count,
        LEDGER: state.ledger.stored_values if state.ledger else 0,
    }
    for kind, count in expected.items():
        if count is not None and (found := size(kind)) != count:
            name = model_table(kind, model)
            raise Damaged(f"the table `{name}` has {found:,} entries, not {count:,}")


class StoredTable:
    def __init__(self, store: Store, partition: int, name: str) -> None:
        self.name = name
        self._store, self._partition = store, partition
        self._write = TableWrite(name)

    @contextmanager
    def knowing(self, content: TableWrite) -> Iterator[None]:
        """Read meanwhile from this copy of what is stored."""
        store, copy, place = self._store, MemoryStore(), (self._partition, self.name)
        copy.tables[place], copy.ranks[place], self._store = content.puts, content.ranks, copy
        try:
            yield
        finally:
            self._store = store

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Give the values of those keys that have one."""
        write = self._write
        found = {key: write.puts[key] for key in keys if key in write.puts}
        unknown = [key for key in keys if key not in found and key not in write.deletes]
        if unknown and not write.clear:
            values = self._store.get(self._partition, self.name, unknown)
            found.update((k, v) for k, v in zip(unknown, values, strict=True) if v is not None)
        return found

    def each(self, keys: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Give values, reading a few megabytes at a time. One that is missing gives no bytes."""
        write = self._write
        known = [
            write.puts.get(k, b"" if write.clear or k in write.deletes else None) for k in keys
        ]
        unread = [key for key, value in zip(keys, known, strict=True) if value is None]
        values = deque[bytes | None]()
        for key, value in zip(keys, known, strict=True):
            if value is None and not values:
                values += self._store.get(self._partition, self.name, unread, _READ_BYTES)
                unread = unread[len(values) :]
            yield key, (values.popleft() or b"") if value is None else value

    def read(self) -> dict[str, bytes]:
        write = self._write
        kept = {} if write.clear else self._store.read(self._partition, [self.name])[0]
        return {key: value for key, value in kept.items() if key not in write.deletes} | write.puts

    def stored_keys(self) -> list[str]:
        """Give the keys as of the last commit."""
        return self._store.keys(self._partition, self.name)

    def ranked(self, lowest: int) -> Iterator[dict[str, int]]:
        """Give pages of keys and ranks, in order. New ranks must be above all stored ones."""
        write = self._write
        start = lowest
        while not write.clear and (
            page := self._store.ranked(self._partition, self.name, start, _PAGE)
        ):
            yield {k: rank for k, rank in page if k not in write.deletes and k not in write.ranks}
            start = page[-1][1] + 1
        yield dict(sorted(write.ranks.items(), key=itemgetter(1)))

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


@contextmanager
def read_ahead(
    store: Store, partition: int, by_kind: Mapping[str, StoredTable], kinds: Collection[str]
) -> Iterator[dict[str, int]]:
    """Give each table's size, and read the small ones of these kinds, all in one call."""
    wanted = {table.name: _SKIMMED_BYTES * (kind in kinds) for kind, table in by_kind.items()}
    found = dict(zip(by_kind, store.skim(partition, wanted), strict=True))
    with ExitStack() as copies:
        for kind in kinds:
            if content := found[kind].content:
                copies.enter_context(by_kind[kind].knowing(content))
        yield {kind: each.size for kind, each in found.items()}


class AgeingTable(Generic[_T]):
    """A table whose entries expire in the order they came. Memory holds only its extent."""

    def __init__(self, table: StoredTable, extent: Ageing, kind: type[_T]) -> None:
        self._table, self._extent = table, extent
        self._kind: type[Aged[_T]] = Aged[kind]  # type: ignore[valid-type]

    def get(self, keys: Sequence[str]) -> dict[str, Aged[_T]]:
        found = self._table.get(keys) if self._extent.count else {}
        return {key: self._load(key, value) for key, value in found.items()}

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

    def entries(self) -> Iterator[tuple[str, Aged[_T]]]:
        """Give them all, the oldest first."""
        for page in self._table.ranked(self._extent.first_rank) if self._extent.count else ():
            yield from (
                (key, self._load(key, value)) for key, value in self._table.each(list(page))
            )

    def expire(self, born_by: float, limit: int, gone: Callable[[_T], None] | None = None) -> int:
        """Remove the entries from `born_by` or before, and the oldest beyond `limit`."""
        extent, removed = self._extent, 0
        if not extent.count or (extent.count <= limit and extent.oldest > born_by):
            return 0
        for page in self._table.ranked(extent.first_rank):
            for key, value in self._table.each(list(page)):
                entry = self._load(key, value)
                if entry.rank != page[key]:
                    raise disordered(self._table.name)
                extent.oldest, extent.first_rank = entry.time, entry.rank
                if extent.count <= limit and (entry.time > born_by or removed >= _MOST_EXPIRED):
                    return removed
                self.remove(key)
                if gone is not None:
                    gone(entry.value)
                removed += 1
        if extent.count:
            raise disordered(self._table.name)
        return removed

    def _load(self, key: str, value: bytes) -> Aged[_T]:
        entry = stored.load(value, self._kind, f"an entry of the table `{self._table.name}`", key)
        if entry.rank < self._extent.first_rank:
            raise disordered(self._table.name)
        return entry


def disordered(table: str) -> Damaged:
    return Damaged(f"the table `{table}` is damaged: its index does not match its entries")


def rank_of(value: bytes, key: str) -> int:
    return stored.load(value, Aged[Raw], "an entry", key).rank


def fill(table: StoredTable, values: Mapping[str, bytes], *, ageing: bool) -> None:
    """Replace a table's content with exported values."""
    table.clear()
    for key, value in values.items():
        table.put(key, value, rank_of(value, key) if ageing else None)
