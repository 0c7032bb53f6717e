"""A window, the features selected on it, and their fit.

Every change to the window goes through here, so that what is derived from it is never stale. All
that is derived is a function of the window and the features alone, so none of it needs storing.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from stream_app.engine.basis import Basis
from stream_app.engine.columns import Column, Floats, Integers, missing
from stream_app.engine.errors import InputError
from stream_app.engine.expression import Expression, parse_expression, written_out
from stream_app.engine.features import Feature
from stream_app.engine.fit import SlidingFit, Solution
from stream_app.engine.rows import Rows
from stream_app.engine.window import Window


@dataclass
class _KeptBasis:
    positions: Integers
    basis: Basis
    features: int = 0


class Model:
    def __init__(self, window: Window, features: Iterable[Feature] = ()) -> None:
        self.window = window
        self.features: dict[str, Feature] = {}
        """By name, in order of entry."""
        # For each computed feature: its expression, and the earlier computed features it reads.
        self._computed: dict[str, tuple[Expression, frozenset[str]]] = {}
        self._fit = SlidingFit(self._read)
        # One basis on all the rows, and one on the latest part of them.
        self._bases: dict[bool, _KeptBasis] = {}
        for feature in features:
            self.admit(feature)

    def write(self, rows: Rows) -> Integers:
        """Add or update rows, as `Window.write` does."""
        numbers = self.window.write(rows)
        self._forget(numbers[numbers >= 0])
        return numbers

    def set_values(self, name: str, positions: Integers, values: Column) -> None:
        self.window.set_values(name, positions, values)
        if name in self.features or any(name in e.fields for e, _ in self._computed.values()):
            self._forget(positions + self.window.first)

    def admit(self, feature: Feature) -> None:
        """Add a feature. Unless it is computed, its values are in the window under its name."""
        if feature.expression is not None:
            expression = parse_expression(feature.expression)
            self._computed[feature.name] = (expression, frozenset(self._computed))
        self.features[feature.name] = feature
        self._fit = SlidingFit(self._read)

    def remove(self, names: Collection[str]) -> list[str]:
        """Take features out. Expressions that read a removed one get its formula in its place.

        Gives the names removed, with any whose expression would thereby pass its limits.
        """
        features, removed = list(self.features.values()), []
        formulas: dict[str, str] = {}
        self.features, self._computed, self._bases = {}, {}, {}
        self._fit = SlidingFit(self._read)
        for feature in features:
            text = feature.expression and written_out(feature.expression, formulas)
            if feature.name not in names:
                with suppress(InputError):
                    self.admit(replace(feature, expression=text))
                    continue
            removed.append(feature.name)
            if text is not None:
                formulas[feature.name] = text
        return removed

    def values(self, name: str, part: slice = slice(None)) -> Column:
        """Give the values of a field, or of a selected expression."""
        if name in self._computed:
            return self._evaluate(*self._computed[name], part)
        return self.window.column(name)[part]

    def terms_and_target(self, features: Collection[Feature], part: slice) -> Floats:
        """Give a row for each of the features' terms, and a last one for the target."""
        rows: list[Floats] = []
        for feature in features:
            column = self.values(feature.name, part)
            if feature.levels or feature.marks_missing or column.dtype.hasobject:
                numbers = np.arange(part.start, part.stop) + self.window.first
                rows.extend(feature.terms(column, numbers))
            else:
                rows.append(column)
        values = np.array([*rows, self.window.y[part]])
        # Plain numbers are filled here all at once, which is far quicker than one at a time.
        if (absent := np.isnan(values[:-1])).any():
            fills = np.concatenate([feature.fills for feature in features])
            np.copyto(values[:-1], fills[:, None], where=absent)
        return values

    def evaluate(self, expression: Expression) -> Floats:
        """Compute an expression of fields and selected features for every row."""
        return self._evaluate(expression, frozenset(self._computed), slice(None))

    def coverage(self, name: str) -> float:
        """Give the share of the rows that have a value for this feature."""
        return float(np.mean(~missing(self.values(name)))) if len(self.window) else 0.0

    def basis(self, positions: Integers | None = None) -> Basis:
        """Give the fit on the rows at these positions, in that order, or else on all of them."""
        window = self.window
        whole = positions is None
        if positions is None:
            positions = np.arange(len(window))
        kept = self._bases.get(whole)
        if kept is None or not np.array_equal(kept.positions, positions):
            target = Basis.of_target(window.y[positions], self.time_order(positions))
            kept = self._bases[whole] = _KeptBasis(positions.copy(), target)
        for feature in list(self.features.values())[kept.features :]:
            terms = feature.terms(self.values(feature.name)[positions], positions + window.first)
            kept.basis = kept.basis.extended(terms)
            kept.features += 1
        return kept.basis

    @property
    def term_names(self) -> list[str]:
        return [name for feature in self.features.values() for name in feature.term_names]

    def solve(self) -> Solution:
        """Give the fit on the whole window, with one coefficient for each term."""
        if not len(self.window):
            return Solution(np.zeros(len(self.term_names)), 0.0, 0.0)
        return self._fit.solve(self.window.first, self.window.end)

    def _forget(self, numbers: Integers) -> None:
        if numbers.size:
            self._fit.forget(numbers)
            self._bases.clear()

    def _read(self, start: int, stop: int) -> Floats:
        first = self.window.first
        return self.terms_and_target(self.features.values(), slice(start - first, stop - first))

    def _evaluate(self, expression: Expression, computed: frozenset[str], part: slice) -> Floats:
        return expression.evaluate(
            {
                name: self.values(name, part)
                if name in computed
                else self.window.column(name)[part]
                for name in expression.fields
            }
        )

    def time_order(self, positions: Integers) -> Integers | None:
        """Give the order that sorts these positions by time, or None if they are sorted."""
        order = self.window.time_order()
        ranks = positions if order is None else np.argsort(order)[positions]
        return None if np.all(ranks[1:] > ranks[:-1]) else np.argsort(ranks)
