"""The main faults again, with real workers, Kafka and Redis. The checker has the last word."""

import json
import signal

import pytest

from stream_app.runtime.ports import Outage, Place
from tests.faults import checker
from tests.faults.deployment import PATIENCE_SECONDS, gauged_models, patiently, redis_trouble
from tests.service.harness import eventually


def soon(look):
    return eventually(look, PATIENCE_SECONDS)


def has_problem(worker, word):
    status, body = worker.get("/readyz")
    return status == 503 and word in body


def stop(worker):
    worker.process.terminate()
    assert worker.process.wait(PATIENCE_SECONDS) == 0


def test_kill_before_and_after_each_write(deploy):
    service = deploy()
    service.open()
    for step in ("journal", "commit", "publish"):
        for when in ("before", "after"):
            worker = service.start_interrupted("SIGKILL", when, step)
            assert worker.process.wait(PATIENCE_SECONDS) == -signal.SIGKILL
    service.start_worker()
    assert service.check()["accepted"]


@pytest.mark.long
def test_a_worker_that_wakes_after_its_takeover_is_fenced(deploy):
    service = deploy()
    service.open()
    frozen = service.start_interrupted("SIGSTOP", "before", "commit")
    service.start_worker()
    service.load()
    service.settle()
    frozen.process.send_signal(signal.SIGCONT)
    soon(lambda: "another worker claimed it" in frozen.log_file.read_text())
    service.load()
    soon(frozen.is_ready)
    service.check()


@pytest.mark.long
def test_redis_loses_a_reply_refuses_goes_back_and_is_wiped(deploy):
    service = deploy()
    service.open()
    worker = service.start_interrupted("none", "after", "commit")
    backup = service.back_up_redis()
    for trouble in ("down", "full", "read-only"):
        with redis_trouble(service.stack, trouble):
            service.load(20)
            soon(lambda: has_problem(worker, "redis"))
            assert worker.get("/healthz")[0] == 200
        soon(worker.is_ready)
    service.restore_redis(backup)
    service.load()
    service.check()

    published = len(service.read(service.topics.retrain))
    service.redis.flushdb()
    service.check()
    assert len(service.read(service.topics.retrain)) == published > 0


@pytest.mark.long
def test_servers_come_up_after_the_worker_and_the_broker_is_killed(deploy):
    service = deploy()
    service.stack.redis.stop()
    service.stack.kafka.kill()
    worker = service.start_worker(wait=False)
    soon(lambda: has_problem(worker, "redis"))
    service.stack.redis.start()
    service.stack.kafka.start()
    soon(worker.is_ready)
    service.open()
    service.load(200)
    service.stack.kafka.kill()
    with pytest.raises(Outage):
        service.send(service.topics.observations, {"model": "given up", "y": 1})
    soon(lambda: not worker.is_ready())
    service.stack.kafka.start()
    service.load()
    service.check()
    assert not service.view("given up")
    soon(worker.is_ready)


@pytest.mark.long
def test_topics_change_under_the_workers(deploy):
    service = deploy()
    own, operator = service.topics, service.operator
    service.open()
    worker = service.start_worker()
    service.load()
    operator.abort(Place(own.observations, 0), b'{"model": "aborted", "y": 1}')
    operator.add_partition(own.candidates)
    operator.add_partition(own.journal)
    patiently(lambda: service.send(own.candidates, {"model": "m0", "name": "b"}, partition=2))
    service.settle()
    assert not service.view("aborted")

    earlier = checker.read_inputs(service.log, service.settings)
    operator.recreate(own.observations)
    service.load(80)
    service.settle()

    stop(worker)
    operator.expire_offsets()
    service.environment["STREAM_APP_PARTITIONS"] = "1"
    refused = service.start_worker(wait=False)
    service.environment["STREAM_APP_PARTITIONS"] = "2"
    service.configure("[defaults]\ninitial_wealth = 0.5")
    service.start_worker()
    assert refused.process.wait(PATIENCE_SECONDS) == 1
    assert "the models are spread over 2" in refused.log_file.read_text()
    service.check(earlier=earlier)


@pytest.mark.long
def test_workers_share_many_models_and_hand_them_over(deploy):
    service = deploy(models=24, partitions=4)
    service.workload.orders = False
    service.open()
    first = service.start_worker()
    soon(lambda: gauged_models(first) == set(service.models))

    service.load(600)
    others = [service.start_worker(wait=False) for _ in range(2)]

    def shared(workers):
        shares = [gauged_models(worker) for worker in workers]
        return all(shares) and sorted(m for s in shares for m in s) == sorted(service.models)

    soon(lambda: shared([first, *others]))
    for worker in service.workers:
        listed = json.loads(worker.get("/api/models")[1])["models"]
        assert {view["model"] for view in listed} == set(service.models)

    service.load(600)
    stop(first)
    soon(lambda: shared(others))
    service.check()


@pytest.mark.long
def test_an_idle_spare_takes_over(deploy):
    service = deploy(partitions=1)
    service.open()
    workers = [service.start_worker(wait=False) for _ in range(2)]

    def one_idle():
        owners = [worker for worker in workers if gauged_models(worker)]
        return all(worker.is_ready() for worker in workers) and len(owners) == 1 and owners

    service.settle()
    (owner,) = soon(one_idle)
    owner.kill()
    service.load()
    service.check()


def test_sigterm_finishes_the_batch_in_hand(deploy):
    service = deploy()
    service.open()
    worker = service.start_interrupted("SIGTERM", "before", "commit")
    assert worker.process.wait(PATIENCE_SECONDS) == 0
    views = [each.view for each in checker.listings(service.store, service.settings).values()]
    committed = sum(sum(view.counts.candidates.values()) for view in views if view)
    events = checker.check_outputs(service.log, service.settings).values()
    assert sum(len(event["data"].get("candidates", ())) for event in events) >= committed
    assert events
    sources = checker.source_places(service.log, service.settings)
    assert any(service.log.bookmark(place) for place in sources)
    assert "Traceback" not in worker.log_file.read_text()
