"""Real workers on a broker with SASL and ACLs, while a mapped topic or the group is taken away."""

import json
import re
import signal
import socket
import subprocess
import sys
import uuid
from base64 import urlsafe_b64decode
from contextlib import closing
from os import environ

import pytest
import redis
from kafka.admin import (
    ACL,
    ACLFilter,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
)

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.local.kafka_jars import find_kafka_jars
from stream_app.local.ports import HOST, free_ports
from stream_app.local.programs import find_java
from stream_app.local.servers import kafka_server
from stream_app.runtime.ports import Outgoing, Place
from stream_app.settings import Settings
from tests.hosted.guarded import SECURITY, guarded_servers
from tests.service.harness import Service, eventually

READ, DESCRIBE, ALL = ACLOperation.READ, ACLOperation.DESCRIBE, ACLOperation.ALL
LOGIN = f'{SECURITY}.plain.PlainLoginModule required user_app="secret" user_other="secret";'
SIGN_IN = {
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.sasl_plaintext.plain.sasl.jaas.config": LOGIN,
    "inter.broker.listener.name": "PLAINTEXT",
}
PARTITIONS = 4
MAPPING = '[[topics]]\ntopic = "{}"\nmodel = "{}"\ntarget = "y"\n'


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    overrides = SIGN_IN | {"auto.create.topics.enable": "true"}
    with guarded_servers(tmp_path_factory.mktemp("guarded"), overrides) as servers:
        yield servers


class Teams(Service):
    """The users may do anything, but for what is denied. Two mapped topics feed a model each."""

    def __init__(self, servers, folder):
        login = {"SECURITY_PROTOCOL": "SASL_PLAINTEXT", "SASL_USERNAME": "app"}
        login["SASL_PASSWORD"] = "secret"
        super().__init__(servers, folder, {f"STREAM_APP_{k}": v for k, v in login.items()})
        self.admin, self.group = servers.admin, self.settings.topic_prefix
        self.operator = KafkaLog(Settings(brokers=servers.open_brokers, topic_prefix=self.group))
        self.mapped = {model: f"{self.group}-{model}" for model in ("ours", "theirs")}
        self.theirs, self.sent = self.mapped["theirs"], dict.fromkeys(self.mapped, 0)
        self.configure("".join(MAPPING.format(t, model) for model, t in self.mapped.items()))
        everything = [(ResourceType.TOPIC, "*"), (ResourceType.GROUP, "*")]
        for kind, name in [*everything, (ResourceType.CLUSTER, "kafka-cluster")]:
            for user in ("app", "other"):
                self.admin.create_acls([self._acl(ACL, user, ALL, kind, name, "ALLOW")])
        for topic in self.mapped.values():
            self.create(topic, PARTITIONS)

    def create(self, topic, partitions):
        self.admin.create_topics({topic: {"num_partitions": partitions, "replication_factor": 1}})
        eventually(lambda: self.partitions(topic) == partitions)

    def delete(self, topic):
        self.admin.delete_topics([topic])

    def partitions(self, topic):
        facts = self.operator.describe([topic]).get(topic)
        return facts.partitions if facts else 0

    def deny(self, operation, name, kind=ResourceType.TOPIC, user="app"):
        self.admin.create_acls([self._acl(ACL, user, operation, kind, name, "DENY")])

    def allow(self, name, kind=ResourceType.TOPIC, user="app"):
        self.admin.delete_acls([self._acl(ACLFilter, user, ACLOperation.ANY, kind, name, "DENY")])

    def feed(self, model, partitions=None):
        """Send five rows to each partition."""
        topic = self.mapped[model]
        places = [Place(topic, n) for n in partitions or range(self.partitions(topic))]
        self.operator.append([Outgoing(place, None, b'{"y": 1}') for place in places * 5])
        self.sent[model] += 5 * len(places)

    def await_rows(self, model):
        """Wait until every row has counted exactly once, and its offset is committed."""
        self.await_view(model, observations=self.sent[model])
        topic = self.mapped[model]
        places = [Place(topic, number) for number in range(self.partitions(topic))]
        eventually(lambda: all(self.is_committed(place) for place in places))

    def is_committed(self, place):
        mark = self.operator.bookmark(place)
        return mark is not None and mark.offset == self.operator.bounds(place)[1]

    def flow(self, *models):
        for model in models:
            self.feed(model)
            self.await_rows(model)

    def await_cause(self, cause, worker=None):
        """An empty cause says that the topic is read."""
        metric, labels = (worker or self.worker).metric, {"topic": self.theirs, "cause": cause}
        eventually(lambda: metric("stream_app_topic_unreadable", **labels) == bool(cause))

    def logged(self, text):
        return self.worker.log_file.read_text().count(text)

    def _acl(self, make, user, operation, kind, name, permission):
        pattern = ResourcePattern(kind, name)
        return make(f"User:{user}", "*", operation, ACLPermissionType[permission], pattern)


@pytest.fixture
def teams(guarded, tmp_path):
    with Teams(guarded, tmp_path) as service, closing(service.operator):
        yield service
        assert service.operator.bounds(Place(service.topics.dead_letters, 0)) == (0, 0)


def assert_said_everywhere(teams, words):
    def pipeline():
        status, body = teams.worker.get("/api/pipeline")
        topics = {each["topic"]: each for each in json.loads(body).get("topics", ())}
        return status == 200 and words in (topics[teams.theirs]["problem"] or "") and topics

    assert eventually(pipeline)[teams.mapped["ours"]]["lag"] is not None
    eventually(teams.worker.is_ready)
    (warning,) = json.loads(teams.worker.get("/readyz")[1])["warnings"]
    assert words in warning
    assert teams.worker.get("/healthz")[0] == 200
    assert teams.logged(f"Input for 'theirs' waits: {warning}") == 1
    command = [sys.executable, "-m", "stream_app", "status"]
    said = subprocess.check_output(command, env=environ | teams.environment, text=True)
    assert f"waits: {warning}" in " ".join(said.split())


@pytest.mark.parametrize("since", ["the start", "later"])
@pytest.mark.parametrize(("denied", "cause"), [(ALL, "no_describe"), (READ, "no_read")])
def test_a_forbidden_topic_stops_only_its_own_model(teams, denied, cause, since):
    if since == "later":
        teams.start_worker()
        teams.flow("ours")
        teams.feed("theirs")  # Its offsets are still to be committed when the ACL goes.
        teams.await_view("theirs", observations=teams.sent["theirs"])
    teams.deny(denied, teams.theirs)
    if since == "the start":
        teams.start_worker()
    teams.await_cause(cause)
    before = teams.sent["theirs"]
    teams.feed("theirs")
    for _ in range(5):
        teams.flow("ours")
    assert teams.view("theirs").get("counts", {}).get("observations", 0) == before
    assert_said_everywhere(teams, f"on the topic {teams.theirs}")
    assert teams.logged("WARNING stream_app.runtime") <= 3
    assert teams.worker.metric("stream_app_outages_total", server="kafka") == 0
    assert teams.worker.metric("stream_app_offsets_stuck_seconds") == 0

    teams.allow(teams.theirs)
    teams.await_cause("")
    teams.flow("theirs", "ours")
    assert teams.logged(f"The topic {teams.theirs} can be read again") == 1


@pytest.mark.parametrize("denied", [ALL, READ])
def test_a_worker_goes_on_when_the_leader_assigns_it_a_forbidden_topic(teams, denied):
    """The first to join leads the group, and here it has a user that may read the topic."""
    teams.environment["STREAM_APP_SASL_USERNAME"] = "other"
    leader = teams.start_worker()
    teams.environment["STREAM_APP_SASL_USERNAME"] = "app"
    teams.deny(denied, teams.theirs)
    follower = teams.start_worker()
    teams.await_cause("no_read" if denied == READ else "no_describe", follower)
    teams.feed("theirs")
    for _ in range(3):
        teams.flow("ours")
    teams.await_view("theirs", observations=teams.sent["theirs"] // 2)
    assert (leader.is_ready(), follower.is_ready()) == (True, True)
    teams.allow(teams.theirs)
    teams.await_rows("theirs")


def test_a_topic_that_is_missing_deleted_or_made_smaller_stops_no_other(teams):
    teams.delete(teams.theirs)
    teams.start_worker()
    for _ in ("missing from the start", "deleted later"):
        teams.await_cause("missing")
        teams.flow("ours", "ours")
        assert teams.partitions(teams.theirs) == 0, "asking about it must not create it"
        teams.create(teams.theirs, 7)
        teams.flow("theirs")
        teams.delete(teams.theirs)
    teams.create(teams.theirs, 7)
    teams.flow("theirs")

    # The worker sleeps through the moment in which there is no such topic.
    teams.worker.process.send_signal(signal.SIGSTOP)
    teams.delete(teams.theirs)
    teams.create(teams.theirs, 2)
    teams.worker.process.send_signal(signal.SIGCONT)
    teams.flow("theirs", "ours")
    eventually(teams.worker.is_ready)


def test_a_partition_with_no_leader_stops_no_other(teams, guarded, tmp_path):
    teams.start_worker()
    java, (port, guarded_port) = find_java(print), free_ports(2)
    listeners = f"PLAINTEXT://{HOST}:{port},SASL_PLAINTEXT://{HOST}:{guarded_port}"
    lines = guarded.log.with_name("kafka.properties").read_text().splitlines()
    settings = {name: value.replace('\\"', '"') for name, value in (x.split("=", 1) for x in lines)}
    settings |= {"process.roles": "broker", "node.id": 2, "log.dirs": tmp_path / "kafka"}
    settings |= {"listeners": listeners, "advertised.listeners": listeners}
    cluster = uuid.UUID(
        bytes=urlsafe_b64decode(teams.admin.describe_cluster()["cluster_id"] + "==")
    )
    second = kafka_server(java, find_kafka_jars(java, print), tmp_path, port, 0, settings, cluster)
    second.start()
    try:
        teams.delete(teams.theirs)
        teams.admin.create_topics({teams.theirs: {"assignments": {0: [1], 1: [2]}}})
        eventually(lambda: teams.partitions(teams.theirs) == 2)
        teams.operator.close()  # Its clients know only the first broker.
        teams.flow("theirs")
        second.kill()
        teams.await_cause("no_leader")
        for restarted in (False, True):
            if restarted:
                teams.worker.process.terminate()
                teams.worker.process.wait()
                teams.start_worker()
            teams.feed("theirs", [0])
            teams.await_view("theirs", observations=teams.sent["theirs"])
            eventually(lambda: teams.is_committed(Place(teams.theirs, 0)))
            teams.flow("ours", "ours")
            assert_said_everywhere(teams, "has no leader for partitions [1]")
        second.start()
        teams.await_cause("")
        teams.operator.close()
        teams.flow("theirs")
    finally:
        second.stop()


def test_a_group_that_is_taken_away_is_said_and_joined_again(teams):
    worker, words = teams.start_worker(), f"needs Read on the group {teams.group}"
    teams.flow("ours")
    teams.deny(ALL, teams.group, ResourceType.GROUP)
    eventually(lambda: words in worker.get("/readyz")[1])
    teams.feed("ours")
    # Until the broker has put the worker out of the group.
    eventually(lambda: not teams.admin.describe_groups([teams.group])[teams.group]["members"])
    status, body = worker.get("/readyz")
    assert (status, words in body, worker.metric("stream_app_ready")) == (503, True, 0)
    assert teams.logged(words) == 1
    teams.allow(teams.group, ResourceType.GROUP)
    teams.await_rows("ours")
    eventually(worker.is_ready)


def test_commits_to_a_redis_that_became_a_replica_show_as_stuck(teams, guarded):
    worker = teams.start_worker()
    teams.flow("ours")

    def stuck():
        ages = re.findall(r"commit_stuck_seconds\{.*journal.*\} (.*)", worker.get("/metrics")[1])
        return sorted(map(float, ages))

    with redis.from_url(guarded.redis_url) as server, socket.create_server((HOST, 0)) as primary:
        server.replicaof(*primary.getsockname())
        try:
            teams.feed("ours")
            eventually(lambda: "has been unable to commit for" in worker.get("/readyz")[1])
            *idle, busy = stuck()
            assert (idle, busy >= 10) == ([0, 0, 0], True)
        finally:
            server.replicaof("NO", "ONE")
    teams.await_rows("ours")
    eventually(lambda: worker.is_ready() and not any(stuck()))
