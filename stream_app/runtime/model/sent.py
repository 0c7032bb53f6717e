"""The values that came with a backfill or a table, read through all of its events."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.engine import columns
from stream_app.engine.columns import Column, Integers
from stream_app.engine.selector import Selector
from stream_app.runtime.model.budget import CellBudget, terms_of
from stream_app.runtime.model.proposal import too_large
from stream_app.wire import limits
from stream_app.wire.events_out import Answer
from stream_app.wire.journal import Proposed
from stream_app.wire.packing import unpack_candidates, unpack_column


class SentValues:
    def __init__(self, events: Sequence[Proposed], budget: CellBudget) -> None:
        self._events, self._budget = events, budget
        self.widths = events[0].vectors

    def check_fields(self, names: list[str], selector: Selector) -> None:
        """Refuse vectors that would take the window past its limit of fields."""
        if fields := {f"{name}.{j}" for name in names for j in range(self.widths.get(name, 0))}:
            count = len(fields.union(selector.window.fields))
            limits.check_count(count, limits.COLUMNS, "fields, with those that the window has,")

    def too_wide(
        self, names: list[str], selector: Selector, taken: Integers
    ) -> Iterator[tuple[str, Answer]]:
        settings = selector.settings
        most = max([settings.max_levels + 1, *self.widths.values()])
        spare = self._budget.spare_terms(selector, most)
        declared = {*self.declared, *settings.categorical, *selector.window.categorical}
        for name in names if spare < most else ():
            terms = self.widths.get(name, 0)
            if not terms and (name in declared or self.starts[name] in self.text_rows):
                terms = terms_of(self.column(name, taken), name in declared, settings)
            if (terms := terms or 1) > spare:
                yield name, too_large(name, self._budget.too_wide(selector, terms, spare), selector)

    def matrix(self, names: list[str], taken: Integers) -> NDArray[Any]:
        """Gather some candidates' numbers, with at most one copy, made a part at a time."""
        parts, some = self._parts, len(names) < len(self._parts[0])
        whole = np.array_equal(taken, np.arange(sum(part.shape[1] for part in parts)))
        if whole and not some and len(parts) == 1:
            return parts[0]
        # The order in memory decides the order of the sums, which algorithm 1 must keep.
        shape, dtype = (len(names), len(taken)), np.result_type(*{part.dtype for part in parts})
        matrix = np.empty(shape, dtype, "C" if whole or some else "F")
        wanted, start = [self.starts[name] for name in names] if some else slice(None), 0
        for part in parts:
            stop = start + part.shape[1]
            if whole:
                matrix[:, start:stop] = part[wanted]
            else:
                at = np.flatnonzero((taken >= start) & (taken < stop))
                matrix[:, at] = part[wanted][:, taken[at] - start]
            start = stop
        return matrix

    def column(self, name: str, taken: Integers) -> Column:
        """Give some values of a candidate's column, or of its vector."""
        start, width = self.starts[name], self.widths.get(name)
        if not width:
            return columns.to_values(self.row(start)[taken], name)
        rows = [self.row(start + j)[taken] for j in range(width)]
        return columns.to_values(np.array(rows).T, name)

    def row(self, index: int) -> Column:
        """Give one of the packed columns, through all the events."""
        texts = (each.values.text.get(index) for each in self._events if each.values)
        pairs = zip(self._parts, texts, strict=True)
        pieces = [part[index] if text is None else unpack_column(text) for part, text in pairs]
        as_given = index not in self.text_rows
        return np.concatenate(pieces if as_given else list(map(columns.as_cells, pieces)))

    @cached_property
    def declared(self) -> set[str]:
        return {name for event in self._events for name in event.categorical}

    @cached_property
    def text_rows(self) -> set[int]:
        return {index for each in self._events if each.values for index in each.values.text}

    @cached_property
    def starts(self) -> dict[str, int]:
        """Each candidate's first packed column."""
        names = self._events[0].names
        ends = itertools.accumulate((self.widths.get(name, 1) for name in names), initial=0)
        return dict(zip(names, ends, strict=False))

    @cached_property
    def _parts(self) -> list[NDArray[Any]]:
        """Each event's numbers, with a row for each packed column."""
        count = len(self._events[0].names) - len(self.widths) + sum(self.widths.values())
        return [unpack_candidates(each.values, count) for each in self._events if each.values]
