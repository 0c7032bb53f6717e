"""Topics that somebody else made, with Kafka's default limit of 1 MiB."""

import json
import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from cloudevents.core.bindings.kafka import KafkaMessage, from_kafka_event
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from msgspec.structs import astuple, replace

from stream_app.adapters import kafka_log
from stream_app.adapters.kafka_connection import client_options
from stream_app.adapters.kafka_log import KafkaLog
from stream_app.client import SendFailed
from tests.faults import checker
from tests.service.harness import Service, eventually

ROWS = 10_000
IDS = [f"flight-{n}" for n in range(ROWS)]
X = np.random.default_rng(0).normal(size=(ROWS, 340))
Y = X[:, 3] + X[:, 290] + np.random.default_rng(1).normal(size=ROWS)
FIELDS = {f"x{j}": X[:, j] for j in range(40)}
MANY = [f"c{n}" for n in range(9000)]


def small_service(servers, folder, limit=2**20):
    variables = {"STREAM_APP_CREATE_TOPICS": "false", "STREAM_APP_PARTITIONS": "1"}
    service = Service(servers, folder, variables | {"STREAM_APP_SNAPSHOT_SECONDS": "2"})
    own = service.topics
    configs = {topic: {"max.message.bytes": str(limit)} for topic in astuple(own)}
    configs[own.journal]["message.timestamp.type"] = "LogAppendTime"
    configs[own.snapshots]["cleanup.policy"] = "compact"
    with closing(KafkaAdminClient(**client_options(service.settings))) as admin:
        topics = {t: {"num_partitions": 1, "configs": each} for t, each in configs.items()}
        admin.create_topics(topics, wait_for_metadata=True)
    return service


@pytest.fixture(scope="module")
def small(servers, tmp_path_factory):
    with small_service(servers, tmp_path_factory.mktemp("small")) as service:
        service.start_worker()
        yield service


def command(service, *arguments):
    words = [sys.executable, "-m", "stream_app", *map(str, arguments)]
    done = subprocess.run(words, env=os.environ | service.environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_large_blocks_backfills_decisions_and_exports_fit(small):
    client, followed = small.client, small.client.decisions("m", timeout=60)
    client.observe("m", Y, FIELDS, ids=IDS)
    small.await_view("m", rows=ROWS)
    answers = client.propose_many("m", X[:, 40:], [f"b{j}" for j in range(40, 340)], ids=IDS)
    assert [each.name for each in answers if each.status == "accepted"] == ["b290"]
    assert [each.rows for each in answers] == [ROWS] * 300

    client.configure("m", min_rows=50)
    values = np.random.default_rng(2).normal(size=(50, 9000))
    answers = client.propose_many("m", values, MANY, ids=IDS[:50], id="many")
    assert [(each.name, each.rows) for each in answers] == [(name, 50) for name in MANY]
    assert next(each for each in followed if each.candidate_id == "many").candidates == answers
    assert any("parts" in event for event in small.events(small.topics.decisions))

    file = small.folder / "m.export"
    command(small, "export", "m", file)
    assert file.stat().st_size > 2 * 2**20
    assert "10,000 rows" in command(small, "import", file, "--model", "copy")
    assert client.propose("copy", "x3").status == "accepted"
    eventually(
        lambda: "copy" in getattr(checker.manifests(small.log, small.settings).get(0), "models", ())
    )
    command(small, "audit")
    assert small.read(small.topics.dead_letters) == []


def test_the_official_sdk_reads_our_events_and_their_parts(small):
    small.client.configure("sdk", retrain_on="accepted", retrain_seconds=0)
    small.client.observe("sdk", Y[:600], {"x": X[:600, 3]})
    small.client.propose("sdk", "x")
    small.send(small.topics.observations, b"?" * 10**6)
    eventually(lambda: small.read(small.topics.retrain) and small.read(small.topics.dead_letters))

    own = small.topics
    for topic, kind in {
        own.decisions: "decision",
        own.retrain: "retrain",
        own.dead_letters: "dead_letter",
    }.items():
        with closing(KafkaConsumer(**client_options(small.settings))) as consumer:
            consumer.assign([TopicPartition(topic, 0)])
            consumer.seek_to_beginning()
            message = next(consumer)
        assert message.headers == [("content-type", b"application/cloudevents+json")]
        event = from_kafka_event(KafkaMessage(dict(message.headers), message.key, message.value))
        assert event.get_type() == f"stream_app.{kind}"
        assert event.get_data() == json.loads(message.value)["data"]
    assert event.get_extension("parts") > 1
    letter = next(small.client.dead_letters(from_start=True, timeout=30))
    assert (letter.original, letter.truncated) == (b"?" * 10**6, False)


def test_a_writer_learns_of_a_limit_that_was_lowered(servers, tmp_path):
    with small_service(servers, tmp_path) as service:
        topic, client = service.topics.observations, service.client
        client.observe("m", Y, FIELDS)
        before = service.read(topic)
        assert 2**19 < max(len(each.value) for each in before) < 2**20
        lower = ConfigResource(ConfigResourceType.TOPIC, topic, {"max.message.bytes": "300000"})
        with closing(KafkaAdminClient(**client_options(service.settings))) as admin:
            admin.alter_configs([lower])
        eventually(lambda: largest(service.settings, topic) == 300_000)
        with pytest.raises(SendFailed, match="observations refused a message"):
            client.observe("m", Y, FIELDS)
        client.observe("m", Y, FIELDS)
        assert len(service.read(topic)) > 3 * len(before)
        assert largest(replace(service.settings, max_message_bytes=270_000), topic) == 270_000


def test_a_writer_that_may_not_ask_for_the_limit_cuts_small_once_it_is_refused(
    servers, tmp_path, monkeypatch
):
    monkeypatch.setattr(kafka_log, "_topic_limit", lambda admin, topic: None)
    with small_service(servers, tmp_path, 2**18) as service:
        topic, client = service.topics.observations, service.client
        assert largest(replace(service.settings, max_message_bytes=2**23), topic) is None
        with pytest.raises(SendFailed, match=r"max_message_bytes.*DescribeConfigs"):
            client.observe("m", Y, FIELDS)
        client.observe("m", Y, FIELDS)
        before = len(service.read(topic))
        wide = {f"customer_feature_{n}_rolling_mean_30_days": Y[:20] for n in range(1900)}
        client.observe("wide", Y[:20], wide)
        assert 1 < len(service.read(topic)) - before < 10


def largest(settings, topic):
    with closing(KafkaLog(settings)) as log:
        return log.largest(topic)
