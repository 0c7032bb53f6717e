"""The events behind the pending entries, which the state names and a table holds."""

from itertools import compress

import msgspec
import numpy as np
from crc32c import crc32c

from stream_app.engine.errors import quoted
from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire import stored
from stream_app.wire.journal import Proposed, content_of
from stream_app.wire.state import PendingEntry

# An entry with more names is stored without them, since the state is written at every commit.
_NAMES_IN_STATE = 4
OBJECT_BYTES = 160
"""What a name or an id takes besides its characters: an object, and its places in indices."""


class PendingPieces:
    def __init__(self, table: StoredTable) -> None:
        self._table = table
        self._read: dict[str, Proposed] = {}
        self._unsaved: set[str] = set()

    def add(self, key: str, event: Proposed) -> None:
        self._read[key] = event
        self._unsaved.add(key)

    def remove(self, key: str) -> None:
        self._read.pop(key, None)
        if key in self._unsaved:
            self._unsaved.remove(key)
        else:
            self._table.delete(key)

    def events(self, entry: PendingEntry) -> list[Proposed]:
        for key in entry.pieces:
            if key not in self._read:
                what = f"the entry {quoted(key)} of the table `{self._table.name}`"
                value = self._table.get([key]).get(key, b"")
                self._read[key] = stored.load(value, Proposed, what, key)
        return [self._read[key] for key in entry.pieces]

    def open(self, entry: PendingEntry) -> None:
        """Read a stored entry's pieces, or raise Damaged, and give it its names again."""
        names = self.events(entry)[0].names
        if entry.names:
            self.narrow(entry, entry.names)
        else:
            left = np.unpackbits(np.frombuffer(entry.left, np.uint8)).tolist()
            entry.names = list(compress(names, left)) if left else names

    def narrow(self, entry: PendingEntry, names: list[str]) -> None:
        """Leave only these of its event's candidates pending."""
        everyone, entry.names, left = self.events(entry)[0].names, names, set(names)
        if len(names) < len(everyone):
            entry.left = np.packbits([name in left for name in everyone]).tobytes()

    def save(self, entries: list[PendingEntry]) -> list[PendingEntry]:
        """Write the new pieces, and give the entries as the stored state has them."""
        for key in self._unsaved:
            self._table.put(key, stored.dump(self._read[key], key))
        self._unsaved.clear()
        return [
            msgspec.structs.replace(each, names=[]) if len(each.names) > _NAMES_IN_STATE else each
            for each in entries
        ]

    def count_ids(self) -> int:
        return sum(len(each.ids or ()) for each in self._read.values())


def digest_of(event: Proposed) -> int:
    """Sum up an event's content, to tell a repeat from another use of its id."""
    values = event.values
    rest = content_of(msgspec.structs.replace(event, values=None))
    digest = crc32c(msgspec.msgpack.encode((rest, values and values.text)))
    return digest if values is None else crc32c(values.numbers, digest)


def size_of(event: Proposed, *, in_memory: bool) -> int:
    """Count an event's bytes: as they were sent, or with what they take as objects."""
    size = sum(map(len, event.names)) + sum(map(len, event.ids or ())) + len(event.as_of or b"")
    size += OBJECT_BYTES * (len(event.names) + len(event.ids or ())) * in_memory
    if event.values is None:
        return size
    text = len(msgspec.msgpack.encode(event.values.text))
    return size + len(event.values.numbers) + text * (1 + 2 * in_memory)
