"""A backfill in memory: whether its rows are there, and its test."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from stream_app.engine import columns
from stream_app.engine.columns import Integers, Mask
from stream_app.engine.data.cells import TextPool, field_cells
from stream_app.engine.data.reading import tidied
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError
from stream_app.engine.selector import Selector
from stream_app.engine.verdicts import Verdicts
from stream_app.runtime.model.budget import CellBudget
from stream_app.runtime.model.disclosure import to_answers
from stream_app.runtime.model.holdout import Holdout
from stream_app.runtime.model.late_labels import LateLabels
from stream_app.runtime.model.proposal import (
    Shortfall,
    asking,
    in_fit,
    left_out,
    too_large,
    usable_rows,
)
from stream_app.runtime.model.runs import Coming
from stream_app.runtime.model.sent import SentValues
from stream_app.wire.events_out import Answer
from stream_app.wire.journal import Proposed
from stream_app.wire.model_settings import ServiceSettings

_KEPT = ("significant", "suspected_leak", "passed", "topped_up")
_ABSENT = "of its values were not kept, since the model does not have their rows."


class Places(NamedTuple):
    """Where a model keeps values besides its window, and the bound on them."""

    holdout: Holdout
    labels: LateLabels
    budget: CellBudget


class BackfillProposal:
    """Values by row id, from one or more events. They are tested together."""

    def __init__(self, events: Sequence[Proposed], places: Places) -> None:
        self._events = events
        self._holdout, self._labels, self._budget = places
        self._values = SentValues(events, places.budget)
        # Where a row's value is given twice, the later one counts.
        ids = itertools.chain.from_iterable(event.ids or () for event in events)
        self._index = dict(zip(ids, itertools.count()))

    @property
    def ids(self) -> Collection[str]:
        return self._index.keys()

    def concerns(self, ids: set[str]) -> bool:
        return not self._index.keys().isdisjoint(ids)

    def look_ahead(self, coming: Coming, ids: set[str], quiet: int, last: str | None) -> None:
        """Let neither its `last` row pass, nor any of its rows after the `quiet` ones."""
        if last in ids:
            coming.stop_at(coming.having({last}) & coming.written())
        if quiet < coming.count and self.concerns(ids):
            coming.stop_at(coming.having(self._index) & coming.written(), quiet)

    def shortfalls(
        self, names: list[str], selector: Selector, needed: int, *, explain: bool, suggest: bool
    ) -> dict[str, Shortfall]:
        window = selector.window
        ids = list(self._index)
        own = np.flatnonzero(~self._holdout.holds(ids, selector))
        positions = window.positions(ids)[own]
        is_top_up = self._topped_up(selector).issuperset(names)
        if is_top_up:
            coming = ~self._are_waiting([ids[i] for i in own.tolist()], positions < 0, selector)
            own, positions = own[coming], positions[coming]
        present = np.flatnonzero(positions >= 0)
        count, given = len(present), len(positions)
        unusable = int(np.count_nonzero(~usable_rows(selector)[positions[present]]))
        if is_top_up:
            needed, unusable = min(1, given), 0
        elif not self._events[0].replace and {*in_fit(selector)} >= {*names}:  # It is a check.
            return {}
        usable = count - unusable
        if usable < needed <= count:
            reason = f"{usable:,} of its rows can be used; it needs {needed:,}."
            reason += left_out(unusable, selector.problem)
            return dict.fromkeys(names, Shortfall(usable, reason, needed - usable))
        if count < needed:
            advice = "Send more values under the same name" if given < needed else "Send the rows"
            reason = f"{count:,} of its {given:,} rows are in the window; it needs {needed:,}."
            return dict.fromkeys(names, Shortfall(count, f"{reason} {advice}.", needed - count))
        # Ids listed before the window's oldest row have left it, and will not come.
        gone = int(present[0]) if count and window.first and positions[present].min() == 0 else 0
        if count + gone == given or (count == window.capacity and positions[-1] >= 0):
            return {}
        reason = (
            f"{count:,} of its {given:,} rows are in the window; it waits briefly for the rest."
        )
        quiet = _rows_until_changed(window, positions, usable - needed)
        last = ids[own[-1]] if positions[-1] < 0 else None
        return dict.fromkeys(names, Shortfall(count, reason, quiet, enough=True, last_id=last))

    def test(self, names: list[str], selector: Selector, service: ServiceSettings) -> list[Answer]:
        """Store the values of features that are selected or held, and test the others."""
        ids, given = list(self._index), np.fromiter(self._index.values(), np.int64)
        positions = selector.window.positions(ids)
        outside = positions < 0
        if outside.any():
            outside &= self._holdout.window.positions(ids) < 0
        waiting = np.flatnonzero(self._are_waiting(ids, outside, selector))
        stored, absent = len(ids) - int(outside.sum()), int(outside.sum()) - len(waiting)
        taken, positions = given[positions >= 0], positions[positions >= 0]

        old = self._topped_up(selector)
        new = [name for name in names if name not in old]
        self._values.check_fields(new, selector)
        answers = dict(self._too_many(names, selector, stored))
        answers.update(self._values.too_wide(new, selector, taken))
        for name in [name for name in names if name in old and name not in answers]:
            answers[name] = self._top_up(selector, name, positions, taken, given[waiting])
        if new := [name for name in new if name not in answers]:
            verdicts = self._propose(selector, new, taken, positions)
            answers.update(zip(new, to_answers(verdicts, selector.settings, service), strict=True))

        kept = [answers[name] for name in names if answers[name].code in _KEPT]
        gaps_only = selector.settings.switches.owns_names
        for answer in kept:
            field, values = _field_of(answer, selector), self._values.column(answer.name, given)
            values = tidied(values) if selector.settings.switches.reads_text else values
            self._holdout.backfill(field, ids, values, gaps_only=gaps_only)
            if absent:
                reason = f"{answer.reason} {absent:,} {_ABSENT}"
                answers[answer.name] = msgspec.structs.replace(answer, reason=reason)
        if len(waiting) and kept:
            late = {
                _field_of(each, selector): self._values.column(each.name, given[waiting])
                for each in kept
            }
            self._labels.backfill([ids[i] for i in waiting.tolist()], late)
        return [answers[name] for name in names]

    def _topped_up(self, selector: Selector) -> set[str]:
        """Give the names under which these values are more of the same, and no candidate."""
        if self._events[0].check or self._events[0].replace:
            return set()
        held = (selector.waiting(name) for name in selector.held)
        return {*in_fit(selector), *(each.name for each in held if each and not each.check)}

    def _are_waiting(self, ids: list[str], absent: Mask, selector: Selector) -> Mask:
        """Mark those of the absent rows that await their label, if their values are kept."""
        marked = np.zeros(len(ids), dtype=bool)
        if selector.settings.switches.keeps_backfills and absent.any():
            marked[absent] = self._labels.among(list(itertools.compress(ids, absent)))
        return marked

    def _top_up(
        self, selector: Selector, name: str, positions: Integers, taken: Integers, waiting: Integers
    ) -> Answer:
        column = self._values.column(name, taken)
        try:
            selector.top_up(name, positions, column, source=self._events[0].source)
        except InputError as error:
            return Answer(name, "skipped", error.code, f"{error}.", 0.0, selector.wealth, 0)
        count, late = (
            int((~columns.missing(c)).sum()) for c in (column, self._values.column(name, waiting))
        )
        reason = f"It is in the model or held already; {count:,} values were stored."
        reason += (
            f" Another {late:,} are for rows that await their label, and fill only gaps."
            * bool(late)
        )
        return Answer(name, "skipped", "topped_up", reason, 0.0, selector.wealth, count + late)

    def _too_many(
        self, names: list[str], selector: Selector, stored: int
    ) -> Iterator[tuple[str, Answer]]:
        """Skip each candidate whose values for so many rows would not fit if they were kept."""
        windows = (selector.window, self._holdout.window)
        rows = sum(map(len, windows))
        texts = {j: TextPool(self._values.row(j)).cells for j in self._values.text_rows}
        widest = max(self._values.widths.values(), default=1) * field_cells(stored, rows)
        most = widest + max(texts.values(), default=0)
        free = self._budget.free_cells(selector, most)
        for name in names if free < most else ():
            cells, width = texts.get(self._values.starts[name], 0), self._values.widths.get(name)
            for field in [f"{name}.{j}" for j in range(width)] if width else [name]:
                count = sum(each.count(field) for each in windows)
                cells += field_cells(count + stored, rows) - field_cells(count, rows)
            if cells > max(free, 0):
                yield name, too_large(name, self._budget.too_many(cells, free), selector)

    def _propose(
        self, selector: Selector, names: list[str], taken: Integers, positions: Integers
    ) -> Verdicts:
        by_name, asked = self._values.text_rows or self._values.widths, asking(self._events[0])
        asked["allow_leak"] = any(event.allow_leak for event in self._events)
        return selector.propose(
            {n: self._values.column(n, taken) for n in names}
            if by_name
            else self._values.matrix(names, taken).T,
            names,
            categorical=self._values.declared.intersection(names),
            positions=positions,
            **asked,
        )


def _rows_until_changed(window: Window, positions: Integers, surplus: int) -> int:
    """Bound from below the rows that make a backfill whole, or leave it with too few.

    It has enough rows now, and `surplus` more. Each written row brings at most one of its rows, and
    once the window is full, pushes out at most one.
    """
    present, free = np.flatnonzero(positions >= 0), window.capacity - len(window)
    count, departures = len(present), np.arange(len(present))
    # Earlier ids count as gone once one of its rows is the oldest. All later ones must have come.
    absent_after = len(positions) - present - (count - departures)
    sliding = int(np.maximum(departures, absent_after).min(initial=len(positions)))
    oldest = free + int(positions[present].min(initial=len(window)))
    bounds = [len(positions) - count, max(sliding, oldest), free + surplus + 1]
    return min(bounds + [window.capacity - count] * int(positions[-1] >= 0))


def _field_of(answer: Answer, selector: Selector) -> str:
    """Name the field in which the window has kept a candidate's values."""
    waiting = selector.waiting(answer.name)
    if waiting is None or (answer.code == "topped_up" and answer.name in in_fit(selector)):
        return answer.name
    return waiting.field or answer.name
