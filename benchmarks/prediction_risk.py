"""Prediction risk on designs small enough to fit every subset.

python -m benchmarks.prediction_risk

Risk is the mean of ‖fitted − true mean‖². It is shown as a multiple of (k + 1)σ², the risk of least
squares on the k true features. The risk inflation criterion keeps that multiple to about 2 ln p as
p grows. Where R² is submodular, the best k features explain at most e/(e−1) times what k greedy
steps do.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.random import Generator
from sklearn.linear_model import LassoCV
from threadpoolctl import threadpool_limits

from benchmarks.simulation import argument_parser, autoregressive, generators, normal, print_table
from stream_app.engine.batch import METHODS, select

ROWS, COLUMNS = 200, 12
INFLATION_BOUND = 2 * math.log(COLUMNS)
GREEDY_BOUND = math.e / (math.e - 1)


@dataclass(frozen=True)
class Design:
    name: str
    make: Callable[[Generator], np.ndarray]
    effects: dict[int, float]


def _independent(rng: Generator) -> np.ndarray:
    return normal(rng, ROWS, COLUMNS)


def _correlated(rng: Generator) -> np.ndarray:
    return autoregressive(0.7)(rng, COLUMNS, ROWS).T


def _near_twins(rng: Generator) -> np.ndarray:
    X = _independent(rng)
    X[:, 1] = X[:, 0] + 0.05 * X[:, 1]
    return X


DESIGNS = (
    Design("3 strong, independent", _independent, {1: 1, 5: 1, 9: 1}),
    Design("3 at the threshold", _independent, {1: 0.2, 5: 0.2, 9: 0.2}),
    Design("8 fading", _independent, {j: 1 / (1 + j) for j in range(8)}),
    Design("3 strong, neighbours correlated at 0.7", _correlated, {1: 1, 2: 1, 9: 1}),
    Design("suppressor pair (not submodular)", _near_twins, {0: -20, 1: 20}),
)


def _explained_by_subset(X: np.ndarray, y: np.ndarray) -> dict[frozenset[int], float]:
    centred = X - X.mean(axis=0)
    gram, products = centred.T @ centred, centred.T @ y
    explained = {frozenset[int](): 0.0}
    for size in range(1, COLUMNS + 1):
        subsets = np.array(list(combinations(range(COLUMNS), size)))
        grams = gram[subsets[:, :, None], subsets[:, None, :]]
        fitted = np.linalg.solve(grams, products[subsets, None])[..., 0]
        sums = np.vecdot(fitted, products[subsets])
        explained.update(zip(map(frozenset, subsets.tolist()), sums.tolist(), strict=True))
    return explained


def _best_over_greedy(explained: dict[frozenset[int], float], size: int) -> float:
    chosen = frozenset[int]()
    for _ in range(size):
        chosen = max((chosen | {j} for j in range(COLUMNS)), key=explained.__getitem__)
    return max(value for kept, value in explained.items() if len(kept) == size) / explained[chosen]


def _run(design: Design, rng: Generator) -> dict[str, float]:
    X, true = design.make(rng), frozenset(design.effects)
    mean = X[:, list(design.effects)] @ list(design.effects.values())
    y = mean + rng.standard_normal(ROWS)
    explained = _explained_by_subset(X, y)
    variance = (ROWS * y.var() - max(explained.values())) / (ROWS - 1 - COLUMNS)
    best = max(explained, key=lambda kept: explained[kept] - INFLATION_BOUND * variance * len(kept))
    terms = np.column_stack((np.ones(ROWS), X[:, list(best)]))
    selections = {method: select(y, X, method=method) for method in METHODS}
    fits = {
        "best subset": terms @ np.linalg.lstsq(terms, y)[0],
        "lasso": LassoCV(max_iter=20_000).fit(X, y).predict(X),
        **{method: selection.predict(X) for method, selection in selections.items()},
    }
    return {
        **{name: np.square(fit - mean).sum() / (len(true) + 1) for name, fit in fits.items()},
        "submodularity": sum(explained[frozenset({j})] for j in true) / explained[true],
        "best over greedy": _best_over_greedy(explained, len(true)),
        "warned": bool(selections["revisit"].suppressors),
    }


def measure(design: Design, runs: int, seed: int) -> dict[str, float]:
    """Give each figure's mean over the runs, but the worst case of best over greedy."""
    results = [_run(design, rng) for rng in generators(seed, runs)]
    means = {name: float(np.mean([result[name] for result in results])) for name in results[0]}
    return means | {"best over greedy": max(result["best over greedy"] for result in results)}


def _rows(runs: int, seed: int) -> Iterator[list[str]]:
    for design in DESIGNS:
        *figures, warned = measure(design, runs, seed).values()
        yield [design.name, *(f"{figure:.2f}" for figure in figures), f"{warned:.0%}"]


def main() -> None:
    args = argument_parser(__doc__, runs=50).parse_args()
    print_table(
        f"Risk inflation with {ROWS} rows and p = {COLUMNS}; 2 ln p = {INFLATION_BOUND:.2f}",
        [
            "True features",
            "Best subset",
            "LassoCV",
            *METHODS,
            "Submodularity ratio",
            f"Worst best/greedy R², e/(e−1) = {GREEDY_BOUND:.2f}",
            "Pair named",
        ],
        _rows(args.runs, args.seed),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
