"""One column of a table, as a model keeps it.

An entry keeps its place for good, and new ones go to the end. So an update changes only the pages
that it touches, and what they hold follows from the updates alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from stream_app.engine.columns import (
    Column,
    Integers,
    as_cells,
    as_numbers,
    missing,
    spread,
    texts_of,
)
from stream_app.engine.data.cells import TextPool
from stream_app.engine.past.entity_table import EntityTable, Points, TableJoin, search
from stream_app.engine.past.events import concatenated
from stream_app.engine.past.steps import to_points

PAGE_CELLS = 2048
# An entry's key, its time and its place in their order.
_ENTRY_CELLS = 3


@dataclass(frozen=True)
class LookupState:
    name: str
    """The field that it feeds."""
    join: TableJoin
    source: str | None
    width: int
    """A vector's, or 0."""
    is_timed: bool
    """Whether rows had event times at the proposal. If not, they go by when they were sent."""
    number: int = 0
    """It tells the pages from those of the model's other lookups."""
    entries: int = 0

    @property
    def fields(self) -> list[str]:
        return list(spread(self.name, np.empty((0, self.width) if self.width else 0)))

    @property
    def page_width(self) -> int:
        """A page has a row for each entry: its key, its time and its values."""
        return 2 + max(self.width, 1)

    @property
    def page_entries(self) -> int:
        return -(-PAGE_CELLS // self.page_width)

    @property
    def pages(self) -> range:
        return range(-(-self.entries // self.page_entries))


class TableLookup:
    def __init__(self, state: LookupState, points: Points, order: Integers, values: Column) -> None:
        """It takes a copy of the values."""
        self.state, self._points, self._order = replace(state, entries=len(points)), points, order
        pool = TextPool()
        if texts_of(values):
            self._values = pool.share(values)
        else:  # Every NaN is stored as the same bytes.
            self._values = np.where(np.isnan(numbers := as_numbers(values)), np.nan, numbers)
        self.cells = _ENTRY_CELLS * len(points) + values.size + pool.cells
        self.unsaved = set(self.state.pages)
        """The pages that have changed since whoever stores them last emptied this."""

    @classmethod
    def of(cls, state: LookupState, table: EntityTable, name: str) -> "TableLookup":
        return cls(state, table.points, table.order, table.columns[name])

    @classmethod
    def restore(cls, state: LookupState, pages: Mapping[int, Column]) -> "TableLookup":
        parts = [np.empty((0, state.page_width)), *(pages[number] for number in state.pages)]
        points = np.concatenate([to_points(*part[:, :2].astype(np.float64).T) for part in parts])
        if len(points) != state.entries:
            raise ValueError(f"a table has {len(points):,} entries, not {state.entries:,}")
        values = concatenated([part[:, 2:] if state.width else part[:, 2] for part in parts])
        lookup = cls(state, points, np.argsort(points, kind="stable"), values)
        lookup.unsaved.clear()
        return lookup

    @property
    def has_text(self) -> bool:
        return bool(self._values.dtype.hasobject)

    def page(self, number: int) -> Column:
        size = self.state.page_entries
        part = slice(number * size, (number + 1) * size)
        return np.column_stack(
            (self._points.real[part], self._points.imag[part], self._values[part])
        )

    def find(self, points: Points) -> Integers:
        return search(self._points, self._order, points)

    def values(self, found: Integers) -> Column:
        """Give the entries' values, and a missing one for −1."""
        values = self._values[found]
        values[found < 0] = None if values.dtype.hasobject else np.nan
        return values

    def updated(self, table: EntityTable, name: str) -> "TableLookup":
        """Give it with a table's entries, which take the place of any of the same key and time."""
        count, given = self.state.entries, table.columns[name]
        places = self._points.searchsorted(table.points, sorter=self._order)
        slots = self._order[np.minimum(places, count - 1)]
        is_new = self._points[slots] != table.points
        slots[is_new] = count + np.arange(np.count_nonzero(is_new))
        values = concatenated([self._values, given[is_new]])
        given, before = as_cells(given) if values.dtype.hasobject else given, values[slots]
        values[slots] = given
        rising = table.order[is_new[table.order]]
        order = np.insert(self._order, places[rising], slots[rising])
        points = np.concatenate((self._points, table.points[is_new]))
        lookup = TableLookup(self.state, points, order, values)
        same = (before == given).reshape(len(slots), -1).all(axis=1)
        same |= missing(before) & missing(given) & (not self.state.width)
        changed = slots[is_new | ~same] // self.state.page_entries
        lookup.unsaved = self.unsaved.union(changed.tolist())
        return lookup
