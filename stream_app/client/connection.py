"""A client's producers and readers. Each call that is under way has its own."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any

from stream_app.adapters.kafka_connection import ClientPool
from stream_app.adapters.kafka_log import KafkaLog
from stream_app.adapters.kafka_tail import KafkaTail
from stream_app.client.call import ClientCall
from stream_app.client.errors import ClientError
from stream_app.client.following import Events, Listener
from stream_app.client.messages import Room
from stream_app.runtime.ports import Outage, Outgoing, Place
from stream_app.settings import Settings
from stream_app.wire.events_out import Data, Decision
from stream_app.wire.journal import partition_of

# A follower's timeout is meant for silence, and may be shorter than any connection takes.
_LEAST_CONNECT_SECONDS = 2


class Connection:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._log = KafkaLog(settings, patient=True)
        self._partitions: dict[str, int] = {}
        self._listeners = ClientPool(lambda: self._tail(settings.own_topics.decisions))
        self._lock = threading.Lock()
        self._followers: list[Events[Any]] = []

    def close(self) -> None:
        with self._lock:
            followers, self._followers = self._followers, []
        for each in followers:
            each.close()
        self._listeners.close()
        self._log.close()

    def send(self, call: ClientCall, topic: str, values: Callable[[Room], Sequence[bytes]]) -> None:
        call.run(lambda: self._send(call, topic, [values(Room(self._log, topic))]))

    def ask(
        self,
        call: ClientCall,
        topic: str,
        events: Callable[[Room], Iterable[Sequence[bytes]]],
        hear: Callable[[list[Decision]], bool],
    ) -> None:
        """Send events, and pass on the model's decisions until `hear` has enough or time is up.

        `events` starts from the first each time, since a call with no limit outlasts an outage.
        """

        def work() -> None:
            # Making the first event checks it, which should not wait for a connection.
            rest = iter(events(Room(self._log, topic)))
            first = next(rest)
            with self._listeners.borrow() as tail:
                tail.seek(to_start=False)
                self._send(call, topic, chain([first], rest))
                while left := call.left:
                    found = tail.poll(Decision, call.model, left)
                    if found and hear([event.data for event in found]):
                        return

        call.run(work)

    def follow(
        self,
        topic: str,
        kind: type[Data],
        model: str | None,
        from_start: bool,
        timeout: float | None,
    ) -> Events[Data]:
        call = ClientCall("", math.inf if timeout is None else max(timeout, _LEAST_CONNECT_SECONDS))
        opened: list[Events[Data]] = []

        def work() -> None:
            with ExitStack() as cleanup:
                tail = self._tail(topic)
                cleanup.callback(tail.close)
                tail.seek(to_start=from_start)
                if call.left:
                    opened.append(Events(tail, kind, model, timeout))
                    with self._lock:
                        self._followers = [f for f in self._followers if not f.closed] + opened
                    call.confirmed = True
                    cleanup.pop_all()

        call.run(work, ClientError)
        return opened[0]

    def _send(self, call: ClientCall, topic: str, events: Iterable[Sequence[bytes]]) -> None:
        place = Place(topic, partition_of(call.model, self._partition_count(topic)))
        for values in events:
            messages = [Outgoing(place, call.model.encode(), value) for value in values]
            self._log.append(messages, call.may_send)
        call.confirmed = True

    def _tail(self, topic: str) -> Listener:
        places = [Place(topic, number) for number in range(self._partition_count(topic))]
        return Listener(KafkaTail(self._settings, places))

    def _partition_count(self, topic: str) -> int:
        if topic not in self._partitions:
            facts = self._log.describe([topic]).get(topic)
            if facts is None:
                raise Outage(
                    "kafka",
                    f"there is no topic {topic}; start a worker, or have it created as "
                    "`stream-app topics` shows",
                )
            self._partitions[topic] = facts.partitions
        return self._partitions[topic]
