"""How algorithm 2 reads text in a frame or an event: as the same text is read in a file.

Text is tidied as it enters a model, which loses nothing that anyone can see. What it spells is
judged only when its column is tested, so it can still be declared a category then.
"""

import math
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from stream_app.engine import spelling as ways
from stream_app.engine.columns import (
    Cell,
    Column,
    first_word,
    from_cells,
    missing,
    texts_of,
    to_cell,
    to_class,
)
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.families import FAMILIES
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.sparse import MixedColumns, Scattered, parts_of
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.spelling import spelled

_AS_LEVELS = "To test its values as levels, declare it categorical."
_READ_AS = {
    ways.FLAG: "1 and 0",
    ways.TIME: "times, in seconds since 1970",
    ways.DAY_FIRST: "dates with the day first",
    ways.MONTH_FIRST: "dates with the month first",
    ways.DURATION: "durations or times of day, in seconds",
    ways.CLOCK: "times of day, in seconds",
}
_RIVALS = {ways.DAY_FIRST: ways.MONTH_FIRST, "point": "comma"}
_CODE = re.compile(r"0\d\d+|\d{16,}")
# In 1973. Below it lie row numbers, 20240131 and the serial dates of spreadsheets.
EARLIEST_LIKELY_TIME = 1e8


class Guess(NamedTuple):
    """How a column with text was read, and the sentence that tells its user so."""

    spelling: str | None
    """None for a category."""
    note: str = ""


def guess(column: Column, reads_text: bool = True) -> Guess | None:
    """Find the one spelling that all of a column's texts have. With nothing to say, give None."""
    if not reads_text:
        return None if (word := first_word(column)) is None else _category(word)
    if not (texts := texts_of(column)):
        return None
    numbers = {cell for cell in column.tolist() if isinstance(cell, float)}
    meant = [text for text in texts if not ways.is_no_number(text)]
    if not meant:
        return Guess(ways.NUMBER) if numbers else _category(texts[0])
    example, stray = meant[0], (0, meant[0])
    for spelling in ways.spellings_to_try(example):
        unread = next((each for each in enumerate(meant) if _fails(each[1], spelling)), None)
        if unread is not None:
            stray = max(stray, unread)
        elif _suits(numbers, spelling, len(meant) < len(texts)):
            return _unless_in_doubt(meant, numbers, spelling)
    return _category(stray[1])


def tidied(column: Column) -> Column:
    """Drop what nobody can see: padding, the way an accent is composed, and the .0 of 7.0."""
    changes = {text: cell for text in texts_of(column) if (cell := _tidy(text)) != text}
    return from_cells([changes.get(cell, cell) for cell in column.tolist()]) if changes else column


def read_labels(y: Column, settings: SelectorSettings) -> Column:
    """Where the target is a number, "yes" is 1, and a time or a duration is its seconds."""
    if not (y.dtype.hasobject and settings.switches.reads_text):
        return y
    has_classes = FAMILIES[settings.family].most_classes
    labels = {text: _label(text, bool(has_classes)) for text in texts_of(y)}
    return from_cells([labels.get(cell, cell) for cell in y.tolist()])


def read_rows(rows: Rows, settings: SelectorSettings, untouched: Collection[str] = ()) -> Rows:
    """Give rows as a model takes them in. Doing so twice changes nothing more."""
    if not settings.switches.reads_text:
        return rows
    parts = parts_of(rows.features)
    changed = {
        name: tidy
        for name, part in parts.items()
        if (isinstance(part, Scattered) or part.dtype.hasobject)
        and name not in untouched
        and (tidy := _tidied_part(part)) is not part
    }
    if changed:
        rows = replace(rows, features=MixedColumns({**parts, **changed}))
    return replace(rows, y=read_labels(rows.y, settings)) if rows.y.dtype.hasobject else rows


def _category(word: str) -> Guess:
    return Guess(None, f"It was read as a category, because it holds the text {quoted(word)}.")


def _fails(text: str, spelling: str) -> bool:
    return math.isnan(spelled(text, spelling))


def _suits(numbers: set[float], spelling: str, has_blank_words: bool) -> bool:
    """Tell whether the cells that are numbers already can stand among text of this spelling."""
    if spelling == ways.FLAG:
        return numbers <= {0, 1} and not has_blank_words
    if spelling in (ways.TIME, ways.DAY_FIRST, ways.MONTH_FIRST):
        return all(abs(number) >= EARLIEST_LIKELY_TIME for number in numbers)
    if spelling[-1] in ways.UNITS:
        return not numbers
    # Beside decimal commas, 1.234 was a thousand and more, and has been misread.
    return spelling != "comma" or all(number.is_integer() for number in numbers)


def _unless_in_doubt(texts: list[str], numbers: set[float], spelling: str) -> Guess:
    if spelling == ways.NUMBER:
        code = next(filter(_CODE.fullmatch, texts), None)
        return Guess(spelling, f"{quoted(code)} was read as a number. {_AS_LEVELS}" if code else "")
    stem = spelling.rstrip(ways.UNITS)
    rival = spelling.replace(stem, _RIVALS[stem]) if stem in _RIVALS else None
    if rival and _suits(numbers, rival, False) and not any(_fails(t, rival) for t in texts):
        dotted = stem == ways.DAY_FIRST and "." in texts[0][:3]
        unsure = (text for text in texts if spelled(text, spelling) != spelled(text, rival))
        if not dotted and (text := next(unsure, None)):
            return Guess(
                None,
                f"It was read as a category, because {quoted(text)} can be read in two ways. "
                "Send numbers, or dates with the year first.",
            )
    what = _READ_AS.get(spelling, f"numbers with a decimal {stem}")
    return Guess(spelling, f"Text such as {quoted(texts[0])} was read as {what}. {_AS_LEVELS}")


@lru_cache(maxsize=4096)
def _tidy(text: str) -> Cell:
    plain = text.strip(ways.PADDING)
    plain = unicodedata.normalize("NFKC" if re.fullmatch(ways.WIDE_NUMBER, plain) else "NFC", plain)
    if whole := re.fullmatch(r"(-?\d+)\.0", plain, re.ASCII):
        plain = whole[1]
    with suppress(InputError):
        return to_cell(plain)
    return text


def _label(text: str, has_classes: bool) -> Cell:
    if not isinstance(cell := _tidy(text), str):
        return cell
    if has_classes:
        with suppress(InputError):
            return to_class(cell)
        return cell
    if ways.is_no_number(cell):
        return None
    numbers = ways.truth(cell), ways.unmistakable(cell)
    return next((number for number in numbers if number == number), cell)


def _tidied_part(part: Column | Scattered) -> Column | Scattered:
    if not isinstance(part, Scattered):
        return tidied(part)
    if (values := tidied(part.values)) is part.values:
        return part
    kept = ~missing(values)
    return Scattered(part.at[kept], values[kept], part.length)
