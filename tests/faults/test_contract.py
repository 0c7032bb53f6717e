"""One suite for the fakes and the real adapters, so that the simulation's world is a true one."""

import asyncio
import queue
import threading
import time
import uuid
from contextlib import closing, contextmanager
from random import Random
from typing import Any, NamedTuple

import pytest
import redis

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.adapters.redis_store import RedisStore
from stream_app.runtime.ports import (
    Bookmark,
    Fenced,
    Outage,
    Outgoing,
    OutOfRange,
    Place,
    TableWrite,
)
from stream_app.settings import Settings
from stream_app.worker.app import App
from tests.faults.deployment import PATIENCE_SECONDS, KafkaOperator, patiently, redis_trouble
from tests.faults.fakes import FakeGroup, FakeLog, FakeStore
from tests.service.harness import eventually

both = pytest.fixture(params=["fake", "real"])


def real_settings(request):
    stack = request.getfixturevalue("stack")
    return Settings(brokers=stack.brokers, redis_url=stack.redis_url, topic_prefix=uuid.uuid4().hex)


class Kafka(NamedTuple):
    log: Any
    operator: Any
    member: Any
    place: Place

    def write(self, *values):
        return patiently(lambda: self.log.append([Outgoing(self.place, b"k", v) for v in values]))


@both
def kafka(request):
    place = Place(uuid.uuid4().hex, 1)
    if request.param == "fake":
        log = FakeLog(time.time)
        log.create(place.topic, 2)
        member = contextmanager(lambda: (yield FakeGroup(log, [place.topic], Random(0)).join()))
        yield Kafka(log, log, member, place)
        return
    settings = real_settings(request)
    operator = KafkaOperator(settings)
    operator.create(place.topic, 2, {"message.timestamp.type": "LogAppendTime"})
    with closing(KafkaLog(settings)) as log:
        yield Kafka(log, operator, lambda: faust_member(settings, place.topic), place)


@contextmanager
def faust_member(settings, topic):
    feeds, done = queue.Queue(), threading.Event()

    def consume(feed):
        feeds.put(feed)
        done.wait()

    async def live():
        app = App(settings, [topic], consume)
        await app.start()
        await asyncio.to_thread(done.wait)
        await app.stop()

    thread = threading.Thread(target=asyncio.run, args=(live(),), daemon=True)
    thread.start()
    try:
        yield feeds.get(timeout=PATIENCE_SECONDS)
    finally:
        done.set()
        thread.join(PATIENCE_SECONDS)


def fetch_up_to(feed, place, start, end):
    values, deadline = [], time.monotonic() + PATIENCE_SECONDS
    while start < end:
        assert time.monotonic() < deadline, f"stuck at {start}"
        if fetched := patiently(lambda at=start: feed.fetch({place: at})).get(place):
            values += [message.value for message in fetched.messages]
            start = fetched.end
    return values


def test_a_poll_gives_what_has_come_to_several_partitions(kafka):
    log, place, other = kafka.log, kafka.place, kafka.place._replace(partition=0)
    kafka.write(b"a", b"b")
    kafka.operator.abort(place, b"aborted")
    eventually(lambda: log.bounds(place) == (0, 4))
    found = log.poll({place: 1, other: 0})
    assert ([m.value for m in found[place].messages], *found[place][1:]) == ([b"b"], 4, 4)
    assert tuple(found[other]) == ([], 0, 0)
    with pytest.raises(Outage):
        log.poll({place: 5})
    assert log.poll({place: 4})[place].end == 4


def test_log_keeps_order_and_hides_aborted_messages(kafka):
    log, place = kafka.log, kafka.place
    assert patiently(lambda: log.bounds(place)) == (0, 0)
    assert kafka.write(b"a", b"b") == [0, 1]
    kafka.operator.abort(place, b"aborted")
    eventually(lambda: log.bounds(place) == (0, 4))
    assert kafka.write(b"c", b"d") == [4, 5]
    messages = list(log.read(place, 1, 5))
    assert [(m.offset, m.key, m.value) for m in messages] == [(1, b"k", b"b"), (4, b"k", b"c")]
    assert abs(messages[0].timestamp / 1000 - time.time()) < PATIENCE_SECONDS
    assert list(log.read(place, 2, 4)) == []
    assert log.bounds(place._replace(partition=0)) == (0, 0)


def test_log_gives_back_what_a_reader_gets(kafka):
    log, place = kafka.log, kafka.place
    messages = [Outgoing(place, b"k", value) for value in (b"a", b"b")]
    first, second = eventually(lambda: patiently(lambda: log.write(messages, lambda: None)))
    read = log.read(place, first.offset, second.offset + 1)
    assert [first, second] == [(place, m.key, m.value, m.offset, m.timestamp) for m in read]


def test_log_can_be_used_during_a_write(kafka):
    kafka.write(b"a")
    kafka.log.write([Outgoing(kafka.place, b"k", b"b")], lambda: kafka.write(b"c"))
    assert [message.value for message in kafka.log.read(kafka.place, 0, 3)] == [b"a", b"b", b"c"]


def test_log_gives_nothing_back_from_a_write_that_had_time_for_a_retry(request, monkeypatch):
    settings, place = real_settings(request), Place(uuid.uuid4().hex, 0)
    KafkaOperator(settings).create(place.topic, 1)
    monkeypatch.setattr("stream_app.adapters.kafka_log._RETRY_MS", 0)
    with closing(KafkaLog(settings)) as log:
        assert patiently(lambda: log.write([Outgoing(place, b"k", b"a")], lambda: None)) == []
        assert [message.value for message in log.read(place, 0, 1)] == [b"a"]


def test_log_never_reads_past_an_expired_start_in_silence(kafka):
    kafka.write(b"a", b"b", b"c")
    kafka.operator.truncate(kafka.place, 2)
    assert kafka.log.bounds(kafka.place) == (2, 3)
    with pytest.raises(Outage):
        list(kafka.log.read(kafka.place, 1, 3))


def test_log_tells_a_recreated_topic_from_a_grown_one(kafka):
    log, topic = kafka.log, kafka.place.topic
    kafka.write(b"a")
    before = log.describe([topic, "absent"])
    assert list(before) == [topic]
    with pytest.raises(Outage):
        log.append([Outgoing(Place(topic, 2), None, b"")])
    kafka.operator.add_partition(topic)
    assert log.describe([topic])[topic] == (before[topic].id, 3)
    kafka.operator.recreate(topic)
    assert log.describe([topic])[topic].id != before[topic].id
    assert kafka.write(b"b") == [0]


def test_feed_reads_from_exactly_where_it_is_told(kafka):
    place = kafka.place
    kafka.write(b"a", b"b", b"c")
    kafka.operator.abort(place, b"aborted")
    assert patiently(lambda: kafka.log.bookmark(place)) is None
    with kafka.member() as feed:
        assert eventually(feed.assignment) == {place, place._replace(partition=0)}
        assert fetch_up_to(feed, place, 1, 5) == [b"b", b"c"]
        assert fetch_up_to(feed, place, 0, 5) == [b"a", b"b", b"c"]
        assert feed.fetch({}) == {}

        eventually(lambda: feed.commit({place: Bookmark(2, "its id")}))
        assert kafka.log.bookmark(place) == (2, "its id")
        assert not feed.commit({Place("not its own", 0): Bookmark(1, "")})

        kafka.operator.truncate(place, 2)
        for offset in (1, 9):
            with pytest.raises(OutOfRange) as caught:
                fetch_up_to(feed, place, offset, 10)
            assert caught.value.places == [place]
        assert fetch_up_to(feed, place, 2, 5) == [b"c"]


class Redis(NamedTuple):
    store: Any
    trouble: Any
    wipe: Any


@both
def server(request):
    if request.param == "fake":
        store = FakeStore()

        @contextmanager
        def trouble(kind):
            store.trouble = kind
            yield
            store.trouble = None

        yield Redis(store, trouble, store.wipe)
        return
    settings, stack = real_settings(request), request.getfixturevalue("stack")
    with closing(RedisStore(settings)) as store, redis.from_url(stack.redis_url) as client:
        yield Redis(store, lambda kind: redis_trouble(stack, kind), client.flushdb)


def put(value):
    return [TableWrite("t", puts={"key": value})]


def test_store_clears_then_deletes_then_puts(server):
    store = server.store
    keys = [f"k{n}" for n in range(2500)]
    many = TableWrite("t", puts=dict.fromkeys(keys, b"\x00"), ranks={k: int(k[1:]) for k in keys})
    lease = store.commit(store.claim(0, "a"), [many, TableWrite("t#ranks", puts={"é": b""})])
    assert store.skim(0, {"t": 0}) + store.skim(1, {"t": 0}) == [(2500, None), (0, TableWrite("t"))]

    lease = store.commit(lease, [TableWrite("t", deletes=set(keys[2:-1]), puts={"k2": b"new"})])
    assert store.get(0, "t", ["k2", "k3", "k0"]) == [b"new", None, b"\x00"]
    assert store.ranked(0, "t", 1, 5) == [("k1", 1), ("k2499", 2499)]
    assert store.ranked(0, "t", 0, 1) == [("k0", 0)]

    assert store.get(0, "t", ["k3", "k0", "k2", "k1"], 3) == [None, b"\x00", b"new"]
    assert sorted(store.keys(0, "t")) == ["k0", "k1", "k2", "k2499"]
    store.note(0, "t", "k1", None)
    store.note(0, "t", "noted", b"!")
    assert store.get(0, "t", ["k1", "noted"]) == [b"", b"!"], "a rank with no value is damage"
    values = {"k0": b"\x00", "k2": b"new", "k2499": b"\x00", "noted": b"!"}
    whole = TableWrite("t", puts=values, ranks={"k0": 0, "k1": 1, "k2499": 2499})
    assert store.skim(0, {"t": 6, "t#ranks": 0}) == [(4, whole), (1, None)]
    assert store.skim(0, {"t": 5}) == [(4, None)]

    store.commit(lease, [TableWrite("t", clear=True, puts={"only": b"1"})])
    assert store.read(0, ["t", "t#ranks", "none"]) == [{"only": b"1"}, {"é": b""}, {}]
    assert store.ranked(0, "t", 0, 5) == []


def test_store_fences_every_lease_but_the_latest(server):
    store = server.store
    first = store.claim(0, "a")
    second = store.commit(first, put(b"1"))
    assert store.commit(first, put(b"resent")) == second
    third = store.commit(second, [])
    neighbour, usurper = store.claim(1, "a"), store.claim(0, "b")
    for lease in (first, second, third):
        assert not store.holds(lease)
        with pytest.raises(Fenced):
            store.commit(lease, put(b"2"))
    assert store.get(0, "t", ["key"]) == [b"1"]
    assert store.holds(usurper)
    assert store.holds(neighbour)
    # Its own token with a revision from the future: Redis went back in time.
    with pytest.raises(Fenced):
        store.commit(usurper._replace(revision=usurper.revision + 1), [])
    server.wipe()
    with pytest.raises(Fenced):
        store.commit(neighbour, [])


@pytest.mark.parametrize("trouble", ["down", "full", "read-only"])
def test_store_in_trouble_writes_nothing(server, trouble):
    store = server.store
    lease = store.commit(store.claim(0, "a"), put(b"1"))
    with server.trouble(trouble):
        with pytest.raises(Outage):
            store.commit(lease, [TableWrite("t", clear=True), *put(b"2")])
        with pytest.raises(Outage):
            store.claim(0, "b")
        if trouble != "down":
            assert store.holds(lease)
    assert patiently(lambda: store.get(0, "t", ["key"])) == [b"1"]
    assert store.holds(lease)
