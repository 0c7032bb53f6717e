"""How many of the window's rows lack each feature. A row is read once, and again if it changes."""

from collections.abc import Callable, Collection

import numpy as np

from stream_app.engine.columns import Column, Integers, are_plain, is_plain, missing
from stream_app.engine.data.features import Feature
from stream_app.engine.data.window import Window


class Gaps:
    """`read` gives a feature's values at some positions."""

    def __init__(
        self, window: Window, features: Collection[Feature], read: Callable[[str, slice], Column]
    ) -> None:
        self._window, self._read = window, read
        self._fields = [each.name for each in features if not (each.expression or each.width)]
        self._others = [each.name for each in features if each.expression or each.width]
        self._numbers: dict[str, Integers] = {}  # rising, for the features that have any gap
        self._end = 0  # the rows before this number have been read

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self._numbers.values())

    def forget(self, number: int) -> None:
        """Note that rows have changed, and none before this one."""
        self._end = min(self._end, number)

    def counts(self) -> dict[str, int]:
        """Leave out the features that every row has."""
        first, end = self._window.first, self._window.end
        start, self._end = max(self._end, first), end
        kept = {
            name: numbers[slice(*numbers.searchsorted((first, start)))]
            for name, numbers in self._numbers.items()
        }
        for name in self._doubtful(start) if start < end else ():
            if not is_plain(values := self._read(name, slice(start - first, None))):
                found = np.flatnonzero(missing(values)) + start
                kept[name] = np.concatenate((kept[name], found)) if name in kept else found
        self._numbers = {name: numbers for name, numbers in kept.items() if len(numbers)}
        return {name: len(numbers) for name, numbers in self._numbers.items()}

    def _doubtful(self, start: int) -> list[str]:
        """Name the features that may have a gap from this row on."""
        window = self._window
        part = slice(start - window.base, window.end - window.base)
        fields = [each[part] for each in window.buffers(self._fields)[:-1]]
        if fields and are_plain(fields):
            return self._others
        return self._fields + self._others
