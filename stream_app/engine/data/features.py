"""How a feature's values become the columns of the fit, called its terms.

A number has one term. A category has one for each level but the most frequent, and one for all
other levels, rare or not yet seen. A vector has one for each of its fields. A curve has the number
itself, and a *ramp* between each two neighbouring knots, which rises with the number there and is
level elsewhere; ramps span the same as hat functions do. An interaction has the number, and its
product with each term of a partner, both about their means. Any feature may have a last term that
marks missing values. All of this is fixed when the feature is accepted, so a row's terms never
depend on other rows.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from itertools import compress, count, pairwise
from typing import TypeAlias

import numpy as np

from stream_app.engine.columns import Column, Floats, Integers, Mask, as_levels, as_numbers, missing
from stream_app.engine.config import MIN_GROUP_ROWS

Inputs: TypeAlias = Callable[[str], Column]
"""Gives a field's values on the same rows, for a feature that has a partner."""

KNOTS = 7
# The share of the values beyond each outer knot.
_TAIL = 0.02


@dataclass(frozen=True)
class Partner:
    """An input of the deployed model on which a feature's effect depends. Fields as `Feature`'s."""

    name: str
    fills: tuple[float, ...]
    levels: tuple[str, ...]
    marks_missing: bool
    knots: tuple[float, ...]
    spelling: str = ""

    @property
    def feature(self) -> "Feature":
        return Feature(**vars(self))


@dataclass(frozen=True)
class Feature:
    """A selected feature."""

    name: str
    fills: tuple[float, ...]
    """Each term's mean at acceptance. It stands in where a row has no value."""
    levels: tuple[str, ...] = ()
    """A category's levels, most frequent first."""
    marks_missing: bool = False
    uncovered: tuple[int, ...] = ()
    """Starts and stops of the runs of row numbers in which having no value means nothing."""
    expression: str | None = None
    factor_fills: tuple[tuple[str, float], ...] = ()
    """For a product of selected numbers: what stands in for each factor, by name, in its term."""
    knots: tuple[float, ...] = ()
    """A curve's, in rising order."""
    width: int = 0
    """How many fields a vector has."""
    partner: Partner | None = None
    spelling: str = ""
    """How its text is read, as in `as_numbers`. Algorithm 1 has none."""

    @property
    def shape(self) -> str:
        """One of line, curve, interaction, category and vector."""
        marks = self.knots, self.partner, self.levels, self.width
        return next(compress(("curve", "interaction", "category", "vector"), marks), "line")

    @property
    def is_number(self) -> bool:
        """Whether its values are single numbers, and so its first term."""
        return not (self.levels or self.width)

    @property
    def is_line(self) -> bool:
        """Whether its values are its one term."""
        return self.is_number and not (self.knots or self.partner or self.marks_missing)

    @property
    def is_field(self) -> bool:
        """Whether its one term is the field of its name."""
        return self.is_line and not self.expression

    @property
    def term_names(self) -> list[str]:
        names = [self.name]
        if self.levels:
            names = [f"{self.name}={level}" for level in self.levels[1:]]
            names.append(f"{self.name} is other")
        elif self.width:
            names = [f"{self.name}.{index}" for index in range(self.width)]
        elif self.partner:
            names += [f"{self.name} * {term}" for term in self.partner.feature.term_names]
        if self.knots:
            names += [f"{self.name} from {a} to {b}" for a, b in pairwise(_told_apart(self.knots))]
        return [*names, f"{self.name} is missing"] if self.marks_missing else names

    def terms(self, column: Column, first: int = 0, inputs: Inputs | None = None) -> Floats:
        """Give one row for each term. The column's rows are numbered from `first`."""
        terms = np.zeros((len(self.fills), len(column)))
        if self.levels:
            absent = missing(column)
            seen, indices = distinct_levels(column[~absent])
            term_of = {level: term for term, level in enumerate(self.levels, start=-1)}
            other = len(self.levels) - 1
            marked = np.array([term_of.get(level, other) for level in seen], np.int64)[indices]
            terms[marked, np.flatnonzero(~absent)] = marked >= 0
        elif self.width:
            terms[: self.width], absent = column.T, missing(column)
        else:
            terms[0] = as_numbers(column, self.spelling)
            absent = np.isnan(terms[0])
            if self.knots:
                terms[1 : len(self.knots)] = ramps(terms[0], np.array(self.knots))
            elif self.partner:
                assert inputs is not None
                factors = self.partner.feature.terms(inputs(self.partner.name))
                factors -= np.array(self.partner.fills)[:, None]
                terms[1 : 1 + len(factors)] = (terms[0] - self.fills[0]) * factors
        if absent.any():
            terms[:, absent] = np.array(self.fills)[:, None]
        if self.marks_missing:
            if self.uncovered:
                absent &= ~within_runs(self.uncovered, np.arange(len(column)) + first)
            terms[-1, absent] = 1
        return terms


def to_feature(name: str, column: Column, is_category: bool, max_levels: int) -> Feature | None:
    """Describe a column that has a value. A category with no level frequent enough gives None."""
    present = column[~missing(column)]
    width = column.shape[1] if column.ndim > 1 else 0
    if not is_category:
        levels = tuple[str, ...]()
        fills = np.ravel(present[0] + (present - present[0]).mean(axis=0)).tolist()
    elif counts := _frequent_levels(present, max_levels):
        levels, sizes = tuple(counts), list(counts.values())
        fills = [size / len(present) for size in (*sizes[1:], len(present) - sum(sizes))]
    else:
        return None
    if len(column) - len(present) < MIN_GROUP_ROWS:
        return Feature(name, tuple(fills), levels, width=width)
    fills.append(1 - len(present) / len(column))
    return Feature(name, tuple(fills), levels, marks_missing=True, width=width)


def to_curve(line: Feature, column: Floats, most_knots: int = KNOTS) -> Feature:
    """Give a number its knots. One with too few distinct values for a curve stays a line."""
    ordered = np.sort(column[~np.isnan(column)])
    quantiles, bends = knots_of(ordered[None], np.array([len(ordered)]), most_knots)
    if not bends[0]:
        return line
    knots = np.unique(quantiles[0])
    if knots[0] == ordered[0] and knots[-1] == ordered[-1]:
        knots = knots[1:]  # or else the ramps would add up to the number
    fills = (line.fills[0], *ramps(ordered, knots).mean(axis=1).tolist(), *line.fills[1:])
    return replace(line, fills=fills, knots=tuple(knots.tolist()))


def to_interaction(line: Feature, other: Feature) -> Feature:
    """Let a number's slope depend on an input that is not a vector."""
    partner = Partner(*(getattr(other, each.name) for each in fields(Partner)))
    fills = (line.fills[0], *[0.0] * len(other.fills), *line.fills[1:])
    return replace(line, fills=fills, partner=partner)


def knots_of(ordered: Floats, present: Integers, knots: int = KNOTS) -> tuple[Floats, Mask]:
    """Give each sorted row's knots, which may repeat, and whether they make more than a line.

    Knots are values at evenly spaced quantiles of the first `present` entries.
    """
    found = np.take_along_axis(ordered, knot_ranks(present, knots), axis=1)
    return found[:, 1:-1], makes_curve(found)


def knot_ranks(present: Integers, knots: int = KNOTS) -> Integers:
    """For each count of values, give the ranks of the least, of the knots, and of the greatest."""
    shares = np.concatenate(([0], np.linspace(_TAIL, 1 - _TAIL, knots), [1]))
    ranks: Integers = np.rint(np.outer(np.maximum(present - 1, 0), shares)).astype(np.int64)
    return ranks


def makes_curve(ranked: Floats) -> Mask:
    """Tell from each row's values at its `knot_ranks` whether its ramps are more than a line."""
    rises = ranked[:, 1:] > ranked[:, :-1]
    bends: Mask = rises[:, 1:-1].any(axis=1) & (rises.sum(axis=1) > 1)
    return bends


def ramps(values: Floats, knots: Floats, out: Floats | None = None) -> Floats:
    """Give a row for each two neighbouring knots, for one column or for a stack of them."""
    low, high = knots[..., :-1, None], knots[..., 1:, None]
    found: Floats = np.clip(values[..., None, :], low, high, out=out)
    found -= low
    return found


def _told_apart(numbers: tuple[float, ...]) -> list[str]:
    """Print distinct numbers with as few digits as keep them distinct, and at least four."""
    printed = ([f"{number:.{digits}g}" for number in numbers] for digits in count(4))
    return next(texts for texts in printed if len(set(texts)) == len(texts))


def _frequent_levels(present: Column, most: int) -> dict[str, int]:
    seen, indices = distinct_levels(present)
    counts = Counter[str]()
    for level, size in zip(seen, np.bincount(indices).tolist(), strict=True):
        counts[level] += size
    ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return {level: size for level, size in ranked[:most] if size >= MIN_GROUP_ROWS}


def runs_of(marked: Mask, first: int) -> tuple[int, ...]:
    """Give the starts and stops of the marked runs, where the first row has the number `first`."""
    return tuple((np.flatnonzero(np.diff(marked, prepend=False, append=False)) + first).tolist())


def within_runs(runs: tuple[int, ...], numbers: Integers) -> Mask:
    within: Mask = np.searchsorted(runs, numbers, side="right") % 2 == 1
    return within


def distinct_levels(present: Column) -> tuple[list[str], Integers]:
    """Give the level of each distinct cell, and each row's index among those. Levels may repeat."""
    if present.dtype == object:
        cells = present.tolist()
        index_of = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
        distinct = np.array(list(index_of), dtype=object)
        indices = np.fromiter(map(index_of.__getitem__, cells), np.int64, len(cells))
    else:
        distinct, indices = np.unique(present, return_inverse=True)
    return [str(level) for level in as_levels(distinct)], indices
