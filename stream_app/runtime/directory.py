"""Models' views, read from the store, so that any worker can answer for any model."""

from collections.abc import Iterator
from contextlib import suppress

from stream_app.engine.errors import quoted
from stream_app.runtime.model.fields import read_fields
from stream_app.runtime.model.history import read_history
from stream_app.runtime.model.ledger_search import LedgerSearch
from stream_app.runtime.ports import Outage, Store
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.history import HistoryView
from stream_app.wire.journal import partition_of
from stream_app.wire.ledger import LedgerPage, LedgerQuery
from stream_app.wire.state import Listing, Unsaved
from stream_app.wire.stored import Damaged, FormatError
from stream_app.wire.views import FieldListing, ModelView, as_halted, with_changes


class Directory:
    def __init__(self, store: Store, partitions: int) -> None:
        self._store, self._partitions = store, partitions

    def models(self) -> list[ModelView]:
        views = (view for number in range(self._partitions) for view in self._of(number))
        return sorted(filter(None, views), key=lambda view: view.model)

    def model(self, name: str) -> ModelView | None:
        number = partition_of(name, self._partitions)
        note = self._store.get(number, tables.UNSAVED, [name])[0]
        value = self._store.get(number, tables.LISTINGS, [name])[0]
        return None if value is None else _view(name, number, value, note)

    def history(self, name: str) -> HistoryView | None:
        """Raise FormatError if the stored history is damaged."""
        view = self.model(name)
        if view is None:
            return None
        table = tables.model_table(tables.HISTORY, name)
        return read_history(view, self._store.read(view.partition, [table])[0])

    def fields(self, name: str) -> FieldListing | None:
        """Raise FormatError if the stored rows are damaged."""
        view = self.model(name)
        return None if view is None else read_fields(self._store, view.partition, name)

    def ledger(self, name: str, query: LedgerQuery) -> LedgerPage | None:
        """Raise FormatError if the stored ledger is damaged, and InputError for a bad query."""
        with suppress(Damaged):  # So it also seems when the model is replaced during the search.
            return self._search(name, query)
        return self._search(name, query)

    def _of(self, partition: int) -> Iterator[ModelView | None]:
        (notes,) = self._store.read(partition, [tables.UNSAVED])
        for name, value in self._store.read(partition, [tables.LISTINGS])[0].items():
            yield _view(name, partition, value, notes.get(name))

    def _search(self, name: str, query: LedgerQuery) -> LedgerPage | None:
        number = partition_of(name, self._partitions)
        value = self._store.get(number, tables.LISTINGS, [name])[0]
        if value is None:
            return None
        listing = stored.load(value, Listing, "the model's listing", name)
        if listing.restoring:
            raise Outage("redis", f"the model {quoted(name)} is being restored; try again shortly")
        return LedgerSearch(self._store, listing.view, query).page() if listing.view else None


def _view(name: str, partition: int, value: bytes, note: bytes | None) -> ModelView | None:
    """The note is read first. If the model has been saved since, its listing is the later."""
    try:
        listing = stored.load(value, Listing, "the model's listing", name)
    except FormatError as error:
        return as_halted(None, name, partition, str(error))
    with suppress(FormatError):
        unsaved = stored.load(note or b"", Unsaved, "a note on the model", name)
        if listing.view and listing.offset < unsaved.until:
            return with_changes(listing.view, unsaved.view)
    return listing.view
