"""A very small gradient-boosted model, so that the demo has one to deploy and needs no library.

Each round fits one tree to the residuals of squared loss. The trees are oblivious: all the nodes of
a level share one split, so a tree is a few splits and a table of leaves.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.demo.flights import Columns

_ROUNDS, _DEPTH, _BINS, _RATE = 100, 4, 64, 0.1
# Rows of no residual that are added to each leaf, so that small leaves stay near 0.
_PRIOR_ROWS = 20

_Split = tuple[str, int]


class Booster:
    """Trains on columns of numbers or text. Text is first replaced by its level's mean target."""

    def __init__(self, inputs: Columns, y: NDArray[np.float64]) -> None:
        self._mean = float(y.mean())
        residuals = y - self._mean
        self._means = {n: _means(c, residuals) for n, c in inputs.items() if c.dtype == object}
        self._edges = {name: _edges(self._numbers(name, inputs)) for name in inputs}
        self._trees: list[tuple[list[_Split], NDArray[np.float64]]] = []
        bins = self._binned(inputs)
        for _ in range(_ROUNDS):
            splits: list[_Split] = []
            for _ in range(_DEPTH):
                splits.append(_best_split(bins, _leaves(bins, splits), residuals))
            leaves = _leaves(bins, splits)
            sums, rows = (np.bincount(leaves, each, 2**_DEPTH) for each in (residuals, None))
            values = _RATE * sums / (rows + _PRIOR_ROWS)
            residuals -= values[leaves]
            self._trees.append((splits, values))

    def predict(self, columns: Columns) -> NDArray[np.float64]:
        bins = self._binned(columns)
        return np.asarray(sum((v[_leaves(bins, splits)] for splits, v in self._trees), self._mean))

    def _binned(self, columns: Columns) -> Columns:
        return {n: np.searchsorted(e, self._numbers(n, columns)) for n, e in self._edges.items()}

    def _numbers(self, name: str, columns: Columns) -> NDArray[Any]:
        if (means := self._means.get(name)) is None:
            return columns[name]
        return np.array([means.get(level, 0.0) for level in columns[name]])


def _means(column: NDArray[Any], residuals: NDArray[np.float64]) -> dict[str, float]:
    levels, index, rows = np.unique(column, return_inverse=True, return_counts=True)
    return dict(zip(levels, np.bincount(index, residuals) / (rows + _PRIOR_ROWS), strict=True))


def _edges(column: NDArray[Any]) -> NDArray[Any]:
    return np.unique(np.sort(column)[np.arange(1, _BINS) * len(column) // _BINS])


def _leaves(bins: Columns, splits: list[_Split]) -> NDArray[np.int64]:
    leaves = np.zeros_like(next(iter(bins.values())))
    for name, last_left in splits:
        leaves = 2 * leaves + (bins[name] > last_left)
    return leaves


def _best_split(bins: Columns, leaves: NDArray[np.int64], residuals: NDArray[np.float64]) -> _Split:
    gains = {}
    for name, column in bins.items():
        cells = leaves * _BINS + column
        sums, rows = (
            np.bincount(cells, each, _BINS * 2**_DEPTH).reshape(-1, _BINS).cumsum(axis=1)
            for each in (residuals, None)
        )
        left = sums**2 / (rows + _PRIOR_ROWS)
        right = (sums[:, -1:] - sums) ** 2 / (rows[:, -1:] - rows + _PRIOR_ROWS)
        gains[name] = (left + right).sum(axis=0)
    best = max(gains, key=lambda name: gains[name].max())
    return best, int(gains[best].argmax())
