"""The engine's rows of `benchmarks.speed`. A pass is one `X.T @ r` over the same matrix."""

import copy
import math
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from abess import LinearRegression as Abess
from numpy.random import Generator
from river.linear_model import BayesianLinearRegression
from scipy.special import expit
from skglm import Lasso
from sklearn.linear_model import OrthogonalMatchingPursuit
from threadpoolctl import ThreadpoolController

from benchmarks.simulation import ROWS, normal
from benchmarks.timing import (
    COLUMNS,
    TRUE_FEATURES,
    Figure,
    best_seconds,
    lasso_penalty,
    wide_problem,
)
from stream_app import Selector
from stream_app.engine.verdicts import Verdicts

_TALL, _SELECTED, _WEAK_FEATURES = 20_000, 100, 60
_FIELDS, _BLOCK, _BLOCKS, _RIVER_ROWS = 20, 1_000, 100, 5_000
_NAMES = [f"s{j}" for j in range(_FIELDS)]
_WINDOW, _OWN_COLUMNS, _INPUTS, _USERS, _SINGLES = 10_000, 10_000, 8, 1_000, 100
_MIB = 2**20


def _proposed(y: np.ndarray, X: np.ndarray, names: list[str] | None = None) -> Verdicts:
    selector = Selector()
    selector.observe(y)
    return selector.propose(X, names)


def _require(holds: bool, claim: str) -> None:
    if not holds:
        raise RuntimeError(f"the times mean nothing unless {claim}")


def _peer_seconds(y: np.ndarray, X: np.ndarray, true: np.ndarray) -> Iterator[tuple[str, float]]:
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
        (seconds,) = best_seconds([partial(peer.fit, X, y)], 1 if name == "abess" else 5)
        _require(peer.coef_[true].all(), f"{name} finds the true features")
        yield name, seconds


def propose(rng: Generator, runs: int) -> Iterator[Figure]:
    y, values, true = wide_problem(rng)
    names = [f"x{j}" for j in range(COLUMNS)]
    for dtype in ("float64", "float32"):
        for order in "FC":
            X, r = values.astype(dtype, order=order, copy=False), y.astype(dtype)
            _require(set(_proposed(y, X).status[true]) == {"accepted"}, "we find the true features")
            work = [partial(_proposed, y, X, names), partial(np.matmul, X.T, r)]
            ours, one_pass = 1000 * best_seconds(work, runs)
            label = f"`propose`, {dtype} in {order} order"
            yield Figure(f"{label}: ms", ours, one_pass, "a pass", at_most=4)
            rates = {name: COLUMNS / seconds for name, seconds in _peer_seconds(r, X, true)}
            best, *rest = sorted(rates, key=rates.get, reverse=True)
            others = ", ".join(f"{name} {round(rates[name], -2):,.0f}" for name in rest)
            rate = COLUMNS / ours * 1000
            yield Figure("… candidates a second", rate, rates[best], f"{best} ({others})", 4)


def _with_selected(y: np.ndarray, features: np.ndarray, **settings) -> Selector:
    selector = Selector(**settings)
    selector.observe(y)
    selector.propose(features, [f"s{j}" for j in range(features.shape[1])])
    _require(len(selector.selected) == features.shape[1], "every feature is selected")
    return selector


def _beside_selected(
    label: str, y: np.ndarray, features: np.ndarray, X: np.ndarray, runs: int
) -> Iterator[Figure]:
    start = _with_selected(y, features, window=_TALL)
    ready, verdicts = [copy.deepcopy(start) for _ in range(runs)], []
    work = [lambda: verdicts.append(ready.pop().propose(X)), lambda: X.T @ y]
    ours, one_pass = 1000 * best_seconds(work, runs)
    yield Figure(f"{label}: ms", ours, one_pass, "a pass", at_most=6)
    # Revisiting turns the screen off. With no share of the wealth to speak of, the bids stay.
    start.reconfigure(replace(start.settings, revisit=True, revisit_share=1e-300))
    (exact,) = 1000 * best_seconds([lambda: verdicts.append(start.propose(X))], 1)
    screened, wanted = (each.status == "accepted" for each in (verdicts[0], verdicts[-1]))
    kept, peer = (screened & wanted).sum(), f"exact ρ, in {exact / one_pass:.0f} passes"
    yield Figure("… acceptances kept", kept, wanted.sum(), peer, at_least=0.99)


def selected(rng: Generator, runs: int) -> Iterator[Figure]:
    features = normal(rng, _TALL, _SELECTED)
    values = normal(rng, _TALL, _TALL)
    y = 0.3 * features.sum(axis=1) + rng.standard_normal(_TALL)
    for count in (TRUE_FEATURES, _WEAK_FEATURES):
        # The matrix is square, so its transpose serves as one in C order.
        for order, X in (("F", values), ("C", values.T)):
            # About 4.5 standard errors each, so that many are close to their bid.
            true = rng.choice(_TALL, count, replace=False)
            target = y + X[:, true].sum(axis=1) * 4.5 / np.sqrt(_TALL)
            label = f"{_SELECTED} selected, {count} more true, {order} order"
            yield from _beside_selected(label, target, features, X, runs)


def own_model(rng: Generator, runs: int) -> Iterator[Figure]:
    """Propose to a plain model, and to one with a baseline, its inputs, groups and curves."""
    X, inputs = normal(rng, _WINDOW, _OWN_COLUMNS), normal(rng, _WINDOW, _INPUTS)
    true = rng.choice(_OWN_COLUMNS, TRUE_FEATURES, replace=False)
    users, known = rng.integers(_USERS, size=_WINDOW), 0.3 * inputs.sum(axis=1)
    linear = known + 0.3 * rng.standard_normal(_USERS)[users] + 0.2 * X[:, true].sum(axis=1)
    score = known + 0.2 * rng.standard_normal(_WINDOW)
    fields = {f"input{j}": column for j, column in enumerate(inputs.T)}
    own = {"baseline": "score", "baseline_inputs": [*fields], "groups": ["user"], "shape": "auto"}
    cases = {
        "gaussian": (linear + rng.standard_normal(_WINDOW), score),
        "binomial": (1.0 * (rng.random(_WINDOW) < expit(linear)), expit(score)),
    }
    for family, (y, baseline) in cases.items():
        models = [Selector(), Selector(family=family, **own)]
        for model in models:
            model.observe(y, fields | {"user": users, "score": baseline})
        label = f"baseline, groups and curves, {family}"
        yield from _beside_plain(label, models, X, true, runs)


def _beside_plain(
    label: str, models: list[Selector], X: np.ndarray, true: np.ndarray, runs: int
) -> Iterator[Figure]:
    """A block's time has the fit in it, and the acceptances. A single candidate's has neither."""
    ready = [[copy.deepcopy(model) for _ in range(runs)] for model in models]

    def block(at: int) -> None:
        models[at] = ready[at].pop()
        _require(set(models[at].propose(X).status[true]) == {"accepted"}, "the true are found")

    def singly(at: int) -> None:
        for column in X[::-1, :_SINGLES].T:
            models[at].propose(column)

    for work, count, how in ((block, X.shape[1], label), (singly, _SINGLES, "… one at a time")):
        plain, ours = best_seconds([partial(work, 0), partial(work, 1)], runs) / count * 1e6
        yield Figure(f"{how}: µs a candidate", ours, plain, "a plain model", at_most=10)


def _reshaped(rng: Generator, shapes: list[tuple[int, int]]) -> Iterator[tuple[np.ndarray, ...]]:
    """Give a target and candidates of each shape, from one draw of values."""
    values = rng.standard_normal(max(map(math.prod, shapes)))
    for rows, columns in shapes:
        X = values[: rows * columns].reshape(columns, rows).T
        true = rng.choice(columns, TRUE_FEATURES, replace=False)
        yield X[:, true].sum(axis=1) + rng.standard_normal(rows), X


def _shape(X: np.ndarray) -> str:
    return "{:,} × {:,}".format(*X.shape)


def threads(rng: Generator, runs: int) -> Iterator[Figure]:
    pools, results = ThreadpoolController(), {}

    def on_threads(count: int, work: partial) -> None:
        with pools.limit(limits=count):
            results[count] = work()

    def seconds(work: partial) -> np.ndarray:
        time.sleep(0.5)  # BLAS's idle threads spin for a while after a pass
        return best_seconds([partial(on_threads, n, work) for n in (1, 2)], runs, time.perf_counter)

    for y, X in _reshaped(rng, [(ROWS, COLUMNS), (ROWS, 4 * COLUMNS), (10 * ROWS, 40_000)]):
        pass_gain = np.divide(*seconds(partial(np.matmul, X.T, y)))
        one, two = X.shape[1] / seconds(partial(_proposed, y, X))
        for column in ("codes", "bid", "wealth"):
            same = np.array_equal(getattr(results[1], column), getattr(results[2], column))
            _require(same, "threads change no verdict")
        peer = f"one thread (a pass gains {pass_gain:.2f})"
        yield Figure(f"two threads, {_shape(X)}: candidates a second", two, one, peer, 1.2)


def _observing(rng: Generator, window: int) -> Callable[[], None]:
    """Give the work of observing blocks, with the coefficients read after each."""
    selector = _with_selected(*_block(rng, window), window=window)
    blocks = (_block(rng, _BLOCK) for _ in range(_BLOCKS))
    columns = [(y, dict(zip(_NAMES, X.T, strict=True))) for y, X in blocks]

    def work() -> None:
        for each in columns:
            selector.observe(*each)
            _ = selector.coefficients

    work()
    _require(len(selector.confirmed) == _FIELDS, "every feature is confirmed")
    return work


def _block(rng: Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = normal(rng, rows, _FIELDS)
    return X.sum(axis=1) + rng.standard_normal(rows), X


def observe(rng: Generator, runs: int) -> Iterator[Figure]:
    y, X = _block(rng, _RIVER_ROWS)
    records = [dict(zip(_NAMES, row, strict=True)) for row in X.tolist()]
    river = BayesianLinearRegression()

    def theirs() -> None:
        for record, label in zip(records, y.tolist(), strict=True):
            river.learn_one(record, label)

    seconds = best_seconds([_observing(rng, 10_000), _observing(rng, 100_000), theirs], 3 * runs)
    small, large, peer = np.array([_BLOCKS * _BLOCK] * 2 + [_RIVER_ROWS]) / seconds
    yield Figure("`observe`, window of 10,000: rows a second", small, peer, "River", at_least=20)
    yield Figure("… window of 100,000", large, small, "that of 10,000", at_least=0.9)


def growth(rng: Generator, runs: int) -> Iterator[Figure]:
    yield _memory(rng)
    problems = list(_reshaped(rng, [(ROWS, 40_000), (10 * ROWS, 40_000), (ROWS, 400_000)]))
    least, *larger = 1000 * best_seconds([partial(_proposed, *each) for each in problems], runs)
    for what, ours in zip(("rows", "candidates"), larger, strict=True):
        yield Figure(f"10 times the {what}: ms", ours, least, _shape(problems[0][1]), at_most=10)


def _memory(rng: Generator) -> Figure:
    """Give the most that is allocated, besides the block of 10,000 that is being proposed."""
    X = normal(rng, ROWS, 10_000)
    tracemalloc.start()
    selector = Selector()
    selector.observe(rng.standard_normal(ROWS))
    peaks = []
    for shift in range(1, 101):
        # Shifting the rows makes the same values into new candidates.
        selector.propose(np.roll(X, shift, axis=0))
        peaks.append((tracemalloc.get_traced_memory()[1] - X.nbytes) / _MIB)
    tracemalloc.stop()
    work = f"{selector.tested:,} candidates streamed: peak MiB"
    return Figure(work, peaks[-1], peaks[9], "after a tenth of them", at_most=1.1)
