"""One field's values, and how they are read as numbers or as levels.

A column is a 1-D array: float64 with NaN for missing, or, once it holds text, objects that are
each a float, a str or None. Every cell is converted on its own, and nothing is lost: text becomes
a float only if that float prints as the same text. So the meaning of a column never depends on how
its rows were cut into blocks, and "007" and "7" can still be two levels of a category.
"""

import math
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stream_app.engine import compiled
from stream_app.engine.errors import InputError, quoted

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Column: TypeAlias = NDArray[Any]
Cell: TypeAlias = float | str | None

# "None" is left out on purpose: it is a real level in too many categories.
MISSING_WORDS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "null", "NULL"}
)
# Sums of squares of anything larger overflow.
LARGEST_VALUE = 1e150

_INFINITE_WORDS = frozenset({"inf", "+inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity"})
_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*", re.ASCII)
_LARGEST_EXACT_INTEGER = 2**53
_LARGEST_SQUARE = LARGEST_VALUE**2
_FLOAT = np.dtype(np.float64)


def to_column(values: Any, name: str) -> Column:
    """Convert a list, or a NumPy, pandas, polars or Arrow column. May share memory with it."""
    if type(values) is np.ndarray and values.ndim == 1 and is_plain(values):
        return values
    plain = type(values) is list and set(map(type, values)) == {float}
    array = np.array(values) if plain else to_array(values, name)
    if array.dtype.kind in "mM":
        array = seconds(array)
    if array.dtype.kind in "bf" or (array.dtype.kind in "iu" and _is_exact(array)):
        numbers = array.astype(np.float64, copy=False)
        too_large = np.abs(numbers) > LARGEST_VALUE
        if np.count_nonzero(too_large):
            row = int(too_large.argmax())
            raise located(_out_of_range(float(numbers[row])), name, row)
        return numbers
    cells: list[Cell] = []
    try:
        cells.extend(map(to_cell, array.tolist()))
    except InputError as error:
        raise located(error, name, len(cells)) from None
    return from_cells(cells)


def is_plain(values: NDArray[Any]) -> bool:
    """Tell in one pass that all are float64, present and within range. It may wrongly say no."""
    if values.dtype is not _FLOAT:
        return False
    squares = compiled.kernel.squares(values) if compiled.AVAILABLE else None
    return (float(np.vdot(values, values)) if squares is None else squares) < _LARGEST_SQUARE


def to_array(values: Any, name: str) -> NDArray[Any]:
    """View any kind of column as a 1-D array, without turning its numbers into text."""
    if isinstance(values, list | tuple | range):
        return np.fromiter(values, dtype=object, count=len(values))
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    array = np.asarray(values)
    if array.ndim != 1:
        raise InputError(
            f"{quoted(name)} must have one value a row, but has shape {array.shape}", "wrong_type"
        )
    return array


def to_cell(value: object) -> Cell:
    """Convert one value: None if it is missing, else a float or text."""
    if isinstance(value, float | np.floating | Decimal):
        number = float(value)
        if abs(number) > LARGEST_VALUE:
            raise _out_of_range(number)
        return number if number == number else None
    if isinstance(value, str):
        return _text_cell(str(value))
    if isinstance(value, int | np.integer | np.bool_):
        whole = int(value)
        if abs(whole) > LARGEST_VALUE:
            raise _out_of_range(math.inf)
        return float(whole) if abs(whole) <= _LARGEST_EXACT_INTEGER else str(whole)
    if is_null(value):
        return None
    if isinstance(value, date):
        return epoch_seconds(value)
    raise InputError(
        f"a {type(value).__name__} is neither a number nor text: {quoted(value)}", "wrong_type"
    )


def is_null(value: object) -> bool:
    """Tell whether a value is None or one of pandas' markers, without importing pandas."""
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def from_cells(cells: list[Cell]) -> Column:
    """Build a column from cells that `to_cell` gave."""
    return np.array(cells, dtype=object if str in set(map(type, cells)) else np.float64)


def as_cells(column: Column) -> Column:
    """Give the column in its object form."""
    if column.dtype == object:
        return column
    cells = column.astype(object)
    cells[np.isnan(column)] = None
    return cells


def missing(column: Column) -> Mask:
    """Mark the rows that have no value."""
    absent: Mask = column == np.array(None) if column.dtype == object else np.isnan(column)
    return absent


def first_word(column: Column) -> str | None:
    """Find the first text that is not a number, if there is any."""
    if column.dtype != object:
        return None
    texts = (cell for cell in column.tolist() if isinstance(cell, str))
    return next((text for text in texts if math.isnan(_parse_number(text))), None)


def is_numeric(column: Column) -> bool:
    """Tell whether every value is a number, or text that spells one."""
    return first_word(column) is None


def as_numbers(column: Column) -> Floats:
    """Read the column as numbers. Text that is no number counts as missing."""
    if column.dtype != object:
        return column
    cells = [_parse_number(cell) if isinstance(cell, str) else cell for cell in column.tolist()]
    return np.array(cells, dtype=np.float64)


def as_levels(column: Column) -> list[str | None]:
    """Read the column as a category, in which 7, 7.0 and "7" are one level."""
    return [
        _print_number(cell) if isinstance(cell, float) else cell
        for cell in as_cells(column).tolist()
    ]


def epoch_seconds(moment: date) -> float:
    """Give a date or time as seconds since 1970. One with no zone is taken as UTC."""
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def seconds(array: NDArray[Any]) -> Floats:
    """Give NumPy times as seconds since 1970, and durations as seconds."""
    spans = array - np.datetime64(0, "s") if array.dtype.kind == "M" else array
    return np.asarray(spans / np.timedelta64(1, "s"), dtype=np.float64)


def located(error: InputError, name: str, row: int) -> InputError:
    """Add the column and the row to an error about one value."""
    return InputError(f"{quoted(name)} at index {row}: {error}", error.code)


@lru_cache(maxsize=4096)
def _text_cell(text: str) -> Cell:
    if text in MISSING_WORDS:
        return None
    if text in _INFINITE_WORDS:
        raise _out_of_range(math.inf)
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(f"{quoted(text)} is not valid Unicode", "wrong_type") from None
    number = _parse_number(text)
    return number if number == number and _print_number(number) == text else text


def _parse_number(text: str) -> float:
    number = float(text) if len(text) <= 400 and _NUMBER.fullmatch(text) else math.nan
    return number if abs(number) <= LARGEST_VALUE else math.nan


def _print_number(number: float) -> str:
    exact = number.is_integer() and abs(number) <= _LARGEST_EXACT_INTEGER
    return str(int(number)) if exact else repr(number)


def _is_exact(integers: NDArray[Any]) -> bool:
    return not integers.size or (
        int(integers.min()) >= -_LARGEST_EXACT_INTEGER
        and int(integers.max()) <= _LARGEST_EXACT_INTEGER
    )


def _out_of_range(number: float) -> InputError:
    what = "the value is infinite" if math.isinf(number) else f"{number:g} is too large"
    return InputError(f"{what}; values must lie within ±{LARGEST_VALUE:g}", "not_finite")
