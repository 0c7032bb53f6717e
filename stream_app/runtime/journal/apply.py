"""One model's journal records applied in memory, ready for a commit. Any thread may do that.

A model that fails is halted alone: it keeps its state as of its last good record, and passes over
later ones, which stay in the journal. `resume` reads them again; `reset`, `delete` and an import
replace the model.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

from msgspec.structs import replace

from stream_app.engine.algorithms import NEWEST_ALGORITHM
from stream_app.engine.errors import InputError
from stream_app.runtime.capacity import Loaded
from stream_app.runtime.journal.gathering import RecordReader
from stream_app.runtime.journal.published import Birth, Contradiction, Published
from stream_app.runtime.journal.transfer import read_export
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.refusals import refuses_all
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Fenced, Log, Message, Outage, Place, Store, TableWrite
from stream_app.wire import journal
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.state import Halt, Listing, ModelState, Output
from stream_app.wire.stored import Damaged, FormatError, holds_only_rows
from stream_app.wire.views import as_halted

log = logging.getLogger(__name__)

HISTORY_LOST = Halt(
    "The journal no longer reaches back to what Redis or a snapshot has of this model, so its "
    "wealth is unknown. Restore Redis from a backup, import an export, or reset the model.",
    resumable=False,
)


class _RecordFailed(Exception):
    """A record broke its model. What changed in memory must be thrown away."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


class MemoryLost(Exception):
    """A model failed while it had unsaved records, so those must be applied again too."""


@dataclass(frozen=True)
class Journal:
    """A journal partition, with the servers that hold it and what follows from it."""

    place: Place
    id: str
    partitions: int
    log: Log
    store: Store
    published: Published

    @cached_property
    def _reader(self) -> RecordReader:
        return RecordReader(self.log, self.place)

    def read(self, message: Message) -> journal.Record:
        what, record = f"journal record {message.offset}", self._reader.read(message)
        if record.algorithm > NEWEST_ALGORITHM:
            raise FormatError(
                f"{what} needs version {record.algorithm} of the algorithm, and this release has "
                f"up to version {NEWEST_ALGORITHM}"
            )
        if record.partitions != self.partitions:
            raise FormatError(
                f"{what} was routed among {record.partitions} partitions, but `partitions` is "
                f"{self.partitions}"
            )
        return record

    def postpone(self, model: ServedModel, listing: Listing, message: Message) -> Listing | None:
        """Give the listing after a record, if the model can take that by counting its rows."""
        if not (model.postponed.room and listing.view and holds_only_rows(message.value or b"")):
            return None
        with suppress(Exception):  # It has changed nothing, and a job will meet the error again.
            if count := model.postponed.add(self.read(message), (message.timestamp or 0) / 1000):
                view = model.postponed.counted(listing.view, count)
                return replace(listing, view=view, offset=message.offset + 1)
        return None

    def halted(self, name: str, listing: Listing | None, halt: Halt, offset: int) -> Listing:
        listing = listing or Listing(None, offset)
        view = as_halted(listing.view, name, self.place.partition, halt.reason)
        return replace(listing, view=view, offset=offset, due=None, halt=halt)


class Update(NamedTuple):
    """What becomes of one model in the next commit."""

    listing: Listing
    position: int | None = None
    """The journal offset from which it goes on, if that moves."""
    writes: Sequence[TableWrite] = ()
    outputs: Sequence[Output] = ()
    loaded: Loaded | None = None
    put_off: bool = False
    """The listing is that of the loaded model, which is not saved yet."""


@dataclass
class Applier:
    _journal: Journal
    _name: str
    _committed: Listing
    _loaded: Loaded | None
    _mendable: bool = False
    """Whether the caller can mend damaged state. If so it gets the error, and nothing halts."""
    _failures: dict[int, str] = field(default_factory=dict)
    """By offset, the records that are known to fail, and why."""
    _unsaved: bool = False
    """Whether the loaded model has applied records that are not stored."""
    _may_wait: bool = False
    """Whether its save may be put off, if the records change nothing but its rows."""

    def run(self, messages: Sequence[Message], enough: Callable[[], bool]) -> Update:
        """Apply the records, or as many as it takes until that has been `enough`."""
        self._outline = self._loaded.model.outline if self._loaded and self._may_wait else None
        while True:
            self._listing = self._committed
            self._last: int | None = None  # the last record that changed the model
            try:
                return self._finish(self._apply(messages, enough) if messages else None)
            except _RecordFailed as failure:
                if self._unsaved:
                    log.warning("Model %r is applied again: %r", self._name, failure.__cause__)
                    raise MemoryLost from None
                if self._mendable and isinstance(failure.__cause__, Damaged):
                    raise failure.__cause__ from None
                self._failures[failure.offset] = explain(failure.__cause__)
                self._loaded = self._outline = None

    def _apply(self, messages: Sequence[Message], enough: Callable[[], bool]) -> int:
        """Give the offset to go on from."""
        for message in messages:
            if message.offset < self._listing.offset:
                continue
            if message.offset in self._failures:
                self._fail(message.offset, self._failures[message.offset])
                continue
            try:
                rewind = self._step(message)
            except (Outage, Fenced):
                raise
            except Exception as error:
                raise _RecordFailed(message.offset) from error
            if rewind is not None:
                return rewind
            if not self._failures and enough():
                break
        return message.offset + 1

    def _finish(self, position: int | None) -> Update:
        listing = self._listing
        if self._loaded is None or (self._last is None and not self._unsaved):
            return Update(listing, position, loaded=None if listing.halt else self._loaded)
        model, outbox = self._loaded
        try:
            put_off = not (outbox or listing.halt) and self._outline == model.outline
            writes, view = [] if put_off else model.take_writes(), model.view()
        except (Outage, Fenced):
            raise
        except Exception as error:
            raise _RecordFailed(self._last or 0) from error
        if listing.halt is None:
            listing = replace(listing, view=view, due=model.due)
        elif view is not None:
            view = as_halted(view, self._name, view.partition, listing.halt.reason)
            listing = replace(listing, view=view)
        outputs = list(outbox)
        outbox.clear()
        loaded = None if listing.halt or model.state.deleted else self._loaded
        listing = replace(listing, nbytes=model.nbytes)
        return Update(listing, position, writes, outputs, loaded, put_off)

    def _step(self, message: Message) -> int | None:
        """Apply one record. Give an offset if the model must read again from there."""
        listing, offset, source = self._listing, message.offset, self._journal
        try:
            record = source.read(message)
        except FormatError as error:
            self._fail(offset, explain(error))
            return None
        birth = Birth.at(source.id, offset).name(source.place.partition)
        if not listing.has_state and record.settings is None:
            return None
        if listing.halt is not None:
            if listing.halt.resumable and offset > listing.resumed_at and _resumes(record):
                self._listing = replace(listing, halt=None, resumed_at=offset)
                return listing.offset
            replacing = self._replace(record, offset)
            if replacing is None:
                return None
            record = replacing
        elif not listing.has_state:
            model, settings = self._new_model(), record.settings or ModelSettings()
            model.start(settings, birth, None)
            # Refused rows create no model. Like a deleted one, it only remembers their offsets.
            model.state.deleted = refuses_all(record, settings.selector)
        elif self._loaded is None:
            self._new_model().load()
        assert self._loaded is not None
        model, outbox = self._loaded
        before = len(outbox)
        reader = partial(read_export, source.log, source.place, offset, self._name)
        model.apply(record, (message.timestamp or 0) / 1000, birth, reader)
        for output in outbox[before:]:
            source.published.check(output)
        self._listing = replace(listing, offset=offset + 1, halt=None, has_state=True)
        self._last = offset
        return None

    def _new_model(self) -> ServedModel:
        source = self._journal
        outbox = self._loaded.outbox if self._loaded else Outbox(source.published.standing)
        model = ServedModel(self._name, source.store, source.place.partition, outbox)
        self._loaded = Loaded(model, outbox)
        return model

    def _fail(self, offset: int, reason: str) -> None:
        if self._listing.halt is None:
            halt = Halt(reason, resumable=True)
            self._listing = self._journal.halted(self._name, self._listing, halt, offset)

    def _replace(self, record: journal.Record, offset: int) -> journal.Record | None:
        """Start a halted model afresh if the record says so, and give what is left to apply."""
        # State that could still be resumed gives way only to an order sent in view of the halt.
        listing, source = self._listing, self._journal
        sound = listing.halt is not None and listing.halt.resumable
        first = next((i for i, e in enumerate(record.entries) if _replaces(e, sound)), None)
        if first is None or record.settings is None or (sound and offset == listing.offset):
            return None
        earlier, entry = self._earlier_state(), record.entries[first]
        seen = earlier.seen.get(record.origin.key, -1) if earlier and record.origin else -1
        if isinstance(entry, journal.Order) and entry.offset <= seen:
            return None
        settings = record.settings
        if earlier is not None and not earlier.deleted:
            settings = ModelSettings(earlier.selector.settings, earlier.service)
        elif earlier is None and listing.view is not None:
            with suppress(InputError):  # They may be a newer release's.
                settings = settings.updated(listing.view.settings)
        model, birth = self._new_model(), Birth.at(source.id, offset)
        model.start(settings, birth.name(source.place.partition), earlier)
        outputs, before = model.state.outputs, source.published.sequence_before
        outputs.decisions = before("decisions", self._name, birth, outputs.decisions)
        outputs.retrains = before("retrain", self._name, birth, outputs.retrains)
        return replace(record, entries=record.entries[first:])

    def _earlier_state(self) -> ModelState | None:
        if self._loaded is not None:
            return self._loaded.model.state
        store, number = self._journal.store, self._journal.place.partition
        try:
            return ServedModel(self._name, store, number, Outbox()).stored_state()
        except FormatError:
            return None


def _resumes(record: journal.Record) -> bool:
    return any(
        isinstance(each, journal.Order) and each.action == "resume" for each in record.entries
    )


def _replaces(entry: journal.Entry, sound: bool) -> bool:
    if isinstance(entry, journal.Order):
        return entry.action in ("reset", "delete")
    return isinstance(entry, journal.Imported) and (entry.replace or not sound)


def explain(error: BaseException | None) -> str:
    if isinstance(error, FormatError | Contradiction):
        return f"{error}."
    log.error("A model failed", exc_info=error)
    return f"The model failed with {type(error).__name__}; the worker's log has the details."
