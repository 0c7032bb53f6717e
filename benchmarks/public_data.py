"""Held-out R² and size of `select`'s model, beside LassoCV's, on public data.

python -m benchmarks.public_data [--data DIR]

DIR holds the two files that `real_nulls` describes, and winequality-red.csv from UCI's Wine Quality
(Cortez, Cerdeira, Almeida, Matos and Reis, 2009, doi:10.24432/C56S3T, CC BY 4.0). The other sets
come with scikit-learn and statsmodels, whose documentation credits them.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.linear_model import LassoCV
from sklearn.metrics import r2_score
from statsmodels.datasets import anes96, fair, randhie
from threadpoolctl import threadpool_limits

from benchmarks.simulation import print_table
from stream_app.engine.batch import METHODS, select

FOLDS = 5
HOURS_A_WEEK = 168
BIKE_LEAKS = ["casual", "registered"]


@dataclass(frozen=True)
class Dataset:
    name: str
    X: pd.DataFrame
    y: pd.Series
    folds: np.ndarray
    categorical: tuple[str, ...] = ()


def _shuffled(name: str, X: pd.DataFrame, y: pd.Series, seed: int) -> Dataset:
    """For rows that are not in time order. Some of these files are sorted by their target."""
    order = np.random.default_rng(seed).permutation(len(y))
    return Dataset(name, X.iloc[order], y.iloc[order], np.arange(len(y)) % FOLDS)


def _by_week(name: str, X: pd.DataFrame, target: str, date: str, *categorical: str) -> Dataset:
    days = pd.to_datetime(X[date])
    weeks = ((days - days.min()).dt.days // 7).to_numpy()
    return Dataset(name, X.drop(columns=[target, date]), X[target], weeks % FOLDS, categorical)


def shipped_sets(seed: int) -> Iterator[Dataset]:
    yield _shuffled("diabetes", *datasets.load_diabetes(return_X_y=True, as_frame=True), seed)
    cancer = datasets.load_breast_cancer(return_X_y=True, as_frame=True)
    yield _shuffled("breast cancer", *cancer, seed)
    for name, module in (("RAND health", randhie), ("affairs", fair), ("1996 election", anes96)):
        data = module.load_pandas()
        yield _shuffled(name, data.data.drop(columns=data.endog_name), data.endog, seed)


def file_sets(folder: Path, seed: int) -> Iterator[Dataset]:
    bike = pd.read_csv(folder / "bike_hour.csv").drop(columns=BIKE_LEAKS)
    yield _by_week("bike rentals", bike, "cnt", "dteday", "hr")
    yield _by_week("ozone", pd.read_csv(folder / "ozone_8hr.csv", na_values="?"), "class", "Date")
    wine = pd.read_csv(folder / "winequality-red.csv", sep=";")
    yield _shuffled("red wine", wine.drop(columns="quality"), wine["quality"], seed)


def _lasso(data: Dataset, train: np.ndarray) -> tuple[np.ndarray, int]:
    """A category counts as one feature, however many of its levels the lasso keeps."""
    X = pd.get_dummies(data.X, columns=list(data.categorical), prefix_sep="=", dtype=float)
    X = ((X - X[train].mean()) / X[train].std()).fillna(0)
    lasso = LassoCV(max_iter=20_000).fit(X[train], data.y[train])
    kept = {name.partition("=")[0] for name in X.columns[lasso.coef_ != 0]}
    return lasso.predict(X[~train]), len(kept)


def _ours(data: Dataset, train: np.ndarray, **options) -> tuple[np.ndarray, int]:
    selection = select(data.y[train], data.X[train], categorical=data.categorical, **options)
    return selection.predict(data.X[~train]), len(selection.selected)


def held_out(
    data: Dataset, method: str, folds: Sequence[int] = range(FOLDS), **options
) -> np.ndarray:
    """Give the mean, over the folds, of held-out R² and of the count of features."""
    results = []
    for fold in folds:
        train = data.folds != fold
        predicted, size = (
            _lasso(data, train)
            if method == "lasso"
            else _ours(data, train, method=method, **options)
        )
        results.append((r2_score(data.y[~train], predicted), size))
    return np.mean(results, axis=0)


def _cells(results: np.ndarray) -> list[str]:
    return [f"{r_squared:.3f} ({size:.1f})" for r_squared, size in results]


def _rows(sets: list[Dataset]) -> Iterator[list[str]]:
    results = []
    for data in sets:
        results.append([held_out(data, method) for method in ("lasso", *METHODS)])
        yield [data.name, "{:,} × {}".format(*data.X.shape), *_cells(np.array(results[-1]))]
    yield ["mean", "", *_cells(np.mean(results, axis=0))]


def _report_bike(folder: Path, bike: Dataset) -> None:
    table = pd.read_csv(folder / "bike_hour.csv")
    print("\nBike rentals with every column:", *select(table.pop("cnt"), table).warnings)
    by_rows = replace(bike, folds=np.arange(len(bike.y)) // HOURS_A_WEEK % FOLDS)
    contenders = (("lasso", {}), ("revisit", {}), ("revisit", {"interactions": True}))

    def row(weeks: str, data: Dataset) -> list[str]:
        results = [held_out(data, method, [FOLDS - 1], **more) for method, more in contenders]
        return [weeks, *_cells(np.array(results))]

    print_table(
        "Bike rentals without the leaks: R² on every fifth week (features)",
        ["A week is", "LassoCV", "revisit", "revisit with interactions"],
        map(row, (f"{HOURS_A_WEEK} rows", "7 dates"), (by_rows, bike)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with the three UCI files")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    files = list(file_sets(args.data, args.seed)) if args.data else []
    print_table(
        f"Held-out R² (features), mean of {FOLDS} folds",
        ["Data", "Size", "LassoCV", *METHODS],
        _rows([*files, *shipped_sets(args.seed)]),
    )
    if files:
        _report_bike(args.data, files[0])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
