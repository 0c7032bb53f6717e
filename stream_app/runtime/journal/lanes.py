"""The journal's records, dealt to one lane for each model, so that no model waits for another.

A model has a lane only while it has records before the partition's offset to apply. The lane keeps
the next of them in memory, as far as there is room. The rest are read from the journal again.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from stream_app.runtime.ports import Log, Message, Place
from stream_app.wire.limits import MIB
from stream_app.wire.stored import holds_only_rows

_READ_BYTES, FEW_BYTES = 8 * MIB, MIB // 32
# What a record costs in memory besides its value.
_RECORD_BYTES = 300


def model_of(message: Message) -> str:
    return (message.key or b"").decode(errors="replace")


def size_of(message: Message) -> int:
    return len(message.value or b"") + _RECORD_BYTES


@dataclass
class Lane:
    unread: int
    """The model's records from this offset on are not in the queue."""
    queue: deque[Message] = field(default_factory=deque)
    nbytes: int = 0

    @property
    def position(self) -> int:
        """The model is done with its records before this offset."""
        return self.queue[0].offset if self.queue else self.unread

    @property
    def has_a_few_rows(self) -> bool:
        """Whether that is all that the queue holds."""
        values = (message.value or b"" for message in self.queue)
        return 0 < self.nbytes <= FEW_BYTES and all(map(holds_only_rows, values))

    def move_to(self, position: int) -> None:
        if position < self.position:
            self.unread, self.queue, self.nbytes = position, deque(), 0
        while self.queue and self.queue[0].offset < position:
            self.nbytes -= size_of(self.queue.popleft())
        self.unread = max(self.unread, position)


class Lanes(dict[str, Lane]):
    def deal(self, messages: Iterable[Message], start: int, end: int) -> None:
        """Give all the records from `start` to `end` to the lanes that go on among them."""
        taking = {name: lane for name, lane in self.items() if start <= lane.unread < end}
        for message in messages:
            lane = taking.get(model_of(message))
            if lane is not None and message.offset >= lane.unread:
                lane.queue.append(message)
                lane.nbytes += size_of(message)
        for lane in taking.values():
            lane.unread = end

    def catch_up(self, log: Log, place: Place, start: int, end: int, room: int) -> None:
        """Read a stretch of the journal again, once for all the lanes that need it."""
        messages, size = [], 0
        for message in log.read(place, start, end):
            messages.append(message)
            if (size := size + size_of(message)) > max(_READ_BYTES, room):
                end = message.offset + 1
                break
        self.deal(messages, start, end)

    def trim(self, most_bytes: int) -> None:
        """Let go of the last records of the longest queues."""
        excess = sum(lane.nbytes for lane in self.values()) - most_bytes
        longest: Sequence[Lane] = sorted(self.values(), key=lambda lane: -lane.nbytes)
        for lane in longest:
            while excess > 0 and lane.queue:
                dropped = lane.queue.pop()
                lane.unread, lane.nbytes = dropped.offset, lane.nbytes - size_of(dropped)
                excess -= size_of(dropped)

    def finished(self, end: int) -> set[str]:
        return {name for name, lane in self.items() if lane.position >= end}
