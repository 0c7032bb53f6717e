"""Seconds from `kill -9` of a model's worker to the model's next decision, with default settings.

python -m benchmarks.takeover
"""

import statistics
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np

from benchmarks.simulation import argument_parser, print_table
from stream_app.local import LocalStack
from tests.faults.deployment import PATIENCE_SECONDS, gauged_models
from tests.service.harness import Service, Worker, eventually

_ROWS, _FIELDS = 10_000, 20


def _owner(service: Service) -> Worker | None:
    alive = [worker for worker in service.workers if worker.process.poll() is None]
    owners = [worker for worker in alive if gauged_models(worker)]
    return owners[0] if len(owners) == 1 and all(each.is_ready() for each in alive) else None


def _seconds_to_resume(service: Service, *, alone: bool) -> float:
    owner = eventually(lambda: _owner(service), PATIENCE_SECONDS)
    start = time.monotonic()
    owner.kill()
    if alone:
        service.start_worker(wait=False)
    answer = service.client.propose(
        "m", uuid.uuid4().hex, expression="x0 * x1", timeout=PATIENCE_SECONDS
    )
    assert answer.status in ("accepted", "rejected"), answer
    return time.monotonic() - start


def main() -> None:
    args = argument_parser(__doc__, runs=5).parse_args()
    random = np.random.default_rng(args.seed)
    features = {f"x{j}": random.normal(size=_ROWS) for j in range(_FIELDS)}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalStack() as stack,
        Service(stack, Path(folder)) as service,
    ):
        service.start_worker()
        service.client.observe("m", random.normal(size=_ROWS), features)
        service.await_view("m", rows=_ROWS)
        restarted = [_seconds_to_resume(service, alone=True) for _ in range(args.runs)]
        taken_over = []
        for _ in range(args.runs):
            service.start_worker()
            taken_over.append(_seconds_to_resume(service, alone=False))
    cases = {"a running worker takes over": taken_over, "the only worker is restarted": restarted}
    print_table(
        "Seconds to the next decision",
        ["case", "median", "longest"],
        ([k, f"{statistics.median(v):.1f}", f"{max(v):.1f}"] for k, v in cases.items()),
    )


if __name__ == "__main__":
    main()
