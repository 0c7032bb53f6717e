"""The engine's speed and memory with default settings, each beside its baseline in the same run.

A pass is one `X.T @ r` over the same matrix. All but the table on threads use one thread.

python -m benchmarks.engine_speed
"""

import copy
import math
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from abess import LinearRegression as Abess
from numpy.random import Generator
from river.linear_model import BayesianLinearRegression
from skglm import Lasso
from sklearn.linear_model import OrthogonalMatchingPursuit
from threadpoolctl import threadpool_limits

from benchmarks.simulation import ROWS, argument_parser, normal, print_table
from benchmarks.timing import COLUMNS, TRUE_FEATURES, best_seconds, lasso_penalty, wide_problem
from stream_app import Selector
from stream_app.engine.verdicts import Verdicts

_TALL, _SELECTED, _WEAK_FEATURES = 20_000, 100, 60
_FIELDS, _BLOCK, _BLOCKS = 20, 1_000, 100
_MIB = 2**20


def _proposed(y: np.ndarray, X: np.ndarray, names: list[str] | None = None) -> Verdicts:
    selector = Selector()
    selector.observe(y)
    return selector.propose(X, names)


def _peer_seconds(y: np.ndarray, X: np.ndarray, true: np.ndarray) -> Iterator[tuple[float, str]]:
    """Time each peer at the one model size or penalty that suits the problem."""
    peers = {
        "OMP": OrthogonalMatchingPursuit(n_nonzero_coefs=TRUE_FEATURES),
        "skglm": Lasso(alpha=lasso_penalty(X)),
    }
    # abess is by far the slowest, so it runs once, on the layout that it converts the others to.
    if X.dtype == np.float64 and X.flags.f_contiguous:
        peers["abess"] = Abess(support_size=[TRUE_FEATURES])
    for name, peer in peers.items():
        peer.fit(X[:, :100].copy(order="K"), y)  # skglm compiles on first use
        (seconds,) = best_seconds([partial(peer.fit, X, y)], 1 if name == "abess" else 2)
        yield seconds, f"{name} {X.shape[1] / seconds:,.0f} ({np.count_nonzero(peer.coef_[true])})"


def _propose(rng: Generator, runs: int) -> Iterator[list[str]]:
    y, values, true = wide_problem(rng)
    names = [f"x{j}" for j in range(COLUMNS)]
    for dtype in ("float64", "float32"):
        for order in "FC":
            X, r = values.astype(dtype, order=order, copy=False), y.astype(dtype)
            ours, one_pass = best_seconds(
                [partial(_proposed, y, X, names), partial(np.matmul, X.T, r)], runs
            )
            seconds, rates = zip(*_peer_seconds(r, X, true), strict=True)
            found = (_proposed(y, X).status == "accepted")[true].sum()
            yield [
                f"{dtype}, {order}",
                f"{COLUMNS / ours:,.0f} ({found})",
                f"{COLUMNS / one_pass:,.0f}",
                f"{ours / one_pass:.1f}",
                "; ".join(rates),
                f"{min(seconds) / ours:.1f}",
            ]


def _with_selected(y: np.ndarray, features: np.ndarray, **settings) -> Selector:
    selector = Selector(**settings)
    selector.observe(y)
    selector.propose(features, [f"s{j}" for j in range(features.shape[1])])
    if len(selector.selected) != features.shape[1]:
        raise RuntimeError(f"only {len(selector.selected)} features were selected")
    return selector


def _many_selected_row(y: np.ndarray, features: np.ndarray, X: np.ndarray, runs: int) -> list[str]:
    start = _with_selected(y, features, window=_TALL)
    start.propose(np.ones(len(y)))  # builds the fit, at no cost in wealth
    ready, verdicts = [copy.deepcopy(start) for _ in range(runs)], []
    ours, one_pass = best_seconds(
        [lambda: verdicts.append(ready.pop().propose(X)), lambda: X.T @ y], runs
    )
    # Revisiting turns the screen off. With no share of the wealth to speak of, the bids stay.
    start.reconfigure(replace(start.settings, revisit=True, revisit_share=1e-300))
    (exact,) = best_seconds([lambda: verdicts.append(start.propose(X))], 1)
    screened, wanted = (each.status == "accepted" for each in (verdicts[0], verdicts[-1]))
    return [
        f"{ours / one_pass:.1f}",
        f"{exact / one_pass:.1f}",
        f"{(screened & wanted).sum()} of {wanted.sum()}",
        str(_same(verdicts[0], verdicts[-1])),
    ]


def _many_selected(rng: Generator, runs: int) -> Iterator[list[str]]:
    features = normal(rng, _TALL, _SELECTED)
    values = normal(rng, _TALL, _TALL)
    y = 0.3 * features.sum(axis=1) + rng.standard_normal(_TALL)

    # The matrix is square, so its transpose serves as one in C order.
    for order, X, count in (
        ("F", values, TRUE_FEATURES),
        ("C", values.T, TRUE_FEATURES),
        ("F", values, _WEAK_FEATURES),
    ):
        # About 4.5 standard errors each, so that many are close to their bid.
        true = rng.choice(_TALL, count, replace=False)
        target = y + X[:, true].sum(axis=1) * 4.5 / np.sqrt(_TALL)
        turns = runs if count == TRUE_FEATURES else 1
        yield [f"{order}, {count}", *_many_selected_row(target, features, X, turns)]


def _same(one: Verdicts, other: Verdicts) -> bool:
    columns = ("codes", "bid", "wealth")
    return all(np.array_equal(getattr(one, name), getattr(other, name)) for name in columns)


def _reshaped(rng: Generator, shapes: list[tuple[int, int]]) -> Iterator[tuple[np.ndarray, ...]]:
    """Give a target and candidates of each shape, from one draw of values."""
    values = rng.standard_normal(max(map(math.prod, shapes)))
    for rows, columns in shapes:
        X = values[: rows * columns].reshape(columns, rows).T
        true = rng.choice(columns, TRUE_FEATURES, replace=False)
        yield X[:, true].sum(axis=1) + rng.standard_normal(rows), X


def _shape(X: np.ndarray) -> str:
    return "{:,} × {:,}".format(*X.shape)


def _threads(rng: Generator, runs: int) -> Iterator[list[str]]:
    verdicts = {}

    def propose(threads: int, y: np.ndarray, X: np.ndarray) -> None:
        with threadpool_limits(threads):
            verdicts[threads] = _proposed(y, X)

    def one_pass(threads: int, y: np.ndarray, X: np.ndarray) -> None:
        with threadpool_limits(threads):
            X.T @ y

    for y, X in _reshaped(rng, [(ROWS, COLUMNS), (10 * ROWS, COLUMNS // 10)]):
        # BLAS's idle threads spin for a while after a pass, so the two are timed apart.
        gains = [
            np.divide(
                *best_seconds([partial(work, n, y, X) for n in (1, 2)], runs, time.perf_counter)
            )
            for work in (propose, one_pass)
        ]
        same = _same(verdicts[1], verdicts[2])
        yield [_shape(X), *(f"{gain:.2f}" for gain in gains), str(same)]


def _observe_row(rng: Generator, window: int, runs: int) -> list[str]:
    names = [f"s{j}" for j in range(_FIELDS)]

    def block(rows: int) -> tuple[np.ndarray, np.ndarray]:
        X = normal(rng, rows, _FIELDS)
        return X.sum(axis=1) + rng.standard_normal(rows), X

    selector = _with_selected(*block(window), window=window)
    blocks = [block(_BLOCK) for _ in range(_BLOCKS)]
    columns = [(y, dict(zip(names, X.T, strict=True))) for y, X in blocks]
    y, X = blocks[0]
    records = [dict(zip(names, row, strict=True)) for row in X.tolist()]
    river = BayesianLinearRegression()

    def ours() -> None:
        for each in columns:
            selector.observe(*each)
            _ = selector.coefficients

    def theirs() -> None:
        for record, label in zip(records, y.tolist(), strict=True):
            river.learn_one(record, label)

    ours()  # so that the features' probation is over
    rates = np.array([_BLOCKS * _BLOCK, _BLOCK]) / best_seconds([ours, theirs], runs)
    shown = [f"{rate:,.0f}" for rate in rates]
    return [f"{window:,}", str(len(selector.confirmed)), *shown, f"{rates[0] / rates[1]:.1f}"]


def _observe(rng: Generator, runs: int) -> Iterator[list[str]]:
    return (_observe_row(rng, window, runs) for window in (10_000, 100_000))


def _memory(rng: Generator, _: int) -> Iterator[list[str]]:
    X = normal(rng, ROWS, 10_000)
    tracemalloc.start()
    selector = Selector()
    selector.observe(rng.standard_normal(ROWS))
    proposed = 0
    for count in (10_000, 100_000, 1_000_000):
        while proposed < count:
            # Shifting the rows makes the same values into new candidates.
            proposed += len(selector.propose(np.roll(X, 1 + proposed // X.shape[1], axis=0)))
        held, peak = tracemalloc.get_traced_memory()
        yield [f"{count:,}", f"{held / _MIB:.2f}", f"{(peak - X.nbytes) / _MIB:.2f}"]
    tracemalloc.stop()


def _growth(rng: Generator, runs: int) -> Iterator[list[str]]:
    seconds = []
    for y, X in _reshaped(rng, [(ROWS, 10_000), (10 * ROWS, 10_000), (ROWS, 100_000)]):
        work = [partial(_proposed, y, X), partial(np.matmul, X.T, y)]
        seconds.append(best_seconds(work, runs))
        yield [_shape(X), *(f"{each:.1f}" for each in seconds[-1] / seconds[0])]


_TABLES = {
    "propose": (
        f"{COLUMNS:,} candidates, {ROWS:,} rows: candidates a second (true ones found)",
        ["Matrix", "propose", "One pass", "Passes", "Peers", "Speed over the fastest peer"],
        _propose,
    ),
    "selected": (
        f"{_TALL:,} candidates, {_TALL:,} rows, {_SELECTED} features selected",
        ["Order, weak true ones", "Passes", "With exact ρ", "Its acceptances", "Same verdicts"],
        _many_selected,
    ),
    "threads": (
        "Speed on two threads over that on one, by the wall clock",
        ["Rows × candidates", "propose", "One pass", "Same verdicts"],
        _threads,
    ),
    "observe": (
        f"Rows a second, in blocks of {_BLOCK:,}, with the coefficients read after each",
        ["Window", "Features", "observe", "River", "Speed over River"],
        _observe,
    ),
    "memory": (
        "MiB allocated, besides the block of 10,000 candidates that is being proposed",
        ["Candidates", "Held", "Peak"],
        _memory,
    ),
    "growth": (
        "Time over that of the first size",
        ["Rows × candidates", "propose", "One pass"],
        _growth,
    ),
}


def main() -> None:
    parser = argument_parser(__doc__, runs=3)
    parser.add_argument("--tables", nargs="+", choices=_TABLES, default=list(_TABLES))
    args = parser.parse_args()
    for title, header, rows in map(_TABLES.get, args.tables):
        print_table(title, header, rows(np.random.default_rng(args.seed), args.runs))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
