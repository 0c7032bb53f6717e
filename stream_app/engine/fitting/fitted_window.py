"""A window, the features selected on it, and their fit.

Every change to the window goes through here, so that what is derived from it is never stale. All
that is derived is a function of the window and the features alone, so none of it needs storing.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np

from stream_app.engine.columns import Column, Floats, Integers, Mask, as_numbers, missing, spread
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.checks import check_carried
from stream_app.engine.data.classes import Classes, SeenLabels, check_classes, classes_of
from stream_app.engine.data.features import Feature
from stream_app.engine.data.products import filled
from stream_app.engine.data.rows import Rows, time_or_sent
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError
from stream_app.engine.expression import Expression, parse_expression, written_out
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.design import Design
from stream_app.engine.fitting.fit import Fit, coefficient_names
from stream_app.engine.fitting.gaps import Gaps
from stream_app.engine.fitting.general import GeneralBasis, first_basis
from stream_app.engine.fitting.problem import Problem, usable
from stream_app.engine.linalg.moments import Moments, moments_in_place, moments_of
from stream_app.engine.linalg.sizes import array_bytes
from stream_app.engine.linalg.sliding import SlidingSolver, Solution
from stream_app.engine.operations import ROW_TIME
from stream_app.engine.spelling import NUMBER

# A fit of up to this many plain fields keeps moments, which the kernel takes from the window's
# buffers. Other terms would have to be built for them, and a category's are often all zero.
_MOST_SUMMED_FIELDS = 63
_EVALUATED_CELLS = 1 << 22
# A basis reads as many features at once as have this many values, which stay in a core's cache.
_READ_CELLS = 1 << 15


@dataclass
class _KeptBasis:
    positions: Integers
    categorical: frozenset[str]
    first: Basis
    """The fit with no feature."""
    basis: Basis
    features: int = 0


class FittedWindow:
    def __init__(
        self, window: Window, settings: SelectorSettings, features: Iterable[Feature] = ()
    ) -> None:
        self.window, self.settings = window, settings
        self._classes: Classes | None = None
        self._labels = SeenLabels()
        self._solution: Solution | None = None  # of a general fit
        self.features: dict[str, Feature] = {}
        """By name, in order of entry."""
        # For each computed feature: its expression, and the earlier computed features it reads.
        self._computed: dict[str, tuple[Expression, frozenset[str]]] = {}
        self._derived: Mapping[str, Column] = {}
        self._entities: tuple[Column, ...] = ()
        self.keys: dict[str, str] = {}
        """For each field that comes from a table, the field by which that is joined."""
        # One basis on all the rows, and one on the latest part of them.
        self._bases: dict[bool, _KeptBasis] = {}
        for feature in features:
            self._enter(feature)
        self._refit()

    @property
    def nbytes(self) -> int:
        """About how much memory the window and all that is derived from it hold."""
        bases = array_bytes(self._bases) if self._bases else 0
        return self.window.nbytes + self._solver.nbytes + self.gaps.nbytes + bases

    @contextmanager
    def trying(self, derived: Mapping[str, Column], entities: tuple[Column, ...]) -> Iterator[None]:
        """For one test, let expressions read these columns, and respect these entities too."""
        self._derived, self._entities, self._bases = derived, entities, {}
        try:
            yield
        finally:
            self._derived, self._entities, self._bases = {}, (), {}

    def grouped(self, keys: Iterable[str]) -> AbstractContextManager[None]:
        """For one test, take these fields for groups too."""
        return self.trying({}, entities) if (entities := self.entities(keys)) else nullcontext()

    def entities(self, keys: Iterable[str]) -> tuple[Column, ...]:
        """Give those of the fields that the settings do not name as groups already."""
        return tuple(self.window.column(key) for key in keys if key not in self.settings.groups)

    def keys_behind(self, names: Iterable[str], expression: str | None = None) -> tuple[str, ...]:
        """Name the keys of the tables that these fields and features, or else a formula, read."""
        if not self.keys:
            return ()
        read = set(names if expression is None else parse_expression(expression).fields)
        for name, (formula, _) in reversed(self._computed.items()):
            read.update(formula.fields if name in read else ())
        return tuple(sorted({self.keys[name] for name in read if name in self.keys}))

    def copy(self) -> "FittedWindow":
        """Give another fit on the same window, for the same test."""
        other = FittedWindow(self.window, self.settings, self.features.values())
        other._derived, other._entities = self._derived, self._entities
        return other

    def configure(self, settings: SelectorSettings) -> None:
        if settings.switches != self.settings.switches:
            self._bases.clear()
        plain, self.settings = self.settings.is_plain and settings.is_plain, settings
        self.gaps.forget(0)
        if not plain:
            self._forget(np.arange(self.window.first, self.window.end))

    def write(self, rows: Rows) -> Integers:
        """Add or update rows, as `Window.write` does."""
        end, numbers = self.window.end, self.window.write(rows)
        if 0 < len(numbers) == self.window.end - end:
            self._forget_whole()  # Nothing has been derived from new rows.
        else:
            self._forget(numbers[numbers >= 0])
        return numbers

    def resize(self, capacity: int) -> None:
        self.window.resize(capacity)
        self._forget(np.arange(self.window.first, self.window.end))

    def set_values(self, name: str, positions: Integers, values: Column) -> None:
        for field, column in spread(name, values).items():
            self.window.set_values(field, positions, column)
            if (
                field in self.features
                or field.rpartition(".")[0] in self.features
                or any(field in e.columns for e, _ in self._computed.values())
                or self.settings.reserves(field)
                or any(f.partner and f.partner.name == field for f in self.features.values())
            ):
                self._forget(positions + self.window.first)

    def admit(self, feature: Feature) -> None:
        """Add a feature. Unless it is computed, its values are in the window under its name."""
        self._enter(feature)
        self._refit()

    def remove(self, names: Collection[str]) -> list[str]:
        """Take features out. Expressions that read a removed one get its formula in its place.

        Gives the names removed, with any whose expression would thereby pass its limits.
        """
        features, removed = list(self.features.values()), []
        formulas: dict[str, str] = {}
        self.features, self._computed, self._bases = {}, {}, {}
        self._refit()
        for feature in features:
            text = feature.expression and written_out(feature.expression, formulas)
            fills = tuple(each for each in feature.factor_fills if each[0] not in formulas)
            if feature.name not in names:
                with suppress(InputError):
                    self.admit(replace(feature, expression=text, factor_fills=fills))
                    continue
            removed.append(feature.name)
            if text is not None:
                formulas[feature.name] = text
        return removed

    def values(self, name: str, part: slice = slice(None)) -> Column:
        """Give the values of a field or a vector, or of a selected expression."""
        if name in self._computed:
            return self._evaluate(*self._computed[name], part, {})
        if name in self.features:
            return self.window.values(name, self.features[name].width, part)
        return self.window.values(
            name, self.settings.switches.own_model and self.window.width(name), part
        )

    def evaluate(self, expression: Expression, fills: Iterable[tuple[str, float]] = ()) -> Floats:
        """Compute an expression of fields and selected features for every row."""
        return self._evaluate(expression, frozenset(self._computed), slice(None), dict(fills))

    def usable(self, name: str, part: slice = slice(None)) -> Column:
        """Give a feature's values as the fit reads them: in a number, other text is missing."""
        column, feature = self.values(name, part), self.features[name]
        return column if feature.levels else as_numbers(column, feature.spelling)

    def carried(self, name: str, part: slice = slice(None)) -> Mask:
        """Mark the rows that are evidence on a feature."""
        read = self.usable if self.settings.switches.text_is_missing else self.values
        return ~missing(read(name, part))

    def carried_end(self, names: Iterable[str], start: int) -> int:
        """Give the number after the last row, from number `start` on, that has any of the features.

        The rows beyond it have a label, and may still be waiting for their features.
        """
        window = self.window
        end = start = max(start, window.first)
        for name in names:
            if end == window.end or self.carried(name, slice(-1, None))[0]:
                return window.end
            present = np.flatnonzero(self.carried(name, slice(start - window.first, None)))
            end = max(end, start + int(present.max(initial=-1)) + 1)
        return end

    @property
    def classes(self) -> Classes:
        if self._classes is None:
            self._classes = classes_of(self.window, self.settings)
        return self._classes

    def check(self) -> None:
        """Raise InputError if the rows cannot give what the settings ask of them."""
        if not self.settings.is_plain:
            check_carried(self.window, self.settings)
            if not self._labels.suit(self.window, self.settings):
                check_classes(self.window, self.settings, self.classes)

    def counts(self, positions: Integers, classes: Classes | None = None) -> Mask:
        """Mark the rows that a fit can use."""
        return usable(self.window, self.settings, classes or self.classes, positions)

    def counted(self, positions: Integers, classes: Classes | None = None) -> Integers:
        return positions if self.settings.is_plain else positions[self.counts(positions, classes)]

    def design(
        self,
        names: Collection[str],
        positions: Integers,
        to_fit: bool = False,
        classes: Classes | None = None,
        keys: Iterable[str] = (),
    ) -> Design:
        """Read the rows at these distinct positions, in that order. At least one, and all, count.

        `to_fit` also takes their moments from the window's fit, so they are not summed again. The
        fields `keys` count as groups.
        """
        features = [self.features[name] for name in names]
        values, part = self._values(features, positions)
        entities = [column[positions] for column in self.entities(keys)]
        if entities or not self.settings.is_plain:
            problem = Problem.of(self.window, self.settings, classes or self.classes, positions)
            problem = problem.with_entities(entities)
            values[-1] = problem.targets[-1]
            return Design(values, features, problem=problem)
        summed = to_fit and len(positions) == part.stop - part.start
        return Design(values, features, self._kept_moments(list(names), part) if summed else None)

    def in_time_order(self, positions: Integers) -> Integers:
        order = self._time_order(positions)
        return positions if order is None else positions[order]

    def basis(self, positions: Integers | None = None) -> Basis:
        """Give the fit on the rows at these positions, in that order, or else on all of them."""
        window = self.window
        whole = positions is None
        if positions is None:
            positions = np.arange(len(window))
        kept = self._bases.get(whole)
        same = kept is not None and kept.categorical == window.categorical
        if kept is None or not same or not np.array_equal(kept.positions, positions):
            first = self._first_basis(positions)
            kept = self._bases[whole] = _KeptBasis(
                positions.copy(), window.categorical, first, first
            )
        features = list(self.features.values()) if len(positions) else []
        new, step = features[kept.features :], max(1, _READ_CELLS // max(len(positions), 1))
        if new and isinstance(kept.first, GeneralBasis):
            kept.basis, new = kept.first.extended(self._terms(features, positions)), []
        for at in range(0, len(new), step):
            sizes = [len(feature.fills) for feature in new[at:]]
            terms = self._terms(new[at : at + step], positions)
            kept.basis = kept.basis.extended_by_each(terms, sizes[:step], sum(sizes))
        kept.features = len(features)
        return kept.basis

    def keep_basis(self, before: Basis, after: Basis) -> None:
        """Spare `basis` the work of extending `before` by the features admitted since it gave it.

        `after` must be that extension, by their terms on the same rows. A general fit is not kept,
        since its last digits depend on the steps by which it was reached, and a restart has none.
        """
        for kept in () if isinstance(before, GeneralBasis) else self._bases.values():
            if kept.basis is before:
                kept.basis, kept.features = after, len(self.features)

    def solve(self) -> Solution:
        """Give the fit on the whole window, with one coefficient for each of its names."""
        if self.settings.is_plain and len(self.window):
            return self._solver.solve(self.window.first, self.window.end)
        if self._solution is None:
            if not len(positions := self.counted(np.arange(len(self.window)))):
                return Solution(np.zeros(len(self.coefficient_names)), 0.0, 0.0)
            self._solution = Fit(
                self.design(self.features, self.in_time_order(positions))
            ).solution()
        return self._solution

    @property
    def coefficient_names(self) -> list[str]:
        return coefficient_names(self.term_names, self.classes)

    def _first_basis(self, positions: Integers) -> Basis:
        window, order = self.window, self._time_order(positions)
        if self.settings.is_plain and not self._entities:
            basis = Basis.of_target(as_numbers(window.y[positions]), order)
            return replace(basis, spares_passes=self.settings.switches.spares_passes)
        problem = Problem.of(window, self.settings, self.classes, positions, order)
        return first_basis(problem.with_entities(column[positions] for column in self._entities))

    def _terms(self, features: Sequence[Feature], positions: Integers) -> Floats:
        return np.ascontiguousarray(self._values(features, positions)[0][:-1])

    def _values(self, features: Sequence[Feature], positions: Integers) -> tuple[Floats, slice]:
        """Give a design's values at these positions, and the run of rows that holds them."""
        part = slice(int(positions.min()), int(positions.max()) + 1)
        values = self._design(features, part).values
        if len(positions) < part.stop - part.start or (positions[1:] < positions[:-1]).any():
            values = values[:, positions - part.start]
        return values, part

    def _enter(self, feature: Feature) -> None:
        if feature.expression is not None:
            expression = parse_expression(feature.expression)
            self._computed[feature.name] = (expression, frozenset(self._computed))
        self.features[feature.name] = feature

    def _refit(self) -> None:
        """Start the fit again, for the features as they now are."""
        features, self._solution = self.features.values(), None
        self.term_names = [name for feature in features for name in feature.term_names]
        summed = len(features) <= _MOST_SUMMED_FIELDS and all(each.is_field for each in features)
        self._solver = SlidingSolver(self._read, self._moments if summed else None)
        self.gaps = Gaps(self.window, features, self.usable)

    def _moments(self, start: int, stop: int) -> Moments:
        buffers, base = self.window.buffers(self.features), self.window.base
        found = moments_in_place(buffers, start - base, stop - base) if buffers else None
        return found or moments_of(self._read(start, stop))

    def _kept_moments(self, names: list[str], part: slice) -> Moments | None:
        first = self.window.first
        moments = self._solver.moments(first, first + part.start, first + part.stop)
        if moments is None or names == self.term_names:
            return moments
        return moments.of([*map(self.term_names.index, names), len(self.term_names)])

    def _design(self, features: Sequence[Feature], part: slice) -> Design:
        window = self.window
        columns = (
            self._evaluate(*self._computed[each.name], part, dict(each.factor_fills))
            if each.expression
            else window.values(each.name, each.width, part)
            for each in features
        )
        y, first = as_numbers(window.y[part]), window.first + part.start
        return Design.of(features, columns, y, first, lambda name: window.values(name, 0, part))

    def _forget(self, numbers: Integers) -> None:
        if numbers.size:
            self._solver.forget(numbers)
            self.gaps.forget(oldest := int(numbers.min()))
            self._labels.forget(oldest)
            self._forget_whole()

    def _forget_whole(self) -> None:
        self._bases.clear()
        self._classes = self._solution = None

    def _read(self, start: int, stop: int) -> Floats:
        first = self.window.first
        return self._design([*self.features.values()], slice(start - first, stop - first)).values

    def _evaluate(
        self, expression: Expression, computed: frozenset[str], part: slice, fills: dict[str, float]
    ) -> Floats:
        # Each token may stand for a column that is in memory at the same time as the others.
        rows = range(len(self.window))[part]
        if len(rows) > (step := _EVALUATED_CELLS // len(expression.text)):
            parts = (slice(at, min(at + step, rows.stop)) for at in rows[::step])
            return np.concatenate([self._evaluate(expression, computed, p, fills) for p in parts])
        inputs = {
            name: self.values(name, part) if name in computed else self._field(name, part)
            for name in expression.columns
        }
        for name, fill in fills.items():  # A factor may have been retired since.
            factor = self.features.get(name)
            inputs[name] = filled(inputs[name], fill, factor.spelling if factor else NUMBER)
        return expression.evaluate(inputs, NUMBER * self.settings.switches.reads_text)

    def _field(self, name: str, part: slice) -> Column:
        if name == ROW_TIME and self.settings.switches.own_model:
            return time_or_sent(self.window.times[part], self.window.sent[part])
        return (
            self._derived[name][part]
            if name in self._derived
            else self.window.values(name, 0, part)
        )

    def _time_order(self, positions: Integers) -> Integers | None:
        """Give the order that sorts these positions by time, or None if they are sorted."""
        order = self.window.time_order()
        ranks = positions if order is None else np.argsort(order)[positions]
        return None if np.all(ranks[1:] > ranks[:-1]) else np.argsort(ranks)
