"""A table's rows as a live model would hold them, and the value of an expression on each."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stream_app.engine.columns import Column, Floats, Mask
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data import frames
from stream_app.engine.data.candidates import to_names
from stream_app.engine.data.lost import LostTimes
from stream_app.engine.data.reading import tidied
from stream_app.engine.data.rows import Rows, to_table
from stream_app.engine.errors import InputError
from stream_app.engine.expression import Expression
from stream_app.engine.operations import ROW_TIME, Aggregate
from stream_app.engine.past.events import Reading, stacked
from stream_app.engine.past.track import ArrivedFacts
from stream_app.engine.spelling import NUMBER


class Sheet(Reading):
    """Only the rows that `counts` marks are part of any row's past."""

    def __init__(
        self,
        rows: Rows,
        settings: SelectorSettings,
        lost: LostTimes | None = None,
        counts: Mask | None = None,
    ) -> None:
        super().__init__(rows, settings)
        self.rows, self.settings, self.lost = rows, settings, lost or LostTimes()
        self._counts = counts

    def events(self, aggregate: Aggregate) -> ArrivedFacts:
        found = super().events(aggregate)
        return found if self._counts is None else found._replace(counts=found.counts & self._counts)

    def values(self, aggregate: Aggregate) -> Floats:
        is_partial = self.lost.reach(self.times, aggregate.seconds)
        return np.where(is_partial, np.nan, super().values(aggregate))

    def evaluate(self, expression: Expression) -> Floats:
        known = {each.name: self.values(each) for each in expression.aggregates}
        known[ROW_TIME] = self.times
        columns = {
            name: known[name] if name in known else self.rows.features[name]
            for name in expression.columns
        }
        return expression.evaluate(columns, NUMBER)


def after(
    history: Rows, rows: Rows, settings: SelectorSettings, expressions: Iterable[Expression]
) -> list[Floats]:
    """Compute expressions for rows whose past is the history, and those of them that follow it."""
    assert history.times is not None
    assert rows.times is not None
    follows = rows.times > np.fmax.reduce(history.times, initial=-np.inf)
    counts = np.concatenate((np.ones(len(history), dtype=bool), follows))
    both = stacked([history, rows], [*dict.fromkeys([*history.features, *rows.features])])
    sheet = Sheet(replace(both, sent=None), settings, counts=counts)
    return [sheet.evaluate(each)[len(history) :] for each in expressions]


def read_columns(table: Any, names: Any = None) -> tuple[dict[str, Column], frozenset[str]]:
    """Give a table's columns by name, and name its typed categories. `names` label a matrix."""
    columns, typed = to_table(table)
    if names is not None:
        labels = to_names(names)
        if not columns.keys() >= set(labels) or frames.is_matrix(table):
            columns, typed = _relabelled(columns, typed, labels)
        columns, typed = {name: columns[name] for name in labels}, typed.intersection(labels)
    return {n: tidied(each) if each.ndim == 1 else each for n, each in columns.items()}, typed


def typed_dates(table: Any) -> set[str]:
    """Name the columns that have a type for dates or times, which reading turns into seconds."""

    def is_date(values: Any) -> bool:
        if (series := frames.to_series(values)) is not None:
            return str(series.dtype).startswith("Date")
        return isinstance(values, np.ndarray) and values.dtype.kind == "M"

    return {str(name) for name, values, _ in frames.named_columns(table) if is_date(values)}


def _relabelled(
    columns: Mapping[str, Column], typed: frozenset[str], labels: list[str]
) -> tuple[dict[str, Column], frozenset[str]]:
    if len(labels) != len(columns):
        raise InputError(
            f"there are {len(labels):,} names for {len(columns):,} columns", "length_mismatch"
        )
    if len(set(labels)) < len(labels):
        raise InputError("two columns have the same name")
    pairs = list(zip(labels, columns, strict=True))
    return {new: columns[old] for new, old in pairs}, frozenset(n for n, o in pairs if o in typed)
