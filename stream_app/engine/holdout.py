"""A reusable holdout: Thresholdout (Dwork, Feldman, Hardt, Pitassi, Reingold and Roth, 2015).

A query is the mean of a loss that is bounded by the training rows alone. With s its standard error
on the holdout rows, as judged from the training rows, and σ = s/4:

    if |holdout − training| > 3s + Lap(2σ) + Lap(4σ):  answer holdout + Lap(σ), and charge 1    (1)
    otherwise:                                         answer training

The first noise term is drawn anew only after a charge. The paper's theorems need far more rows than
these parameters do, so this is a defence against overfitting, and no guarantee of privacy.

k adaptive queries need about √k times the rows of one, so n rows give a budget of (n/100)². Once
the holdout is full, it earns that again with each turnover of its rows, and never holds more.

All chance comes from a keyed hash of the secret seed, so the same queries get the same answers.
"""

import hashlib
import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from stream_app.engine.columns import Floats
from stream_app.engine.data.window import Window
from stream_app.engine.query import LEAST_SPREAD, PLOT_BINS, Bin, Metric, Query

ROWS_OF_ONE_QUERY = 100
PLOT_COST = 50
_THRESHOLD = 3


def rows_needed(queries: int, rows_of_one: int = ROWS_OF_ONE_QUERY) -> int:
    """Give the holdout rows that so many adaptive queries need when they share them."""
    return math.isqrt(queries * rows_of_one**2 - 1) + 1


def uniforms(seed: bytes, purpose: str, keys: Iterable[object]) -> Floats:
    """Give each key a number in (0, 1) that cannot be foreseen without the seed."""
    keyed = hashlib.blake2b(key=seed, person=purpose.encode(), digest_size=8)
    digests = bytearray()
    for key in keys:
        hasher = keyed.copy()
        hasher.update(str(key).encode())
        digests += hasher.digest()
    numbers: Floats = ((np.frombuffer(digests, "<u8") >> 12) + 0.5) / 2**52
    return numbers


@dataclass(frozen=True)
class QueryBudget:
    """The budget, as of the time when `counted` rows had been set aside."""

    credit: float = 0.0
    counted: int = 0
    queries: int = 0
    charges: int = 0

    def balance(self, arrived: int, capacity: int) -> float:
        """Give the budget once `arrived` rows have entered a holdout of this capacity."""

        def earned(rows: int) -> float:
            return min(rows, capacity) * rows / ROWS_OF_ONE_QUERY**2

        most = earned(min(arrived, capacity))
        return min(self.credit + (earned(arrived) - earned(self.counted)), most)

    def rows_short(self, cost: int, arrived: int, capacity: int) -> int | None:
        """Count the holdout rows that must still come to pay `cost`. None if no number will do."""
        if capacity < rows_needed(cost):
            return None
        return bisect_left(
            range(2 * capacity + 1),
            cost,
            key=lambda more: math.floor(self.balance(arrived + more, capacity)),
        )


@dataclass(frozen=True)
class Reply:
    value: float
    error: float
    """The standard error of a value from the holdout rows."""
    overfit: bool
    charged: int
    bins: tuple[Bin, ...]


def ask(
    query: Query,
    metric: Metric,
    seed: bytes,
    ledger: QueryBudget,
    holdout: Window,
    plot: bool = False,
) -> tuple[Reply, QueryBudget]:
    """Answer a query that the budget can pay for."""
    training, tried, plain_spread = query.scores(metric)
    spread = max(float(training.std()), LEAST_SPREAD * plain_spread, LEAST_SPREAD / len(tried))
    error = spread * query.clustering(training) / math.sqrt(len(tried))
    sigma = error / 4
    (lasting,) = _laplace(seed, "threshold", [ledger.charges])
    draws = _laplace(seed, "query", [(ledger.queries, i) for i in range(2 + 2 * PLOT_BINS)])
    threshold = _THRESHOLD * error + 2 * sigma * lasting + 4 * sigma * draws[0]
    overfit = bool(abs(tried.mean() - training.mean()) > threshold)  # (1)
    value = float(tried.mean() + sigma * draws[1] if overfit else training.mean())
    bins = tuple(query.bins(draws[2:].reshape(-1, 2))) if plot else ()
    charged = PLOT_COST if plot else int(overfit)
    credit = ledger.balance(holdout.end, holdout.capacity) - charged
    ledger = QueryBudget(credit, holdout.end, ledger.queries + 1, ledger.charges + overfit)
    return Reply(min(value, 1.0), error, overfit, charged, bins), ledger


def _laplace(seed: bytes, purpose: str, keys: Iterable[object]) -> Floats:
    centred = uniforms(seed, purpose, keys) - 0.5
    draws: Floats = -np.sign(centred) * np.log1p(-2 * np.abs(centred))
    return draws
