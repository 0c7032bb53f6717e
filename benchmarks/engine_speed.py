"""`Selector.propose` with default settings, beside OMP and one pass over the matrix. One thread.

python -m benchmarks.engine_speed
"""

import time
from collections.abc import Callable, Iterator

import numpy as np
from sklearn.linear_model import OrthogonalMatchingPursuit
from threadpoolctl import threadpool_limits

from benchmarks.simulation import NULLS, argument_parser, print_table, with_signal
from stream_app import Selector

TRUE_FEATURES = 6


def _best_seconds(contenders: list[Callable[[], object]], runs: int) -> np.ndarray:
    """Take turns, so that a busy spell of the machine slows them all."""
    seconds = np.empty((runs, len(contenders)))
    for run, turn in np.ndindex(seconds.shape):
        start = time.perf_counter()
        contenders[turn]()
        seconds[run, turn] = time.perf_counter() - start
    return seconds.min(axis=0)


def _measure(y: np.ndarray, X: np.ndarray, true: np.ndarray, runs: int) -> list[str]:
    omp = OrthogonalMatchingPursuit(n_nonzero_coefs=TRUE_FEATURES)
    residual, names = y.astype(X.dtype), [f"x{j}" for j in range(X.shape[1])]

    def select() -> np.ndarray:
        selector = Selector()
        selector.observe(y)
        return selector.propose(X, names).status == "accepted"

    ours, theirs, one_pass = _best_seconds(
        [select, lambda: omp.fit(X, residual), lambda: X.T @ residual], runs
    )
    return [
        f"{X.shape[1] / ours:,.0f}",
        f"{theirs / ours:.1f}",
        f"{ours / one_pass:.1f}",
        str(select()[true].sum()),
        str(np.count_nonzero(omp.coef_[true])),
    ]


def _rows(columns: int, runs: int, seed: int) -> Iterator[list[str]]:
    y, X, true = with_signal(NULLS[0], np.random.default_rng(seed), columns, TRUE_FEATURES, 1.0)
    for dtype in ("float64", "float32"):
        for order in "CF":
            yield [f"{dtype}, {order}", *_measure(y, X.astype(dtype, order=order), true, runs)]


def main() -> None:
    parser = argument_parser(__doc__, runs=3)
    parser.add_argument("--columns", type=int, default=100_000)
    args = parser.parse_args()
    print_table(
        f"{args.columns:,} candidates, {NULLS[0].rows:,} rows, {TRUE_FEATURES} true features",
        ["Matrix", "Candidates a second", "Speed over OMP", "Passes", "True found", "By OMP"],
        _rows(args.columns, args.runs, args.seed),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
