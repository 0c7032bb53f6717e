"""Features of flights that move slowly, and so lie where the guard's filter for time acts.

python -m benchmarks.slow_features

Each is tested beside the departure delay, at a first bid, in every window of the year. As a check,
each is also tested with the values of a window half a year away, where it can only be noise.
"""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.first_bid import FIRST_BID, opener
from benchmarks.simulation import print_table
from stream_app.demo.data_package import find_data
from stream_app.demo.flights import Flights, load_flights
from stream_app.engine.verdicts import Verdict
from stream_app.local.progress import to_stderr

HOUR = 3_600
WINDOWS = (10_000, 40_000)


def trailing_mean(flights: Flights, hours: int) -> np.ndarray:
    """Give the mean of the time lost in the air by the flights of the hours before each one."""
    sums = np.cumsum([0, *(flights.arrival_delay - flights.fields["dep_delay"])])
    start, stop = (np.searchsorted(flights.times, flights.times - h * HOUR) for h in (hours, 0))
    return (sums[stop] - sums[start]) / np.where(stop > start, stop - start, np.nan)


def verdicts(flights: Flights, x: np.ndarray, window: int, **settings) -> Iterator[Verdict]:
    for start in range(0, len(flights) - window + 1, window):
        rows = slice(start, start + window)
        y, times = flights.arrival_delay[rows], flights.times[rows]
        selector = opener(y, None, times, max_bid=FIRST_BID, **settings)()
        yield selector.propose({"delay": flights.fields["dep_delay"][rows], "x": x[rows]})[1]


def _row(flights: Flights, name: str, x: np.ndarray, window: int) -> list[str]:
    found = [
        list(verdicts(flights, values, window, algorithm=algorithm))
        for values in (x, np.roll(x, len(x) // 2))
        for algorithm in (1, 2)
    ]
    counts = (sum(each.status == "accepted" for each in run) for run in found)
    gain = np.median([each.gain for each in found[1]])
    return [name, f"{window:,}", f"{gain:.1%}", *(f"{n} of {len(found[0])}" for n in counts)]


def main() -> None:
    flights = load_flights(find_data(to_stderr))
    features = {
        f"time lost, last {hours} h": trailing_mean(flights, hours) for hours in (3, 12, 24)
    }
    features |= {name: flights.weather[name] for name in ("visibility", "pressure")}
    runs = ("Algorithm 1", "Algorithm 2")
    print_table(
        "Windows in which a slow feature is accepted",
        ["Feature", "Window", "Median gain", *runs, *(f"{run}, as noise" for run in runs)],
        (_row(flights, name, x, window) for name, x in features.items() for window in WINDOWS),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
