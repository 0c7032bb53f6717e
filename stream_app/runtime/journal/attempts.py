"""Which model's records a worker was applying when it died.

Records that an earlier owner may have met are noted in Redis while they are applied. A note that
stays behind tells of a death. Its records are then applied one at a time, and beside no other
suspect, so that further deaths point to one record. Other records cost no note.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from stream_app.runtime.ports import Outage, Store, TableWrite
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.state import Attempt
from stream_app.wire.stored import FormatError

_MOST_NOTES = 3


class Attempts:
    def __init__(
        self, store: Store, partition: int, worker: str, notes: Mapping[str, bytes]
    ) -> None:
        self._store, self._partition, self._worker = store, partition, worker
        self._deaths: dict[str, Attempt] = {}
        self._stale = set(notes)
        self._open: set[str] = set()
        for key, value in notes.items():
            with suppress(FormatError):
                attempt = stored.load(value, Attempt, "a note", key)
                if key != self._key(attempt.model):
                    self._deaths[key] = attempt
                    self._stale.remove(key)

    def suspects(self, model: str) -> bool:
        return any(each.model == model for each in self._deaths.values())

    def verdict(self, model: str, offset: int) -> str | None:
        """Give the reason to halt a model, if its record has been tried often enough."""
        deaths = (each for each in self._deaths.values() if each.model == model)
        count = sum(each.first <= offset <= each.last for each in deaths)
        if count < _MOST_NOTES:
            return None
        return (
            f"{count} workers in a row died while they applied journal record {offset} to this "
            "model, perhaps for lack of memory. Give the workers more and resume the model, or "
            "reset it."
        )

    @contextmanager
    def noting(self, attempt: Attempt) -> Iterator[None]:
        key = self._key(attempt.model)
        self._open.add(key)
        try:
            self._store.note(self._partition, tables.ATTEMPTS, key, stored.dump(attempt, key))
            yield
        except Exception:
            self._withdraw(key)
            raise
        self._withdraw(key)

    def forgive(self, model: str) -> None:
        """A model that has halted starts with no notes when it is resumed."""
        self._drop({key for key, each in self._deaths.items() if each.model == model})

    def withdraw_all(self) -> None:
        """A worker that is told to stop has not died of what it leaves unfinished."""
        for key in list(self._open):
            self._withdraw(key)

    def take_writes(self, position: Callable[[str], int]) -> list[TableWrite]:
        """Delete the notes on records that are no longer to come, by each model's position."""
        self._drop({k for k, each in self._deaths.items() if position(each.model) > each.last})
        stale, self._stale = self._stale, set()
        return [TableWrite(tables.ATTEMPTS, deletes=stale)] if stale else []

    def _drop(self, keys: set[str]) -> None:
        self._stale |= keys
        self._deaths = {key: each for key, each in self._deaths.items() if key not in keys}

    def _withdraw(self, key: str) -> None:
        with suppress(Outage):  # One note too many halts nothing.
            self._store.note(self._partition, tables.ATTEMPTS, key, None)
        self._open.discard(key)

    def _key(self, model: str) -> str:
        return f"{self._worker}/{model}"
