"""Whether a table's rows are in time order, which the guard would otherwise take for granted.

In a table that is sorted by its target, each label foretells the next, and the guard's filter would
take away all that a feature explains. Such rows are put in a random order. That is sound for any
column that is independent from row to row once the target is known. A column that still follows
the rows' order may be a trend, which would pass as the cause of any other trend.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_app.engine.columns import (
    Column,
    Floats,
    Integers,
    Mask,
    as_numbers,
    is_numeric,
    missing,
)
from stream_app.engine.config import MAX_CLASSES
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.features import distinct_levels, knots_of, ramps
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.linalg import orthogonal
from stream_app.engine.verdicts import Verdicts, Veto

ORDERS = ("auto", "time", "none")
TO_TIME = "pass --order time, or order='time' in Python"
TO_NONE = "pass --order none, or order='none' in Python"
_FEWEST_ROWS = 30
_FEWER_RUNS = 5
_ROWS_PER_STEP = 50
# The correlation of neighbouring rows at which a column follows their order.
_FOLLOWS = 0.25
_BLOCK_CELLS = 1 << 21
_NAMED = 5


class RowOrder(NamedTuple):
    shuffled: bool = False
    trends: tuple[int, ...] = ()
    """The columns that cannot be tested on shuffled rows."""
    note: str = ""

    def times(self, rows: int) -> Floats | None:
        """Give times that put the rows in their order, always the same one."""
        return (
            np.random.default_rng(0).permutation(rows).astype(np.float64) if self.shuffled else None
        )


def check_order(order: str, has_times: bool) -> None:
    if order not in ORDERS:
        raise InputError(f"order must be one of {', '.join(ORDERS)}, not {quoted(order)}")
    if order == "none" and has_times:
        raise InputError("the rows have times, and so an order; give times or order none, not both")


def judge_order(order: str, y: Column, columns: Candidates, may_leave_out: bool = True) -> RowOrder:
    """Decide on the order of rows that have no times."""
    labelled = np.flatnonzero(~missing(y))
    if order != "auto" or not len(columns) or (given := _given_target(y[labelled])) is None:
        return RowOrder(order == "none")
    follows = _follow_order(
        columns if len(labelled) == len(y) else columns.on_rows(labelled), given
    )
    trends = tuple(np.flatnonzero(follows).tolist())
    named = _named(columns.names, trends)
    if _rises_evenly(y[labelled]):
        return RowOrder(
            note="The target only rises or falls, in steps too even for sorted rows, so they were "
            f"taken to be in time order. If their order means nothing, {TO_NONE}."
        )
    if 2 * len(trends) > len(columns) * may_leave_out:
        return RowOrder(
            note=f"The rows are sorted by the target, or else it only rises or falls with time, as "
            f"columns such as {named} do. They were taken to be in time order, in which little can "
            f"be found. If their order means nothing, {TO_NONE}."
        )
    note = (
        "The rows look sorted by the target, so they were shuffled. If this is their order in "
        f"time, a column that only drifts with time can pass falsely; then {TO_TIME}."
    )
    if trends:
        note += (
            f" Columns that follow the rows' order, as a trend or a row's number does, were left "
            f"out: {named}. To test them all the same, {TO_NONE}."
        )
    return RowOrder(True, trends, note)


def assumed_order(verdicts: Verdicts, is_assumed: bool) -> list[str]:
    """Warn where an order that may mean nothing has decided verdicts."""
    vetoed = np.flatnonzero((verdicts.vetoes == Veto.TIME) & is_assumed)
    if not len(vetoed):
        return []
    return [
        "Neighbouring rows have alike targets, so the rows were taken to be in time order. That "
        f"alone rejected {_named(verdicts.names, vetoed.tolist())}. If the rows are only sorted or "
        f"grouped, {TO_NONE}."
    ]


def sorted_window(verdicts: Verdicts, indices: range, y: Column) -> dict[int, str]:
    """Give a live model's notes. It never shuffles, since a stream's order is its time."""
    vetoed = np.flatnonzero(verdicts.vetoes[indices.start : indices.stop] == Veto.TIME)
    if not len(vetoed) or _given_target(y) is None:
        return {}
    note = "The rows came sorted by their target. Unless that is their order in time, shuffle them."
    return dict.fromkeys((vetoed + indices.start).tolist(), note)


def _named(names: Sequence[str], indices: Sequence[int]) -> str:
    rest = len(indices) - _NAMED
    return ", ".join(quoted(names[at]) for at in indices[:_NAMED]) + f" and {rest:,} more" * (
        rest > 0
    )


def _given_target(y: Column) -> tuple[Floats, Floats | None] | None:
    """If y is sorted, span the smooth functions of it, and those of its rank. Otherwise None.

    Classes need only the first. One against the rest is not sorted, but lies in a few long runs.
    """
    if len(y) < _FEWEST_ROWS:
        return None
    values = as_numbers(y) if is_numeric(y) else distinct_levels(y)[1].astype(np.float64)
    steps = np.diff(values)
    runs = np.concatenate(([0], np.cumsum(steps != 0)))
    count, is_sorted = int(runs[-1]) + 1, (steps >= 0).all() or (steps <= 0).all()
    if 1 < count <= MAX_CLASSES and (is_sorted or _are_long(runs, values)):
        return _span(np.eye(count)[runs].T[1:]), None
    return (_curves(values), _curves(_ranks(values))) if is_sorted and count > 1 else None


def _rises_evenly(y: Column) -> bool:
    """Tell a running total from a sorted sample, whose steps are exponential.

    Of two neighbouring such steps, the smaller one's share is uniform between 0 and a half.
    """
    steps = np.abs(np.diff(as_numbers(y)))
    if not (steps > 0).all():
        return False
    shares = np.minimum(steps[1:], steps[:-1]) / (steps[1:] + steps[:-1])
    return bool(shares.mean() > 1 / 4 + max(0.03, 0.6 / math.sqrt(len(shares))))


def _are_long(runs: Integers, values: Floats) -> bool:
    """Tell whether there are far fewer runs than shuffled rows would have."""
    shares = np.unique(values, return_counts=True)[1] / len(values)
    return bool(len(values) * (1 - shares @ shares) >= _FEWER_RUNS * (runs[-1] + 1))


def _curves(values: Floats) -> Floats:
    knots, _ = knots_of(np.sort(values)[None], np.array([len(values)]))
    return _span(np.vstack((values, ramps(values, np.unique(knots)))))


def _span(terms: Floats) -> Floats:
    constant = orthogonal.constant_vector(terms.shape[1])
    directions = orthogonal.new_directions(constant, orthogonal.standardised(terms))
    return np.vstack((constant, directions))


def _follow_order(columns: Candidates, given: tuple[Floats, Floats | None]) -> Mask:
    """Mark the columns whose neighbouring rows are alike beyond what the target explains.

    Both the values and their ranks must say so, or a steep function of the target would.
    """
    follows, least = np.zeros(len(columns), bool), max(_FOLLOWS, 4 / math.sqrt(columns.rows))
    step = 1 + _BLOCK_CELLS // columns.rows
    for start in range(0, len(columns), step):
        stop = min(start + step, len(columns))
        columns.refuse_infinite(start, stop)
        block = np.array(columns.matrix(start, stop).T, np.float64)
        for index in columns.wide.intersection(range(start, stop)):
            block[index - start] = _as_one_number(columns.column(index))
        block = _filled(block)
        for at in np.flatnonzero(_likeness(block, given[0]) > least).tolist():
            ranks = _ranks(block[at])[None]
            span = _with_steps(ranks[0], given[0]) if given[1] is None else given[1]
            follows[start + at] = not _likeness(ranks, span)[0] <= least
    return follows


def _with_steps(values: Floats, span: Floats) -> Floats:
    """Add the values' largest steps, since "the rest" may itself be several sorted classes."""
    rows = np.arange(len(values))
    for _ in range(min(MAX_CLASSES, len(values) // _ROWS_PER_STEP)):
        rest = values - values @ span.T @ span
        step = (rows > np.abs(rest.cumsum()).argmax()).astype(np.float64)[None]
        span = np.vstack((span, orthogonal.new_directions(span, orthogonal.standardised(step))))
    return span


def _as_one_number(column: Column) -> Floats:
    """Stand in for a vector by its first field, and for a category by a random number a level."""
    if column.ndim > 1:
        return column[:, 0]
    levels, indices = distinct_levels(column)
    return np.random.default_rng(0).normal(size=len(levels))[indices]


def _ranks(values: Floats) -> Floats:
    return np.searchsorted(np.sort(values), values).astype(np.float64)


def _filled(block: Floats) -> Floats:
    present = ~np.isnan(block)
    means = np.where(present, block, 0).sum(axis=1) / np.maximum(present.sum(axis=1), 1)
    return np.where(present, block - means[:, None], 0)


def _likeness(block: Floats, span: Floats) -> Floats:
    """Give each row's lag-one autocorrelation outside the span. With nothing outside it, NaN."""
    rest = block - block @ span.T @ span
    size = np.einsum("ij,ij->i", rest, rest)
    size[size <= 1e-18 * np.einsum("ij,ij->i", block, block)] = np.nan
    likeness: Floats = np.einsum("ij,ij->i", rest[:, 1:], rest[:, :-1]) / size
    return likeness
