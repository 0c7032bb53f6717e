"""What the runtime needs from Kafka, Redis and the metrics.

An error's type chooses the response: an InputError is dead-lettered, an Outage is retried with the
partition paused, Fenced drops the partition's memory, and all else halts a model or the worker.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from stream_app.wire import limits, parts

_T = TypeVar("_T")
Cause: TypeAlias = Literal[
    "no_describe", "no_read", "missing", "no_leader", "registry", "extra", "failing"
]

# What a message takes besides its value: a model's name as its key, a header, and Kafka's frames.
_FRAME_BYTES = 2048
_SURE_BYTES = limits.LEAST_MESSAGE_BYTES - _FRAME_BYTES


class Outage(ConnectionError):
    """A server did not answer, or cannot take the request now. The request may have been done."""

    def __init__(self, server: str, message: str) -> None:
        super().__init__(f"{server}: {message}")
        self.server = server


class Fenced(Exception):
    """The stored state is no longer the one that this worker claimed."""


class Place(NamedTuple):
    topic: str
    partition: int


class Message(Protocol):
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int | None:
        """Milliseconds since 1970."""

    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...


class Outgoing(NamedTuple):
    place: Place
    key: bytes | None
    value: bytes | None
    """None is a tombstone, which deletes its key from a compacted topic."""


class Written(NamedTuple):
    """A message that Kafka has confirmed, exactly as a reader will get it."""

    place: Place
    key: bytes | None
    value: bytes
    offset: int
    timestamp: int


class TopicFacts(NamedTuple):
    id: str
    partitions: int


class Bookmark(NamedTuple):
    """A consumer group's offset, and the id of the topic in which it was taken."""

    offset: int
    topic_id: str


class Fetched(NamedTuple):
    messages: Sequence[Message]
    end: int
    """The offset to read next. It may lie past the last message, behind aborted ones."""
    high_water: int


class Log(Protocol):
    def append(self, messages: Sequence[Outgoing]) -> list[int]:
        """Write and give the offsets. After an Outage, each partition has a prefix of its share."""

    def write(self, messages: Sequence[Outgoing], meanwhile: Callable[[], None]) -> list[Written]:
        """Append, and give the messages back; or none, if their offsets or times are in doubt.

        `meanwhile` is called while they are on their way, and may use the log itself.
        """

    def read(self, place: Place, start: int, end: int) -> Iterator[Message]: ...

    def poll(self, positions: Mapping[Place, int]) -> dict[Place, Fetched]:
        """Give what has come from these offsets on, or a few megabytes of it, with no wait."""

    def bounds(self, place: Place) -> tuple[int, int]:
        """Give the first offset that is kept, and the next to be written."""

    def describe(self, topics: Sequence[str]) -> dict[str, TopicFacts]:
        """Describe those of the topics that exist."""

    def bookmark(self, place: Place) -> Bookmark | None: ...

    def largest(self, topic: str) -> int | None:
        """Give the topic's limit on a message's size, unless Kafka does not tell."""


def room_for(log: Log, topic: str, size: int) -> int:
    """Give the bytes that a value may have. Kafka is asked only if `size` may be too many."""
    if size <= _SURE_BYTES:
        return _SURE_BYTES
    largest = min(log.largest(topic) or limits.ASSUMED_MESSAGE_BYTES, limits.RECORD_BYTES)
    return max(largest - _FRAME_BYTES, _SURE_BYTES)


def event_messages(log: Log, place: Place, key: bytes, event: bytes) -> list[Outgoing]:
    """Give an event that is to be published as one message, or else as its parts."""
    fits = len(event) <= room_for(log, place.topic, len(event))
    return [Outgoing(place, key, each) for each in ([event] if fits else parts.split_event(event))]


def topic_id(log: Log, topic: str) -> str:
    facts = log.describe([topic]).get(topic)
    if facts is None:
        raise Outage("kafka", f"the topic {topic} does not exist")
    return facts.id


@dataclass
class TableWrite:
    """Changes to one table, done in this order. A key with a rank can be found by `ranked`."""

    table: str
    clear: bool = False
    deletes: set[str] = field(default_factory=set)
    puts: dict[str, bytes] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)


class Lease(NamedTuple):
    partition: int
    token: str
    revision: int


class Skimmed(NamedTuple):
    size: int
    content: TableWrite | None
    """What would fill an empty table so, if it was read."""


class Store(Protocol):
    """For each journal partition, named tables of bytes by text key."""

    def claim(self, partition: int, token: str) -> Lease:
        """Take the partition, so that every earlier lease is fenced."""

    def holds(self, lease: Lease) -> bool: ...

    def commit(self, lease: Lease, writes: Sequence[TableWrite]) -> Lease:
        """Write all or nothing, or raise Fenced. The same commit twice succeeds and writes once."""

    def note(self, partition: int, table: str, key: str, value: bytes | None) -> None:
        """Write or delete one value, with no lease. No model's state may depend on it."""

    def get(
        self, partition: int, table: str, keys: Sequence[str], most_bytes: int | None = None
    ) -> list[bytes | None]:
        """Give the keys' values, or only the first ones, until they exceed `most_bytes`.

        A key that has a rank but has lost its value gives no bytes, and not None.
        """

    def keys(self, partition: int, table: str) -> list[str]: ...

    def read(self, partition: int, tables: Sequence[str]) -> list[dict[str, bytes]]:
        """Read whole tables, all as of one moment."""

    def skim(self, partition: int, most_bytes: Mapping[str, int]) -> list[Skimmed]:
        """Count each table's entries, and read it if its values take no more than so many bytes.

        A store may also leave a table of very many entries unread.
        """

    def ranked(self, partition: int, table: str, lowest: int, count: int) -> list[tuple[str, int]]:
        """Give up to `count` keys and their ranks, in order, from rank `lowest` on."""


class OutOfRange(Exception):
    def __init__(self, places: Sequence[Place]) -> None:
        self.places = places


@dataclass(frozen=True)
class Obstacle:
    """What keeps one topic from being read, while Kafka answers."""

    topic: str
    cause: Cause
    message: str
    """Names the topic, and what would mend it."""
    partitions: tuple[int, ...] = ()
    """Those that it concerns, if not all."""
    models: tuple[str, ...] = ()
    """Those that a mapped topic feeds. The service's own topics concern all, and name none."""

    def hides(self, place: Place) -> bool:
        """Tell whether even the partition's bounds cannot be had."""
        concerned = not self.partitions or place.partition in self.partitions
        return place.topic == self.topic and concerned and self.cause != "no_read"


class Feed(Protocol):
    """A member of the consumer group."""

    def assignment(self) -> frozenset[Place] | None:
        """Give this member's partitions, or None during a rebalance."""

    def fetch(self, positions: Mapping[Place, int], hurry: bool = False) -> dict[Place, Fetched]:
        """Read from exactly these offsets, or raise OutOfRange.

        It waits briefly for messages, unless in a `hurry`. A topic that cannot be read gives none.
        """

    def obstacles(self) -> Sequence[Obstacle]:
        """Give what the last fetch knew, for each topic that cannot be read, assigned or not."""

    def rest(self) -> None:
        """Wait briefly, after an outage."""

    def commit(self, bookmarks: Mapping[Place, Bookmark]) -> bool:
        """Give False if the group is rebalancing or silent, and raise Outage if it refuses."""


class Jobs(Protocol):
    """Runs work that may be too long for the worker's loop to wait for."""

    def start(self, work: Callable[[], _T], patience: float) -> Future[_T]:
        """Wait up to `patience` seconds for the work. After that it goes on by itself."""

    def wait(self, seconds: float) -> None:
        """Wait until a job ends, if any is running, but no longer than this."""

    def clock(self) -> float:
        """Give seconds since any moment. No result may depend on it."""

    def effort(self) -> float:
        """Give the seconds of CPU time that the calling thread has used."""


class Meter(Protocol):
    def dead_letter(self, reason: str) -> None: ...
    def skipped(self, reason: str) -> None: ...
    def outage(self, server: str) -> None: ...
    def committed(self, journalled_at: float) -> None:
        """Note that a batch, whose first record was appended at this time, is published."""

    def damaged(self) -> None:
        """Note that stored state was found damaged."""
