"""What a table offers to build on: numbers, dates, likely keys, and spans that suit its pace.

Only `is_part_of_target` reads the target, and only for a field that is in the fit already.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from stream_app.engine.columns import Column, Floats, as_numbers, missing, texts_of
from stream_app.engine.config import MIN_GROUP_ROWS, MIN_ROWS
from stream_app.engine.data.reading import guess
from stream_app.engine.explore.sheet import Sheet
from stream_app.engine.explore.writing import cell_text, field_text, rounded
from stream_app.engine.spelling import NUMBER, TIME

MINUTE, HOUR, DAY = 60, 3_600, 86_400
LADDER = (
    *(1, 5, 15),
    *(MINUTE * minutes for minutes in (1, 5, 15)),
    *(HOUR * hours for hours in (1, 3, 6, 12)),
    *(DAY * days for days in (1, 3, 7, 14, 30, 90, 180, 400, 1_100, 2_200)),
)
_MOST_SPANS = 8
_MOST_KEYS = 6
_ROWS_PER_KEY = 2
_FEWEST_CODES = 5
# Whole numbers are likely to be codes if they leave few gaps in their range.
_DENSE = 0.8
_MOST_LEVELS = 12
_PART = 0.8
_ID_LIKE = re.compile(r"(?i:(^|[\W_])(id|key|code|user|customer|account|shop|device))$|[a-z]I[dD]$")


@dataclass(frozen=True)
class Quantity:
    """A field or an accepted invention that holds numbers."""

    text: str
    """It can stand beside any operator."""
    quartiles: tuple[float, float, float]
    lowest: float
    highest: float
    spread: float
    is_flag: bool

    @classmethod
    def of(cls, text: str, values: Floats) -> "Quantity | None":
        present = values[~np.isnan(values)]
        if len(present) < MIN_ROWS or not (reach := float(np.ptp(present))):
            return None
        low, *quartiles, high = np.quantile(present, np.linspace(0, 1, 5)).tolist()
        spread = quartiles[2] - quartiles[0] or reach
        first, median, third = (rounded(each, spread) for each in quartiles)
        is_flag = bool(((present == low) | (present == high)).all())
        return cls(text, (first, median, third), low, high, spread, is_flag)

    @property
    def divisor(self) -> str | None:
        """What to divide by. There is none where the values change sign."""
        if self.is_flag or self.lowest < 0 <= self.highest:
            return None
        return self.text if self.lowest else f"({self.text} + {cell_text(self._step)})"

    @property
    def logarithm(self) -> str | None:
        if self.is_flag or self.lowest < 0:
            return None
        return f"log({self.text}{'' if self.lowest else f' + {cell_text(self._step)}'})"

    @property
    def _step(self) -> float:
        return 1.0 if self.highest > 2 else rounded(self.spread / 10, self.spread / 10)


@dataclass(frozen=True)
class LikelyKey:
    fields: tuple[str, ...]
    """None for all rows together."""
    spans: tuple[int, ...]


class Ingredients:
    def __init__(
        self,
        sheet: Sheet,
        names: Collection[str],
        categorical: Collection[str],
        dates: Collection[str],
    ) -> None:
        """`names` are the fields that may be read. The groups are keys, whether or not they are."""
        self._sheet = sheet
        self.values: dict[str, Floats] = {}
        """Of each number and each date."""
        self.numbers: dict[str, Quantity] = {}
        self.dates: dict[str, Quantity] = {}
        self.categories: list[str] = []
        for name in names:
            if (column := sheet.rows.features[name]).ndim == 1:
                self._sort(name, column, name in categorical, name in dates)
        self.time = Quantity.of("time()", sheet.times)
        keys = (self.key((name,)) for name in self._likely_keys()) if self.time else ()
        self.keys = [key for key in keys if key.spans][:_MOST_KEYS]
        if self.time and (everything := self.key(())).spans:
            self.keys.append(everything)

    def key(self, fields: tuple[str, ...]) -> LikelyKey:
        """Take the spans that often hold a row of the same key, and fit twice into the table."""
        keys, times = self._sheet.keys(tuple(sorted(fields))), self._sheet.times
        order = np.lexsort((times, keys))
        gaps = np.diff(times[order])[np.diff(keys[order]) == 0]
        if (
            self.time is None
            or len(gaps := gaps[gaps > 0]) < min(MIN_ROWS, len(times) // 1_000) + 2
        ):
            return LikelyKey(fields, ())
        shortest, longest = np.quantile(gaps, 0.4), (self.time.highest - self.time.lowest) / 2
        spans = [span for span in LADDER if shortest <= span <= longest]
        return LikelyKey(fields, tuple(spans[-_MOST_SPANS:] if fields else _thinned(spans)))

    def is_part_of_target(self, name: str) -> bool:
        """Tell whether the target varies clearly less once this is subtracted, as in a sum."""
        y = as_numbers(self._sheet.rows.y)
        known = ~np.isnan(rest := y - self.values[name])
        return bool(known.any() and rest[known].var() < _PART * y[known].var())

    def levels(self, name: str) -> list[tuple[str, int]]:
        """Give a category's values as text with their counts, the most frequent first."""
        column = self._sheet.rows.features[name]
        _, firsts, counts = np.unique(
            self._sheet.keys((name,))[present := ~missing(column)],
            return_index=True,
            return_counts=True,
        )
        order = np.lexsort((firsts, -counts))
        cells = column[present][firsts[order]].tolist()
        return list(zip(map(cell_text, cells), counts[order].tolist(), strict=True))

    def flags(self, name: str) -> list[str]:
        """Give a test for each of a category's frequent values."""
        levels = self.levels(name)
        chief = levels[: _MOST_LEVELS if len(levels) > 2 else 1]
        return [f"({field_text(name)} == {cell})" for cell, n in chief if n >= 3 * MIN_GROUP_ROWS]

    def _sort(self, name: str, column: Column, is_category: bool, is_date: bool) -> None:
        spelling = NUMBER if (found := guess(column)) is None else found.spelling
        if is_category or spelling is None:
            self.categories.append(name)
            return
        values = as_numbers(column, NUMBER)
        # An expression reads only the text that is unmistakable.
        if texts_of(column) and not np.array_equal(values, as_numbers(column, spelling), True):
            return
        if quantity := Quantity.of(field_text(name), values):
            self.values[name] = values
            (self.dates if is_date or spelling == TIME else self.numbers)[name] = quantity

    def _likely_keys(self) -> Iterator[str]:
        """The groups, then names like an id's, categories, and whole numbers that may be codes."""
        sheet, ranked = self._sheet, {}
        for name in [*self.categories, *self.numbers]:
            values = (keys := sheet.keys((name,)))[~np.isnan(keys)]
            if name in self.numbers and (values % 1).any():
                continue
            if not 1 < (count := len(np.unique(values))) <= len(values) / _ROWS_PER_KEY:
                continue
            if _ID_LIKE.search(name):
                ranked[name] = 0, -count
            elif name not in self.numbers:
                ranked[name] = 1, -count
            elif count >= _FEWEST_CODES:
                ranked[name] = 2 if count >= _DENSE * (np.ptp(values) + 1) else 3, -count
        likeliest = sorted(ranked, key=ranked.__getitem__)
        # Numbers with gaps are tried only if there is little else.
        yield from dict.fromkeys(
            [
                *sheet.settings.groups,
                *(name for at, name in enumerate(likeliest) if ranked[name][0] < 3 or at < 2),
            ][: 2 * _MOST_KEYS]
        )


def _thinned(spans: list[int]) -> list[int]:
    places = np.linspace(0, len(spans) - 1, min(len(spans), _MOST_SPANS))
    return [spans[at] for at in np.rint(places).astype(int).tolist()]
