"""One candidate event in memory: whether its rows are there, and its test."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_app.engine import columns
from stream_app.engine.columns import Column, Integers, Mask
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.rows import Rows
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.expression import parse_expression
from stream_app.engine.selector import Selector
from stream_app.engine.verdicts import Verdicts
from stream_app.runtime.model.disclosure import to_answers
from stream_app.runtime.model.holdout import Holdout
from stream_app.wire import limits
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

    def concerns(self, rows: Rows, settings: SelectorSettings) -> bool:
        # An expression may read selected ones, and through them any field. And any row may bring
        # the score, the weight or the class that makes another count.
        if self._inputs is not None or not settings.is_plain:
            return True
        fields = set(rows.features)
        if settings.switches.own_model:
            fields |= {field.removesuffix(".0") for field in fields}
        return not fields.isdisjoint(self._event.names)

    def shortfalls(self, names: list[str], selector: Selector, needed: int) -> dict[str, Shortfall]:
        usable, short = _usable(selector), {}
        closed = {*_in_fit(selector), *selector.settings.fields}
        for name in names:
            fields = (name,) if self._inputs is None else self._inputs
            carried = np.ones(selector.rows, dtype=bool)
            for field in fields:
                carried &= ~columns.missing(selector.values(field))
            count, unusable = int((carried & usable).sum()), int((carried & ~usable).sum())
            if count < needed and name not in closed:
                reason = _too_few_carry(fields, count, needed, selector)
                short[name] = Shortfall(count, reason + _left_out(unusable, selector))
        return short

    def test(self, names: list[str], selector: Selector, service: ServiceSettings) -> list[Answer]:
        event = self._event
        common: dict[str, Any] = {"source": event.source, "allow_leak": event.allow_leak}
        if event.expression is not None:
            verdicts = selector.propose_expression(names[0], event.expression, **common)
        else:
            categorical = [name for name in event.categorical if name in names]
            verdicts = selector.propose_fields(names, categorical=categorical, **common)
        return to_answers(verdicts, selector.settings, service)


class BackfillProposal:
    """Values by row id, from one or more events. They are tested together."""

    def __init__(self, events: Sequence[Proposed], holdout: Holdout) -> None:
        self._events, self._holdout = events, holdout
        # Where a row's value is given twice, the later one counts.
        ids = itertools.chain.from_iterable(event.ids or () for event in events)
        self._index = dict(zip(ids, itertools.count()))

    def concerns(self, rows: Rows, settings: SelectorSettings) -> bool:
        return not self._index.keys().isdisjoint(rows.ids or ())

    def shortfalls(self, names: list[str], selector: Selector, needed: int) -> dict[str, Shortfall]:
        window = selector.window
        ids = list(self._index)
        positions = window.positions(ids)[~self._holdout.holds(ids, selector)]
        present = np.flatnonzero(positions >= 0)
        count, given = len(present), len(positions)
        unusable = int(np.count_nonzero(~_usable(selector)[positions[present]]))
        if _kept(selector).issuperset(names):
            needed, unusable = min(1, given), 0
        if count - unusable < needed <= count:
            reason = f"{count - unusable:,} of its rows can be used; it needs {needed:,}."
            reason += _left_out(unusable, selector)
            return dict.fromkeys(names, Shortfall(count - unusable, reason))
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

        kept, observed = _kept(selector), selector.observed
        new = [name for name in names if name not in kept]
        self._check_room(new, selector)
        answers = {
            name: _top_up(selector, name, positions, self._column(values, name))
            for name in names
            if name in kept
        }
        refused = {name for name, answer in answers.items() if answer.code != "topped_up"}
        if new:
            verdicts = self._propose(selector, new, values, positions)
            answers.update(zip(new, to_answers(verdicts, selector.settings, service), strict=True))

        kept = _kept(selector) - refused
        for name in [name for name in names if name in kept]:
            self._holdout.backfill(name, ids, self._column(self._values, name)[given], observed)
            if absent:
                reason = f"{answers[name].reason} {absent:,} {_ABSENT}"
                answers[name] = msgspec.structs.replace(answers[name], reason=reason)
        return [answers[name] for name in names]

    def _check_room(self, names: list[str], selector: Selector) -> None:
        """Refuse vectors that would take the window past its limit of fields."""
        widths = self._events[0].vectors
        if fields := {f"{name}.{j}" for name in names for j in range(widths.get(name, 0))}:
            count = len(fields.union(selector.window.names))
            limits.check_count(count, limits.COLUMNS, "fields, with those that the window has,")

    def _propose(
        self, selector: Selector, names: list[str], values: NDArray[Any], positions: Integers
    ) -> Verdicts:
        declared = {name for event in self._events for name in event.categorical}
        table: Any
        if values.dtype == object or self._events[0].vectors:
            table = {name: self._column(values, name) for name in names}
        else:
            some = len(names) < len(values)
            table = (values[[self._starts[name] for name in names]] if some else values).T
        return selector.propose(
            table,
            names,
            source=self._events[0].source,
            categorical=declared.intersection(names),
            positions=positions,
            allow_leak=any(event.allow_leak for event in self._events),
        )

    def _column(self, values: NDArray[Any], name: str) -> Column:
        """Take a candidate's column, or its vector, from some columns of `_values`."""
        start, width = self._starts[name], self._events[0].vectors.get(name)
        return columns.to_values(values[start : start + width].T if width else values[start], name)

    @cached_property
    def _starts(self) -> dict[str, int]:
        """Each candidate's first row in `_values`."""
        names, widths = self._events[0].names, self._events[0].vectors
        ends = itertools.accumulate((widths.get(name, 1) for name in names), initial=0)
        return dict(zip(names, ends, strict=False))

    @cached_property
    def _values(self) -> NDArray[Any]:
        names, widths = self._events[0].names, self._events[0].vectors
        count = len(names) - len(widths) + sum(widths.values())
        parts = [unpack_candidates(each.values, count) for each in self._events if each.values]
        if len(parts) == 1:
            return parts[0]
        if any(part.dtype == object for part in parts):
            parts = [columns.as_cells(part) for part in parts]
        return np.concatenate(parts, axis=1)


def _in_fit(selector: Selector) -> list[str]:
    """Unlike `selected`, this has the shipped features that are now the baseline's inputs."""
    return [feature.name for feature in selector.features]


def _kept(selector: Selector) -> set[str]:
    return {*_in_fit(selector), *selector.held}


def _usable(selector: Selector) -> Mask:
    """Mark the rows that count toward `min_rows`. Where no test can be made, waiting is no use."""
    return np.ones(selector.rows, dtype=bool) if selector.problem else selector.usable


def _left_out(count: int, selector: Selector) -> str:
    if problem := selector.problem:
        return f" Besides, {problem}"
    return f" Another {count:,} lack a baseline, a known class or a weight above 0." * bool(count)


def _top_up(selector: Selector, name: str, positions: Integers, column: Column) -> Answer:
    count = int(np.count_nonzero(~columns.missing(column)))
    try:
        selector.top_up(name, positions, column, correct=False)
    except InputError as error:
        return Answer(name, "skipped", error.code, f"{error}.", 0.0, selector.wealth, 0)
    reason = f"It is in the model or held already; {count:,} values were stored."
    return Answer(name, "skipped", "topped_up", reason, 0.0, selector.wealth, count)


def _too_few_carry(fields: Sequence[str], count: int, needed: int, selector: Selector) -> str:
    known = [*selector.window.names, *_in_fit(selector)]
    for field in fields:
        if field not in known and selector.window.width(field):
            try:
                selector.settings.require_own_model("A vector")
            except InputError as error:
                return str(error)
        elif selector.rows and field not in known:
            return f"No row in the window carries {quoted(field)}{suggestion(field, known) or '.'}"
    return f"{count:,} rows in the window carry it; it needs {needed:,}."
