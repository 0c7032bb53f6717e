"""The checks of a deployment. tests/hosted has those that need ACLs."""

import json
from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from stream_app.adapters.kafka_needs import own_topics
from stream_app.adapters.kafka_refusals import granted_operations
from stream_app.adapters.kafka_survey import TopicSurvey
from stream_app.adapters.topic_checks import judge_topics
from stream_app.local.ports import free_ports
from stream_app.settings import Settings
from tests.cli.harness import run
from tests.service.harness import eventually
from tests.service.registry import Registry


@pytest.fixture
def doctor(own_service, monkeypatch):
    def examine(*arguments, **changes):
        changed = {f"STREAM_APP_{name}": value for name, value in changes.items()}
        with monkeypatch.context() as patch:
            for name, value in (own_service.environment | changed).items():
                patch.setenv(name, value)
            outcome = run("doctor", "--json", *arguments)
        found = json.loads(outcome.out)
        return outcome.code, [f"{r['level']}: {r['subject']}: {r['message']}" for r in found]

    return examine


def create(service, **changes):
    """Create the topics as a platform team might, with only the required settings."""
    layouts = {}
    for field, topic in zip(
        service.topics.__struct_fields__, own_topics(service.settings), strict=True
    ):
        configs = {**topic.required, **changes.get(field, {})}
        layouts[topic.name] = {"num_partitions": configs.pop("partitions", 4), "configs": configs}
    with closing(KafkaAdminClient(bootstrap_servers=service.settings.brokers)) as admin:
        admin.create_topics(layouts, wait_for_metadata=True)


def levels(lines, *words):
    return [line.split(":")[0] for line in lines if all(word in line for word in words)]


def test_missing_topics_are_a_problem_only_if_no_worker_will_create_them(own_service, doctor):
    code, lines = doctor()
    assert (code, levels(lines, "will create")) == (0, ["ok"])
    assert own_service.log.describe([own_service.topics.journal]) == {}
    code, lines = doctor(CREATE_TOPICS="false")
    assert (code, levels(lines, ".journal does not exist")) == (1, ["error"])
    code, lines = doctor("--role", "producer")
    assert (code, levels(lines, "does not exist"), levels(lines, "Redis")) == (1, ["error"] * 3, [])
    code, lines = doctor(REPLICATION_FACTOR="2")
    assert (code, levels(lines, "cannot create", "replicat")) == (1, ["unreachable"])


def test_each_wrong_setting_is_named(own_service, doctor):
    create(
        own_service,
        observations={"max.message.bytes": "300000", "partitions": 1},
        candidates={"retention.ms": "60000"},
        control={"cleanup.policy": "compact"},
        journal={"message.timestamp.type": "CreateTime", "retention.ms": "400000"},
        decisions={"max.message.bytes": "200000", "retention.bytes": "5000000"},
        retrain={"partitions": 2},
    )
    # A busy broker that has had no group yet takes a while to name a coordinator.
    eventually(lambda: not levels(doctor()[1], "its coordinator is silent"))
    code, lines = doctor(SESSION_SECONDS="1")
    expected = {
        (".observations:", "set `max_message_bytes`"): "warning",
        (".candidates:", "retention.ms is 60000"): "warning",
        (".control:", "set cleanup.policy=delete"): "warning",
        (".journal:", "set message.timestamp.type=LogAppendTime"): "error",
        (".journal:", "`snapshot_seconds`"): "warning",
        (".decisions:", "set it to 262144"): "error",
        (".decisions:", "set retention.bytes=-1"): "warning",
        (".dead-letters:", "`journal_days`"): "warning",
        (".retrain:", "only 2"): "error",
        ("all topics", "one replica"): "warning",
        ("refuse a `session_seconds` of 1",): "error",
    }
    assert {words: levels(lines, *words) for words in expected} == {
        words: [level] for words, level in expected.items()
    }
    assert (code, len([x for x in lines if "Kafka" in x and x[:2] != "ok"])) == (1, len(expected))


def test_a_worker_warns_and_runs_on_default_topics_and_doctor_leaves_it_be(own_service, doctor):
    own_service.configure(
        "create_topics = false\n[[topics]]\ntopic='absent'\nmodel='m'\ntarget='y'"
    )
    create(own_service)
    log = own_service.start_worker().log_file.read_text()
    assert [w for w in ("one replica", "`journal_days`", "'absent' does not") if w not in log] == []
    group = own_service.settings.topic_prefix
    with closing(KafkaAdminClient(bootstrap_servers=own_service.settings.brokers)) as admin:
        before = eventually(lambda: admin.describe_groups([group]))
        assert doctor()[0] == 0
        assert admin.describe_groups([group]) == before


def test_redis_is_needed_and_the_registry_is_not(doctor):
    with Registry() as registry:
        assert levels(doctor(SCHEMA_REGISTRY_URL=registry.url)[1], "Schema registry") == ["ok"]
        registry.fault = "401"
        code, lines = doctor(SCHEMA_REGISTRY_URL=registry.url.replace("//", "//u:hunter2@"))
    assert (code, levels(lines, "Schema registry"), levels(lines, "hunter2")) == (
        0,
        ["warning"],
        [],
    )
    code, lines = doctor(REDIS_URL=f"redis://127.0.0.1:{free_ports(1)[0]}/0")
    assert (code, levels(lines, "unreachable: Redis")) == (1, ["unreachable"])


@pytest.mark.parametrize(
    ("replicas", "in_sync", "least", "said"),
    [
        (3, 3, 2, "a broker can be lost"),
        (3, 3, 1, "a confirmed write can be lost"),
        (3, 1, 2, "too few replicas are in sync"),
        (2, 2, 2, "no broker may stop"),
        (1, 1, 2, "exceeds the replicas"),
    ],
)
def test_replicas_are_judged_with_their_minimum(replicas, in_sync, least, said):
    found = TopicSurvey(None, None, [1] * 4, replicas, in_sync, {"min.insync.replicas": str(least)})
    results = judge_topics(Settings(), "worker", [(own_topics(Settings())[0], found)])
    (message,) = [result.message for result in results if result.subject == "Kafka's replicas"]
    assert said in message


@pytest.mark.parametrize("reported", [None, []])
def test_a_service_that_lists_no_operations_is_not_taken_to_deny_them(reported):
    assert granted_operations({"error_code": 0, "authorized_operations": reported}) is None
