"""The live rows of `benchmarks.speed`: many models that each get a trickle of single rows.

Every model has a full window of 1,000 rows with an id and 10 fields, and 3 confirmed features.
CPU time and memory come from /proc, so this needs Linux. Release 1 comes from the git history.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import redis
from numpy.random import Generator

from benchmarks.processes import cpu_seconds, memory_mib
from benchmarks.service_speed import fresh_service, round_trips
from benchmarks.timing import Figure, best_seconds
from benchmarks.trickle import FIELDS, TRUE_FIELDS, Schedule, draw, model_name, trickling
from stream_app.adapters.redis_store import RedisStore
from stream_app.engine.data.rows import to_rows
from stream_app.local import LocalStack
from stream_app.runtime.directory import Directory
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.served import ServedModel
from stream_app.wire import arrow
from tests.releases.conftest import RELEASE_1, Release
from tests.runtime.rig import Rig
from tests.service.harness import Service, Worker, eventually

MODELS, CROWD, RATE, WINDOW = 500, 5_000, 1_000, 1_000
_FILLED = 1_500
# Eight bytes for the label and for each field, and four for the id.
_RAW_BYTES = 8 * (1 + len(FIELDS)) + 4
_WARMING_SECONDS, _PATIENCE_SECONDS = 10, 900


@contextmanager
def _with_models(
    stack: LocalStack,
    rng: Generator,
    models: int,
    start: Callable = Service.start_worker,
    more: str = "",
) -> Iterator[Service]:
    with fresh_service(stack) as service, closing(RedisStore(service.settings)) as store:
        service.configure(f"defaults.window = {WINDOW}\n{more}\n")
        start(service)
        names, topics = list(map(model_name, range(models))), service.topics
        directory = Directory(store, service.settings.partitions)

        def send(topic: str, event: Callable[[str], object], is_done: Callable) -> None:
            for at in range(0, models, 100):
                service.send(topic, *map(event, names[at : at + 100]))
            for name in names:
                eventually(lambda: (v := directory.model(name)) and is_done(v), _PATIENCE_SECONDS)  # noqa: B023

        def block(ids: range, name: str) -> bytes:
            y, X = draw(rng, len(ids))
            rows = to_rows(y, dict(zip(FIELDS, X.T, strict=True)), ids=ids)
            return arrow.write_observations({"model": name}, rows)

        send(topics.observations, partial(block, range(WINDOW)), lambda view: view.rows)
        send(topics.candidates, lambda n: {"model": n, "names": TRUE_FIELDS}, lambda v: v.selected)
        send(topics.observations, partial(block, range(WINDOW, _FILLED)), lambda v: v.confirmed)
        yield service


def _load(service: Service, models: int) -> AbstractContextManager[Schedule]:
    return trickling(service.settings.brokers, service.topics.observations, models, RATE, _FILLED)


def _lags(service: Service, schedule: Schedule, rng: Generator, seconds: float) -> list[float]:
    """Ask the API for a model twice a second. Give the age of the first row that it lacked."""
    lags, end = [], time.time() + seconds
    while time.time() < end:
        time.sleep(0.5)
        number = int(rng.integers(schedule.models))
        shown = service.view(model_name(number))["counts"]["observations"]
        lags.append(max(0, time.time() - schedule.time_of(number, shown)))
    return lags


def _idle_faust(stack: LocalStack, seconds: float) -> float:
    """Give its CPU seconds for each second."""
    with fresh_service(stack) as service:
        peer = [sys.executable, "-m", "benchmarks.idle_faust", stack.brokers]
        peer += [service.topics.observations, str(10**12), service.folder]
        with subprocess.Popen(peer) as agent, _load(service, MODELS):
            try:
                time.sleep(_WARMING_SECONDS)
                before = cpu_seconds(agent)
                time.sleep(seconds)
                assert agent.poll() is None, "the agent failed"
                return (cpu_seconds(agent) - before) / seconds
            finally:
                agent.kill()


def _held_bytes(server: redis.Redis, prefix: str) -> int:
    keys = server.scan_iter(f"{{{prefix}:*", 1000)
    return sum(server.memory_usage(key, samples=0) or 0 for key in keys)


def _costs(rng: Generator, seconds: float, stack: LocalStack, more: str = "") -> list[float]:
    """Give a row's CPU µs, the longest lag, and a row's bytes as sent to Redis and as held."""
    with (
        _with_models(stack, rng, MODELS, more=more) as service,
        redis.from_url(stack.redis_url) as server,
        _load(service, MODELS) as schedule,
    ):

        def totals() -> np.ndarray:
            sent = server.info("stats")["total_net_input_bytes"]
            return np.array([time.time(), cpu_seconds(service.worker.process), sent])

        time.sleep(_WARMING_SECONDS)
        before = totals()
        lags = _lags(service, schedule, rng, seconds)
        passed, busy, sent = totals() - before
        held = _held_bytes(server, service.settings.topic_prefix) / (MODELS * WINDOW)
    return [1e6 * busy / passed / RATE, max(lags), sent / passed / RATE, held]


def live(rng: Generator, seconds: float, stack: LocalStack) -> Iterator[Figure]:
    ours, lag, sent, held = _costs(rng, seconds, stack)
    peer, agent = 1e6 * _idle_faust(stack, min(seconds, 40)) / RATE, "an idle Faust agent"
    yield Figure(f"{MODELS} live models: CPU µs a row", ours, peer, agent, at_most=0.25)
    yield Figure("… seconds that the API is behind, at most", lag, 5, "the limit", at_most=1)
    yield Figure("… bytes a row sent to Redis", sent, _RAW_BYTES, "raw", at_most=3)
    yield Figure("… bytes a row held in Redis", held, _RAW_BYTES, "raw", at_most=3)
    # With a holdout, as with a baseline or late labels, no row can be postponed.
    ours, lag, *_ = _costs(rng, min(seconds, 40), stack, "defaults.holdout = 0.1")
    yield Figure("… each with a holdout: CPU µs a row", ours, peer, agent, at_most=0.25)
    yield Figure("… seconds that the API is behind, at most", lag, 5, "the limit", at_most=1)


def _waits(service: Service, rng: Generator, count: int) -> float:
    """Give the median milliseconds from a candidate to its decision."""
    topics, seconds = service.topics, []
    with round_trips(service, topics.candidates, topics.decisions) as to_decision:
        for number in range(count):
            event = {"model": model_name(int(rng.integers(MODELS))), "name": f"c{number}"}
            formula = f"abs({FIELDS[-1]} - {rng.normal():.6f})"
            seconds.append(to_decision(json.dumps(event | {"expression": formula}).encode()))
            time.sleep(rng.exponential(0.2))
    return 1000 * float(np.median(seconds))


def waits(rng: Generator, _: float, stack: LocalStack) -> Iterator[Figure]:
    medians = []
    with tempfile.TemporaryDirectory() as folder:
        for start in (Service.start_worker, Release(RELEASE_1, Path(folder)).start_worker):
            with _with_models(stack, rng, MODELS, start) as service:
                quiet = _waits(service, rng, 100)
                with _load(service, MODELS):
                    time.sleep(_WARMING_SECONDS)
                    medians.append((_waits(service, rng, 100), quiet))
    loaded, quiet = zip(*medians, strict=True)
    yield Figure("a candidate among live rows: median ms", *loaded, "release 1", at_most=1.5)
    yield Figure("… with no rows coming", *quiet, "release 1", at_most=1.5)


def loading(rng: Generator, _: float, stack: LocalStack) -> Iterator[Figure]:
    """The model that is fed row by row is also saved after every row, which is the worst case."""
    window = 10_000
    y, X = draw(rng, window + window // 10)
    with fresh_service(stack) as service, closing(RedisStore(service.settings)) as store:
        rig = Rig(window=window)
        rig.store = store
        rig.restart()
        for name, size in (("rows", 1), ("blocks", 1_000)):
            for at in range(0, len(y), size):
                part = slice(at, at + size)
                features = dict(zip(FIELDS, X[part].T.tolist(), strict=True))
                ids = [*range(at, at + size)]
                rig.observe(model=name, ids=ids, y=y[part].tolist(), features=features)
        loads = [ServedModel(name, store, 0, Outbox()).load for name in ("rows", "blocks")]
        milliseconds = 1000 * best_seconds(loads, 15, time.perf_counter)
    yield Figure("loading a model fed row by row: ms", *milliseconds, "fed in blocks", at_most=2)


def _catching_up(service: Service, schedule: Schedule, rng: Generator) -> float:
    """Give the time from which the API is no more than 5 s behind, on 200 models in a row."""
    deadline = time.time() + _PATIENCE_SECONDS
    while (start := time.time()) < deadline:
        for number in rng.integers(schedule.models, size=200).tolist():
            shown = service.view(model_name(number))["counts"]["observations"]
            if time.time() - schedule.time_of(number, shown) > 5:
                break
        else:
            return start
        time.sleep(0.5)
    raise TimeoutError(service.worker.log_file.read_text())


def _share(worker: Worker) -> int:
    return worker.get("/metrics")[1].count("\nstream_app_window_rows{")


def crowd(rng: Generator, seconds: float, stack: LocalStack) -> Iterator[Figure]:
    setting = "memory_mib = 1536"
    with _with_models(stack, rng, CROWD, more=setting) as service, _load(service, CROWD) as plan:
        _catching_up(service, plan, rng)
        before = cpu_seconds(service.worker.process)
        lags = _lags(service, plan, rng, seconds := min(seconds, 100))
        busy = (cpu_seconds(service.worker.process) - before) / seconds
        peak = memory_mib(service.worker.process, "VmHWM")
        service.worker.kill()
        killed, first = time.time(), service.start_worker()
        ready, current = time.time() - killed, _catching_up(service, plan, rng) - killed
        peak = max(peak, memory_mib(first.process, "VmHWM"))
        workers = first, service.start_worker()
        eventually(lambda: _share(workers[1]) and sum(map(_share, workers)) == CROWD)
        _catching_up(service, plan, rng)
        time.sleep(_WARMING_SECONDS)
        before = np.array([cpu_seconds(each.process) for each in workers])
        time.sleep(min(seconds, 30))
        efforts = [cpu_seconds(each.process) for each in workers] - before
        shares = list(map(_share, workers))
    yield Figure(f"{CROWD:,} live models: peak MiB", peak, 2048, "the limit", at_most=1)
    yield Figure("… CPU µs a row", 1e6 * busy / RATE, 1e6 / RATE, "one core")
    yield Figure("… seconds that the API is behind, at most", max(lags), 5, "the limit")
    yield Figure("… seconds from kill -9 to ready", ready, 30, "the limit", at_most=1)
    yield Figure("… and until the API has caught up", current, 30, "the limit")
    yield Figure("… two workers: models", max(shares), min(shares), "the other", at_most=1.1)
    yield Figure(
        "… two workers: CPU seconds", max(efforts), min(efforts), "the other", at_most=1.25
    )
