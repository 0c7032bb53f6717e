"""A file's columns before they have types, and the options that settle what a file leaves open."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from mmap import mmap
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_app.engine.columns import Floats, Integers, Mask, is_whole
from stream_app.engine.errors import InputError, quoted
from stream_app.wire.model_settings import suggestion

Array: TypeAlias = Any
"""An Arrow array, whole or in chunks. Arrow ships no type hints."""

Content: TypeAlias = bytes | mmap

TEXT = pa.large_string()

_NAMES_LISTED = 12
_Filled = TypeVar("_Filled", Floats, Mask)


@dataclass(frozen=True)
class ReadOptions:
    """Each is a command-line option of the same name. None means: tell it from the file."""

    delimiter: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_line: int | None = None
    skip_line: Sequence[int] = ()
    missing: Sequence[str] = ()
    vector: Sequence[str] = ()


@dataclass
class Provenance:
    """The file being read, and what its reader should be told about how it was read."""

    name: str
    options: ReadOptions
    unit: str = "line"
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def refuse(self, cause: str, line: int | None = None) -> NoReturn:
        place = self.name if line is None else f"{self.name}, {self.unit} {line}"
        raise InputError(f"{place}: {cause}") from None


@dataclass(frozen=True)
class RawTable:
    """Named Arrow columns, and the line of the file on which each row starts."""

    columns: dict[str, Array]
    lines: Integers
    points_may_group: bool = False
    """Whether this kind of file is often written where 1.234 means 1234."""
    index: str | None = None
    """The column that has no name of its own, where a saved frame has its index."""


@dataclass(frozen=True)
class RawColumn:
    """One column, able to say where a value stands."""

    name: str
    values: Array
    lines: Integers
    origin: Provenance

    def describe(self, rows: Mask) -> str:
        """Show the first marked value and its place."""
        row = int(rows.argmax())
        return f"{quoted(self.values[row].as_py())} on {self.origin.unit} {self.lines[row]}"

    def refuse(self, rows: Mask, cause: str) -> NoReturn:
        """Stop at the first marked value."""
        row = int(rows.argmax())
        value = quoted(self.values[row].as_py())
        self.origin.refuse(f"{value} in column {quoted(self.name)} {cause}", int(self.lines[row]))

    def refuse_stray(self, strays: Mask, kind: str) -> NoReturn:
        """Stop at a value that is not of its column's kind."""
        line = self.lines[strays.argmax()]
        others = f" (nor are {strays.sum() - 1:,} more)" * bool(strays.sum() > 1)
        self.refuse(
            strays,
            f"is not a {kind}{others}, unlike the rest; pass --missing with that value, "
            f"--skip-line {line}, or --categorical or --ignore with the column",
        )

    def note(self, text: str) -> None:
        self.origin.note(f"column {quoted(self.name)}: {text}")


def marked(flags: Array) -> Mask:
    """Convert Arrow's booleans, with null as false."""
    flags = pc.and_kleene(flags, flags.is_valid()) if flags.null_count else flags
    return copy_into(np.empty(len(flags), np.bool_), flags.cast(pa.uint8()))


def copy_into(target: _Filled, numbers: Array) -> _Filled:
    """Copy numbers that have no null.

    Arrow's own conversions to and from Python import pandas, if it is installed, which takes as
    long as reading 100 MB. This and `among` spare a file of plain numbers that.
    """
    chunks = numbers.chunks if isinstance(numbers, pa.ChunkedArray) else [numbers]
    if len(target):
        np.concatenate([np.from_dlpack(c) for c in chunks if len(c)], out=target, casting="unsafe")
    return target


def matches(texts: Array, pattern: str) -> Mask:
    """Mark the texts that the pattern matches from end to end."""
    return marked(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def among(texts: Array, words: Sequence[str] | frozenset[str]) -> Mask:
    """Mark the texts that are one of the words."""
    encoded = [word.encode() for word in words]
    return marked(pc.is_in(texts, value_set=cut(b"".join(encoded), list(map(len, encoded)))))


def cut(content: Content, lengths: Sequence[int]) -> Array:
    """View bytes as texts of these lengths. Nothing is copied or checked."""
    ends = pa.py_buffer(np.cumsum([0, *lengths], dtype=np.int64))
    return pa.Array.from_buffers(TEXT, len(lengths), [None, ends, pa.py_buffer(content)])


def without(values: Array, rows: Mask) -> Array:
    """Make the marked values null."""
    return pc.if_else(pa.array(rows), None, values) if rows.any() else values


def distinct(values: Array) -> tuple[list[Any], Integers]:
    """Give the distinct values, and each row's index among them, with -1 for null."""
    encoded = values.dictionary_encode()
    return encoded.dictionary.to_pylist(), np.asarray(encoded.indices.fill_null(-1), dtype=np.int64)


def from_values(values: list[Any]) -> Array:
    """Build a column from Python's values. Where their types differ, all become text."""
    types = set(map(type, values)) - {type(None)}
    if types in ({str}, {bool}, {int}) or types <= {int, float}:
        try:
            return pa.array(values, TEXT if str in types else None)
        except (OverflowError, pa.ArrowInvalid):
            pass  # No number type holds every digit of some whole number, but text does.
    if types <= {bool, int, float}:
        values = [int(value) if isinstance(value, bool) else value for value in values]
    return pa.array([None if value is None else as_text(value) for value in values], TEXT)


def as_text(value: object) -> str:
    """Write a value as a CSV file would hold it."""
    if isinstance(value, float) and is_whole(value):
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def clean_name(name: str) -> str:
    """Drop the differences between names that nobody can see."""
    return unicodedata.normalize("NFC", name).strip().strip("\ufeff\u200b\0")


def find_name(wanted: str, names: Sequence[str], noun: str, origin: Provenance) -> str:
    """Find a name, in any letter case if that leaves one choice. Otherwise suggest the nearest."""
    wanted = clean_name(wanted)
    if wanted in names:
        return wanted
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    if len(alike) != 1:
        hint = f"; did you mean {' or '.join(map(quoted, alike))}?" if alike else ""
        hint = hint or suggestion(wanted, names) or f"; the {noun}s are {listed(names)}"
        origin.refuse(f"there is no {noun} {quoted(wanted)}{hint}")
    return alike[0]


def listed(names: Sequence[str]) -> str:
    """Show the first few names."""
    rest = len(names) - _NAMES_LISTED
    return ", ".join(map(quoted, names[:_NAMES_LISTED])) + (f" and {rest:,} more" * (rest > 0))
