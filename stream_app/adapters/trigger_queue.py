"""One partition of the retrain topic, as the queue of one webhook.

Invariants:

- The webhook's consumer group holds all the progress, and no trigger that is still owed lies before
  its offset. So any worker can go on from there, and a lost Redis changes nothing.
- That offset is read again before each attempt. Whoever else has moved it is followed.
- A webhook with no offset is new. Of the triggers from before it, it is owed each model's latest.
  The offset's metadata has the topic's id, and where those earlier triggers end.
"""

import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.adapters.kafka_needs import webhook_acl
from stream_app.runtime.ports import Bookmark, Place, topic_id
from stream_app.runtime.report import place_name
from stream_app.settings import Settings
from stream_app.wire.events_out import Retrain, read_event
from stream_app.wire.parts import Joiner

log = logging.getLogger(__name__)

# So many messages before the offset are read too, for the events that the topic may repeat, and for
# the first parts of one that is cut.
_LOOK_BACK = 512
_IDS_KEPT = 8 * _LOOK_BACK
# Kafka forgets the offset of a group with no members, by default a week after its last commit.
_REFRESH_SECONDS = 3600


class Parcel(NamedTuple):
    """A whole retrain event."""

    id: str
    model: str
    sequence: int
    body: bytes
    offset: int
    """Where its first part is."""
    end: int
    written: float


class TriggerQueue:
    """Each method may raise Outage, and can then be called again."""

    def __init__(
        self,
        settings: Settings,
        kafka: KafkaLog,
        name: str,
        partition: int,
        started: float,
        lose: Callable[[int], None],
    ) -> None:
        """A new webhook counts as `started` then. `lose` is told of messages that have expired."""
        self._kafka, self._started, self._lose = kafka, started, lose
        self._place = Place(settings.own_topics.retrain, partition)
        self._group, self._models = webhook_acl(settings, name).name, settings.webhooks[name].models
        self._who = f"The webhook {name}, in {place_name(self._place)},"
        self._saved: Bookmark | None = None
        self._saved_at = 0.0
        self._topic, self._next, self._earlier_end = "", 0, 0
        self._joiner, self._seen = Joiner(), OrderedDict[str, None]()
        self._latest: dict[str, int] = {}
        self._head: Parcel | None = None

    def peek(self) -> Parcel | None:
        """Give the oldest trigger that is owed."""
        mark = self._kafka.bookmark(self._place, self._group)
        topic = topic_id(self._kafka, self._place.topic)
        first, end = self._kafka.bounds(self._place)
        known = mark is not None and (mark, topic) == (self._saved, self._topic)
        if not known or not first <= self._offset <= self._next <= end:
            self._saved = None
            self._open(mark, topic, first, end)
        if self._head is None:
            self._head = next(filter(self._is_owed, self._read(self._next, end)), None)
            self._next = end if self._head is None else self._head.end
        self._save()
        return self._head

    def pop(self) -> None:
        """Note that the trigger which `peek` gave has been delivered."""
        self._head = None
        self._save()

    @property
    def _offset(self) -> int:
        return self._next if self._head is None else self._head.offset

    def _open(self, mark: Bookmark | None, topic: str, first: int, end: int) -> None:
        self._topic, self._head, self._next, self._earlier_end = topic, None, first, 0
        lost = 0
        if mark is None:
            messages = self._kafka.read(self._place, first, end)
            later = (m.offset for m in messages if (m.timestamp or 0) >= self._started * 1000)
            self._earlier_end = next(later, end)
            if self._earlier_end > first:
                log.warning("%s is new, and begins with each model's latest trigger", self._who)
        else:
            # An offset with no metadata was set by an operator's tool, and is taken at its word.
            its_topic, _, earlier_end = mark.topic_id.partition(" ")
            if its_topic not in ("", topic) or mark.offset > end:
                log.error("%s finds the topic recreated: what had not been sent is lost", self._who)
                lost = 1
            else:
                self._next, lost = max(mark.offset, first), max(first - mark.offset, 0)
                self._earlier_end = min(int(earlier_end), end) if earlier_end.isdecimal() else 0
                if lost:
                    log.error("%s has lost %d messages, which expired unsent", self._who, lost)
        self._joiner, self._latest = Joiner(), {}
        for each in self._read(self._next, self._earlier_end):
            self._latest[each.model] = max(each.sequence, self._latest.get(each.model, 0))
        self._joiner = Joiner()
        before = self._read(max(first, self._next - _LOOK_BACK), self._next)
        self._seen = OrderedDict.fromkeys(each.id for each in before)
        self._lose(lost)
        self._save()

    def _read(self, start: int, end: int) -> Iterator[Parcel]:
        for message in self._kafka.read(self._place, start, end):
            if whole := self._joiner.add(message.offset, message.value or b""):
                try:
                    event = read_event(whole[1], Retrain)
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    log.warning("%s passes over offset %d: it is no trigger", self._who, whole[0])
                    continue
                place = whole[0], message.offset + 1, (message.timestamp or 0) / 1000
                yield Parcel(event.id, event.data.model, event.data.sequence, whole[1], *place)

    def _is_owed(self, parcel: Parcel) -> bool:
        if parcel.id in self._seen:
            return False
        self._seen[parcel.id] = None
        if len(self._seen) > _IDS_KEPT:
            self._seen.popitem(last=False)
        is_earlier = parcel.end <= self._earlier_end
        if is_earlier and parcel.sequence < self._latest.get(parcel.model, 0):
            return False
        return self._models is None or parcel.model in self._models

    def _save(self) -> None:
        mark, now = Bookmark(self._offset, f"{self._topic} {self._earlier_end}"), time.monotonic()
        if mark != self._saved or now - self._saved_at > _REFRESH_SECONDS:
            self._kafka.set_bookmark(self._place, self._group, mark)
            self._saved, self._saved_at = mark, now
