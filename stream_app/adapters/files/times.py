"""Read a column of text as times or as durations, in seconds."""

import math
from contextlib import suppress

import numpy as np
import pyarrow as pa

from stream_app.adapters.files.raw import RawColumn, distinct, marked, matches
from stream_app.engine.columns import Floats, seconds
from stream_app.engine.spelling import (
    CLOCK,
    DATE_FORM,
    DAY_FIRST,
    DURATION,
    MONTH_FIRST,
    TIME,
    spelled,
)

_ZONED = r".*:.*(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)"
_SAMPLE = 100


def read_times(column: RawColumn) -> Floats | None:
    """Read trimmed text as times. Give None if it is not mostly dates, or all months or weeks."""
    present = marked(column.values.is_valid())
    if matches(column.values, DATE_FORM).sum() <= present.sum() / 2:
        return _all_in(column, TIME)
    for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            column.values[:_SAMPLE].cast(kind)
            return seconds(np.asarray(column.values.cast(kind)))

    texts, index = distinct(column.values)
    asked = column.origin.options.dates
    orders = [asked] if asked else [DAY_FIRST, MONTH_FIRST]
    readings = {order: _read(texts, order)[index] for order in orders}
    failures = {order: present & np.isnan(times) for order, times in readings.items()}
    best = min(readings, key=lambda order: failures[order].sum())
    if failures[best].any():
        # 18.00.00 has the form of a date, and is a time of day.
        clocks = present & ~np.isnan(_read(texts, CLOCK)[index])
        if clocks.sum() > (present & ~failures[best]).sum():
            if (present & ~clocks).any():
                column.refuse_stray(present & ~clocks, "time of day")
            return None
        agree = len({tuple(np.flatnonzero(rows)) for rows in failures.values()}) == 1
        column.refuse_stray(failures[best], "date" if agree and not asked else f"{best} date")
    if not asked and not any(rows.any() for rows in failures.values()):
        # Nobody writes the month first with points between.
        differ = readings[DAY_FIRST] != readings[MONTH_FIRST]
        differ &= present & ~matches(column.values, r"\d+\..*")
        if differ.any():
            column.refuse(
                differ, "could be two dates; pass --dates day-first or --dates month-first"
            )
    zoned = matches(column.values, _ZONED)
    if zoned.any() and (present & ~zoned).any():
        column.note(
            f"times with no zone, such as {column.describe(present & ~zoned)}, count as UTC"
        )
    return readings[best]


def read_durations(column: RawColumn) -> Floats | None:
    """Read trimmed text as durations or times of day, if all of it is."""
    found = _all_in(column, DURATION)
    return _all_in(column, CLOCK) if found is None else found


def _all_in(column: RawColumn, spelling: str) -> Floats | None:
    first = column.values.drop_null()[:_SAMPLE].to_pylist()
    if np.isnan(_read(first, spelling)[:-1]).mean() > 0.5:
        return None
    texts, index = distinct(column.values)
    numbers = _read(texts, spelling)
    # Seasons such as 2011-12 look like months, so a stray is no error here.
    if (strays := np.isnan(numbers)[index] & (index >= 0)).any():
        what = "month" if spelling == TIME else "duration or time of day"
        column.note(f"{column.describe(strays)} is no {what}, so it is a category; see --missing")
        return None
    return numbers[index]


def _read(texts: list[str], spelling: str) -> Floats:
    """Give each text's number, or NaN, and one more NaN for the index -1."""
    return np.array([*(spelled(text, spelling) for text in texts), math.nan])
