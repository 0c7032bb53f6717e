"""What a text can mean as a number: the one grammar for files, frames, events and topics.

A *spelling* is a way to write numbers. "31/01/2024" has one, `day-first`, and "01/02/2024" has two,
so only a whole column can tell which is meant. Times are seconds since 1970, in UTC unless they
name a zone. Durations are seconds, and so are times of day, which count from midnight.
"""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

import msgspec

NUMBER, FLAG, TIME, DURATION, CLOCK = "number", "flag", "time", "duration", "clock"
DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
UNMISTAKABLE = (NUMBER, FLAG, TIME, DURATION)
"""A text that has one of these means the same in any column."""

PADDING = " \t\r\n\0\xa0\u3000\u200b\ufeff"
# "None" is left out on purpose: it is a real level in too many categories.
MISSING_WORDS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "null", "NULL"}
)
# Among numbers these mean "no value", in any case. Among words they may be real levels, so only a
# reader that sees a whole column can use them.
NO_NUMBER_WORDS = ("none", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "<na>", "\\n", ".")
SHEET_ERROR = r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
TRUE_WORDS, FALSE_WORDS = ("true", "t", "yes", "y"), ("false", "f", "no", "n")
# Sums of squares of anything larger overflow.
LARGEST_VALUE = 1e150

EXPONENT = r"([eE][+-]?\d+)?"
SPACES = " \xa0\u202f\u2009'’"
WIDE_NUMBER = "[-－]?[０-９]+([.．][０-９]+)?"
"""As East Asian keyboards type one."""
UNITS = "$€£¥₹%"
LOCAL_FORMS = {
    # The middle groups may have two digits, as in India.
    "point": rf"[+-]?((\d+|[1-9]\d?\d?(,\d\d)*([,{SPACES}]\d\d\d)+)(\.\d*)?|\.\d+){EXPONENT}",
    "comma": rf"[+-]?((\d+|[1-9]\d?\d?([.{SPACES}]\d\d\d)+)(,\d*)?|,\d+){EXPONENT}",
}
"""By their decimal mark. With a unit, the spelling's name ends in it, as `point$` does."""
GROUPING = {"point": f"[,{SPACES}]", "comma": f"[.{SPACES}]"}

_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?"
    r"|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d(?:\d\d)?"
    r"|[A-Za-z]{3,9} \d\d?,? \d{4}"
)
DATE_FORM = rf"({_DAY}|\d{{8}}T)(?:(?:,? +|T)?(\d\d?:\d\d.*|\d{{4}}.*|\d\d?\.\d\d\.\d\d.*))?"

_PLAIN = re.compile(rf"\s*[+-]?(\d+\.?\d*|\.\d+){EXPONENT}\s*", re.ASCII)
_DATE = re.compile(DATE_FORM, re.ASCII)
_YEAR = r"(?:19|20|21)\d\d"
_PERIOD = re.compile(
    rf"{_YEAR}[-/]\d\d|\d\d/{_YEAR}|[A-Za-z]{{3,9}}[- ]{_YEAR}|{_YEAR}-W\d\d"
    rf"|({_YEAR})[- ]?Q([1-4])",
    re.ASCII,
)
_NAMED_FORMS = ("%d %b %Y", "%d %b %y", "%b %d %Y", "%d %B %Y", "%B %d %Y")
_NUMBERED_FORMS = {DAY_FIRST: ("%d %m %Y", "%d %m %y"), MONTH_FIRST: ("%m %d %Y", "%m %d %y")}
_DOTTED_CLOCK = re.compile(r"(\d\d)\.(\d\d)\.(\d\d)", re.ASCII)
# As pandas, Python, PostgreSQL and spreadsheets print one.
_SPAN = re.compile(
    r"(?:(-?\d+) days?,? )?([+-]?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", re.ASCII
)
_SECONDS_IN = {
    **dict.fromkeys(("w", "week", "weeks"), 604_800.0),
    **dict.fromkeys(("d", "day", "days"), 86_400.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3_600.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    "ms": 1e-3,
}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?) ?([a-z]+),? ?", re.ASCII)
_LONGEST = 64


def plain_number(text: str) -> float:
    """Read a number as programs write it. Any other text gives NaN."""
    number = float(text) if len(text) <= 400 and _PLAIN.fullmatch(text) else math.nan
    return number if abs(number) <= LARGEST_VALUE else math.nan


def spelled(text: str, spelling: str) -> float:
    """Read a text in one spelling, or give NaN."""
    if spelling == NUMBER:
        return plain_number(text)
    if len(text) > _LONGEST:
        return math.nan
    if spelling in (TIME, DAY_FIRST, MONTH_FIRST):
        return _moment(text, spelling)
    if spelling == FLAG:
        return {"true": 1.0, "false": 0.0}.get(text.lower(), math.nan)
    if spelling == DURATION:
        return _duration(text)
    return _clock(text) if spelling == CLOCK else _local_number(text, spelling)


def spellings_to_try(text: str) -> list[str]:
    """List those that a column may have if this is one of its texts, the likeliest first."""
    unit = next((each for each in UNITS if each in text), "")
    return [*UNMISTAKABLE, DAY_FIRST, MONTH_FIRST, CLOCK, *(mark + unit for mark in LOCAL_FORMS)]


def unmistakable(text: str) -> float:
    """Read a text that needs no column to be understood, or give NaN."""
    numbers = (spelled(text, spelling) for spelling in UNMISTAKABLE)
    return next((number for number in numbers if number == number), math.nan)


def is_no_number(text: str) -> bool:
    """Tell whether a text means "no value" where it stands among numbers."""
    text = text.strip(PADDING)
    return not text or text.lower() in NO_NUMBER_WORDS or bool(re.fullmatch(SHEET_ERROR, text))


def span_seconds(text: str) -> float:
    """Read what can only be a span of time, so that 5m is minutes and 300 seconds. Or give NaN."""
    text = re.sub(r"(?<=\d)[wdms]$", r"\g<0> 0ms", text.strip())
    number = plain_number(text)
    return number if number == number else spelled(text, DURATION)


def truth(text: str) -> float:
    """Read a label such as "yes" or "False" as 1 or 0, or give NaN."""
    word = text.lower()
    return 1.0 if word in TRUE_WORDS else 0.0 if word in FALSE_WORDS else math.nan


def epoch_seconds(moment: date) -> float:
    """Give a date or time as seconds since 1970. One with no zone is taken as UTC."""
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def iso_seconds(text: str) -> float:
    """Read ISO 8601 as seconds since 1970, or give NaN."""
    try:
        return epoch_seconds(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        return math.nan


def _moment(text: str, order: str) -> float:
    if parts := _DATE.fullmatch(text):
        if text[4] == "-" and text[10:11] in "T " and not math.isnan(quick := iso_seconds(text)):
            return quick if "." not in text[10:16] else _day(parts[1], order) + _clock(parts[2])
        return _day(parts[1], order) + (_clock(parts[2]) if parts[2] else 0.0)
    if not (parts := _PERIOD.fullmatch(text)):
        return math.nan
    if parts[1]:
        return epoch_seconds(date(int(parts[1]), 3 * int(parts[2]) - 2, 1))
    return iso_seconds(text) if "-W" in text else _first(text, "%Y %m", "%m %Y", "%b %Y", "%B %Y")


@lru_cache(maxsize=8192)
def _day(text: str, order: str) -> float:
    if text[:4].isdigit():
        return _first(text, "%Y %m %d", "%Y%m%dT")
    if re.search("[A-Za-z]", text):
        return _first(text, *_NAMED_FORMS)
    if "." in text and len(text.rpartition(".")[2]) == 4 and order == TIME:
        order = DAY_FIRST  # Nobody writes the month first with points between.
    return _first(text, *_NUMBERED_FORMS.get(order, ()))


def _first(text: str, *forms: str) -> float:
    spaced = re.sub(r"[-/., ]+", " ", text)
    for form in forms:
        with suppress(ValueError):
            return epoch_seconds(datetime.strptime(spaced, form))
    return math.nan


@lru_cache(maxsize=8192)
def _clock(text: str) -> float:
    """Give the seconds from midnight UTC."""
    text = re.sub(" ?(UTC|GMT)$", "Z", text.upper()).replace(" ", "").replace("\u202f", "")
    if dotted := _DOTTED_CLOCK.match(text):
        text = ":".join(dotted.groups()) + text[dotted.end() :]
    if not re.match(r"\d\d?:\d\d|\d{4}", text):
        return math.nan
    if text.endswith(("AM", "PM")):
        return _first(text, "%I:%M%p", "%I:%M:%S%p") - epoch_seconds(date(1900, 1, 1))
    return iso_seconds(f"1970-01-01T{'0' * (text[1] == ':')}{text}")


def _duration(text: str) -> float:
    if span := _SPAN.fullmatch(text):
        days, sign, hours, minutes, seconds = span.groups()
        clock = 3600 * int(hours) + 60 * int(minutes) + float(seconds or 0)
        return 86_400 * int(days or 0) + (-clock if sign == "-" else clock)
    if ":" in text:
        return _clock(text)
    size, sign = text.removeprefix("-"), -1 if text.startswith("-") else 1
    if size.startswith("P"):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(text, timedelta).total_seconds()
    amounts = _AMOUNT.findall(size)
    # Alone, 5m may as well be metres, 3d a film and 1990s a decade.
    if not amounts or _AMOUNT.sub("", size) or re.fullmatch(r"[\d. ]+[wdms]", size):
        return math.nan
    return sign * sum(float(amount) * _SECONDS_IN.get(unit, math.nan) for amount, unit in amounts)


def _local_number(text: str, spelling: str) -> float:
    mark, unit = spelling.rstrip(UNITS), spelling.lstrip("abcdefghijklmnopqrstuvwxyz")
    if unit:
        if unit not in text:
            return math.nan  # It is on an unknown scale.
        text = re.sub(f"[{SPACES}]?[{unit}][{SPACES}]?", "", text, count=1)
    text = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", text.replace("−", "-"))
    if not re.fullmatch(LOCAL_FORMS[mark], text, re.ASCII):
        return math.nan
    number = plain_number(re.sub(GROUPING[mark], "", text).replace(",", "."))
    return number / 100 if unit == "%" else number
