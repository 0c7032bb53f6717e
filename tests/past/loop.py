"""Aggregates as a plain loop, and streams to try them on."""

import math
import statistics
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

FUNCTIONS = {
    "count": len,
    "sum": math.fsum,
    "mean": statistics.fmean,
    "min": min,
    "max": max,
    "std": statistics.stdev,
    "last": lambda values: values[-1],
}


@dataclass
class Row:
    id: str
    time: float
    shop: object
    till: float
    x: float | None
    strong: float
    y: float
    known: float
    came: int = -1
    label_came: float = math.inf

    @property
    def features(self):
        return {name: getattr(self, name) for name in ("shop", "till", "x", "strong")}


@dataclass(frozen=True)
class Asked:
    function: str
    operand: str
    by: tuple
    over: int

    def __str__(self):
        by = f"by=[{', '.join(self.by)}], " * bool(self.by)
        return f'{self.function}({self.operand}, {by}over="{self.over}s")'

    def value(self, row, rows):
        key = [getattr(row, name) for name in self.by]
        if None in key:
            return math.nan
        past = [
            each
            for each in rows
            if [getattr(each, name) for name in self.by] == key
            and row.time - self.over <= each.time < row.time
        ]
        if self.operand == "x":
            facts = [(r.time, r.came, r.x) for r in past if r.x is not None]
        else:
            facts = [(r.time, r.label_came, r.y) for r in past if r.known < row.time]
        facts = sorted(each for each in facts if 0 <= each[1] < row.came)
        if self.function == "since":
            return row.time - facts[-1][0] if facts else math.nan
        fewest = {"count": 0, "std": 2}.get(self.function, 1)
        return (
            FUNCTIONS[self.function]([v for *_, v in facts]) if len(facts) >= fewest else math.nan
        )


aggregates = st.builds(
    Asked,
    st.sampled_from([*FUNCTIONS, "since"]),
    st.sampled_from(["x", "target()"]),
    st.sampled_from([(), ("shop",), ("shop", "till")]),
    st.sampled_from([1, 4, 15]),
)


def make_rows(rng, count, lateness=0, calm=0):
    """Times tie, and after the first `calm` rows they may go back. Some values are extreme."""
    times = 1.7e9 + rng.integers(0, 2, count).cumsum()
    times[calm:] -= rng.integers(0, lateness + 1, count - calm)
    rows = []
    for number, time in enumerate(times.tolist()):
        x = rng.choice(
            [None, 1e9 + rng.normal(), 1e30, 0.1, rng.normal()], p=[0.2, 0.2, 0.02, 0.2, 0.38]
        )
        shop, strong = rng.choice(np.array(["a", "b", 7.0, None], object)), rng.normal()
        y, known = 3 * strong + rng.normal(), time + int(rng.integers(-1, 6))
        rows.append(Row(f"r{number}", time, shop, float(rng.integers(2)), x, strong, y, known))
    return rows


def kept(asked):
    """An expression that is surely accepted, so that its aggregates are kept up."""
    return " + ".join(["strong", *(f"0 * missing({each})" for each in asked)])


def cuts(rng, count):
    stops = np.cumsum(rng.choice([1, 1, 3, 20, 70], count))
    stops = [0, *stops[stops < count].tolist(), count]
    return list(map(slice, stops, stops[1:]))
