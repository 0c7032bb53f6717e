"""Cutting a run of single rows into steps, so that nothing depends on where the run ends.

A model does what it would if each message came alone. Most rows only enter, and may do so together.
So each part of the model looks at the coming rows, and says how many can *pass* before it may act:
test a candidate, do upkeep, or let go of a row that a later message names. Those rows are one step,
and the next message is a step by itself.

A part may stop too early, which only costs a step, and never too late.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np

from stream_app.engine.columns import Integers, Mask, missing
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.window import Window
from stream_app.wire.state import WaitingRow

_Marks: TypeAlias = Callable[[], Mask]
# Looking far ahead is wasted where steps are short.
_LEAST_AHEAD, _GROWTH = 32, 4


class RunStep(NamedTuple):
    rows: Rows
    offsets: Integers
    passing: bool
    """Whether these are single rows on which no part will act. If not, they are one message."""


def steps(rows: Rows, offsets: Integers, count_passing: Callable[[Rows], int]) -> Iterator[RunStep]:
    """Cut a run. Each step must be applied before the next is asked for."""
    start, ahead, total = 0, len(rows), len(rows)
    for first, end in (*_blocks(offsets), (total, total)):
        while start < first:
            stop = min(start + ahead, first)
            coming = rows if stop - start == total else rows.take(slice(start, stop))
            count = count_passing(coming) if len(coming) > 1 else 0
            if count:
                some = coming if count == len(coming) else coming.take(slice(count))
                yield RunStep(some, offsets[start : start + count], True)
            start, ahead = start + count, max(_LEAST_AHEAD, _GROWTH * count, ahead // 2)
            if start < stop:
                yield RunStep(_alone(rows, start), offsets[start : start + 1], False)
                start += 1
        if first < end:
            block = rows if end - first == total else rows.take(slice(first, end))
            yield RunStep(block, offsets[first:end], False)
            start = end


class Halves(NamedTuple):
    """Which rows have a label, and which the features that they need to enter."""

    labelled: Mask
    described: Mask

    @classmethod
    def of(cls, rows: Rows, needs_features: bool) -> "Halves":
        described = np.zeros(len(rows), bool) if needs_features else np.ones(len(rows), bool)
        for column in rows.features.values() if needs_features else ():
            described |= ~missing(column)
            if described.all():
                break
        return cls(~missing(rows.y), described)

    @property
    def whole(self) -> Mask:
        return self.labelled & self.described


class Coming:
    """The next single rows, of which `count` can pass. A mark may be on too many, never too few.

    Marks are worked out only if they are needed, and only for the rows that can then still pass.
    """

    def __init__(
        self,
        rows: Rows,
        windows: Sequence[Window],
        find_waiting: Callable[[list[str]], dict[str, WaitingRow]],
        needs_features: bool,
        computed: Collection[str],
    ) -> None:
        """`computed` names the fields that the model gives to rows."""
        self.count = len(rows)
        self._rows, self._windows, self._find_waiting = rows, windows, find_waiting
        self._needs_features, self._computed = needs_features, computed

    def reach(self, most: int, marks: _Marks) -> int:
        """Count the first rows, among which no more than `most` are marked."""
        if most >= self.count:
            return self.count
        marked = marks()[: self.count].nonzero()[0]
        return int(marked[max(most, 0)]) if len(marked) > max(most, 0) else self.count

    def allow(self, most: int, marks: _Marks | None = None) -> None:
        """Let no more than so many rows pass, or so many of the marked ones."""
        if most < self.count:
            self.count = max(most, 0) if marks is None else self.reach(most, marks)

    def stop_at(self, marks: Mask, start: int = 0) -> None:
        """Let no marked row pass, from this one on."""
        if len(marked := marks[start : self.count].nonzero()[0]):
            self.count = start + int(marked[0])

    def stop_at_gone(
        self, newer: Mapping[str, int], joins: Mask, capacity: int, *, ever: bool
    ) -> None:
        """Let no row pass whose id may have left a queue that the marked rows join.

        `newer` counts the entries behind each id that is in it. With `ever`, such an id may not
        leave later in the step either.
        """
        joined = np.cumsum(joins[: self.count])
        born = {row_id: -count for row_id, count in newer.items()}
        for at, row_id in enumerate(self.ids):
            if row_id in born:
                leaves = int(joined.searchsorted(born[row_id] + capacity))
                if ever or leaves < at:
                    self.allow(max(at, leaves))
            elif row_id is not None and joins[at]:
                born[row_id] = int(joined[at])
            if at + 1 >= self.count:
                return

    @property
    def rows(self) -> Rows:
        if self.count < len(self._rows):
            self._rows = self._rows.take(slice(self.count))
        return self._rows

    @property
    def ids(self) -> Sequence[str | None]:
        ids = self._rows.ids
        return [None] * self.count if ids is None else ids[: self.count]

    @cached_property
    def waited(self) -> dict[str, WaitingRow]:
        """What waits for these rows."""
        return self._find_waiting(list(filter(None, self.ids)))

    @property
    def fields(self) -> set[str]:
        """Those that the rows may have when they are written."""
        waited = self.waited.values()
        return {*self._rows.features, *self._computed}.union(
            *(row.cells for row in waited), *(row.backfills for row in waited)
        )

    def having(self, ids: Collection[str | None]) -> Mask:
        return np.fromiter(map(ids.__contains__, self.ids), bool, self.count)

    def updates(self) -> Mask:
        """Mark exactly those whose id is in a window."""
        return self._updates[: self.count]

    def written(self) -> Mask:
        """Mark those that may be written to a window."""
        return self._written[: self.count]

    def entering(self) -> Mask:
        """Mark those that may be new to a window."""
        return self.written() & ~self.updates()

    def waiting(self) -> Mask:
        """Mark those that may begin to wait."""
        return ~self._whole[: self.count] & ~self.updates()

    def carrying(self, name: str) -> Mask:
        """Mark those that may be written with a value for a field."""
        if name in self._computed:
            return self.written()
        column = self.rows.features.get(name)
        own = np.zeros(self.count, dtype=bool) if column is None else ~missing(column)
        ids = {
            key for key, row in self.waited.items() if name in row.cells or name in row.backfills
        }
        ids.update(filter(None, compress(self.ids, own)))
        return self.written() & (own | self.having(ids))

    @cached_property
    def _whole(self) -> Mask:
        return Halves.of(self.rows, self._needs_features).whole

    @cached_property
    def _updates(self) -> Mask:
        ids = list(filter(None, self.ids))
        return self.having({each for w in self._windows for each in filter(w.has_row, ids)})

    @cached_property
    def _written(self) -> Mask:
        if (whole := self._whole[: self.count]).all():
            return whole
        ids, first = self.ids, dict[str | None, int]()
        repeated = np.array([first.setdefault(each, at) < at for at, each in enumerate(ids)])
        known = whole | repeated | self.updates()
        halves = self._find_waiting(list(filter(None, compress(ids, ~known))))
        written: Mask = known | self.having({None, *halves})
        return written


def _blocks(offsets: Integers) -> Iterator[tuple[int, int]]:
    """Give the start and the end of each message that has several rows."""
    if not (same := offsets[1:] == offsets[:-1]).any():
        return
    edges = np.flatnonzero(np.diff(same, prepend=False, append=False)).tolist()
    yield from ((first, last + 1) for first, last in zip(edges[::2], edges[1::2], strict=True))


def _alone(rows: Rows, at: int) -> Rows:
    """Take one row, with only the fields for which it has a value."""
    one = rows if len(rows) == 1 else rows.take(slice(at, at + 1))
    given = {n: c for n, c in one.features.items() if (cell := c[0]) is not None and cell == cell}
    return replace(one, features=given)
