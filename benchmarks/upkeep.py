"""Confirmation, retirement and drift on seeded streams, with default settings.

Streams have a window of 1,000 rows unless they say otherwise, and effects are in units of the
noise's standard deviation.

python -m benchmarks.upkeep
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks import simulation
from benchmarks.simulation import NULLS, Null, argument_parser, generators, print_table
from stream_app import Selector

WINDOW = 1_000
NORMAL = NULLS[0]


def _feed(selector: Selector, y: np.ndarray, X: np.ndarray, rows: slice) -> None:
    selector.observe(y[rows], {f"x{j}": column for j, column in enumerate(X[rows].T)})


def _draw(null: Null, rng: Generator, rows: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    return Null(null.name, null.target, null.candidates, rows, null.row_scale).draw(rng, count)


def overfit_is_confirmed(rng: Generator, null: Null = NORMAL, window: int = WINDOW) -> bool | None:
    """Propose the signed sum of 50 noise columns, fitted to the window. None if it is rejected.

    The textbook test accepts it, so that the dependent nulls reach confirmation too.
    """
    y, X = _draw(null, rng, window + 4 * max(window, 500), 50)
    seen = slice(window)
    total = X @ np.sign((y[seen] - y[seen].mean()) @ X[seen])
    selector = Selector(window, test="paper", leak_r2=None)
    selector.observe(y[seen], {"sum": total[seen]})
    if selector.propose_fields("sum").status[0] != "accepted":
        return None
    selector.observe(y[window:], {"sum": total[window:]})
    return any(change.status == "confirmed" for change in selector.upkeep.take_changes())


def effect_is_confirmed(
    rng: Generator, effect: float = 0.2, null: Null = NORMAL, window: int = WINDOW
) -> bool | None:
    """Tell whether 2,000 fresh rows confirm a true effect. None if it is rejected."""
    noise, X = _draw(null, rng, window + 2_000, 1)
    y = noise + effect * X[:, 0]
    selector = Selector(window)
    _feed(selector, y, X, slice(window))
    if selector.propose_fields("x0").status[0] != "accepted":
        return None
    _feed(selector, y, X, slice(window, None))
    return selector.confirmed == ["x0"]


def _settled(y: np.ndarray, X: np.ndarray) -> Selector | None:
    """Give a selector that has seen three windows and confirmed every column, if it has."""
    selector = Selector(WINDOW)
    _feed(selector, y, X, slice(WINDOW))
    selector.propose_fields([f"x{j}" for j in range(X.shape[1])])
    _feed(selector, y, X, slice(WINDOW, 3 * WINDOW))
    return selector if len(selector.confirmed) == X.shape[1] else None


def ended_effect_is_retired(rng: Generator, effect: float, null: Null = NORMAL) -> bool | None:
    """End one of three effects. Tell whether that one alone is gone two windows later."""
    end = int(rng.integers(3 * WINDOW, 5 * WINDOW))
    noise, X = _draw(null, rng, end + 2 * WINDOW, 3)
    y = noise + 0.5 * (X[:, 1] + X[:, 2]) + effect * X[:, 0] * (np.arange(len(X)) < end)
    if (selector := _settled(y, X)) is None:
        return None
    _feed(selector, y, X, slice(3 * WINDOW, None))
    return selector.selected == ["x1", "x2"]


def steady_stream_alarms(
    rng: Generator, effect: float, null: Null = NORMAL, glitches: float = 0.0, windows: int = 100
) -> bool | None:
    """Tell whether a steady stream with three features sees any retirement or drift."""
    noise, X = _draw(null, rng, (3 + windows) * WINDOW, 3)
    y = noise + X @ [effect, 0.5, 1.0]
    later = np.arange(len(y)) >= 3 * WINDOW
    for column in (y, *X.T):
        column[later & (rng.random(len(y)) < glitches)] = 1e6
    if (selector := _settled(y, X)) is None:
        return None
    _feed(selector, y, X, slice(3 * WINDOW, None))
    return len(selector.confirmed) < 3 or selector.upkeep.take_drifts() > 0


def drift_is_reported(rng: Generator, noise_factor: float, new_effect: float) -> bool | None:
    """Change the noise or an effect of 1. Tell whether exactly one drift follows in two windows."""
    start = int(rng.integers(3 * WINDOW, 5 * WINDOW))
    noise, X = _draw(NORMAL, rng, start + 2 * WINDOW, 2)
    after = np.arange(len(X)) >= start
    y = (
        noise * np.where(after, noise_factor, 1)
        + X[:, 0] * np.where(after, new_effect, 1)
        + X[:, 1]
    )
    if (selector := _settled(y, X)) is None:
        return None
    _feed(selector, y, X, slice(3 * WINDOW, None))
    return selector.upkeep.take_drifts() == 1


def outcomes(run: Callable[[Generator], bool | None], seed: int, runs: int) -> list[bool]:
    """Give the outcome of each run that got as far as the question."""
    return [outcome for outcome in map(run, generators(seed, runs)) if outcome is not None]


def main() -> None:
    args = argument_parser(__doc__, runs=200).parse_args()
    dependent = NULLS[4]
    skewed = Null("lognormal / normal", simulation.lognormal, simulation.normal)
    tables = {
        "A fitted sum of noise is confirmed": {
            **{null.name: partial(overfit_is_confirmed, null=null) for null in NULLS},
            "normal, window 200": partial(overfit_is_confirmed, window=200),
            "AR(1), window 200": partial(overfit_is_confirmed, null=dependent, window=200),
        },
        "A true effect is confirmed within 2,000 fresh rows": {
            "0.2": effect_is_confirmed,
            "0.1": partial(effect_is_confirmed, effect=0.1),
            "0.2, window 200": partial(effect_is_confirmed, window=200),
            f"0.2, {dependent.name}": partial(effect_is_confirmed, null=dependent),
        },
        "An effect that ends is retired within two windows": {
            **{str(e): partial(ended_effect_is_retired, effect=e) for e in (1, 0.5, 0.2, 0.15)},
            f"0.2, {dependent.name}": partial(ended_effect_is_retired, effect=0.2, null=dependent),
        },
        "100 steady windows see a retirement or a drift": {
            **{f"weakest {e}": partial(steady_stream_alarms, effect=e) for e in (0.2, 0.1)},
            dependent.name: partial(steady_stream_alarms, effect=0.2, null=dependent),
            skewed.name: partial(steady_stream_alarms, effect=0.4, null=skewed),
            "1 cell in 1,000 glitched": partial(steady_stream_alarms, effect=0.2, glitches=0.001),
        },
        "A drift is reported once within two windows": {
            "noise times 1.5": partial(drift_is_reported, noise_factor=1.5, new_effect=1),
            "noise times 1.2": partial(drift_is_reported, noise_factor=1.2, new_effect=1),
            "an effect doubles": partial(drift_is_reported, noise_factor=1, new_effect=2),
            "an effect changes sign": partial(drift_is_reported, noise_factor=1, new_effect=-1),
        },
    }

    def row(name: str, run: Callable[[Generator], bool | None]) -> list[str]:
        is_long = getattr(run, "func", None) is steady_stream_alarms
        found = outcomes(run, args.seed, args.runs // 2 if is_long else args.runs)
        return [name, f"{np.mean(found):.1%}", str(len(found))]

    for title, cases in tables.items():
        print_table(title, ["stream", "share", "runs"], (row(*case) for case in cases.items()))


if __name__ == "__main__":
    main()
