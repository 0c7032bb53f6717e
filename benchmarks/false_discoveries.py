"""How much noise is accepted, with the guard and with the textbook test.

python -m benchmarks.false_discoveries [--data DIR] [--tables noise mixed further]
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.simulation import (
    FURTHER_NULLS,
    HARD_NULLS,
    NULLS,
    Null,
    accepted,
    argument_parser,
    generators,
    marginal_fdr,
    print_table,
    real_nulls,
    standard_error,
    with_signal,
)
from stream_app.engine.config import RULES

TABLES = ("noise", "mixed", "further")
NOISE_COLUMNS = 1_000
MIXED_COLUMNS, TRUE_COLUMNS, EFFECT = 200, 10, 0.5
MIXED_DESIGNS = (*NULLS, FURTHER_NULLS[2], FURTHER_NULLS[4], FURTHER_NULLS[7])


def noise_accepted(
    null: Null, runs: int, seed: int, columns: int = NOISE_COLUMNS, **settings
) -> list[int]:
    """Give each run's count of accepted columns, all of which are noise."""
    return [
        int(accepted(*null.draw(rng, columns), null.categorical, **settings).sum())
        for rng in generators(seed, runs)
    ]


def mixed_counts(
    null: Null, runs: int, seed: int, columns: int = MIXED_COLUMNS, **settings
) -> tuple[list[int], list[int]]:
    """Give each run's count of false acceptances, and of all acceptances."""
    false, total = [], []
    for rng in generators(seed, runs):
        y, X, true = with_signal(null, rng, columns, TRUE_COLUMNS, EFFECT)
        chosen = accepted(y, X, null.categorical, **settings)
        false.append(int((chosen & ~true).sum()))
        total.append(int(chosen.sum()))
    return false, total


def _textbook_runs(runs: int) -> int:
    """The textbook test accepts so much that its runs are slow, and few are needed."""
    return max(2, runs // 20)


def _noise_rows(nulls: Sequence[Null], runs: int, seed: int, columns: int) -> Iterator[list[str]]:
    for null in nulls:
        guarded = [
            noise_accepted(null, runs, seed, columns, rule=rule) for rule in ("steady", "vif")
        ]
        textbook = noise_accepted(
            null, _textbook_runs(runs), seed, columns, rule="vif", test="paper"
        )
        cells = [f"{np.mean(counts):.2f} ± {standard_error(counts):.2f}" for counts in guarded]
        yield [null.name, *cells, f"{np.mean(textbook):.1f}"]


def _mixed_rows(runs: int, seed: int) -> Iterator[list[str]]:
    for null in MIXED_DESIGNS:
        cells = []
        for rule in RULES:
            false, total = mixed_counts(null, runs, seed, rule=rule)
            rate, error = marginal_fdr(false, total)
            cells.append(f"{rate:.3f} ± {error:.3f} ({np.mean(total) - np.mean(false):.1f})")
        textbook, _ = marginal_fdr(*mixed_counts(null, _textbook_runs(runs), seed, test="paper"))
        yield [null.name, *cells, f"{textbook:.2f}"]


def _print_noise_table(nulls: Sequence[Null], runs: int, seed: int, columns: int) -> None:
    print_table(
        f"Noise columns accepted out of {columns:,}, mean ± standard error",
        ["Target / candidates", "Guarded, steady", "Guarded, vif", "Textbook, vif"],
        _noise_rows(nulls, runs, seed, columns),
    )


def main() -> None:
    parser = argument_parser(__doc__, runs=50)
    parser.add_argument("--data", type=Path, help="a folder with the files that real_nulls reads")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    args = parser.parse_args()
    if "noise" in args.tables:
        nulls = (*NULLS, *(real_nulls(args.data) if args.data else ()))
        _print_noise_table(nulls, args.runs, args.seed, NOISE_COLUMNS)
    if "mixed" in args.tables:
        print_table(
            f"mFDR ± standard error (true features found), {TRUE_COLUMNS} true in {MIXED_COLUMNS}",
            ["Noise / candidates", *(f"Guarded, {rule}" for rule in RULES), "Textbook, steady"],
            _mixed_rows(args.runs, args.seed),
        )
    if "further" in args.tables:
        _print_noise_table(FURTHER_NULLS + HARD_NULLS, args.runs, args.seed, MIXED_COLUMNS)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
