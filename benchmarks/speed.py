"""Every speed target, with default settings, each beside its baseline in the same run.

It takes about 40 minutes and 6 GB of memory, and needs a quiet machine.

python -m benchmarks.speed
"""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stderr
from io import StringIO

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import engine_speed, file_speed, live_speed, service_speed
from benchmarks.simulation import argument_parser, print_table
from benchmarks.timing import Figure
from stream_app.engine import compiled
from stream_app.local import LocalStack

_ENGINE = ("propose", "selected", "own_model", "threads", "observe", "growth")
_SERVICE = ("rows", "candidates", "latency")
_LIVE = ("live", "waits", "loading", "crowd")
_PARTS = ("file", *_ENGINE, *_SERVICE, *_LIVE)


def _figures(args: Namespace) -> Iterator[Figure]:
    parts, runs, service_runs, seed = args.only, args.runs, args.service_runs, args.seed
    if "file" in parts:  # First, since a child's peak memory counts its parent's.
        yield from file_speed.select_on_csv(np.random.default_rng(seed), service_runs)
    with threadpool_limits(1):
        for part in (each for each in _ENGINE if each in parts):
            yield from getattr(engine_speed, part)(np.random.default_rng(seed), runs)
    if through_kafka := [each for each in (*_SERVICE, *_LIVE) if each in parts]:
        # The workers' logs would break up the table. An error carries its own.
        with LocalStack(progress=None) as stack, redirect_stderr(StringIO()):
            for part in through_kafka:
                module, size = service_speed, service_runs
                if part in _LIVE:
                    module, size = live_speed, args.live_seconds
                yield from getattr(module, part)(np.random.default_rng(seed), size, stack)


def main() -> None:
    parser = argument_parser(__doc__, runs=7)
    parser.add_argument("--service-runs", type=int, default=3, help="the same, through Kafka")
    parser.add_argument(
        "--live-seconds", type=float, default=300, help="by default one snapshot falls within"
    )
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--no-kernel", action="store_true", help="run the engine on NumPy alone")
    args = parser.parse_args()
    if args.no_kernel and not set(args.only).isdisjoint((*_SERVICE, *_LIVE)):
        parser.error("--no-kernel does not reach the worker; choose engine rows with --only")
    compiled.AVAILABLE &= not args.no_kernel
    figures = _figures(args)
    print_table(
        "With the compiled kernel" if compiled.AVAILABLE else "On NumPy alone",
        ["Work", "Ours", "Baseline", "Ratio", "Target", "Met"],
        map(Figure.cells, figures),
    )


if __name__ == "__main__":
    main()
