"""Following whole topics outside any consumer group."""

from collections.abc import Sequence

from kafka import KafkaConsumer, TopicPartition

from stream_app.adapters.kafka_connection import READER, TIMEOUT_SECONDS, connect, reaching
from stream_app.runtime.ports import Message, Place
from stream_app.settings import Settings


class KafkaTail:
    def __init__(self, settings: Settings, places: Sequence[Place]) -> None:
        self._settings = settings
        self._partitions = [TopicPartition(*place) for place in places]
        with reaching(settings):
            self._consumer = connect(KafkaConsumer, settings, READER)
            self._consumer.assign(self._partitions)

    def seek(self, *, to_start: bool) -> None:
        """Go to the start or the end. All that is written after this returns will be read."""
        consumer = self._consumer
        find = consumer.beginning_offsets if to_start else consumer.end_offsets
        with reaching(self._settings):
            for partition, offset in find(self._partitions, TIMEOUT_SECONDS * 1000).items():
                if to_start or consumer.position(partition, TIMEOUT_SECONDS * 1000) != offset:
                    consumer.seek(partition, offset)

    def poll(self, seconds: float) -> list[Message]:
        with reaching(self._settings):
            batches = self._consumer.poll(timeout_ms=int(seconds * 1000))
        return [message for batch in batches.values() for message in batch]

    def close(self) -> None:
        self._consumer.close()
