"""Flip single bits of a model's stored values, keys and ranks, and compare with an intact twin.

python -m benchmarks.bit_flips
"""

import logging
import sys
from random import Random

from benchmarks.simulation import argument_parser, print_table
from tests.faults.bit_flips import CHANGED, flip_and_compare


def main() -> None:
    args = argument_parser(__doc__, runs=1000).parse_args()
    logging.disable(logging.CRITICAL)
    outcomes = flip_and_compare(Random(args.seed), args.runs)
    rows = ([name, f"{count:,}"] for name, count in outcomes.most_common())
    print_table(f"{args.runs:,} flipped bits", ["outcome", "flips"], rows)
    sys.exit(CHANGED in outcomes)


if __name__ == "__main__":
    main()
