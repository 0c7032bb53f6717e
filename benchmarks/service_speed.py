"""The service's rows of `benchmarks.speed`: one worker, on real Kafka and Redis.

Throughput is measured on a topic that is already full, from the first committed batch to the last.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition

from benchmarks.timing import Figure
from stream_app.adapters.kafka_tail import KafkaTail
from stream_app.adapters.redis_store import RedisStore
from stream_app.local import LocalStack
from stream_app.runtime.directory import Directory
from stream_app.runtime.ports import Place
from stream_app.wire import arrow, limits
from stream_app.wire.views import ModelView
from stream_app.worker.memory import tune_memory
from tests.service.harness import Service

ROWS, FIELDS, BLOCK = 1_000, 10, 500
_PATIENCE_SECONDS = 600


@contextmanager
def fresh_service(stack: LocalStack) -> Iterator[Service]:
    with tempfile.TemporaryDirectory() as folder, Service(stack, Path(folder)) as service:
        service.create_topics()
        yield service


def _drain_rate(service: Service, count: Callable[[ModelView], int], total: int) -> float:
    """Start a worker, and time its way through the backlog. Redis is asked, not the worker."""
    directory = Directory(RedisStore(service.settings), service.settings.partitions)
    service.start_worker(wait=False)
    first, deadline = None, time.perf_counter() + _PATIENCE_SECONDS
    while (now := time.perf_counter()) < deadline:
        view = directory.model("m")
        done = count(view) if view else 0
        first = first or (done and (now, done))
        if done == total:
            return (total - first[1]) / (now - first[0])
        time.sleep(0.02)
    raise TimeoutError(service.worker.log_file.read_text())


def _single_rows(stack: LocalStack, rng: np.random.Generator, total: int) -> list[float]:
    names = [f"feature_{j}" for j in range(FIELDS)]
    with fresh_service(stack) as service:
        topic = service.topics.observations
        for start in range(0, total, 10_000):
            values = rng.normal(size=(10_000, FIELDS + 1)).round(6).tolist()
            events = (
                {
                    "model": "m",
                    "id": start + i,
                    "y": y,
                    "features": dict(zip(names, x, strict=True)),
                }
                for i, (y, *x) in enumerate(values)
            )
            service.send(topic, *events, partition=start // 10_000 % service.settings.partitions)
        peer = [sys.executable, "-m", "benchmarks.idle_faust", stack.brokers, topic]
        theirs = subprocess.run(
            [*peer, str(total // 5), service.folder], capture_output=True, check=True
        )
        ours = _drain_rate(service, lambda view: view.counts.observations, total)
    return [ours, float(theirs.stdout)]


async def _bare_read_seconds(brokers: str, topic: str, messages: int) -> float:
    options = {"max_partition_fetch_bytes": 4 * limits.MIB, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(bootstrap_servers=brokers, **options) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        await consumer.getone()
        start = time.perf_counter()
        for _ in range(messages - 1):
            await consumer.getone()
        return time.perf_counter() - start


def backfill(rng: np.random.Generator, number: int, width: int) -> bytes:
    names = [f"c{number}-{j}" for j in range(width)]
    ids = list(map(str, range(ROWS)))
    header = {"model": "m", "id": f"e{number}"}
    return arrow.write_candidates(header, names, ids, rng.normal(size=(width, ROWS)))


def _with_rows(service: Service, rng: np.random.Generator) -> None:
    service.start_worker()
    service.client.observe("m", rng.normal(size=ROWS), ids=range(ROWS))
    service.await_view("m", rows=ROWS)


def _candidate_blocks(stack: LocalStack, rng: np.random.Generator, blocks: int) -> list[float]:
    with fresh_service(stack) as service:
        _with_rows(service, rng)
        service.worker.process.terminate()
        service.worker.process.wait()
        topic = service.topics.candidates
        writing = 0.0
        for number in range(blocks):
            block, start = backfill(rng, number, BLOCK), time.perf_counter()
            service.send(topic, block)
            writing += time.perf_counter() - start
        # Without the worker's allocator settings, page faults can halve the bare reader's rate.
        tune_memory()
        reading = min(asyncio.run(_bare_read_seconds(stack.brokers, topic, blocks)) for _ in "ab")
        ours = _drain_rate(service, lambda view: view.tested, blocks * BLOCK)
    return [ours, (blocks - 1) * BLOCK / reading, blocks * BLOCK / writing]


@contextmanager
def round_trips(service: Service, sent_to: str, heard_on: str) -> Iterator[Callable]:
    """Give a function that sends a message, and gives the seconds until one comes back."""
    places = [Place(heard_on, number) for number in range(service.settings.partitions)]

    def round_trip(message: bytes) -> float:
        start = time.perf_counter()
        service.send(sent_to, message)
        while not tail.poll(1):
            assert time.perf_counter() - start < _PATIENCE_SECONDS
        return time.perf_counter() - start

    with closing(KafkaTail(service.settings, places)) as tail:
        tail.seek(to_start=False)
        yield round_trip


def _latency(stack: LocalStack, rng: np.random.Generator, count: int) -> list[float]:
    """One candidate at a time, with rests as long as the waits: the worker is half busy.

    The bare round trips are made during those rests, so a busy spell of the machine slows both.
    Gives both medians, both 99th percentiles, and the median of bare round trips with no rest.
    """
    events = [
        {"model": "m", "id": n, "name": f"c{n}", "ids": list(range(ROWS)), "values": values}
        for n, values in enumerate(rng.normal(size=(count, ROWS)).round(6).tolist())
    ]
    messages, seconds = [json.dumps(event).encode() for event in events], []
    with fresh_service(stack) as service:
        _with_rows(service, rng)
        topics = service.topics
        with (
            round_trips(service, topics.candidates, topics.decisions) as to_decision,
            round_trips(service, topics.dead_letters, topics.dead_letters) as bare_trip,
        ):
            for message in messages:
                ours = to_decision(message)
                time.sleep(ours / 3)
                seconds.append((ours, bare := bare_trip(message)))
                time.sleep(max(0, 2 * ours / 3 - bare))
            hurried = np.median([bare_trip(message) for message in messages])
    # The first fifth warms up the broker's compiler.
    return list(1000 * np.append(np.percentile(seconds[count // 5 :], (50, 99), axis=0), hurried))


def _middle(runs: int, measure: Callable[[], Sequence[float]]) -> Sequence[float]:
    """Give the run whose first two figures have the median ratio."""
    return sorted((measure() for _ in range(runs)), key=lambda each: each[0] / each[1])[runs // 2]


def rows(rng: np.random.Generator, runs: int, stack: LocalStack) -> Iterator[Figure]:
    ours, peer = _middle(runs, lambda: _single_rows(stack, rng, 300_000))
    yield Figure("single JSON rows a second, committed", ours, peer, "an idle Faust agent", 3)


def candidates(rng: np.random.Generator, runs: int, stack: LocalStack) -> Iterator[Figure]:
    ours, read, write = _middle(runs, lambda: _candidate_blocks(stack, rng, 150))
    yield Figure("backfilled candidates a second, decided", ours, read, "a bare read", 0.2)
    yield Figure("… the same", ours, write, "a bare write")


def latency(rng: np.random.Generator, runs: int, stack: LocalStack) -> Iterator[Figure]:
    ours, bare, our_tail, bare_tail, hurried = _middle(runs, lambda: _latency(stack, rng, 500))
    yield Figure("one candidate to its decision: median ms", ours, bare, "a round trip", at_most=5)
    yield Figure("… the same", ours, hurried, "round trips with no rest", at_most=5)
    yield Figure("… 99th percentile", our_tail, bare_tail, "a round trip")
