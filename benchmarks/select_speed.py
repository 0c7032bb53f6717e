"""`select` on a wide matrix, beside OMP, told the number of true features or not. One thread.

python -m benchmarks.select_speed
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.linear_model import OrthogonalMatchingPursuit, OrthogonalMatchingPursuitCV
from threadpoolctl import threadpool_limits

from benchmarks.simulation import NULLS, argument_parser, print_table
from benchmarks.timing import COLUMNS, TRUE_FEATURES, best_seconds, wide_problem
from stream_app.engine.batch import METHODS, select

MOST_OMP_STEPS = 20


def _rows(columns: int, runs: int, seed: int) -> Iterator[list[str]]:
    y, X, true = wide_problem(np.random.default_rng(seed), columns)
    peers = {
        "OMP, told the number": OrthogonalMatchingPursuit(n_nonzero_coefs=TRUE_FEATURES),
        "OMP, cross-validated": OrthogonalMatchingPursuitCV(max_iter=MOST_OMP_STEPS),
    }
    chosen = {}

    def choose(name: str) -> None:
        if name in peers:
            chosen[name] = peers[name].fit(X, y).coef_ != 0
        else:
            chosen[name] = select(y, X, method=name).verdicts.status == "accepted"

    names = [*METHODS, *peers]
    seconds = best_seconds([partial(choose, name) for name in names], runs)
    for name, taken in zip(names, seconds, strict=True):
        counts = (chosen[name][true].sum(), chosen[name][~true].sum())
        yield [name, f"{taken / seconds[0]:.1f}", *map(str, counts)]


def main() -> None:
    parser = argument_parser(__doc__, runs=3)
    parser.add_argument("--columns", type=int, default=COLUMNS)
    args = parser.parse_args()
    print_table(
        f"{args.columns:,} candidates, {NULLS[0].rows:,} rows, {TRUE_FEATURES} true features",
        ["Method", "Time over revisit's", "True found", "False"],
        _rows(args.columns, args.runs, args.seed),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
