"""Rows as aggregates read them: with their time, their key, their label and when it was known."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

import numpy as np

from stream_app.engine.columns import (
    Column,
    Floats,
    Integers,
    as_cells,
    as_numbers,
    from_epoch,
    missing,
    texts_of,
)
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.lost import LostTimes
from stream_app.engine.data.rows import Rows, time_or_sent
from stream_app.engine.errors import InputError
from stream_app.engine.operations import RESIDUAL, ROW_TIME, TARGET, Aggregate, evaluate
from stream_app.engine.past.steps import Facts
from stream_app.engine.past.track import ArrivedFacts, look_back
from stream_app.engine.spelling import NUMBER, TIME, truth

# A text's key is 52 bits of its hash, under an exponent that no number of a row can have.
_TEXT_EXPONENT, _MANTISSA = np.uint64(0x7F0 << 52), np.uint64((1 << 52) - 1)
# With fewer keys than this, a test cannot take each key for one piece of evidence.
_MANY_KEYS = 50
_SPANS_A_GROUP = 3

Recall = Callable[[Rows], tuple[Rows | None, Rows]]
"""`with_earlier` for one block of events. It gives None where all their rows are new."""


def fields_for(aggregates: Iterable[Aggregate], settings: SelectorSettings) -> set[str]:
    """Name the fields that these need."""
    fields: set[str] = set()
    for each in aggregates:
        named = settings.label_time, settings.baseline if RESIDUAL in each.reads else None
        fields.update(each.fields, filter(None, named if each.reads_label else ()))
    return fields


def check_aggregate(aggregate: Aggregate, settings: SelectorSettings) -> None:
    if aggregate.reads_label and settings.label_time is None and settings.label_delay is None:
        raise InputError(
            "an aggregate may read a label only once it was known, so target() and residual() "
            "need the setting label_delay or label_time",
            "missing_setting",
        )
    if RESIDUAL in aggregate.reads and (
        settings.baseline is None or settings.family == "multinomial"
    ):
        raise InputError(
            "residual() is the label less the deployed model's prediction, so it needs a baseline, "
            "and a family other than multinomial",
            "missing_setting",
        )


class Reading:
    """Some rows, with what several aggregates share of them worked out once."""

    def __init__(self, rows: Rows, settings: SelectorSettings) -> None:
        self._rows, self._settings = rows, settings
        self._keys: dict[tuple[str, ...], Floats] = {}

    @cached_property
    def times(self) -> Floats:
        return time_or_sent(self._or_blank(self._rows.times), self._or_blank(self._rows.sent))

    def events(self, aggregate: Aggregate) -> ArrivedFacts:
        key, time = self.keys(aggregate.by), self.times
        asks, value = ~np.isnan(key + time), np.ones(len(time))
        if aggregate.operand is not None:
            columns = {name: self._column(name) for name in aggregate.reads}
            value = evaluate(aggregate.operand, columns, len(time), NUMBER, aggregate.takes_text)
        start = np.maximum(time, self._known) if aggregate.reads_label else time
        counts = asks & ~np.isnan(value) & (start < time + aggregate.seconds)
        return ArrivedFacts(Facts(key, time, start, value), counts, asks)

    def values(self, aggregate: Aggregate) -> Floats:
        """Compute an aggregate on a whole table, whose rows count as coming in time order."""
        check_aggregate(aggregate, self._settings)
        order, values = self._time_order, np.empty(len(self._rows))
        events = self.events(aggregate).take(order)
        values[order] = look_back(aggregate, events, LostTimes(), iter(()))[0]
        return values

    def keys(self, by: tuple[str, ...]) -> Floats:
        """Give one number for each distinct key, and NaN where a part of it is missing."""
        if by not in self._keys:
            parts = [as_keys(self._column(name)) for name in by] or [np.zeros(len(self._rows))]
            self._keys[by] = parts[0] if len(parts) == 1 else _joined(parts)
        return self._keys[by]

    def groups(self, aggregates: Collection[Aggregate]) -> tuple[Floats, ...]:
        """Give the entities whose rows share their past, and so are no separate evidence.

        A key's level may be mistaken for any aggregate's effect, unless that is one of its past
        labels. Then the level is the very thing that the aggregate foretells.
        """
        groups = []
        for by in dict.fromkeys(each.by for each in aggregates if each.by):
            keys = self.keys(by)
            if len(np.unique(keys)) < _MANY_KEYS:
                longest = max(each.seconds for each in aggregates if each.by == by)
                keys = _joined([keys, self.times // (_SPANS_A_GROUP * longest)])
            elif all(each.tells_level for each in aggregates if each.by == by):
                continue
            groups.append(keys)
        return tuple(groups)

    @cached_property
    def _time_order(self) -> Integers:
        return np.argsort(self.times, kind="stable")

    @cached_property
    def _known(self) -> Floats:
        field, delay = self._settings.label_time, self._settings.label_delay
        known = from_epoch(as_numbers(self._column(field or ""), TIME))
        return (
            known if delay is None else np.where(np.isnan(known), self.times + float(delay), known)
        )

    @cached_property
    def _target(self) -> Floats:
        y = self._rows.y
        words = {text: truth(text) for text in texts_of(y)}
        return (
            np.array([words.get(cell, cell) for cell in y.tolist()], np.float64)
            if words
            else as_numbers(y)
        )

    def _column(self, name: str) -> Column:
        if name == RESIDUAL:
            return self._target - as_numbers(self._column(self._settings.baseline or ""))
        if name in (TARGET, ROW_TIME):
            return self._target if name == TARGET else self.times
        return self._or_blank(self._rows.features.get(name))

    def _or_blank(self, column: Column | None) -> Column:
        return np.full(len(self._rows), np.nan) if column is None else column


def with_earlier(rows: Rows, earlier: Rows, fields: Collection[str]) -> tuple[Rows, Rows]:
    """Give what was known of each event's row before it, and after it.

    `earlier` has what was known before the block, and events of one id build on each other.
    """
    given, before = _columns(rows, fields), _columns(earlier, fields)
    latest: dict[str, int] = {}
    previous, depths = np.full(len(rows), -1), np.zeros(len(rows), np.int64)
    for at, row_id in enumerate(rows.ids or ()):
        if row_id is not None:
            if row_id in latest:
                previous[at], depths[at] = latest[row_id], depths[latest[row_id]] + 1
            latest[row_id] = at
    order = np.argsort(depths, kind="stable")
    rounds = np.split(order, np.flatnonzero(np.diff(depths[order])) + 1)[1:]
    after = []
    for index, (new, old) in enumerate(zip(given, before, strict=True)):
        if new.dtype != old.dtype:
            new, old = as_cells(new), as_cells(old)
        old = before[index] = old.copy()
        is_sent = index == _SENT  # A row was sent when its first event was.
        after.append(merged := either(old, new) if is_sent else either(new, old))
        for some in rounds:
            old[some] = merged[previous[some]]
            merged[some] = either(old[some], new[some]) if is_sent else either(new[some], old[some])
    return _to_rows(before, fields), _to_rows(after, fields)


def stacked(parts: Sequence[Rows], fields: Collection[str]) -> Rows:
    """Put blocks one after another, with only these fields."""
    each = zip(*(_columns(part, fields) for part in parts), strict=True)
    return _to_rows([concatenated(columns) for columns in each], fields)


_SENT = 2


def _columns(rows: Rows, fields: Collection[str]) -> list[Column]:
    found = (rows.y, rows.times, rows.sent, *map(rows.features.get, fields))
    return [np.full(len(rows), np.nan) if each is None else each for each in found]


def _to_rows(columns: list[Column], fields: Collection[str]) -> Rows:
    y, times, sent, *rest = columns
    return Rows(y, dict(zip(fields, rest, strict=True)), times=times, sent=sent)


def either(first: Column, second: Column) -> Column:
    """Fill one column's gaps from another."""
    if first.dtype != second.dtype:
        first, second = as_cells(first), as_cells(second)
    return np.where(missing(first), second, first)


def concatenated(columns: Sequence[Column]) -> Column:
    has_text = any(each.dtype.hasobject for each in columns)
    return np.concatenate(list(map(as_cells, columns)) if has_text else columns)


def as_keys(column: Column) -> Floats:
    """Give one number for each distinct cell, and NaN for a missing one."""
    if not (texts := texts_of(column)):
        return as_numbers(column) + 0.0  # −0 is 0
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    keys = dict(zip(texts, _from_bits(np.frombuffer(digests, "<u8")).tolist(), strict=True))
    cells = column.tolist()
    return np.array(list(map(keys.get, cells, cells)), np.float64) + 0.0


def _joined(parts: Sequence[Floats]) -> Floats:
    """Hash several keys to one, with the finaliser of SplitMix64."""
    bits = np.zeros(len(parts[0]), np.uint64)
    for part in parts:
        bits = bits ^ part.view(np.uint64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.where(np.isnan(parts).any(axis=0), np.nan, _from_bits(bits))


def _from_bits(bits: Column) -> Floats:
    keys: Floats = (bits & _MANTISSA | _TEXT_EXPONENT).view(np.float64)
    return keys
