"""A block of observations in columns, and its conversion from what users hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from stream_app.engine import columns
from stream_app.engine.columns import Column, Floats, Integers, to_class, to_id, to_time
from stream_app.engine.data import frames
from stream_app.engine.data.sparse import MixedColumns
from stream_app.engine.errors import InputError, quoted

_HAS_OBJECTS = attrgetter("dtype.hasobject")


@dataclass(frozen=True)
class Rows:
    """Rows in columns of equal length. NaN and None mark what a row does not say."""

    y: Column
    """Numbers, or the names of classes."""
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

    @property
    def may_hold_text(self) -> bool:
        if type(self.features) is MixedColumns:
            return True
        return any(map(_HAS_OBJECTS, (self.y, *self.features.values())))

    def take(self, index: slice | Integers) -> "Rows":
        """Copy the rows at the given positions, or view those of a slice."""
        ids, features = self.ids, self.features
        if ids is not None:
            ids = ids[index] if isinstance(index, slice) else [ids[i] for i in index.tolist()]
        return Rows(
            self.y[index],
            features.take(index)
            if isinstance(features, MixedColumns)
            else {name: column[index] for name, column in features.items()},
            ids,
            None if self.times is None else self.times[index],
            self.categorical,
            None if self.sent is None else self.sent[index],
        )


def to_rows(y: Any, features: Any = None, *, ids: Any = None, times: Any = None) -> Rows:
    """Check and convert labels and features. `y` may be None where labels come later."""
    frames.check_paired(y=y, features=features, ids=ids, times=times)
    table, categorical = to_table(features) if features is not None else ({}, frozenset[str]())
    if any(column.ndim > 1 for column in table.values()):
        table = _spread_vectors(table)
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


def layout_of(rows: Rows) -> object:
    """Give what blocks must have in common to be stacked, or None if a field is scattered."""
    if type(rows.features) is MixedColumns:
        return None
    texts = [*map(_HAS_OBJECTS, (rows.y, *rows.features.values()))]
    return [*rows.features], texts, rows.ids is None, rows.times is None, rows.sent is None


def stacked(blocks: Sequence[Rows]) -> Rows:
    """Join blocks of one layout. It keeps no declaration of categories."""

    def joined(parts: list[Any]) -> Any:
        return None if parts[0] is None else np.concatenate(parts)

    first = blocks[0]
    return Rows(
        joined([each.y for each in blocks]),
        {name: joined([each.features[name] for each in blocks]) for name in first.features},
        None if first.ids is None else [*chain.from_iterable(each.ids or () for each in blocks)],
        joined([each.times for each in blocks]),
        sent=joined([each.sent for each in blocks]),
    )


def time_or_sent(times: Floats, sent: Floats) -> Floats:
    """A row with no event time has the time at which it was sent."""
    return np.where(np.isnan(times), sent, times)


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
        converted[name] = columns.to_values(values, name)
        if typed:
            categorical.add(name)
    return converted, frozenset(categorical)


def to_labels(y: Any) -> Column:
    """Convert the target. It is missing where a row has no label."""
    column = columns.to_column(y, "y")
    if column.dtype != object:
        return column
    return columns.from_cells(columns.each(to_class, column, "y"))


def to_ids(ids: Any) -> list[str | None]:
    """Convert row ids to text, with every digit kept."""
    # NumPy would turn whole numbers with a null among them into floats.
    series = frames.to_series(ids)
    return columns.each(to_id, ids if series is None else series.to_list(), "ids")


def to_times(times: Any) -> Floats:
    """Convert event times to seconds since 1970."""
    array = columns.to_array(times, "times")
    if array.dtype.kind == "M":
        return columns.seconds(array)
    if array.dtype.kind in "iuf" and columns.is_plain(numbers := array.astype(np.float64)):
        return columns.from_epoch(numbers)
    return np.array(columns.each(to_time, array, "times"), dtype=np.float64)


def _spread_vectors(table: Mapping[str, Column]) -> dict[str, Column]:
    fields: dict[str, Column] = {}
    for name, values in table.items():
        parts = columns.spread(name, values)
        for repeated in fields.keys() & parts.keys():
            raise InputError(f"two columns are named {quoted(repeated)}")
        fields |= parts
    return fields
