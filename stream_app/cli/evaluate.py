"""Ask a model's holdout how well a set of features predicts.

  stream-app configure delay holdout=0.2         once: set a share of new rows aside
  stream-app evaluate delay dep_delay carrier    selected features, or fields that rows carry

An answer is free unless a noisy comparison finds that the training rows flatter the features. Then
it comes from the held-out rows, with noise, and costs 1 of a budget that grows as rows arrive. A
plot costs 50.
"""

import argparse
from typing import get_args

from stream_app.cli.service import add_model, add_request, client_of
from stream_app.cli.terminal import say, say_json, say_table
from stream_app.client import Evaluation
from stream_app.engine.query import Metric

_BAR = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("features", nargs="*", metavar="FEATURE", help="the features (default: the selected ones)")
    add(
        "--metric",
        choices=get_args(Metric),
        default="r2",
        help="accuracy needs a target with two values (default: %(default)s)",
    )
    add("--plot", action="store_true", help="also plot held-out residuals against predictions")
    add("--json", action="store_true", help="print the answer as JSON")
    add_request(parser, event_id=True)


def run(args: argparse.Namespace) -> None:
    with client_of(args) as client:
        found = client.evaluate(
            args.model,
            args.features or None,
            metric=args.metric,
            plot=args.plot,
            id=args.event_id,
            timeout=args.timeout,
        )
    if args.json:
        say_json(found)
        return
    say(f"{found.metric} {found.value:g} ± {found.error:g}, on {found.rows:,} held-out rows")
    if found.overfit:
        say("The training rows seem to disagree, so this is the held-out rows' value, with noise.")
    say(f"Charged {found.charged}; the budget is now {found.budget:,}.")
    if found.residuals:
        say()
        _say_plot(found)


def _say_plot(found: Evaluation) -> None:
    scale = _BAR / (max(max(abs(each.mean), each.spread) for each in found.residuals) or 1)

    def bar(mean: float) -> str:
        marks = "#" * round(abs(mean) * scale)
        return f"{marks:>{_BAR}}|" if mean < 0 else f"{'|':>{_BAR + 1}}{marks}"

    say_table(
        ["prediction", "mean residual", "mean size", ""],
        (
            [f"{b.prediction:g}", f"{b.mean:g}", f"{b.spread:g}", bar(b.mean)]
            for b in found.residuals
        ),
    )
