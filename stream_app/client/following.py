"""Reading the output topics: events without their resends, and the answers to one call."""

import math
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec

from stream_app.adapters.kafka_tail import KafkaTail
from stream_app.client.errors import ClientError
from stream_app.runtime.ports import Outage
from stream_app.wire.events_out import Answer, CloudEvent, Data, Decision, read_event
from stream_app.wire.parts import Joiner

_POLL_SECONDS = 0.5
_IDS_KEPT = 100_000


class Listener:
    """Gives whole events of one topic."""

    def __init__(self, tail: KafkaTail) -> None:
        self._tail, self._joiner = tail, Joiner()

    def seek(self, *, to_start: bool) -> None:
        self._tail.seek(to_start=to_start)
        self._joiner = Joiner()

    def poll(self, kind: type[Data], model: str | None, seconds: float) -> list[CloudEvent[Data]]:
        events = []
        for message in self._tail.poll(min(seconds, _POLL_SECONDS)):
            wanted = model is None or message.key == model.encode()
            if wanted and (whole := self._joiner.add(message.offset, message.value or b"")):
                with suppress(msgspec.DecodeError):  # Somebody else's message.
                    events.append(read_event(whole[1], kind))
        return events

    def close(self) -> None:
        self._tail.close()


class Events(Iterator[Data]):
    """An iterator over a topic's events, each given once. It starts where it was created.

    Threads that share it each get some of the events, and any thread may close it.
    """

    def __init__(
        self, tail: Listener, kind: type[Data], model: str | None, timeout: float | None
    ) -> None:
        self._tail, self._model = tail, model
        self._kind: type[Data] = kind
        self._quiet = math.inf if timeout is None else timeout
        self._ready: deque[Data] = deque()
        self._seen: OrderedDict[str, None] = OrderedDict()
        self._lock = threading.Lock()
        self.closed = False

    def __next__(self) -> Data:
        last = time.monotonic()
        while not self.closed:
            with self._lock:
                if self._ready:
                    return self._ready.popleft()
                if (left := last + self._quiet - time.monotonic()) <= 0:
                    break
                if self._receive(left):
                    last = time.monotonic()
        self.close()
        raise StopIteration

    def poll(self, seconds: float = 0.05) -> list[Data]:
        """Give the events that have come, after a short wait if none has, in place of iterating."""
        with self._lock:
            if not self._ready:
                self._receive(seconds)
            events, self._ready = list(self._ready), deque()
        return events

    def close(self) -> None:
        self.closed = True
        with self._lock:
            self._tail.close()

    def _receive(self, seconds: float) -> bool:
        """Tell whether any event came, if only a resend."""
        if self.closed:
            return False
        try:
            events = self._tail.poll(self._kind, self._model, seconds)
        except Outage as error:
            raise ClientError(f"{error}. Nothing was sent, so it is safe to read again.") from error
        for event in events:
            if event.id not in self._seen:
                self._ready.append(event.data)
                self._seen[event.id] = None
                if len(self._seen) > _IDS_KEPT:
                    self._seen.popitem(last=False)
        return bool(events)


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
