"""A window, the features selected on it, and their fit.

Every change to the window goes through here, so that what is derived from it is never stale. All
that is derived is a function of the window and the features alone, so none of it needs storing.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from stream_app.engine.columns import Column, Floats, Integers, is_plain, missing
from stream_app.engine.data.features import Feature
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError
from stream_app.engine.expression import Expression, parse_expression, written_out
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.sliding import SlidingFit, Solution
from stream_app.engine.linalg.moments import Moments, moments_in_place, moments_of

# A fit of up to this many plain fields keeps moments, which the kernel takes from the window's
# buffers. Other terms would have to be built for them, and a category's are often all zero.
_MOST_SUMMED_FIELDS = 63


@dataclass
class _KeptBasis:
    positions: Integers
    basis: Basis
    features: int = 0


class FittedWindow:
    def __init__(self, window: Window, features: Iterable[Feature] = ()) -> None:
        self.window = window
        self.features: dict[str, Feature] = {}
        """By name, in order of entry."""
        # For each computed feature: its expression, and the earlier computed features it reads.
        self._computed: dict[str, tuple[Expression, frozenset[str]]] = {}
        self._refit()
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
        window, names = self.window, [feature.name for feature in features]
        buffers = window.buffers(names) if self._fields.issuperset(names) else ()
        if buffers and not any(buffer.dtype.hasobject for buffer in buffers):
            shift = window.first - window.base
            slots = slice(part.start + shift, part.stop + shift)
            rows = [buffer[slots] for buffer in buffers]
        else:
            rows = [row for feature in features for row in self._unfilled_terms(feature, part)]
            rows.append(window.y[part])
        values = np.array(rows)
        # Plain numbers are filled here all at once, which is far quicker than one at a time.
        if not is_plain(values.ravel()) and (absent := np.isnan(values[:-1])).any():
            fills = np.concatenate([feature.fills for feature in features])
            np.copyto(values[:-1], fills[:, None], where=absent)
        return values

    def moments(self, features: Collection[Feature], part: slice) -> Moments | None:
        """Give the moments of `terms_and_target` from the fit's, if it keeps any."""
        first, names = self.window.first, [feature.name for feature in features]
        moments = self._fit.moments(first, first + part.start, first + part.stop)
        if moments is None or names == self.term_names:
            return moments
        return moments.of([*map(self.term_names.index, names), len(self.term_names)])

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

    def keep_basis(self, before: Basis, after: Basis) -> None:
        """Spare `basis` the work of extending `before` by the features admitted since it gave it.

        `after` must be that extension, by their terms on the same rows.
        """
        for kept in self._bases.values():
            if kept.basis is before:
                kept.basis, kept.features = after, len(self.features)

    def solve(self) -> Solution:
        """Give the fit on the whole window, with one coefficient for each term."""
        if not len(self.window):
            return Solution(np.zeros(len(self.term_names)), 0.0, 0.0)
        return self._fit.solve(self.window.first, self.window.end)

    def _refit(self) -> None:
        """Start the fit again, for the features as they now are."""
        features = self.features.values()
        self.term_names = [name for feature in features for name in feature.term_names]
        self._fields = {feature.name for feature in features if feature.is_field}
        summed = len(self._fields) == len(features) <= _MOST_SUMMED_FIELDS
        self._fit = SlidingFit(self._read, self._moments if summed else None)

    def _moments(self, start: int, stop: int) -> Moments:
        buffers, base = self.window.buffers(self.features), self.window.base
        found = moments_in_place(buffers, start - base, stop - base) if buffers else None
        return found or moments_of(self._read(start, stop))

    def _unfilled_terms(self, feature: Feature, part: slice) -> Floats:
        column = self.values(feature.name, part)
        if feature.levels or feature.marks_missing or column.dtype.hasobject:
            return feature.terms(column, np.arange(part.start, part.stop) + self.window.first)
        return column[None]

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
