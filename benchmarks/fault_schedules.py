"""Seeded schedules of faults against the workers' own code, each judged by the checker.

python -m benchmarks.fault_schedules
"""

import logging
import sys
from collections import Counter

from threadpoolctl import threadpool_limits

from benchmarks.simulation import argument_parser, print_table
from tests.faults.schedules import play


def main() -> None:
    args = argument_parser(__doc__, runs=10_000).parse_args()
    logging.disable(logging.CRITICAL)
    totals, failed = Counter[str](), 0
    with threadpool_limits(1):
        for seed in range(args.seed, args.seed + args.runs):
            if seed > args.seed and not seed % 100:
                print(f"{seed - args.seed:,} run, {failed:,} failed", file=sys.stderr, flush=True)
            try:
                tally = play(seed)
            except Exception as error:
                failed += 1
                print(f"{error!r:.500}", *error.__notes__, file=sys.stderr, flush=True)
                continue
            for name, count in tally.items():
                totals[name.partition(":")[0]] += count
    print_table(
        f"{args.runs - failed:,} of {args.runs:,} schedules passed",
        ["fault, or what was checked", "count"],
        ([name, f"{count:,}"] for name, count in sorted(totals.items())),
    )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
