"""Replay a journal partition in memory, and compare the outcome with what was published."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.capacity import Capacity, InlineJobs
from stream_app.runtime.journal.apply import Journal
from stream_app.runtime.journal.attempts import Attempts
from stream_app.runtime.journal.published import (
    Birth,
    Brief,
    Number,
    Published,
    numbered_places,
    to_event,
)
from stream_app.runtime.journal.scheduler import Scheduler
from stream_app.runtime.journal.unsaved import UnsavedModels
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Log, Message, Place, topic_id
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.settings import Settings
from stream_app.wire import stored
from stream_app.wire.limits import MIB
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.state import Export, Head, Listing, ModelState, Output, OutputKind

_BATCH_RECORDS = 50
_NOUNS = {"decisions": "decision", "retrain": "retrain event"}


class Replay:
    """A partition's models, rebuilt from the journal with no Redis and no output."""

    def __init__(self, log: Log, settings: Settings, partition: int) -> None:
        self._log, self._place = log, Place(settings.own_topics.journal, partition)
        first, self._end = log.bounds(self._place)
        self.head = Head(topic_id(log, self._place.topic), settings.partitions, first)
        self.store = MemoryStore()
        self._lease = self.store.claim(partition, "replay")
        self.listings: dict[str, Listing] = {}
        self._capacity = Capacity(InlineJobs(), settings.memory_mib * MIB)

    def start_from(self, export: Export) -> None:
        if export.journal_id != self.head.journal_id:
            raise InputError("the export is of a halted model, or was taken from another journal")
        if export.offset < self.head.offset:
            raise InputError("the journal no longer reaches back to the export; use a later one")
        state = stored.load(export.state, ModelState, "the exported state", export.model)
        model = ServedModel(export.model, self.store, self._place.partition, Outbox())
        # As its own successor, it keeps its name for this life and its numbers.
        model.start(ModelSettings(), state.outputs.birth, state)
        model.restore(export, state.outputs.birth)
        self._lease = self.store.commit(self._lease, model.take_writes())
        self.head.offset = export.offset
        self.listings[export.model] = Listing(None, export.offset, has_state=True)

    def run(self, model: str | None = None, published: Published | None = None) -> Iterator[Output]:
        """Apply the records of one model, or of all, and give their output, as `published`."""
        head, place, store = self.head, self._place, self.store
        unchecked = _Unchecked(self._log, published)
        journal = Journal(place, head.journal_id, head.partitions, self._log, store, unchecked)
        attempts = Attempts(store, place.partition, "replay", {})
        scheduler = Scheduler(
            journal, head, self.listings, self._capacity, attempts, UnsavedModels(0, {})
        )
        messages = self._log.read(place, head.offset, self._end)
        wanted = (m for m in messages if model is None or m.key == model.encode())
        waiting: list[Message] = []
        while waiting := waiting or list(islice(wanted, _BATCH_RECORDS)):
            scheduler.receive(waiting, waiting[-1].offset + 1)
            waiting = [each for each in waiting if each.offset >= scheduler.offset]
            while scheduler.busy:
                scheduler.work()
                if taken := scheduler.take():
                    self.head, batch = taken
                    self._lease = store.commit(self._lease, batch.writes)
                    scheduler.committed(batch)
                    yield from batch.outputs


class _Unchecked(Published):
    """Published events stand in for the replay's, but one that differs halts nothing."""

    def __init__(self, log: Log, published: Published | None) -> None:
        super().__init__(log, {})
        self._published = published

    def standing(self, output: Output) -> Output:
        return output if self._published is None else self._published.standing(output)


@dataclass
class Finding:
    """What the audit says of one model."""

    model: str
    confirmed: int = 0
    """Published events whose facts the replay gave again."""
    unchecked: int = 0
    """Published events that follow from records which the journal no longer holds."""
    refuted: list[str] = field(default_factory=list)


def audit_partition(
    log: Log, settings: Settings, partition: int, model: str | None, since: Export | None
) -> list[Finding]:
    """Judge the published events of one model, or of all. `since` is that model's export."""
    # The output is read first, so that the journal covers all of it while workers run.
    places = numbered_places(settings, partition)
    output = Published(log, places)
    output.recall({})
    whole = {kind: log.bounds(place)[0] == 0 for kind, place in places.items()}
    published: dict[str, dict[Number, set[Brief]]] = {}
    for event in (*output.events.values(), *output.clashing):
        if model in (None, event.number.model):
            published.setdefault(event.number.model, {}).setdefault(event.number, set()).add(event)

    replay = Replay(log, settings, partition)
    start = Birth.at(replay.head.journal_id, replay.head.offset)
    exported: dict[OutputKind, int] = {}
    if since is not None:
        replay.start_from(since)
        outputs = stored.load(since.state, ModelState, "the exported state", since.model).outputs
        exported = {"decisions": outputs.decisions, "retrain": outputs.retrains}
    replayed = {e.number: e for e in map(to_event, replay.run(model, output)) if e is not None}

    findings = []
    for name, numbers in published.items():
        if since is not None:
            later = {n: each for n, each in numbers.items() if n.sequence > exported[n.kind]}
        else:
            later = numbers if _began_within(numbers, replayed, start) else {}
        finding = Finding(name, unchecked=len(numbers) - len(later))
        _compare(finding, later, replayed)
        finding.refuted += _inconsistencies(numbers, whole)
        findings.append(finding)
    if model is not None and not findings and model not in replay.listings:
        raise InputError(f"neither the journal nor the output knows a model {quoted(model)}")
    return findings


def _began_within(
    numbers: Mapping[Number, set[Brief]], replayed: Mapping[Number, Brief], start: Birth
) -> bool:
    """Say whether the journal, which starts at `start`, holds the model's first record."""
    births = {event.birth for events in numbers.values() for event in events}
    if any(birth.journal != start.journal or birth.offset < start.offset for birth in births):
        return False
    # Otherwise it may be a later life, whose numbers go on from one that is gone.
    first = Number("decisions", next(iter(numbers)).model, 1)
    return start.offset == 0 or (first in numbers and first in replayed)


def _compare(
    finding: Finding, numbers: Mapping[Number, set[Brief]], replayed: Mapping[Number, Brief]
) -> None:
    for number, events in sorted(numbers.items()):
        if number not in replayed:
            finding.refuted.append(f"{_describe(number)} does not follow from the journal")
        elif replayed[number] not in events:
            finding.refuted.append(f"{_describe(number)} differs from the journal's")
        elif len(events) == 1:
            finding.confirmed += 1


def _inconsistencies(
    numbers: Mapping[Number, set[Brief]], whole: Mapping[OutputKind, bool]
) -> Iterator[str]:
    """Find what is wrong whatever the journal says. A topic's start may have expired."""
    last = {kind: 0 for kind, kept in whole.items() if kept}
    for number, events in sorted(numbers.items()):
        if len(events) > 1:
            yield f"{_describe(number)} was published with {len(events)} contents"
        # A resend can be older than all else that the topic still holds.
        if whole[number.kind] and number.sequence != last[number.kind] + 1:
            yield f"{_describe(number._replace(sequence=last[number.kind] + 1))} is missing"
        last[number.kind] = number.sequence


def _describe(number: Number) -> str:
    return f"{_NOUNS[number.kind]} {number.sequence}"
