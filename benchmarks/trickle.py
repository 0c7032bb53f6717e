"""A live producer: single JSON rows at a steady rate, for many models in turn.

python -m benchmarks.trickle BROKERS TOPIC MODELS RATE FIRST_ID START_TIME
"""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np
from aiokafka import AIOKafkaProducer

FIELDS = [f"feature_{j}" for j in range(10)]
TRUE_FIELDS = FIELDS[:3]
_STARTING_SECONDS = 3


def draw(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = rng.normal(size=(rows, len(FIELDS)))
    return (X[:, : len(TRUE_FIELDS)].sum(axis=1) + rng.normal(size=rows)).round(6), X.round(6)


def model_name(number: int) -> str:
    return f"model-{number}"


class Schedule(NamedTuple):
    models: int
    rate: int
    first_id: int
    start: float

    def time_of(self, model: int, row_id: int) -> float:
        """When that row is to be sent. It is never sent earlier."""
        return self.start + ((row_id - self.first_id) * self.models + model) / self.rate


@contextmanager
def trickling(
    brokers: str, topic: str, models: int, rate: int, first_id: int
) -> Iterator[Schedule]:
    """Every run sends the same messages."""
    schedule = Schedule(models, rate, first_id, time.time() + _STARTING_SECONDS)
    command = [sys.executable, "-m", "benchmarks.trickle", brokers, topic, *map(str, schedule)]
    with subprocess.Popen(command) as producer:
        try:
            time.sleep(_STARTING_SECONDS)
            yield schedule
            assert producer.poll() is None, "the producer failed"
        finally:
            producer.kill()


async def _send(brokers: str, topic: str, schedule: Schedule) -> None:
    rng = np.random.default_rng(0)
    async with AIOKafkaProducer(bootstrap_servers=brokers) as producer:
        for row_id in count(schedule.first_id):
            labels, X = draw(rng, schedule.models)
            for number, (y, x) in enumerate(zip(labels.tolist(), X.tolist(), strict=True)):
                if (early := schedule.time_of(number, row_id) - time.time()) > 0:
                    await asyncio.sleep(early)
                name, features = model_name(number), dict(zip(FIELDS, x, strict=True))
                row = {"model": name, "id": row_id, "y": y, "features": features}
                await producer.send(topic, msgspec.json.encode(row), name.encode())


if __name__ == "__main__":
    *address, models, rate, first_id, start = sys.argv[1:]
    asyncio.run(_send(*address, Schedule(int(models), int(rate), int(first_id), float(start))))
