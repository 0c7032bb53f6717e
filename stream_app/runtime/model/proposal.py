"""A candidate event that names what rows carry: whether its rows are there, and its test."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_app.engine import columns
from stream_app.engine.columns import Mask
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.features import Feature
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.expression import parse_expression
from stream_app.engine.selector import Selector
from stream_app.runtime.model.budget import CellBudget, terms_of
from stream_app.runtime.model.disclosure import to_answers
from stream_app.runtime.model.runs import Coming
from stream_app.wire.events_out import Answer
from stream_app.wire.journal import Proposed
from stream_app.wire.model_settings import ServiceSettings, suggestion

# A spelling suggestion compares a name with every field.
_MOST_SUGGESTIONS = 5


class Shortfall(NamedTuple):
    """Why a candidate cannot be tested yet."""

    rows: int
    reason: str
    quiet: int = 0
    """Fewer further rows than this cannot change that, unless `last_id` is among them."""
    enough: bool = False
    """It has enough rows, but more of its own may be on their way."""
    last_id: str | None = None


class CarriedProposal:
    """Fields that rows carry, or one expression over them. Each is tested when it has its rows."""

    def __init__(self, event: Proposed, budget: CellBudget) -> None:
        self._event, self._budget = event, budget
        text = event.expression
        key = None if event.on is None else (event.on,)
        self._inputs = key if text is None else parse_expression(text).direct_fields
        self._fields = (key or ()) if text is None else parse_expression(text).fields
        self._read = frozenset(self._fields or event.names)

    def reads(self, names: set[str]) -> bool:
        return not self._read.isdisjoint(names)

    def concerns(self, names: set[str], settings: SelectorSettings) -> bool:
        """Tell whether rows with these fields and vectors may count for it."""
        # An expression may read selected ones, and through them any field. And any row may bring
        # the score, the weight or the class that makes another count.
        return self._inputs is not None or not settings.is_plain or self.reads(names)

    def look_ahead(self, coming: Coming, quiet: int, settings: SelectorSettings) -> None:
        """After the `quiet` ones, let no row pass that may concern it."""
        if self.concerns(set(), settings):
            coming.stop_at(coming.written(), quiet)
            return
        for field in coming.fields:
            if self.reads({field, field.removesuffix(".0")}):
                coming.stop_at(coming.carrying(field), quiet)

    def is_barred(
        self, names: list[str], selector: Selector, is_scarce: Callable[[str], bool]
    ) -> bool:
        """Tell whether each candidate needs a field that too few rows carry."""
        if not self._closed(selector).isdisjoint(names):
            return False
        if self._inputs is None:
            return all(map(is_scarce, names))
        computed = {each.name for each in selector.features if each.expression}
        return any(is_scarce(field) for field in self._inputs if field not in computed)

    def shortfalls(
        self, names: list[str], selector: Selector, needed: int, *, explain: bool, suggest: bool
    ) -> dict[str, Shortfall]:
        """The reasons are empty without `explain`, and have no spelling without `suggest`."""
        closed, short = self._closed(selector), dict[str, Shortfall]()
        selected = {each.name: each for each in selector.features}
        usable = None if selector.settings.is_plain else usable_rows(selector)
        problem = selector.problem if explain else None
        for name in names:
            fields = (name,) if self._inputs is None else self._inputs
            count, unusable = _count(fields, selector, selected, usable)
            # An aggregate has a value in many rows, however few carry what it reads.
            if unknown := [
                f for f in self._fields if f not in fields and f not in selector.window.fields
            ]:
                fields, count = tuple(unknown), 0
            if count < needed and name not in closed:
                reason = ""
                if explain:
                    hinted = suggest and len(short) < _MOST_SUGGESTIONS
                    reason = _absent(fields, selector, selected, hinted) or (
                        f"{count:,} rows in the window carry it; it needs {needed:,}."
                    )
                    reason += left_out(unusable, problem)
                short[name] = Shortfall(count, reason, needed - count)
        return short

    def test(self, names: list[str], selector: Selector, service: ServiceSettings) -> list[Answer]:
        event, answers = self._event, dict(self._too_wide(names, selector))
        common = asking(event)
        if fitting := [name for name in names if name not in answers]:
            if event.expression is not None:
                verdicts = selector.propose_expression(names[0], event.expression, **common)
            else:
                categorical = set(event.categorical).intersection(fitting)
                verdicts = selector.propose_fields(fitting, categorical=categorical, **common)
            tested = to_answers(verdicts, selector.settings, service)
            answers.update(zip(fitting, tested, strict=True))
        return [answers[name] for name in names]

    def _closed(self, selector: Selector) -> set[str]:
        """Give the names that are answered at once, since they are no candidates."""
        return {*(() if self._event.replace else in_fit(selector)), *selector.settings.fields}

    def _too_wide(self, names: list[str], selector: Selector) -> Iterator[tuple[str, Answer]]:
        window, settings = selector.window, selector.settings
        most = max(settings.max_levels + 1, len(window.fields))
        if (spare := self._budget.spare_terms(selector, most)) == most:
            return
        closed = self._closed(selector)
        declared = {*self._event.categorical, *settings.categorical, *window.categorical}
        for name in [name for name in names if name not in closed]:
            if self._inputs is not None:
                terms = settings.max_levels if name in settings.categorical else 1
            else:
                terms = window.width(name) or terms_of(
                    window.column(name), name in declared, settings
                )
            if terms > spare:
                yield name, too_large(name, self._budget.too_wide(selector, terms, spare), selector)


def asking(event: Proposed) -> dict[str, Any]:
    """Give what an event asks of its test, as the selector takes it."""
    return {name: getattr(event, name) for name in ("source", "allow_leak", "check", "replace")}


def too_large(name: str, reason: str, selector: Selector) -> Answer:
    return Answer(name, "skipped", "too_large", reason, 0.0, selector.wealth, 0)


def in_fit(selector: Selector) -> list[str]:
    """Unlike `selected`, this has the shipped features that are now the baseline's inputs."""
    return [feature.name for feature in selector.features]


def usable_rows(selector: Selector) -> Mask:
    """Mark the rows that count toward `min_rows`. Where no test can be made, waiting is no use."""
    return np.ones(selector.rows, dtype=bool) if selector.problem else selector.usable


def left_out(count: int, problem: str | None) -> str:
    if problem:
        return f" Besides, {problem}"
    return f" Another {count:,} lack a baseline, a known class or a weight above 0." * bool(count)


def _count(
    fields: Sequence[str], selector: Selector, selected: dict[str, Feature], usable: Mask | None
) -> tuple[int, int]:
    """Count the usable rows that carry all of these, and the other rows that do."""
    window, vectors = selector.window, selector.settings.switches.own_model
    widths = {name: vectors and window.width(name) for name in fields if name not in selected}
    if any(not width and name not in window.fields for name, width in widths.items()):
        return 0, 0
    if usable is None and len(fields) == 1 and widths.get(fields[0]) == 0:
        return window.count(fields[0]), 0
    carried = np.ones(len(window), dtype=bool)
    for name in fields:
        if name in selected:
            carried &= ~columns.missing(selector.values(name))
        else:
            carried &= window.carried(name, widths[name])
    count = int(np.count_nonzero(carried if usable is None else carried & usable))
    return count, int(np.count_nonzero(carried)) - count


def _absent(
    fields: Sequence[str], selector: Selector, selected: dict[str, Feature], suggest: bool
) -> str | None:
    """Say which of the fields no row carries, if there is one."""
    window = selector.window
    for field in [name for name in fields if name not in window.fields and name not in selected]:
        if window.width(field):
            try:
                selector.settings.require_own_model("A vector")
            except InputError as error:
                return str(error)
        elif selector.rows:
            hint = suggestion(field, [*window.names, *selected]) if suggest else ""
            return f"No row in the window carries {quoted(field)}{hint or '.'}"
    return None
