"""Reading the output topics: events without their resends, and the answers to one call."""

import math
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from stream_app.adapters.kafka_tail import KafkaTail
from stream_app.client.errors import ClientError
from stream_app.runtime.ports import Outage
from stream_app.wire.events_out import Answer, CloudEvent, Data, Decision, read_event

_POLL_SECONDS = 0.5
_IDS_KEPT = 100_000


class Events(Iterator[Data]):
    """An iterator over a topic's events, each given once. It starts where it was created."""

    def __init__(
        self, tail: KafkaTail, kind: type[Data], model: str | None, timeout: float | None
    ) -> None:
        self._tail, self._model = tail, model
        self._kind: type[Data] = kind
        self._events: Iterator[CloudEvent[Data]] = self._until_quiet(timeout)
        self._seen: OrderedDict[str, None] = OrderedDict()

    def __next__(self) -> Data:
        for event in self._events:
            if self._is_new(event):
                return event.data
        self.close()
        raise StopIteration

    def poll(self, seconds: float = 0.05) -> list[Data]:
        """Give the events that have come, after a short wait if none has, in place of iterating."""
        events = poll_events(self._tail, self._kind, self._model, seconds)
        return [event.data for event in events if self._is_new(event)]

    def close(self) -> None:
        self._events = iter(())
        self._tail.close()

    def _is_new(self, event: CloudEvent[Data]) -> bool:
        if event.id in self._seen:
            return False
        self._seen[event.id] = None
        if len(self._seen) > _IDS_KEPT:
            self._seen.popitem(last=False)
        return True

    def _until_quiet(self, seconds: float | None) -> Iterator[CloudEvent[Data]]:
        """Give events, resends too, until none has come for so long."""
        quiet = math.inf if seconds is None else seconds
        last = time.monotonic()
        while (left := last + quiet - time.monotonic()) > 0:
            for event in poll_events(self._tail, self._kind, self._model, left):
                yield event
                last = time.monotonic()


def poll_events(
    tail: KafkaTail, kind: type[Data], model: str | None, seconds: float
) -> Iterator[CloudEvent[Data]]:
    try:
        messages = tail.poll(min(seconds, _POLL_SECONDS))
    except Outage as error:
        raise ClientError(str(error)) from error
    for message in messages:
        if model is None or message.key == model.encode():
            try:
                yield read_event(message.value or b"", kind)
            except msgspec.DecodeError:
                continue  # Somebody else's message.


class Awaited:
    """The latest answers to the candidate events of one call."""

    def __init__(self) -> None:
        self._answers: dict[str, Answer | None] = {}
        self._names: dict[str, set[str]] = {}
        self._sequences: dict[str, int] = {}

    def expect(self, event_id: str, names: Iterable[str]) -> None:
        self._names[event_id] = set(names)
        self._answers.update(dict.fromkeys(names))

    def hear(self, decision: Decision) -> None:
        names = self._names.get(decision.candidate_id or "")
        if names is None or decision.cause != "candidate":
            return
        if decision.merged_into is not None:
            self._names[decision.merged_into] = names
        for answer in decision.candidates:
            known = self._answers.get(answer.name)
            # A resend of an earlier decision must not undo a later one.
            if answer.name in names and decision.sequence > self._sequences.get(answer.name, 0):
                if decision.merged_into is not None:
                    answer = msgspec.structs.replace(answer, status="pending")
                if known is None or known.status == "pending":
                    self._answers[answer.name] = answer
                    self._sequences[answer.name] = decision.sequence

    @property
    def answers(self) -> Sequence[Answer] | None:
        """One for each candidate, in order, once each has had some answer."""
        heard = [answer for answer in self._answers.values() if answer is not None]
        return heard if len(heard) == len(self._answers) else None
