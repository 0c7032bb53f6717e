"""One worker's share of the work, with no threads and no clock of its own.

The node is the only authority on where each partition is read from. Its driver asks `positions`,
fetches from exactly there, and passes the result to `handle`. A partition that meets an outage is
left out of `positions` for a while, which pauses it and nothing else. Nor is a partition touched
while an obstacle hides it, since each call would wait for a timeout.

Journal records that this node wrote are applied without being fetched, where they come next in a
partition that it owns. While input is backed up, that is done during the next write. Either only
saves time: the records are confirmed, so any that are dropped from memory are fetched later.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from stream_app.runtime.capacity import Capacity, InlineJobs
from stream_app.runtime.inlet import READING_CAUSES, Inlet, SourceOutage
from stream_app.runtime.intake import Intake
from stream_app.runtime.journal.partition import Owner, Partition
from stream_app.runtime.ports import (
    Bookmark,
    Fenced,
    Fetched,
    Jobs,
    Log,
    Message,
    Meter,
    Obstacle,
    Outage,
    Place,
    Store,
    Written,
)
from stream_app.runtime.report import NodeReport, place_name
from stream_app.runtime.slot import Slot
from stream_app.settings import Settings
from stream_app.wire import limits
from stream_app.wire.formats import RegistryReader
from stream_app.wire.stored import FormatError

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.25, 4.0
_TIDY_SECONDS = 2.0
_JOB_WAIT_SECONDS = 0.02
# With more models than this waiting for their turn, held rows wait too.
_CROWD = 200
_OWN_BYTES = 32 * limits.MIB


class Node:
    def __init__(
        self,
        settings: Settings,
        log: Log,
        store: Store,
        meter: Meter,
        new_token: Callable[[], str],
        registry: RegistryReader | None = None,
        jobs: Jobs | None = None,
    ) -> None:
        self._settings, self._log, self._meter = settings, log, meter
        self._capacity = Capacity(jobs or InlineJobs(), settings.memory_mib * limits.MIB)
        self._owner = Owner(settings, log, store, meter, self._capacity, new_token, new_token())
        self._journal = settings.own_topics.journal
        self._intake = Intake(settings, log, meter, new_token, registry)
        self._inlet = Inlet(settings, log, self._intake)
        self._slots: dict[Place, Slot] = {}
        self.obstacles: Sequence[Obstacle] = ()
        """What the feed knows. The driver sets it."""
        self.working: tuple[Place, float] | None = None
        """The partition whose work is in hand, and since when. Other threads may read it."""

    @property
    def topics(self) -> list[str]:
        return [*self._intake.topics, self._journal]

    def assign(self, places: Iterable[Place]) -> None:
        """Keep what is still assigned. If another worker had it meanwhile, the fence will tell."""
        before = self._slots
        self._slots = {
            place: before.pop(place, Slot())
            for place in sorted(places)
            if place.topic != self._journal or place.partition < self._settings.partitions
        }
        for slot in before.values():
            slot.drop_journal()
        self._inlet.assign(self._slots)
        self._capacity.partitions = sum(place.topic == self._journal for place in self._slots)

    @property
    def busy(self) -> bool:
        """Whether there is work that needs no further message."""
        working = (s.journal and (s.journal.busy or s.own_in_turn()) for s in self._slots.values())
        return self._inlet.overdue or any(working)

    def wind_down(self) -> bool:
        """Put nothing off any more, and tell whether something that was put off is still to do."""
        self._inlet.pace.end()
        return any([self._inlet.overdue, *(each.wind_down() for each in self._journals())])

    def wait(self) -> None:
        """Wait briefly for a job to end."""
        self._capacity.jobs.wait(_JOB_WAIT_SECONDS)

    def leave(self) -> None:
        for each in self._journals():
            each.leave()

    def positions(self, now: float) -> dict[Place, int]:
        """Open what needs opening, do what is due, and say where to read."""
        for place, slot in self._slots.items():
            if now >= slot.not_before and (slot.journal or not self._is_hidden(place)):
                end = slot.offset if slot.journal and slot.journal.busy else None
                with self._guarding(place, slot, now, end):
                    self._attend(place, slot, now)
        self._capacity.collect()
        positions = {
            place: slot.offset
            for place, slot in self._slots.items()
            if now >= slot.not_before and (slot.journal or slot.origin) and not slot.own_in_turn()
            if not self._is_hidden(place)
        }
        return self._inlet.to_fetch(positions, {each.topic for each in self._all_obstacles()})

    def handle(self, fetched: Mapping[Place, Fetched], now: float) -> None:
        written: list[Written] = []
        meanwhile, is_backlog = partial(self._apply_own, now), True
        for place, batch in self._inlet.in_order(fetched, now):
            slot = self._slots[place]
            if batch.end > slot.offset and now >= slot.not_before:
                with self._guarding(place, slot, now, batch.end):
                    if slot.journal is not None:
                        self._apply(slot, slot.journal, batch.messages, batch.end, now)
                    else:
                        written += self._inlet.take(place, slot, batch, meanwhile)
                    self._recover(place, slot)
            slot.lag = max(0, batch.high_water - slot.offset)
            is_backlog &= bool(slot.lag or not batch.messages or place.topic == self._journal)
        # Earlier turns' records wait no longer. This turn's wait only if all are of a backlog.
        self._apply_own(now)
        self._keep_own(written)
        if not is_backlog:
            self._apply_own(now)
        is_crowded = sum(each.models_behind for each in self._journals()) > _CROWD
        if released := self._inlet.release(now, is_crowded, meanwhile):
            self._keep_own(released)
            self._apply_own(now)

    def out_of_range(self, place: Place) -> None:
        """The partition no longer has the offset that was asked for, so open it anew."""
        self._slots[place].close()

    def probe(self) -> None:
        """Raise Outage if Kafka is away, and let go of the topics that have been recreated."""
        facts = self._log.describe([self._journal])
        marks = {p: mark for p, mark in self.bookmarks().items() if not self._is_hidden(p)}
        if sources := sorted({place.topic for place in marks} - {self._journal}):
            # One of them may be out of reach, which the feed is about to learn.
            with suppress(Outage):
                facts |= self._log.describe(sources)
        for place, mark in marks.items():
            if place.topic in facts and facts[place.topic].id != mark.topic_id:
                self.out_of_range(place)
        if self._journal not in facts:
            raise Outage("kafka", f"the topic {self._journal} does not exist")

    def bookmarks(self) -> dict[Place, Bookmark]:
        """Give the offsets that are safe to commit. The journal's only serve lag monitors."""
        marks = self._inlet.bookmarks()
        for place, slot in self._slots.items():
            if slot.journal is not None:
                marks[place] = Bookmark(slot.offset, slot.journal.head.journal_id)
        return marks

    def status(self) -> NodeReport:
        journals = self._journals()
        troubled = ((p, s) for p, s in self._slots.items() if s.problem and not self._is_hidden(p))
        problems = [f"{place_name(place)}: {slot.problem}" for place, slot in troubled]
        problems += [
            f"{place_name(each.place)}: its history is lost; see docs/reliability.md"
            for each in journals
            if each.head.history_lost
        ]
        return NodeReport(
            list(chain.from_iterable(each.views for each in journals)),
            {p: s.lag + (s.journal.backlog if s.journal else 0) for p, s in self._slots.items()},
            problems,
            covered={each.place.partition: each.covered for each in journals},
            idle_bytes=self._capacity.idle_bytes,
            longest_job=self._capacity.longest_job(),
            topics=self.topics,
            obstacles=self._all_obstacles(),
            stuck={p: s.arrears.stuck for p, s in self._slots.items() if s.arrears.stuck},
        )

    def _all_obstacles(self) -> list[Obstacle]:
        """Give one for each topic. The feed knows the cause better than a failed call does."""
        met = (slot.obstacle for slot in self._slots.values() if slot.obstacle)
        found = {each.topic: each for each in (*met, *self.obstacles)}
        mappings = self._settings.topics
        return [
            replace(each, models=tuple(sorted({m.model for m in mappings if m.topic == topic})))
            for topic, each in found.items()
        ]

    def _is_hidden(self, place: Place) -> bool:
        return any(each.hides(place) for each in self.obstacles)

    def _journals(self) -> list[Partition]:
        return [slot.journal for slot in self._slots.values() if slot.journal]

    def _attend(self, place: Place, slot: Slot, now: float) -> None:
        if place.topic != self._journal:
            if slot.origin is None:
                self._inlet.open(place, slot)
        elif slot.journal is None:
            slot.journal = Partition(place.partition, self._owner, now)
            slot.offset, slot.tidied, slot.problem = slot.journal.head.offset, now, None
        else:
            slot.journal.work(now)
            if now - slot.tidied >= _TIDY_SECONDS:
                slot.journal.tidy()
                slot.tidied = now
                self._recover(place, slot)
            if not slot.lag:
                slot.journal.tick(now)

    def _apply(
        self, slot: Slot, journal: Partition, messages: Sequence[Message], end: int, now: float
    ) -> None:
        journal.process(messages, end, now)
        slot.offset, slot.tidied = journal.head.offset, now
        slot.own = [record for record in slot.own if record.offset >= slot.offset]

    def _keep_own(self, written: Sequence[Written]) -> None:
        """Keep even those behind a gap, or in a backlog the fetch would never catch up."""
        if sum(len(each.value) for slot in self._slots.values() for each in slot.own) > _OWN_BYTES:
            return
        for record in written:
            slot = self._slots.get(record.place)
            if slot is not None and slot.journal is not None and record.offset >= slot.offset:
                slot.own.append(record)

    def _apply_own(self, now: float) -> None:
        for place, slot in self._slots.items():
            if slot.journal is not None and (records := slot.own_in_turn()):
                end = records[-1].offset + 1
                with self._guarding(place, slot, now, end):
                    self._apply(slot, slot.journal, records, end, now)
                    self._recover(place, slot)

    def _recover(self, place: Place, slot: Slot) -> None:
        if slot.wait and not slot.obstacle:
            log.info("%s is no longer paused", place_name(place))
        slot.problem, slot.obstacle, slot.wait = None, None, 0.0

    @contextmanager
    def _guarding(self, place: Place, slot: Slot, now: float, end: int | None) -> Iterator[None]:
        """Pause the partition if its servers fail it. `end` is where the work in hand ends."""
        outer = self.working
        self.working = outer if end is None else (place, now)
        try:
            yield
        except (Outage, Fenced, FormatError) as error:
            self._pause(place, slot, now, end, error)
        else:
            if journal := slot.journal:
                slot.arrears.reached(now, slot.offset - journal.backlog, in_a_job=journal.busy)
            elif slot.origin:
                slot.arrears.reached(now, slot.offset)
        finally:
            self.working = outer

    def _pause(
        self, place: Place, slot: Slot, now: float, end: int | None, error: Exception
    ) -> None:
        slot.wait = min(max(2 * slot.wait, _FIRST_RETRY_SECONDS), _LAST_RETRY_SECONDS)
        slot.not_before = now + slot.wait
        slot.drop_journal()  # Its memory may be ahead of Redis.
        server = error.server if isinstance(error, Outage) else None
        problem = str(error) or "another worker claimed it, or Redis went back in time"
        if server and server != "extra" and not isinstance(error, SourceOutage):
            self._meter.outage(server)
        cause = READING_CAUSES.get(server)
        is_local = cause or isinstance(error, SourceOutage)
        if not is_local:
            if problem != slot.problem:
                log.warning("%s is paused, and will be tried again: %s", place_name(place), problem)
            slot.problem, slot.obstacle = problem, None
            if end is not None or slot.arrears.stuck:
                slot.arrears.failed(now, error, problem, end or 0)
        if server == "kafka":
            # If all of Kafka is away, the other partitions need not each wait for a timeout.
            self.probe()
        if is_local:
            message = f"the topic {place.topic} cannot be read: {problem}"
            slot.obstacle = Obstacle(place.topic, cause or "failing", message)
            slot.problem = slot.arrears.stuck = None
        elif place.topic == self._journal and (last := self._measure_lag(place, slot)):
            slot.arrears.failed(now, error, problem, last)

    def _measure_lag(self, place: Place, slot: Slot) -> int | None:
        """Give the journal's end if records wait. Nothing is fetched for a closed partition."""
        with suppress(Outage):
            first, end = self._log.bounds(place)
            if slot.arrears.position is None:
                mark = self._log.bookmark(place)
                slot.offset = max(first, mark.offset if mark else 0)
            slot.lag = max(0, end - slot.offset)
            return end if slot.lag else None
        return None
