"""A file's columns, each read in the role that it is asked for: feature, target, id or time."""

import math
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_app.adapters.files import raw
from stream_app.adapters.files.numbers import decimal_marks, read_numbers, read_plain
from stream_app.adapters.files.times import read_durations, read_times
from stream_app.engine import columns
from stream_app.engine.columns import Cell, Column, Floats
from stream_app.engine.data.frames import INDEX_NAMES
from stream_app.engine.data.reading import EARLIEST_LIKELY_TIME
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.spelling import (
    FALSE_WORDS,
    LARGEST_VALUE,
    MISSING_WORDS,
    NO_NUMBER_WORDS,
    PADDING,
    TRUE_WORDS,
    WIDE_NUMBER,
)

_SAMPLE = 1000
_MANY_LEVELS = 20
_INEXACT = 2**53
_OUT_OF_RANGE = "is infinite or too large; pass --missing with that value to leave it out"


class Kind(StrEnum):
    """What a column was found to hold."""

    NUMBER = "number"
    FLAG = "flag"
    TIME = "time"
    DURATION = "duration"
    CATEGORY = "category"
    EMPTY = "empty"
    VECTOR = "vector"


@dataclass(frozen=True)
class Field:
    """A column with its type. Flags are 0 or 1, and times and durations are seconds."""

    kind: Kind
    values: Column


class Table:
    """The columns of one file. Every method raises `InputError` where it would have to guess."""

    def __init__(self, read: raw.RawTable, origin: raw.Provenance) -> None:
        self._raw = read
        self._origin = origin
        self.name = origin.name
        self.names = list(read.columns)
        self.notes = origin.notes
        """What the reader decided or left out. It grows as columns are read."""

    def __len__(self) -> int:
        return len(self._raw.lines)

    def find(self, name: str, *, stems: bool = False) -> str:
        """Give the file's own spelling of a column's name, or with `stems` of the a in a.b."""
        before = (each.rpartition(".")[0] for each in self.names if stems)
        names = list(dict.fromkeys([*self.names, *filter(None, before)]))
        return raw.find_name(name, names, "column", self._origin)

    def without_index(self, used: Collection[str]) -> list[str]:
        """Name all columns but a saved frame's index, which is no feature."""
        index = {self._raw.index, *INDEX_NAMES}
        for name in sorted(index.intersection(self.names).difference(used), key=str):
            self._origin.note(
                f"column {quoted(name)} has no name of its own, as a saved frame's index, and was "
                "left out; see --id and --time, or give it a name"
            )
        return [name for name in self.names if name not in index]

    def has_classes(self, name: str) -> bool:
        """Tell whether a column has the file's type for categories, and more than two."""
        values = self._raw.columns[name]
        return pa.types.is_dictionary(values.type) and len(values.drop_null().unique()) > 2

    def find_vector(self, name: str) -> tuple[str, list[str]]:
        """Give the file's own spelling of a vector's name, and its columns in order."""
        name = self.find(name, stems=True)
        ends = (each.rpartition(".") for each in self.names)
        width = sum(stem == name and end.isdecimal() for stem, _, end in ends)
        parts = [f"{name}.{index}" for index in range(max(width, 1))]
        for absent in (part for part in parts if part not in self._raw.columns):
            self._origin.refuse(
                f"the vector {quoted(name)} needs a column {quoted(absent)}: its columns are "
                "numbered from 0, unless it is one column of lists in Parquet or JSON"
            )
        if name in self._raw.columns:
            self._origin.refuse(f"a column and a vector are named {quoted(name)}; rename one")
        return name, parts

    def refuse(self, cause: str, row: int) -> NoReturn:
        """Stop at a row, counted from 0, and name its place as the file's user sees it."""
        self._origin.refuse(cause, int(self._raw.lines[row]))

    def close(self) -> None:
        """Free the file's cells, which take more room than their numbers. `refuse` still works."""
        self._raw.columns.clear()
        pa.default_memory_pool().release_unused()

    def field(self, name: str, *, categorical: bool = False) -> Field:
        """Read a feature, as a category if told so, and otherwise as what it holds."""
        column = self._as_saved(name)
        if categorical or pa.types.is_dictionary(column.values.type):
            return Field(Kind.CATEGORY, _levels(self._column(name)))
        # Most columns of most files need no cleaning, which costs as much as reading them.
        plain = read_plain(column) if column.values.type == raw.TEXT else None
        field = self._infer(self._column(name)) if plain is None else _numbers(column, plain)
        if field.kind is Kind.CATEGORY or _largest(field.values) < _INEXACT:
            return field
        _check_range(column, field.values)
        if field.kind is Kind.NUMBER:
            # They may be ids. As text they keep their digits, and still count as numbers.
            column = self._column(name)
            whole = raw.matches(column.values.cast(raw.TEXT), r"-?\d+")
            if whole.sum() == len(whole) - column.values.null_count:
                return Field(Kind.NUMBER, _levels(column))
        return field

    def vector(self, parts: Sequence[str]) -> Field:
        """Read columns of numbers as one feature."""
        read = [self.field(part).values for part in parts]
        for part, values in zip(parts, read, strict=True):
            if not columns.is_numeric(values):
                words = np.isnan(columns.as_numbers(values)) & ~columns.missing(values)
                self._column(part).refuse(words, "is not a number, as a vector's values must be")
        return Field(Kind.VECTOR, np.array(list(map(columns.as_numbers, read))).T)

    def entities(self, name: str) -> Field:
        """Read ids that may repeat or be missing, with every digit."""
        _check_exact(column := self._column(name))
        return Field(Kind.CATEGORY, _levels(column))

    def target(self, name: str, positive: str | None = None, family: str | None = None) -> Column:
        """Read labels. Text with two levels, or with a `positive` level, gives 0 and 1.

        For a family of classes other text stays text, but for a binomial's yes and no.
        """
        as_text = positive is None and family == "multinomial"
        field = self.field(name, categorical=positive is not None or as_text)
        column = self._as_saved(name)
        if columns.missing(field.values).all():
            self._origin.refuse(f"the target {quoted(name)} has no values")
        if columns.is_numeric(field.values) and positive is None:
            labels = columns.as_numbers(field.values)
            _note_total(column, labels)
            return labels
        levels = np.array(columns.as_levels(field.values), dtype=object)
        absent = columns.missing(field.values)
        found = sorted(set(levels[~absent]), key=lambda level: (level.casefold(), level))
        if positive is not None:
            ones = [raw.find_name(positive, found, "level", self._origin)]
        elif not as_text and {level.lower() for level in found} <= {*TRUE_WORDS, *FALSE_WORDS}:
            ones = [level for level in found if level.lower() in TRUE_WORDS]
        elif as_text or family == "binomial":
            return field.values
        elif len(found) == 2:
            ones = found[1:]
        else:
            self._origin.refuse(
                f"the target {quoted(name)} must hold numbers or two levels, but holds "
                f"{raw.listed(found)}; pass --positive with the level to predict, or --family "
                "multinomial"
            )
        column.note(f"{raw.listed(ones) or 'no level'} counts as 1, the rest as 0; see --positive")
        return np.where(absent, np.nan, np.isin(levels, ones))

    def ids(self, name: str) -> list[str]:
        """Read row ids, with every digit. Each row needs one of its own."""
        column = self._column(name, missing_words=frozenset({""}))
        _check_exact(column, whole=True)
        ids, index = raw.distinct(_as_text(column))
        if (index < 0).any():
            line = int(column.lines[index.argmin()])
            self._origin.refuse(f"the id {quoted(name)} is missing; see --skip-line", line)
        if len(ids) < len(index):
            # Distinct values are numbered as they first come.
            repeats = index != np.arange(len(index))
            first = column.lines[index[repeats.argmax()]]
            column.refuse(repeats, f"is also the id of {self._origin.unit} {first}")
        return ids

    def times(self, name: str) -> Floats:
        """Read event times, as dates or as seconds, milli-, micro- or nanoseconds since 1970."""
        column = self._column(name)
        field = self._infer(column)
        if field.kind is Kind.TIME:
            return field.values
        if field.kind is Kind.EMPTY:
            self._origin.refuse(f"the time {quoted(name)} has no values")
        if field.kind not in (Kind.NUMBER, Kind.DURATION):
            cause = "is not a time; write ISO 8601, a date or a number since 1970"
            column.refuse(raw.marked(column.values.is_valid()), cause)
        _check_range(column, field.values)
        if np.nanmax(field.values) < EARLIEST_LIKELY_TIME:
            column.note("small numbers count as seconds since 1970, which keeps only their order")
        numbers, index = np.unique(field.values, return_inverse=True)
        return np.array([columns.to_time(number) for number in numbers.tolist()])[index]

    @cached_property
    def _decimal_marks(self) -> set[str]:
        return decimal_marks(each for each in self._raw.columns.values() if each.type == raw.TEXT)

    def _as_saved(self, name: str) -> raw.RawColumn:
        return raw.RawColumn(name, self._raw.columns[name], self._raw.lines, self._origin)

    def _column(self, name: str, missing_words: frozenset[str] = MISSING_WORDS) -> raw.RawColumn:
        """Give a column as trimmed text, numbers, flags or times, with null where it is missing."""
        values = self._raw.columns[name]
        if isinstance(values, pa.ChunkedArray):
            values = values.combine_chunks()
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        kind = values.type
        if pa.types.is_duration(kind):
            values = pa.array(columns.seconds(np.asarray(values)), from_pandas=True)
        elif pa.types.is_floating(kind) or pa.types.is_null(kind):
            values = pa.array(np.asarray(values.cast(pa.float64())), from_pandas=True)
        elif not (pa.types.is_integer(kind) or pa.types.is_boolean(kind) or _is_time(kind)):
            try:
                values = values.cast(raw.TEXT)
            except pa.ArrowException:
                values = raw.from_values(values.to_pylist())
        markers = self._origin.options.missing
        if values.type == raw.TEXT:
            values = pc.utf8_trim(values, PADDING)
            is_ascii = pc.all(pc.string_is_ascii(values)).as_py()
            if not is_ascii and (wide := raw.matches(values, WIDE_NUMBER)).any():
                values = pc.if_else(wide, pc.utf8_normalize(values, "NFKC"), values)
            values = raw.without(values, raw.among(values, missing_words.union(markers)))
        elif markers and not _is_time(kind):
            values = raw.without(values, np.isin(np.asarray(values), _as_floats(markers)))
        return raw.RawColumn(name, values, self._raw.lines, self._origin)

    def _infer(self, column: raw.RawColumn) -> Field:
        values = column.values
        if values.null_count == len(values):
            return Field(Kind.EMPTY, np.full(len(values), np.nan))
        if _is_time(values.type):
            return Field(Kind.TIME, columns.seconds(np.asarray(values)))
        if values.type != raw.TEXT:
            kind = Kind.FLAG if pa.types.is_boolean(values.type) else Kind.NUMBER
            return Field(kind, np.asarray(values.cast(pa.float64(), safe=False)))
        numbers = read_numbers(column, lambda: self._decimal_marks, self._raw.points_may_group)
        if numbers is not None:
            return _numbers(column, numbers)
        present = raw.marked(values.is_valid())
        lower = pc.ascii_lower(values)
        true, false = raw.among(lower, ["true"]), raw.among(lower, ["false"])
        if (true | false).sum() == present.sum():
            return Field(Kind.FLAG, np.where(present, true, np.nan))
        blank = replace(column, values=raw.without(values, raw.among(lower, NO_NUMBER_WORDS)))
        readers = (Kind.TIME, read_times), (Kind.DURATION, read_durations)
        for kind, read in readers if blank.values.null_count < len(values) else ():
            if (found := read(blank)) is not None:
                if kind is Kind.DURATION:
                    example = blank.describe(~np.isnan(found))
                    column.note(f"values like {example} were read as seconds; see --categorical")
                return Field(kind, found)
        amounts = raw.matches(values, r"\D{0,4}\d[\d.,]* \D+|\D{0,4}\d+[.,]\d+\D*")
        if amounts.sum() > present.sum() / 2 and len(values.unique()) > _MANY_LEVELS:
            column.note(f"values like {column.describe(amounts)} are text, so it is a category")
        return Field(Kind.CATEGORY, _levels(column))


def _numbers(column: raw.RawColumn, numbers: Floats) -> Field:
    _note_codes(column, numbers)
    if markers := column.origin.options.missing:
        numbers = np.where(np.isin(numbers, _as_floats(markers)), np.nan, numbers)
    return Field(Kind.EMPTY if np.isnan(numbers).all() else Kind.NUMBER, numbers)


def _largest(numbers: Floats) -> float:
    """Give the largest size of a value that is not missing, with no copy."""
    return float(max(np.fmax.reduce(numbers, initial=0), -np.fmin.reduce(numbers, initial=0)))


def _is_time(kind: object) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _as_floats(words: Sequence[str]) -> list[float]:
    numbers = []
    for word in words:
        with suppress(ValueError):
            numbers.append(float(word))
    return numbers


def _as_text(column: raw.RawColumn) -> raw.Array:
    """Write values as text in which 17, 17.0 and "17" are the same."""
    if column.values.type == raw.TEXT:
        return pc.replace_substring_regex(column.values, r"^(-?\d+)\.0*$", r"\1")
    if pa.types.is_integer(column.values.type):
        return column.values.cast(raw.TEXT)
    return pa.array(
        [None if v is None else raw.as_text(v) for v in column.values.to_pylist()], raw.TEXT
    )


def _levels(column: raw.RawColumn) -> Column:
    texts, index = raw.distinct(_as_text(column))
    cells: list[Cell] = []
    spellings: dict[str, str] = {}
    alike = None
    for number, text in enumerate(texts):
        level = unicodedata.normalize("NFC", text)
        try:
            cells.append(columns.to_cell(level))
        except InputError:
            column.refuse(index == number, _OUT_OF_RANGE)
        other = spellings.setdefault(
            unicodedata.normalize("NFKC", level).casefold().rstrip("."), level
        )
        if other != level and alike is None:
            alike = (other, level)
    if alike:
        column.note(f"{quoted(alike[0])} and {quoted(alike[1])} count as different levels")
    return columns.from_cells([*cells, None])[index]


def _check_exact(column: raw.RawColumn, *, whole: bool = False) -> None:
    if pa.types.is_floating(column.values.type):
        numbers = np.asarray(column.values)
        inexact = (np.abs(numbers) >= _INEXACT) | (whole & (numbers % 1 > 0))
    else:
        inexact = raw.matches(column.values.cast(raw.TEXT), r"\d[.,]\d+[eE]\+\d+")
    if inexact.any():
        column.refuse(inexact, "is no exact id, and may have lost digits; save ids as text")


def _check_range(column: raw.RawColumn, numbers: Floats) -> None:
    beyond = np.abs(numbers) > LARGEST_VALUE
    if beyond.any():
        column.refuse(beyond, _OUT_OF_RANGE)


def _note_codes(column: raw.RawColumn, numbers: Floats) -> None:
    """Point out leading zeros, as postal codes have."""
    if not (numbers[:_SAMPLE] > np.floor(numbers[:_SAMPLE])).any():
        padded = raw.matches(column.values[:_SAMPLE], r"0\d\d+")
        if padded.any():
            column.note(f"{column.describe(padded)} was read as a number; see --categorical")


def _note_total(column: raw.RawColumn, labels: Floats) -> None:
    """Point out a row of totals that has no word to mark it."""
    above = labels[:-1][~np.isnan(labels[:-1])]
    stands_out = np.count_nonzero(above) > 2 and abs(labels[-1]) > np.abs(above).max()
    if stands_out and math.isclose(labels[-1], above.sum(), rel_tol=1e-6):
        line = column.lines[-1]
        column.note(f"the last value is the sum of the rest; if a total, pass --skip-line {line}")
