"""Two workers and a Client under load, on three brokers, while a broker and a primary are lost."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count

import pytest

from stream_app import Client
from stream_app.adapters.kafka_log import KafkaLog
from stream_app.runtime.ports import Place
from stream_app.settings import Settings
from stream_app.wire.journal import partition_of
from tests.faults.deployment import gauged_models, patiently
from tests.hosted.brokers import count_live
from tests.hosted.redis_servers import redis_cluster, redis_sentinel
from tests.hosted.test_redis_failover import PARTITIONS, RESUME_SECONDS, Loaded
from tests.service.harness import eventually


class Caller:
    """Sends each model a row with no id, and a candidate. It never retries a call."""

    def __init__(self, client, model):
        self._client, self.model, self.rows, self.answered = client, model, 0, []

    def run(self, done):
        for turn in count():
            self._client.observe(self.model, [float(turn)])
            self.rows += 1
            asked = time.monotonic()
            self._client.propose(self.model, f"x{turn}", wait_pending=False, timeout=120)
            self.answered.append((asked, time.monotonic()))
            if done.wait(0.3):
                return

    def first_answer(self, since):
        return next((end for start, end in self.answered if start > since), None)


@contextmanager
def calling(service):
    """One caller for each journal partition, and a follower that must hear all they were told."""
    names = {partition_of(f"called-{n}", PARTITIONS): f"called-{n}" for n in range(99)}
    done = threading.Event()
    with ThreadPoolExecutor(PARTITIONS + 1) as threads, Client(settings=service.settings) as client:
        callers, events, heard = [Caller(client, m) for m in names.values()], client.decisions(), []
        following = threads.submit(lambda: [heard.append(each) for each in events])
        runs = [threads.submit(each.run, done) for each in callers]

        def await_all(since):
            def answered():
                for run in runs:
                    assert not run.done(), run.result()
                return all(each.first_answer(since) for each in callers)

            eventually(answered, 150)
            return max(each.first_answer(since) for each in callers) - since

        try:
            await_all(0)
            yield await_all
        finally:
            done.set()
        for each, run in zip(callers, runs, strict=True):
            run.result()
            service.await_view(each.model, observations=each.rows)
        asked = sum(len(each.answered) for each in callers)
        eventually(
            lambda: len({d.candidate_id for d in heard if d.model in names.values()}) == asked
        )
        assert not following.done()


@contextmanager
def running(brokers, kind, folder):
    with kind(folder) as servers, Loaded(brokers.brokers, servers, folder) as service:
        service.open()
        workers = [service.start_worker(wait=False) for _ in range(2)]
        eventually(lambda: all(each.is_ready() and gauged_models(each) for each in workers), 120)
        with service.under_load(), calling(service) as await_all:
            yield service, servers, await_all
        assert service.check()["accepted"]
        for worker in workers:
            eventually(worker.is_ready)
            log = worker.log_file.read_text()
            assert not [word for word in ("Traceback", "damaged", "halted") if word in log]


@pytest.mark.parametrize("victim", ["the journal's leader", "the group's coordinator"])
@pytest.mark.parametrize("kind", [redis_cluster, redis_sentinel])
def test_a_broker_and_a_primary_are_killed_at_once(brokers, kind, victim, tmp_path):
    with running(brokers, kind, tmp_path) as (service, servers, await_all):
        number = partition_of("m0", PARTITIONS)
        place = (
            (service.topics.journal, number) if "journal" in victim else ("__consumer_offsets", 0)
        )
        broker = brokers.leader(*place)
        broker.kill()
        servers.kill_primary(service.lease_keys[number])
        seconds = await_all(time.monotonic())
        print(f"\nWith {kind.__name__} and {victim}, verdicts resumed after {seconds:.1f} s")
        assert seconds < RESUME_SECONDS
        brokers.heal()
        await_all(time.monotonic())


def test_a_broker_hangs_and_no_call_fails(brokers, tmp_path):
    with running(brokers, redis_sentinel, tmp_path) as (service, _, await_all):
        broker = brokers.leader(service.topics.journal, 0)
        os.kill(broker.pid, signal.SIGSTOP)
        try:
            seconds = await_all(time.monotonic())
            print(f"\nWith a broker that hangs, verdicts resumed after {seconds:.1f} s")
        finally:
            os.kill(broker.pid, signal.SIGCONT)
        brokers.heal()
        await_all(time.monotonic())


def test_an_idle_client_finds_a_broker_that_has_come_back(brokers):
    brokers.nodes[3].kill()
    eventually(lambda: brokers.ask(count_live) == 2)
    with closing(KafkaLog(Settings(brokers=brokers.brokers))) as log:
        assert patiently(lambda: log.describe(["on-3"])) == {}
        brokers.heal()
        layout = {"on-3": {"assignments": {0: [3]}}}
        brokers.ask(lambda admin: admin.create_topics(layout, wait_for_metadata=True))
        eventually(lambda: log.describe(["on-3"]))
        assert log.bounds(Place("on-3", 0)) == (0, 0)
