"""A whole table, parted into the rows that count, the fields that settings name, and candidates."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_app.engine.columns import Column, missing, to_column
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.candidates import Candidates, to_candidates
from stream_app.engine.data.checks import check_carried, check_rows
from stream_app.engine.data.classes import check_classes, classes_of
from stream_app.engine.data.rows import Rows, common_length, to_rows
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.general import first_basis
from stream_app.engine.fitting.problem import Problem, usable

SAMPLE_WEIGHT = "sample_weight"


@dataclass(frozen=True)
class PartedTable:
    y: Column
    first: Basis
    """The fit with no feature."""
    candidates: Candidates
    names: list[str] | None
    """Of all the table's columns, where some are no candidates."""
    warnings: list[str]


def part_table(
    y: Any,
    features: Any,
    names: Any,
    categorical: frozenset[str],
    times: Any,
    sample_weight: Any,
    settings: SelectorSettings,
) -> PartedTable:
    rows = to_rows(y, times=times)
    columns, all_names = _read_columns(features, names, categorical, len(rows)), None
    if len(columns.wide) > len(columns.categories):
        settings.require_own_model("A vector")
    if settings.fields:
        all_names = list(columns.names)
        named = {name: at for at, name in enumerate(all_names) if settings.reserves(name)}
        fields = {name: columns.column(at) for name, at in named.items()}
        if sample_weight is not None:
            fields[SAMPLE_WEIGHT] = to_column(sample_weight, SAMPLE_WEIGHT)
        categories = frozenset(name for name, at in named.items() if at in columns.categories)
        rows = replace(to_rows(rows.y, fields), times=rows.times, categorical=categories)
        columns = columns.only([at for at, name in enumerate(all_names) if name not in named])
        if not len(columns):
            raise InputError(
                "there are no columns to select from, besides those that settings name"
            )
    check_rows(rows, settings)
    if not len(kept := np.flatnonzero(~missing(rows.y))):
        raise InputError("no row has a value for the target")
    warnings = _left_out("no target", len(kept), len(rows))
    window = to_window(rows.take(kept) if warnings else rows)
    if settings.is_plain:
        first = Basis.of_target(window.y, window.time_order())
    else:
        check_carried(window, settings, all_names or ())
        check_classes(window, settings, classes := classes_of(window, settings), kept)
        counted = np.flatnonzero(usable(window, settings, classes, np.arange(len(window))))
        if not len(counted):
            raise InputError(
                "no row has both a baseline and a weight above 0: all weights are zero"
            )
        warnings += _left_out(
            "no baseline, a weight of 0 or a stray class", len(counted), len(rows), len(kept)
        )
        kept, window = kept[counted], to_window(rows.take(kept[counted]))
        everything, order = np.arange(len(window)), window.time_order()
        first = first_basis(Problem.of(window, settings, classes, everything, order))
    columns = columns.on_rows(kept) if len(kept) < len(rows) else columns
    return PartedTable(window.y, first, columns, all_names, warnings)


def to_window(rows: Rows) -> Window:
    window = Window(len(rows))
    window.write(rows)
    return window


def _left_out(why: str, kept: int, rows: int, before: int | None = None) -> list[str]:
    count = (rows if before is None else before) - kept
    return [f"Rows with {why} were left out: {count:,} of {rows:,}."] if count else []


def _read_columns(features: Any, names: Any, categorical: frozenset[str], rows: int) -> Candidates:
    columns = to_candidates(features, names, categorical)
    if not len(columns):
        raise InputError("there are no columns to select from")
    common_length([("y", rows), ("each column", columns.rows)])
    if names is not None or categorical:
        distinct = set(columns.names)
        if len(distinct) < len(columns):
            raise InputError("two columns have the same name")
        for name in sorted(categorical - distinct):
            raise InputError(f"categorical: there is no column {quoted(name)}")
    return columns
