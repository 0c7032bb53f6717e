"""Journal records applied to a partition's models in memory, ready for one commit.

A model that fails is halted alone: it keeps its state as of its last good record, and passes over
later ones, which stay in the journal. `resume` reads them again; `reset`, `delete` and an import
replace the model.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from stream_app.engine.algorithms import NEWEST_ALGORITHM
from stream_app.runtime.dead_letters import late_letter
from stream_app.runtime.journal.published import Birth, Contradiction, Published
from stream_app.runtime.journal.transfer import read_export
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.refusals import refuses_all
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Fenced, Log, Message, Outage, Place, Store, TableWrite
from stream_app.wire import journal, limits, stored
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.state import Halt, Head, Listing, ModelState
from stream_app.wire.stored import FormatError
from stream_app.wire.views import as_halted

log = logging.getLogger(__name__)

HISTORY_LOST = (
    "Redis lacks state that the journal no longer reaches back to, so this model's wealth is "
    "unknown. Restore Redis from a backup, import an export, or reset the model."
)


class _RecordFailed(Exception):
    """A record broke its model. What the batch changed in memory must be thrown away."""

    def __init__(self, model: str, offset: int) -> None:
        self.model, self.offset = model, offset


def halted(name: str, partition: int, listing: Listing | None, halt: Halt, offset: int) -> Listing:
    listing = listing or Listing(None, offset)
    view = as_halted(listing.view, name, partition, halt.reason)
    return replace(listing, view=view, offset=offset, due=None, halt=halt)


@dataclass
class Applier:
    """Applies one batch. `run` moves `head`, changes the models in place, and fills `listings`."""

    _place: Place
    _log: Log
    _store: Store
    head: Head
    _committed: Mapping[str, Listing]
    _models: dict[str, ServedModel]
    _outbox: Outbox
    _published: Published

    def run(
        self, messages: Sequence[Message], end: int, check_lease: Callable[[], None]
    ) -> list[TableWrite]:
        """Apply the records before the offset `end`, and give the models' writes."""
        start, failures = self.head, dict[int, str]()
        while True:
            self.head, self.listings = replace(start), dict[str, Listing]()
            self._touched: dict[str, int] = {}  # each changed model's last record
            try:
                self._apply(messages, end, failures)
                return self._writes()
            except _RecordFailed as failure:
                # What looks like damage may only be another owner's newer writes.
                check_lease()
                failures[failure.offset] = _explain(failure.__cause__)
                for name in (*self._touched, failure.model):
                    self._models.pop(name, None)
                self._outbox.clear()

    def _apply(self, messages: Sequence[Message], end: int, failures: Mapping[int, str]) -> None:
        """Apply records. Those known to fail halt their model instead."""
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
            except (Outage, Fenced):
                raise
            except Exception as error:
                raise _RecordFailed(name, message.offset) from error
            if rewind is not None:
                self.head.offset = rewind
                return

    def _writes(self) -> list[TableWrite]:
        writes = []
        for name, offset in self._touched.items():
            model, listing = self._models[name], self.listings[name]
            try:
                writes += model.take_writes()
                view = model.view()
            except (Outage, Fenced):
                raise
            except Exception as error:
                raise _RecordFailed(name, offset) from error
            if listing.halt is None:
                self.listings[name] = replace(listing, view=view, due=model.due)
            elif view is not None:
                view = as_halted(view, name, view.partition, listing.halt.reason)
                self.listings[name] = replace(listing, view=view)
        self.head.models += sum(name not in self._committed for name in self.listings)
        return writes

    def _listing(self, name: str) -> Listing | None:
        return self.listings.get(name) or self._committed.get(name)

    def _step(self, name: str, message: Message) -> int | None:
        """Apply one record. Give an offset if the partition must read again from there."""
        listing, offset = self._listing(name), message.offset
        try:
            record = self._read(message)
        except FormatError as error:
            self._fail(name, offset, _explain(error))
            return None
        birth = Birth.at(self.head.journal_id, offset).name(self._place.partition)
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
            replacing = self._replace(name, listing, record, offset)
            if replacing is None:
                return None
            record = replacing
        elif stateless:
            if listing is None and self._is_full():
                self._refuse(name, record)
                return None
            model, settings = self._new_model(name), record.settings or ModelSettings()
            model.start(settings, birth, None)
            # Refused rows create no model. Like a deleted one, it only remembers their offsets.
            model.state.deleted = refuses_all(record, settings.selector)
        elif name not in self._models:
            self._new_model(name).load()
        before = len(self._outbox)
        reader = partial(read_export, self._log, self._place, offset, name)
        self._models[name].apply(record, (message.timestamp or 0) / 1000, birth, reader)
        for output in self._outbox[before:]:
            self._published.check(output)
        listing = listing or Listing(None, 0)
        self.listings[name] = replace(listing, offset=offset + 1, halt=None, has_state=True)
        self._touched[name] = offset
        return None

    def _read(self, message: Message) -> journal.Record:
        record = stored.load(
            message.value or b"", journal.Record, f"journal record {message.offset}"
        )
        if record.algorithm > NEWEST_ALGORITHM:
            raise FormatError(
                f"journal record {message.offset} needs version {record.algorithm} of the "
                f"algorithm, and this release has up to version {NEWEST_ALGORITHM}"
            )
        if record.partitions != self.head.partitions:
            raise FormatError(
                f"journal record {message.offset} was routed among {record.partitions} "
                f"partitions, but `partitions` is {self.head.partitions}"
            )
        return record

    def _new_model(self, name: str) -> ServedModel:
        self._models[name] = ServedModel(name, self._store, self._place.partition, self._outbox)
        return self._models[name]

    def _fail(self, name: str, offset: int, reason: str) -> None:
        listing = self._listing(name)
        if not name:
            log.warning(
                "Journal offset %d, which is for no model, is passed over: %s", offset, reason
            )
        elif listing is None or listing.halt is None:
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

    def _replace(
        self, name: str, listing: Listing, record: journal.Record, offset: int
    ) -> journal.Record | None:
        """Start a halted model afresh if the record says so, and give what is left to apply."""
        # State that could still be resumed gives way only to an order sent in view of the halt.
        sound = listing.halt is not None and listing.halt.resumable
        first = next((i for i, e in enumerate(record.entries) if _replaces(e, sound)), None)
        if first is None or record.settings is None or (sound and offset == listing.offset):
            return None
        earlier, entry = self._earlier_state(name), record.entries[first]
        seen = earlier.seen.get(record.origin.key, -1) if earlier and record.origin else -1
        if isinstance(entry, journal.Order) and entry.offset <= seen:
            return None
        model, birth = self._new_model(name), Birth.at(self.head.journal_id, offset)
        model.start(record.settings, birth.name(self._place.partition), earlier)
        outputs, before = model.state.outputs, self._published.sequence_before
        outputs.decisions = before("decisions", name, birth, outputs.decisions)
        outputs.retrains = before("retrain", name, birth, outputs.retrains)
        return replace(record, entries=record.entries[first:])

    def _earlier_state(self, name: str) -> ModelState | None:
        if name in self._models:
            return self._models[name].state
        try:
            return ServedModel(name, self._store, self._place.partition, Outbox()).stored_state()
        except FormatError:
            return None

    def _is_full(self) -> bool:
        if len(self._committed) + len(self.listings) < limits.MODELS_PER_PARTITION:
            return False
        live = sum(each.view is not None for each in self._committed.values())
        new = sum(name not in self._committed for name in self.listings)
        return live + new >= limits.MODELS_PER_PARTITION

    def _refuse(self, name: str, record: journal.Record) -> None:
        cause = (
            f"Journal partition {self._place.partition} holds its limit of "
            f"{limits.MODELS_PER_PARTITION:,} models, so this one was not created."
        )
        for entry in record.entries:
            if record.origin is not None and isinstance(
                entry, journal.Observed | journal.Proposed | journal.Order
            ):
                offset = int(journal.source_offsets(entry)[0])
                # It has no time, since a repeat of the event is journalled at another.
                letter = late_letter(name, record.origin, offset, "too_many_models", cause, 0)
                self._outbox.append(letter)


def _resumes(record: journal.Record) -> bool:
    return any(
        isinstance(each, journal.Order) and each.action == "resume" for each in record.entries
    )


def _replaces(entry: journal.Entry, sound: bool) -> bool:
    if isinstance(entry, journal.Order):
        return entry.action in ("reset", "delete")
    return isinstance(entry, journal.Imported) and (entry.replace or not sound)


def _explain(error: BaseException | None) -> str:
    if isinstance(error, FormatError | Contradiction):
        return f"{error}."
    log.error("A model failed", exc_info=error)
    return f"The model failed with {type(error).__name__}; the worker's log has the details."
