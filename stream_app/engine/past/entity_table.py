"""A table of entities as it is proposed, and what its user must be told about its keys."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.engine.columns import (
    Column,
    Floats,
    Integers,
    Mask,
    as_levels,
    as_numbers,
    from_epoch,
    is_numeric,
    missing,
    to_array,
    to_column,
    to_values,
)
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data import frames
from stream_app.engine.data.candidates import check_categorical, to_names
from stream_app.engine.data.reading import tidied
from stream_app.engine.data.rows import Rows, common_length, to_times
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.past.events import Reading, as_keys
from stream_app.engine.past.steps import to_points
from stream_app.engine.spelling import NUMBER

Points = NDArray[np.complex128]
"""Keys with times, as `to_points` gives them. Without versions, entries are at 0 and rows at 1."""

# Below this share of the rows, a verdict says how many the table covers.
_GOOD_COVERAGE = 0.9
# A difference in spelling is as a rule shared by all keys, and this many of each side reveal it.
_COMPARED_KEYS = 20_000


@dataclass(frozen=True)
class TableJoin:
    on: str
    """The rows' field that holds the key."""
    as_of: bool = False

    def __str__(self) -> str:
        return f"joined on {quoted(self.on)}" + ", as of each row's time" * self.as_of

    def points(self, rows: Rows, settings: SelectorSettings, *, is_timed: bool) -> Points:
        """Unless `is_timed`, a row with no event time goes by when it was sent."""
        reading = Reading(
            Rows(rows.y, rows.features, times=rows.times, sent=None if is_timed else rows.sent),
            settings,
        )
        return to_points(
            reading.keys((self.on,)), reading.times if self.as_of else np.ones(len(rows))
        )


def search(entries: Points, order: Integers, points: Points) -> Integers:
    """Find each point's last entry with the same key and an earlier time, or give −1."""
    places = entries.searchsorted(points, sorter=order) - 1
    found = order[places]
    return np.where(
        (places >= 0) & (entries.real[found] == points.real) & ~np.isnan(points), found, -1
    )


@dataclass(frozen=True)
class EntityTable:
    """Columns and vectors with an entry for each key, or for each version of a key."""

    on: str
    keys: Column
    times: Floats | None
    """After which each entry holds."""
    points: Points
    order: Integers
    """It sorts the points."""
    columns: Mapping[str, Column]
    categorical: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        on: str,
        keys: Column,
        times: Floats | None,
        columns: Mapping[str, Column],
        categorical: frozenset[str] = frozenset(),
    ) -> "EntityTable":
        """Read text as in rows, leave out the entries with no key, and refuse those that repeat."""
        keys = tidied(keys)
        kept = np.flatnonzero(~missing(keys))
        if not len(kept):
            raise InputError(f"the table has no row with a value for its key {quoted(on)}")
        if times is not None and np.isnan(times := times[kept]).any():
            row = kept[np.isnan(times).argmax()] + 1
            raise InputError(f"row {row:,} of the table has no time from which it holds")
        part = slice(None) if len(kept) == len(keys) else kept
        points = to_points(as_keys(keys[part]), np.zeros(len(kept)) if times is None else times)
        order, tidy = (
            np.argsort(points, kind="stable"),
            {n: tidied(c[part]) for n, c in columns.items()},
        )
        table = cls(on, keys[part], times, points, order, tidy, categorical)
        table._refuse_repeats(kept + 1)
        return table

    @property
    def join(self) -> TableJoin:
        return TableJoin(self.on, self.times is not None)

    def explain(self, keys: Column, points: Points, found: Integers) -> str:
        """Say why rows get no entry, unless nearly all get one. They have these keys and points."""
        on, rows, joined = quoted(self.on), len(keys), int(np.count_nonzero(found >= 0))
        if (keyless := missing(keys)).all():
            return f"No row in the window carries the key {on}."
        strangers = ~keyless & ~np.isin(points.real, self.points.real)
        misspelt = self.misspelt(keys[strangers])
        if joined >= _GOOD_COVERAGE * rows:
            return misspelt
        untimed = ~keyless & ~strangers & np.isnan(points)
        early = ~keyless & ~strangers & ~untimed & (found < 0)
        causes = {
            f"have no {on}": keyless,
            f"have a key that it lacks, such as {_first(keys, strangers)}": strangers,
            "have no time to choose a version by": untimed,
            "are no later than their key's first version": early,
        }
        listed = "; ".join(f"{int(m.sum()):,} {cause}" for cause, m in causes.items() if m.any())
        lead = (
            f"The table covers {joined:,} of the window's {rows:,} rows ({100 * joined // rows}%)"
        )
        advice = misspelt or ("" if (~keyless & ~strangers).any() else self._compare(keys))
        return f"{lead}: {listed}. {advice}".rstrip()

    def misspelt(self, strangers: Column) -> str:
        """Point out a key of some row that the table has only in another spelling or type."""
        if not len(strangers):
            return ""
        distinct = np.array(list(dict.fromkeys(strangers.tolist()))[:_COMPARED_KEYS], dtype=object)
        own = {loose: at for at, loose in enumerate(_loosely(self.keys[:_COMPARED_KEYS]))}
        for at, loose in enumerate(_loosely(distinct)):
            if loose in own:
                theirs, ours = _shown(distinct[at]), _shown(self.keys[own[loose]])
                return (
                    f"The rows have the key {theirs} where the table has {ours}, and those are two "
                    "keys. Write them alike."
                )
        return ""

    def _compare(self, keys: Column) -> str:
        ours, theirs = ("numbers" if is_numeric(each) else "text" for each in (self.keys, keys))
        example = _shown(self.keys[0])
        if ours == theirs:
            return f"The table's keys are such as {example}."
        return f"The rows' keys are {theirs}, and the table's are {ours}, such as {example}."

    def _refuse_repeats(self, numbers: Integers) -> None:
        ordered = self.points[self.order]
        if not len(repeats := np.flatnonzero(ordered[1:] == ordered[:-1])):
            return
        earliest = repeats[self.order[repeats + 1].argmin()]
        first, second = self.order[earliest : earliest + 2]
        same, advice = "", "Keep one row for each key, or say from when each holds (as_of, --as-of)"
        if self.times is not None:
            same, advice = " and the same time", "Keep one row for each key and time"
        more = f", and {len(repeats) - 1:,} more rows repeat another" * (len(repeats) > 1)
        raise InputError(
            f"Rows {numbers[first]:,} and {numbers[second]:,} of the table have the same key "
            f"{_shown(self.keys[first])}{same}{more}. {advice}.",
            "duplicate_keys",
        )


def to_entity_table(
    table: Any, names: Any, on: str | None, as_of: str | None, categorical: frozenset[str]
) -> EntityTable:
    """Read a mapping or a DataFrame. `names` picks columns; by default all the others count."""
    if not isinstance(on, str) or not isinstance(as_of, str | None) or on == as_of:
        raise InputError("`on` must name the table's column of keys, and `as_of` one of times")
    given: dict[str, tuple[Any, bool]] = {}
    for name, values, typed in frames.named_columns(table):
        if str(name) in given:
            raise InputError(f"two columns are named {quoted(name)}")
        given[str(name)] = values, typed
    picked = [n for n in given if n not in (on, as_of)] if names is None else to_names(names)
    for name in (on, *filter(None, [as_of]), *picked):
        if name not in given:
            raise InputError(f"the table has no column {quoted(name)}; it has {quoted([*given])}")
    if on in picked or not picked:
        raise InputError(f"a table's candidates are its columns besides the key {quoted(on)}")
    check_categorical(categorical, picked)
    keys, times = (
        to_column(given[on][0], on),
        None if as_of is None else to_versions(given[as_of][0]),
    )
    columns = {name: to_values(given[name][0], name) for name in picked}
    lengths = {on: keys, **columns} | ({} if times is None else {as_of: times})
    common_length([(quoted(name), len(each)) for name, each in lengths.items()])
    typed_names = (name for name in picked if given[name][1])
    return EntityTable.of(on, keys, times, columns, categorical.union(typed_names))


def to_versions(times: Any) -> Floats:
    """Read times as rows' are read, and plain numbers all at once."""
    array = to_array(times, "as_of")
    kinds = set(map(type, array.tolist())) if array.dtype.hasobject else None
    if array.dtype.kind in "iuf" or kinds == {float}:
        return from_epoch(to_column(array.astype(np.float64), "as_of"))
    return to_times(array)


def _loosely(keys: Column) -> list[object]:
    """Read keys with no regard to leading zeros, letter case, or how a date is written."""
    pairs = zip(as_numbers(keys, NUMBER).tolist(), keys.tolist(), strict=True)
    # Beyond 2⁵³, different whole numbers are one float.
    return [number if abs(number) < 2**53 else str(cell).casefold() for number, cell in pairs]


def _first(keys: Column, marked: Mask) -> str:
    return _shown(keys[marked.argmax()]) if marked.any() else ""


def _shown(key: object) -> str:
    return quoted(key) if isinstance(key, str) else str(as_levels(np.array([key]))[0])
