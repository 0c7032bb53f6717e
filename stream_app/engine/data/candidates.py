"""A block of candidates, from whatever users hold, without copying a numeric matrix."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import countOf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.engine.columns import Column, Integers, as_numbers, to_array, to_column
from stream_app.engine.data import frames
from stream_app.engine.data.features import Feature, to_feature
from stream_app.engine.data.reading import Guess, guess, tidied
from stream_app.engine.data.rows import common_length, to_table
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.spelling import LARGEST_VALUE, NUMBER
from stream_app.engine.verdicts import LazySequence

_PLAIN = Guess(NUMBER)


@dataclass(frozen=True)
class Candidates:
    """Columns of equal length. A matrix is checked for infinite values only as it is read."""

    names: Sequence[str]
    values: NDArray[Any] | list[Column] | LazySequence[Column]
    """A numeric matrix with a column for each candidate, or a list of columns and vectors.

    A lazy list stays lazy, so that only the columns in use take memory.
    """
    categories: dict[int, str | None]
    """The index of each category, with the note that says why it is one if it was not declared."""
    guesses: dict[int, Guess] | None = None
    """How text became numbers, by index. None where only plain numbers are read."""

    @classmethod
    def of_columns(
        cls,
        names: Sequence[str],
        columns: Sequence[Column],
        categorical: Collection[str] = (),
        reads_text: bool = False,
    ) -> "Candidates":
        """A column is a category if it is declared one, or holds text that spells no number."""
        categories: dict[int, str | None] = {}
        guesses: dict[int, Guess] = {}
        for index, (name, column) in enumerate(zip(names, columns, strict=True)):
            if name in categorical and column.ndim == 1:
                categories[index] = None
            elif column.dtype.hasobject and (found := guess(column, reads_text)):
                if found.spelling is None:
                    categories[index] = found.note
                else:
                    guesses[index] = found

        def read(index: int) -> Column:
            spelling = guesses[index].spelling if index in guesses else None
            column = columns[index]
            return column if index in categories else as_numbers(column, spelling or "")

        lazy = LazySequence(len(names), read)
        values = lazy if isinstance(columns, LazySequence) else list(lazy)
        return cls(names, values, categories, guesses if reads_text else None)

    @property
    def notes(self) -> dict[int, str]:
        """Tell users what was guessed about each column that holds text."""
        guessed = {index: each.note for index, each in (self.guesses or {}).items()}
        return {index: note for index, note in (self.categories | guessed).items() if note}

    def feature(self, index: int, column: Column, max_levels: int) -> Feature | None:
        """Describe a candidate by its column, as `to_feature` does."""
        feature = to_feature(self.names[index], column, index in self.categories, max_levels)
        if feature is None or self.guesses is None:
            return feature
        return replace(feature, spelling=self.guesses.get(index, _PLAIN).spelling or NUMBER)

    def guesses_at(self, indices: Sequence[int]) -> dict[int, Guess] | None:
        known = self.guesses
        return known and {at: known[index] for at, index in enumerate(indices) if index in known}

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
        # In C order, each read of a view would miss the cache at every row.
        return to_column(np.ascontiguousarray(self.values[:, index]), self.names[index])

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
        some = Candidates(names, values, categories, self.guesses_at(indices))
        if isinstance(values, np.ndarray):
            return replace(some, values=values[:, indices])
        lazy = LazySequence(len(indices), lambda at: values[indices[at]])
        return replace(some, values=list(lazy) if isinstance(values, list) else lazy)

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
    table: Any,
    names: Any,
    categorical: frozenset[str],
    first_number: int = 0,
    reads_text: bool = False,
    keeps_text: bool = False,
) -> Candidates:
    """Read a matrix, one column, a mapping or a DataFrame.

    Columns with no name are called x0, x1, ..., counting from `first_number`. A sender
    `keeps_text` as it is, for the model to read.
    """

    def of(labels: Sequence[str], columns: list[Column], declared: Collection[str]) -> Candidates:
        if keeps_text:
            named = (at for at, name in enumerate(labels) if name in declared)
            return Candidates(labels, columns, {at: None for at in named if columns[at].ndim == 1})
        columns = list(map(tidied, columns)) if reads_text else columns
        return Candidates.of_columns(labels, columns, declared, reads_text)

    given = None if names is None else to_names(names)
    if frames.is_sparse(table):
        labels = _labels(given, table.shape[1], first_number)
        dense = LazySequence(len(labels), frames.sparse_reader(table, labels))
        return _of_numbers(labels, dense, categorical, reads_text)
    series = frames.to_series(table)
    if series is not None or _is_one_column(table):
        own_name = getattr(table, "name", None)
        given = given or ([own_name] if own_name and isinstance(own_name, str) else None)
        labels = _labels(given, 1, first_number)
        declared = labels if frames.is_category(series) else categorical
        return of(labels, [to_column(table, labels[0])], declared)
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
            return _of_numbers(labels, np.asarray(table), categorical, reads_text)
        columns = [to_column(table[:, index], name) for index, name in enumerate(labels)]
        return of(labels, columns, categorical)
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
    return of(labels, list(named.values()), categorical)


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


def _of_numbers(
    names: Sequence[str],
    values: NDArray[Any] | LazySequence[Column],
    categorical: Collection[str],
    reads_text: bool,
) -> Candidates:
    declared = [i for i, name in enumerate(names) if name in categorical] if categorical else []
    return Candidates(names, values, dict.fromkeys(declared), {} if reads_text else None)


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
