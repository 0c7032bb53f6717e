"""One run of OpenFE, for `benchmarks.explore_openfe`, which starts it in OpenFE's own environment.

It reads `table.parquet` and `task.json` in the current folder, and writes `features.parquet`, best
first, and `seconds.json`. OpenFE has its default settings, and one job.
"""

import json
import os
from pathlib import Path

import pandas as pd
from openfe import OpenFE, transform


def cpu_seconds() -> float:
    """OpenFE works in child processes, so theirs count too."""
    return sum(os.times()[:4])


def main() -> None:
    X, task = pd.read_parquet("table.parquet"), json.loads(Path("task.json").read_text())
    train, split = task["train"], {}
    y = X.pop("target")[:train].to_frame()
    if task["is_timed"]:  # Its manual advises validating on the later rows.
        early = train * 4 // 5
        split = {"train_index": X.index[:early], "val_index": X.index[early:train]}
    started = cpu_seconds()
    found = OpenFE().fit(X[:train].copy(), y, task["kind"], verbose=False, **split)
    seconds = cpu_seconds() - started
    features = pd.concat(transform(X[:train], X[train:], found, n_jobs=1), ignore_index=True)
    features = features.drop(columns=X.columns)
    categories = features.select_dtypes(exclude="number").columns
    features.astype(dict.fromkeys(categories, str)).to_parquet("features.parquet")
    Path("seconds.json").write_text(json.dumps(seconds))


if __name__ == "__main__":
    main()
