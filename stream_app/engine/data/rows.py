"""A block of observations in columns, and its conversion from what users hold."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, TypeVar

import numpy as np

from stream_app.engine import columns
from stream_app.engine.columns import Column, Floats, Integers
from stream_app.engine.data import frames
from stream_app.engine.errors import InputError, quoted

_T = TypeVar("_T")

# As seconds this is the year 5138, and as milliseconds 1973. Anything larger is in a finer unit.
_LARGEST_EPOCH_SECONDS = 1e11
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")


@dataclass(frozen=True)
class Rows:
    """Rows in columns of equal length. NaN and None mark what a row does not say."""

    y: Floats
    features: Mapping[str, Column] = field(default_factory=dict)
    ids: list[str | None] | None = None
    times: Floats | None = None
    """Event times, in seconds since 1970."""
    categorical: frozenset[str] = frozenset()
    """Fields that are categories even where their values look like numbers."""
    sent: Floats | None = None
    """When each row was produced. It orders the rows that have no event time."""

    def __len__(self) -> int:
        return len(self.y)

    def part(self, start: int, stop: int) -> "Rows":
        """View a run of the rows."""
        run = slice(start, stop)
        return Rows(
            self.y[run],
            {name: column[run] for name, column in self.features.items()},
            None if self.ids is None else self.ids[run],
            None if self.times is None else self.times[run],
            self.categorical,
            None if self.sent is None else self.sent[run],
        )

    def take(self, index: Integers) -> "Rows":
        """Copy the rows at the given positions."""
        return Rows(
            self.y[index],
            {name: column[index] for name, column in self.features.items()},
            None if self.ids is None else [self.ids[i] for i in index.tolist()],
            None if self.times is None else self.times[index],
            self.categorical,
            None if self.sent is None else self.sent[index],
        )


def to_rows(y: Any, features: Any = None, *, ids: Any = None, times: Any = None) -> Rows:
    """Check and convert labels and features. `y` may be None where labels come later."""
    table, categorical = to_table(features) if features is not None else ({}, frozenset[str]())
    labels = None if y is None else to_labels(y)
    row_ids = None if ids is None else to_ids(ids)
    row_times = None if times is None else to_times(times)
    given = {"y": labels, "ids": row_ids, "times": row_times}
    lengths = [(name, len(values)) for name, values in given.items() if values is not None]
    if not lengths or any(len(column) != lengths[0][1] for column in table.values()):
        lengths += [(f"feature {quoted(name)}", len(column)) for name, column in table.items()]
    count = common_length(lengths)
    if labels is None:
        labels = np.full(count, np.nan)
    return Rows(labels, table, row_ids, row_times, categorical)


def common_length(lengths: list[tuple[str, int]]) -> int:
    """Give the length that all the named columns share."""
    if not lengths:
        return 0
    first, count = lengths[0]
    for name, length in lengths:
        if length != count:
            raise InputError(
                f"lengths differ: {first} has {count} values, but {name} has {length}",
                "length_mismatch",
            )
    return count


def to_table(table: Any) -> tuple[dict[str, Column], frozenset[str]]:
    """Convert a mapping, or a pandas, polars or Arrow table. Also name its typed categories."""
    converted: dict[str, Column] = {}
    categorical = set()
    for key, values, typed in frames.named_columns(table):
        name = str(key)
        if name in converted:
            raise InputError(f"two columns are named {quoted(name)}")
        converted[name] = columns.to_column(values, name)
        if typed:
            categorical.add(name)
    return converted, frozenset(categorical)


def to_labels(y: Any) -> Floats:
    """Convert the target. NaN marks a row that has no label."""
    column = columns.to_column(y, "y")
    word = columns.first_word(column)
    if word is not None:
        raise columns.located(_not_a_label(word), "y", column.tolist().index(word))
    return columns.as_numbers(column)


def to_label(value: object) -> float:
    """Convert one value of the target."""
    cell = columns.to_cell(value)
    if not isinstance(cell, str):
        return math.nan if cell is None else cell
    number = float(columns.as_numbers(columns.from_cells([cell]))[0])
    if math.isnan(number):
        raise _not_a_label(cell)
    return number


def to_ids(ids: Any) -> list[str | None]:
    """Convert row ids to text, with every digit kept."""
    # NumPy would turn whole numbers with a null among them into floats.
    series = frames.to_series(ids)
    return _each(to_id, ids if series is None else series.to_list(), "ids")


def to_id(value: object) -> str | None:
    """Convert one id, so that 17 and "17" name the same row."""
    if isinstance(value, str):
        return str(value) or None
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return str(value)
    if columns.is_null(value) or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, date):
        return value.isoformat()
    if type(value).__name__ == "UUID":
        return str(value)
    raise InputError(f"an id must be text or a whole number, not {quoted(value)}", "wrong_type")


def to_times(times: Any) -> Floats:
    """Convert event times to seconds since 1970."""
    array = columns.to_array(times, "times")
    if array.dtype.kind == "M":
        return columns.seconds(array)
    return np.array(_each(to_time, array, "times"), dtype=np.float64)


def to_time(value: object) -> float:
    """Convert ISO 8601, a datetime, or epoch seconds, milli-, micro- or nanoseconds."""
    if isinstance(value, date) and not columns.is_null(value):
        return columns.epoch_seconds(value)
    if isinstance(value, str) and _COMPACT_DATE.fullmatch(value):
        value = f"{value}T00"
    try:
        number = to_label(value)
    except InputError:
        try:
            return columns.epoch_seconds(datetime.fromisoformat(str(value).strip()))
        except (ValueError, OverflowError):
            raise InputError(
                f"a time must be ISO 8601 or a number since 1970, not {quoted(value)}", "wrong_type"
            ) from None
    while abs(number) >= _LARGEST_EPOCH_SECONDS:
        number /= 1000
    return number


def _each(convert: Callable[[object], _T], values: Any, name: str) -> list[_T]:
    items = columns.to_array(values, name).tolist()
    converted: list[_T] = []
    try:
        converted.extend(map(convert, items))
    except InputError as error:
        raise columns.located(error, name, len(converted)) from None
    return converted


def _not_a_label(word: str) -> InputError:
    return InputError(f"a label must be a number, not {quoted(word)}", "wrong_type")
