"""Following whole topics outside any consumer group."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from stream_app.adapters.kafka_connection import READER, TIMEOUT_SECONDS, connect, reaching
from stream_app.adapters.kafka_patience import outlast_failover
from stream_app.runtime.ports import Message, Place
from stream_app.settings import Settings


class KafkaTail:
    """It outlasts the loss of a broker."""

    def __init__(self, settings: Settings, places: Sequence[Place]) -> None:
        self._settings = settings
        self._partitions = [TopicPartition(*place) for place in places]
        self._consumer = outlast_failover(settings, self._connect)

    def seek(self, *, to_start: bool) -> None:
        """Go to the start or the end. All that is written after this returns will be read."""
        outlast_failover(self._settings, partial(self._seek, to_start))

    def poll(self, seconds: float) -> list[Message]:
        with reaching(self._settings):
            batches = self._consumer.poll(timeout_ms=int(seconds * 1000))
        return [message for batch in batches.values() for message in batch]

    def close(self) -> None:
        self._consumer.close()

    def _connect(self) -> Any:
        with reaching(self._settings):
            consumer = connect(KafkaConsumer, self._settings, READER)
            consumer.assign(self._partitions)
        return consumer

    def _seek(self, to_start: bool) -> None:
        consumer = self._consumer
        find = consumer.beginning_offsets if to_start else consumer.end_offsets
        with reaching(self._settings):
            for partition, offset in find(self._partitions, TIMEOUT_SECONDS * 1000).items():
                if to_start or consumer.position(partition, TIMEOUT_SECONDS * 1000) != offset:
                    consumer.seek(partition, offset)
