"""LightGBM's held-out loss with the features of `explore`, beside those of OpenFE.

python -m benchmarks.explore_openfe [--keep DIR]

Both search the first three quarters of a set, on one thread, with their default settings. LightGBM
is trained there on the plain columns and the found features, and scored on the rest. OpenFE's runs
take some minutes, so `--keep` stores them for next time. `benchmarks.openfe_peer` has the sets.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.datasets import Table
from benchmarks.openfe_peer import openfe_features, tables, training_rows, with_categories
from benchmarks.retraining import CLASSIFIED, deviances, lightgbm
from benchmarks.simulation import print_table
from stream_app.engine.explore import explore

OPENFE_BEST = 10
"""As many as OpenFE's own example keeps."""
# No flight is longer, and the other sets have a row for each entity every six hours or every year.
LABEL_DELAYS = {"flights": "8h", "storms": "1h", "doctor visits": "1d", "county murders": "1d"}


def held_out_loss(table: Table, found: pd.DataFrame) -> float:
    X, cut = with_categories(pd.concat([table.X, found], axis=1)), training_rows(table)
    model = lightgbm(table.family).fit(X[:cut], table.y[:cut])
    predict = model.predict_proba if table.family in CLASSIFIED else model.predict
    return float(deviances(table.family, table.y[cut:], predict(X[cut:])).mean())


def explored(table: Table, X: pd.DataFrame, **settings: Any) -> tuple[pd.DataFrame, float]:
    """Give the invented features on all the rows, and the CPU seconds of the search."""
    cut, started = training_rows(table), time.process_time()
    times = None if table.times is None else table.times[:cut]
    found = explore(table.y[:cut], X[:cut], times=times, family=table.family, **settings)
    seconds = time.process_time() - started
    return pd.DataFrame(found.values(X, table.times, table.y), index=X.index), seconds


def with_labels(table: Table) -> tuple[pd.DataFrame, float] | None:
    """Also say who each row is about, and when labels were known. OpenFE has no use for that."""
    if (delay := LABEL_DELAYS.get(table.name.removesuffix(", shuffled"))) is None:
        return None
    if table.entity is None:
        return explored(table, table.X, label_delay=delay)
    return explored(
        table, table.X.assign(entity=table.entity), label_delay=delay, groups=["entity"]
    )


def compared(kept: Path) -> Iterator[list[str]]:
    for table in tables():
        theirs, seconds = openfe_features(table, kept)
        plain = held_out_loss(table, table.X[[]])
        runs = [
            (theirs, seconds),
            (theirs.iloc[:, :OPENFE_BEST], seconds),
            explored(table, table.X),
            with_labels(table),
        ]
        cells = [
            f"{1 - held_out_loss(table, run[0]) / plain:+.1%}, {run[0].shape[1]}, {run[1]:.1f} s"
            if run
            else ""
            for run in runs
        ]
        yield [table.name, f"{plain:.4g}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    kept = parser.parse_args().keep
    header = ["Set", "Plain loss", "OpenFE", "its best ten", "explore", "with past labels"]
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        title = "The share of LightGBM's loss that is saved, the number of features, and CPU time"
        print_table(title, header, compared(kept or Path(scratch)))


if __name__ == "__main__":
    main()
