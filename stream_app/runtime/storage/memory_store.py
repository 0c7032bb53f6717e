"""A store in memory, for replays that must not touch Redis."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import itemgetter

from stream_app.runtime.ports import Fenced, Lease, Skimmed, TableWrite


class MemoryStore:
    def __init__(self) -> None:
        self.leases: dict[int, Lease] = {}
        self.tables: dict[tuple[int, str], dict[str, bytes]] = defaultdict(dict)
        self.ranks: dict[tuple[int, str], dict[str, int]] = defaultdict(dict)

    def claim(self, partition: int, token: str) -> Lease:
        earlier = self.leases.get(partition)
        self.leases[partition] = Lease(partition, token, earlier.revision if earlier else 0)
        return self.leases[partition]

    def holds(self, lease: Lease) -> bool:
        return self.leases.get(lease.partition) == lease

    def commit(self, lease: Lease, writes: Sequence[TableWrite]) -> Lease:
        following = lease._replace(revision=lease.revision + 1)
        if self.holds(following):
            return following
        if not self.holds(lease):
            raise Fenced
        for write in writes:
            values = self.tables[lease.partition, write.table]
            ranks = self.ranks[lease.partition, write.table]
            for key in [*values, *ranks] if write.clear else write.deletes:
                values.pop(key, None)
                ranks.pop(key, None)
            values.update(write.puts)
            ranks.update(write.ranks)
        self.leases[lease.partition] = following
        return following

    def note(self, partition: int, table: str, key: str, value: bytes | None) -> None:
        if value is None:
            self.tables[partition, table].pop(key, None)
        else:
            self.tables[partition, table][key] = value

    def get(
        self, partition: int, table: str, keys: Sequence[str], most_bytes: int | None = None
    ) -> list[bytes | None]:
        values, ranks = self.tables[partition, table], self.ranks[partition, table]
        found, size = list[bytes | None](), 0
        for key in keys:
            found.append(values.get(key, b"" if key in ranks else None))
            size += len(found[-1] or b"")
            if most_bytes is not None and size > most_bytes:
                break
        return found

    def keys(self, partition: int, table: str) -> list[str]:
        return list(self.tables[partition, table])

    def read(self, partition: int, tables: Sequence[str]) -> list[dict[str, bytes]]:
        return [dict(self.tables[partition, table]) for table in tables]

    def skim(self, partition: int, most_bytes: Mapping[str, int]) -> list[Skimmed]:
        found = []
        for table, most in most_bytes.items():
            values, ranks = self.tables[partition, table], self.ranks[partition, table]
            is_small = not values or (most > 0 and sum(map(len, values.values())) <= most)
            content = TableWrite(table, puts=dict(values), ranks=dict(ranks)) if is_small else None
            found.append(Skimmed(len(values), content))
        return found

    def ranked(self, partition: int, table: str, lowest: int, count: int) -> list[tuple[str, int]]:
        items = (item for item in self.ranks[partition, table].items() if item[1] >= lowest)
        return heapq.nsmallest(count, items, key=itemgetter(1))
