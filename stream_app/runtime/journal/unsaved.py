"""Models that have applied records in memory, and are not yet stored with them.

The journal has those records, so a model that gave no output need not be saved at once. A commit
then holds only a short note: from which offset the model must be replayed if its memory is lost,
and what the API should show meanwhile. The note goes with the model's next save.
"""

from collections.abc import Iterable, Iterator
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
    nbytes: int = 0


class UnsavedModels:
    def __init__(self, seconds: float = 0, noted: Iterable[str] = ()) -> None:
        """A save is put off for `seconds` at most. The store has notes on the `noted` models."""
        self._seconds = seconds
        self._debts: dict[str, _Debt] = {}  # the oldest comes first
        self._noted = set(noted)
        self._write = TableWrite(tables.UNSAVED)
        self._nbytes = 0
        self._now = self._last_record = self._last_look = 0.0
        self.due: set[str] = set()
        """Those that are to be saved at their next turn."""

    def __contains__(self, name: str) -> bool:
        return name in self._debts

    def __len__(self) -> int:
        return len(self._debts)

    @property
    def notes(self) -> int:
        return len(self._noted)

    def may_wait(self, name: str, nbytes: int) -> bool:
        """Tell whether a model's save may be put off after records of this size."""
        earlier = self._debts[name].nbytes if name in self._debts else 0
        return self._seconds > 0 and name not in self.due and earlier + nbytes <= _MOST_BYTES

    def put_off(self, name: str, before: Listing, after: Listing, first: int, nbytes: int) -> None:
        """Note records from the offset `first` on, which led from one listing to the other."""
        debt = self._debts.setdefault(name, _Debt(before, first, self._now))
        debt.nbytes, self._last_record = debt.nbytes + nbytes, self._now
        self._nbytes += nbytes
        note = Unsaved(debt.since, debt.saved.offset, view_changes(debt.saved.view, after.view))
        self._write.puts[name] = stored.dump(note, name)
        self._noted.add(name)

    def settle(self, name: str) -> None:
        """The next commit stores the model's listing, and its place in the journal."""
        if name in self._debts:
            self.lose(name)
        if name in self._noted:
            self._noted.remove(name)
            self._write.puts.pop(name, None)
            self._write.deletes.add(name)

    def lose(self, name: str) -> tuple[Listing, int]:
        """Forget its unsaved records. Give the stored listing, and the offset to replay from."""
        debt = self._debts.pop(name)
        self._nbytes -= debt.nbytes
        self.due.discard(name)
        return debt.saved, debt.since

    def advance(self, now: float, most_bytes: int) -> None:
        """Find those that are due. `most_bytes` bounds the records that a crash would replay."""
        self._now, is_quiet = now, now - self._last_record >= _QUIET_SECONDS
        if len(self.due) < len(self._debts):
            self.due.update(self._debts if is_quiet else self._oldest(most_bytes))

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

    def _oldest(self, most_bytes: int) -> Iterator[str]:
        excess = self._nbytes - most_bytes
        for name, debt in self._debts.items():
            if excess <= 0 and self._now - debt.time < self._seconds:
                return
            excess -= debt.nbytes
            yield name
