"""The worker's memory, and Redis's, while a million rows of 10 fields wait for their labels.

python -m benchmarks.waiting_rows
"""

from collections.abc import Iterator

import numpy as np
import redis

from benchmarks.service_speed import FIELDS, fresh_service
from benchmarks.simulation import argument_parser, print_table
from stream_app.local import LocalStack
from stream_app.wire.limits import MIB

_BLOCK, _STEP = 10_000, 100_000


def _rows(stack: LocalStack, total: int, rng: np.random.Generator) -> Iterator[list[str]]:
    with fresh_service(stack) as service, redis.Redis.from_url(stack.redis_url) as server:
        service.start_worker()

        def sample(waiting: int) -> list[float]:
            service.await_view("m", waiting=waiting)
            return [
                service.worker.metric("process_resident_memory_bytes"),
                server.info()["used_memory"],
            ]

        def row(stage: str, sizes: list[float]) -> list[str]:
            ratios = zip(sizes, first, strict=True)
            return [stage, *(f"{size / MIB:,.0f} ({size / base:.2f})" for size, base in ratios)]

        first = None
        for end in range(_BLOCK, total + 1, _BLOCK):
            features = {f"feature_{j}": rng.normal(size=_BLOCK) for j in range(FIELDS)}
            service.client.observe("m", None, features, ids=range(end - _BLOCK, end))
            sizes = sample(end)
            if end % _STEP == 0:
                first = first or sizes
                yield row(f"{end:,} waiting", sizes)
        for start in range(0, total, _BLOCK):
            service.client.observe("m", rng.normal(size=_BLOCK), ids=range(start, start + _BLOCK))
            sizes = sample(total - start - _BLOCK)
        yield row(f"{service.view('m')['counts']['joined']:,} joined", sizes)


def main() -> None:
    parser = argument_parser(__doc__, runs=1)
    parser.add_argument("--rows", type=int, default=1_000_000)
    args = parser.parse_args()
    with LocalStack(progress=None) as stack:
        print_table(
            "MiB, and the ratio to the first line",
            ["Rows", "Worker", "Redis"],
            _rows(stack, args.rows, np.random.default_rng(args.seed)),
        )


if __name__ == "__main__":
    main()
