"""What algorithm 2 costs a model that has none of its settings, beside algorithm 1.

python -m benchmarks.plain_models
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.random import Generator
from threadpoolctl import threadpool_limits

from benchmarks.power import BID, CASES, WEAK_CASES, Case
from benchmarks.simulation import ROWS, accepted, argument_parser, generators, normal, print_table
from benchmarks.timing import best_seconds, wide_problem
from stream_app import Selector

ALGORITHMS = (1, 2)
FIELDS, BLOCKS = 20, 100


def _rounded(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """About 55 values, each on many rows, which the guard must not take for entities."""
    x = normal(rng, ROWS, 1).round(1)
    return 0.16 * x[:, 0] + rng.standard_normal(ROWS), x


INDEPENDENT = {
    name: case for name, case in (CASES | WEAK_CASES).items() if not name.startswith("AR(1)")
} | {"normal, rounded to tenths, effect 0.16": _rounded}


def powers(case: Case, runs: int, seed: int) -> np.ndarray:
    """Give each algorithm's power, on the same draws."""
    draws = map(case, generators(seed, runs))
    found = [[accepted(*each, max_bid=BID, algorithm=a)[0] for a in ALGORITHMS] for each in draws]
    return np.mean(found, axis=0)


def _propose(y: np.ndarray, X: np.ndarray, algorithm: int) -> Selector:
    selector = Selector(algorithm=algorithm)
    selector.observe(y)
    selector.propose(X)
    return selector


def _observe(y: np.ndarray, X: np.ndarray, algorithm: int) -> None:
    selector = _propose(y[:ROWS], X[:ROWS], algorithm)
    for start in range(ROWS, len(y), ROWS):
        selector.observe(y[start : start + ROWS], X[start : start + ROWS])


def _work(rng: Generator) -> Iterator[tuple[str, Callable[[int], object]]]:
    y, X, _ = wide_problem(rng)
    yield "propose 100,000 columns, 6 of them true", partial(_propose, y, X)
    X = normal(rng, 10 * ROWS, 200)
    for name, columns in (("", X), (", rounded", X.round(1))):
        y = columns[:, ::10].sum(axis=1) + rng.standard_normal(len(columns))
        yield f"propose 200 columns on 10,000 rows, 20 true{name}", partial(_propose, y, columns)
    X = normal(rng, BLOCKS * ROWS, FIELDS)
    y = X.sum(axis=1) + rng.standard_normal(len(X))
    yield "accept, confirm and watch 20 features over 100,000 rows", partial(_observe, y, X)


def _speed_rows(seed: int) -> Iterator[list[str]]:
    for name, work in _work(np.random.default_rng(seed)):
        first, second = 1000 * best_seconds([partial(work, each) for each in ALGORITHMS], 9)
        yield [name, f"{first:.0f}", f"{second:.0f}", f"{second / first:.2f}"]


def main() -> None:
    args = argument_parser(__doc__, runs=1_000).parse_args()
    header = [f"Algorithm {each}" for each in ALGORITHMS]
    print_table("CPU time, in ms", ["Work", *header, "Ratio"], _speed_rows(args.seed))
    print_table(
        f"Power on independent rows, at a bid of {BID:g}",
        ["Feature", *header],
        (
            [name, *(f"{power:.3f}" for power in powers(case, args.runs, args.seed))]
            for name, case in INDEPENDENT.items()
        ),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
