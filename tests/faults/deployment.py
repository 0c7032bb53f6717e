"""Real workers on real servers, with a workload, the checker, and an operator's tools."""

import re
import socket
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from random import Random

import redis
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition, errors

from stream_app.adapters.kafka_connection import client_options
from stream_app.adapters.redis_store import RedisStore
from stream_app.local.ports import HOST
from stream_app.runtime.ports import Outage, Outgoing, Place
from tests.faults import checker
from tests.faults.workload import DEFAULTS, Workload
from tests.service.harness import Service, eventually

PATIENCE_SECONDS = 120


def patiently(attempt):
    """Try until the servers answer, and give the result."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return attempt()
        except (Outage, errors.KafkaError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


class Deployment(Service):
    def __init__(self, stack, folder, *, models=4, partitions=2, session_seconds=None, seed=0):
        variables = {"STREAM_APP_PARTITIONS": str(partitions)}
        if session_seconds:
            variables["STREAM_APP_SESSION_SECONDS"] = str(session_seconds)
        super().__init__(stack, folder, variables)
        self.configure("[defaults]\n" + "".join(f"{k} = {v!r}\n" for k, v in DEFAULTS.items()))
        self.stack, self.random = stack, Random(seed)
        self.models = [f"m{number}" for number in range(models)]
        self.workload = Workload(self.topics, self.models, self.random)
        self.store, self.redis = RedisStore(self.settings), redis.from_url(stack.redis_url)
        self.operator = KafkaOperator(self.settings)
        self._partitions = partitions

    def __exit__(self, *details):
        super().__exit__(*details)
        self.store.close()
        self.redis.close()

    def open(self):
        patiently(self.create_topics)
        self.produce(self.workload.opening())

    def load(self, count=40):
        self.produce(self.workload.take(count))

    def produce(self, events):
        spread = ((Place(t, self.random.randrange(self._partitions)), value) for t, value in events)
        messages = [Outgoing(place, None, value) for place, value in spread]
        patiently(lambda: self.log.append(messages))

    def start_interrupted(self, signal_name, when, step):
        """Start a worker, and keep it busy until it has interrupted itself at that step."""
        launcher = str(Path(__file__).with_name("launcher.py"))
        worker = self.start_worker(wait=False, command=(launcher, signal_name, when, step))

        def interrupted():
            ended, log = worker.process.poll() is not None, worker.log_file.read_text()
            assert "Interrupted" in log or not ended, log
            if "Interrupted" not in log and "Joined" in log:
                self.load(1)
            return "Interrupted" in log

        self.load()
        eventually(interrupted, PATIENCE_SECONDS)
        return worker

    def settle(self, seconds=PATIENCE_SECONDS):
        deadline, settings = time.monotonic() + seconds, self.settings
        while left := patiently(lambda: checker.unsettled(self.log, self.store, settings)):
            assert time.monotonic() < deadline, f"it never settled: {left}"
            time.sleep(0.2)

    def check(self, **options):
        self.settle()
        return patiently(lambda: checker.check(self.log, self.store, self.settings, **options))

    def keys(self):
        return self.redis.keys(f"{{{self.settings.topic_prefix}:*")

    def back_up_redis(self):
        """Copy this deployment's keys at one moment."""
        script = """
            local found = {}
            for _, key in ipairs(redis.call('KEYS', ARGV[1])) do
              table.insert(found, {key, redis.call('DUMP', key)})
            end
            return found"""
        return self.redis.eval(script, 0, f"{{{self.settings.topic_prefix}:*")

    def restore_redis(self, backup):
        together = self.redis.pipeline().flushdb()
        for key, value in backup:
            together.restore(key, 0, value)
        together.execute()


def gauged_models(worker):
    return set(
        re.findall(r'^stream_app_alpha_wealth\{model="(.*)"', worker.get("/metrics")[1], re.M)
    )


@contextmanager
def redis_trouble(stack, trouble):
    """Make Redis "down", "full" or "read-only" for the length of the block."""
    with redis.from_url(stack.redis_url) as server, socket.create_server((HOST, 0)) as silent:
        begin, end = {
            "down": (stack.redis.kill, stack.redis.start),
            "full": (
                lambda: server.config_set("maxmemory", 1),
                lambda: server.config_set("maxmemory", 0),
            ),
            "read-only": (
                lambda: server.replicaof(*silent.getsockname()),
                lambda: server.replicaof("no", "one"),
            ),
        }[trouble]
        begin()
        try:
            yield
        finally:
            end()


class KafkaOperator:
    """On a real broker, what FakeLog's tools of the same names do."""

    def __init__(self, settings):
        self._settings = settings

    def create(self, topic, partitions, configs=()):
        layout = {"num_partitions": partitions, "replication_factor": 1, "configs": dict(configs)}
        with self._admin() as admin:
            patiently(lambda: admin.create_topics({topic: layout}))
            admin.wait_for_topics([topic])

    def recreate(self, topic):
        with self._admin() as admin:
            partitions = len(admin.describe_topics([topic])[0]["partitions"])
            admin.delete_topics([topic])
        self.create(topic, partitions)

    def add_partition(self, topic):
        with self._admin() as admin:
            total = len(admin.describe_topics([topic])[0]["partitions"]) + 1
            admin.create_partitions({topic: total})
            eventually(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == total)

    def truncate(self, place, first):
        with self._admin() as admin:
            admin.delete_records({TopicPartition(*place): first})

    def abort(self, place, value):
        options = client_options(self._settings) | {"transactional_id": place.topic}
        with closing(KafkaProducer(**options)) as producer:
            producer.init_transactions()
            producer.begin_transaction()
            producer.send(place.topic, value, partition=place.partition).get(PATIENCE_SECONDS)
            producer.abort_transaction()

    def expire_offsets(self):
        """The group must have no members."""
        group = self._settings.topic_prefix
        with self._admin() as admin:

            def gone():
                with suppress(errors.KafkaError):
                    admin.delete_groups([group])
                return not admin.list_group_offsets({group: None})[group]

            eventually(gone)

    def _admin(self):
        return closing(KafkaAdminClient(**client_options(self._settings)))
