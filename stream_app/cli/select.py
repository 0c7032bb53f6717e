"""Select features from a file, with no server.

  stream-app select wine.csv --target quality
  stream-app select bikes.csv --target count --ignore casual,registered --categorical hour

Every other column is a candidate. Rows are taken to be in time order, unless --time gives one.
"""

import argparse
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stream_app.adapters.files import Field
from stream_app.cli import reading
from stream_app.cli.terminal import counted, figure, listing, progress, say, say_json, say_table
from stream_app.engine.batch import METHODS, Selection, select
from stream_app.engine.config import RULES, TESTS, SelectorSettings
from stream_app.engine.errors import InputError
from stream_app.engine.verdicts import Status, Verdict
from stream_app.web.report import render_report

_OTHERS_SHOWN = 25
_SETTINGS = ("test", "rule", "max_features")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=reading.FILE_HELP)
    add("--target", required=True, metavar="COLUMN", help="what to predict: numbers or two levels")
    reading.add_role_options(parser)
    add(
        "--method",
        choices=METHODS,
        default="revisit",
        help="revisit (default) takes strong features first, in several passes; stream tests each "
        "once, in order, as the service does; stepwise is a baseline with no bound on false "
        "discoveries",
    )
    add("--interactions", action="store_true", help="also try products of selected features")
    add("--allow-leaks", action="store_true", help="accept a suspected leak in place of holding it")
    add("--test", choices=TESTS, help="guarded (default), or paper for independent, even noise")
    add("--rule", choices=RULES, help="how --method stream bids (default: steady)")
    most = SelectorSettings.max_features
    add("--max-features", type=int, metavar="N", help=f"the most to select (default: {most})")
    add("--all", action="store_true", help="list every verdict, however many there are")
    add("--json", action="store_true", help="print one JSON object, and nothing else")
    add("--report", type=Path, metavar="HTML", help="also write charts and verdicts to this page")
    reading.add_reading_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.rule is not None and args.method != "stream":
        raise InputError("--rule goes with --method stream; the other methods bid in their own way")
    if args.report is not None:
        _check_report_path(args.report, Path(args.file))
    table = reading.open_table(args.file, args)
    roles = reading.find_roles(table, args, "target", "time")
    labels = table.target(roles["target"], args.positive)
    times = table.times(roles["time"]) if "time" in roles else None
    features = reading.read_features(table, args, table.names, roles.values())
    if not features:
        raise InputError(f"{table.name} has no column left to select from")
    if not args.json:
        reading.say_types(table, roles, features)
        reading.say_notes(table)
    with progress() as report:
        selection = select(
            labels,
            {name: field.values for name, field in features.items()},
            method=args.method,
            interactions=args.interactions,
            categorical=reading.categories(features),
            times=times,
            allow_leaks=args.allow_leaks,
            progress=report,
            **{name: getattr(args, name) for name in _SETTINGS if getattr(args, name) is not None},
        )
    if args.json:
        say_json(_as_json(selection, features, table.notes))
    else:
        _say_selection(selection, everything=args.all)
    if args.report is not None:
        target = roles["target"]
        page = render_report(
            selection, file=Path(table.name).name, target=target, notes=table.notes
        )
        args.report.write_bytes(page.encode())
        if not args.json:
            say(f"Report: {args.report}")


def _check_report_path(report: Path, source: Path) -> None:
    """Refuse before the work what would fail after it, or destroy the data."""
    if report.is_dir() or not report.parent.is_dir():
        raise InputError(f"--report: {report} must name a file in a folder that exists")
    if report.exists() and source.exists() and report.samefile(source):
        raise InputError(f"--report: {report} is the file to select from")


def _as_json(selection: Selection, features: Mapping[str, Field], notes: list[str]) -> Any:
    verdicts = [
        {"name": v.name, "status": v.status, "code": v.code, "reason": v.reason, "bid": v.bid}
        for v in selection.verdicts
    ]
    return {
        "rows": selection.rows,
        "tested": selection.tested,
        "wealth": selection.wealth,
        "selected": [{"name": name} for name in selection.selected],
        "warnings": [*notes, *selection.warnings],
        "method": selection.method,
        "held": selection.held,
        "r_squared": selection.r_squared,
        "submodularity": selection.submodularity,
        "intercept": selection.intercept,
        "coefficients": selection.coefficients,
        "types": {name: field.kind for name, field in features.items()},
        "verdicts": verdicts,
    }


def _say_selection(selection: Selection, *, everything: bool) -> None:
    places = {name: place for place, name in enumerate([*selection.selected, *selection.held])}

    def rank(verdict: Verdict) -> tuple[int, bool]:
        return places.get(verdict.name, len(places)), verdict.status is Status.REJECTED

    verdicts = sorted(selection.verdicts, key=rank)
    shown = len(verdicts) if everything else len(places) + _OTHERS_SHOWN
    say()
    say_table(
        ["candidate", "verdict", "reason"], ([v.name, v.status, v.reason] for v in verdicts[:shown])
    )
    if rest := Counter(verdict.status for verdict in verdicts[shown:]):
        counts = " and ".join(f"{count:,} more {status}" for status, count in rest.items())
        say(f"... and {counts}; --all lists them.")
    say()
    say(
        f"Selected {len(selection.selected):,} of {selection.tested:,} tested, on "
        f"{counted(selection.rows, 'row')}: {listing(selection.selected) or 'none'}"
    )
    say(f"R-squared on these rows: {selection.r_squared:.3f}")
    if selection.method != "stepwise":
        say(f"Wealth left: {figure(selection.wealth)}")
    if selection.submodularity is not None:
        say(
            f"Submodularity ratio: {figure(selection.submodularity)} (near 0, features help only "
            "together, and others like them may have been missed)"
        )
    for warning in selection.warnings:
        say(f"Warning: {warning}")
