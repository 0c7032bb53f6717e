"""The production runtime over a log in memory and a clock that the test moves. Nothing fails."""

import json
from collections import Counter, defaultdict
from itertools import count
from typing import NamedTuple

import msgspec

from stream_app.client.messages import Room
from stream_app.runtime.directory import Directory
from stream_app.runtime.node import Node
from stream_app.runtime.ports import Bookmark, Fetched, Outgoing, Place, TopicFacts, Written
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.settings import Settings
from stream_app.wire.limits import RECORD_BYTES


class Stored(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None


class Rig:
    """It is its own node's log and meter."""

    jobs = registry = None
    limit = RECORD_BYTES

    def __init__(self, topics=(), *, lazy=False, **defaults):
        """Unless it is `lazy`, every event is journalled and saved at once."""
        at_once = {} if lazy else {"gather_seconds": 0, "save_seconds": 0}
        self.settings = Settings(partitions=1, defaults=defaults, topics=list(topics), **at_once)
        self.topics = self.settings.own_topics
        self.now = 1_700_000_000.0
        self.messages, self.firsts = defaultdict(list), {}
        self.store = MemoryStore()
        self.input_topic_id, self.damage = "input", 0
        self.skips = Counter()
        self._marks, self._tokens = {}, count()
        self.restart()

    def restart(self, *, offsets_committed=True):
        self._marks = self.node.bookmarks() if offsets_committed and hasattr(self, "node") else {}
        servers = self, self.store, self
        self.node = Node(
            self.settings, *servers, lambda: str(next(self._tokens)), self.registry, self.jobs
        )
        self.node.assign(Place(topic, 0) for topic in self.node.topics)

    def load(self, topics):
        """Take over these topics' messages. Those of the input topics count as journalled."""
        for topic, messages in topics.items():
            self.messages[Place(topic, 0)] = list(messages)
            self._marks[Place(topic, 0)] = Bookmark(len(messages), self.input_topic_id)

    def send(self, topic, *events, key=None):
        raw = (e if e is None or isinstance(e, bytes) else json.dumps(e).encode() for e in events)
        self.append([Outgoing(Place(topic, 0), key, value) for value in raw])
        self.settle()

    def observe(self, **fields):
        self.send(self.topics.observations, {"model": "m", **fields})

    def propose(self, **fields):
        """Give the answers of the decisions that follow at once."""
        return self._answers(self.topics.candidates, fields)

    def order(self, action, **fields):
        self.send(self.topics.control, {"model": "m", "action": action, **fields})
        return [each for each in self.decisions if each["cause"] == "control"][-1]

    def wait(self, seconds):
        self.now += seconds
        self.settle()

    def settle(self):
        while True:
            fetched = {
                place: Fetched(messages[offset:], len(messages), len(messages))
                for place, offset in self.node.positions(self.now).items()
                if offset < len(messages := self.messages[place])
            }
            ends = list(map(len, self.messages.values()))
            self.node.handle(fetched, self.now)
            if not (fetched or self.node.busy) and ends == list(map(len, self.messages.values())):
                return

    def events(self, topic):
        return [json.loads(message.value) for message in self.messages[Place(topic, 0)]]

    def data(self, topic):
        return [event["data"] for event in self.events(topic)]

    @property
    def decisions(self):
        return self.data(self.topics.decisions)

    @property
    def view(self):
        return msgspec.to_builtins(Directory(self.store, 1).model("m"))

    def _answers(self, topic, fields):
        before = len(self.decisions)
        self.send(topic, {"model": "m", **fields})
        return [answer for each in self.decisions[before:] for answer in each["candidates"]]

    def append(self, messages):
        offsets = []
        for place, key, value in messages:
            assert len(value or b"") < self.limit, f"too large for {place.topic}"
            offsets.append(len(self.messages[place]))
            self.messages[place].append(Stored(offsets[-1], int(self.now * 1000), key, value))
        return offsets

    def write(self, messages, meanwhile):
        pairs = zip(messages, self.append(messages), strict=True)
        meanwhile()
        return [Written(*message, offset, int(self.now * 1000)) for message, offset in pairs]

    def read(self, place, start, end):
        assert start >= self.firsts.get(place, 0), "that has expired"
        return iter(self.messages[place][start:end])

    def poll(self, positions):
        found = ((place, self.messages[place], offset) for place, offset in positions.items())
        return {place: Fetched(each[at:], len(each), len(each)) for place, each, at in found}

    def bounds(self, place):
        return self.firsts.get(place, 0), len(self.messages[place])

    def describe(self, topics):
        ids = dict.fromkeys(self.node.topics, self.input_topic_id)
        ids[self.topics.journal] = "journal"
        return {topic: TopicFacts(ids.get(topic, "output"), 1) for topic in topics}

    def largest(self, topic):
        return self.limit

    def bookmark(self, place):
        return self._marks.get(place)

    def dead_letter(self, reason):
        """Tests read the dead letters themselves."""

    def skipped(self, reason):
        self.skips[reason] += 1

    def damaged(self):
        self.damage += 1

    def outage(self, server):
        raise AssertionError(f"{server} cannot fail here")

    def committed(self, journalled_at):
        """Latency is judged with a real clock."""


ROOM = Room(Rig(), "any topic")
