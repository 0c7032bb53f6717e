"""Read text as numbers, however its writer marks decimals, thousands and signs."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_app.adapters.files.raw import (
    Array,
    RawColumn,
    among,
    copy_into,
    marked,
    matches,
    without,
)
from stream_app.engine.columns import Floats, Mask
from stream_app.engine.spelling import (
    EXPONENT,
    GROUPING,
    LOCAL_FORMS,
    MISSING_WORDS,
    NO_NUMBER_WORDS,
    SHEET_ERROR,
    SPACES,
    UNITS,
)

_INFINITE = r"(?i)[+-]?(inf|infinity|∞)"
_COMMA_NOTE = "numbers were read with a decimal comma; see --decimal"
_SAMPLE, _PART = 1000, 50_000
# A column with this many different numbers and this few different words is no category.
_MANY_NUMBERS, _FEW_WORDS = 20, 3


def decimal_marks(columns: Iterable[Array]) -> set[str]:
    """Find the decimal marks that the first rows of these columns of text prove to be in use."""
    marks = set()
    for column in columns:
        sample = pc.utf8_trim_whitespace(column[:_SAMPLE])
        point, comma = (matches(sample, form) for form in LOCAL_FORMS.values())
        if (point | comma).mean() > 0.5 * marked(pc.not_equal(sample, "")).mean():
            marks |= {"point"} if (point & ~comma).any() else set()
            marks |= {"comma"} if (comma & ~point).any() else set()
    return marks


def read_plain(column: RawColumn) -> Floats | None:
    """Read numbers quickly, if they are written as programs write them and leave no doubt."""
    options = column.origin.options
    asked = options.decimal
    # What --missing names must be gone before the rest is judged, which takes a cleaned column.
    absent = frozenset() if options.missing else MISSING_WORDS
    numbers = None if asked == "comma" else _cast(column.values, absent)
    if numbers is None:
        return _read_commas(column) if absent and asked != "point" else None
    if asked or _no_grouping_gives(numbers[:_SAMPLE]) or not _has_points(column.values):
        return numbers
    sure = not _holds(column.values, r"\.\d\d\d$") or _holds(column.values, r"\.\d?\d?$|^0\.")
    return numbers if sure else None


def read_numbers(
    column: RawColumn, marks_in_file: Callable[[], set[str]], points_may_group: bool
) -> Floats | None:
    """Read trimmed text as numbers. Give None if it is not mostly numbers."""
    if (plain := read_plain(column)) is not None:
        return plain
    if _is_words(column.values):
        return None

    errors = matches(column.values, SHEET_ERROR)
    texts = without(column.values, errors | among(pc.utf8_lower(column.values), NO_NUMBER_WORDS))
    texts, unit = _without_unit(texts)
    texts = _with_leading_minus(texts)
    present = marked(texts.is_valid())
    fits = {mark: matches(texts, form) for mark, form in LOCAL_FORMS.items()}
    numeric = fits["point"] | fits["comma"]
    infinite = matches(texts, _INFINITE)
    words = present & ~numeric & ~infinite
    if not _mostly_numbers(texts, numeric, words):
        return None
    if words.any():
        column.refuse_stray(words, f"number in {unit}" if unit else "number")

    mark = column.origin.options.decimal or _mark_in_column(column, fits)
    if mark is None:
        unsure = matches(texts, ".*[.,].*")
        marks = marks_in_file() if unsure.any() else {"point"}
        if len(marks) != 1 and (points_may_group or _holds(texts, ",")):
            column.refuse(
                unsure, "may hold decimals or thousands; pass --decimal point or --decimal comma"
            )
        mark = "comma" if marks == {"comma"} else "point"
    if (numeric & ~fits[mark]).any():
        column.refuse(numeric & ~fits[mark], f"does not fit --decimal {mark}")
    if errors.any():
        column.note(f"spreadsheet errors, such as {column.describe(errors)}, count as missing")
    if mark == "comma" and _holds(texts, "[.,]"):
        column.origin.note(_COMMA_NOTE)
    texts = pc.replace_substring_regex(texts, GROUPING[mark], "")
    texts = pc.replace_substring(pc.replace_substring(texts, ",", "."), "∞", "inf")
    numbers = np.asarray(texts.cast(pa.float64()))
    return numbers / 100 if unit == "%" else numbers


def _read_commas(column: RawColumn) -> Floats | None:
    """Read numbers that are plain but for a decimal comma, if the first rows prove it one."""
    sample = column.values[:_SAMPLE]
    if not _holds(sample, r",(\d\d?|\d{4,})$|^-?0,") or _has_points(column.values):
        return None
    numbers = _cast(pc.replace_substring(column.values, ",", "."), MISSING_WORDS)
    if numbers is not None:
        column.origin.note(_COMMA_NOTE)
    return numbers


def _has_points(texts: Array) -> bool:
    return bool(pc.any(pc.match_substring(texts, ".")).as_py())


def _cast(texts: Array, absent: frozenset[str]) -> Floats | None:
    """Give the numbers, or None if a text is neither one nor `absent`. Threads share many rows."""
    numbers = np.empty(len(texts))

    def fill(rows: slice) -> None:
        some = texts[rows]
        try:
            cast = some.cast(pa.float64())
        except pa.ArrowInvalid:
            if not (gaps := among(some, absent)).any():
                raise
            cast = without(some, gaps).cast(pa.float64())
        copy_into(numbers[rows], cast.fill_null(np.nan) if cast.null_count else cast)

    try:
        # A failing cast reads to the end, so the first rows are tried first.
        fill(slice(_SAMPLE))
        parts = [slice(row, row + _PART) for row in range(_SAMPLE, len(texts), _PART)]
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            list((threads.map if len(parts) > 1 else map)(fill, parts))
    except pa.ArrowInvalid:
        return None
    return numbers


def _no_grouping_gives(numbers: Floats) -> bool:
    """Tell whether some fraction, unlike 1.234, cannot be a whole number with a thousands point."""
    size = np.abs(numbers[np.abs(numbers) < 2**53])
    return bool(((size % 1 > 0) & ((size < 1) | (size > 1000) | (size.round(3) != size))).any())


def _holds(texts: Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _is_words(texts: Array) -> bool:
    """Spare most columns of words the search for numbers."""
    return not _holds(texts.unique(), rf"^[^\pL]*\d[^\pL]*{EXPONENT}$")


def _mostly_numbers(texts: Array, numeric: Mask, words: Mask) -> bool:
    if numeric.sum() > words.sum():
        return True
    many = len(texts.filter(numeric).unique()) >= _MANY_NUMBERS
    return many and len(texts.filter(words).unique()) <= _FEW_WORDS


def _without_unit(texts: Array) -> tuple[Array, str | None]:
    """Drop a currency or per cent sign that most values have."""
    for unit in UNITS if _holds(texts[:_SAMPLE], f"[{UNITS}]") else "":
        has_unit = pc.match_substring(texts, unit)
        if marked(has_unit).sum() > (len(texts) - texts.null_count) / 2:
            sign = f"[{SPACES}]?[{unit}][{SPACES}]?"
            bare = pc.replace_substring_regex(texts, sign, "", max_replacements=1)
            # A value without the sign is on an unknown scale, so it must not pass as a number.
            return pc.if_else(has_unit, bare, pc.utf8_replace_slice(texts, 0, 0, "?")), unit
    return texts, None


def _with_leading_minus(texts: Array) -> Array:
    """Rewrite the typographic minus, (12) and 12-."""
    if not _holds(texts, r"−|\)$|-$"):
        return texts
    texts = pc.replace_substring(texts, "−", "-")
    return pc.replace_substring_regex(texts, r"^\((.+)\)$|^(.+)-$", r"-\1\2")


def _mark_in_column(column: RawColumn, fits: dict[str, Mask]) -> str | None:
    points, commas = fits["point"] & ~fits["comma"], fits["comma"] & ~fits["point"]
    if points.any() and commas.any():
        column.refuse(
            commas, f"has a decimal comma, but {column.describe(points)} has a point; mend one"
        )
    return "point" if points.any() else "comma" if commas.any() else None
