"""The design matrix: the one way in which features and a target become what a fit reads."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_app.engine.columns import Column, Floats, Mask, is_plain
from stream_app.engine.data.features import Feature, Inputs
from stream_app.engine.fitting.problem import Problem
from stream_app.engine.linalg.moments import Moments, moments_of

_FEWEST_GLITCHES = 5
_GLITCH_SHARE = 0.01
_GLITCH_RANGES = 4
# No value can be a glitch unless some value lies this many standard deviations from the mean.
_SUSPECT_DEVIATIONS = 5


@dataclass(frozen=True)
class Design:
    values: Floats
    """One row for each term, and a last one for the target."""
    features: Sequence[Feature]
    known_moments: Moments | None = None
    problem: Problem | None = None
    """Where the fit is more than plain least squares. Its last target is then the last row."""

    @classmethod
    def of(
        cls,
        features: Sequence[Feature],
        columns: Iterable[Column],
        y: Floats,
        first: int = 0,
        inputs: Inputs | None = None,
    ) -> "Design":
        """Expand each feature's column into its terms. The rows are numbered from `first`."""
        rows: list[Floats] = []
        for feature, column in zip(features, columns, strict=True):
            if not feature.is_line or column.dtype.hasobject:
                rows.extend(feature.terms(column, first, inputs))
            else:
                rows.append(column)
        values = np.array([*rows, y])
        # Plain numbers are filled here all at once, which is far quicker than one at a time.
        if not is_plain(values.ravel()) and (absent := np.isnan(values[:-1])).any():
            fills = np.concatenate([feature.fills for feature in features])
            np.copyto(values[:-1], fills[:, None], where=absent)
        return cls(values, features)

    @cached_property
    def moments(self) -> Moments:
        return self.known_moments or moments_of(self.values)

    @cached_property
    def terms(self) -> dict[str, slice]:
        """Each feature's rows of `values`."""
        terms, start = {}, 0
        for feature in self.features:
            terms[feature.name] = slice(start, start := start + len(feature.fills))
        return terms

    @property
    def rows(self) -> int:
        return len(self.values[-1])

    def predictions(self, coefficients: Floats | Sequence[float], intercept: float) -> Floats:
        with np.errstate(all="ignore"):
            predicted: Floats = np.asarray(coefficients) @ self.values[:-1] + intercept
        return predicted

    def without_glitches(self) -> "Design":
        kept = ordinary(self.values, self.moments)
        if kept.all():
            return self
        problem = self.problem and self.problem.take(kept)
        return Design(self.values[:, kept], self.features, problem=problem)


def ordinary(values: Floats, moments: Moments | None = None) -> Mask:
    """Mark the columns that hold no glitch.

    A glitch is one of the 1% (or 5) most extreme values of its row, and lies over four times the
    range of the others beyond them. Where the others are all equal, as in a rare flag, none is.
    """
    count = values.shape[1]
    kept = np.ones(count, dtype=bool)
    few = max(_FEWEST_GLITCHES, int(_GLITCH_SHARE * count))
    if count <= 4 * few:
        return kept
    _, means, gram = moments or moments_of(values)
    farthest = np.maximum(values.max(axis=1) - means, means - values.min(axis=1))
    limit = min(_SUSPECT_DEVIATIONS, math.sqrt(count / few) / 2)
    for row in values[farthest > np.sqrt(gram.diagonal() / count) * limit]:
        low, high = np.partition(row, (few, -few - 1))[[few, -few - 1]]
        if high > low:
            reach = _GLITCH_RANGES * (high - low)
            kept &= (row >= low - reach) & (row <= high + reach)
    return kept
