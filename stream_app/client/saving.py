"""Having a model saved before its stored tables are read. They may lag the API by some rows."""

import time
from contextlib import suppress

from stream_app.runtime.ports import Outage, Store
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.state import Unsaved
from stream_app.wire.stored import FormatError

_WAIT_SECONDS, _LOOK_SECONDS = 5.0, 0.05


def ask_for_save(store: Store, partition: int, model: str) -> bool:
    """Wait until the store has all that the API shows of a model. Tell whether it came to that."""
    with suppress(FormatError, Outage):  # The reader may not be allowed to write.
        if (first := _note(store, partition, model)) is None:
            return True
        store.note(partition, tables.WANTED, model, b"")
        deadline = time.monotonic() + _WAIT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
            if (note := _note(store, partition, model)) is None or note.since >= first.until:
                return True
    return False


def _note(store: Store, partition: int, model: str) -> Unsaved | None:
    value = store.get(partition, tables.UNSAVED, [model])[0]
    return None if value is None else stored.load(value, Unsaved, "a note", model)
