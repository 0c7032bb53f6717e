"""The one reader of values: what is missing, a number, a level, a label, an id or a time.

A column is a 1-D array: float64 with NaN for missing, or, once it holds text, objects that are
each a float, a str or None. Every cell is converted on its own, and nothing is lost: text becomes
a float only if that float prints as the same text. So the meaning of a column never depends on how
its rows were cut into blocks, and "007" and "7" can still be two levels of a category.

A vector, such as an embedding, is a 2-D array of floats, with a row for each row. It is stored as
the fields `name.0`, `name.1` and so on, and it is missing where any of those is.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import filterfalse
from types import NoneType
from typing import Any, TypeAlias, TypeVar
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from stream_app.engine import compiled
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.spelling import (
    LARGEST_VALUE,
    MISSING_WORDS,
    PADDING,
    TIME,
    epoch_seconds,
    iso_seconds,
    plain_number,
    spelled,
    unmistakable,
)

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Column: TypeAlias = NDArray[Any]
Cell: TypeAlias = float | str | None
_T = TypeVar("_T")

_INFINITE_WORDS = frozenset({"inf", "+inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity"})
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
# As seconds this is the year 5138, and as milliseconds 1973. Anything larger is in a finer unit.
_LARGEST_EPOCH_SECONDS = 1e11
_LARGEST_EXACT_INTEGER = 2**53
_LARGEST_SQUARE = LARGEST_VALUE**2
_FLOAT = np.dtype(np.float64)
_LISTS = (list, tuple, np.ndarray)
_SHORT_ROWS = 256


def to_column(values: Any, name: str) -> Column:
    """Convert a list, or a NumPy, pandas, polars or Arrow column. May share memory with it."""
    if type(values) is np.ndarray and values.ndim == 1 and is_plain(values):
        return values
    kinds = set(map(type, values)) if type(values) is list else {object}
    if kinds != {float} and kinds <= {float, int, NoneType}:
        with suppress(OverflowError):
            numbers = np.array(values, np.float64)
            if not np.count_nonzero(np.abs(numbers) >= _LARGEST_EXACT_INTEGER):
                return numbers
    array = np.array(values) if kinds == {float} else to_array(values, name)
    if array.dtype.kind in "mM":
        array = seconds(array)
    if array.dtype.kind in "bf" or (array.dtype.kind in "iu" and _is_exact(array)):
        numbers = array.astype(np.float64, copy=False)
        if not np.count_nonzero(np.abs(numbers) > LARGEST_VALUE):
            return numbers
    return from_cells(each(to_cell, array, name))


def to_values(values: Any, name: str) -> Column:
    """Convert a column, or a vector: a matrix, or a column of lists of equal length."""
    if not isinstance(values, list | tuple | range):
        values = np.asanyarray(values)
    if getattr(values, "ndim", 1) < 2:
        boxed = getattr(values, "dtype", object) == np.dtype(object) and getattr(values, "ndim", 1)
        first = next(filterfalse(_is_absent, values), None) if boxed else None
        if not isinstance(first, _LISTS):
            return to_column(values, name)
        values = _as_matrix(list(values), len(first), name)
    matrix = np.asanyarray(values)
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise InputError(f"{quoted(name)} is no vector: it has shape {matrix.shape}", "wrong_type")
    parts = [to_column(part, field) for field, part in spread(name, matrix).items()]
    if word := next(filter(None, map(first_word, parts)), None):
        raise InputError(f"the vector {quoted(name)} holds the text {quoted(word)}", "wrong_type")
    return np.array(list(map(as_numbers, parts))).T


def spread(name: str, values: Column) -> dict[str, Column]:
    """Give the fields that hold a column or a vector."""
    if values.ndim == 1:
        return {name: values}
    return {f"{name}.{index}": part for index, part in enumerate(values.T)}


def each(convert: Callable[[object], _T], values: Any, name: str) -> list[_T]:
    """Convert a column value by value. An error names the column and the row."""
    items = to_array(values, name).tolist()
    converted: list[_T] = []
    try:
        converted.extend(map(convert, items))
    except InputError as error:
        raise InputError(f"{quoted(name)} at index {len(converted)}: {error}", error.code) from None
    return converted


def is_plain(values: NDArray[Any]) -> bool:
    """Tell in one pass that all are float64, present and within range. It may wrongly say no."""
    if values.dtype is not _FLOAT:
        return False
    squares = compiled.kernel.squares(values) if compiled.AVAILABLE else None
    return (float(np.vdot(values, values)) if squares is None else squares) < _LARGEST_SQUARE


def are_plain(columns: list[Column]) -> bool:
    """Tell the same of several columns of one length. Short ones are quicker taken together."""
    if columns and len(columns[0]) <= _SHORT_ROWS:
        return is_plain(np.concatenate(columns))
    return all(map(is_plain, columns))


def to_array(values: Any, name: str) -> NDArray[Any]:
    """View any kind of column as a 1-D array, without turning its numbers into text."""
    if isinstance(values, list | tuple | range):
        return np.fromiter(values, dtype=object, count=len(values))
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    # NumPy would give a null in an Arrow dictionary the value of some level.
    if hasattr(kind := getattr(values, "type", None), "index_type"):
        values = values.cast(kind.value_type)  # type: ignore[union-attr]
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
    if isinstance(value, np.datetime64 | np.timedelta64):
        return to_cell(float(seconds(np.array([value]))[0]))
    if isinstance(value, int | np.integer | np.bool_):
        whole = int(value)
        if abs(whole) > LARGEST_VALUE:
            raise _out_of_range(math.inf)
        return float(whole) if abs(whole) <= _LARGEST_EXACT_INTEGER else str(whole)
    if is_null(value):
        return None
    if isinstance(value, date):
        return epoch_seconds(value)
    if isinstance(value, time):
        return iso_seconds(f"1970-01-01T{value.isoformat()}")
    if isinstance(value, timedelta):
        return value.total_seconds()
    if _is_pandas(value, "Period"):
        return epoch_seconds(value.start_time)  # type: ignore[attr-defined]
    if isinstance(value, UUID) or _is_pandas(value, "Interval"):
        return str(value)
    raise InputError(
        f"a {type(value).__name__} is neither a number nor text: {quoted(value)}", "wrong_type"
    )


def to_class(value: object) -> Cell:
    """Convert one value of the target: a number however it is written, or a class's name."""
    cell = to_cell(value)
    number = plain_number(cell) if isinstance(cell, str) else math.nan
    return cell if math.isnan(number) else number


def to_label(value: object) -> float:
    """Convert one value that must be a number."""
    if isinstance(cell := to_class(value), str):
        raise InputError(f"a label must be a number, not {quoted(cell)}", "wrong_type")
    return math.nan if cell is None else cell


def to_id(value: object) -> str | None:
    """Convert one id, so that 17 and "17" name the same row."""
    if isinstance(value, str):
        return str(value) or None
    if isinstance(value, int | np.integer | UUID) and not isinstance(value, bool):
        return str(value)
    if _is_absent(value):
        return None
    if isinstance(value, float) and is_whole(value):
        return str(int(value))
    if isinstance(value, date):
        return value.isoformat()
    raise InputError(f"an id must be text or a whole number, not {quoted(value)}", "wrong_type")


def to_time(value: object) -> float:
    """Convert an unmistakable date, or epoch seconds, milli-, micro- or nanoseconds."""
    if isinstance(value, date | np.datetime64) or _is_pandas(value, "Period"):
        return to_label(value)
    if isinstance(value, str) and _COMPACT_DATE.fullmatch(value):
        value = f"{value}T00"
    try:
        number = to_label(value)
    except InputError:
        return _text_time(value)
    while abs(number) >= _LARGEST_EPOCH_SECONDS:
        number /= 1000
    return number


def from_epoch(numbers: Floats) -> Floats:
    """Read numbers since 1970 as `to_time` does."""
    while (large := np.abs(numbers) >= _LARGEST_EPOCH_SECONDS).any():
        numbers = np.where(large, numbers / 1000, numbers)
    return numbers


def is_whole(number: float) -> bool:
    """Tell whether a float is a whole number that cannot have lost digits."""
    return number.is_integer() and abs(number) < _LARGEST_EXACT_INTEGER


def is_null(value: object) -> bool:
    """Tell whether a value is None or one of pandas' markers."""
    return value is None or _is_pandas(value, "NAType", "NaTType")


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


def blanks(length: int, like: Column) -> Column:
    """Give a column of missing values, in the form that another column has."""
    return np.full(length, None if like.dtype.hasobject else np.nan, like.dtype)


def missing(column: Column) -> Mask:
    """Mark the rows that have no value."""
    absent: Mask = column == np.array(None) if column.dtype == object else np.isnan(column)
    return absent if absent.ndim == 1 else np.logical_or.reduce(absent, axis=1)


def texts_of(column: Column) -> list[str]:
    """Give the distinct texts, in the order in which they come."""
    cells = dict.fromkeys(column.tolist()) if column.dtype == object else ()
    return [cell for cell in cells if isinstance(cell, str)]


def first_word(column: Column) -> str | None:
    """Find the first text that is not a plain number, if there is any."""
    if column.dtype != object:
        return None
    texts = (cell for cell in column.tolist() if isinstance(cell, str))
    return next((text for text in texts if math.isnan(plain_number(text))), None)


def is_numeric(column: Column) -> bool:
    """Tell whether every value is a number, or text that spells one."""
    return first_word(column) is None


def as_numbers(column: Column, spelling: str = "") -> Floats:
    """Read the column as numbers. Text that is no number counts as missing.

    With a `spelling`, text is read in that, or else in any that is unmistakable.
    """
    if column.dtype != object:
        return column
    numbers: dict[Cell, float] = {text: _read(text, spelling) for text in texts_of(column)}
    cells = column.tolist()
    return np.array(list(map(numbers.get, cells, cells)), dtype=np.float64)


def as_levels(column: Column) -> list[str | None]:
    """Read the column as a category, in which 7, 7.0 and "7" are one level."""
    return [
        _print_number(cell) if isinstance(cell, float) else cell
        for cell in as_cells(column).tolist()
    ]


def seconds(array: NDArray[Any]) -> Floats:
    """Give NumPy times as seconds since 1970, and durations as seconds."""
    spans = array - np.datetime64(0, "s") if array.dtype.kind == "M" else array
    return np.asarray(spans / np.timedelta64(1, "s"), dtype=np.float64)


def _is_pandas(value: object, *kinds: str) -> bool:
    """Tell one of pandas' scalars without importing pandas."""
    return type(value).__name__ in kinds


def _read(text: str, spelling: str) -> float:
    if not spelling:
        return plain_number(text)
    number = spelled(text, spelling)
    return number if number == number else unmistakable(text)


def _text_time(value: object) -> float:
    text = str(value).strip(PADDING)
    if text in MISSING_WORDS or text == "NaT":
        return math.nan
    for number in (spelled(text, TIME), iso_seconds(text)):
        if number == number:
            return number
    raise InputError(
        "a time must be ISO 8601, another date with the year first or the month's name, or a "
        f"number since 1970, not {quoted(value)}",
        "wrong_type",
    )


def _is_absent(cell: object) -> bool:
    return is_null(cell) or (isinstance(cell, float) and math.isnan(cell))


def _as_matrix(cells: list[Any], width: int, name: str) -> NDArray[Any]:
    matrix = np.full((len(cells), width), None)
    for index, cell in enumerate(cells):
        if isinstance(cell, _LISTS) and len(cell) == width:
            matrix[index] = to_array(cell, name)
        elif not _is_absent(cell):
            problem = f"a list of {width:,} numbers was expected, not {quoted(cell)}"
            raise InputError(f"{quoted(name)} at index {index}: {problem}", "wrong_type")
    return matrix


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
    number = plain_number(text)
    return number if number == number and _print_number(number) == text else text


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
