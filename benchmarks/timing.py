"""What the engine's speed benchmarks share: their problem, and how they take times."""

import time
from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from benchmarks.simulation import NULLS, with_signal

COLUMNS = 100_000
TRUE_FEATURES = 6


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
