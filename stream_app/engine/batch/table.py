"""A whole table, parted into the rows that count, the fields that settings name, and candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_app.engine.columns import Column, Floats, Integers, missing, to_column
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data import frames
from stream_app.engine.data.candidates import Candidates, to_candidates
from stream_app.engine.data.checks import check_carried, check_rows
from stream_app.engine.data.classes import check_classes, classes_of
from stream_app.engine.data.order import RowOrder, check_order, judge_order
from stream_app.engine.data.reading import read_rows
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
    order_is_assumed: bool
    """Whether the rows are taken to be in time order only because nothing says otherwise."""
    kept: Integers
    """The positions of the rows that count."""
    times: Floats | None
    """Of all the rows, if they came with any."""


def part_table(
    y: Any,
    features: Any,
    names: Any,
    categorical: frozenset[str],
    times: Any,
    sample_weight: Any,
    settings: SelectorSettings,
    order: str = "auto",
    needs_columns: bool = True,
) -> PartedTable:
    frames.check_paired(y=y, features=features, times=times, sample_weight=sample_weight)
    check_order(order, times is not None)
    doubts, warnings = settings.switches.doubts_order, []
    if doubts and times is None and order == "auto":
        times = frames.time_index(features)
        if times is not None and not times.is_monotonic_increasing:
            warnings.append("The rows were put in the order of the frame's index of times.")
    rows = read_rows(to_rows(y, times=times), settings)
    columns = whole = _read_columns(features, names, categorical, len(rows), settings)
    if len(columns.wide) > len(columns.categories):
        settings.require_own_model("A vector")
    if settings.fields:
        rows, columns = _with_named_fields(rows, columns, sample_weight, settings)
    if needs_columns and not len(columns):
        raise InputError("there are no columns to select from, besides those that settings name")
    check_rows(rows, settings)
    if doubts and (index := _index_columns(columns)):
        name = quoted(columns.names[index[0]])
        warnings.append(f"{name} is a saved frame's index, and was left out. Rename it to test it.")
        columns = _without(columns, index)
    judged, own_times = RowOrder(), rows.times
    if times is None and (doubts or order == "none"):
        judged = judge_order(order, rows.y, columns or whole, may_leave_out=len(columns) > 0)
        rows, columns = (
            replace(rows, times=judged.times(len(rows))),
            _without(columns, judged.trends),
        )
        warnings += [judged.note] * bool(judged.note)
    is_assumed = times is None and order == "auto" and not judged.note
    all_names = None if columns is whole else list(whole.names)
    if not len(kept := np.flatnonzero(~missing(rows.y))):
        raise InputError("no row has a value for the target")
    warnings += _left_out("no target", len(kept), len(rows))
    window = to_window(rows.take(kept) if len(kept) < len(rows) else rows)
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
        everything, timed = np.arange(len(window)), window.time_order()
        first = first_basis(Problem.of(window, settings, classes, everything, timed))
    columns = columns.on_rows(kept) if len(kept) < len(rows) else columns
    return PartedTable(window.y, first, columns, all_names, warnings, is_assumed, kept, own_times)


def to_window(rows: Rows) -> Window:
    window = Window(len(rows))
    window.write(rows)
    return window


def _with_named_fields(
    rows: Rows, columns: Candidates, sample_weight: Any, settings: SelectorSettings
) -> tuple[Rows, Candidates]:
    """Move the columns that settings name from the candidates to the rows."""
    named = {name: at for at, name in enumerate(columns.names) if settings.reserves(name)}
    fields = {name: columns.column(at) for name, at in named.items()}
    if sample_weight is not None:
        fields[SAMPLE_WEIGHT] = to_column(sample_weight, SAMPLE_WEIGHT)
    categories = frozenset(name for name, at in named.items() if at in columns.categories)
    rows = replace(to_rows(rows.y, fields), times=rows.times, categorical=categories)
    return rows, columns.only([at for at, name in enumerate(columns.names) if name not in named])


def _index_columns(columns: Candidates) -> list[int]:
    """Find a saved frame's index, unless there is nothing else."""
    names = columns.names if isinstance(columns.names, list) else []
    found = sorted(map(names.index, frames.INDEX_NAMES.intersection(names)))
    return found if len(found) < len(columns) else []


def _without(columns: Candidates, indices: Sequence[int]) -> Candidates:
    if not (indices and columns):
        return columns
    return columns.only(sorted(set(range(len(columns))) - {*indices}))


def _left_out(why: str, kept: int, rows: int, before: int | None = None) -> list[str]:
    count = (rows if before is None else before) - kept
    return [f"Rows with {why} were left out: {count:,} of {rows:,}."] if count else []


def _read_columns(
    features: Any, names: Any, categorical: frozenset[str], rows: int, settings: SelectorSettings
) -> Candidates:
    columns = to_candidates(features, names, categorical, 0, settings.switches.reads_text)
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
