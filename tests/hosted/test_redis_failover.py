"""Two real workers under load, while Redis fails over. The checker has the last word.

`pytest -s` shows how long each failover held the verdicts up.
"""

import threading
import time
import uuid
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from stream_app.adapters.redis_checks import examine_redis
from stream_app.adapters.redis_store import lease_key
from stream_app.local import LocalStack
from stream_app.local.ports import HOST
from stream_app.runtime.ports import Place
from stream_app.wire.journal import partition_of
from tests.faults.deployment import Deployment, gauged_models
from tests.hosted.redis_servers import redis_behind_proxy, redis_cluster, redis_sentinel
from tests.service.harness import eventually

KINDS = {"cluster": redis_cluster, "sentinel": redis_sentinel, "proxy": redis_behind_proxy}
RESUME_SECONDS = 30
PARTITIONS = 4


class Loaded(Deployment):
    def __init__(self, brokers, servers, folder):
        # The parent's own Redis client knows only plain URLs, and is not used here.
        plain = SimpleNamespace(brokers=brokers, redis_url=f"redis://{servers.nodes[0].address}")
        super().__init__(plain, folder, models=8, partitions=PARTITIONS)
        self.environment |= {
            "STREAM_APP_REDIS_URL": servers.url,
            "STREAM_APP_SNAPSHOT_SECONDS": "5",
        }
        self.store = type(self.store)(self.settings)
        self.servers, self.workload.orders = servers, False
        self.lease_keys = [lease_key(self.settings.topic_prefix, n) for n in range(PARTITIONS)]

    @contextmanager
    def under_load(self):
        done = threading.Event()

        def keep_sending():
            while not done.wait(0.25):
                self.load(10)

        sender = threading.Thread(target=keep_sending)
        sender.start()
        try:
            yield
            assert sender.is_alive()
        finally:
            done.set()
            sender.join()

    def await_verdicts(self, seconds=60):
        """Ask every model something new, and wait for all the answers. Give the id."""
        places = {Place(self.topics.decisions, partition_of(m, PARTITIONS)) for m in self.models}
        starts, asked = {p: self.log.bounds(p)[1] for p in places}, uuid.uuid4().hex
        questions = ({"model": model, "name": "a", "id": asked} for model in self.models)
        self.send(self.topics.candidates, *questions)
        waiting = {model.encode() for model in self.models}

        def all_answered():
            for place, start in starts.items():
                starts[place] = end = self.log.bounds(place)[1]
                read = self.log.read(place, start, end)
                waiting.difference_update(m.key for m in read if asked.encode() in m.value)
            return not waiting

        eventually(all_answered, seconds)
        return asked

    def answers(self, asked):
        """Give every copy of the decisions that answer one call of `await_verdicts`."""
        events = self.events(self.topics.decisions)
        return [each for each in events if each["data"]["candidate_id"] == asked]

    def resumes_after(self, fault):
        began = time.monotonic()
        result = fault()
        self.await_verdicts()
        seconds = time.monotonic() - began
        print(f"\nVerdicts resumed after {seconds:.1f} s")
        assert seconds < RESUME_SECONDS
        return result

    def judge(self):
        self.await_verdicts()
        assert self.check()["accepted"]
        for worker in self.workers:
            eventually(worker.is_ready)
            log = worker.log_file.read_text()
            assert not [word for word in ("Traceback", "damaged", "halted") if word in log]


@pytest.fixture(scope="module")
def brokers():
    with LocalStack(progress=None) as stack:
        stack.redis.stop()
        yield stack.brokers


@pytest.fixture
def running(brokers, tmp_path):
    def start(kind, seed=None):
        servers = cleanup.enter_context(KINDS[kind](tmp_path))
        if seed is not None:
            servers.url = f"redis://{servers.nodes[seed].address}"
        service = cleanup.enter_context(Loaded(brokers, servers, tmp_path))
        assert {each.level for each in examine_redis(service.settings)} == {"ok"}
        service.open()
        workers = [service.start_worker(wait=False) for _ in range(2)]
        eventually(lambda: all(each.is_ready() and gauged_models(each) for each in workers), 120)
        return service, servers, service.lease_keys[partition_of("m0", PARTITIONS)]

    with ExitStack() as cleanup:
        yield start


def revision(node, key):
    """Ask a primary or a replica."""
    together = node.client.pipeline(transaction=False).execute_command("READONLY")
    return int(together.hget(key, "revision").execute(raise_on_error=False)[1])


@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_primary_takes_acknowledged_commits_with_it(running, kind):
    service, servers, key = running(kind)
    with service.under_load():
        service.await_verdicts()
        (heir,) = servers.cut_replication(key)
        kept = revision(heir, key)
        lost = [service.await_verdicts() for _ in range(3)]
        published = [service.answers(each) for each in lost]
        assert revision(heir, key) == kept <= revision(servers.primary_of(key), key) - 3
        service.resumes_after(lambda: servers.kill_primary(key))
        assert servers.primary_of(key) is heir
    service.judge()
    assert [service.answers(each) for each in lost] == published


@pytest.mark.parametrize("kind", KINDS)
def test_a_primary_hangs_and_wakes_after_it_was_replaced(running, kind):
    service, servers, key = running(kind)
    with service.under_load():
        service.await_verdicts()
        old = service.resumes_after(lambda: servers.freeze_primary(key))
        old.thaw()
        service.await_verdicts()
    service.judge()


def test_the_only_seed_of_a_cluster_dies_and_so_does_its_heir(running):
    service, servers, _ = running("cluster", seed=0)
    seed = servers.nodes[0]
    key = service.lease_keys[0]
    if servers.primary_of(key) is not seed:
        servers.move_slot(key, seed)
    with service.under_load():
        service.await_verdicts()
        assert service.resumes_after(lambda: servers.kill_primary(key)) is seed
        seed.start()
        eventually(lambda: servers.replicas_of(key) == [seed] and servers.knows(seed))
        service.resumes_after(lambda: servers.kill_primary(key))
    service.judge()


def test_a_cluster_is_resharded(running):
    service, servers, _ = running("cluster")
    with service.under_load():
        service.await_verdicts()
        for key in service.lease_keys:
            source = servers.primary_of(key)
            target = servers.nodes[(servers.nodes.index(source) + 1) % 3]
            servers.move_slot(key, target, lambda: time.sleep(0.05))
            service.await_verdicts()
    service.judge()
    assert any("moving these keys" in each.log_file.read_text() for each in service.workers)


def test_sentinel_replaces_a_primary_that_goes_on_taking_writes(running):
    service, servers, key = running("sentinel")
    old, heir = servers.nodes
    servers.sentinels[0].freeze()
    with service.under_load():
        service.await_verdicts()
        servers.sentinels[1].client.execute_command("SENTINEL", "FAILOVER", "models")
        eventually(lambda: heir.client.role()[0] == b"master")
        service.await_verdicts()
        assert revision(old, key) > revision(heir, key)
        service.resumes_after(lambda: eventually(lambda: old.follows(heir)))
    service.judge()


def test_the_old_primary_keeps_its_connections_as_a_replica(running):
    service, servers, _ = running("proxy")
    with service.under_load():
        for _ in range(2):
            service.await_verdicts()
            old = service.resumes_after(servers.swap_roles)
            eventually(lambda old=old: old.follows(servers.target))
    service.judge()


def test_one_address_leads_to_two_primaries_in_turn(running):
    service, servers, _ = running("proxy")
    with service.under_load():
        service.await_verdicts()
        servers.take_over()
        for turn in range(12):
            servers.target = servers.nodes[turn % 2]
            other = servers.nodes[1 - turn % 2].client
            for each in other.client_list(_type="normal")[1::2]:
                other.client_kill_filter(_id=each["id"])
            time.sleep(1)
        servers.nodes[0].client.replicaof(HOST, servers.target.port)
    service.judge()
    assert any("went back in time" in each.log_file.read_text() for each in service.workers)
