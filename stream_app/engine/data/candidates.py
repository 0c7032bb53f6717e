"""A block of candidates, from whatever users hold, without copying a numeric matrix."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import countOf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.engine.columns import (
    LARGEST_VALUE,
    Column,
    Integers,
    as_numbers,
    first_word,
    to_array,
    to_column,
)
from stream_app.engine.data import frames
from stream_app.engine.data.rows import common_length, to_table
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.verdicts import LazySequence


@dataclass(frozen=True)
class Candidates:
    """Columns of equal length. A matrix is checked for infinite values only as it is read."""

    names: Sequence[str]
    values: NDArray[Any] | list[Column] | LazySequence[Column]
    """A numeric matrix with a column for each candidate, or a list of columns and vectors.

    A lazy list stays lazy, so that only the columns in use take memory.
    """
    categories: dict[int, str | None]
    """The index of each category, with the text that made it one if it was not declared."""

    @classmethod
    def of_columns(
        cls, names: Sequence[str], columns: Sequence[Column], categorical: Collection[str] = ()
    ) -> "Candidates":
        """A column is a category if it is declared one, or holds text that is not a number."""
        categories: dict[int, str | None] = {}
        for index, (name, column) in enumerate(zip(names, columns, strict=True)):
            if name in categorical and column.ndim == 1:
                categories[index] = None
            elif (word := first_word(column)) is not None:
                categories[index] = word

        def read(index: int) -> Column:
            return columns[index] if index in categories else as_numbers(columns[index])

        values = LazySequence(len(names), read)
        return cls(names, values if isinstance(columns, LazySequence) else list(values), categories)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def rows(self) -> int:
        return len(self.values if isinstance(self.values, np.ndarray) else self.values[0])

    @cached_property
    def wide(self) -> frozenset[int]:
        """The indices of the categories and the vectors, which are scored one at a time."""
        columns = () if isinstance(self.values, np.ndarray) else self.values
        return frozenset(i for i, each in enumerate(columns) if each.ndim > 1).union(
            self.categories
        )

    def column(self, index: int) -> Column:
        if not isinstance(self.values, np.ndarray):
            return self.values[index]
        return to_column(self.values[:, index], self.names[index])

    def matrix(self, start: int, stop: int) -> NDArray[Any]:
        """Give a run of the candidates as numbers. A wide one's column means nothing here."""
        if isinstance(self.values, np.ndarray):
            return self.values[:, start:stop]
        blank = np.zeros(self.rows)
        columns = self.values[start:stop]
        return np.stack([blank if c.dtype == object or c.ndim > 1 else c for c in columns]).T

    def refuse_infinite(self, start: int, stop: int) -> None:
        """Raise InputError if a value in this run of candidates is infinite, or nearly."""
        if isinstance(self.values, np.ndarray) and self.values.dtype.kind == "f":
            block = self.values[:, start:stop]
            extremes = (each.reduce(block, axis=None, initial=0) for each in (np.fmax, np.fmin))
            if any(abs(float(extreme)) > LARGEST_VALUE for extreme in extremes):
                for index in range(block.shape[1]):
                    self.column(start + index)

    def only(self, indices: list[int]) -> "Candidates":
        names, values = [self.names[index] for index in indices], self.values
        categories = {
            at: self.categories[i] for at, i in enumerate(indices) if i in self.categories
        }
        kept = (
            values[:, indices] if isinstance(values, np.ndarray) else [values[i] for i in indices]
        )
        return Candidates(names, kept, categories)

    def on_rows(self, rows: slice | Integers) -> "Candidates":
        values = self.values
        if isinstance(values, np.ndarray):
            return replace(self, values=values[rows])
        if isinstance(values, list):
            return replace(self, values=[column[rows] for column in values])
        # A view would keep its whole column in memory.
        parts = LazySequence(len(self), lambda index: values[index][rows].copy(order="K"))
        some = replace(self, values=parts)
        vars(some)["wide"] = self.wide  # or else every column would be read to learn it
        return some


def to_candidates(
    table: Any, names: Any, categorical: frozenset[str], first_number: int = 0
) -> Candidates:
    """Read a matrix, one column, a mapping or a DataFrame.

    Columns with no name are called x0, x1, ..., counting from `first_number`.
    """
    given = None if names is None else to_names(names)
    series = frames.to_series(table)
    if series is not None or _is_one_column(table):
        own_name = getattr(table, "name", None)
        given = given or ([own_name] if own_name and isinstance(own_name, str) else None)
        labels = _labels(given, 1, first_number)
        declared = labels if frames.is_category(series) else categorical
        return Candidates.of_columns(labels, [to_column(table, labels[0])], declared)
    frame = frames.to_frame(table) if given is None else None
    if isinstance(table, list | tuple):
        common_length([(f"row {i}", len(to_array(row, f"row {i}"))) for i, row in enumerate(table)])
        table = np.array([to_array(row, "X") for row in table], dtype=object)
    elif frame is not None and frames.is_float_matrix(frame):
        given, table = to_names(frame.columns), frame.to_numpy()
        if len(set(given)) < len(given):
            raise InputError("two columns of the DataFrame have the same name")
    if isinstance(table, np.ndarray) and table.ndim == 2:
        labels = _labels(given, table.shape[1], first_number)
        if table.dtype.kind in "biuf" and not isinstance(table, np.ma.MaskedArray):
            declared_at = (
                [i for i, n in enumerate(labels) if n in categorical] if categorical else []
            )
            return Candidates(labels, np.asarray(table), dict.fromkeys(declared_at))
        columns = [to_column(table[:, index], name) for index, name in enumerate(labels)]
        return Candidates.of_columns(labels, columns, categorical)
    named, typed = to_table(table)
    common_length([(quoted(name), len(column)) for name, column in named.items()])
    if given is not None and not named.keys().isdisjoint(given):
        # Such names pick columns. To relabel by position would put verdicts under wrong names.
        for name in given:
            if name not in named:
                raise InputError(f"`names` has {quoted(name)}, which is not a column of the table")
        named = {name: named[name] for name in given}
    labels = _labels(list(named) if given is None else given, len(named), first_number)
    categorical |= {label for label, name in zip(labels, named, strict=True) if name in typed}
    return Candidates.of_columns(labels, list(named.values()), categorical)


def check_categorical(declared: frozenset[str], names: Sequence[str]) -> None:
    """Refuse a declared category that is no candidate: the real one would pass as a number."""
    if declared and (unknown := declared.difference(names)):
        raise InputError(f"`categorical` has {quoted(min(unknown))}, which is not a candidate")


def to_names(names: Any) -> list[str]:
    """Read one name, or several."""
    try:
        listed = [names] if isinstance(names, str) else list(names)
    except TypeError:
        raise InputError(f"names must be a list of text, not {quoted(names)}") from None
    if countOf(map(type, listed), str) < len(listed):
        listed = list(map(str, listed))
    if not all(listed):
        raise InputError(f"the name at index {listed.index('')} is empty")
    return listed


def _labels(given: list[str] | None, count: int, first_number: int) -> Sequence[str]:
    if given is None:
        return LazySequence(count, partial(_label, first_number))
    if len(given) != count:
        raise InputError(f"there are {len(given):,} names for {count:,} columns", "length_mismatch")
    return given


def _label(first_number: int, index: int) -> str:
    return f"x{first_number + index}"


def _is_one_column(table: Any) -> bool:
    if isinstance(table, list | tuple | range):
        return not (table and isinstance(table[0], list | tuple | np.ndarray))
    structured = isinstance(table, np.ndarray) and table.dtype.names
    return getattr(table, "ndim", None) == 1 and not structured
