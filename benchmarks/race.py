"""The race of Lin, Foster and Ungar (2011): how many candidates each method handles in a set time.

Each method selects from ever more columns of one problem, on one thread, until it runs out of time.
It takes 4 GB of memory.

python -m benchmarks.race --chart docs/images/race.png
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from skglm import Lasso
from sklearn.linear_model import LassoCV
from threadpoolctl import threadpool_limits

from benchmarks.simulation import ROWS, argument_parser, normal, print_table
from benchmarks.timing import TRUE_FEATURES, best_seconds, lasso_penalty
from stream_app import Selector
from stream_app.engine.batch import select

_SECONDS = 0.2
_SIZES = [125 * 2**doubling for doubling in range(13)]


def _vif(y: np.ndarray, X: np.ndarray) -> np.ndarray:
    selector = Selector()
    selector.observe(y)
    return selector.propose(X).status == "accepted"


_METHODS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "VIF regression (Selector.propose)": _vif,
    "Stepwise (select)": lambda y, X: select(y, X, method="stepwise").verdicts.status == "accepted",
    "Lasso, given its penalty (skglm)": lambda y, X: Lasso(lasso_penalty(X)).fit(X, y).coef_ != 0,
    "Lasso, cross-validated (scikit-learn)": lambda y, X: LassoCV().fit(X, y).coef_ != 0,
}


def _course(method: Callable, values: np.ndarray, noise: np.ndarray, runs: int) -> np.ndarray:
    """Give seconds, candidates and true features found, for each size until the time is up."""
    points = []
    for size in _SIZES:
        X, true = values[:, :size], np.arange(1, 2 * TRUE_FEATURES, 2) * size // (2 * TRUE_FEATURES)
        y = noise + X[:, true].sum(axis=1)
        found = method(y, X)[true].sum()
        (seconds,) = best_seconds([partial(method, y, X)], runs)
        points.append((seconds, size, found))
        if seconds > _SECONDS:
            break
    return np.array(points).T


def _handled(course: np.ndarray) -> float:
    """Interpolate between the sizes on either side of the limit. The largest size caps it."""
    return float(np.interp(_SECONDS, [0, *course[0]][-2:], [0, *course[1]][-2:]))


def _draw(courses: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for (name, course), marker in zip(courses.items(), "os^D", strict=True):
        axes.plot(*course[:2], marker=marker, label=f"{name}: {_handled(course):,.0f}")
    axes.set(
        title=f"Candidates handled in {_SECONDS} s, with {ROWS:,} rows on one core",
        xlabel="Seconds",
        ylabel="Candidates",
        xlim=(0, _SECONDS),
        ylim=(0, 1.05 * max(map(_handled, courses.values()))),
    )
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argument_parser(__doc__, runs=7)
    parser.add_argument("--chart", type=Path, help="where to save the chart")
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    values, noise = normal(rng, ROWS, _SIZES[-1]), rng.standard_normal(ROWS)
    courses = {name: _course(method, values, noise, args.runs) for name, method in _METHODS.items()}
    print_table(
        f"Candidates handled in {_SECONDS} s",
        ["Method", "Candidates", f"Found of {TRUE_FEATURES} true, at the last size"],
        ([name, f"{_handled(each):,.0f}", f"{each[2, -1]:.0f}"] for name, each in courses.items()),
    )
    if args.chart:
        _draw(courses, args.chart)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
