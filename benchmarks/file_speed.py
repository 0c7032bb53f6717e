"""`stream-app select` on a large CSV file, beside a process that only reads it with pyarrow."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.timing import Figure

ROWS, COLUMNS, TRUE_FEATURES = 1_000_000, 50, 5
_READ = "import sys, pyarrow.csv; pyarrow.csv.read_csv(sys.argv[1])"
_MEASURES = (("seconds", 3), ("CPU seconds", None), ("peak MiB", 2))


def select_on_csv(rng: np.random.Generator, runs: int) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        _write(rng, path := Path(folder, "table.csv"))
        ours, theirs = ["-m", "stream_app", "select", path, "--target", "x0"], ["-c", _READ, path]
        best = np.min([[measure(ours), measure(theirs)] for _ in range(runs)], axis=0)
    for (unit, most), *pair in zip(_MEASURES, *best, strict=True):
        yield Figure(f"`select` on a CSV file, {unit}", *pair, "pyarrow's read", at_most=most)


def _write(rng: np.random.Generator, path: Path) -> None:
    """Write in blocks, since a child's peak memory counts its parent's."""
    names = [f"x{number}" for number in range(COLUMNS)]
    with pyarrow.csv.CSVWriter(path, pa.schema((name, pa.float64()) for name in names)) as writer:
        for _ in range(100):
            block = rng.normal(size=(COLUMNS, ROWS // 100))
            block[0] = block[1 : 1 + TRUE_FEATURES].sum(axis=0) + 3 * block[0]
            writer.write(pa.table(list(block.round(6)), names))


def measure(arguments: list, variables: dict | None = None) -> tuple[float, float, float]:
    """Run Python, and give its seconds, CPU seconds and peak MiB."""
    command, environment = [sys.executable, *arguments], os.environ | (variables or {})
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    with subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{arguments} ended with {process.returncode}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
