"""How a real worker's time grows at ten times the load, and whether one model's memory stays flat.

Time is the worker's CPU time, from /proc, so this needs Linux.

python -m benchmarks.growth
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import redis

from benchmarks.simulation import argument_parser, print_table
from stream_app.local import LocalStack
from tests.service.harness import Service

_WINDOW, _FIELDS, _BLOCK = 10_000, 20, 1_000
_MIB = 2**20


class _Load:
    def __init__(self, service: Service, seed: int) -> None:
        self._service, self._random = service, np.random.default_rng(seed)
        self._sent: dict[str, int] = {}
        self._proposed = 0

    def rows(self, model: str, count: int) -> None:
        self._send(model, count)
        self._service.await_view(model, observations=self._sent[model])

    def candidates(self, model: str, count: int) -> None:
        ids = np.arange(self._sent[model] - _BLOCK, self._sent[model])
        for _ in range(count // 100):
            self._proposed += 100
            names = [f"c{number}" for number in range(self._proposed - 100, self._proposed)]
            values = self._random.normal(size=(_BLOCK, 100))
            self._service.client.propose_many(model, values, names, ids=ids)

    def models(self, prefix: str, count: int) -> None:
        for number in range(count):
            self.rows(f"{prefix}-{number}", _BLOCK)
            self._service.client.propose(f"{prefix}-{number}", "x0")

    def _send(self, model: str, count: int) -> None:
        start = self._sent.get(model, 0)
        for first in range(start, start + count, _BLOCK):
            y, *columns = self._random.normal(size=(_FIELDS + 1, _BLOCK))
            features = {f"x{j}": column for j, column in enumerate(columns)}
            self._service.client.observe(model, y, features, ids=np.arange(first, first + _BLOCK))
        self._sent[model] = start + count


def _reading(service: Service, name: str) -> float:
    found = re.search(rf"^process_{name} (\S+)$", service.worker.get("/metrics")[1], re.M)
    assert found is not None
    return float(found[1])


def _times(service: Service, load: _Load) -> Iterator[list[str]]:
    cases: dict[str, tuple[Callable[[str, int], None], int]] = {
        "rows": (load.rows, 50_000),
        "candidates": (load.candidates, 2_000),
        "models": (load.models, 20),
    }
    for what, (work, usual) in cases.items():
        seconds = []
        for count in (usual, 10 * usual):
            load.rows(f"{what}{count}", _WINDOW)
            before = _reading(service, "cpu_seconds_total")
            work(f"{what}{count}", count)
            seconds.append(_reading(service, "cpu_seconds_total") - before)
        shown = [f"{each:.2f}" for each in seconds]
        yield [f"{usual:,} {what}", *shown, f"{seconds[1] / seconds[0]:.1f}"]


def _memory(service: Service, load: _Load, rounds: int) -> Iterator[list[str]]:
    # Remembered ids are bounded by their horizon, which is shortened here so that it is reached.
    service.client.configure("steady", remember_seconds=2)
    with closing(redis.from_url(service.settings.redis_url)) as server:
        for number in range(1, rounds + 1):
            load.rows("steady", 10 * _WINDOW)
            load.candidates("steady", 1_000)
            stored = sum(server.memory_usage(key, samples=0) or 0 for key in server.scan_iter())
            resident = _reading(service, "resident_memory_bytes")
            counts = (f"{number * 10 * _WINDOW:,}", f"{number * 1_000:,}")
            yield [*counts, f"{resident / _MIB:.0f}", f"{stored / _MIB:.2f}"]


def main() -> None:
    args = argument_parser(__doc__, runs=10).parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalStack() as stack,
        Service(stack, Path(folder)) as service,
    ):
        service.start_worker()
        load = _Load(service, args.seed)
        header = ["rows", "candidates", "worker, MiB", "Redis, MiB"]
        print_table("One model's memory", header, _memory(service, load, args.runs))
        header = ["load", "CPU seconds", "at ten times", "ratio"]
        print_table("The worker's time", header, _times(service, load))


if __name__ == "__main__":
    main()
