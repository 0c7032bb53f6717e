"""Intake: check each message, pack runs of rows into blocks, and append them to the journal.

Every message becomes events, a dead letter, or a skip that is counted by its reason.

It keeps no state. A batch ends once it has cost `_BATCH_BYTES`, which bounds both its memory and
its time. The steps for each batch, which docs/reliability.md continues:

1. Append the journal records and the dead letters.
2. Wait until Kafka has confirmed them all.
3. Only then let the source offset advance.

After a failure the same events are journalled again, in blocks that may be cut differently. Each
keeps its source offset, by which its model drops the repeats.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import zip_longest
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np

from stream_app.engine.algorithms import NEWEST_ALGORITHM
from stream_app.engine.data.families import FAMILIES
from stream_app.engine.data.rows import Rows
from stream_app.engine.errors import InputError, quoted
from stream_app.runtime import ports
from stream_app.runtime.dead_letters import Unreadable, gap_letter, refusal
from stream_app.settings import Settings
from stream_app.wire import arrow, limits, parse, stored
from stream_app.wire.envelopes import Skip
from stream_app.wire.formats import MissingExtra, RegistryReader
from stream_app.wire.journal import (
    Entry,
    InPieces,
    Observed,
    Order,
    Origin,
    Proposed,
    Record,
    partition_of,
)
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.observations import Row, to_block
from stream_app.wire.packing import pack_integers, pack_rows
from stream_app.wire.pieces import piece_records
from stream_app.wire.sources import TopicReader

log = logging.getLogger(__name__)

_Event: TypeAlias = Row | Rows | Proposed | Order

# A run of rows ends before it has this many cells, blanks included, or this many source bytes.
_RUN_CELLS = 250_000
_RUN_BYTES = 2 * limits.MIB
# A message costs its own bytes, and those that it has once unpacked.
_BATCH_BYTES = 8 * limits.MIB
# What is charged for a message that may have expanded before it was refused.
_REFUSAL_BYTES = _BATCH_BYTES // 4


class Taken(NamedTuple):
    messages: int
    """How many were taken, from the first on."""
    written: list[ports.Written]


class _Fault(NamedTuple):
    error: InputError
    model: str | None


class Intake:
    def __init__(
        self,
        settings: Settings,
        log: ports.Log,
        meter: ports.Meter,
        new_seed: Callable[[], str],
        registry: RegistryReader | None,
    ) -> None:
        self._settings, self._topics = settings, settings.own_topics
        self._log, self._meter, self._new_seed = log, meter, new_seed
        self._for_new_model = lru_cache(maxsize=None)(settings.for_new_model)
        self._readers = {
            topic: TopicReader([each for each in settings.topics if each.topic == topic], registry)
            for topic in dict.fromkeys(each.topic for each in settings.topics)
        }

    @property
    def topics(self) -> list[str]:
        own = self._topics
        return [own.observations, own.candidates, own.control, *self._readers]

    def take(
        self, origin: Origin, messages: Sequence[ports.Message], meanwhile: Callable[[], None]
    ) -> Taken:
        """Take at least one message, and return once those are in the journal or the dead letters.

        See `Log.write` for `meanwhile`, and for the records that are given back.
        """
        packers: dict[str, _Packer] = {}
        refused: list[tuple[ports.Message, InputError, str | None]] = []
        skips: list[Skip] = []
        taken = cost = 0
        for message in messages:
            if cost >= _BATCH_BYTES:
                break
            taken += 1
            cost += len(message.value or b"")
            errors: list[_Fault] = []
            try:
                for model, event in self._parse(origin, message, errors, skips):
                    packer = packers.get(model) or packers.setdefault(model, self._packer(model))
                    cost += packer.add(event, message)
            except InputError as error:
                errors.append(_Fault(error, self._model_of(origin, message)))
            except MissingExtra as error:
                raise ports.Outage("extra", str(error)) from None
            except (ports.Outage, MemoryError):
                raise
            except Exception as error:
                # Stopping would only meet the same message again, and hold up all behind it.
                log.exception("Could not read %s", origin.position(message.offset))
                cause = f"reading it failed: {type(error).__name__}"
                errors.append(_Fault(InputError(cause, "internal"), None))
            if errors:
                whole = InputError("; ".join(str(e.error) for e in errors), errors[0].error.code)
                refused.append((message, whole, _only([each.model for each in errors])))
                if whole.code == "too_large" or arrow.is_arrow(message.value or b""):
                    cost += _REFUSAL_BYTES

        records = [list(self._records(model, origin, p)) for model, p in packers.items()]
        letters = [refusal(origin, message, e.code, str(e), model) for message, e, model in refused]
        # A model's next record is sent only once its last is confirmed, so none can overtake.
        written: list[ports.Written] = []
        for wave in zip_longest(*records, fillvalue=()):
            written += self._log.write([each for some in wave for each in some], meanwhile)
        if letters:
            self._report(origin, letters)
        for _, whole, _ in refused:
            self._meter.dead_letter(whole.code)
        for reason in skips:
            self._meter.skipped(reason)
        return Taken(taken, written)

    def report_gap(self, origin: Origin, start: int, end: int) -> None:
        log.error("%s lost offsets %d to %d before they were read", origin.key, start, end - 1)
        self._report(origin, [gap_letter(origin, start, end)])
        self._meter.dead_letter("expired")

    def _parse(
        self, origin: Origin, message: ports.Message, errors: list[_Fault], skips: list[Skip]
    ) -> Sequence[tuple[str, _Event]]:
        if isinstance(message, Unreadable):
            raise message.error
        value, topics = message.value or b"", self._topics
        if origin.topic == topics.observations:
            model, event = parse.parse_observation(value)
            if isinstance(event, Rows) and not len(event):
                skips.append("empty_block")
                return ()
            return ((model, event),)
        if origin.topic == topics.candidates:
            return (parse.parse_candidate(value, origin, message.offset),)
        if origin.topic == topics.control:
            return (parse.parse_control(value, origin, message.offset),)
        reader = self._readers[origin.topic]
        if isinstance(contents := reader.read(message.value), str):
            skips.append(contents)
            return ()
        rows = []
        for mapping in reader.mappings:
            try:
                rows.append((mapping.model, reader.row(mapping, contents, message.key)))
            except InputError as error:
                cause = f"for model {quoted(mapping.model)}: {error}"
                errors.append(_Fault(InputError(cause, error.code), mapping.model))
        return rows

    def _model_of(self, origin: Origin, message: ports.Message) -> str | None:
        if origin.topic in self._readers:
            return _only([each.model for each in self._readers[origin.topic].mappings])
        return parse.named_model(message.value or b"")

    def _settings_of(self, model: str) -> ModelSettings:
        """Give what the model would be created with. Its own may have changed since."""
        return self._for_new_model(model if model in self._settings.models else None)

    def _packer(self, model: str) -> "_Packer":
        return _Packer(bool(FAMILIES[self._settings_of(model).selector.family].most_classes))

    def _records(
        self, model: str, origin: Origin, packer: "_Packer"
    ) -> Iterator[Sequence[ports.Outgoing]]:
        """Give each record alone, but the pieces of a large one together, before it."""
        count, key = self._settings.partitions, model.encode()
        place = ports.Place(self._topics.journal, partition_of(model, count))
        record = partial(Record, model, NEWEST_ALGORITHM, count)
        for entries in packer.finish():
            seed = self._new_seed()
            value = stored.dump(record(origin, self._settings_of(model), entries, seed=seed))
            if len(value) > (room := ports.room_for(self._log, place.topic, len(value))):
                entry = InPieces(self._new_seed(), self._log.bounds(place)[1], len(value))
                pieces = piece_records(model, count, entry.id, value, room)
                yield [ports.Outgoing(place, key, piece) for piece in pieces]
                value = stored.dump(record(entries=[entry]))
            yield [ports.Outgoing(place, key, value)]

    def _report(self, origin: Origin, letters: list[bytes]) -> None:
        place = ports.Place(self._topics.dead_letters, origin.partition % self._settings.partitions)
        parts = partial(ports.event_messages, self._log, place, origin.topic.encode())
        self._log.append([message for letter in letters for message in parts(letter)])


def _only(models: Sequence[str | None]) -> str | None:
    return models[0] if len(set(models)) == 1 else None


class _Packer:
    """Gathers one model's events, in order, into the entries of records of bounded size."""

    def __init__(self, expects_classes: bool) -> None:
        self._expects_classes = expects_classes
        self._records: list[list[Entry]] = [[]]
        self._record_bytes = 0
        self._run: list[tuple[Row, ports.Message]] = []
        self._names: dict[str, object] = {}
        self._run_bytes = 0

    def add(self, event: _Event, message: ports.Message) -> int:
        """Give the bytes that the event adds to the records."""
        if isinstance(event, Row):
            if (
                self._run_bytes > _RUN_BYTES
                or len(self._run) * max(len(self._names), len(event.cells), 4) > _RUN_CELLS
                or len(self._names) > limits.COLUMNS
            ):
                self._end_run()
            cells = len(self._run) * len(self._names)
            self._run.append((event, message))
            self._names.update(event.cells)
            self._run_bytes += len(message.value or b"")
            return 8 * (len(self._run) * len(self._names) - cells)
        self._end_run()
        if not isinstance(event, Rows):
            return self._append(event, checked=True)
        return self._append(self._observed(event, [message]), checked=True)

    def finish(self) -> list[list[Entry]]:
        self._end_run()
        return [entries for entries in self._records if entries]

    def _end_run(self) -> None:
        if self._run:
            rows, messages = zip(*self._run, strict=True)
            self._append(self._observed(to_block(rows, self._names), messages), checked=False)
            self._run, self._names, self._run_bytes = [], {}, 0

    def _observed(self, rows: Rows, messages: Sequence[ports.Message]) -> Observed:
        """Pack rows that came in one message, or in one message each."""
        offsets = np.broadcast_to([message.offset for message in messages], len(rows))
        sent = np.array([message.timestamp for message in messages], dtype=np.float64) / 1000
        rows = replace(rows, sent=np.broadcast_to(sent, len(rows)))
        originals = {}
        if rows.y.dtype == object and not self._expects_classes:
            named = set(offsets[[isinstance(label, str) for label in rows.y.tolist()]].tolist())
            originals = {
                each.offset: each.value or b"" for each in messages if each.offset in named
            }
        return Observed(pack_integers(offsets), pack_rows(rows), originals)

    def _append(self, entry: Entry, *, checked: bool) -> int:
        size = _size(entry)
        if checked:
            limits.check_count(size, limits.RECORD_BYTES - limits.MIB, "bytes, once unpacked,")
        if self._record_bytes + size > limits.EVENT_BYTES:
            self._records.append([])
            self._record_bytes = 0
        self._records[-1].append(entry)
        self._record_bytes += size
        return size


def _size(entry: Entry) -> int:
    """Give an entry's size in the journal, without copying a backfill's numbers to learn it."""
    if isinstance(entry, Proposed) and entry.values is not None:
        rest = msgspec.structs.replace(entry, values=None), entry.values.text
        return len(stored.dump(rest)) + len(entry.values.numbers)
    return len(stored.dump(entry))
