"""Seeded streams for the statistical benchmarks and tests, and what those share.

A `Null` makes a target, and any number of candidates that are independent of it. `with_signal`
mixes true features into one.
"""

import argparse
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from pyarrow import csv
from scipy.signal import lfilter

from stream_app import Selector

ROWS = 1_000

# Makes independent columns: (generator, rows, columns) -> matrix.
Columns = Callable[[Generator, int, int], np.ndarray]


def normal(rng: Generator, rows: int, count: int) -> np.ndarray:
    return rng.standard_normal((count, rows)).T


def lognormal(rng: Generator, rows: int, count: int) -> np.ndarray:
    return np.exp(normal(rng, rows, count))


def cauchy(rng: Generator, rows: int, count: int) -> np.ndarray:
    return rng.standard_cauchy((count, rows)).T


def random_walks(rng: Generator, rows: int, count: int) -> np.ndarray:
    return normal(rng, rows, count).cumsum(axis=0)


def flags(rate: float) -> Columns:
    return lambda rng, rows, count: (rng.random((count, rows)) < rate).T.astype(float)


def autoregressive(coefficient: float, lag: int = 1) -> Columns:
    """Stationary, with variance 1."""

    def make(rng: Generator, rows: int, count: int) -> np.ndarray:
        shocks = normal(rng, -(-rows // lag) * lag, count).T.reshape(count, -1, lag)
        shocks[:, 1:] *= np.sqrt(1 - coefficient**2)
        return lfilter([1], [1, -coefficient], shocks, axis=1).reshape(count, -1).T[:rows]

    return make


def levels(count_of_levels: int, stay: float = 0.0) -> Columns:
    """Categories with Zipf frequencies. With chance `stay`, a row repeats the one before it."""

    def make(rng: Generator, rows: int, count: int) -> np.ndarray:
        weights = 1 / np.arange(1, count_of_levels + 1)
        drawn = rng.choice(count_of_levels, (rows, count), p=weights / weights.sum())
        fresh = np.where(rng.random((rows, count)) < stay, 0, np.arange(rows)[:, None])
        return np.take_along_axis(drawn, np.maximum.accumulate(fresh), axis=0).astype(float)

    return make


def rolling_means(columns: Columns, length: int) -> Columns:
    def make(rng: Generator, rows: int, count: int) -> np.ndarray:
        sums = columns(rng, rows + length, count).cumsum(axis=0)
        return (sums[length:] - sums[:-length]) / length

    return make


def by_group(groups: int) -> Columns:
    """One value for each group, such as a customer. Every column has the same scattered groups."""

    def make(rng: Generator, rows: int, count: int) -> np.ndarray:
        return normal(rng, groups, count)[np.random.default_rng(0).integers(groups, size=rows)]

    return make


def with_gaps(columns: Columns, gaps: Columns) -> Columns:
    """Missing wherever `gaps` is above zero."""
    return lambda *size: np.where(gaps(*size) > 0, np.nan, columns(*size))


@dataclass(frozen=True)
class Null:
    name: str
    target: Columns
    candidates: Columns
    rows: int = ROWS
    row_scale: Columns | None = None
    """One factor for each row, which scales the target and every candidate."""
    categorical: bool = False

    def draw(self, rng: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Give a target, and `count` candidates that are no use for predicting it."""
        y, X = self.target(rng, self.rows, 1), self.candidates(rng, self.rows, count)
        if self.row_scale is not None:
            scale = self.row_scale(rng, self.rows, 1)
            y, X = y * scale, X * scale
        return y[:, 0], X


NULLS = (
    Null("normal / normal", normal, normal),
    Null("both scaled by a lognormal factor per row", normal, normal, row_scale=lognormal),
    Null("lognormal / 1% flags", lognormal, flags(0.01)),
    Null("2% positive / 1% flags", flags(0.02), flags(0.01)),
    Null("both AR(1) at 0.9", autoregressive(0.9), autoregressive(0.9)),
    Null("both random walks", random_walks, random_walks),
    Null("both seasonal at lag 24", autoregressive(0.9, 24), autoregressive(0.9, 24)),
)
"""Named as target / candidates."""

FURTHER_NULLS = (
    Null("both Cauchy", cauchy, cauchy),
    Null("both seasonal at lag 168", autoregressive(0.9, 168), autoregressive(0.9, 168)),
    Null("lognormal / 2% missing", lognormal, with_gaps(normal, flags(0.02))),
    Null(
        "AR(1) at 0.9 / missing in runs",
        autoregressive(0.9),
        with_gaps(normal, autoregressive(0.95)),
    ),
    Null("normal / 12 levels", normal, levels(12), categorical=True),
    Null("lognormal / 40 levels", lognormal, levels(40), categorical=True),
    Null("2% positive / 40 levels", flags(0.02), levels(40), categorical=True),
    Null(
        "AR(1) at 0.9 / 12 levels in runs", autoregressive(0.9), levels(12, 0.95), categorical=True
    ),
    Null("random walk / 12 levels in runs", random_walks, levels(12, 0.95), categorical=True),
)


HARD_NULLS = (
    Null(
        "random walk / rolling means of random walks", random_walks, rolling_means(random_walks, 50)
    ),
    Null("both rolling means", rolling_means(normal, 50), rolling_means(normal, 50)),
    Null(
        "faint random walk in noise / random walks",
        lambda *size: 0.02 * random_walks(*size) + normal(*size),
        random_walks,
    ),
    Null("both constant within 100 scattered groups", by_group(100), by_group(100)),
)
"""Dependence that the guard sees only in part, or not at all."""


def real_nulls(folder: Path) -> tuple[Null, ...]:
    """Noise against two real targets, from the UCI Machine Learning Repository (CC BY 4.0).

    bike_hour.csv is Bike Sharing's hour.csv (Fanaee-T and Gama, 2013, doi:10.24432/C5W894), and
    ozone_8hr.csv is Ozone Level Detection's eighthr.data with a header line that calls the last
    column `class` (Zhang, Fan and Yuan, 2008, doi:10.24432/C5NG6W).
    """

    def against(name: str, y: np.ndarray, candidates: Columns) -> Null:
        return Null(name, lambda *_: y.astype(float)[:, None], candidates, len(y))

    rentals = csv.read_csv(folder / "bike_hour.csv")["cnt"].to_numpy()[-5_000:]
    ozone_days = csv.read_csv(folder / "ozone_8hr.csv")["class"].to_numpy()
    return (
        against("hourly bike rentals / random walks", rentals, random_walks),
        against("ozone days / AR(1) at 0.95", ozone_days, autoregressive(0.95)),
    )


def with_signal(
    null: Null, rng: Generator, count: int, true_count: int, effect: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give a target, candidates, and a mask of those that were added to the target.

    Each true one adds `effect` times the noise's standard deviation.
    """
    noise, X = null.draw(rng, count)
    true = np.zeros(count, dtype=bool)
    true[rng.choice(count, true_count, replace=False)] = True
    causes = X[:, true]
    if null.categorical:
        level_effects = normal(rng, int(X.max()) + 1, true_count)
        causes = np.take_along_axis(level_effects, causes.astype(int), axis=0)
    causes = np.nan_to_num(causes)
    sizes = effect * noise.std() / np.maximum(causes.std(axis=0), 1e-9)
    return noise + causes @ (sizes * rng.choice([-1, 1], true_count)), X, true


def accepted(y: np.ndarray, X: np.ndarray, categorical: bool = False, **settings) -> np.ndarray:
    """Stream the columns through a new selector, and mark those that it accepts."""
    selector = Selector(leak_r2=None, **{"max_features": X.shape[1], **settings})
    selector.observe(y)
    names = [f"x{j}" for j in range(X.shape[1])]
    return selector.propose(X, names, categorical=names * categorical).status == "accepted"


def marginal_fdr(false: Sequence[int], total: Sequence[int]) -> tuple[float, float]:
    """Give mFDR, E[false] / (E[accepted] + 1), and its standard error, from each run's counts."""
    numerators, denominators = np.array(false), np.array(total) + 1
    ratio = numerators.mean() / denominators.mean()
    return float(ratio), standard_error(numerators - ratio * denominators) / denominators.mean()


def standard_error(values: Sequence[float] | np.ndarray) -> float:
    return float(np.std(values, ddof=1) / np.sqrt(len(values)))


def generators(seed: int, runs: int) -> list[Generator]:
    return np.random.default_rng(seed).spawn(runs)


def argument_parser(description: str | None, runs: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=runs, help="runs behind each figure")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print Markdown, a row as soon as it is measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
