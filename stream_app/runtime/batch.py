"""Journal records applied to a partition's models in memory, ready for one commit.

A model that fails is halted alone: it keeps its state as of its last good record, and passes over
later ones, which stay in the journal. `resume` reads them again; `reset`, `delete` and an import
replace the model.
"""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from stream_app.runtime.dead_letters import late_letter
from stream_app.runtime.model import Model
from stream_app.runtime.ports import Fenced, Log, Message, Outage, Place, Store, TableWrite
from stream_app.runtime.published import Published
from stream_app.runtime.transfer import read_export
from stream_app.wire import limits, stored
from stream_app.wire.journal import (
    ALGORITHM_VERSION,
    Entry,
    Imported,
    Observed,
    Ordered,
    Proposed,
    Record,
    source_offsets,
)
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.state import Halt, Head, Listing, ModelState, Output
from stream_app.wire.stored import FormatError
from stream_app.wire.views import Counts, ModelView

log = logging.getLogger(__name__)

HISTORY_LOST = (
    "Redis lacks state that the journal no longer reaches back to, so this model's wealth is "
    "unknown. Restore Redis from a backup, import an export, or reset the model."
)


class RecordFailed(Exception):
    """A record broke its model. What the batch changed in memory must be thrown away."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


def halted(name: str, partition: int, listing: Listing | None, halt: Halt, offset: int) -> Listing:
    log.error(
        "Model %r is halted at journal offset %d/%d: %s", name, partition, offset, halt.reason
    )
    listing = listing or Listing(None, offset)
    view = listing.view or ModelView(
        model=name, state="halted", partition=partition, counts=Counts()
    )
    view = replace(view, state="halted", problem=halt.reason)
    return replace(listing, view=view, offset=offset, due=None, halt=halt)


class Batch:
    """`listings` and `head` are as the batch leaves them. `models` is changed in place."""

    def __init__(
        self,
        place: Place,
        servers: tuple[Log, Store],
        head: Head,
        listings: Mapping[str, Listing],
        models: dict[str, Model],
        outbox: list[Output],
        published: Published,
    ) -> None:
        self.head = replace(head)
        self.listings: dict[str, Listing] = {}
        self.touched: dict[str, int] = {}
        """Each model that changed, with the offset of its last record."""
        self._place, (self._log, self._store) = place, servers
        self._committed, self._models = listings, models
        self._outbox, self._published = outbox, published

    def apply(self, messages: Sequence[Message], end: int, failures: Mapping[int, str]) -> None:
        """Apply records up to the offset `end`. Those known to fail halt their model instead."""
        self.head.offset = end
        for message in messages:
            name = (message.key or b"").decode(errors="replace")
            listing = self._listing(name)
            if listing is not None and message.offset < listing.offset:
                continue
            if message.offset in failures:
                self._fail(name, message.offset, failures[message.offset])
                continue
            try:
                rewind = self._step(name, message)
            except (Outage, Fenced, MemoryError):
                raise
            except Exception as error:
                raise RecordFailed(message.offset) from error
            if rewind is not None:
                self.head.offset = rewind
                return

    def writes(self) -> list[TableWrite]:
        writes = []
        for name, offset in self.touched.items():
            model, listing = self._models[name], self.listings[name]
            try:
                writes += model.take_writes()
                view = model.view()
            except Exception as error:
                raise RecordFailed(offset) from error
            if listing.halt is None:
                self.listings[name] = replace(listing, view=view, due=model.due)
            elif view is not None:
                view = replace(view, state="halted", problem=listing.halt.reason)
                self.listings[name] = replace(listing, view=view)
        self.head.models += sum(name not in self._committed for name in self.listings)
        return writes

    def _listing(self, name: str) -> Listing | None:
        return self.listings.get(name) or self._committed.get(name)

    def _step(self, name: str, message: Message) -> int | None:
        """Apply one record. Give an offset if the partition must read again from there."""
        listing, offset = self._listing(name), message.offset
        record = self._read(message)
        birth = f"{self.head.journal_id[:8]}-{self._place.partition}-{offset}"
        if record.reopens:
            self.head.history_lost = False
        stateless = listing is None or not listing.has_state
        if stateless and record.settings is None:
            return None
        if listing is None and self.head.history_lost:
            listing = self._halt(name, Halt(HISTORY_LOST, resumable=False), offset)
        if listing is not None and listing.halt is not None:
            if listing.halt.resumable and offset > listing.resumed_at and _resumes(record):
                return self._resume(name, listing, offset)
            replacing = self._replace(name, record, birth)
            if replacing is None:
                return None
            record = replacing
        elif stateless:
            if listing is None and self._is_full():
                self._refuse(name, record, message)
                return None
            self._new_model(name).start(record.settings or ModelSettings(), birth, None)
        elif name not in self._models:
            self._new_model(name).load()
        before = len(self._outbox)
        reader = partial(read_export, self._log, self._place, offset, name)
        self._models[name].apply(record, (message.timestamp or 0) / 1000, birth, reader)
        for output in self._outbox[before:]:
            self._published.check(output)
        listing = listing or Listing(None, 0)
        self.listings[name] = replace(listing, offset=offset + 1, halt=None, has_state=True)
        self.touched[name] = offset
        return None

    def _read(self, message: Message) -> Record:
        record = stored.load(message.value or b"", Record, f"journal record {message.offset}")
        if record.algorithm != ALGORITHM_VERSION:
            raise FormatError(
                f"journal record {message.offset} needs version {record.algorithm} of the "
                f"algorithm, and this release has version {ALGORITHM_VERSION}"
            )
        if record.partitions != self.head.partitions:
            raise FormatError(
                f"journal record {message.offset} was routed among {record.partitions} "
                f"partitions, but `partitions` is {self.head.partitions}"
            )
        return record

    def _new_model(self, name: str) -> Model:
        self._models[name] = Model(name, self._store, self._place.partition, self._outbox)
        return self._models[name]

    def _fail(self, name: str, offset: int, reason: str) -> None:
        listing = self._listing(name)
        if listing is None or listing.halt is None:
            known = listing is not None or not self.head.history_lost
            self._halt(name, Halt(reason, resumable=known), offset)

    def _halt(self, name: str, halt: Halt, offset: int) -> Listing:
        listing = halted(name, self._place.partition, self._listing(name), halt, offset)
        self.listings[name] = listing
        return listing

    def _resume(self, name: str, listing: Listing, offset: int) -> int | None:
        if listing.offset < self._log.bounds(self._place)[0]:
            self._halt(name, Halt(HISTORY_LOST, resumable=False), listing.offset)
            return None
        self.listings[name] = replace(listing, halt=None, resumed_at=offset)
        return listing.offset

    def _replace(self, name: str, record: Record, birth: str) -> Record | None:
        """Start a halted model afresh if the record says so, and give what is left to apply."""
        first = next((i for i, entry in enumerate(record.entries) if _replaces(entry)), None)
        if first is None or record.settings is None:
            return None
        earlier, entry = self._earlier_state(name), record.entries[first]
        seen = earlier.seen.get(record.origin.key, -1) if earlier and record.origin else -1
        if isinstance(entry, Ordered) and entry.offset <= seen:
            return None
        self._new_model(name).start(record.settings, birth, earlier)
        return replace(record, entries=record.entries[first:])

    def _earlier_state(self, name: str) -> ModelState | None:
        if name in self._models:
            return self._models[name].state
        try:
            return Model(name, self._store, self._place.partition, []).stored_state()
        except FormatError:
            return None

    def _is_full(self) -> bool:
        if len(self._committed) + len(self.listings) < limits.MODELS_PER_PARTITION:
            return False
        live = sum(each.view is not None for each in self._committed.values())
        new = sum(name not in self._committed for name in self.listings)
        return live + new >= limits.MODELS_PER_PARTITION

    def _refuse(self, name: str, record: Record, message: Message) -> None:
        cause = (
            f"Journal partition {self._place.partition} holds its limit of "
            f"{limits.MODELS_PER_PARTITION:,} models, so this one was not created."
        )
        time = (message.timestamp or 0) / 1000
        for entry in record.entries:
            if record.origin is not None and isinstance(entry, Observed | Proposed | Ordered):
                offset = int(source_offsets(entry)[0])
                letter = late_letter(name, record.origin, offset, "too_many_models", cause, time)
                self._outbox.append(letter)


def _resumes(record: Record) -> bool:
    return any(isinstance(each, Ordered) and each.action == "resume" for each in record.entries)


def _replaces(entry: Entry) -> bool:
    if isinstance(entry, Ordered):
        return entry.action in ("reset", "delete")
    return isinstance(entry, Imported)
