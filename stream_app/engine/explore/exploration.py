"""`explore`: from a whole table to invented features, each an expression, and a fit."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stream_app.engine.batch.advice import WITH_ARGUMENTS, WITH_FLAGS
from stream_app.engine.batch.selection import SETTINGS, Selection, conclude, table_settings
from stream_app.engine.batch.table import part_table
from stream_app.engine.columns import Column, Floats
from stream_app.engine.config import LABEL_SETTINGS, SelectorSettings, name_set
from stream_app.engine.data import frames
from stream_app.engine.data.reading import read_labels
from stream_app.engine.data.rows import Rows, common_length, to_labels, to_times
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.explore.explorer import (
    MOST_INVENTIONS,
    Explorer,
    InventionPool,
    deadline_after,
)
from stream_app.engine.explore.sheet import Sheet, after, read_columns, typed_dates
from stream_app.engine.explore.writing import field_text
from stream_app.engine.expression import parse_expression
from stream_app.engine.operations import ROW_TIME
from stream_app.engine.past.events import fields_for

_SETTINGS = (*(name for name in SETTINGS if name not in ("rule", "algorithm")), *LABEL_SETTINGS)


@dataclass(frozen=True, eq=False, kw_only=True)
class Exploration(Selection):
    """The outcome of `explore`. Its verdicts are on the columns, and then on each invention."""

    invented: list[str]
    """The selected features that are no columns of the table."""
    expressions: dict[str, str] = field(repr=False)
    """For each candidate but a category or a vector, which is proposed by its name."""
    _names: list[str] | None = field(repr=False)
    _history: Rows = field(repr=False)
    _settings: SelectorSettings = field(repr=False)

    def values(self, features: Any, times: Any = None, y: Any = None) -> dict[str, Floats]:
        """Compute the invented features for some rows.

        A row's past is the explored table, and those of these rows that are later than all of it.
        Without `y` these rows have no labels, so an aggregate of labels sees the table's alone.
        """
        return self._values(self._read(features), _times_of(features, times), y)

    def predict(self, features: Any, times: Any = None, y: Any = None) -> Floats:
        """Predict as `Selection` does. `times` and `y` are for `values`."""
        columns = self._read(features)
        return super().predict(columns | self._values(columns, _times_of(features, times), y))

    def _read(self, features: Any) -> dict[str, Column]:
        return read_columns(features, self._names if frames.is_matrix(features) else None)[0]

    def _values(self, columns: dict[str, Column], times: Any, y: Any) -> dict[str, Floats]:
        parsed, fields = {n: parse_expression(self.expressions[n]) for n in self.invented}, {}
        for name, each in parsed.items():
            if times is None and (each.aggregates or ROW_TIME in each.columns):
                raise InputError(f"{quoted(name)} needs the rows' `times`", "no_times")
            labelled = fields_for(each.aggregates, self._settings) if y is not None else ()
            for needed in (*each.fields, *labelled):
                if needed not in columns:
                    raise InputError(f"there is no column {quoted(needed)}, which {name} reads")
                fields[needed] = columns[needed]
        lengths = [(quoted(name), len(column)) for name, column in columns.items()]
        labels = np.full(common_length(lengths), np.nan) if y is None else to_labels(y)
        seconds = np.full(len(labels), np.nan) if times is None else to_times(times)
        common_length([*lengths[:1], ("y", len(labels)), ("times", len(seconds))])
        rows = Rows(read_labels(labels, self._settings), fields, times=seconds)
        found = after(self._history, rows, self._settings, parsed.values())
        return dict(zip(parsed, found, strict=True))


def explore(
    y: Any,
    features: Any,
    *,
    names: Any = None,
    times: Any = None,
    categorical: Iterable[str] = (),
    dates: Iterable[str] = (),
    time_limit: float | None = None,
    allow_leaks: bool = False,
    progress: Callable[[str], None] | None = None,
    sample_weight: Any = None,
    flags: bool = False,
    order: str = "auto",
    clock: Callable[[], float] = time.monotonic,
    **settings: Any,
) -> Exploration:
    """Select among a table's columns, and then among expressions that are invented from them.

    Aggregates need `times`, and those of past labels need `label_time` or `label_delay` too.
    `dates` names columns of numbers that are seconds since 1970. After `time_limit` seconds on the
    `clock`, it gives what it has found. The other arguments are those of `select`.

    >>> a, b, noise = np.random.default_rng(0).uniform(1, 9, size=(3, 2_000))
    >>> found = explore(a / b + noise / 5, {"a": a, "b": b})
    >>> [found.expressions[name] for name in found.invented]
    ['a / b']
    """
    deadline = deadline_after(time_limit, clock)
    chosen = table_settings(y, settings, _SETTINGS, allow_leaks, sample_weight)
    frames.check_paired(y=y, features=features, times=times, sample_weight=sample_weight)
    columns, typed = read_columns(features, names)
    categorical, dates = typed | name_set(categorical, "categorical"), name_set(dates, "dates")
    for name in sorted({*dates, *filter(None, [chosen.label_time])} - columns.keys()):
        role = "dates" if name in dates else "label_time"
        raise InputError(f"{role}: there is no column {quoted(name)}")
    times = _times_of(features, times) if order == "auto" else times
    if times is None and (chosen.label_time or chosen.label_delay is not None):
        raise InputError("label_time and label_delay need the rows' times", "no_times")
    # When a label became known is not known before it.
    plain = {name: column for name, column in columns.items() if name != chosen.label_time}
    declared = categorical - {chosen.label_time}
    table = part_table(y, plain, None, declared, times, sample_weight, chosen, order, False)
    rows = Rows(read_labels(to_labels(y), chosen), columns, times=table.times)
    common_length([("y", len(rows)), *((quoted(n), len(each)) for n, each in columns.items())])

    pool = InventionPool(table.candidates, Sheet(rows, chosen), table.kept)
    search = Explorer(table.first, pool, progress, deadline)
    inputs = dict.fromkeys(name for name in chosen.baseline_inputs if name in plain)
    search.run([*inputs, *pool.columns.names], categorical, dates | typed_dates(features), inputs)

    table = replace(table, names=[*plain, *(each.name for each in pool.inventions)])
    selection = conclude(search, "explore", table, WITH_FLAGS if flags else WITH_ARGUMENTS, [])
    selection.warnings.extend(_warnings(search))
    invented = [found for index in search.selected if (found := pool.invention(index))]
    numbers = (n for at, n in enumerate(pool.columns.names) if at not in pool.columns.wide)
    expressions = {name: field_text(name) for name in numbers}
    return Exploration(
        **vars(selection),
        invented=[each.name for each in invented],
        expressions=expressions | {each.name: each.expression for each in pool.inventions},
        _names=list(columns),
        _history=_history(pool.sheet, [each.expression for each in invented]),
        _settings=chosen,
    )


def _times_of(features: Any, times: Any) -> Any:
    return frames.time_index(features) if times is None else times


def _history(sheet: Sheet, expressions: list[str]) -> Rows:
    """Copy what later rows' aggregates need of the table. With no aggregate that is nothing."""
    aggregates = [each for text in expressions for each in parse_expression(text).aggregates]
    fields = sorted(fields_for(aggregates, sheet.settings))
    rows = Rows(sheet.rows.y, {n: sheet.rows.features[n] for n in fields}, times=sheet.times)
    return rows.take(np.arange(len(rows) if aggregates else 0))


def _warnings(search: Explorer) -> Iterator[str]:
    if search.ran_out_of_time:
        yield (
            "The time limit ended the search, so some candidates were never invented, and some "
            "that are listed as rejected never had their full test."
        )
    if len(search.pool.inventions) == MOST_INVENTIONS:
        yield f"Inventing stopped at its limit of {MOST_INVENTIONS:,} candidates."
