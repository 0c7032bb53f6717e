"""One journal partition in its owner's hands: claim, apply, commit, publish.

The steps for each batch, which docs/reliability.md follows through every failure:

4. Apply the records to the models in memory.
5. Commit state, journal offsets and outbox together, if the lease still holds.
6. Publish the outbox.
7. Delete the outbox, in the next commit.

After any error the caller closes this object and claims the partition again.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from msgspec.structs import replace

from stream_app.engine.algorithms import NEWEST_ALGORITHM
from stream_app.runtime.capacity import Capacity
from stream_app.runtime.dead_letters import reason_of
from stream_app.runtime.journal.apply import Journal
from stream_app.runtime.journal.attempts import Attempts
from stream_app.runtime.journal.mending import Mender
from stream_app.runtime.journal.opening import Found, plan_opening
from stream_app.runtime.journal.published import Published, numbered_places
from stream_app.runtime.journal.rounds import Rounds
from stream_app.runtime.journal.scheduler import Scheduler
from stream_app.runtime.journal.unsaved import UnsavedModels
from stream_app.runtime.ports import (
    Fenced,
    Log,
    Message,
    Meter,
    Outgoing,
    Place,
    Store,
    TableWrite,
    event_messages,
    topic_id,
)
from stream_app.runtime.snapshots.topic import SnapshotTopic
from stream_app.runtime.storage import tables
from stream_app.settings import Settings
from stream_app.wire import stored
from stream_app.wire.journal import Record
from stream_app.wire.state import Listing, Output, OutputKind
from stream_app.wire.stored import Damaged
from stream_app.wire.views import ModelView

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_OWN_TABLES = (tables.HEAD, tables.LISTINGS, tables.OUTBOX, tables.UNSAVED, tables.ATTEMPTS)


@dataclass
class Owner:
    """What a worker brings to each of its partitions."""

    settings: Settings
    log: Log
    store: Store
    meter: Meter
    capacity: Capacity
    new_token: Callable[[], str]
    name: str
    mends: Counter[tuple[str, int]] = field(default_factory=Counter)
    """How often it has mended each model, at each offset."""


class Partition:
    def __init__(self, number: int, owner: Owner, now: float) -> None:
        """Claim the partition, and publish what its last owner committed but may not have sent."""
        settings, kafka, store = owner.settings, owner.log, owner.store
        topics = settings.own_topics
        self.place = Place(topics.journal, number)
        self._log, self._store, self._meter = kafka, store, owner.meter
        self._capacity, self._last_tick = owner.capacity, 0.0
        self._first_due: float | None = None
        """No model is due before this time."""
        # Kafka is asked first, so that a worker cut off from it cannot keep taking the lease.
        journal_id = topic_id(kafka, topics.journal)
        self._lease = store.claim(number, owner.new_token())

        heads, listings, unsent, unsaved, notes = store.read(number, _OWN_TABLES)
        found, self._stale_outbox = Found(heads, listings, unsent, unsaved), bool(unsent)
        numbered = numbered_places(settings, number)
        self._outputs = numbered | {"dead_letters": Place(topics.dead_letters, number)}
        self._published = Published(kafka, numbered)
        journal = Journal(
            self.place, journal_id, settings.partitions, kafka, store, self._published
        )
        topic = SnapshotTopic(kafka, Place(topics.snapshots, number))
        sealed = topic.latest()
        opening = plan_opening(journal, found, sealed.manifest if sealed else None)
        self._publish(opening.outbox)

        self.head, self._explained = opening.head, opening.head.published
        self._attempts = Attempts(store, number, owner.name, notes)
        self._unsaved = UnsavedModels(
            settings.save_seconds, found.notes if opening.keeps_notes else {}
        )
        self._views: list[ModelView] | None = None
        self._scheduler = scheduler = Scheduler(
            journal, opening.head, opening.listings, owner.capacity, self._attempts, self._unsaved
        )
        scheduler.horizon, scheduler.mend = kafka.bounds(self.place)[1], self._mend
        self._mender = Mender(journal, topic, scheduler, owner.mends, self._rewound)
        seconds, spoiled = settings.snapshot_seconds, self._mender.spoiled
        self._rounds = Rounds(journal, topic, scheduler, seconds, owner.new_token, spoiled)
        self._halted = {name for name, each in opening.listings.items() if each.halt}
        scheduler.open_batch().writes += opening.writes
        scheduler.open_batch().writes += [TableWrite(tables.UNSAVED, not opening.keeps_notes)]
        for name, change in opening.changes.items():
            scheduler.change(name, change)
        for name in scheduler.listings:
            self._mender.restore(name, sealed)
        self._commit()
        self._rounds.plan(sealed, self.head, now)
        self._advance_rounds(now)
        if found.any_damage:
            self._meter.damaged()

    @property
    def listings(self) -> Mapping[str, Listing]:
        return self._scheduler.listings

    @property
    def views(self) -> list[ModelView]:
        if self._views is None:
            self._views = [each.view for each in self.listings.values() if each.view]
        return self._views

    @property
    def busy(self) -> bool:
        """Whether `work` has something to do, or will have with no further record."""
        return self._scheduler.busy

    @property
    def backlog(self) -> int:
        """How many offsets the slowest model is behind the partition."""
        return self.head.offset - self._scheduler.slowest()

    @property
    def models_behind(self) -> int:
        return self._scheduler.models_behind

    @property
    def covered(self) -> float:
        return self._rounds.covered

    def process(self, messages: Sequence[Message], end: int, now: float) -> None:
        """Take the records before `end`, and work. `head` says what to read next."""
        self._scheduler.receive(messages, end)
        self.work(now)

    def work(self, now: float) -> None:
        """Give the models a turn, then commit and publish what they have finished."""
        self._unsaved.advance(now, self._capacity.queue_bytes // 3)
        self._unsaved.heed_readers(self._store, self.place.partition)
        if self.busy:
            self._scheduler.work()
            self._commit()
        self._advance_rounds(now)

    def check_lease(self) -> None:
        if not self._store.holds(self._lease):
            raise Fenced

    def tidy(self) -> None:
        """While no records come: delete the published outbox, or just see that the lease holds."""
        if self._stale_outbox:
            self._scheduler.open_batch()
            self._commit()
        else:
            self.check_lease()

    def tick(self, now: float) -> None:
        """Append a record for each model that has something due, so that its time moves on."""
        offset, position = self.head.offset, self._scheduler.position
        if now - self._last_tick < _TICK_SECONDS or offset < self._scheduler.horizon:
            return
        if self._first_due is None:
            times = (each.due for each in self.listings.values() if each.due)
            self._first_due = min(times, default=math.inf)
        if now < self._first_due:
            return
        self._first_due = None
        due = [name for name, each in self.listings.items() if each.due and each.due <= now]
        if due := [name for name in due if position(name) == offset]:
            self._last_tick = now
            ticks = (Record(name, NEWEST_ALGORITHM, self.head.partitions) for name in due)
            self._log.append(
                [Outgoing(self.place, t.model.encode(), stored.dump(t)) for t in ticks]
            )

    def close(self) -> None:
        self._scheduler.close()

    def wind_down(self) -> bool:
        """Have every model saved, and tell whether any still has to be."""
        self._unsaved.end()
        return bool(self._unsaved)

    def leave(self) -> None:
        """The worker is about to stop, as it was told to."""
        self._attempts.withdraw_all()

    def _advance_rounds(self, now: float) -> None:
        """Unsaved models catch up first, or each would be copied as it was before."""
        if self._unsaved.notes == len(self._unsaved):
            self._rounds.advance(self.head, now)

    def _mend(self, name: str, error: Damaged) -> bool:
        # What looks like damage may only be another owner's newer writes.
        self.check_lease()
        self._meter.damaged()
        return self._mender.mend(name, error)

    def _rewound(self, since: dict[OutputKind, int]) -> None:
        """A model went back, and will give the events from these offsets on again."""
        self._explained = {k: min(v, since.get(k, 0)) for k, v in self._explained.items()}
        self._published.recall(self._explained)
        self._scheduler.horizon = max(self._scheduler.horizon, self._scheduler.offset)
        self._rounds.abandon()

    def _commit(self) -> None:
        scheduler = self._scheduler
        if (taken := scheduler.take()) is None:
            return
        head, batch = taken
        outputs = [output for output in batch.outputs if output not in self._published]
        if scheduler.slowest() >= scheduler.horizon and not any(
            each.restoring or (each.halt and each.halt.resumable) for each in self.listings.values()
        ):
            self._published.forget()
            self._explained = dict(self._published.ends)
        head = replace(head, published=self._explained)
        unsent = {str(index): stored.dump(each, str(index)) for index, each in enumerate(outputs)}
        listings = {name: stored.dump(each, name) for name, each in batch.listings.items()}
        writes = [
            *batch.writes,
            TableWrite(tables.HEAD, clear=True, puts={tables.HEAD: stored.dump(head)}),
            TableWrite(tables.LISTINGS, puts=listings),
            TableWrite(tables.OUTBOX, clear=self._stale_outbox, puts=unsent),
        ]
        self._lease = self._store.commit(self._lease, writes)
        self.head, self._stale_outbox = head, bool(unsent)
        scheduler.committed(batch)
        self._views = None
        if any(self.listings[name].due for name in (*batch.listings, *batch.loaded)):
            self._first_due = None
        self._report_halts(batch.listings)
        self._publish(outputs)
        if batch.journalled_at is not None:
            self._meter.committed(batch.journalled_at)

    def _report_halts(self, listings: Mapping[str, Listing]) -> None:
        for name, listing in listings.items():
            if listing.halt is None:
                self._halted.discard(name)
            elif name not in self._halted:
                self._halted.add(name)
                where = f"{self.place.partition}/{listing.offset}"
                log.error("Model %r is halted at journal %s: %s", name, where, listing.halt.reason)

    def _publish(self, outputs: Sequence[Output]) -> None:
        if not outputs:
            return
        log, places = self._log, self._outputs
        events = [event_messages(log, places[o.kind], o.model.encode(), o.value) for o in outputs]
        offsets = log.append([message for parts in events for message in parts])
        for output, end in zip(outputs, accumulate(map(len, events)), strict=True):
            if output.kind == "dead_letters":
                self._meter.dead_letter(reason_of(output.value))
            else:
                self._published.sent(output, offsets[end - 1])
