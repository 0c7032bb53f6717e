"""Effects that are not straight lines: how often `shape="auto"` finds them, and what it lets in.

python -m benchmarks.curves
"""

from collections.abc import Callable, Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.first_bid import BLOCK, FIRST_BID, accepted_alone, opener
from benchmarks.simulation import (
    Columns,
    Null,
    argument_parser,
    cauchy,
    flags,
    generators,
    lognormal,
    normal,
    print_table,
)

ROWS, EFFECT = 5_000, 0.15
SHAPES = ("auto", "line")

Curve = Callable[[np.ndarray], np.ndarray]

CURVES: dict[str, Curve] = {
    "U, x²": np.square,
    "wave, cos 2x": lambda x: np.cos(2 * x),
    "band, x within ±0.5": lambda x: 1.0 * (np.abs(x) < 0.5),
}
FURTHER_CURVES: dict[str, tuple[Curve, Columns, float]] = {
    "faster wave, sin 3x": (lambda x: np.sin(3 * x), normal, EFFECT),
    "narrow band, x from 0.2 to 0.5": (lambda x: 1.0 * ((x > 0.2) & (x < 0.5)), normal, EFFECT),
    "U in the log of a lognormal x": (lambda x: np.log(x) ** 2, lognormal, EFFECT),
    "line, effect 0.06": (lambda x: x, normal, 0.06),
}
SKEWED_NULLS = (
    Null("normal / normal", normal, normal, ROWS),
    Null("lognormal / normal", lognormal, normal, ROWS),
    Null("normal / lognormal", normal, lognormal, ROWS),
    Null("both lognormal", lognormal, lognormal, ROWS),
    Null("2% positive / lognormal", flags(0.02), lognormal, ROWS),
    Null("both Cauchy", cauchy, cauchy, ROWS),
    Null("both scaled by a lognormal factor per row", normal, normal, ROWS, lognormal),
)


def power(
    curve: Curve, feature: Columns, effect: float, runs: int, seed: int, shape: str = "auto"
) -> float:
    """`effect` is the curve's standard deviation, in units of the noise's."""
    found = []
    for rng in generators(seed, runs):
        x = feature(rng, ROWS, 1)
        signal = curve(x[:, 0])
        y = effect * signal / signal.std() + rng.standard_normal(ROWS)
        found.append(opener(y, shape=shape)().propose(x).status[0] == "accepted")
    return float(np.mean(found))


def noise_rate(null: Null, runs: int, seed: int, shape: str = "auto") -> float:
    """Give the share of noise accepted, each alone, with a new target for every 100 columns."""
    draws = (null.draw(rng, BLOCK) for rng in generators(seed, runs))
    return float(np.mean([accepted_alone(opener(y, shape=shape), X) for y, X in draws]))


def _power_rows(runs: int, seed: int) -> Iterator[list[str]]:
    designs = {name: (curve, normal, EFFECT) for name, curve in CURVES.items()} | FURTHER_CURVES
    for name, design in designs.items():
        yield [name, *(f"{power(*design, runs, seed, shape):.3f}" for shape in SHAPES)]


def main() -> None:
    args = argument_parser(__doc__, runs=200).parse_args()
    print_table(
        f"Power for an effect of {EFFECT} on {ROWS:,} rows, at a bid of {FIRST_BID:.2g}",
        ["Effect", *SHAPES],
        _power_rows(args.runs, args.seed),
    )
    print_table(
        f"Noise accepted per 1,000, of {args.runs * BLOCK:,}; the bid allows {1e3 * FIRST_BID:.1f}",
        ["Target / candidates", *SHAPES],
        (
            [null.name, *(f"{1e3 * noise_rate(null, args.runs, args.seed, s):.2f}" for s in SHAPES)]
            for null in SKEWED_NULLS
        ),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
