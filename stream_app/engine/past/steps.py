"""An aggregate over some facts, as a step function of key and time.

A *fact* is one row's part in an aggregate. It counts for a row of the same key at time t if

    max(its time, when it was known)  <  t  ≤  its time + the span                          (1)

So the aggregate changes only at the two ends of each fact. With those ends sorted by key and time,
a row's value is one binary search, whatever the span. What several sets of facts give is combined
exactly, so a value does not depend on how the facts were grouped.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stream_app.engine.columns import Floats, Integers
from stream_app.engine.operations import Aggregate
from stream_app.engine.past import exact
from stream_app.engine.spelling import LARGEST_VALUE

_COUNT, _SUM, _SQUARES = range(3)
_SUMMED = ("count", "sum", "mean", "std")
_Limb: TypeAlias = tuple[int, int]
"""Which sum, and which limb of it."""


class Facts(NamedTuple):
    """In the order in which they came."""

    key: Floats
    time: Floats
    start: Floats
    """The left side of (1)."""
    value: Floats

    def take(self, index: slice | Integers) -> "Facts":
        return Facts(*(column[index] for column in self))


def to_points(key: Floats, time: Floats) -> NDArray[np.complex128]:
    """NumPy orders complex numbers by their real part, and then by the other."""
    points = np.empty(len(key), np.complex128)
    points.real, points.imag = key, time
    return points


class Steps:
    def __init__(self, aggregate: Aggregate, facts: Facts) -> None:
        count = len(facts.key)
        times = np.concatenate((facts.start, facts.time + aggregate.seconds))
        points = to_points(np.tile(facts.key, 2), times)
        order = np.argsort(points, kind="stable")
        self._points = points[order]
        self.columns: list[_Limb] = []
        """For a sum, what each column of the table holds."""
        if aggregate.function in _SUMMED:
            self._table = self._sums(aggregate.function, facts.value, order)
            return
        places = np.empty(2 * count, np.int64)
        places[order] = np.arange(1, 2 * count + 1)
        spans = places[:count], places[count:], 2 * count + 1
        if aggregate.function == "last":
            ranked = np.argsort(facts.time, kind="stable")
            best = _highest(np.argsort(ranked).astype(np.float64), *spans)
            rows = np.vstack((np.column_stack((facts.time, facts.value))[ranked], [-np.inf, 0]))
            self._table = rows[np.maximum(best, -1).astype(np.int64)]
        else:
            self._table = _highest(_scores(aggregate.function, facts), *spans)[:, None]

    def at(self, points: NDArray[np.complex128]) -> Floats:
        return self._table.take(self._points.searchsorted(points), axis=0)

    def _sums(self, function: str, values: Floats, order: Integers) -> Floats:
        parts = _summands(function, values)
        self.columns, limbs = list(parts), np.column_stack(list(parts.values()))
        table = np.zeros((len(order) + 1, len(parts)))
        np.cumsum(np.concatenate((limbs, -limbs)).take(order, axis=0), axis=0, out=table[1:])
        return table


class Tally:
    """What the facts seen so far give for some rows. The facts that came first are added first."""

    def __init__(self, aggregate: Aggregate, times: Floats) -> None:
        self._function, self._seconds, self._times = aggregate.function, aggregate.seconds, times
        self._sums = {(_COUNT, 0): np.zeros(len(times))}
        self._best = np.full((len(times), 1 + (self._function == "last")), -np.inf)

    def add(self, steps: Steps, points: NDArray[np.complex128], rows: Integers | slice) -> None:
        found = steps.at(points)
        if steps.columns:
            self._add_sums(zip(steps.columns, found.T, strict=True), rows)
        else:
            self._add_best(found, rows)

    def compare(self, facts: Facts, keys: Floats, earlier: Integers) -> None:
        """Try (1) on each pair of a row and a fact, which is quicker where there are few of both.

        Each row has its key, and sees only so many of the facts.
        """
        same = keys[:, None] == facts.key
        if not len(at := same.any(axis=0).nonzero()[0]):
            return
        facts, times = facts.take(at), self._times[:, None]
        seen = same[:, at] & (at < earlier[:, None])
        seen &= (facts.start < times) & (times <= facts.time + self._seconds)
        if self._function in _SUMMED:
            parts = _summands(self._function, facts.value)
            sums = np.array(list(parts.values())) @ seen.T
            self._add_sums(zip(parts, sums, strict=True), slice(None))
            return
        scores = np.where(seen, _scores(self._function, facts), -np.inf)
        latest = len(at) - 1 - scores[:, ::-1].argmax(axis=1)
        found = np.column_stack((scores.max(axis=1), facts.value[latest]))
        self._add_best(found[:, : self._best.shape[1]], slice(None))

    def values(self) -> Floats:
        with np.errstate(all="ignore"):
            values = self._of_sums() if self._function in _SUMMED else self._of_best()
        return np.where(np.abs(values) <= LARGEST_VALUE, values, np.nan)

    def _add_sums(self, limbs: Iterable[tuple[_Limb, Floats]], rows: Integers | slice) -> None:
        for column, limb in limbs:
            if column not in self._sums:
                self._sums[column] = np.zeros(len(self._times))
            self._sums[column][rows] += limb

    def _add_best(self, found: Floats, rows: Integers | slice) -> None:
        best = self._best[rows]
        self._best[rows] = np.where(found[:, :1] >= best[:, :1], found, best)

    def _of_best(self) -> Floats:
        score = self._best[:, 0]
        if self._function == "last":
            return np.where(np.isfinite(score), self._best[:, 1], np.nan)
        return (
            self._times - score
            if self._function == "since"
            else -score
            if self._function == "min"
            else score
        )

    def _of_sums(self) -> Floats:
        count = self._sums[_COUNT, 0]
        if self._function == "count":
            return count
        sums = self._total(_SUM)
        if self._function == "std":
            return exact.deviation(count, sums, self._total(_SQUARES))
        total = np.where(count > 0, sums[0] + sums[1], np.nan)
        return total / count if self._function == "mean" else total

    def _total(self, which: int) -> exact.Pair:
        limbs = {place: limb for (kind, place), limb in self._sums.items() if kind == which}
        return exact.from_limbs(limbs, len(self._times))


def _summands(function: str, values: Floats) -> dict[_Limb, Floats]:
    parts = {(_COUNT, 0): np.ones(len(values))}
    if function != "count":
        parts |= {(_SUM, place): limb for place, limb in exact.to_limbs(values).items()}
    if function == "std":
        squares = exact.to_limbs(*exact.product(values, values))
        parts |= {(_SQUARES, place): limb for place, limb in squares.items()}
    return parts


def _scores(function: str, facts: Facts) -> Floats:
    """Give what the function takes the highest of."""
    return facts.value if function == "max" else -facts.value if function == "min" else facts.time


def _highest(scores: Floats, starts: Integers, stops: Integers, size: int) -> Floats:
    """Give each place the highest score of the ranges that hold it: a sparse table, backwards."""
    highest, levels = np.full(size, -np.inf), np.frexp(stops - starts)[1] - 1
    for level in range(int(levels.max(initial=-1)), -1, -1):
        at, half = np.flatnonzero(levels == level), (1 << level) // 2
        np.maximum.at(highest, starts[at], scores[at])
        np.maximum.at(highest, stops[at] - (1 << level), scores[at])
        if half:
            highest[half:] = np.maximum(highest[half:], highest[:-half])
    return highest
