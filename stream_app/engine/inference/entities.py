"""Rows that share an entity, such as a customer, and so share part of their error.

Each entity of each grouping has a random effect u, of variance λ times a row's own. With Z marking
each row's entities, and F the filter for time, a series v is *whitened* to

    [ Fv − FZû ;  û/√λ ],  where û minimises ‖Fv − FZu‖² + Σ u²/λ                            (1)

These are Henderson's mixed model equations. Least squares on such vectors is generalised least
squares. They have an entry for each row, which holds what varies within entities, and then one for
each entity. So a column that is constant within entities has as much evidence as there are
entities, one that varies row by row keeps all its rows, and no large entity outweighs the rest.

Tests do not trust (1) to be exact: they also add up their scores within each entity.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from stream_app.engine.columns import Floats, Integers
from stream_app.engine.inference.autoregression import Autoregression

_RATIOS = 2 ** np.arange(-20, 12.5, 0.5)
# An entity with more than this share of the rows is cut into runs, or it would be one piece of
# evidence even on a column that varies row by row.
_LONGEST_RUN = 1 / 16
_TINY = 1e-30


class Entities:
    def __init__(
        self, groups: Sequence[Integers], autoregression: Autoregression, residual: Floats
    ) -> None:
        """Estimate each grouping's λ from a residual in time order, the coarsest grouping first."""
        groups = sorted(groups, key=lambda numbers: int(numbers.max()))
        time_filter = autoregression.matrix(len(residual))
        rest, self.rows = np.asarray(time_filter @ residual), time_filter.shape[0]
        self._marks = [marks_of(numbers) for numbers in groups]
        loadings = [time_filter @ marks for marks in self._marks]
        variances = []
        for each in loadings:
            sums, sizes = np.asarray(each.T @ rest), _column_squares(each)
            ratio, noise, _ = _likeliest_ratio(rest, sums, sizes)
            rest = rest - np.asarray(each @ (sums * ratio / (1 + ratio * sizes)))
            variances.append(np.full(len(sums), ratio * noise))
        self._ratios = np.concatenate(variances) / noise
        self._loadings = sparse.hstack(loadings, format="csr")
        ends = self.rows + np.cumsum([0, *map(len, variances)])
        self.groupings = list(map(slice, ends[:-1], ends[1:]))
        """Each grouping's entries in a whitened vector."""
        self._groups = [numbers[-self.rows :] for numbers in groups]

    def effects(self, filtered: Floats) -> Floats:
        """Give û in (1) for each filtered vector."""
        sums = np.asarray(self._loadings.T @ filtered.T)
        normal = self._loadings.T @ self._loadings + sparse.diags_array(1 / self._ratios)
        diagonal = np.repeat(normal.diagonal(), len(filtered))
        size = sums.size, sums.size
        times = LinearOperator(
            size, lambda u: (normal @ u.reshape(sums.shape)).ravel(), dtype=float
        )
        inverse = LinearOperator(size, lambda u: u / diagonal, dtype=float)
        solved: Floats = cg(times, sums.ravel(), rtol=1e-7, maxiter=200, M=inverse)[0]
        return solved.reshape(sums.shape).T

    def whiten(self, filtered: Floats) -> Floats:
        effects = self.effects(filtered)
        whitened = np.empty((len(filtered), self.groupings[-1].stop))
        for vector, own, into in zip(filtered, effects, whitened, strict=True):
            np.subtract(vector, self._loadings @ own, out=into[: self.rows])  # (1)
        whitened[:, self.rows :] = effects / np.sqrt(self._ratios)  # (1)
        return whitened

    def on_rows(self, effects: Floats) -> Floats:
        """Give each row the sum of its entities' effects."""
        return np.asarray(sparse.hstack(self._marks, format="csr") @ effects)

    def freedom(self) -> Floats:
        """Give the share of its variance that each entry of a whitened vector keeps."""
        signal = self._ratios * _column_squares(self._loadings)
        kept = signal / (1 + signal)
        return np.concatenate((np.full(self.rows, max(1 - kept.sum() / self.rows, 0.01)), kept))

    def clusters(self) -> list[Integers]:
        """For each grouping, number the entries so that an entity's have one number."""
        found, entries = [], self.groupings[-1].stop
        for numbers, own in zip(self._groups, self.groupings, strict=True):
            count = own.stop - own.start
            order = np.argsort(numbers, kind="stable")
            ranks = np.arange(self.rows) - np.searchsorted(numbers[order], numbers[order])
            runs = (ranks // np.ceil(_LONGEST_RUN * self.rows)).astype(np.int64)
            cells = -1 - np.arange(entries)
            cells[order], cells[own] = numbers[order] + count * runs, np.arange(count)
            found.append(np.unique(cells, return_inverse=True)[1])
        return found


def evidence(numbers: Integers, autoregression: Autoregression, errors: Floats) -> float:
    """Give twice the log likelihood ratio for these entities' having effects."""
    filtered = autoregression.filter(errors[None])[0]
    if autoregression.does_nothing:
        sums, sizes = np.bincount(numbers, errors), np.bincount(numbers).astype(np.float64)
    else:
        loadings = autoregression.matrix(len(errors)) @ marks_of(numbers)
        sums, sizes = np.asarray(loadings.T @ filtered), _column_squares(loadings)
    return _likeliest_ratio(filtered, np.asarray(sums, np.float64), sizes)[2]


def marks_of(numbers: Integers) -> "sparse.csr_array[np.float64]":
    """Give the matrix with a 1 for each row, in the column of its number."""
    rows = len(numbers)
    return sparse.csr_array(
        (np.ones(rows), numbers, np.arange(rows + 1)), (rows, numbers.max() + 1)
    )


def between_share(direction: Floats, numbers: Integers) -> float:
    """Give the share of a direction that lies between these entities, beyond what chance gives."""
    sums, sizes = np.bincount(numbers, direction), np.bincount(numbers)
    share, chance = (
        float(sums**2 @ (1 / sizes)) / float(direction @ direction),
        len(sizes) / len(numbers),
    )
    return max(share - chance, 0.0) / (1 - chance) if chance < 1 else 0.0


def _column_squares(matrix: "sparse.csr_array[np.float64]") -> Floats:
    return np.asarray(matrix.power(2).sum(axis=0))


def _likeliest_ratio(series: Floats, sums: Floats, sizes: Floats) -> tuple[float, float, float]:
    """Give the λ of the greatest likelihood, the rows' variance, and the evidence for λ."""
    distinct, which, counts = np.unique(sizes, return_inverse=True, return_counts=True)
    signals = 1 + np.outer(_RATIOS, distinct)
    total = float(series @ series) + _TINY
    left = total - _RATIOS * ((1 / signals) @ np.bincount(which, sums**2))
    # After a filter, the entities' columns overlap, and this can take away too much.
    left = np.where(left > 1e-6 * total, left, np.inf)
    deviances = len(series) * np.log(left / total) + np.log(signals) @ counts
    best = int((deviances < deviances.min() + 0.01).argmax())
    return float(_RATIOS[best]), float(left[best]) / len(series), -float(deviances[best])
