"""The fields that a model fills from tables of entities.

Invariants:

- A row asks each table once, when its key is first known, and for versions its time too. The value
  is kept with the row under the feature's name, so the rest of the engine sees only fields.
- A table fills only gaps. A value that a row carries goes first, and no update changes one.
- Tables are asked in the order in which they came, so one may give another's key.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np

from stream_app.engine.columns import Column, Integers, blanks, missing, spread
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.sparse import MixedColumns, parts_of
from stream_app.engine.errors import InputError
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.past.entity_table import Points, TableJoin
from stream_app.engine.past.events import Recall, either
from stream_app.engine.past.homes import Host, RowHome
from stream_app.engine.past.lookup import LookupState, TableLookup


class JoinedFields:
    def __init__(
        self,
        fitted: FittedWindow,
        states: Iterable[LookupState],
        pages: Callable[[LookupState], Mapping[int, Column]] | None,
    ) -> None:
        self.host: Host | None = None
        self.lookups: dict[str, TableLookup] = {}
        """By the field or vector that each feeds."""
        self._fitted = fitted
        for state in states:
            if pages is None and state.entries:
                raise InputError("this selector has tables, so it needs their `pages` too")
            self._put(TableLookup.restore(state, {} if pages is None else pages(state)))

    @property
    def cells(self) -> int:
        return sum(each.cells for each in self.lookups.values())

    @property
    def fields(self) -> list[str]:
        """Those that they feed, and their keys."""
        return [*self._fitted.keys, *self._fitted.keys.values()]

    @property
    def fed(self) -> Collection[str]:
        """The fields and vectors that they feed."""
        return self._fitted.keys.keys()

    def join_of(self, name: str) -> TableJoin | None:
        return self.lookups[name].state.join if name in self.lookups else None

    def reserve(self, cells: int) -> None:
        """Raise InputError unless there is room for so many more cells."""
        if self.host is not None and cells > 0:
            self.host.reserve(cells)

    def concerns(self, rows: Rows) -> bool:
        """Tell whether these events may complete a row's key and time. Labels alone do not."""
        joins = (each.state.join for each in self.lookups.values())
        return any(j.on in rows.features or (j.as_of and rows.times is not None) for j in joins)

    def arrive(self, rows: Rows, known_of: Recall) -> Rows:
        """Give the events back with the values that their rows now get."""
        before, after = known_of(rows)
        values: dict[str, Column] = {}
        asked: dict[tuple[TableJoin, bool], Points] = {}
        for name, lookup in self.lookups.items():
            state = lookup.state
            if state.join.on in values:
                rows, values, asked = _with(rows, values), {}, {}
                before, after = known_of(rows)
            if (points := asked.get((state.join, state.is_timed))) is None:
                points = asked[state.join, state.is_timed] = self.points(state, after)
                if before is not None:
                    points[~np.isnan(self.points(state, before))] = np.nan
            for field, column in spread(name, lookup.values(lookup.find(points))).items():
                if field in after.features:
                    gaps = missing(after.features[field])
                    column = np.where(gaps, column, blanks(len(rows), column))
                own = rows.features.get(field)
                values[field] = column if own is None else either(own, column)
        return _with(rows, values)

    def points(self, state: LookupState, rows: Rows) -> Points:
        return state.join.points(rows, self._fitted.settings, is_timed=state.is_timed)

    def keep(self, lookup: TableLookup, name: str, *, gaps_only: bool) -> None:
        """Let it feed a field, and give values to the rows that the model has beside its window."""
        earlier = self.lookups.get(name)
        numbers = (each.state.number for each in self.lookups.values())
        number = max(numbers, default=-1) + 1 if earlier is None else earlier.state.number
        state = lookup.state = replace(lookup.state, name=name, number=number)
        self._put(lookup)
        for home in self._homes():
            rows = home.rows([state.join.on, *state.fields])
            found: Integers = lookup.find(self.points(state, rows))
            values = spread(name, lookup.values(found))
            home.write(
                {f: either(rows.features[f], c) if gaps_only else c for f, c in values.items()}
            )

    def move(self, waiting: str, name: str) -> None:
        """Let the table that feeds a waiting replacement, if there is one, feed the name."""
        if (lookup := self.lookups.get(waiting)) is None:
            return
        old, new = lookup.state, replace(lookup.state, name=name)
        for home in self._homes():
            values = home.rows(old.fields).features
            home.write(
                {to: values[at].copy() for at, to in zip(old.fields, new.fields, strict=True)}
            )
        self.drop(waiting, erase=True)
        lookup.state = new
        self._put(lookup)

    def drop(self, name: str, *, erase: bool) -> None:
        """Forget a field's table, if it has one, and perhaps its values beside the window."""
        if (lookup := self.lookups.pop(name, None)) is None:
            return
        fields = lookup.state.fields
        for field in {name, *fields}:
            self._fitted.keys.pop(field, None)
        for home in self._homes() if erase else ():
            home.write(dict.fromkeys(fields, np.full(len(home.rows(())), np.nan)))

    def _put(self, lookup: TableLookup) -> None:
        state = lookup.state
        self.lookups[state.name] = lookup
        self._fitted.keys |= dict.fromkeys((state.name, *state.fields), state.join.on)

    def _homes(self) -> Iterable[RowHome]:
        return self.host.homes() if self.host else ()


def _with(rows: Rows, values: Mapping[str, Column]) -> Rows:
    return replace(rows, features=MixedColumns({**parts_of(rows.features), **values}))
