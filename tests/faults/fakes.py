"""Kafka and Redis in memory. test_contract.py holds them to what the real adapters do."""

import copy
import math
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import count

from stream_app.runtime.ports import (
    Fetched,
    Obstacle,
    Outage,
    OutOfRange,
    Place,
    TopicFacts,
    Written,
)
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.wire.limits import RECORD_BYTES
from tests.runtime.rig import Stored


@dataclass
class _Partition:
    entries: list = field(default_factory=list)
    """Every offset ever used. None is an aborted message, or a transaction's marker."""
    first: int = 0


class FakeLog:
    """A broker with one consumer group. Past `bookmark` come an operator's tools."""

    def __init__(self, clock):
        self._clock, self._ids = clock, count(1)
        self._topics, self.bookmarks, self.limits = {}, {}, {}
        self.barred = {}
        """Topics that the workers cannot use, with "no_describe" or "no_read"."""

    def append(self, messages):
        return [each.offset for each in self.write(messages)]

    def write(self, messages, meanwhile=lambda: None):
        written = []
        for place, key, value in messages:
            if len(value or b"") > self.limits.get(place.topic, math.inf):
                raise Outage("kafka", f"{len(value)} bytes are too many for {place.topic}")
            entries, time = self._partition(place).entries, int(self._clock() * 1000)
            written.append(Written(place, key, value, len(entries), time))
            entries.append(Stored(len(entries), time, key, value))
        meanwhile()
        return written

    def read(self, place, start, end):
        partition = self._partition(place)
        if start < min(end, partition.first):
            raise Outage("kafka", f"{place.topic} no longer has offset {start}")
        return filter(None, partition.entries[start:end])

    def poll(self, positions):
        found = {}
        for place, offset in positions.items():
            first, end = self.bounds(place)
            if place.topic in self.barred or not first <= offset <= end:
                raise Outage("kafka", f"{place} cannot be read from {offset}")
            found[place] = Fetched(list(self.read(place, offset, end)), end, end)
        return found

    def bounds(self, place):
        partition = self._partition(place)
        return partition.first, len(partition.entries)

    def describe(self, topics):
        if denied := [name for name in topics if self.barred.get(name) == "no_describe"]:
            raise Outage("kafka", f"not authorized: {denied}")
        known = ((name, *self._topics[name]) for name in topics if name in self._topics)
        return {name: TopicFacts(id_, len(partitions)) for name, id_, partitions in known}

    def largest(self, topic):
        return self.limits.get(topic, RECORD_BYTES)

    def bookmark(self, place):
        return self.bookmarks.get(place)

    def create(self, topic, partitions):
        self._topics[topic] = f"{next(self._ids):08x}", [_Partition() for _ in range(partitions)]

    def delete(self, topic):
        del self._topics[topic]

    def recreate(self, topic):
        self.create(topic, len(self._topics[topic][1]))
        self.bookmarks = {p: mark for p, mark in self.bookmarks.items() if p.topic != topic}

    def add_partition(self, topic):
        self._topics[topic][1].append(_Partition())

    def truncate(self, place, first):
        partition = self._partition(place)
        partition.first = max(partition.first, first)

    def compact(self, place):
        """Keep each key's last message, unless that is a tombstone."""
        entries = self._partition(place).entries
        last = {each.key: each for each in entries if each}
        entries[:] = [
            each if each and each.value and last[each.key] is each else None for each in entries
        ]

    def abort(self, place, value):
        self._partition(place).entries += [None, None]

    def untruncated(self):
        """Give a copy that still has all that was ever written to today's topics."""
        whole = copy.copy(self)
        whole._topics = {
            name: (id_, [_Partition(each.entries) for each in partitions])
            for name, (id_, partitions) in self._topics.items()
        }
        return whole

    def _partition(self, place):
        partitions = self._topics.get(place.topic, ("", []))[1]
        if place.partition >= len(partitions):
            raise Outage("kafka", f"there is no {place}")
        return partitions[place.partition]


class FakeGroup:
    """Deals partitions to members. One that was put out goes on until it hears of that."""

    def __init__(self, log, topics, random):
        self.log, self.random, self._topics = log, random, topics
        self.generation, self.shares = 0, {}

    def join(self):
        member = FakeFeed(self)
        self.rebalance([*self.shares, member])
        return member

    def expel(self, member):
        self.rebalance([each for each in self.shares if each is not member])

    def visible(self):
        return self.log.describe(
            [t for t in self._topics if self.log.barred.get(t) != "no_describe"]
        )

    def obstacles(self):
        missing = dict.fromkeys(set(self._topics) - self.visible().keys(), "missing")
        causes = missing | self.log.barred
        return [Obstacle(topic, cause, f"{topic}: {cause}") for topic, cause in causes.items()]

    def rebalance(self, members=None):
        self.generation += 1
        self.shares = {member: set() for member in (self.shares if members is None else members)}
        for topic, facts in self.visible().items():
            for number in range(facts.partitions if self.shares else 0):
                self.random.choice(list(self.shares.values())).add(Place(topic, number))


class FakeFeed:
    def __init__(self, group):
        self._group, self._generation, self._share = group, 0, None

    def assignment(self):
        group = self._group
        if self._generation != group.generation and group.random.random() < 0.5:
            if self._share is not None:
                self._share = None
            elif self not in group.shares:
                group.rebalance([*group.shares, self])
            else:
                self._generation, self._share = group.generation, frozenset(group.shares[self])
        return self._share

    def fetch(self, positions, hurry=False):
        log, fetched = self._group.log, {}
        for place, offset in positions.items():
            if place.topic in log.barred:
                continue
            first, end = log.bounds(place)
            if not first <= offset <= end:
                raise OutOfRange([place])
            stop = min(end, offset + self._group.random.choice((0, 1, 2, 5, 50, 50)))
            fetched[place] = Fetched(list(log.read(place, offset, stop)), stop, end)
        return fetched

    def obstacles(self):
        return self._group.obstacles()

    def rest(self):
        """Time passes between steps here."""

    def commit(self, bookmarks):
        group = self._group
        if self._generation != group.generation or not self._share.issuperset(bookmarks):
            return False
        if any(place.topic in group.log.barred for place in bookmarks):
            return False
        group.log.bookmarks.update(bookmarks)
        return True


class FakeJobs:
    """Runs a job at once, or whenever `run_one` picks it. Its effort is drawn too."""

    def __init__(self, random, clock, deferral):
        self._random, self.clock, self._deferral = random, clock, deferral
        self.waiting, self._effort = [], 0.0

    def start(self, work, patience):
        future = Future()
        self.waiting.append((work, future))
        if self._random.random() >= self._deferral:
            self.run_one(-1)
        return future

    def run_one(self, index=None):
        if index is None:
            index = self._random.randrange(len(self.waiting))
        work, future = self.waiting.pop(index)
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    def wait(self, seconds):
        """Time passes between steps here."""

    def effort(self):
        if self._random.random() < self._deferral / 4:
            self._effort += self._random.choice((0.3, 1.5))
        return self._effort


class FakeStore(MemoryStore):
    """`trouble` is None, "down", "full" or "read-only"."""

    trouble = None

    def claim(self, partition, token):
        self._refuse("down", "full", "read-only")
        return super().claim(partition, token)

    def commit(self, lease, writes):
        self._refuse("down", "full", "read-only")
        return super().commit(lease, writes)

    def holds(self, lease):
        self._refuse("down")
        return super().holds(lease)

    def note(self, *arguments):
        self._refuse("down", "full", "read-only")
        return super().note(*arguments)

    def keys(self, *arguments):
        self._refuse("down")
        return super().keys(*arguments)

    def get(self, *arguments):
        self._refuse("down")
        return super().get(*arguments)

    def read(self, *arguments):
        self._refuse("down")
        return super().read(*arguments)

    def skim(self, *arguments):
        self._refuse("down")
        return super().skim(*arguments)

    def ranked(self, *arguments):
        self._refuse("down")
        return super().ranked(*arguments)

    def backup(self):
        copies = ({key: dict(each) for key, each in t.items()} for t in (self.tables, self.ranks))
        return dict(self.leases), *copies

    def roll_back(self, backup):
        self.wipe()
        self.leases.update(backup[0])
        for mine, saved in zip((self.tables, self.ranks), backup[1:], strict=True):
            mine.update({key: dict(each) for key, each in saved.items()})

    def wipe(self):
        for each in (self.leases, self.tables, self.ranks):
            each.clear()

    def _refuse(self, *troubles):
        if self.trouble in troubles:
            raise Outage("redis", self.trouble)


def flip_bit(store, random):
    """Flip a bit of a value, a key or a rank, in any table. Give the table's name."""
    filled = sorted(place for place, table in store.tables.items() if table)
    if not filled:
        return False
    place = random.choice(filled)
    values, ranks = store.tables[place], store.ranks[place]
    key, part = random.choice(sorted(values)), random.choice(("value",) * 4 + ("key", "rank"))
    if part == "rank" and key in ranks:
        ranks[key] ^= 1 << random.randrange(12)
    elif part == "key":
        table = random.choice((values, ranks)) if key in ranks else values
        table[_flipped(key.encode(), random).decode(errors="replace")] = table.pop(key)
    else:
        values[key] = _flipped(values[key], random)
    return place[1]


def _flipped(content, random):
    changed = bytearray(content)
    changed[random.randrange(len(changed))] ^= 1 << random.randrange(8)
    return bytes(changed)
