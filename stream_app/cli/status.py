"""Show all models in brief, or one in full, as a worker's HTTP API gives them."""

import argparse

from stream_app.cli import own_model
from stream_app.cli.service import add_config, settings_of
from stream_app.cli.terminal import counted, figure, listing, moment, say, say_json, say_table, span
from stream_app.client.api import fetch_model, fetch_models, fetch_obstacles
from stream_app.wire.views import FeatureView, ModelView


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="one model (default: all)")
    parser.add_argument("--json", action="store_true", help="print JSON, with the settings too")
    add_config(parser)


def run(args: argparse.Namespace) -> None:
    settings = settings_of(args)
    shown = fetch_models(settings) if args.model is None else fetch_model(settings, args.model)
    if args.json:
        say_json(shown if args.model is not None else {"models": shown})
        return
    if isinstance(shown, ModelView):
        _say_model(shown)
    elif shown:
        _say_models(shown)
    else:
        say("There are no models yet. `stream-app send` creates one.")
    for each in fetch_obstacles(settings):
        if args.model is None or not each.models or args.model in each.models:
            whose = listing(each.models) if each.models else "every model"
            say(f"Warning: input for {whose} waits: {each.message}")


def _say_models(models: list[ModelView]) -> None:
    def cells(view: ModelView) -> list[str]:
        counts = (view.rows, view.waiting, len(view.selected), view.tested, view.pending_candidates)
        money = map(figure, (view.wealth, view.next_bid))
        return [view.model, view.state, *(f"{count:,}" for count in counts), *money]

    headings = ["rows", "waiting", "selected", "tested", "pending", "wealth", "next bid"]
    say_table(["model", "state", *headings], map(cells, models))
    for view in models:
        for warning in _warnings(view):
            say(f"Warning: {view.model}: {warning}")


def _say_model(view: ModelView) -> None:
    counts = view.counts
    say(f"{view.model}: {view.state}, version {view.version}")
    if judged := own_model.described(view.settings):
        say(f"  judged by   {'; '.join(f'{name} {text}' for name, text in judged.items())}")
    say(f"  rows        {view.rows:,} in the window, of {view.received:,} received")
    say(
        f"  labels      {view.waiting:,} rows waiting, {counts.joined:,} joined, "
        f"{counts.unmatched:,} expired, {counts.unlabelled:,} left out with no label and no id"
    )
    say(f"  candidates  {view.tested:,} tested, {view.accepted:,} accepted")
    say(f"  wealth      {figure(view.wealth)}, next bid {figure(view.next_bid)}")
    if view.withheld:
        say(f"  withheld    {counted(view.withheld, 'coming payout')}, after `retire`")
    if view.passed:
        say(f"  passed      {listing(view.passed)}; `stream-app adopt` selects one")
    if view.prediction_error is not None:
        say(f"  error       {figure(view.prediction_error)}, usually {figure(view.usual_error)}")
    if view.holdout is not None:
        say(f"  holdout     {view.holdout.rows:,} rows, budget {view.holdout.budget:,}")
    headings = ["selected", "coverage", "state", "gain", "shape", "estimate"]
    _say_section(headings, list(map(_cells, view.selected)))
    _say_section(
        ["account", "wealth", "next bid", "tested", "accepted"],
        [
            [a.name, figure(a.wealth), figure(a.next_bid), f"{a.tested:,}", f"{a.accepted:,}"]
            for a in view.accounts
        ],
    )
    _say_section(
        ["pending", "candidates", "expires"],
        [[", ".join(each.names), f"{each.count:,}", moment(each.expires)] for each in view.pending],
    )
    for warning in _warnings(view):
        say()
        say(f"Warning: {warning}")


def _cells(feature: FeatureView) -> list[str]:
    estimate = counted(len(feature.estimates), "coefficient")
    if feature.state == "shipped":
        estimate = "in the baseline"
    elif len(feature.estimates) == 1:
        estimate = f"{feature.estimates[0].value:g} ± {feature.estimates[0].error:g}"
    gain = span(feature.gain_interval)
    return [feature.name, f"{feature.coverage:.1%}", feature.state, gain, feature.shape, estimate]


def _say_section(headings: list[str], rows: list[list[str]]) -> None:
    if rows:
        say()
        say_table(headings, rows)


def _warnings(view: ModelView) -> list[str]:
    warnings = [view.problem] if view.problem else []
    if view.untestable:
        warnings.append(f"nothing can be tested: {view.untestable}")
    starved = [account.name for account in view.accounts if account.starved]
    if starved or view.starved:
        where = f" (account {listing(starved)})" if starved else ""
        warnings.append(
            f"bids have become too small to find anything{where}. Propose from a source that has "
            "wealth, move some to a new source with `stream-app transfer`, or start a new model."
        )
    if view.held:
        warnings.append(
            f"held as a suspected leak: {listing(view.held)}. `stream-app release` retests one."
        )
    if uncarried := [each.name for each in view.selected if each.state == "uncarried"]:
        warnings.append(f"not carried by new rows, so never confirmed: {listing(uncarried)}.")
    if view.kept_rows:
        warnings.append(f"max_cells holds the window to {counted(view.kept_rows, 'row')}.")
    if view.drifting:
        warnings.append("the prediction error has risen: the data has drifted.")
    if view.featureless:
        warnings.append(f"a label but no features yet: {counted(view.featureless, 'row')}.")
    return warnings
