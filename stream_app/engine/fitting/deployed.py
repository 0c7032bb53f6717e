"""What the deployed model knew on some rows: its logged score, and its inputs.

Both become controls. The score, on the link's scale, enters as a curve, which recalibrates it: or
else any candidate that goes with the score would get credit for its miscalibration. Each input
enters as a curve or a category, since a tree or a network has made more of it than a line.

Nothing says when a model was redeployed, so that is read from the scores: they change, and the
target does not. The rows from before each such point get a recalibration of their own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stream_app.engine.columns import Column, Floats, Integers, Mask, as_numbers, missing
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.families import Family
from stream_app.engine.data.features import KNOTS, Feature, to_curve
from stream_app.engine.linalg import orthogonal
from stream_app.engine.linalg.sums import Matrix
from stream_app.engine.spelling import NUMBER

ECHO_SHARE = 1e-3
"""A direction of which the controls leave less than this share is an echo of them."""

# Inputs get fewer knots and levels until the controls are within all three of these.
_ROWS_PER_CONTROL = 10
_MOST_CONTROLS = 400
_MOST_CONTROLS_OF_ALL_CLASSES = 1_600
_SHORTEST_DEPLOYMENT = 100
# Twice the log likelihood ratio that marks a redeployment, plus this many times the target's own.
_REDEPLOYED = 50
_TARGET_MOVES = 4
_MOST_TURNS = 3
_GLANCES = (16, 256, 4096)
_MOST_PARTNER_TERMS = 32


@dataclass(frozen=True, eq=False)
class Deployed:
    family: Family
    scores: Floats
    """On the target's scale, with a row for each row of the targets. None without a baseline."""
    inputs: dict[str, Column]
    categorical: frozenset[str]
    max_levels: int
    targets: Floats
    time_order: Integers | None

    def take(self, kept: Mask) -> "Deployed":
        inputs = {name: column[kept] for name, column in self.inputs.items()}
        scores, targets = self.scores[:, kept], self.targets[:, kept]
        return replace(self, scores=scores, inputs=inputs, targets=targets)

    @cached_property
    def links(self) -> Floats:
        return self.family.link(self.scores) if len(self.scores) else self.scores

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """How each score, and then each input that has a value, becomes terms."""
        rows, classes = self.targets.shape[1], len(self.targets)
        room = min(rows // _ROWS_PER_CONTROL, most_controls(classes))
        knots, levels = KNOTS, self.max_levels
        while True:
            features = tuple(self._described(knots, levels))
            spare = room - sum(len(feature.fills) for feature in features)
            if spare >= 0 or (knots < 3 and levels <= KNOTS):
                return features if knots > 2 else self._with_chief_curves(features, spare)
            knots, levels = knots - (levels <= 4 * KNOTS), max(levels // 2, KNOTS)

    def terms(self, features: Sequence[Feature]) -> Floats:
        """Give the terms of these features, which may be another set of rows'."""
        links, rows = iter(self.links), self.targets.shape[1]
        terms = [np.empty((0, rows))]
        for each in features:
            column = self.inputs[each.name] if each.name else next(links)
            same_width = column.shape[1:] == (each.width,) * bool(each.width)
            terms.append(each.terms(column if same_width else np.full(rows, np.nan)))
        return np.vstack(terms)

    @cached_property
    def controls(self) -> Floats:
        """The features' terms, and then how each earlier deployment's scores differ."""
        terms = self.terms(self.features)
        scored = np.vstack((np.ones(terms.shape[1]), terms[: self._score_terms]))
        return np.vstack([terms, *(scored * earlier for earlier in self._earlier_deployments())])

    @cached_property
    def partners(self) -> list[Feature]:
        """The inputs on which a candidate's effect may depend."""
        inputs = self.features[len(self.scores) :]
        return [
            each for each in inputs if not each.width and len(each.fills) <= _MOST_PARTNER_TERMS
        ]

    def new_to_inputs(self, vectors: Floats) -> Floats:
        """Take away what the inputs explain, leaving the score aside."""
        return orthogonal.outside(self._input_span, vectors)

    def determines(self, column: Floats) -> bool:
        """Tell whether a column is a plain function of one input or score.

        Such a function, be it a logarithm, a square, a rank or a band, turns only a few times.
        """
        for order, tied in self._orders:
            steps = np.diff(column[order])
            known = ~np.isnan(steps)
            if 10 * known.sum() >= 9 * np.count_nonzero(column == column) and not (
                steps[tied & known].any()
            ):
                rising = steps[known & (steps != 0)] > 0
                if len(rising) and np.count_nonzero(rising[1:] != rising[:-1]) <= _MOST_TURNS:
                    return True
        return False

    def may_determine(self, columns: Matrix, chosen: Integers) -> Mask:
        """Mark each chosen column of a stack that `determines` might. A few rows clear most."""
        found = np.zeros(len(chosen), dtype=bool)
        for order, tied in self._orders if len(chosen) else ():
            left = np.arange(len(chosen))
            for rows in _GLANCES:
                steps = np.sign(np.diff(columns[chosen[left, None], order[:rows]]))
                turns = (steps[:, 1:] * steps[:, :-1] < 0).sum(axis=1)
                left = left[(turns <= _MOST_TURNS) & ~steps[:, tied[: rows - 1]].any(axis=1)]
                if not len(left):
                    break
            found[left] = True
        return found

    def _described(self, knots: int, levels: int) -> Iterator[Feature]:
        """A score's feature has no name, so that it cannot be taken for an input's."""
        for link in self.links:
            yield to_curve(Feature("", (float(link.mean()),)), link, max(knots, 4))
        read = self._read
        for index in range(len(read)):
            column = read.column(index)
            if not missing(column).all() and (feature := read.feature(index, column, levels)):
                yield (
                    to_curve(feature, column, knots) if feature.is_number and knots > 2 else feature
                )

    def _with_chief_curves(self, lines: tuple[Feature, ...], spare: int) -> tuple[Feature, ...]:
        """Spend the spare terms on curves for the inputs that the score follows most."""
        count, links = spare // (KNOTS - 1), orthogonal.standardised(self.links)
        if count <= 0 or not len(links):
            return lines
        intercept = orthogonal.constant_vector(links.shape[1])
        curves, followed = {}, {}
        for at, line in enumerate(lines):
            if line.name and line.is_number:
                column = as_numbers(self.inputs[line.name], line.spelling)
                if (curve := to_curve(line, column)).knots:
                    terms = orthogonal.standardised(curve.terms(column))
                    products = orthogonal.new_directions(intercept, terms) @ links.T
                    curves[at], followed[at] = curve, float(np.square(products).sum())
        chief = sorted(followed, key=followed.__getitem__, reverse=True)[:count]
        return tuple(curves[at] if at in chief else line for at, line in enumerate(lines))

    @cached_property
    def _read(self) -> Candidates:
        return Candidates.of_columns(
            [*self.inputs], [*self.inputs.values()], self.categorical, True
        )

    @property
    def _score_terms(self) -> int:
        return sum(len(feature.fills) for feature in self.features[: len(self.scores)])

    @cached_property
    def _input_span(self) -> Floats:
        intercept = orthogonal.constant_vector(self.targets.shape[1])
        terms = orthogonal.standardised(self.terms(self.features)[self._score_terms :])
        return np.vstack((intercept, orthogonal.new_directions(intercept, terms)))

    @cached_property
    def _orders(self) -> list[tuple[Integers, Mask]]:
        """For each score and each input that is a number: its rows in order, and their ties."""
        found = []
        for column in (*self.scores, *(c for c in self.inputs.values() if c.ndim == 1)):
            numbers = as_numbers(column, NUMBER)
            order = np.argsort(numbers)[: np.count_nonzero(numbers == numbers)]
            found.append((order, np.diff(numbers[order]) == 0))
        return found

    def _earlier_deployments(self) -> Iterator[Mask]:
        """Mark the rows before each redeployment: at most three, found by halving twice."""
        if not len(self.scores):
            return
        rows = self.targets.shape[1]
        order = np.arange(rows) if self.time_order is None else self.time_order
        links, targets = self.links[:, order], self.targets[:, order]
        if middle := _redeployment(links, targets):
            first = _redeployment(links[:, :middle], targets[:, :middle])
            last = _redeployment(links[:, middle:], targets[:, middle:])
            for start in filter(None, (first, middle, last and middle + last)):
                yield np.argsort(order) < start


def most_controls(classes: int) -> int:
    return min(_MOST_CONTROLS, _MOST_CONTROLS_OF_ALL_CLASSES // classes)


def _redeployment(links: Floats, targets: Floats) -> int:
    """Find where the scores' mean or spread changes, and the target's does not. 0 if nowhere."""
    if links.shape[1] < 3 * _SHORTEST_DEPLOYMENT:
        return 0
    evidence = _change(links)
    at = int(evidence.argmax())
    clear = evidence[at] > _REDEPLOYED * len(links) + _TARGET_MOVES * _change(targets)[at]
    return at + _SHORTEST_DEPLOYMENT if clear else 0


def _change(series: Floats) -> Floats:
    """Give twice the log likelihood ratio of a change of mean and variance at each point."""
    values, rows = orthogonal.standardised(series), series.shape[1]
    sizes = np.arange(_SHORTEST_DEPLOYMENT, rows - _SHORTEST_DEPLOYMENT + 1)
    evidence: Floats = np.zeros(len(sizes))
    for side, counts in ((values, sizes), (values[:, ::-1], rows - sizes)):
        means, squares = (np.cumsum(v, axis=1)[:, counts - 1] / counts for v in (side, side**2))
        ratios = np.maximum(rows * (squares - means**2), 0.01)[values.any(axis=1)]
        evidence -= counts * np.log(ratios).sum(axis=0)
    return evidence
