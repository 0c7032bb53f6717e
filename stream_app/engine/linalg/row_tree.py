"""A summary of a sliding run of rows, kept current without ever subtracting a row.

Rows are cut into leaves at fixed row numbers. Each leaf, and each aligned run of 2, 4, 8, ...
leaves, has a summary, and that of the whole run merges O(log n) of those. New, corrected and
departed rows touch only their own leaves and those leaves' ancestors.

Invariant: a summary is a function of the rows and their numbers alone, to the bit. So a row that
has left leaves no trace, however large it was, and a restored window needs no stored summary.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from stream_app.engine.columns import Integers
from stream_app.engine.linalg.sizes import array_bytes

_Summary = TypeVar("_Summary")

_LEAF_ROWS = 512


class RowTree(Generic[_Summary]):
    """`summarise(start, stop)` sums up the rows with those numbers, and `merge` joins runs."""

    def __init__(
        self,
        summarise: Callable[[int, int], _Summary],
        merge: Callable[[list[_Summary]], _Summary],
    ) -> None:
        self._summarise, self._merge = summarise, merge
        self._nodes: dict[tuple[int, int], _Summary] = {}
        self._latest: tuple[int, int, _Summary] | None = None
        self._first = self._end = self._summary_bytes = 0

    def __len__(self) -> int:
        return len(self._nodes)

    @property
    def nbytes(self) -> int:
        """About how much memory it holds. All summaries have about the same size."""
        return (len(self._nodes) + 1) * self._summary_bytes

    def forget(self, numbers: Integers) -> None:
        """Note that these rows have changed."""
        self._latest = None
        if self._nodes and (known := numbers[numbers < self._end]).size:
            self._drop_leaves(np.unique(known // _LEAF_ROWS).tolist())

    def begin_at(self, first: int) -> None:
        """Note that the rows before this number have left."""
        self._drop_leaves(range(self._first // _LEAF_ROWS, _leaves_before(min(first, self._end))))
        self._first = first

    def summary(self, start: int, stop: int) -> _Summary:
        """Sum up the rows numbered `start` to `stop - 1`, of which there is at least one."""
        self._end = max(self._end, stop)
        if self._latest is None or self._latest[:2] != (start, stop):
            self._latest = start, stop, self._merge(list(self._cover(start, stop)))
            self._summary_bytes = self._summary_bytes or array_bytes(self._latest)
        return self._latest[2]

    def _drop_leaves(self, leaves: Iterable[int]) -> None:
        for leaf in leaves:
            # A node is stored only after its children, so the first gap ends the ancestors.
            size = 1
            while self._nodes.pop((leaf - leaf % size, size), None) is not None:
                size *= 2

    def _cover(self, first: int, end: int) -> Iterator[_Summary]:
        """Cover the rows with a part of a leaf at each end, and the largest nodes between."""
        leaf, last = _leaves_before(first), end // _LEAF_ROWS
        if leaf > last:
            yield self._summarise(first, end)
            return
        if first < leaf * _LEAF_ROWS:
            yield self._summarise(first, leaf * _LEAF_ROWS)
        while leaf < last:
            size = 1
            while leaf % (2 * size) == 0 and leaf + 2 * size <= last:
                size *= 2
            yield self._node(leaf, size)
            leaf += size
        if last * _LEAF_ROWS < end:
            yield self._summarise(last * _LEAF_ROWS, end)

    def _node(self, leaf: int, size: int) -> _Summary:
        if (leaf, size) not in self._nodes:
            half = size // 2
            self._nodes[leaf, size] = (
                self._merge([self._node(leaf, half), self._node(leaf + half, half)])
                if half
                else self._summarise(leaf * _LEAF_ROWS, (leaf + 1) * _LEAF_ROWS)
            )
        return self._nodes[leaf, size]


def _leaves_before(number: int) -> int:
    """Count the leaves that begin before this row number."""
    return -(-number // _LEAF_ROWS)
