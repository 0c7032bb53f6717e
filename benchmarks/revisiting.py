"""How much noise revisiting accepts: on a whole table, and in a model that revisits by itself.

python -m benchmarks.revisiting [--data DIR]
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.false_discoveries import (
    EFFECT,
    MIXED_COLUMNS,
    MIXED_DESIGNS,
    NOISE_COLUMNS,
    TRUE_COLUMNS,
)
from benchmarks.simulation import (
    NULLS,
    Null,
    argument_parser,
    generators,
    marginal_fdr,
    normal,
    print_table,
    real_nulls,
    standard_error,
    with_signal,
)
from stream_app import Selector
from stream_app.engine.batch import select

WEAK_EFFECT = 0.13
Counts = tuple[list[int], list[int]]
"""Each run's count of false acceptances, and of all acceptances."""


def table_counts(
    null: Null, runs: int, seed: int, columns: int, true_count: int = 0, effect=EFFECT, **options
) -> Counts:
    false, total = [], []
    names = [f"x{j}" for j in range(columns)]
    options |= {"names": names, "categorical": names * null.categorical, "allow_leaks": True}
    for rng in generators(seed, runs):
        y, X, true = with_signal(null, rng, columns, true_count, effect)
        chosen = select(y, X, **options).verdicts.status == "accepted"
        false.append(int((chosen & ~true).sum()))
        total.append(int(chosen.sum()))
    return false, total


def service_counts(runs: int, seed: int, **settings) -> Counts:
    """Propose 100 carried fields, 10 of them weak but true, at row 500 of 4,000."""
    false, total = [], []
    names = [f"x{j}" for j in range(100)]
    for rng in generators(seed, runs):
        y, X, true = with_signal(Null("", normal, normal, 4_000), rng, 100, 10, WEAK_EFFECT)
        selector = Selector(**settings)
        for start in range(0, len(y), 500):
            selector.observe(y[start : start + 500], X[start : start + 500])
            if not start:
                selector.propose_fields(names)
            selector.review()
        false.append(len(set(selector.selected) - set(np.array(names)[true])))
        total.append(len(selector.selected))
    return false, total


def _rate(counts: Counts) -> str:
    rate, error = marginal_fdr(*counts)
    return f"{rate:.3f} ± {error:.3f} ({np.mean(counts[1]) - np.mean(counts[0]):.1f})"


def _noise_rows(nulls: Sequence[Null], runs: int, seed: int) -> Iterator[list[str]]:
    for null in nulls:
        guarded, _ = table_counts(null, runs, seed, NOISE_COLUMNS)
        few = max(2, runs // 20)
        textbook, _ = table_counts(null, few, seed, NOISE_COLUMNS, test="paper")
        cells = f"{np.mean(guarded):.2f} ± {standard_error(guarded):.2f}"
        yield [null.name, cells, f"{np.mean(textbook):.1f}"]


def _mixed_rows(runs: int, seed: int) -> Iterator[list[str]]:
    designs = [(null.name, null, EFFECT) for null in MIXED_DESIGNS]
    for name, null, effect in [*designs, ("normal / normal, weak effects", NULLS[0], WEAK_EFFECT)]:
        sizes = (seed, MIXED_COLUMNS, TRUE_COLUMNS, effect)
        textbook = table_counts(null, max(2, runs // 20), *sizes, test="paper")
        yield [name, _rate(table_counts(null, runs, *sizes)), f"{marginal_fdr(*textbook)[0]:.2f}"]


def _service_rows(runs: int, seed: int) -> Iterator[list[str]]:
    for enabled in ((), ("revisit",), ("revisit", "interactions")):
        counts = service_counts(runs, seed, **dict.fromkeys(enabled, True))
        yield [", ".join(enabled) or "neither", _rate(counts)]


def main() -> None:
    parser = argument_parser(__doc__, runs=50)
    parser.add_argument("--data", type=Path, help="a folder with the files that real_nulls reads")
    args = parser.parse_args()
    print_table(
        f"Noise columns accepted out of {NOISE_COLUMNS:,}, mean ± standard error",
        ["Target / candidates", "Guarded", "Textbook"],
        _noise_rows((*NULLS, *(real_nulls(args.data) if args.data else ())), args.runs, args.seed),
    )
    print_table(
        f"mFDR ± standard error (true features found), {TRUE_COLUMNS} true among {MIXED_COLUMNS}",
        ["Noise / candidates", "Guarded", "Textbook"],
        _mixed_rows(args.runs, args.seed),
    )
    print_table(
        "A live model, 10 weak true fields among 100",
        ["Opted in to", "mFDR ± standard error (true features found)"],
        _service_rows(args.runs, args.seed),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
