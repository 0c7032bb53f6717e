"""The log and the feed on a real broker: threads, compaction, and bytes after decompression."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from stream_app.adapters import kafka_fetching
from stream_app.adapters.kafka_batches import Batches
from stream_app.adapters.kafka_log import KafkaLog
from stream_app.runtime.ports import Outage, Outgoing, Place
from stream_app.settings import Settings
from stream_app.wire import limits
from stream_app.wire.limits import MIB
from tests.faults.deployment import KafkaOperator, patiently
from tests.faults.test_contract import faust_member
from tests.memory import within
from tests.service.harness import eventually


@pytest.fixture
def settings(servers):
    return Settings(brokers=servers.brokers, topic_prefix=uuid.uuid4().hex)


@pytest.fixture
def log(settings):
    with closing(KafkaLog(settings)) as opened:
        yield opened


def new_topic(settings, partitions=1, configs=()):
    topic = uuid.uuid4().hex
    KafkaOperator(settings).create(topic, partitions, configs)
    return [Place(topic, number) for number in range(partitions)]


def send_zstd(settings, place, values, batch_bytes=MIB):
    options = {"compression.type": "zstd", "compression.level": 1, "linger.ms": 200}
    options |= {"message.max.bytes": 10**9, "batch.size": batch_bytes, "enable.idempotence": True}
    producer, failures = Producer({"bootstrap.servers": settings.brokers, **options}), []
    producer.list_topics(place.topic)
    for value in values:
        producer.produce(
            place.topic,
            value,
            partition=place.partition,
            on_delivery=lambda error, _: failures.append(error),
        )
        if len(producer) > 16:
            producer.flush()
    producer.flush()
    assert not any(failures)


def test_threads_share_a_log_and_one_that_fails_harms_no_other(settings, log):
    places = new_topic(settings, 4)

    def work(place):
        for number in range(15):
            value = b"%d" % number
            assert log.append([Outgoing(place, b"k", value)]) == [number]
            assert log.bounds(place) == (0, number + 1)
            assert [m.value for m in log.read(place, number, number + 1)] == [value]
            assert log.describe([place.topic])[place.topic].partitions == 4

    def fail():
        for _ in range(3):
            with pytest.raises(Outage):
                log.append([Outgoing(places[0]._replace(partition=9), b"k", b"")])
            with pytest.raises(Outage):
                list(log.read(places[0], 99, 100))

    patiently(lambda: [log.bounds(place) for place in places])
    with ThreadPoolExecutor(5) as threads:
        for job in [threads.submit(fail), *(threads.submit(work, place) for place in places)]:
            job.result()


def test_abandoned_reads_hold_no_connection(settings, log):
    (place,) = new_topic(settings)
    patiently(lambda: log.append([Outgoing(place, b"k", b"v")] * 3))
    log.bounds(place)
    before = set(threading.enumerate())
    reads = [log.read(place, 0, 3) for _ in range(20)]
    assert [next(read).offset for read in reads] == [0] * 20
    assert set(threading.enumerate()) <= before


def test_a_read_ends_on_a_compacted_topic(settings, log):
    admin = AdminClient({"bootstrap.servers": settings.brokers})
    soon = ConfigEntry("log.cleaner.backoff.ms", "100", incremental_operation=AlterConfigOpType.SET)
    broker = ConfigResource("broker", str(min(admin.list_topics().brokers)), None, None)
    broker.add_incremental_config(soon)
    admin.incremental_alter_configs([broker])[broker].result()
    eager = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    (place,) = new_topic(settings, configs=eager)
    for key, value in [(b"a", b"1"), (b"b", b"1"), (b"c", b"1"), (b"b", b"2"), (b"c", None)]:
        patiently(lambda key=key, value=value: log.append([Outgoing(place, key, value)]))

    def read(start, end):
        return [(m.offset, m.key, m.value) for m in log.read(place, start, end)]

    eventually(lambda: log.append([Outgoing(place, b"z", b"")]) and len(read(0, 3)) == 1)
    assert read(0, 3) == [(0, b"a", b"1")]
    assert read(1, 3) == []
    assert read(2, 5) == [(3, b"b", b"2"), (4, b"c", None)]


@pytest.mark.parametrize(("gone", "offsets"), [(True, []), (False, [0, 1, 2])])
def test_an_empty_answer_ends_a_read_only_if_the_rest_is_gone(
    gone, offsets, settings, log, monkeypatch
):
    """A broker's cleaner may leave no batch at the end of a partition, and slow storage is late."""
    (place,) = new_topic(settings)
    patiently(lambda: log.append([Outgoing(place, b"k", b"v")] * 3))
    request, calls = kafka_fetching._request, count()

    def answer(*arguments):
        return (Batches(b"", None), 3) if gone or not next(calls) else request(*arguments)

    monkeypatch.setattr(kafka_fetching, "_request", answer)
    assert [message.offset for message in log.read(place, 0, 3)] == offsets


@pytest.mark.long
def test_a_compressed_backlog_is_handed_over_in_bounded_and_fair_shares(settings, log):
    backlog, bystander = new_topic(settings, 2)
    size = 7_300_000
    send_zstd(settings, backlog, [bytes(size)] * 320)
    with within(48):
        assert [len(message.value) for message in log.read(backlog, 300, 320)] == [size] * 20
    with faust_member(settings, backlog.topic) as feed, within(80):
        eventually(feed.assignment)
        positions, offsets, heard = {backlog: 0, bystander: 0}, [], None
        while positions[backlog] < 320:
            fetched = feed.fetch(positions)
            sizes = [len(m.value) for each in fetched.values() for m in each.messages]
            assert sum(sizes) <= limits.FETCH_BYTES + size
            positions |= {place: each.end for place, each in fetched.items()}
            if backlog in fetched and fetched[backlog].messages:
                if not offsets:
                    log.append([Outgoing(bystander, None, b"small")])
                # The runtime may take only some, and ask for the rest again.
                offsets += [message.offset for message in fetched[backlog].messages[:4]]
                positions[backlog] = offsets[-1] + 1
            if heard is None and positions[bystander]:
                heard = positions[backlog]
            del fetched
        assert offsets == list(range(320))
        assert heard < 320


def test_a_hurried_fetch_never_waits_for_messages(settings, log, monkeypatch):
    (place,) = new_topic(settings)
    with faust_member(settings, place.topic) as feed:
        eventually(feed.assignment)
        monkeypatch.setattr("stream_app.worker.feed._WAIT_SECONDS", 3600)
        assert not feed.fetch({place: 0}, hurry=True)[place].messages
        log.append([Outgoing(place, None, b"a")])
        (message,) = eventually(lambda: feed.fetch({place: 0}, hurry=True)[place].messages)
        assert message.value == b"a"


def test_a_message_that_expands_too_far_is_a_dead_letter_and_the_partition_goes_on(service):
    row = b'{"model": "neighbours", "y": 1}'
    place = Place(service.topics.observations, 1)
    send_zstd(service.settings, place, [row, bytes(100 * MIB), row], batch_bytes=200 * MIB)
    service.await_view("neighbours", rows=2)

    def letters():
        found = (event["data"] for event in service.events(service.topics.dead_letters))
        return [letter for letter in found if "104,857,6" in letter["cause"]]

    (letter,) = eventually(letters)
    assert (letter["reason"], letter["topic"], letter["partition"]) == ("too_large", *place)
    assert (letter["original"], letter["truncated"]) == ("", True)
    messages = service.log.read(place, *service.log.bounds(place))
    before, after = (m.offset for m in messages if m.value == row)
    assert before < letter["offset"] < after
