"""What `explore` finds on a table with a planted ratio and aggregate, on noise, and on flights.

python -m benchmarks.explore [planted] [shuffled] [flights] [--runs N]
"""

import argparse
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.simulation import print_table
from stream_app.demo.data_package import find_data
from stream_app.demo.flights import Flights, load_flights
from stream_app.engine.batch import select
from stream_app.engine.explore import explore
from stream_app.local.progress import to_stderr

HOUR = 3_600


class Planted(NamedTuple):
    y: np.ndarray
    X: pd.DataFrame
    times: np.ndarray
    signal: np.ndarray


def planted(seed: int, rows: int, hours: float = 12) -> Planted:
    """Plant amount / income, and the mean of `load` in the shop's last hours, equally strong.

    A row comes every minute or so, from one of 60 shops. The noise is as strong as either.
    """
    rng = np.random.default_rng(seed)
    times = 1.7e9 + rng.exponential(60, rows).cumsum()
    X = pd.DataFrame(
        {
            "shop": [f"s{each}" for each in rng.integers(60, size=rows)],
            "channel": rng.choice(["web", "app", "till"], rows),
            "amount": rng.lognormal(3, 0.6, rows),
            "income": rng.lognormal(8, 0.6, rows),
            "load": rng.normal(size=rows),
            "age": rng.integers(18, 80, rows),
            **{f"noise{at}": rng.standard_t(5, rows) for at in range(4)},
        }
    )
    lately = np.zeros(rows)
    for own in X.groupby("shop").indices.values():
        ago = times[own, None] - times[own]
        counts = (ago > 0) & (ago <= hours * HOUR)
        lately[own] = counts @ X["load"].to_numpy()[own] / np.maximum(counts.sum(axis=1), 1)
    signal = sum(each / each.std() for each in ((X["amount"] / X["income"]).to_numpy(), lately))
    return Planted(signal + rng.normal(size=rows), X, times, signal)


def attained(table: Planted) -> tuple[float, int]:
    """Explore two thirds. Give the later rows' R² as a share of the truth's, and the features."""
    y, X, times, signal = table
    cut = 2 * len(y) // 3
    found = explore(y[:cut], X[:cut], times=times[:cut])
    errors = (y[cut:] - each for each in (found.predict(X[cut:], times[cut:]), signal[cut:]))
    ours, best = (1 - np.mean(each**2) / y[cut:].var() for each in errors)
    return ours / best, len(found.selected)


def selects_from_noise(seed: int, rows: int, **settings: Any) -> bool:
    y, X, times, _ = planted(seed, rows)
    y = np.random.default_rng(seed).permutation(y)
    if settings.get("family") == "binomial":
        y = y > np.quantile(y, 0.9)
    return bool(explore(y, X, times=times, **settings).selected)


def _planted_rows(runs: int) -> Iterator[list[str]]:
    for hours, label in ((12, "12 h, on the ladder"), (9, "9 h, between two rungs")):
        shares, counts = np.transpose([attained(planted(s, 9_000, hours)) for s in range(runs)])
        met = np.count_nonzero((shares >= 0.9) & (counts <= 10))
        figures = (
            f"{shares.mean():.1%} ({shares.min():.1%})",
            f"{counts.mean():.1f} ({counts.max():.0f})",
        )
        yield [label, *figures, f"{met} of {runs}"]


def _flights() -> tuple[Flights, pd.DataFrame]:
    """The first 60,000, with what is known as the plane leaves."""
    flights = load_flights(find_data(to_stderr), 60_000)
    columns = ["dep_delay", "distance", "hour", "carrier", "origin", "dest", "tailnum"]
    return flights, pd.DataFrame(flights.fields)[columns]


def _shuffled_rows(runs: int) -> Iterator[list[str]]:
    flights, X = _flights()

    def from_flights(seed: int) -> bool:
        rows = slice(100 * seed % 50_000, 100 * seed % 50_000 + 3_000)
        y = np.random.default_rng(seed).permutation(flights.arrival_delay[rows])
        return bool(explore(y, X[rows], times=flights.times[rows], label_delay="3h").selected)

    cases: dict[str, Callable[[int], bool]] = {
        "a number": partial(selects_from_noise, rows=2_000),
        "a class of 10%, with past labels": partial(
            selects_from_noise, rows=2_000, family="binomial", label_delay="10m"
        ),
        "the delays of 3,000 flights, with past labels": from_flights,
    }
    for at, (label, selects) in enumerate(cases.items()):
        count = sum(selects(at * runs + s) for s in range(runs))
        share = count / runs
        yield [
            label,
            f"{count} of {runs}",
            f"{share:.1%} ± {math.sqrt(share * (1 - share) / runs):.1%}",
        ]


def _flight_rows() -> Iterator[list[str]]:
    flights, X = _flights()
    y, times = flights.arrival_delay, flights.times
    early, late = slice(len(y) // 2), slice(len(y) // 2, None)

    landed, errors = X.assign(landed=flights.landed), []
    runs: dict[str, tuple[Any, pd.DataFrame, dict[str, str]]] = {
        "select": (select, X, {}),
        "explore": (explore, X, {}),
        "explore, labels known after 8 h": (explore, X, {"label_delay": "8h"}),
        "explore, labels known at landing": (explore, landed, {"label_time": "landed"}),
    }
    for label, (method, table, settings) in runs.items():
        started = time.process_time()
        found = method(y[early], table[early], times=times[early], **settings)
        seconds = time.process_time() - started
        predicted = found.predict(table[late], *(times[late], y[late]) * (method is explore))
        errors.append(math.sqrt(np.mean((y[late] - predicted) ** 2)))
        for name in getattr(found, "invented", ()):
            to_stderr(f"  {found.expressions[name]}")
        change = f"{errors[-1] / errors[0] - 1:+.1%}"
        yield [label, f"{errors[-1]:.2f}", change, str(len(found.selected)), f"{seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["planted", "shuffled", "flights"])
    parser.add_argument("--runs", type=int, default=400, help="shuffled; a tenth as many planted")
    args = parser.parse_args()
    if "planted" in args.parts:
        header = ["Span", "Share of attainable R² (least)", "Features (most)", "90% with ten"]
        print_table("Planted", header, _planted_rows(args.runs // 10))
    if "shuffled" in args.parts:
        header = ["Target", "Runs that select anything", "Share ± standard error"]
        print_table("Shuffled", header, _shuffled_rows(args.runs))
    if "flights" in args.parts:
        header = ["Method", "RMSE on later flights", "Change", "Features", "CPU seconds"]
        print_table("Flights", header, _flight_rows())


if __name__ == "__main__":
    main()
