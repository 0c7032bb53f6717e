"""Find the table in a grid of cells: its header, and the rows that are data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import median_high

import numpy as np
import pyarrow.compute as pc

from stream_app.adapters.files import raw
from stream_app.engine.columns import Integers, Mask
from stream_app.engine.errors import quoted
from stream_app.engine.spelling import EXPONENT

HEAD_ROWS = 100
"""How many rows are looked at to find the delimiter and the header."""

_NUMBER = re.compile(rf"[+-]?[.,]?\d[\d.,]*{EXPONENT}")
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_SUMMARY_ROWS = 3


@dataclass(frozen=True)
class Line:
    """One row of cells, and the line on which it starts."""

    number: int
    cells: list[str]

    @cached_property
    def filled(self) -> list[str]:
        return list(filter(None, map(str.strip, self.cells)))

    @cached_property
    def numbers(self) -> list[str]:
        return [cell for cell in self.filled if _NUMBER.fullmatch(cell)]


def find_header(head: Sequence[Line], origin: raw.Provenance) -> Line:
    """Pick the header among the first rows. With --header-line 0, it is an empty line 0."""
    rows = [row for row in head if row.filled and row.number not in origin.options.skip_line]
    chosen = origin.options.header_line
    if not rows:
        origin.refuse("it is empty")
    if chosen == 0:
        return Line(0, [""] * len(rows[0].cells))
    if chosen is not None:
        for row in rows:
            if row.number == chosen:
                return row
        origin.refuse("--header-line points at no row of names", chosen)
    typical = median_high(len(row.filled) for row in rows)
    header = next(
        (row for row, below in pairwise(rows) if not _is_title(row, below, typical)), rows[-1]
    )
    if len(header.numbers) > len(header.filled) / 2 and not _counts_up(header.numbers):
        origin.refuse(
            f"the header holds numbers, such as {quoted(header.numbers[0])}; pass --header-line 0 "
            f"if there is no header, or --header-line {header.number} if these are the names",
            header.number,
        )
    if header is not rows[0]:
        origin.note(
            f"{origin.unit} {header.number} was taken as the header, and what is above it was "
            "left out; see --header-line"
        )
    return Line(header.number, [header.cells[0].removeprefix("# "), *header.cells[1:]])


def _is_title(row: Line, below: Line, typical: int) -> bool:
    if re.match("#.", row.cells[0]) and (not below.numbers or re.match("#.", below.cells[0])):
        return True
    # pandas leaves the name of its index empty.
    named = len(row.filled) + (not row.cells[0].strip())
    return named <= typical / 2 or (named < len(below.filled) and not below.numbers)


def _counts_up(numbers: list[str]) -> bool:
    """Tell whether these are pandas' default names, or years."""
    digits = all(number.isdecimal() and len(number) < 10 for number in numbers)
    counts = digits and all(int(b) - int(a) == 1 for a, b in pairwise(numbers))
    return counts and len(numbers) > 2


def to_table(
    header: Line, columns: list[raw.Array], lines: Integers, origin: raw.Provenance
) -> raw.RawTable:
    """Name the columns below a header, and leave out the rows that are not data."""
    names = [raw.clean_name(cell) for cell in header.cells]
    names += [""] * (len(columns) - len(names))
    blank = _rows_equal_to([""] * len(columns), columns)
    keep = ~blank & ~np.isin(lines, origin.options.skip_line)
    repeats = keep & _rows_equal_to(names, columns)
    if repeats.any():
        origin.note(f"the header comes again on {origin.unit} {lines[repeats][0]}; left out")
        keep &= ~repeats
    for row in np.flatnonzero(keep)[: -_SUMMARY_ROWS - 1 : -1]:
        label = _summary_label(columns, int(row))
        if label is None:
            break
        origin.note(f"{origin.unit} {lines[row]} is a summary ({quoted(label)}); left out")
        keep[row] = False
    named: dict[str, raw.Array] = {}
    for number, (name, column) in enumerate(zip(names, columns, strict=True), start=1):
        if name or not _rows_equal_to([""], [column]).all():
            name = name or f"column{number}"
            if name in named:
                origin.refuse(f"two columns are named {quoted(name)}; rename one", header.number)
            named[name] = column if keep.all() else column.filter(keep)
    has_index = not names[0] and len(names) > 1 and all(names[1:2]) and "column1" not in names
    return raw.RawTable(named, lines[keep], index="column1" if has_index else None)


def _rows_equal_to(cells: list[str], columns: list[raw.Array]) -> Mask:
    equal = np.ones(len(columns[0]), dtype=np.bool_)
    for cell, column in zip(cells, columns, strict=True):
        if column.type == raw.TEXT:
            texts = column.fill_null("") if column.null_count else column
            equal &= raw.among(pc.utf8_trim(texts, " \t\xa0\ufeff\x1a"), [cell])
        else:
            equal &= raw.marked(column.is_null()) & (not cell)
        if not equal.any():
            break
    return equal


def _summary_label(columns: list[raw.Array], row: int) -> str | None:
    """Find a word like "Total" that starts the row and is no ordinary value of its column."""
    for column in columns:
        cell = column[row].as_py()
        if cell not in (None, ""):
            is_label = isinstance(cell, str) and _SUMMARY.fullmatch(cell.strip())
            return cell.strip() if is_label and raw.among(column, [cell]).sum() == 1 else None
    return None
