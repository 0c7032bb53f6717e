"""Many expressions on some of a sheet's rows, quickly and to about ten digits.

These values only rank candidates. Whatever is accepted is tested on `Sheet.evaluate`.

A fact counts from its start to its end, so a key's sum at time t is that of the facts that started
before t, less that of those that ended before t. The two orders, and each row's place in them,
depend on the key and the span alone. So a further operand costs two running sums, and no sorting.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stream_app.engine.columns import Column, Floats, Integers
from stream_app.engine.explore.sheet import Sheet
from stream_app.engine.expression import Expression
from stream_app.engine.operations import (
    ROW_TIME,
    Aggregate,
    Applied,
    FieldName,
    Term,
    evaluate,
    is_among,
)
from stream_app.engine.past.steps import to_points
from stream_app.engine.spelling import NUMBER

_SWEPT = ("count", "sum", "mean")
# Ideas come in runs that share a key and a span, or a part of their formula.
_KEPT_SWEEPS, _KEPT_COLUMNS = 4, 64


class _Sweep(NamedTuple):
    order: Integers
    """The rows, by key and then by when their fact starts, or ends."""
    places: Integers
    """For each wanted row, how many of those come before its key and time."""

    def sums(self, values: Floats) -> Floats:
        running: Floats = np.concatenate(([0], values[self.order].cumsum()))
        return running[self.places]


class Sweeps:
    def __init__(self, sheet: Sheet, wanted: Integers, numbers: dict[str, Floats]) -> None:
        """`numbers` are the fields that hold numbers, with any text already read."""
        self._sheet, self._wanted = sheet, wanted
        self._fields = {**sheet.rows.features, **numbers, ROW_TIME: sheet.times}
        self._sweeps: dict[tuple[object, ...], tuple[_Sweep, _Sweep]] = {}
        self.aggregate = lru_cache(_KEPT_COLUMNS)(self._aggregate)
        self._flag = lru_cache(_KEPT_COLUMNS)(self._slow_flag)

    def evaluate(self, expression: Expression) -> Floats:
        columns: dict[str, Column] = {e.name: self.aggregate(e) for e in expression.aggregates}

        def gathered(term: Term) -> Term:
            """Comparing text is slow, so each comparison becomes a field that is kept."""
            if isinstance(term, FieldName) and term.name not in columns:
                columns[term.name] = self._fields[term.name][self._wanted]
            if not isinstance(term, Applied):
                return term
            if term.operation is is_among and isinstance(term.operands[0], FieldName):
                columns[name := repr(term)] = self._flag(term, term.operands[0].name)
                return FieldName(name)
            return Applied(term.operation, tuple(map(gathered, term.operands)))

        return evaluate(gathered(expression.root), columns, len(self._wanted), NUMBER)

    def _slow_flag(self, term: Applied, field: str) -> Floats:
        return evaluate(term, {field: self._fields[field][self._wanted]}, len(self._wanted), NUMBER)

    def _aggregate(self, aggregate: Aggregate) -> Floats:
        sheet, wanted = self._sheet, self._wanted
        if aggregate.function not in _SWEPT:
            return sheet.values(aggregate)[wanted]
        facts, counts, asks = sheet.events(aggregate)
        if (key := (aggregate.by, aggregate.seconds, aggregate.reads_label)) not in self._sweeps:
            if len(self._sweeps) == _KEPT_SWEEPS:
                del self._sweeps[next(iter(self._sweeps))]
            rows = to_points(facts.key[wanted], facts.time[wanted])
            sides = (to_points(facts.key, t) for t in (facts.start, facts.time + aggregate.seconds))
            starts, ends = (_sweep(points, rows) for points in sides)
            self._sweeps[key] = starts, ends
        starts, ends = self._sweeps[key]
        values = count = starts.sums(ones := counts.astype(np.float64)) - ends.sums(ones)
        if aggregate.function != "count":
            centre = float(facts.value[counts].mean()) if counts.any() else 0.0
            centred = np.where(counts, facts.value - centre, 0)
            mean = (starts.sums(centred) - ends.sums(centred)) / np.where(count, count, np.nan)
            values = (mean + centre) * (count if aggregate.function == "sum" else 1)
        is_partial = sheet.lost.reach(facts.time[wanted], aggregate.seconds)
        return np.where(asks[wanted] & ~is_partial, values, np.nan)


def _sweep(points: Column, rows: Column) -> _Sweep:
    order = np.argsort(points, kind="stable")
    return _Sweep(order, points[order].searchsorted(rows))
