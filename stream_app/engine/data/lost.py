"""The times of the rows that a model has dropped, so that no aggregate is ever partial."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from stream_app.engine.columns import Floats, Mask

Spans: TypeAlias = tuple[tuple[float, float], ...]

# One span for each month keeps a row from a wrong clock from covering all the time up to it.
_PERIOD = 30 * 86_400
_MOST_SPANS = 8
# Up to so many times, Python is quicker than NumPy.
_FEW = 32


@dataclass
class LostTimes:
    """Rising spans that cover those times. They do not depend on the order in which rows left."""

    spans: Spans = ()

    def add(self, times: Floats) -> None:
        if len(times) > _FEW:
            low, high = (float(each.reduce(times)) for each in (np.fmin, np.fmax))
        else:
            few = [time for time in times.tolist() if time == time] or [math.nan]
            low, high = min(few), max(few)
        if low // _PERIOD == high // _PERIOD:
            self.extend([(low, high)])
        elif low < high:
            known = np.sort(times[~np.isnan(times)])
            parts = np.split(known, np.flatnonzero(np.diff(known // _PERIOD)) + 1)
            self.extend((float(part[0]), float(part[-1])) for part in parts)

    def extend(self, spans: Iterable[tuple[float, float]]) -> None:
        merged: list[tuple[float, float]] = []
        for low, high in sorted([*self.spans, *spans]):
            if merged and low // _PERIOD <= merged[-1][1] // _PERIOD:
                low, high = merged[-1][0], max(merged.pop()[1], high)
            merged.append((low, high))
        if len(merged) > _MOST_SPANS:
            merged[: 1 - _MOST_SPANS] = [(merged[0][0], merged[-_MOST_SPANS][1])]
        self.spans = tuple(merged)

    def reach(self, times: Floats, seconds: float) -> Mask:
        """Mark the times that have a lost row among the seconds before them."""
        found = np.zeros(len(times), dtype=bool)
        for low, high in self.spans:
            found |= (low < times) & (times <= high + seconds)
        return found
