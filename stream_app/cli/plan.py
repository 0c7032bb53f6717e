"""Say how many held-out rows a number of adaptive queries needs.

With fresh rows each time, k queries need k times the rows of one. Sharing a reusable holdout, they
need about √k times. One query of a score between 0 and 1 needs 1/tolerance² rows to be within the
tolerance at two standard errors. A model's budget follows the default tolerance.
"""

import argparse

from stream_app.cli.terminal import say, say_json, say_table
from stream_app.engine.errors import InputError
from stream_app.engine.holdout import PLOT_COST, ROWS_OF_ONE_QUERY, rows_needed

_MOST_QUERIES = 10**12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "queries", type=int, metavar="K", help="how many queries, each chosen after the last answer"
    )
    add("--plots", type=int, default=0, metavar="N", help=f"plots too, each as {PLOT_COST} queries")
    add(
        "--tolerance",
        type=float,
        default=ROWS_OF_ONE_QUERY**-0.5,
        metavar="T",
        help="how far off an answer may be (default: %(default)g)",
    )
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    queries = args.queries + PLOT_COST * args.plots
    if min(args.queries, args.plots) < 0 or not 1 <= queries <= _MOST_QUERIES:
        raise InputError(f"queries and plots must be counts, of 1 to {_MOST_QUERIES:,} in all")
    if not 1e-6 <= args.tolerance <= 1:
        raise InputError("--tolerance must be from 0.000001 to 1")
    one = round(args.tolerance**-2)
    shared, fresh = rows_needed(queries, one), queries * one
    if args.json:
        say_json({"queries": queries, "rows_of_one": one, "shared": shared, "fresh": fresh})
        return
    say(f"Queries: {queries:,}, each within {args.tolerance:g}. One alone needs {one:,} rows.")
    say_table(
        ["holdout", "rows"],
        [["shared, as `evaluate` does", f"{shared:,}"], ["fresh for each query", f"{fresh:,}"]],
    )
