"""The verdicts on a table's columns. Each is an update of what the model has, or a candidate.

A candidate is joined to the window and decided as a backfill is, with the key as a group. Columns
go one at a time, since each that is kept takes memory from the next.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_app.engine.columns import Column, Integers, missing
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.reading import guess
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.investing.proposals import Proposals
from stream_app.engine.investing.request import Request
from stream_app.engine.investing.wealth import total_wealth
from stream_app.engine.past.entity_table import EntityTable, search
from stream_app.engine.past.homes import WindowHome
from stream_app.engine.past.lookup import LookupState, TableLookup
from stream_app.engine.verdicts import Code, Verdicts, copy_verdicts

_KEPT = (Code.SIGNIFICANT, Code.PASSED, Code.SUSPECTED_LEAK)


@dataclass
class TableTrial:
    proposals: Proposals
    table: EntityTable
    categorical: Collection[str]
    count_written: Callable[[int], None]
    """Tells upkeep of so many filled gaps."""

    def decide(self, request: Request) -> Verdicts:
        proposals, names = self.proposals, list(self.table.columns)
        fields = [proposals.names.updated_by(name, request) for name in names]
        if request.replace:
            proposals.check_replacing(names)
        if None in fields:
            proposals.fitted.check()
        verdicts = Verdicts(names)
        for at, field in enumerate(fields):
            if field is not None:
                copy_verdicts(self._update(names[at], field), verdicts, np.array([at]))
        if filled := int(verdicts.rows.max()):
            self.count_written(filled)
        with proposals.fitted.grouped([self.table.on]):
            for at, field in enumerate(fields):
                if field is None:
                    copy_verdicts(self._test(names[at], request), verdicts, np.array([at]))
        return verdicts

    def _test(self, name: str, request: Request) -> Verdicts:
        proposals, (found, note) = self.proposals, self._join
        names, window = proposals.names, proposals.fitted.window
        if (found < 0).all():
            return self._untested(name, Code.NOT_JOINED, note)
        width = _width(self.table.columns[name])
        state = LookupState(name, self.table.join, request.source, width, self._is_timed)
        lookup = TableLookup.of(state, self.table, name)
        try:
            names.joined.reserve(lookup.cells + len(window) * max(width, 1))
        except InputError as error:
            return self._untested(name, Code.TOO_LARGE, str(error))
        # As with a field, the rows before the first with a key say nothing.
        oldest = int(missing(window.column(self.table.on)).argmin())
        one = Candidates.of_columns([name], [lookup.values(found[oldest:])], self.categorical, True)
        covered = np.arange(oldest, len(window)) if oldest else None
        gaps_only = not request.replace and names.is_protected(name)
        verdicts = proposals.decide(one, covered, request)
        if verdicts.codes[0] in _KEPT:
            waiting = names.aside.get(name)
            names.joined.keep(lookup, (waiting and waiting.field) or name, gaps_only=gaps_only)
        verdicts.add_notes({0: note} if note else {})
        return verdicts

    def _update(self, name: str, field: str) -> Verdicts:
        names, window = self.proposals.names, self.proposals.fitted.window
        earlier = names.joined.lookups[field]
        if misfit := self._misfit(name, earlier.state):
            return self._untested(name, Code.NAME_IN_USE, misfit)
        lookup = earlier.updated(self.table, name)
        try:
            names.joined.reserve(lookup.cells - earlier.cells)
        except InputError as error:
            return self._untested(name, Code.TOO_LARGE, f"The table stays as it was. {error}")
        state = lookup.state
        gaps = np.flatnonzero(missing(window.values(field, state.width)))
        rows = WindowHome(window).rows([state.join.on]).take(gaps)
        found, keys = lookup.find(names.joined.points(state, rows)), rows.features[state.join.on]
        filled = ~missing(values := lookup.values(found))
        names.fill(field, gaps[filled], values[filled])
        names.joined.keep(lookup, field, gaps_only=True)
        added = state.entries - earlier.state.entries
        note = (
            f"Entries: {state.entries:,}, with {added:,} new. Gaps filled: {filled.sum():,}. "
            + self.table.misspelt(keys[(found < 0) & ~missing(keys)])
        )
        verdicts = self._untested(name, Code.TOPPED_UP, note.rstrip())
        verdicts.rows[0] = filled.sum()
        return verdicts

    def _misfit(self, name: str, state: LookupState) -> str | None:
        """Say why a column cannot be more of the same."""
        values, feature = self.table.columns[name], self.proposals.fitted.features.get(state.name)
        advice = "The table stays as it was. For a new definition, ask to replace it (--replace)."
        if _width(values) != state.width:
            expected = f"{state.width} values" if state.width else "one value"
            return f"{quoted(name)} has {expected} for each key. {advice}"
        found = guess(values) if feature and not feature.levels else None
        if found and found.spelling is None:
            return f"{quoted(name)} is a number, and this column is not. {found.note} {advice}"
        return None

    def _untested(self, name: str, code: Code, note: str) -> Verdicts:
        verdicts = Verdicts([name])
        verdicts.codes[0], verdicts.notes[0] = code, note
        verdicts.wealth[0] = total_wealth(self.proposals.books.accounts)
        return verdicts

    @cached_property
    def _is_timed(self) -> bool:
        return not np.isnan(self.proposals.fitted.window.times).all()

    @cached_property
    def _join(self) -> tuple[Integers, str]:
        return join_window(self.table, self.proposals.fitted.window, self.proposals.settings)


def join_window(
    table: EntityTable, window: Window, settings: SelectorSettings, *, explain: bool = True
) -> tuple[Integers, str]:
    """Give each row's entry or −1, and what a verdict should say of those that have none."""
    rows = WindowHome(window).rows([table.on])
    points = table.join.points(rows, settings, is_timed=not np.isnan(window.times).all())
    found = search(table.points, table.order, points)
    return found, table.explain(rows.features[table.on], points, found) if explain else ""


def _width(values: Column) -> int:
    return values.shape[1] if values.ndim > 1 else 0
