"""What the speed benchmarks share: their problem, how they take times, and a figure's form."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from benchmarks.simulation import NULLS, with_signal

COLUMNS = 100_000
TRUE_FEATURES = 6


@dataclass(frozen=True)
class Figure:
    """One measure of ours and of a baseline, and the bound on their ratio if there is a target."""

    work: str
    ours: float
    baseline: float
    baseline_name: str
    at_least: float | None = None
    at_most: float | None = None

    def cells(self) -> list[str]:
        ratio, target, met = self.ours / self.baseline, "", ""
        if self.at_least is not None:
            target, met = f"≥ {self.at_least:g}", "yes" if ratio >= self.at_least else "**no**"
        if self.at_most is not None:
            target, met = f"≤ {self.at_most:g}", "yes" if ratio <= self.at_most else "**no**"
        baseline = f"{_digits(self.baseline)}, {self.baseline_name}"
        return [self.work, _digits(self.ours), baseline, f"{ratio:.2f}", target, met]


def _digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def wide_problem(
    rng: Generator, columns: int = COLUMNS
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give a target, normal candidates in Fortran order, and a mask of the true ones."""
    return with_signal(NULLS[0], rng, columns, TRUE_FEATURES, 1.0)


def lasso_penalty(X: np.ndarray) -> float:
    """Give twice the largest correlation that noise of variance 1 is expected to reach."""
    return 2 * float(np.sqrt(2 * np.log(X.shape[1]) / len(X)))


def best_seconds(
    contenders: Sequence[Callable[[], object]],
    runs: int,
    clock: Callable[[], float] = time.process_time,
) -> np.ndarray:
    """Give each one's shortest time. They take turns, so that a busy spell slows them all.

    The default clock counts CPU time, which on one thread leaves out waiting for other programs.
    """
    seconds = np.empty((runs, len(contenders)))
    for run, turn in np.ndindex(seconds.shape):
        start = clock()
        contenders[turn]()
        seconds[run, turn] = clock() - start
    return seconds.min(axis=0)
