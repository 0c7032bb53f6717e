"""A served model's window as training data, read from its stored state while it runs."""

import logging
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from stream_app.client.errors import ReadFailed
from stream_app.client.saving import ask_for_save
from stream_app.engine.data.window import Window
from stream_app.engine.dataset import with_facts
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.selector import Selector
from stream_app.runtime.ports import Outage, Store
from stream_app.runtime.storage import tables
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.runtime.storage.row_chunks import RowChunks
from stream_app.settings import Settings
from stream_app.wire import stored
from stream_app.wire.journal import partition_of
from stream_app.wire.state import Listing, ModelState
from stream_app.wire.stored import FormatError

log = logging.getLogger(__name__)


class ModelAsStored(NamedTuple):
    name: str
    listing: Listing
    state: ModelState
    window: Window

    def dataset(self) -> pa.Table:
        """Give what `Selector.dataset` does, with the model's name and version."""
        state, halt = self.state, self.listing.halt
        described = replace(state.selector, past=state.selector.past.without_pages())
        return with_facts(
            Selector.restore(described, self.window).dataset(),
            model=self.name,
            version=state.outputs.version,
            sequence=state.outputs.retrains,
            halted=halt.reason if halt else None,
        )


def read_dataset(settings: Settings, model: str) -> pa.Table:
    return read_model(settings, model).dataset()


def stored_dataset(store: Store, partition: int, model: str) -> pa.Table:
    return _stored_model(store, partition, model).dataset()


def read_model(settings: Settings, model: str) -> ModelAsStored:
    """Read a model as of one commit.

    It raises InputError if there is no such model, and ReadFailed if it cannot be read now.
    """
    from stream_app.adapters.redis_store import RedisStore  # No other call of a client needs it.

    try:
        with closing(RedisStore(settings)) as store:
            partition = partition_of(model, settings.partitions)
            if not ask_for_save(store, partition, model):
                log.warning("No worker saved %r in time, so its latest rows are left out.", model)
            return _stored_model(store, partition, model)
    except (Outage, FormatError) as error:
        raise ReadFailed(f"{error}. Nothing was changed, so it is safe to read again.") from error


def _stored_model(store: Store, partition: int, model: str) -> ModelAsStored:
    """The held-out rows are in another table, which is not even read."""
    rows, copy = tables.model_table(tables.ROWS, model), MemoryStore()
    listings, states, copy.tables[partition, rows] = store.read(
        partition, [tables.LISTINGS, tables.STATES, rows]
    )
    listing = Listing(None, 0)
    if model in listings:
        listing = stored.load(listings[model], Listing, "the model's listing", model)
    if listing.restoring:
        raise ReadFailed(f"The model {quoted(model)} is being restored. Try again shortly.")
    if model not in states:
        raise InputError(
            f"there is no model {quoted(model)}; if the workers have one, use their `redis_url`, "
            "`topic_prefix` and `partitions`"
        )
    state = stored.load(states[model], ModelState, "the model's stored state", model)
    if state.deleted:
        raise InputError(f"the model {quoted(model)} was deleted")
    capacity = state.kept_rows or state.selector.settings.window
    chunks = RowChunks(tables.StoredTable(copy, partition, rows))
    window = chunks.load(capacity, state.window_first, state.window_end, state.chunks)
    window.categorical = frozenset(state.categorical)
    return ModelAsStored(model, listing, state, window)
