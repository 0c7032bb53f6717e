"""One candidate event in memory: whether its rows are there, and its test."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_app.engine import columns
from stream_app.engine.columns import Integers
from stream_app.engine.data.rows import Rows
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.expression import parse_expression
from stream_app.engine.selector import Selector
from stream_app.engine.verdicts import Verdicts
from stream_app.runtime.model.disclosure import to_answers
from stream_app.runtime.model.holdout import Holdout
from stream_app.wire.events_out import Answer
from stream_app.wire.journal import Proposed
from stream_app.wire.model_settings import ServiceSettings, suggestion
from stream_app.wire.packing import unpack_candidates

_ABSENT = "of its values were not kept, since their rows are not in the window."


class Shortfall(NamedTuple):
    """Why a candidate cannot be tested yet."""

    rows: int
    reason: str
    enough: bool = False
    """It has enough rows, but more of its own may be on their way."""


class CarriedProposal:
    """Fields that rows carry, or one expression over them. Each is tested when it has its rows."""

    def __init__(self, event: Proposed) -> None:
        self._event = event
        text = event.expression
        self._inputs = None if text is None else parse_expression(text).fields

    def concerns(self, rows: Rows) -> bool:
        # An expression may read selected ones, and through them any field.
        return self._inputs is not None or not rows.features.keys().isdisjoint(self._event.names)

    def shortfalls(self, names: list[str], selector: Selector, needed: int) -> dict[str, Shortfall]:
        window, short = selector.window, {}
        for name in names:
            fields = (name,) if self._inputs is None else self._inputs
            carried = np.ones(len(window), dtype=bool)
            for field in fields:
                carried &= ~columns.missing(selector.values(field))
            count = int(carried.sum())
            if count < needed and name not in selector.selected:
                short[name] = Shortfall(count, _too_few_carry(fields, count, needed, selector))
        return short

    def test(self, names: list[str], selector: Selector, service: ServiceSettings) -> list[Answer]:
        event = self._event
        common: dict[str, Any] = {"source": event.source, "allow_leak": event.allow_leak}
        if event.expression is not None:
            verdicts = selector.propose_expression(names[0], event.expression, **common)
        else:
            categorical = [name for name in event.categorical if name in names]
            verdicts = selector.propose_fields(names, categorical=categorical, **common)
        return to_answers(verdicts, service)


class BackfillProposal:
    """Values by row id, from one or more events. They are tested together."""

    def __init__(self, events: Sequence[Proposed], holdout: Holdout) -> None:
        self._events, self._holdout = events, holdout
        # Where a row's value is given twice, the later one counts.
        ids = itertools.chain.from_iterable(event.ids or () for event in events)
        self._index = dict(zip(ids, itertools.count()))

    def concerns(self, rows: Rows) -> bool:
        return not self._index.keys().isdisjoint(rows.ids or ())

    def shortfalls(self, names: list[str], selector: Selector, needed: int) -> dict[str, Shortfall]:
        window = selector.window
        ids = list(self._index)
        positions = window.positions(ids)[~self._holdout.holds(ids, window)]
        present = np.flatnonzero(positions >= 0)
        count, given = len(present), len(positions)
        if {*selector.selected, *selector.held}.issuperset(names):
            needed = min(1, given)
        if count < needed:
            advice = "Send more values under the same name" if given < needed else "Send the rows"
            reason = f"{count:,} of its {given:,} rows are in the window; it needs {needed:,}."
            return dict.fromkeys(names, Shortfall(count, f"{reason} {advice}."))
        # Ids listed before the window's oldest row have left it, and will not come.
        gone = int(present[0]) if count and window.first and positions[present].min() == 0 else 0
        if count + gone == given or (count == window.capacity and positions[-1] >= 0):
            return {}
        reason = (
            f"{count:,} of its {given:,} rows are in the window; it waits briefly for the rest."
        )
        return dict.fromkeys(names, Shortfall(count, reason, enough=True))

    def test(self, names: list[str], selector: Selector, service: ServiceSettings) -> list[Answer]:
        """Store the values of features that are selected or held, and test the others."""
        ids, given = list(self._index), np.fromiter(self._index.values(), np.int64)
        positions = selector.window.positions(ids)
        absent = np.count_nonzero((positions < 0) & (self._holdout.window.positions(ids) < 0))
        taken, positions = given[positions >= 0], positions[positions >= 0]
        whole = np.array_equal(taken, np.arange(self._values.shape[1]))
        values = self._values if whole else self._values[:, taken]

        kept = {*selector.selected, *selector.held}
        new = [j for j, name in enumerate(names) if name not in kept]
        observed = selector.observed
        answers = {
            j: _top_up(selector, name, positions, values[j])
            for j, name in enumerate(names)
            if name in kept
        }
        if new:
            some = values[new] if answers else values
            verdicts = self._propose(selector, [names[j] for j in new], some, positions)
            answers.update(zip(new, to_answers(verdicts, service), strict=True))

        kept = {*selector.selected, *selector.held}
        for j, name in enumerate(names):
            if name in kept and answers[j].code not in ("computed", "name_in_use"):
                column = columns.to_column(self._values[j, given], name)
                self._holdout.backfill(name, ids, column, only_gaps=name in observed)
                if absent:
                    reason = f"{answers[j].reason} {absent:,} {_ABSENT}"
                    answers[j] = msgspec.structs.replace(answers[j], reason=reason)
        return [answers[j] for j in range(len(names))]

    def _propose(
        self, selector: Selector, names: list[str], values: NDArray[Any], positions: Integers
    ) -> Verdicts:
        declared = {name for event in self._events for name in event.categorical}
        return selector.propose(
            dict(zip(names, values, strict=True)) if values.dtype == object else values.T,
            None if values.dtype == object else names,
            source=self._events[0].source,
            categorical=declared.intersection(names),
            positions=positions,
            allow_leak=any(event.allow_leak for event in self._events),
        )

    @cached_property
    def _values(self) -> NDArray[Any]:
        parts = [unpack_candidates(e.values, len(e.names)) for e in self._events if e.values]
        if len(parts) == 1:
            return parts[0]
        if any(part.dtype == object for part in parts):
            parts = [columns.as_cells(part) for part in parts]
        return np.concatenate(parts, axis=1)


def _top_up(selector: Selector, name: str, positions: Integers, values: NDArray[Any]) -> Answer:
    column = columns.to_column(values, name)
    count = int(np.count_nonzero(~columns.missing(column)))
    try:
        selector.top_up(name, positions, column, correct=False)
    except InputError as error:
        return Answer(name, "skipped", error.code, f"{error}.", 0.0, selector.wealth, 0)
    reason = f"It is in the model or held already; {count:,} values were stored."
    return Answer(name, "skipped", "topped_up", reason, 0.0, selector.wealth, count)


def _too_few_carry(fields: Sequence[str], count: int, needed: int, selector: Selector) -> str:
    known = [*selector.window.names, *selector.selected]
    for field in fields:
        if selector.rows and field not in known:
            return f"No row in the window carries {quoted(field)}{suggestion(field, known) or '.'}"
    return f"{count:,} rows in the window carry it; it needs {needed:,}."
