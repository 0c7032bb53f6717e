"""Three brokers, each also a controller, with the timeouts that Kafka ships with."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

from kafka import KafkaAdminClient

from stream_app.local.kafka_jars import find_kafka_jars
from stream_app.local.ports import HOST, free_ports
from stream_app.local.programs import find_java
from stream_app.local.servers import kafka_server
from tests.faults.deployment import patiently
from tests.service.harness import eventually

_SETTINGS = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "broker.heartbeat.interval.ms": 2000,
    "broker.session.timeout.ms": 9000,
}


class Brokers:
    def __init__(self, nodes, ports):
        self.nodes, self.brokers = nodes, ",".join(f"{HOST}:{port}" for port in ports)

    def leader(self, topic, partition):
        """Give the server that leads a partition. The groups' is `__consumer_offsets`."""
        (found,) = self.ask(lambda admin: admin.describe_topics([topic]))
        (own,) = (each for each in found["partitions"] if each["partition_index"] == partition)
        return self.nodes[own["leader_id"]]

    def heal(self):
        """Start the nodes that are down, and wait until every replica has caught up."""
        with ThreadPoolExecutor(len(self.nodes)) as threads:
            list(threads.map(lambda node: node.start(), self.nodes.values()))

        def caught_up(admin):
            partitions = (p for topic in admin.describe_topics() for p in topic["partitions"])
            whole = all(len(each["isr_nodes"]) == len(each["replica_nodes"]) for each in partitions)
            return whole and count_live(admin) == len(self.nodes)

        eventually(lambda: self.ask(caught_up), 120)

    def ask(self, question):
        def attempt():
            with closing(KafkaAdminClient(bootstrap_servers=self.brokers)) as admin:
                return question(admin)

        return patiently(attempt)


def count_live(admin):
    return sum(not each["is_fenced"] for each in admin.describe_cluster()["brokers"])


@contextmanager
def three_brokers(folder):
    java, cluster, ports = find_java(print), uuid.uuid4(), free_ports(6)
    voters = ",".join(f"{n}@{HOST}:{ports[2 + n]}" for n in (1, 2, 3))
    with ExitStack() as cleanup:
        nodes = {}
        for n in (1, 2, 3):
            (own := folder / f"broker-{n}").mkdir()
            settings = _SETTINGS | {"node.id": n, "controller.quorum.voters": voters}
            where = own, ports[n - 1], ports[2 + n]
            nodes[n] = kafka_server(java, find_kafka_jars(java, print), *where, settings, cluster)
            cleanup.callback(nodes[n].kill)
        started = Brokers(nodes, ports[:3])
        started.heal()
        yield started
