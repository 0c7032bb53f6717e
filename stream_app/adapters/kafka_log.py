"""The log on Kafka, through kafka-python. Any number of threads may use it at once.

Each call borrows a client that no other thread has. So a long read or a large write holds up nobody
else, and a call that fails can close its client without harm to the others.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar

from kafka import KafkaAdminClient, KafkaProducer, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.structs import OffsetAndMetadata

from stream_app.adapters.denied import Denied
from stream_app.adapters.kafka_connection import TIMEOUT_SECONDS, ClientPool, connect, reaching
from stream_app.adapters.kafka_fetching import READ_COMMITTED, fetch_from, leaders_of, poll
from stream_app.adapters.kafka_needs import READ, Acl
from stream_app.adapters.kafka_patience import FAILOVER_SECONDS, outlast_failover
from stream_app.runtime.ports import (
    Bookmark,
    Fetched,
    Message,
    Outage,
    Outgoing,
    Place,
    TopicFacts,
    Written,
)
from stream_app.settings import Settings
from stream_app.wire import limits

_T = TypeVar("_T")
_Patience: TypeAlias = Callable[[float], bool]
"""Tells whether to go on, after waiting for so many seconds."""

_NEVER_MS = 2**31 - 1
_RETRY_MS = 100
# The broker fills a fetch without regard to where the read ends, so the first is small.
_FIRST_FETCH_BYTES, _LAST_FETCH_BYTES = limits.MIB // 4, 4 * limits.MIB
_LIMIT_SECONDS = 60
# By this, readers that follow CloudEvents' binding to Kafka know a structured event.
_CLOUD_EVENT = [("content-type", b"application/cloudevents+json")]

# A send never expires on its own, since a later one could then overtake it. A write gives up by
# closing the producer, and with it all that is unconfirmed.
_PRODUCER = {
    "enable_idempotence": True,
    "delivery_timeout_ms": _NEVER_MS,
    "retry_backoff_ms": _RETRY_MS,
    "max_block_ms": TIMEOUT_SECONDS * 1000,
    # Event Hubs hangs up on a larger request. A message that is larger still travels alone.
    "max_request_size": limits.ASSUMED_MESSAGE_BYTES,
    "batch_size": limits.LEAST_MESSAGE_BYTES - 1024,
    "allow_auto_create_topics": False,
    "metrics_enabled": False,
}


class _Producer(KafkaProducer):  # type: ignore[misc]
    def flush(self, timeout: float | None = None) -> None:
        """Do nothing, since a flush that times out makes `close` raise and leave it sending."""

    def close(self, timeout: float | None = None, null_logger: bool = False) -> None:
        super().close(0, null_logger)

    def _ensure_valid_record_size(self, size: int) -> None:
        """That is for the topic to say."""


class KafkaLog:
    def __init__(self, settings: Settings, *, patient: bool = False) -> None:
        """A `patient` log waits out a broker's loss. A worker has other partitions to attend to."""
        self._settings, self._patient = settings, patient
        self._producers = ClientPool(lambda: self._connect(_Producer, _PRODUCER))
        self._admins = ClientPool(lambda: self._connect(KafkaAdminClient, {}))
        own = settings.own_topics
        self._headers = dict.fromkeys((own.decisions, own.retrain, own.dead_letters), _CLOUD_EVENT)
        self._limits: dict[str, tuple[float, int | None]] = {}
        self._leaders: dict[Place, int] = {}
        self._too_small: set[str] = set()
        """The topics that have refused a message. Unless Kafka tells, theirs are cut small."""

    def append(self, messages: Sequence[Outgoing], going_on: _Patience | None = None) -> list[int]:
        """`going_on` is asked once before anything is sent, and then while a message waits."""
        answers = self._deliver(messages, lambda: None, going_on or self._in_time)
        return [answer.offset for answer in answers]

    def write(self, messages: Sequence[Outgoing], meanwhile: Callable[[], None]) -> list[Written]:
        start = time.monotonic()
        answers = zip(messages, self._deliver(messages, meanwhile, self._in_time), strict=True)
        written = [
            Written(m.place, m.key, m.value or b"", a.offset, a.timestamp) for m, a in answers
        ]
        # The answer to a retry need not have the offset and time of the copy that was kept.
        return written if time.monotonic() - start < _RETRY_MS / 1000 else []

    def read(self, place: Place, start: int, end: int) -> Iterator[Message]:
        """Between its fetches the iterator has no client, so it needs no closing."""
        size = _FIRST_FETCH_BYTES
        while start < end:
            batches = self._ask(partial(fetch_from, place=place, offset=start, size=size))
            for message in batches:
                if start <= message.offset < end:
                    yield message
                if message.offset >= end - 1:
                    return
            start, size = batches.end, min(4 * size, _LAST_FETCH_BYTES)

    def poll(self, positions: Mapping[Place, int]) -> dict[Place, Fetched]:
        leaders, self._leaders = self._leaders, {}  # After a failure they are asked for again.
        if not leaders.keys() >= positions.keys():
            leaders = self._ask(partial(leaders_of, places=positions))
        found = self._ask(partial(poll, positions=positions, leaders=leaders))
        self._leaders = leaders
        return found

    def bounds(self, place: Place) -> tuple[int, int]:
        return self._offset(place, OffsetSpec.EARLIEST), self._offset(place, OffsetSpec.LATEST)

    def stable_end(self, place: Place) -> int:
        """Give the offset before which all transactions have ended. `read` can go no further."""
        return self._offset(place, OffsetSpec.LATEST, READ_COMMITTED)

    def largest(self, topic: str) -> int | None:
        until, limit = self._limits.get(topic, (0.0, None))
        if time.monotonic() >= until:
            told = self._ask(partial(_topic_limit, topic=topic))
            limit = told or limits.ASSUMED_MESSAGE_BYTES
            limit = min(limit, self._settings.max_message_bytes or limit)
            if told is None and topic in self._too_small:
                limit = limits.LEAST_MESSAGE_BYTES
            elif told is None and limit == limits.ASSUMED_MESSAGE_BYTES:
                limit = None
            self._limits[topic] = time.monotonic() + _LIMIT_SECONDS, limit
        return limit

    def describe(self, topics: Sequence[str]) -> dict[str, TopicFacts]:
        return self._ask(partial(_describe, topics=topics))

    def bookmark(self, place: Place, group: str | None = None) -> Bookmark | None:
        """The group is the workers' own, unless it is named."""
        group, partition = group or self._settings.topic_prefix, TopicPartition(*place)
        offsets = self._ask_group(group, lambda a: a.list_group_offsets({group: [partition]}))
        found = offsets[group].get(partition)
        if found is None or found.offset < 0:
            return None
        return Bookmark(found.offset, found.metadata or "")

    def set_bookmark(self, place: Place, group: str, mark: Bookmark) -> None:
        """Commit an offset for a group that has no members."""
        offsets = {TopicPartition(*place): OffsetAndMetadata(*mark, -1)}

        def commit(admin: Any) -> None:
            (error,) = admin.alter_group_offsets(group, offsets).values()
            if error.errno:
                raise error(place.topic)

        self._ask_group(group, commit)

    def close(self) -> None:
        self._producers.close()
        self._admins.close()

    def _connect(self, kind: Any, options: dict[str, Any]) -> Any:
        with reaching(self._settings):
            return connect(kind, self._settings, options)

    def _in_time(self, waited: float) -> bool:
        return waited < (FAILOVER_SECONDS if self._patient else TIMEOUT_SECONDS)

    def _persist(self, attempt: Callable[[], _T]) -> _T:
        return outlast_failover(self._settings, attempt) if self._patient else attempt()

    def _ask(self, question: Callable[[Any], _T]) -> _T:
        def attempt() -> _T:
            with self._admins.borrow() as admin, reaching(self._settings):
                return question(admin)

        try:
            return self._persist(attempt)
        except Outage as error:
            if not isinstance(error.__cause__, errors.UnknownBrokerIdError):
                raise
        # A broker has joined since the client last looked. The error has closed that client.
        return self._persist(attempt)

    def _ask_group(self, group: str, question: Callable[[Any], _T]) -> _T:
        try:
            return self._ask(question)
        except Denied as error:
            if not isinstance(error.__cause__, errors.GroupAuthorizationFailedError):
                raise
            needed = f"Kafka denies this user: a worker needs {Acl(READ, 'group', group)}"
            raise Denied("kafka", needed) from error.__cause__

    def _offset(self, place: Place, spec: Any, isolation: int = 0) -> int:
        wanted = {TopicPartition(*place): spec}
        (found,) = self._ask(lambda admin: admin.list_partition_offsets(wanted, isolation)).values()
        return int(found.offset)

    def _deliver(
        self, messages: Sequence[Outgoing], meanwhile: Callable[[], None], going_on: _Patience
    ) -> list[Any]:
        """Only connecting is repeated here. The producer repeats a send, with no double."""
        with ExitStack() as lent:
            producer = self._persist(partial(self._borrow_producer, messages, lent))
            with reaching(self._settings):
                if not going_on(0):
                    raise errors.KafkaTimeoutError("no time was left to send")
                sent = [
                    producer.send(topic, value, key, self._headers.get(topic), partition)
                    for (topic, partition), key, value in messages
                ]
            # Not under `reaching`, which would pass off the caller's own OSError as Kafka's outage.
            meanwhile()
            with reaching(self._settings):
                return list(map(partial(self._confirmed, going_on), messages, sent))

    def _confirmed(self, going_on: _Patience, message: Outgoing, future: Any) -> Any:
        try:
            return _confirm(future, going_on)
        except errors.MessageSizeTooLargeError as error:
            topic, size = message.place.topic, len(message.value or b"")
            self._limits = {}  # It may have been lowered.
            self._too_small.add(topic)
            raise Outage(
                "kafka",
                f"the topic {topic} refused a message of {size:,} bytes. Raise its "
                "max.message.bytes, or set `max_message_bytes` to that limit, or allow "
                "DescribeConfigs on it",
            ) from error

    def _borrow_producer(self, messages: Sequence[Outgoing], lent: ExitStack) -> Any:
        with ExitStack() as attempt:
            producer = attempt.enter_context(self._producers.borrow())
            with reaching(self._settings):
                for topic, partition in {message.place for message in messages}:
                    if partition not in producer.partitions_for(topic):
                        raise Outage("kafka", f"the topic {topic} has no partition {partition}")
            lent.push(attempt.pop_all())
        return producer


def _describe(admin: Any, topics: Sequence[str]) -> dict[str, TopicFacts]:
    described = admin.describe_topics(list(topics))
    for topic in described:
        if topic["error_code"] not in (0, errors.UnknownTopicOrPartitionError.errno):
            raise errors.for_code(topic["error_code"])(topic["name"])
    return {
        topic["name"]: TopicFacts(str(topic.get("topic_id")), len(topic["partitions"]))
        for topic in described
        if not topic["error_code"]
    }


def _topic_limit(admin: Any, topic: str) -> int | None:
    """Give None where the user may not ask, or the service has no such request."""
    wanted = ConfigResource(ConfigResourceType.TOPIC, topic, {"max.message.bytes": None})
    try:
        found = admin.describe_configs([wanted], config_filter="all")["topic"][topic]
        return int(found["max.message.bytes"]["value"])
    except (KeyError, errors.IncompatibleBrokerVersion, errors.UnsupportedVersionError):
        return None


def _confirm(future: Any, going_on: _Patience) -> Any:
    start = time.monotonic()
    while not future.is_done:
        with suppress(errors.KafkaTimeoutError):
            return future.get(_RETRY_MS / 1000)
        if not future.is_done and not going_on(waited := time.monotonic() - start):
            raise errors.KafkaTimeoutError(f"a message was not confirmed in {waited:.1f} s")
    return future.get()
