"""Peak memory while a large model is exported, and then imported by a worker that has just started.

python -m benchmarks.transfer
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.file_speed import COLUMNS, ROWS, measure
from benchmarks.processes import memory_mib
from benchmarks.service_speed import fresh_service
from benchmarks.simulation import argument_parser, print_table
from stream_app.local import LocalStack
from stream_app.wire.limits import MIB

_BLOCK = 10_000
_PATIENCE_SECONDS = "600"


def _peaks(stack: LocalStack, rows: int, rng: np.random.Generator) -> Iterator[list[str]]:
    def row(process: str, mib: float) -> list[str]:
        return [process, f"{mib:,.0f}", f"{mib * MIB / (8 * rows * COLUMNS):.1f}"]

    with fresh_service(stack) as source, fresh_service(stack) as target:
        source.start_worker()
        source.client.configure("m", window=rows, max_cells=2 * rows * COLUMNS)
        for end in range(_BLOCK, rows + 1, _BLOCK):
            y, *features = rng.normal(size=(COLUMNS, _BLOCK))
            source.client.observe("m", y, {f"x{j}": each for j, each in enumerate(features)})
            source.await_view("m", rows=end)
        target.start_worker()
        file = source.folder / "m.export"
        for service, command, *arguments in (
            (source, "export", "m", file),
            (target, "import", file, "--timeout", _PATIENCE_SECONDS),
        ):
            peak = measure(["-m", "stream_app", command, *arguments], service.environment)[2]
            yield row(f"`stream-app {command}`", peak)
        target.await_view("m", rows=rows)
        yield row("the worker that imports", memory_mib(target.worker.process, "VmHWM"))


def main() -> None:
    parser = argument_parser(__doc__, runs=1)
    parser.add_argument("--rows", type=int, default=ROWS, help=f"a multiple of {_BLOCK:,}")
    args = parser.parse_args()
    with LocalStack(progress=None) as stack:
        print_table(
            f"A model of {args.rows:,} rows and {COLUMNS} columns",
            ["Process", "Peak MiB", "Ratio to the values' 8 bytes each"],
            _peaks(stack, args.rows, np.random.default_rng(args.seed)),
        )


if __name__ == "__main__":
    main()
