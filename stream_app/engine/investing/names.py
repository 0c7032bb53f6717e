"""Whose a name is, and what a proposal may write under it.

Where the algorithm owns names:

- A name that is selected or held belongs to its source and its definition. One that passed a check
  belongs to its source, who may check a revised one.
- A value that a feature or a waiting candidate reads, or that came with a row, is *protected*: a
  backfill can only fill the gaps around it.
- Only an accepted replacement overwrites protected values, and never those that another reads.
- A backfill that is stored under an unprotected name leaves no earlier value there.
- A table feeds a field while something reads it. Then both the table and its values go.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from stream_app.engine.columns import Column, Integers, as_cells, as_numbers, missing, spread
from stream_app.engine.data.features import Feature
from stream_app.engine.data.reading import guess
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.expression import parse_expression
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.investing.request import Held, Request
from stream_app.engine.lifecycle import Stage, allows
from stream_app.engine.past.entity_table import TableJoin
from stream_app.engine.past.joined import JoinedFields
from stream_app.engine.verdicts import Code


class WaitingValues(Protocol):
    """The values of rows that await their label."""

    def move(self, source: str | None, target: str, carried: bool) -> None:
        """Give a field or a vector another's values, or none. `carried` says that rows have it."""


@dataclass
class Names:
    fitted: FittedWindow
    aside: dict[str, Held]
    """What is held or has passed a check, the oldest first."""
    owners: dict[str, str | None]
    """The selected features' sources. One that is not listed is anybody's."""
    backfilled: set[str]
    """As in `SelectorState`. It is empty unless the algorithm keeps observed fields."""
    joined: JoinedFields
    beside: Callable[[], Iterable[Window]] = tuple
    """Gives the model's other windows, whose values are erased and moved with this one's."""
    waiting: WaitingValues | None = None

    @property
    def held(self) -> list[str]:
        return [name for name, each in self.aside.items() if not each.passed]

    @property
    def observed(self) -> set[str]:
        """The fields and vectors that came with rows."""
        keeps = self.fitted.settings.switches.keeps_observed
        return _with_vectors(set(self.fitted.window.names) - self.backfilled if keeps else set())

    @property
    def reserved(self) -> set[str]:
        settings = self.fitted.settings
        named = settings.fields
        return {*named, *filter(settings.reserves, self.fitted.window.names if named else ())}

    def expressions(self) -> list[str]:
        """Give those of all that is selected, held or passed."""
        holders: list[Feature | Held] = [*self.fitted.features.values(), *self.aside.values()]
        return [each.expression for each in holders if each.expression is not None]

    def caveat(self, request: Request) -> str | None:
        """Warn of an aggregate that new rows will not feed."""
        parsed = parse_expression(request.expression).aggregates if request.expression else ()
        unfed = self.backfilled.difference(self.fitted.keys)
        read = sorted(unfed.intersection(n for each in parsed for n in each.fields))
        if not read:
            return None
        return f"New rows must carry {quoted(read[0])} themselves: an aggregate counts no top-up."

    def taken(self, request: Request) -> set[str]:
        """Give the names that `fault` may object to."""
        names = {*self.fitted.features, *self.aside, *self.reserved}
        return names | self.observed | self._read() if request.backfill else names

    def fault(self, name: str, request: Request, differs: Callable[[], bool]) -> Code | None:
        """Say why the request may not be tested under this name. `differs` compares its values."""
        waiting = self.aside.get(name)
        if name in self.reserved:
            return Code.RESERVED
        if request.replace:
            writes = request.backfill or (request.again and request.again.field)
            return Code.NAME_IN_USE if writes and name in self._read(name) else None
        if not allows("check" if request.check else "propose", self._stage(name)):
            is_same = self._is_same(self.fitted.features[name], request, differs)
            return Code.ALREADY_SELECTED if is_same else Code.NAME_IN_USE
        if waiting is not None and request.again is None:
            if not waiting.check and not self._is_same(waiting, request, differs):
                return Code.NAME_IN_USE
            if waiting.check and waiting.source != request.source:
                return Code.NAME_IN_USE
        protected = request.backfill and self.is_protected(name)
        changes = protected and (name in self.joined.lookups or differs())
        return Code.NAME_IN_USE if changes else None

    def explain(self, name: str, request: Request) -> str:
        """Say what has a name that is in use, and the way on."""
        holder = self.fitted.features.get(name) or self.aside.get(name)
        if request.replace or (holder is None and name not in self.observed):
            return (
                "Another feature is computed from the values under this name. Retire that one "
                "first, or use another name."
            )
        if holder is None:
            return (
                "Rows carry a field of this name, with other values. Use another name, or propose "
                "the field itself with no values."
            )
        stage = holder.stage if isinstance(holder, Held) else "selected"
        source = self._source(holder, request)
        if source != request.source:
            how = "with no source" if source is None else f"from the source {quoted(source)}"
        elif holder.expression is None and (join := self._join(holder)) != request.join:
            how = "and not from a table" if join is None else f"from a table {join}"
        else:
            how = "with other values" if holder.expression is None else "as another expression"
        return f"It is {stage}, {how}. Use another name, or ask to replace it (--replace)."

    def require_formula(self, name: str, expression: str) -> None:
        """Refuse to go on if a later check has put another definition under the name."""
        wanted, held = parse_expression(expression).root, self.aside.get(name)
        if held is None or not held.passed:
            return
        if held.expression is None or parse_expression(held.expression).root != wanted:
            found = "no formula" if held.expression is None else quoted(held.expression)
            raise InputError(
                f"The latest check of {quoted(name)} was of {found}, not of {quoted(expression)}. "
                "Check this one again, under a new id"
            )

    def top_up(
        self, holder: Feature | Held, positions: Integers, values: Column, source: str | None
    ) -> None:
        """Store more of its values, or refuse them all."""
        request = Request(source, backfill=True)
        field = (holder.field if isinstance(holder, Held) else None) or holder.name
        if not self._is_same(holder, request, lambda: self.would_change(field, positions, values)):
            reason = self.explain(holder.name, request).removesuffix(".")
            raise InputError(f"The name {quoted(holder.name)} is in use. {reason}", "name_in_use")
        self.fill(field, positions, values)

    def updated_by(self, name: str, request: Request) -> str | None:
        """Give the field whose table the request adds to, if it is no candidate."""
        waiting = None if name in self.fitted.features else self.aside.get(name)
        field = (waiting and waiting.field) or name
        lookup = self.joined.lookups.get(field)
        if lookup is None or request.check or request.replace:
            return None
        is_own = (lookup.state.source, lookup.state.join) == (request.source, request.join)
        in_use = (waiting and not waiting.check) or field in self._read(name)
        return field if is_own and in_use else None

    def drop_unread_tables(self) -> None:
        """Call it after whatever may have taken a feature out. Values that rows carried stay."""
        while self.joined.lookups and (
            unread := self.joined.lookups.keys() - self._read() - set(self.fitted.settings.fields)
        ):
            for field in sorted(unread):
                if field in self.observed:
                    self.joined.drop(field, erase=False)
                else:
                    self._erase(field)

    def would_change(self, name: str, positions: Integers, values: Column) -> bool:
        """Tell whether these values differ from those that the window has."""
        fields, window = spread(name, values).items(), self.fitted.window
        return any(differs(window.column(field)[positions], given) for field, given in fields)

    def store(
        self, name: str, positions: Integers, values: Column, request: Request, *, admitted: bool
    ) -> str | None:
        """Keep a tested backfill. Give its field, if it has to wait beside the name's values."""
        in_use = name in self.fitted.features or self.is_protected(name)
        waits = request.replace and in_use and not admitted
        field = f"{name} (waiting)" if waits else name
        while waits and (field in self.observed or field in self._read(name)):
            field += "'"
        if self.fitted.settings.switches.owns_names and (request.replace or not in_use):
            values = values.copy()  # They may be a view of what is erased.
            self._erase(field)
        self.fill(field, positions, values)
        return field if waits else None

    def fill(self, name: str, positions: Integers, values: Column) -> None:
        """Write values. Where names are owned, only into gaps."""
        window, switches = self.fitted.window, self.fitted.settings.switches
        new = spread(name, values).keys() - self.observed.intersection(window.names)
        if switches.keeps_observed and new:
            self.backfilled = self.backfilled.intersection(window.names) | new
        for write in storable(window, name, positions, values, gaps_only=switches.owns_names):
            self.fitted.set_values(*write)

    def set_aside(self, held: Held) -> None:
        """Beyond `max_features` passed checks, the oldest is forgotten."""
        if (earlier := self.aside.get(held.name)) and earlier.field not in (None, held.field):
            self.dismiss(held.name)
        if held.passed:
            self.aside.pop(held.name, None)
        self.aside[held.name] = held
        passed = [name for name, each in self.aside.items() if each.passed]
        for name in passed[: -self.fitted.settings.max_features]:
            self.dismiss(name)

    def dismiss(self, name: str) -> None:
        if (held := self.aside.pop(name, None)) and held.field:
            self._erase(held.field)

    def admit(self, feature: Feature, request: Request) -> None:
        """Give the name to a feature. Any earlier one of that name has been taken out."""
        name, waited = feature.name, request.again
        if waited is not None and waited.field:
            self._erase(name)
            for window in self.beside():
                _copy(window, waited.field, name, waited.width)
            if self.waiting is not None:
                self.waiting.move(waited.field, name, carried=False)
            values = self.fitted.window.values(waited.field, waited.width)
            self.fill(name, np.arange(len(values)), values)
            self.joined.move(waited.field, name)
        self.dismiss(name)
        self.fitted.admit(feature)
        self.owners = {n: s for n, s in self.owners.items() if n in self.fitted.features}
        self.owners.pop(name, None)
        if not request.own and self.fitted.settings.switches.owns_names:
            self.owners[name] = request.source
        self.void_proofs()

    def void_proofs(self) -> None:
        for name in [name for name, each in self.aside.items() if each.proof]:
            self.aside[name] = replace(self.aside[name], proof=None)

    def note_carried(self, fields: Mapping[str, Column], backfilled: Iterable[str] = ()) -> None:
        """Note that rows have come with these fields. Some had them only from a backfill."""
        self.backfilled -= {
            name
            for name in self.backfilled.difference(backfilled)
            if name in fields and not missing(fields[name]).all()
        }

    def is_protected(self, name: str) -> bool:
        """It leaves out what the name's own waiting candidate reads, which a new test succeeds."""
        return name in self.observed or name in self._read(name)

    def _stage(self, name: str) -> Stage:
        if name in self.fitted.features:
            return Stage.ACCEPTED
        return self.aside[name].stage if name in self.aside else Stage.FREE

    def _source(self, holder: Feature | Held, request: Request) -> str | None:
        if isinstance(holder, Held):
            return holder.source
        return self.owners.get(holder.name, request.source)

    def _is_same(
        self, holder: Feature | Held, request: Request, differs: Callable[[], bool]
    ) -> bool:
        if not self.fitted.settings.switches.owns_names:
            return True
        texts = holder.expression, request.expression
        ours, theirs = (text and parse_expression(text).root for text in texts)
        alike = self._source(holder, request) == request.source and ours == theirs
        return alike and not (
            request.backfill and (self._join(holder) != request.join or differs())
        )

    def _join(self, holder: Feature | Held) -> TableJoin | None:
        field = holder.field if isinstance(holder, Held) else None
        return self.joined.join_of(field or holder.name)

    def _read(self, but: str | None = None) -> set[str]:
        """Give the fields and vectors that features read, and all waiting candidates but one."""
        if not self.fitted.settings.switches.owns_names:
            return set()
        features = self.fitted.features.values()
        holders: list[Feature | Held] = [*features, *(h for n, h in self.aside.items() if n != but)]
        read = {each.partner.name for each in features if each.partner}
        read.update(self.fitted.keys.values())
        for each in holders:
            if each.expression is not None:
                expression = parse_expression(each.expression)
                read.update(expression.fields, expression.columns)
            else:
                field = each.field if isinstance(each, Held) else None
                read.update(_fields(field or each.name, each.width))
        return _with_vectors(read)

    def _erase(self, name: str) -> None:
        carried = self.waiting is not None and name in self.observed
        self.joined.drop(name, erase=True)
        for window in (self.fitted.window, *self.beside()):
            write = self.fitted.set_values if window is self.fitted.window else window.set_values
            for field in _fields(name, window.width(name)):
                if len(present := np.flatnonzero(~missing(window.column(field)))):
                    write(field, present, np.full(len(present), np.nan))
        if self.waiting is not None:
            self.waiting.move(None, name, carried)


def storable(
    window: Window, name: str, positions: Integers, values: Column, *, gaps_only: bool
) -> Iterator[tuple[str, Integers, Column]]:
    """Give each field of a backfill with what may be written."""
    for field, column in spread(name, values).items():
        gaps = missing(window.column(field)[positions]) if gaps_only else slice(None)
        yield field, positions[gaps], column[gaps]


def differs(observed: Column, given: Column) -> bool:
    """Tell whether some row has an observed value, and is given none, or more than a rounding."""
    old, new = _numbers(observed), _numbers(given)
    with np.errstate(over="ignore"):
        same = np.isclose(old, new, rtol=1e-12, atol=0) | (old.astype(np.float32) == new)
    if observed.dtype == object:
        same |= observed == as_cells(given)
    return not (same | missing(observed)).all()


def _numbers(column: Column) -> Column:
    found = guess(column) if column.dtype.hasobject else None
    return as_numbers(column, (found and found.spelling) or "")


def _copy(window: Window, source: str, target: str, width: int) -> None:
    for field, column in spread(target, window.values(source, width)).items():
        window.set_values(field, np.arange(len(column)), column.copy())


def _fields(name: str, width: int) -> list[str]:
    return [f"{name}.{index}" for index in range(width)] or [name]


def _with_vectors(fields: set[str]) -> set[str]:
    parts = (field.rpartition(".") for field in fields if "." in field)
    return fields | {stem for stem, _, index in parts if index.isdecimal()}
