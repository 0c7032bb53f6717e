"""Cases for `deployed_model`: a deployed model's score, candidates, and the truth about each.

The protocol was fixed before any verdict was seen, and is the same for every set.

1. The rows are cut into thirds. The deployed model is trained on the first. Its predictions for
   the second are the logged score, and that third is the gate's window.
2. A random half of the columns, at most 8, are the model's inputs. At most 8 of the others are the
   real candidates. Four echoes (a log, a square, a rank and a threshold, each of a random input)
   and two columns of noise join them.
3. The model is retrained on the first two thirds, with and without each candidate, and the two
   deviances are compared row by row on the last third.
4. The mean of those differences is divided by its standard error, giving z. The differences are
   summed first within each entity of a panel, or each day or week of a time series, because those
   rows depend on each other. A candidate is helpful if z > 3, and useless if z < 1.5.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special

from benchmarks.datasets import Table

MOST_INPUTS = MOST_REAL = 8
HELPFUL_Z, USELESS_Z = 3, 1.5
TREES, LEAVES, LEAF_ROWS = 100, 15, 50
CLASSIFIED = ("binomial", "multinomial")

ECHOES: dict[str, Callable[[pd.Series], pd.Series]] = {
    "log": lambda x: np.log1p(x - x.min()),
    "square": lambda x: x**2,
    "rank": lambda x: x.rank(),
    "threshold": lambda x: (x > x.median()).astype(float).where(x.notna()),
}

# Makes an unfitted scikit-learn model for a family.
Learner = Callable[[str], Any]


@dataclass(frozen=True)
class Candidate:
    name: str
    values: np.ndarray
    """On the window's rows."""
    categorical: bool
    kind: str
    """real, echo or noise."""
    z: float
    real_gain: float
    """The share of the last third's deviance that retraining with it saved."""


@dataclass(frozen=True)
class Case:
    name: str
    settings: dict[str, Any]
    y: np.ndarray
    frame: pd.DataFrame
    """The score, the inputs, and a panel's entity."""
    times: np.ndarray | None
    candidates: list[Candidate]
    retraining_seconds: float


def lightgbm(family: str) -> Any:
    # Imported here so that the tests, which use the rest of this file, need no `bench` extra.
    from lightgbm import LGBMClassifier, LGBMRegressor

    size = {"n_estimators": TREES, "num_leaves": LEAVES, "min_child_samples": LEAF_ROWS}
    options = size | {"importance_type": "gain", "n_jobs": 1, "random_state": 0, "verbose": -1}
    if family in CLASSIFIED:
        return LGBMClassifier(**options)
    return LGBMRegressor(objective="poisson" if family == "poisson" else "l2", **options)


def deviances(family: str, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Give each row's. For classes, `predicted` has a column for each, in sorted order."""
    if family in CLASSIFIED:
        chances = predicted[np.arange(len(y)), np.unique(y, return_inverse=True)[1]]
        return -2 * np.log(np.maximum(chances, 1e-15))
    if family == "poisson":
        return 2 * special.kl_div(y, np.maximum(predicted, 1e-15))
    return (y - predicted) ** 2


def paired_z(savings: np.ndarray, clusters: np.ndarray) -> float:
    """Give the mean saving over its cluster-robust standard error."""
    sums = np.bincount(pd.factorize(clusters)[0], savings - savings.mean())
    error = np.sqrt(sums @ sums * len(sums) / (len(sums) - 1))
    return float(savings.sum() / error) if error > 0 else 0.0


def _is_text(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column)


def _split_columns(X: pd.DataFrame, rng: Generator) -> tuple[pd.DataFrame, list[tuple]]:
    """Give the inputs, and each candidate's kind, name and column."""
    names = rng.permutation(X.columns).tolist()
    count = min(-(-len(names) // 2), MOST_INPUTS)
    inputs = X[names[:count]]
    candidates = [("real", name, X[name]) for name in names[count:][:MOST_REAL]]
    numeric = [name for name in inputs if not _is_text(X[name]) and X[name].nunique() > 2]
    for echo, transform in ECHOES.items() if numeric else ():
        name = rng.choice(numeric)
        candidates.append(("echo", f"{echo}_of_{name}", transform(X[name].astype(float))))
    for name, draw in (("normal_noise", rng.normal), ("skewed_noise", rng.lognormal)):
        candidates.append(("noise", name, pd.Series(draw(size=len(X)), X.index)))
    return inputs, candidates


def _train(
    table: Table, X: pd.DataFrame, learner: Learner, later: slice
) -> tuple[np.ndarray, float]:
    """Fit on the rows before `later`. Give the predictions for those, and the fit's seconds."""
    X = X.astype({name: "category" for name in X if _is_text(X[name])})
    start = time.process_time()
    model = learner(table.family).fit(X[: later.start], table.y[: later.start])
    seconds = time.process_time() - start
    predict = model.predict_proba if table.family in CLASSIFIED else model.predict
    return predict(X[later]), seconds


def _score_fields(table: Table, predicted: np.ndarray) -> dict[str, np.ndarray]:
    if table.family == "multinomial":
        return {f"score.{label}": predicted[:, k] for k, label in enumerate(np.unique(table.y))}
    return {"score": predicted[:, 1] if table.family == "binomial" else predicted}


def build_case(table: Table, rng: Generator, learner: Learner = lightgbm) -> Case:
    rows = len(table.y)
    window, last = slice(rows // 3, 2 * rows // 3), slice(2 * rows // 3, rows)
    inputs, columns = _split_columns(table.X.reset_index(drop=True), rng)
    clusters = next(c for c in (table.entity, table.period, np.arange(rows)) if c is not None)

    def retrain(X: pd.DataFrame) -> tuple[np.ndarray, float]:
        predicted, seconds = _train(table, X, learner, last)
        return deviances(table.family, table.y[last], predicted), seconds

    without, _ = retrain(inputs)
    candidates, seconds = [], []
    for kind, name, column in columns:
        losses, took = retrain(inputs.join(column.rename(name)))
        z, gain = paired_z(without - losses, clusters[last]), 1 - losses.sum() / without.sum()
        values = column.to_numpy(object if _is_text(column) else float)[window]
        candidates.append(Candidate(name, values, _is_text(column), kind, z, float(gain)))
        seconds.append(took)

    scores = _score_fields(table, _train(table, inputs, learner, window)[0])
    frame = inputs[window].reset_index(drop=True).assign(**scores)
    settings = {"window": len(frame), "family": table.family, "leak_r2": None}
    settings |= {"baseline": "score", "baseline_inputs": list(inputs)}
    if table.entity is not None:
        frame["entity"], settings["groups"] = table.entity[window], ["entity"]
    times = None if table.times is None else table.times[window]
    typical = float(np.median(seconds))
    return Case(table.name, settings, table.y[window], frame, times, candidates, typical)
