"""One worker's share of the work, with no threads and no clock of its own.

The node is the only authority on where each partition is read from. Its driver asks `positions`,
fetches from exactly there, and passes the result to `handle`. A partition that meets an outage is
left out of `positions` for a while, which pauses it and nothing else.

Journal records that this node wrote are applied without being fetched, where they come next in a
partition that it owns. While input is backed up, that is done during the next write. Either only
saves time: the records are confirmed, so any that are dropped from memory are fetched later.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import NamedTuple

from stream_app.engine.errors import InputError
from stream_app.runtime.capacity import Capacity, InlineJobs
from stream_app.runtime.intake import Intake
from stream_app.runtime.journal.opening import read_head
from stream_app.runtime.journal.partition import Owner, Partition
from stream_app.runtime.ports import (
    AvroReader,
    Bookmark,
    Fenced,
    Fetched,
    Jobs,
    Log,
    Message,
    Meter,
    Outage,
    Place,
    Store,
    Written,
    topic_id,
)
from stream_app.runtime.storage import tables
from stream_app.settings import Settings
from stream_app.wire import limits, stored
from stream_app.wire.journal import Origin, Record
from stream_app.wire.stored import FormatError
from stream_app.wire.views import ModelView

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.25, 4.0
_TIDY_SECONDS = 2.0
_JOB_WAIT_SECONDS = 0.02
_OWN_BYTES = 32 * limits.MIB


@dataclass
class _Slot:
    """An assigned partition. It is open when it has a `journal` or an `origin`."""

    journal: Partition | None = None
    origin: Origin | None = None
    offset: int = 0
    reached: Bookmark | None = None
    """How far intake had come when the partition was last closed."""
    own: list[Written] = field(default_factory=list)
    """Records that this node wrote, kept until `offset` has passed them."""
    lag: int = 0
    problem: str | None = "starting"
    wait: float = 0.0
    not_before: float = 0.0
    tidied: float = 0.0

    def drop_journal(self) -> None:
        """Its own records go too, since the journal that is opened next may be another topic."""
        if self.journal is not None:
            self.journal.close()
        self.journal, self.own = None, []

    def own_in_turn(self) -> list[Written]:
        """Give the own records that follow on from `offset` with no gap."""
        numbered = enumerate(self.own, self.offset)
        return [record for _, record in takewhile(lambda p: p[0] == p[1].offset, numbered)]


class NodeReport(NamedTuple):
    """A picture of the node that other threads may read."""

    views: Sequence[ModelView] = ()
    lag: Mapping[Place, int] = {}
    problems: Sequence[str] = ()
    taken: float | None = None
    """When the picture was taken, once the worker's loop runs."""
    covered: Mapping[int, float] = {}
    """For each journal partition, the time up to which its snapshot has all."""
    idle_bytes: int = 0
    longest_job: float | None = None


def check_layout(settings: Settings, store: Store, log: Log) -> None:
    """Refuse a partition count that would send models to partitions that do not know them."""
    for number in range(settings.partitions):
        with suppress(FormatError):
            if head := read_head(store.read(number, [tables.HEAD])[0]):
                _check_count(settings, head.partitions)
                return
    check_journal(settings, log)


def check_journal(settings: Settings, log: Log) -> None:
    """Do what `check_layout` does without Redis, by the oldest record of a partition."""
    journal = settings.own_topics.journal
    facts = log.describe([journal]).get(journal)
    for place in (Place(journal, number) for number in range(facts.partitions if facts else 0)):
        for message in islice(log.read(place, *log.bounds(place)), 1):
            with suppress(FormatError):
                record = stored.load(message.value or b"", Record, "the oldest record")
                _check_count(settings, record.partitions)
                return


def _check_count(settings: Settings, count: int) -> None:
    if count != settings.partitions:
        raise InputError(
            f"`partitions` is {settings.partitions}, but the models are spread over {count}. "
            "To change it, export them and import them under a new prefix."
        )


class Node:
    def __init__(
        self,
        settings: Settings,
        log: Log,
        store: Store,
        meter: Meter,
        new_token: Callable[[], str],
        avro: AvroReader | None = None,
        jobs: Jobs | None = None,
    ) -> None:
        self._settings, self._log, self._meter = settings, log, meter
        self._capacity = Capacity(jobs or InlineJobs(), settings.memory_mib * limits.MIB)
        self._owner = Owner(settings, log, store, meter, self._capacity, new_token, new_token())
        self._journal = settings.own_topics.journal
        self._intake = Intake(settings, log, meter, new_token, avro)
        self._slots: dict[Place, _Slot] = {}
        # Somebody waits for the journal's decisions; and settings, rows, candidates is the order
        # in which a producer most likely meant what arrives together.
        own = settings.own_topics
        self._turns = {own.journal: -2, own.control: -1, own.candidates: 1}

    @property
    def topics(self) -> list[str]:
        return [*self._intake.topics, self._journal]

    def assign(self, places: Iterable[Place]) -> None:
        """Keep what is still assigned. If another worker had it meanwhile, the fence will tell."""
        before = self._slots
        self._slots = {
            place: before.pop(place, _Slot())
            for place in sorted(places)
            if place.topic != self._journal or place.partition < self._settings.partitions
        }
        for slot in before.values():
            slot.drop_journal()
        self._capacity.partitions = sum(place.topic == self._journal for place in self._slots)

    @property
    def busy(self) -> bool:
        """Whether there is work that needs no further message."""
        return any(s.journal and (s.journal.busy or s.own_in_turn()) for s in self._slots.values())

    def wait(self) -> None:
        """Wait briefly for a job to end."""
        self._capacity.jobs.wait(_JOB_WAIT_SECONDS)

    def leave(self) -> None:
        for each in self._journals():
            each.leave()

    def positions(self, now: float) -> dict[Place, int]:
        """Open what needs opening, do what is due, and say where to read."""
        for place, slot in self._slots.items():
            if now >= slot.not_before:
                with self._guarding(place, slot, now):
                    self._attend(place, slot, now)
        self._capacity.collect()
        return {
            place: slot.offset
            for place, slot in self._slots.items()
            if now >= slot.not_before and (slot.journal or slot.origin) and not slot.own_in_turn()
        }

    def handle(self, fetched: Mapping[Place, Fetched], now: float) -> None:
        written: list[Written] = []
        for place in sorted(fetched, key=lambda each: self._turns.get(each.topic, 0)):
            slot, batch = self._slots[place], fetched[place]
            if batch.end > slot.offset:
                with self._guarding(place, slot, now):
                    if slot.journal is not None:
                        self._apply(slot, slot.journal, batch.messages, batch.end, now)
                    else:
                        written += self._take(place, slot, batch, now)
                    self._recover(place, slot)
            slot.lag = max(0, batch.high_water - slot.offset)
        # Earlier turns' records wait no longer. This turn's wait only if all are of a backlog.
        self._apply_own(now)
        self._keep_own(written)
        sources = [p for p, each in fetched.items() if p.topic != self._journal and each.messages]
        if not all(self._slots[place].lag for place in sources):
            self._apply_own(now)

    def out_of_range(self, place: Place) -> None:
        """The partition no longer has the offset that was asked for, so open it anew."""
        slot = self._slots[place]
        if slot.origin is not None:
            slot.reached = Bookmark(slot.offset, slot.origin.topic_id)
        slot.origin = None
        slot.drop_journal()

    def probe(self) -> None:
        """Raise Outage if Kafka is away, and let go of the topics that have been recreated."""
        facts = self._log.describe(self.topics)
        for place, mark in self.bookmarks().items():
            if place.topic in facts and facts[place.topic].id != mark.topic_id:
                self.out_of_range(place)
        if self._journal not in facts:
            raise Outage("kafka", f"the topic {self._journal} does not exist")

    def bookmarks(self) -> dict[Place, Bookmark]:
        """Give the offsets that are safe to commit. The journal's only serve lag monitors."""
        marks = {}
        for place, slot in self._slots.items():
            if slot.origin is not None:
                marks[place] = Bookmark(slot.offset, slot.origin.topic_id)
            elif slot.journal is not None:
                marks[place] = Bookmark(slot.offset, slot.journal.head.journal_id)
        return marks

    def status(self) -> NodeReport:
        journals = self._journals()
        problems = [f"{_name(p)}: {s.problem}" for p, s in self._slots.items() if s.problem]
        problems += [
            f"{_name(each.place)}: its history is lost; see docs/reliability.md"
            for each in journals
            if each.head.history_lost
        ]
        return NodeReport(
            [
                listing.view
                for each in journals
                for listing in each.listings.values()
                if listing.view
            ],
            {p: s.lag + (s.journal.backlog if s.journal else 0) for p, s in self._slots.items()},
            problems,
            covered={each.place.partition: each.covered for each in journals},
            idle_bytes=self._capacity.idle_bytes,
            longest_job=self._capacity.longest_job(),
        )

    def _journals(self) -> list[Partition]:
        return [slot.journal for slot in self._slots.values() if slot.journal]

    def _attend(self, place: Place, slot: _Slot, now: float) -> None:
        if place.topic != self._journal:
            if slot.origin is None:
                self._open_source(place, slot)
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

    def _open_source(self, place: Place, slot: _Slot) -> None:
        origin = Origin(place.topic, topic_id(self._log, place.topic), place.partition)
        first, end = self._log.bounds(place)
        marks = [mark for mark in (self._log.bookmark(place), slot.reached) if mark is not None]
        # An offset with no topic id was set by an operator's tool, and is taken at its word.
        own = [mark.offset for mark in marks if mark.topic_id in ("", origin.topic_id)]
        if marks and not own:
            log.warning("%s was recreated, and is read from its start", _name(place))
        offset = max((each for each in own if each <= end), default=first)
        if offset < first:
            self._intake.report_gap(origin, offset, first)
        slot.origin, slot.offset, slot.problem = origin, max(offset, first), None

    def _take(self, place: Place, slot: _Slot, batch: Fetched, now: float) -> list[Written]:
        if slot.origin is None:
            return []
        # Fetches go by the topic's name, so these may be from a new topic of the same name.
        if topic_id(self._log, place.topic) != slot.origin.topic_id:
            self.out_of_range(place)
            return []
        messages = batch.messages
        count, written = self._intake.take(slot.origin, messages, lambda: self._apply_own(now))
        slot.offset = messages[count].offset if count < len(messages) else batch.end
        return written

    def _apply(
        self, slot: _Slot, journal: Partition, messages: Sequence[Message], end: int, now: float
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
                with self._guarding(place, slot, now):
                    self._apply(slot, slot.journal, records, records[-1].offset + 1, now)
                    self._recover(place, slot)

    def _recover(self, place: Place, slot: _Slot) -> None:
        if slot.wait:
            log.info("%s is no longer paused", _name(place))
        slot.problem, slot.wait = None, 0.0

    @contextmanager
    def _guarding(self, place: Place, slot: _Slot, now: float) -> Iterator[None]:
        """Pause the partition if its servers fail it. Its memory may be ahead, and is dropped."""
        try:
            yield
        except (Outage, Fenced, FormatError) as error:
            if isinstance(error, Outage):
                self._meter.outage(error.server)
            problem = str(error) or "another worker claimed it, or Redis went back in time"
            if problem != slot.problem:
                log.warning("%s is paused, and will be tried again: %s", _name(place), problem)
            slot.wait = min(max(2 * slot.wait, _FIRST_RETRY_SECONDS), _LAST_RETRY_SECONDS)
            slot.drop_journal()
            slot.problem, slot.not_before = problem, now + slot.wait
            if isinstance(error, Outage) and error.server == "kafka":
                # If all of Kafka is away, the other partitions need not each wait for a timeout.
                self.probe()


def _name(place: Place) -> str:
    return f"{place.topic}[{place.partition}]"
