"""A table of entities in memory: whether enough rows have its keys, and its test."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from stream_app.engine.columns import Integers, to_column
from stream_app.engine.errors import InputError
from stream_app.engine.investing.joining import join_window
from stream_app.engine.past.entity_table import EntityTable
from stream_app.engine.selector import Selector
from stream_app.runtime.model.budget import CellBudget
from stream_app.runtime.model.disclosure import to_answers
from stream_app.runtime.model.proposal import CarriedProposal, Shortfall, asking, usable_rows
from stream_app.runtime.model.sent import SentValues
from stream_app.wire.events_out import Answer
from stream_app.wire.journal import Proposed
from stream_app.wire.model_settings import ServiceSettings
from stream_app.wire.packing import unpack_floats


class TableProposal(CarriedProposal):
    """It waits as an expression of its key does, and then for rows whose keys it has."""

    def __init__(self, events: Sequence[Proposed], budget: CellBudget) -> None:
        super().__init__(events[0], budget)
        self._events = sorted(events, key=lambda each: each.part)
        self._values = SentValues(self._events, budget)

    def shortfalls(
        self, names: list[str], selector: Selector, needed: int, *, explain: bool, suggest: bool
    ) -> dict[str, Shortfall]:
        if isinstance(self._table, InputError):
            return {}
        short = super().shortfalls(names, selector, needed, explain=explain, suggest=suggest)
        if short or not (new := set(names) - self._closed(selector)):
            return short
        found, note = join_window(self._table, selector.window, selector.settings, explain=explain)
        count = int(np.count_nonzero((found >= 0) & usable_rows(selector)))
        # Where so many rows have a key and none of them joins, waiting is no use.
        if count >= needed or (found < 0).all():
            return {}
        reason = f"{count:,} usable rows get a value from the table; it needs {needed:,}. {note}"
        shortfall = Shortfall(count, reason.rstrip(), needed - count)
        return {name: shortfall for name in names if name in new}

    def test(self, names: list[str], selector: Selector, service: ServiceSettings) -> list[Answer]:
        if isinstance(table := self._table, InputError):
            raise table
        closed = self._closed(selector)
        new = [name for name in names if name not in closed]
        self._values.check_fields(new, selector)
        answers = dict(self._values.too_wide(new, selector, self._entries))
        if fitting := {name: table.columns[name] for name in names if name not in answers}:
            verdicts = selector.propose_table(
                replace(table, columns=fitting), **asking(self._event)
            )
            tested = to_answers(verdicts, selector.settings, service)
            answers.update(zip(fitting, tested, strict=True))
        return [answers[name] for name in names]

    def _closed(self, selector: Selector) -> set[str]:
        """An update needs no rows, whether or not its column is a selected feature."""
        if self._event.replace or self._event.check:
            return super()._closed(selector)
        fed = selector.past.joined.lookups.keys() - selector.passed
        return super()._closed(selector).union(fed, selector.held)

    @cached_property
    def _entries(self) -> Integers:
        return np.arange(sum(len(each.ids or ()) for each in self._events))

    @cached_property
    def _table(self) -> EntityTable | InputError:
        """Give the parts as one table, or what is wrong with it."""
        events, on = self._events, self._event.on or ""
        as_of = None if self._event.as_of is None else b"".join(e.as_of or b"" for e in events)
        try:
            return EntityTable.of(
                on,
                to_column([key for each in events for key in each.ids or ()], on),
                None if as_of is None else unpack_floats(as_of),
                {name: self._values.column(name, self._entries) for name in self._event.names},
                frozenset(self._values.declared),
            )
        except InputError as error:
            return error
