"""The log on Kafka, through kafka-python. One thread at a time may use it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.admin import OffsetSpec

from stream_app.adapters.kafka_connection import READER, TIMEOUT_SECONDS, connect, reaching
from stream_app.runtime.ports import Bookmark, Message, Outage, Outgoing, Place, TopicFacts, Written
from stream_app.settings import Settings
from stream_app.wire import limits

_NEVER_MS = 2**31 - 1
_RETRY_MS = 100


class _Producer(KafkaProducer):  # type: ignore[misc]
    def flush(self, timeout: float | None = None) -> None:
        """Do nothing, since a flush that times out makes `close` raise and leave it sending."""


class KafkaLog:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def append(self, messages: Sequence[Outgoing]) -> list[int]:
        return [answer.offset for answer in self._confirm(self._send(messages))]

    def write(self, messages: Sequence[Outgoing], meanwhile: Callable[[], None]) -> list[Written]:
        start, sent = time.monotonic(), self._send(messages)
        # Not under `_using`, which would pass off the caller's own OSError as Kafka's outage.
        try:
            meanwhile()
        except Outage:
            self._discard("_producer")
            raise
        answers = zip(messages, self._confirm(sent), strict=True)
        written = [Written(*message, each.offset, each.timestamp) for message, each in answers]
        # The answer to a retry need not have the offset and time of the copy that was kept.
        return written if time.monotonic() - start < _RETRY_MS / 1000 else []

    def read(self, place: Place, start: int, end: int) -> Iterator[Message]:
        if start >= end:
            return
        partition = TopicPartition(*place)
        with reaching(self._settings):
            # An offset that has expired must be an error, not a jump.
            options = READER | {"auto_offset_reset": "none"}
            consumer = connect(KafkaConsumer, self._settings, options)
            try:
                consumer.assign([partition])
                consumer.seek(partition, start)
                deadline = time.monotonic() + TIMEOUT_SECONDS
                while (position := consumer.position(partition)) < end:
                    messages = consumer.poll(timeout_ms=100).get(partition, ())
                    yield from (message for message in messages if message.offset < end)
                    if consumer.position(partition) > position:
                        deadline = time.monotonic() + TIMEOUT_SECONDS
                    elif time.monotonic() > deadline:
                        raise Outage("kafka", f"{place.topic} gave nothing at offset {position}")
            finally:
                consumer.close()

    def bounds(self, place: Place) -> tuple[int, int]:
        partition = TopicPartition(*place)
        with self._using("_admin"):
            first, end = (
                self._admin.list_partition_offsets({partition: spec})[partition].offset
                for spec in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
            )
        return first, end

    def describe(self, topics: Sequence[str]) -> dict[str, TopicFacts]:
        with self._using("_admin"):
            described = self._admin.describe_topics(list(topics))
            for topic in described:
                if topic["error_code"] not in (0, errors.UnknownTopicOrPartitionError.errno):
                    raise errors.for_code(topic["error_code"])(topic["name"])
        return {
            topic["name"]: TopicFacts(str(topic.get("topic_id")), len(topic["partitions"]))
            for topic in described
            if not topic["error_code"]
        }

    def bookmark(self, place: Place) -> Bookmark | None:
        group, partition = self._settings.topic_prefix, TopicPartition(*place)
        with self._using("_admin"):
            found = self._admin.list_group_offsets({group: [partition]})[group].get(partition)
        if found is None or found.offset < 0:
            return None
        return Bookmark(found.offset, found.metadata or "")

    def close(self) -> None:
        self._discard("_producer")
        self._discard("_admin")

    def _send(self, messages: Sequence[Outgoing]) -> list[Any]:
        with self._using("_producer"):
            for topic, partition in {message.place for message in messages}:
                if partition not in self._producer.partitions_for(topic):
                    raise Outage("kafka", f"the topic {topic} has no partition {partition}")
            return [
                self._producer.send(m.place.topic, m.value, m.key, partition=m.place.partition)
                for m in messages
            ]

    def _confirm(self, sent: Sequence[Any]) -> list[Any]:
        with self._using("_producer"):
            return [future.get(TIMEOUT_SECONDS) for future in sent]

    @cached_property
    def _producer(self) -> Any:
        # A send never expires on its own, since a later one could then overtake it. A write gives
        # up by discarding the producer, and with it all that is unconfirmed.
        options = {
            "enable_idempotence": True,
            "delivery_timeout_ms": _NEVER_MS,
            "retry_backoff_ms": _RETRY_MS,
            "max_block_ms": TIMEOUT_SECONDS * 1000,
            "max_request_size": limits.RECORD_BYTES,
            "batch_size": 256 * 1024,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
        }
        return connect(_Producer, self._settings, options)

    @cached_property
    def _admin(self) -> Any:
        return connect(KafkaAdminClient, self._settings)

    @contextmanager
    def _using(self, client: str) -> Iterator[None]:
        try:
            with reaching(self._settings):
                yield
        except Outage:
            self._discard(client)
            raise

    def _discard(self, name: str) -> None:
        client = self.__dict__.pop(name, None)
        if isinstance(client, KafkaProducer):
            client.close(timeout=0)
        elif client is not None:
            client.close()
