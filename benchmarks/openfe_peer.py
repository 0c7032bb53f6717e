"""The sets on which `explore` is compared with OpenFE, and OpenFE's features on them.

OpenFE (Zhang and others, 2023) needs scikit-learn 1.5, so it gets an environment of its own in the
cache. `python -m benchmarks.openfe_peer DIR` makes only its runs, and keeps them in DIR.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.datasets import Table
from stream_app.local.cache import cached, fetch_log
from stream_app.local.process import Child
from stream_app.local.progress import to_stderr

MOST_ROWS = 8_000
# OpenFE imports matplotlib, and does not ask for it.
_PACKAGES = [
    "openfe==0.0.12",
    "scikit-learn==1.5.2",
    "lightgbm==4.7.0",
    "pandas==2.3.3",
    "matplotlib",
]
_SETS = (
    datasets.storms,
    datasets.computing_jobs,
    datasets.diamonds,
    datasets.doctor_visits,
    datasets.county_murders,
    datasets.flights,
)


def training_rows(table: Table) -> int:
    """The first three quarters. Where rows have times, the others are later."""
    return len(table.y) * 3 // 4


def tables() -> Iterator[Table]:
    """Give each set, and then each with its target shuffled."""
    real = [_capped(load()) for load in _SETS]
    yield from real
    for table in real:
        shuffled = np.random.default_rng(0).permutation(table.y)
        yield replace(table, name=f"{table.name}, shuffled", y=shuffled)


def _capped(table: Table) -> Table:
    """Keep the first rows, or of a panel some whole entities."""
    kept = np.arange(len(table.y))
    if table.entity is not None:
        numbers = pd.factorize(table.entity)[0]
        ranks = np.random.default_rng(0).permutation(numbers.max() + 1)[numbers]
        kept = kept[ranks < np.searchsorted(np.bincount(ranks).cumsum(), MOST_ROWS)]
    kept = kept[:MOST_ROWS]
    parts = {name: getattr(table, name) for name in ("y", "times", "entity", "period")}
    parts = {name: np.asarray(part)[kept] for name, part in parts.items() if part is not None}
    return replace(table, X=table.X.iloc[kept].reset_index(drop=True), **parts)


def with_categories(X: pd.DataFrame) -> pd.DataFrame:
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number").columns, "category"))


def _install(entry: Path) -> None:
    for command in (
        [Path(sys.executable), "-m", "venv", entry],
        [entry / "bin" / "python", "-m", "pip", "install", *_PACKAGES],
    ):
        Child("Installing OpenFE", command, fetch_log(entry)).run()


def openfe_features(table: Table, kept: Path) -> tuple[pd.DataFrame, float]:
    """Give all the features that OpenFE returns, best first, and the CPU seconds of its search."""
    folder = kept.resolve() / table.name.replace(", ", "-").replace(" ", "-")
    if not (folder / "seconds.json").exists():
        python = cached("openfe-0.0.12", "OpenFE", _install, to_stderr) / "bin" / "python"
        folder.mkdir(parents=True, exist_ok=True)
        with_categories(table.X).assign(target=table.y).to_parquet(folder / "table.parquet")
        kind = "classification" if table.family in ("binomial", "multinomial") else "regression"
        task = {"train": training_rows(table), "is_timed": table.times is not None, "kind": kind}
        (folder / "task.json").write_text(json.dumps(task))
        to_stderr(f"Running OpenFE on {table.name}")
        with (folder / "log").open("w") as log:
            command = [python, "-I", Path(__file__).with_name("openfe_run.py").resolve()]
            one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            subprocess.run(command, cwd=folder, env=one_thread, stdout=log, stderr=log, check=True)
    seconds = json.loads((folder / "seconds.json").read_text())
    return pd.read_parquet(folder / "features.parquet"), seconds


if __name__ == "__main__":
    for each in tables():
        openfe_features(each, Path(sys.argv[1]))
