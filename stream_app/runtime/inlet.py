"""A node's source partitions: where each is read from, when, and in which order.

A slot's offset is the next to read. Held rows lie before it, so they are journalled before a
partition is opened anew, and a bookmark stops at the first of them.
"""

import logging
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from itertools import takewhile
from operator import attrgetter, itemgetter

from stream_app.runtime.intake import Intake, Taken
from stream_app.runtime.ports import (
    Bookmark,
    Cause,
    Fetched,
    Log,
    Message,
    Outage,
    Place,
    Written,
    topic_id,
)
from stream_app.runtime.report import place_name
from stream_app.runtime.slot import Slot
from stream_app.runtime.trickle import Pace
from stream_app.settings import Settings
from stream_app.wire.journal import Origin

log = logging.getLogger(__name__)

READING_CAUSES: dict[object, Cause] = {"registry": "registry", "extra": "extra"}


class SourceOutage(Outage):
    """A request about a source's own topic failed, as opposed to the group or the journal."""


class Inlet:
    def __init__(self, settings: Settings, log: Log, intake: Intake) -> None:
        self._log, self._intake, self._own = log, intake, settings.own_topics
        self.pace = Pace(settings.gather_seconds)
        self._row_topics = set(intake.topics) - {self._own.candidates, self._own.control}
        self._slots: Mapping[Place, Slot] = {}
        self._pollable: dict[Place, int] = {}
        self._resting = False
        self._hold_since: float | None = None
        self._topic_ids: dict[str, str] = {}

    @property
    def overdue(self) -> bool:
        """Whether rows are held that wait for nothing."""
        return bool(self._intake.held) and not self.pace.trickles

    def assign(self, slots: Mapping[Place, Slot]) -> None:
        self._slots = slots
        self._intake.held.keep_only(lambda each: Place(each.topic, each.partition) in slots)

    def bookmarks(self) -> dict[Place, Bookmark]:
        firsts = self._intake.held.first_offsets()
        return {
            place: Bookmark(firsts.get(slot.origin, slot.offset), slot.origin.topic_id)
            for place, slot in self._slots.items()
            if slot.origin is not None
        }

    def open(self, place: Place, slot: Slot) -> None:
        while held := self._intake.held:
            self._intake.release(held.due(math.inf), lambda: None)
        with _asking_source():
            origin = Origin(place.topic, topic_id(self._log, place.topic), place.partition)
            first, end = self._log.bounds(place)
        marks = [mark for mark in (self._log.bookmark(place), slot.reached) if mark is not None]
        # An offset with no topic id was set by an operator's tool, and is taken at its word.
        own = [mark.offset for mark in marks if mark.topic_id in ("", origin.topic_id)]
        if marks and not own:
            log.warning("%s was recreated, and is read from its start", place_name(place))
        offset = max((each for each in own if each <= end), default=first)
        if offset < first:
            self._intake.report_gap(origin, offset, first)
        slot.origin, slot.offset = origin, max(offset, first)
        slot.problem = slot.obstacle = None

    def to_fetch(self, positions: dict[Place, int], troubled: set[str]) -> dict[Place, int]:
        """Leave out the partitions that rest. The feed keeps those of `troubled` topics."""
        sound = self._row_topics - troubled
        self._pollable = {place: at for place, at in positions.items() if place.topic in sound}
        self._resting = self.pace.trickles and bool(self._pollable)
        return {p: at for p, at in positions.items() if not (self._resting and p in self._pollable)}

    def in_order(self, fetched: Mapping[Place, Fetched], now: float) -> list[tuple[Place, Fetched]]:
        """Add the rows that have come to resting partitions, and give all in their turns.

        Somebody waits for the journal's decisions; and settings, rows, candidates is the order in
        which a producer most likely meant what arrives together. Rows that waited go by their time.
        """
        own, pace, self._topic_ids = self._own, self.pace, {}
        firsts = {place: each.messages[0] for place, each in fetched.items() if each.messages}
        asked = any(place.topic in (own.candidates, own.control) for place in firsts)
        polls = (self._resting and pace.is_due(now)) or (asked and pace.rested_lately(now))
        polled = self._poll(self._pollable.keys() - firsts.keys()) if polls else {}
        since, fetched = pace.last_read, {**fetched, **polled}
        if polls or not self._resting:
            pace.note([each for p, each in fetched.items() if p.topic in self._row_topics], now)
        self._hold_since = since if pace.trickles else None
        self._pollable, self._resting = {}, False  # During a rebalance nobody sets them again.

        turns = {own.journal: -3, own.control: -1, own.candidates: 1}
        batches = [(turns.get(place.topic, 0), place, each) for place, each in fetched.items()]
        if orders := [each.timestamp or 0 for p, each in firsts.items() if p.topic == own.control]:
            batches += [(-2, place, _until(each, min(orders))) for place, each in polled.items()]
        return [(place, each) for _, place, each in sorted(batches, key=itemgetter(0))]

    def take(
        self, place: Place, slot: Slot, batch: Fetched, meanwhile: Callable[[], None]
    ) -> list[Written]:
        if slot.origin is None:
            return []
        # Fetches go by the topic's name, so these may be from a new topic of the same name.
        if place.topic not in self._topic_ids:
            with _asking_source():
                self._topic_ids[place.topic] = topic_id(self._log, place.topic)
        if self._topic_ids[place.topic] != slot.origin.topic_id:
            slot.close()
            return []
        start = bisect_left(batch.messages, slot.offset, key=attrgetter("offset"))
        messages = batch.messages[start:]
        count, written = self._take_known(slot.origin, messages, meanwhile)
        slot.offset = messages[count].offset if count < len(messages) else batch.end
        return written

    def release(self, now: float, is_crowded: bool, meanwhile: Callable[[], None]) -> list[Written]:
        """Journal the held rows that are due. After an Outage all are read again, and not held."""
        held = self._intake.held
        if not (due := self.pace.release(now, held, is_crowded)):
            return []
        try:
            return self._intake.release(due, meanwhile)
        except Outage:
            firsts = held.first_offsets()
            reading = {slot.origin: slot for slot in self._slots.values() if slot.origin}
            for origin, slot in reading.items():
                slot.offset = firsts.get(origin, slot.offset)
            held.keep_only(lambda origin: origin not in reading)
            self.pace.stop()
            raise

    def _poll(self, places: Set[Place]) -> dict[Place, Fetched]:
        positions = {place: at for place, at in self._pollable.items() if place in places}
        try:
            return self._log.poll(positions) if positions else {}
        except Outage:
            self.pace.stop()  # The feed takes over, and can tell what is wrong with which topic.
            return {}

    def _take_known(
        self, origin: Origin, messages: Sequence[Message], meanwhile: Callable[[], None]
    ) -> Taken:
        """Take what comes before a schema that cannot be had, so that no retry parses it again."""
        while True:
            try:
                return self._intake.take(origin, messages, meanwhile, self._hold_since)
            except Outage as error:
                if error.server not in READING_CAUSES or len(messages) == 1:
                    raise
                messages = messages[: len(messages) // 2]


def _until(batch: Fetched, time: int) -> Fetched:
    """Give the start of a batch, as far as it was sent by this time."""
    early = list(takewhile(lambda each: (each.timestamp or 0) <= time, batch.messages))
    return Fetched(early, early[-1].offset + 1 if early else 0, batch.high_water)


@contextmanager
def _asking_source() -> Iterator[None]:
    try:
        yield
    except Outage as error:
        raise SourceOutage(error.server, str(error).removeprefix(f"{error.server}: ")) from error
