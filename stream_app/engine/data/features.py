"""How a feature's values become the columns of the fit, called its terms.

A number has one term. A category has one for each level but the most frequent, and one for all
other levels, rare or not yet seen. Either may have a last term that marks missing values. All of
this is fixed when the feature is accepted, so a row's terms never depend on other rows.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from stream_app.engine.columns import Column, Floats, Integers, Mask, as_levels, as_numbers, missing
from stream_app.engine.config import MIN_GROUP_ROWS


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

    @property
    def is_field(self) -> bool:
        """Whether its one term is the field of its name."""
        return not (self.levels or self.marks_missing or self.expression)

    @property
    def term_names(self) -> list[str]:
        names = [self.name]
        if self.levels:
            names = [f"{self.name}={level}" for level in self.levels[1:]]
            names.append(f"{self.name} is other")
        return [*names, f"{self.name} is missing"] if self.marks_missing else names

    def terms(self, column: Column, first: int = 0) -> Floats:
        """Give one row for each term. The column's rows are numbered from `first`."""
        terms = np.zeros((len(self.fills), len(column)))
        if self.levels:
            absent = missing(column)
            seen, indices = _distinct_levels(column[~absent])
            term_of = {level: term for term, level in enumerate(self.levels, start=-1)}
            other = len(self.levels) - 1
            marked = np.array([term_of.get(level, other) for level in seen], np.int64)[indices]
            terms[marked, np.flatnonzero(~absent)] = marked >= 0
        else:
            terms[0] = as_numbers(column)
            absent = np.isnan(terms[0])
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
    if not is_category:
        levels, fills = tuple[str, ...](), [float(present[0] + (present - present[0]).mean())]
    elif counts := _frequent_levels(present, max_levels):
        levels, sizes = tuple(counts), list(counts.values())
        fills = [size / len(present) for size in (*sizes[1:], len(present) - sum(sizes))]
    else:
        return None
    if len(column) - len(present) < MIN_GROUP_ROWS:
        return Feature(name, tuple(fills), levels)
    return Feature(name, (*fills, 1 - len(present) / len(column)), levels, marks_missing=True)


def _frequent_levels(present: Column, most: int) -> dict[str, int]:
    seen, indices = _distinct_levels(present)
    counts = Counter[str]()
    for level, count in zip(seen, np.bincount(indices).tolist(), strict=True):
        counts[level] += count
    ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return {level: count for level, count in ranked[:most] if count >= MIN_GROUP_ROWS}


def runs_of(marked: Mask, first: int) -> tuple[int, ...]:
    """Give the starts and stops of the marked runs, where the first row has the number `first`."""
    return tuple((np.flatnonzero(np.diff(marked, prepend=False, append=False)) + first).tolist())


def within_runs(runs: tuple[int, ...], numbers: Integers) -> Mask:
    within: Mask = np.searchsorted(runs, numbers, side="right") % 2 == 1
    return within


def _distinct_levels(present: Column) -> tuple[list[str], Integers]:
    """Give the level of each distinct cell, and each row's index among those. Levels may repeat."""
    if present.dtype == object:
        cells = present.tolist()
        index_of = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
        distinct = np.array(list(index_of), dtype=object)
        indices = np.fromiter(map(index_of.__getitem__, cells), np.int64, len(cells))
    else:
        distinct, indices = np.unique(present, return_inverse=True)
    return [str(level) for level in as_levels(distinct)], indices
