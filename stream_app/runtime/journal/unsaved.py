"""Models that have applied records in memory, and are not yet stored with them.

The journal has those records, so a model that gave no output need not be saved at once. A commit
then holds only a short note: from which offset the model must be replayed if its memory is lost,
and what the API should show meanwhile. The note goes with the save that has all those records.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from stream_app.runtime.ports import Store, TableWrite
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.limits import MIB
from stream_app.wire.state import Listing, Unsaved
from stream_app.wire.views import view_changes

# Records of more bytes than this are worth a save of their own.
_MOST_BYTES = MIB // 4
# A partition that gets no record for this long saves all its models.
_QUIET_SECONDS = 5.0
# How often the owner looks whether a reader wants a model saved.
_LOOK_SECONDS = 1.0


@dataclass
class _Debt:
    saved: Listing
    since: int
    time: float
    received: int
    """How many bytes the partition had received by then."""
    nbytes: int = 0


class UnsavedModels:
    def __init__(self, seconds: float, notes: Mapping[str, Unsaved]) -> None:
        """A save is put off for `seconds` at most. The store has these `notes`."""
        self._seconds = seconds
        self._debts: dict[str, _Debt] = {}  # the oldest comes first
        self._noted = {name: note.until for name, note in notes.items()}
        self._write = TableWrite(tables.UNSAVED)
        self._now = self._last_record = self._last_look = 0.0
        self.received = 0
        """The bytes of all the partition's records, since a replay reads its neighbours' too."""
        self.due: set[str] = set()
        """Those that are to be saved at their next turn."""

    def __contains__(self, name: str) -> bool:
        return name in self._debts

    def __iter__(self) -> Iterator[str]:
        return iter(self._debts)

    def __len__(self) -> int:
        return len(self._debts)

    @property
    def notes(self) -> int:
        return len(self._noted)

    def is_replaying(self, name: str) -> bool:
        """Tell whether a model has lost its unsaved state, and has yet to come as far again."""
        return name in self._noted and name not in self._debts

    def may_wait(self, name: str, nbytes: int) -> bool:
        """Tell whether a model's save may be put off after records of this size."""
        nbytes += self._debts[name].nbytes if name in self._debts else 0
        is_urgent = name in self.due or self.is_replaying(name)
        return self._seconds > 0 and nbytes <= _MOST_BYTES and not is_urgent

    def put_off(self, name: str, before: Listing, after: Listing, first: int, nbytes: int) -> None:
        """Note records from the offset `first` on, which led from one listing to the other."""
        debt = self._debts.setdefault(name, _Debt(before, first, self._now, self.received))
        debt.nbytes, self._last_record = debt.nbytes + nbytes, self._now
        note = Unsaved(debt.since, after.offset, view_changes(debt.saved.view, after.view))
        self._write.puts[name], self._noted[name] = stored.dump(note, name), note.until

    def settle(self, name: str, listing: Listing) -> None:
        """The next commit stores this listing, and the model's place in the journal."""
        self._debts.pop(name, None)
        self.due.discard(name)
        is_running = listing.has_state and not (listing.halt or listing.restoring)
        if name in self._noted and not (is_running and listing.offset < self._noted[name]):
            del self._noted[name]
            self._write.puts.pop(name, None)
            self._write.deletes.add(name)

    def lose(self, name: str) -> tuple[Listing, int]:
        """Its memory is gone. Give the stored listing, and the offset to replay from."""
        debt = self._debts.pop(name)
        self.due.discard(name)
        return debt.saved, debt.since

    def advance(self, now: float, most_bytes: int) -> None:
        """Find those that are due. `most_bytes` bounds what a replay would have to read."""
        self._now, is_quiet = now, abs(now - self._last_record) >= _QUIET_SECONDS
        for name, debt in self._debts.items() if len(self.due) < len(self._debts) else ():
            is_recent = now - debt.time < self._seconds
            if is_recent and self.received - debt.received <= most_bytes and not is_quiet:
                return
            self.due.add(name)

    def heed_readers(self, store: Store, partition: int) -> None:
        if self._debts and abs(self._now - self._last_look) >= _LOOK_SECONDS:
            self._last_look = self._now
            for name in store.keys(partition, tables.WANTED):
                store.note(partition, tables.WANTED, name, None)
                self.hasten(name)

    def hasten(self, name: str) -> None:
        if name in self._debts:
            self.due.add(name)

    def end(self) -> None:
        """Save all, and put nothing off again."""
        self._seconds = 0
        self.due.update(self._debts)

    def take_writes(self) -> list[TableWrite]:
        write, self._write = self._write, TableWrite(tables.UNSAVED)
        return [write] if write.puts or write.deletes else []
