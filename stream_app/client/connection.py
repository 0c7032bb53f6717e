"""A client's producer and its readers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.adapters.kafka_tail import KafkaTail
from stream_app.client.errors import ClientError, SendFailed
from stream_app.client.following import Events
from stream_app.runtime.ports import Outage, Outgoing, Place
from stream_app.settings import Settings
from stream_app.wire.events_out import Data
from stream_app.wire.journal import partition_of


class Connection:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._topics = settings, settings.own_topics
        self._log = KafkaLog(settings)
        self._partitions: dict[str, int] = {}
        self._answers: KafkaTail | None = None
        self._followers: list[Events[Any]] = []

    def close(self) -> None:
        for each in filter(None, (self._answers, *self._followers)):
            each.close()
        self._answers, self._followers = None, []
        self._log.close()

    def send(self, topic: str, model: str, values: Sequence[bytes]) -> None:
        with _raising(SendFailed):
            place = Place(topic, partition_of(model, self._partition_count(topic)))
            self._log.append([Outgoing(place, model.encode(), value) for value in values])

    def listen(self) -> KafkaTail:
        """Give a reader that will see every decision published from now on."""
        with _raising(ClientError):
            self._answers = self._answers or self._tail(self._topics.decisions)
            self._answers.seek(to_start=False)
        return self._answers

    def follow(
        self,
        topic: str,
        kind: type[Data],
        model: str | None,
        from_start: bool,
        timeout: float | None,
    ) -> Events[Data]:
        with _raising(ClientError):
            tail = self._tail(topic)
            self._followers.append(Events(tail, kind, model, timeout))
            tail.seek(to_start=from_start)
        return self._followers[-1]

    def _tail(self, topic: str) -> KafkaTail:
        places = [Place(topic, number) for number in range(self._partition_count(topic))]
        return KafkaTail(self._settings, places)

    def _partition_count(self, topic: str) -> int:
        if topic not in self._partitions:
            facts = self._log.describe([topic]).get(topic)
            if facts is None:
                raise Outage(
                    "kafka", f"there is no topic {topic}; a worker creates it as it starts"
                )
            self._partitions[topic] = facts.partitions
        return self._partitions[topic]


@contextmanager
def _raising(kind: type[ClientError]) -> Iterator[None]:
    try:
        yield
    except Outage as error:
        raise kind(str(error)) from error
