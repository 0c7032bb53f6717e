"""Intake: check each message, pack runs of rows into blocks, and append them to the journal.

Every message becomes events, a dead letter, or a skip that is counted by its reason.

A batch ends once it has cost `_BATCH_BYTES`, which bounds both its memory and its time. Rows that
trickle may be held for a later batch, and any other event of their model takes them along. The
steps for each batch, which docs/reliability.md continues:

1. Append the journal records and the dead letters.
2. Wait until Kafka has confirmed them all.
3. Only then let the source offset advance.

After a failure the same events are journalled again, in blocks that may be cut differently. Each
keeps its source offset, by which its model drops the repeats.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import starmap, zip_longest
from typing import NamedTuple

from stream_app.engine.algorithms import NEWEST_ALGORITHM
from stream_app.engine.data.families import FAMILIES
from stream_app.engine.data.rows import Rows
from stream_app.engine.errors import InputError, quoted
from stream_app.runtime import ports
from stream_app.runtime.dead_letters import Unreadable, gap_letter, refusal
from stream_app.runtime.packer import Event, Packer, Sourced
from stream_app.runtime.trickle import HeldRows
from stream_app.settings import Settings
from stream_app.wire import arrow, limits, parse, stored
from stream_app.wire.envelopes import Skip
from stream_app.wire.formats import MissingExtra, RegistryReader
from stream_app.wire.journal import InPieces, Origin, Record, partition_of
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.observations import Row, to_singles
from stream_app.wire.pieces import piece_records
from stream_app.wire.sources import TopicReader

log = logging.getLogger(__name__)

# A message costs its own bytes, and those that it has once unpacked.
_BATCH_BYTES = 8 * limits.MIB
# What is charged for a message that may have expanded before it was refused.
_REFUSAL_BYTES = _BATCH_BYTES // 4
# A block of no more rows and cells than these is held like single rows.
_FEW_ROWS, _FEW_CELLS = 16, 2000
_HELD_CELL_BYTES = 30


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
        self.held = HeldRows()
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
        self,
        origin: Origin,
        messages: Sequence[ports.Message],
        meanwhile: Callable[[], None],
        hold_since: float | None = None,
    ) -> Taken:
        """Take at least one message, and return once those are journalled, refused or held.

        Rows are held only with `hold_since`, the time from which they count as waiting. After an
        error none of these is held. See `Log.write` for `meanwhile`, and for what is given back.
        """
        packers: dict[str, Packer] = {}
        kept: dict[str, list[Sourced]] = defaultdict(list)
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
                    if model not in packers:
                        if hold_since is not None and (rows := _as_singles(event)):
                            for row in rows:
                                kept[model].append((row, message, origin))
                                cost += _HELD_CELL_BYTES * len(row.cells)
                            continue
                        earlier = *self.held.rows(model), *kept.pop(model, ())
                        cost += self._begin(packers, model, origin, earlier)
                    cost += packers[model].add(event, message, origin)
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

        letters = [refusal(origin, message, e.code, str(e), model) for message, e, model in refused]
        written = self._write(packers, meanwhile)
        if letters:
            self._report(origin, letters)
        self.held.add(origin, kept, hold_since or 0)
        for _, whole, _ in refused:
            self._meter.dead_letter(whole.code)
        for reason in skips:
            self._meter.skipped(reason)
        return Taken(taken, written)

    def release(self, models: Iterable[str], meanwhile: Callable[[], None]) -> list[ports.Written]:
        """Journal the held rows of these models, or of as many as make a batch."""
        packers: dict[str, Packer] = {}
        cost = 0
        for model in models:
            rows = self.held.rows(model)
            if (cost := cost + self._begin(packers, model, rows[0][2], rows)) >= _BATCH_BYTES:
                break
        return self._write(packers, meanwhile)

    def report_gap(self, origin: Origin, start: int, end: int) -> None:
        log.error("%s lost offsets %d to %d before they were read", origin.key, start, end - 1)
        self._report(origin, [gap_letter(origin, start, end)])
        self._meter.dead_letter("expired")

    def _parse(
        self, origin: Origin, message: ports.Message, errors: list[_Fault], skips: list[Skip]
    ) -> Sequence[tuple[str, Event]]:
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

    def _begin(
        self, packers: dict[str, Packer], model: str, origin: Origin, rows: Sequence[Sourced]
    ) -> int:
        """Add a packer that has these rows, and give their cost."""
        family = FAMILIES[self._settings_of(model).selector.family]
        packers[model] = packer = Packer(origin, bool(family.most_classes), bool(rows))
        return sum(starmap(packer.add, rows))

    def _write(
        self, packers: Mapping[str, Packer], meanwhile: Callable[[], None]
    ) -> list[ports.Written]:
        records = [list(self._records(model, packer)) for model, packer in packers.items()]
        # A model's next record is sent only once its last is confirmed, so none can overtake.
        written: list[ports.Written] = []
        for wave in zip_longest(*records, fillvalue=()):
            written += self._log.write([each for some in wave for each in some], meanwhile)
        self.held.remove(packers)
        return written

    def _records(self, model: str, packer: Packer) -> Iterator[Sequence[ports.Outgoing]]:
        """Give each record alone, but the pieces of a large one together, before it."""
        count, key = self._settings.partitions, model.encode()
        place = ports.Place(self._topics.journal, partition_of(model, count))
        record = partial(Record, model, NEWEST_ALGORITHM, count)
        for entries in packer.finish():
            settings, seed = self._settings_of(model), self._new_seed()
            value = stored.dump(record(packer.origin, settings, entries, seed=seed))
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


def _as_singles(event: Event) -> Sequence[Row]:
    if isinstance(event, Row):
        return (event,)
    if not isinstance(event, Rows) or len(event) > _FEW_ROWS:
        return ()
    return to_singles(event) if len(event) * len(event.features) <= _FEW_CELLS else ()


def _only(models: Sequence[str | None]) -> str | None:
    return models[0] if len(set(models)) == 1 else None
