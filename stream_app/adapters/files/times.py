"""Read text as times, in seconds since 1970. A time with no zone is taken as UTC."""

import math
import re
from contextlib import suppress
from datetime import datetime
from functools import cache

import numpy as np
import pyarrow as pa

from stream_app.adapters.files.raw import RawColumn, distinct, marked, matches
from stream_app.engine.columns import Floats, epoch_seconds, iso_seconds, seconds

_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?"
    r"|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d(?:\d\d)?"
    r"|[A-Za-z]{3,9} \d\d?,? \d{4}"
)
_TIME = rf"({_DAY}|\d{{8}}T)(?:(?:,? +|T)?(\d\d?:\d\d.*|\d{{4}}.*))?"
_ZONED = r".*:.*(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)"
_MONTH_NAMES = ("%d %b %Y", "%d %b %y", "%b %d %Y", "%d %B %Y", "%B %d %Y")
_NUMBERED = {
    "day-first": ("%d %m %Y", "%d %m %y"),
    "month-first": ("%m %d %Y", "%m %d %y"),
}


def read_times(column: RawColumn) -> Floats | None:
    """Read trimmed text as times. Give None if it is not mostly dates."""
    present = marked(column.values.is_valid())
    if matches(column.values, _TIME).sum() <= present.sum() / 2:
        return None
    for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            column.values[:100].cast(kind)
            return seconds(np.asarray(column.values.cast(kind)))

    texts, index = distinct(column.values)
    asked = column.origin.options.dates
    readings = {order: _read(texts, order)[index] for order in ([asked] if asked else _NUMBERED)}
    failures = {order: present & np.isnan(times) for order, times in readings.items()}
    best = min(readings, key=lambda order: failures[order].sum())
    if failures[best].any():
        agree = len({tuple(np.flatnonzero(rows)) for rows in failures.values()}) == 1
        column.refuse_stray(failures[best], "date" if agree and not asked else f"{best} date")
    if not asked and not any(rows.any() for rows in failures.values()):
        # Nobody writes the month first with points between.
        differ = readings["day-first"] != readings["month-first"]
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


def _read(texts: list[str], order: str) -> Floats:
    """Give each text's time, or NaN, and one more NaN for the index -1."""
    day_of = cache(lambda day: _day(day, order))
    clock_of = cache(_clock)
    parts = map(re.compile(_TIME).fullmatch, texts)
    times = [day_of(part[1]) + clock_of(part[2]) if part else math.nan for part in parts]
    return np.array([*times, math.nan])


def _day(text: str, order: str) -> float:
    spaced = re.sub(r"[-/., ]+", " ", text)
    forms: tuple[str, ...] = _MONTH_NAMES if re.search("[A-Za-z]", text) else _NUMBERED[order]
    for form in ("%Y %m %d", "%Y%m%dT") if text[:4].isdigit() else forms:
        with suppress(ValueError):
            return epoch_seconds(datetime.strptime(spaced, form))
    return math.nan


def _clock(text: str | None) -> float:
    """Give the seconds from midnight UTC."""
    if text is None:
        return 0.0
    text = re.sub(" ?(UTC|GMT)$", "Z", text.upper()).replace(" ", "").replace("\u202f", "")
    with suppress(ValueError):
        padded = "0" + text if text[1] == ":" else text
        return iso_seconds(f"1970-01-01T{padded}")
    for form in ("%I:%M%p", "%I:%M:%S%p"):
        with suppress(ValueError):
            return epoch_seconds(datetime.strptime(text, form).replace(year=1970))
    return math.nan
