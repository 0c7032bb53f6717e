"""On a broker with ACLs, what `stream-app topics` prints is enough, and none of it is idle."""

import argparse
import json
import shlex
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import redis
from kafka.admin import (
    ACL,
    ACLFilter,
    ACLOperation,
    ACLPermissionType,
    ConfigResource,
    ConfigResourceType,
    ResourcePattern,
    ResourceType,
)

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.client import Client, ClientError
from stream_app.local.kafka_jars import find_kafka_jars
from stream_app.local.programs import find_java
from stream_app.runtime.ports import Outage, Outgoing, Place
from stream_app.settings import load_settings
from tests.cli.harness import run
from tests.hosted.guarded import SECURITY, guarded_servers
from tests.service.harness import Service, eventually
from tests.service.receiver import SECRET, Receiver

ROLES = ("worker", "producer", "analyst")
MAPPED = "[[topics]]\ntopic = '{}'\nmodel = 'mapped'\ntarget = 'y'\n"


def jars_with_policy(folder):
    java, here = find_java(print), Path(__file__).parent
    (jars := folder / "jars").mkdir()
    for jar in find_kafka_jars(java, print).glob("*.jar"):
        (jars / jar.name).symlink_to(jar)
    javac = [java, "-m", "jdk.compiler/com.sun.tools.javac.Main", "-proc:none", "-d", folder]
    classes = ":".join(map(str, jars.glob("kafka-clients*")))
    subprocess.run([*javac, "-cp", classes, here / "HostedPolicy.java"], check=True)
    with zipfile.ZipFile(jars / "policy.jar", "w") as jar:
        jar.write(folder / "HostedPolicy.class", "HostedPolicy.class")
    return jars


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("acls")
    users = " ".join(f'user_{role}="{role}-secret"' for role in ROLES)
    overrides = {
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
            f"{SECURITY}.plain.PlainLoginModule required {users};"
        ),
        "create.topic.policy.class.name": "HostedPolicy",
    }
    with guarded_servers(folder, overrides, jars_with_policy(folder)) as started:
        yield started


def sign_in(role):
    return {
        "STREAM_APP_SECURITY_PROTOCOL": "SASL_PLAINTEXT",
        "STREAM_APP_SASL_USERNAME": role,
        "STREAM_APP_SASL_PASSWORD": f"{role}-secret",
    }


class Company(Service):
    """A deployment whose topics and ACLs an administrator makes from the printed commands."""

    def __init__(self, servers, folder, patch):
        super().__init__(servers, folder, sign_in("worker"))
        self.admin, self.patch, self.granted = servers.admin, patch, set()
        self.open_log = KafkaLog(
            load_settings(environ={"STREAM_APP_BROKERS": servers.open_brokers})
        )
        self.mapped = f"{self.settings.topic_prefix}-theirs"
        self.configure(
            "replication_factor = 1\nsnapshot_seconds = 1\n" + MAPPED.format(self.mapped)
        )

    def __exit__(self, *details):
        super().__exit__(*details)
        self.open_log.close()
        self.revoke(*self.granted)

    def command(self, role, *arguments):
        with self.patch.context() as patch:
            for name, value in (self.environment | sign_in(role)).items():
                patch.setenv(name, value)
            return run(*arguments)

    def client_for(self, role):
        return Client(settings=load_settings(environ=self.environment | sign_in(role)))

    def set_up(self, *, create):
        """Give the printed ACLs, each as (role, operation, resource, name)."""
        self.environment["STREAM_APP_CREATE_TOPICS"] = str(create).lower()
        parser = argparse.ArgumentParser()
        for name in ("allow-principal", "topic", "group", "partitions", "replication-factor"):
            parser.add_argument(f"--{name}")
        for name in ("operation", "config"):
            parser.add_argument(f"--{name}", action="append")
        topics, acls = {self.mapped: {}}, []
        for line in self.command("worker", "topics", "--commands").out.splitlines()[1:]:
            tool, *words = shlex.split(line)
            said, _ = parser.parse_known_args(words)
            if tool == "kafka-acls.sh":
                where = ("topic", said.topic) if said.topic else ("group", said.group)
                role = said.allow_principal.removeprefix("User:")
                acls += [(role, operation, *where) for operation in said.operation]
            elif not create:
                topics[said.topic] = {
                    "num_partitions": int(said.partitions),
                    "replication_factor": int(said.replication_factor),
                    "configs": dict(pair.split("=") for pair in said.config),
                }
        self.admin.create_topics(topics, wait_for_metadata=True)
        self.grant(*acls)
        return acls

    def grant(self, *acls):
        self.admin.create_acls([self._binding(ACL, *acl) for acl in acls])
        self.granted.update(acls)
        eventually(lambda: all(map(self._holds, acls)))

    def revoke(self, *acls):
        if acls:
            self.admin.delete_acls([self._binding(ACLFilter, *acl) for acl in acls])
        self.granted.difference_update(acls)
        eventually(lambda: not any(map(self._holds, acls)))

    def problems(self, role):
        """Give doctor's exit code, and what it says beyond this broker's plain text and replica."""
        outcome = self.command(role, "doctor", "--role", role, "--json")
        usual = ("Kafka's TLS", "Kafka's replicas")
        found = json.loads(outcome.out)
        said = [r["message"] for r in found if r["level"] != "ok" and r["subject"] not in usual]
        return outcome.code, said

    def _holds(self, acl):
        return self.admin.describe_acls(self._binding(ACLFilter, *acl))[0]

    def _binding(self, kind, role, operation, resource, name):
        code = ACLOperation[operation.replace("Configs", "_Configs").upper()]
        pattern = ResourcePattern(ResourceType[resource.upper()], name)
        return kind(f"User:{role}", "*", code, ACLPermissionType.ALLOW, pattern)


@pytest.fixture
def company(guarded, tmp_path, monkeypatch):
    with Company(guarded, tmp_path, monkeypatch) as made:
        yield made


def named(acl):
    return "{} on the {} {}".format(*acl[1:])


@pytest.mark.parametrize("create", [False, True])
def test_the_printed_acls_suffice_for_each_roles_work(company, create, tmp_path):
    acls = company.set_up(create=create)
    assert any(operation == "Create" for _, operation, *_ in acls) == create
    assert company.problems("worker") == (0, [])
    first = company.start_worker()
    assert [company.problems(role) for role in ROLES] == [(0, [])] * 3

    x, z, error = np.random.default_rng(0).normal(size=(3, 3000))
    with company.client_for("producer") as producer, company.client_for("analyst") as analyst:
        analyst.configure("m", retrain_on="accepted", retrain_seconds=0, holdout=0.3)
        retrains, letters = analyst.retrains("m", timeout=30), analyst.dead_letters(timeout=30)
        producer.observe("m", x + z + error, {"x": x, "z": z})
        assert producer.propose("m", "x").status == "accepted"
        assert next(retrains).features == ["x"]
        assert analyst.evaluate("m").value > 0
        rows = [Outgoing(Place(company.mapped, 0), None, row) for row in (b'{"y": 1}', b"bad")]
        company.open_log.append(rows)
        assert next(letters).topic == company.mapped
        assert eventually(lambda: company.view("mapped"))
        eventually(lambda: first.get("/api/pipeline")[0] == 200)
        eventually(lambda: company.read(company.topics.snapshots))

        # Without Redis, the next worker must read the snapshots, the journal and the output.
        first.process.terminate()
        assert first.process.wait(30) == 0
        with closing(redis.from_url(company.settings.redis_url)) as store:
            store.flushall()
        company.start_worker()
        assert analyst.propose("m", "z").status == "accepted"

    # The operator's commands work with a worker's ACLs.
    for arguments in (["audit"], ["export", "m", tmp_path / "m"]):
        assert company.command("worker", *arguments).code == 0
    assert company.command("worker", "import", tmp_path / "m", "--model", "copy").code == 0
    assert not any("denies" in each.log_file.read_text() for each in company.workers)


def test_doctor_names_each_acl_that_is_taken_away(company):
    acls = company.set_up(create=True)
    company.create_topics()
    listed = company.command("worker", "topics", "--json").json["acls"]
    optional = {(r, *list(a.values())[:3]) for r in ROLES for a in listed[r] if a["without"]}
    assert len(acls) == sum(map(len, listed.values())) == 39
    for acl in acls:
        company.revoke(acl)
        code, (message,) = company.problems(acl[0])
        assert (code, message.split(";")[0]) == (
            acl not in optional,
            f"grant this user {named(acl)}",
        )
        company.grant(acl)


def test_a_webhook_needs_one_more_acl_and_its_triggers_wait_for_it(company):
    with Receiver() as receiver:
        company.environment["STREAM_APP_WEBHOOK_CI_URL"] = receiver.url
        company.environment["STREAM_APP_WEBHOOK_CI_SECRET"] = SECRET
        acls = company.set_up(create=False)
        (acl,) = [each for each in acls if "webhook" in each[3]]
        assert company.problems("worker") == (0, [])
        worker = company.start_worker()
        x, error = np.random.default_rng(0).normal(size=(2, 600))
        with company.client_for("producer") as producer, company.client_for("analyst") as analyst:
            analyst.configure("m", retrain_on="accepted", retrain_seconds=0)
            producer.observe("m", x + error, {"x": x})
            assert producer.propose("m", "x").status == "accepted"
            eventually(lambda: receiver.taken("m"))
            company.revoke(acl)
            code, (message,) = company.problems("worker")
            assert (code, message.split(";")[0]) == (0, f"grant this user {named(acl)}")
            analyst.retire("m", "x")
        eventually(lambda: named(acl) in worker.log_file.read_text())
        assert worker.metric("stream_app_webhook_wait_seconds", webhook="ci") > 0
        assert worker.is_ready()
        company.grant(acl)
        eventually(lambda: 2 in receiver.taken("m"))


def test_a_worker_stops_for_each_acl_that_it_cannot_do_without(company):
    acls = [acl for acl in company.set_up(create=False) if acl[0] == "worker"]
    listed = company.command("worker", "topics", "--json").json["acls"]["worker"]
    required = [acl for acl, each in zip(acls, listed, strict=True) if not each["without"]]
    for acl in required:
        company.revoke(acl)
        worker = company.start_worker(wait=False)
        assert worker.process.wait(30) == 1
        assert named(acl) in worker.log_file.read_text().splitlines()[-1]
        company.grant(acl)

    optional = set(acls) - set(required)
    company.revoke(*optional)
    worker = company.start_worker(wait=False)
    with company.client_for("analyst") as analyst:
        assert analyst.configure("m", window=600).model == "m"
    assert [acl for acl in optional if named(acl) not in worker.log_file.read_text()] == []


@pytest.mark.parametrize("may_describe", [False, True])
def test_a_client_names_the_missing_acl_at_once(company, may_describe):
    calls = {
        "observations": lambda client: client.observe("m", [1.0]),
        "candidates": lambda client: client.propose("m", "x"),
        "control": lambda client: client.configure("m", window=600),
        "decisions": lambda client: client.propose("m", "x"),
        "retrain": lambda client: next(client.retrains(timeout=30)),
        "dead-letters": lambda client: next(client.dead_letters(timeout=30)),
    }
    for acl in [acl for acl in company.set_up(create=False) if acl[0] != "worker"]:
        role, _, _, topic = acl
        company.revoke(acl)
        if may_describe:
            company.grant((role, "Describe", "topic", topic))
        # With a timeout of 30 s or more, only a refusal raises this error with this text.
        with company.client_for(role) as client, pytest.raises(ClientError, match=named(acl)):
            calls[topic.rpartition(".")[2]](client)
        company.grant(acl)


def test_a_producer_that_may_write_nowhere_is_told_so(company):
    writes = [acl for acl in company.set_up(create=False) if acl[:2] == ("producer", "Write")]
    company.revoke(*writes)
    company.grant(*(("producer", "Describe", *acl[2:]) for acl in writes))
    refused = pytest.raises(ClientError, match=f"a producer needs {named(writes[0])}")
    with company.client_for("producer") as client, refused:
        client.observe("m", [1.0])


def test_commands_and_a_running_worker_name_the_missing_acl(company):
    company.set_up(create=False)
    journal, group = company.topics.journal, company.settings.topic_prefix
    assert f"Read on the topic {journal}" in company.command("analyst", "audit").refusal
    refusal = company.command("analyst", "inspect", "--topic", company.mapped).refusal
    assert f"Read on the topic {company.mapped}" in refusal

    worker = company.start_worker()
    company.revoke(write := ("worker", "Write", "topic", journal))
    with company.client_for("producer") as producer:
        producer.observe("m", [1.0])
    eventually(lambda: named(write) in worker.get("/readyz")[1])
    assert f"Read on the topic {journal}" not in worker.get("/readyz")[1]
    company.grant(write)
    eventually(lambda: company.view("m"))

    company.revoke(read := ("worker", "Read", "group", group))
    eventually(lambda: named(read) in worker.get("/readyz")[1], 20)
    with pytest.raises(Outage, match=named(read)):
        company.log.bookmark(Place(journal, 0))


def test_a_missing_topic_that_the_worker_may_not_create_is_named(company):
    company.set_up(create=True)
    own = company.topics
    company.revoke(
        *(creates := [("worker", "Create", "topic", t) for t in (own.control, own.snapshots)])
    )
    code, said = company.problems("worker")
    assert code == 1
    assert [named(acl) in message for acl, message in zip(creates, said, strict=True)] == [True] * 2

    # Release 1 had no topic for snapshots.
    company.grant(creates[0])
    worker = company.start_worker()
    with company.client_for("analyst") as analyst:
        assert analyst.configure("m", window=600).model == "m"
    assert named(creates[1]) in worker.log_file.read_text()


def test_creation_gives_up_only_the_preferences_that_are_refused(guarded, tmp_path, monkeypatch):
    variables = {"STREAM_APP_BROKERS": guarded.open_brokers, "STREAM_APP_TOPIC_PREFIX": "hosted"}
    with Service(guarded, tmp_path, variables) as service:
        for name, value in (service.environment | {"STREAM_APP_PARTITIONS": "9"}).items():
            monkeypatch.setenv(name, value)
        refused = run("doctor")
        assert (refused.code, "too many partitions" in refused.out) == (1, True)
        monkeypatch.undo()

        worker = service.start_worker()
        assert "retention.bytes" not in worker.log_file.read_text()
    names = ["hosted.journal", "hosted.snapshots"]
    found = guarded.admin.describe_configs(
        [ConfigResource(ConfigResourceType.TOPIC, n) for n in names]
    )
    assert [{k: each["value"] for k, each in found["topic"][n].items()} for n in names] == [
        {
            "cleanup.policy": "delete",
            "message.timestamp.type": "LogAppendTime",
            "retention.ms": "2592000000",
            "max.message.bytes": "8388608",
        },
        {"cleanup.policy": "compact", "segment.bytes": "268435456", "max.message.bytes": "1048576"},
    ]


@pytest.mark.parametrize(
    ("port", "changes", "cause"),
    [
        ("brokers", {"SASL_PASSWORD": "wrong"}, "refused the user name or password"),
        ("brokers", {"SASL_MECHANISM": "SCRAM-SHA-256"}, "does not offer the `sasl_mechanism`"),
        ("brokers", {"SECURITY_PROTOCOL": "SASL_SSL"}, "check `security_protocol`"),
        ("open_brokers", {}, "takes no SASL"),
        (
            "brokers",
            {"SECURITY_PROTOCOL": "PLAINTEXT", "SASL_USERNAME": "", "SASL_PASSWORD": ""},
            "check `security_protocol`",
        ),
    ],
)
def test_doctor_tells_wrong_sign_ins_apart(guarded, monkeypatch, port, changes, cause):
    changed = {f"STREAM_APP_{name}": value for name, value in changes.items()}
    variables = sign_in("producer") | changed | {"STREAM_APP_BROKERS": getattr(guarded, port)}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    outcome = run("doctor", "--role", "producer")
    assert (outcome.code, cause in outcome.out) == (1, True), outcome.out
