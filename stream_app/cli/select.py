"""Select features from a file, with no server.

  stream-app select wine.csv --target quality
  stream-app select bikes.csv --target count --ignore casual,registered --categorical hour
  stream-app select log.csv --target churned --family binomial --baseline score --groups user

Every column that no option names is a candidate. Rows are taken to be in time order, unless --time
gives one.
"""

import argparse
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stream_app.adapters.files import Field, Table
from stream_app.cli import own_model, reading
from stream_app.cli.terminal import (
    counted,
    figure,
    listing,
    progress,
    say,
    say_json,
    say_table,
    span,
    warn,
)
from stream_app.engine.batch import METHODS, Selection, select
from stream_app.engine.columns import Column
from stream_app.engine.config import OWN_MODEL_SETTINGS, RULES, TESTS, SelectorSettings
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.verdicts import Status, Verdict, rounded_gain
from stream_app.web.report import SourceFile, described, render_report

_OTHERS_SHOWN = 25
_SETTINGS = ("test", "rule", "max_features")
_OPTIONS = ("positive", "interactions", "allow_leaks", *_SETTINGS)


@dataclass(frozen=True)
class TableJob:
    """A file as the command line asks for it to be read."""

    table: Table
    roles: dict[str, str]
    settings: SelectorSettings
    labels: Column
    fields: dict[str, Field]
    """The candidates, and the columns that settings name."""
    arguments: dict[str, Any]
    """For `select` or `explore`."""
    source: SourceFile

    @property
    def columns(self) -> dict[str, Column]:
        return {name: field.values for name, field in self.fields.items()}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_options(parser)
    add = parser.add_argument
    add(
        "--method",
        choices=METHODS,
        default="revisit",
        help="revisit (default) takes strong features first, in several passes; stream tests each "
        "once, in order, as the service does; stepwise is a baseline with no bound on false "
        "discoveries",
    )
    add("--interactions", action="store_true", help="also try products of selected features")
    add("--rule", choices=RULES, help="how --method stream bids (default: steady)")
    add("--report", type=Path, metavar="HTML", help="also write charts and verdicts to this page")


def add_table_options(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    """Add what `select` and `explore` share."""
    add = parser.add_argument
    add("file", metavar="FILE", nargs=None if required else "?", help=reading.FILE_HELP)
    add("--target", required=required, metavar="COLUMN", help="what to predict: numbers or classes")
    reading.add_role_options(parser)
    reading.add_order_option(parser)
    add("--allow-leaks", action="store_true", help="accept a suspected leak in place of holding it")
    add("--test", choices=TESTS, help="guarded (default), or paper for independent, even noise")
    most = SelectorSettings.max_features
    add("--max-features", type=int, metavar="N", help=f"the most to select (default: {most})")
    add("--all", action="store_true", help="list every verdict, however many there are")
    add("--json", action="store_true", help="print one JSON object, and nothing else")
    own_model.add_options(parser, "COLUMN")
    reading.add_reading_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.rule is not None and args.method != "stream":
        raise InputError("--rule goes with --method stream; the other methods bid in their own way")
    if args.report is not None:
        _check_report_path(args.report, Path(args.file))
    job = read_job(args)
    job.table.close()
    with progress() as report, own_model.placed_errors(job.table, job.roles["target"]):
        selection = select(
            job.labels,
            job.columns,
            method=args.method,
            interactions=args.interactions,
            progress=report,
            **job.arguments,
        )
    show(selection, job, args)
    if args.report is not None:
        args.report.write_bytes(render_report(selection, job.source).encode())
        if not args.json:
            say(f"Report: {args.report}")


def read_job(args: argparse.Namespace, *more_roles: str, needs_columns: bool = True) -> TableJob:
    """Read the file, and unless the output is JSON say how."""
    table = reading.open_table(args.file, args)
    roles = reading.find_roles(table, args, "target", "time", *more_roles)
    target = roles["target"]
    settings = own_model.find_settings(table, args, target)
    own = {name: getattr(settings, name) for name in OWN_MODEL_SETTINGS}
    labels = table.target(target, args.positive, settings.family)
    times = table.times(roles["time"]) if "time" in roles else None
    fields = own_model.read_fields(table, args, settings)
    features = reading.read_features(table, args, (), [*roles.values(), *fields])
    if not features and (needs_columns or not fields):
        raise InputError(f"{table.name} has no column left to select from")
    left_out = reading.find_columns(table, args.ignore) - {*roles.values(), *fields}
    ignored = [name for name in table.names if name in left_out]
    if not args.json:
        uses = roles | own_model.described(own) | ({"ignore": listing(ignored)} if ignored else {})
        reading.say_types(table, uses, features)
        reading.say_notes(table)
        for hint in own_model.hints(labels, features, args):
            warn(f"hint: {hint}")
    arguments = {
        "categorical": reading.categories(features | fields),
        "times": times,
        "order": args.order,
        "allow_leaks": args.allow_leaks,
        "flags": True,
        **own,
        **{name: value for name in _SETTINGS if (value := getattr(args, name, None)) is not None},
    }
    source = SourceFile(
        file=Path(table.name).name,
        rows=len(table),
        target=target,
        types={name: field.kind for name, field in features.items()},
        ignored=ignored,
        notes=table.notes,
        settings=own,
        options=_options(args, roles),
    )
    return TableJob(table, roles, settings, labels, features | fields, arguments, source)


def show(
    selection: Selection,
    job: TableJob,
    args: argparse.Namespace,
    expressions: Mapping[str, str] | None = None,
    invented: Sequence[str] = (),
) -> None:
    if not args.json:
        _say_selection(selection, job.settings, everything=args.all)
        say_expressions({name: expressions[name] for name in invented} if expressions else {})
        return
    shown = _as_json(selection, job.source)
    if expressions is not None:
        for each in (*shown["selected"], *shown["verdicts"]):
            each["expression"] = expressions.get(each["name"])
    say_json(shown)


def say_expressions(expressions: Mapping[str, str]) -> None:
    """Print each on one line, however long, so that it can be copied."""
    if expressions:
        say()
        say("Invented:")
    for name, text in expressions.items():
        say(f"  {name} = {text}")


def _check_report_path(report: Path, source: Path) -> None:
    """Refuse before the work what would fail after it, or destroy the data."""
    if report.is_dir() or not report.parent.is_dir():
        raise InputError(f"--report: {report} must name a file in a folder that exists")
    if report.exists() and source.exists() and report.samefile(source):
        raise InputError(f"--report: {report} is the file to select from")


def _options(args: argparse.Namespace, roles: Mapping[str, str]) -> list[str]:
    """Give the flags that changed the search, but for those that describe the user's model."""
    given = {name: getattr(args, name, None) for name in _OPTIONS} | {"time": roles.get("time")}
    flags = {f"--{name.replace('_', '-')}": value for name, value in given.items() if value}
    return [flag if value is True else f"{flag} {value}" for flag, value in flags.items()]


def _as_json(selection: Selection, source: SourceFile) -> dict[str, Any]:
    return {
        "rows": selection.rows,
        "tested": selection.tested,
        "wealth": selection.wealth,
        "selected": [{"name": name} for name in selection.selected],
        "warnings": [*source.notes, *selection.warnings],
        "method": selection.method,
        "held": selection.held,
        "partners": selection.partners,
        "r_squared": selection.r_squared,
        "submodularity": selection.submodularity,
        "intercept": selection.intercept,
        "coefficients": selection.coefficients,
        "effects": selection.effects,
        "types": source.types,
        "ignored": source.ignored,
        "classes": selection.classes,
        "verdicts": list(described(selection, selection.verdicts)),
        "settings": source.settings,
    }


def _say_selection(selection: Selection, settings: SelectorSettings, *, everything: bool) -> None:
    shapes = selection.shapes
    places = {name: place for place, name in enumerate([*selection.selected, *selection.held])}

    def rank(verdict: Verdict) -> tuple[int, bool, bool]:
        place = places.get(verdict.name, len(places))
        return place, verdict.veto is None, verdict.status is Status.REJECTED

    def cells(verdict: Verdict) -> list[str]:
        gain = ""
        if verdict.gain_interval is not None:
            low, _, high = rounded_gain(verdict.gain, *verdict.gain_interval)
            gain = span((low, high))
        status = verdict.status + " (leak?)" * (verdict.name in selection.caveats)
        return [verdict.name, status, gain, shapes.get(verdict.name, ""), verdict.reason]

    verdicts = sorted(selection.verdicts, key=rank)
    shown = len(verdicts) if everything else len(places) + _OTHERS_SHOWN
    say()
    say_table(["candidate", "verdict", "gain", "shape", "reason"], map(cells, verdicts[:shown]))
    if rest := Counter(verdict.status for verdict in verdicts[shown:]):
        counts = " and ".join(f"{count:,} more {status}" for status, count in rest.items())
        say(f"... and {counts}; --all lists them.")
    say()
    say(
        f"Selected {len(selection.selected):,} of {selection.tested:,} tested, on "
        f"{counted(selection.rows, 'row')}: {listing(selection.selected) or 'none'}"
    )
    measure = "R-squared" if settings.family == "gaussian" else "Deviance explained"
    beside = "" if settings.baseline is None else ", with the baseline"
    doubt = " (it may rest on a leak)" if selection.caveats else ""
    say(f"{measure} on these rows{beside}: {selection.r_squared:.3f}{doubt}")
    if len(classes := selection.classes) == 2 and settings.family == "binomial":
        say(f"The fit gives the chance of {quoted(classes[1])}, against {quoted(classes[0])}.")
    if selection.method != "stepwise":
        say(f"Wealth left: {figure(selection.wealth)}")
    if selection.submodularity is not None:
        say(
            f"Submodularity ratio: {figure(selection.submodularity)} (near 0, features help only "
            "together, and others like them may have been missed)"
        )
    for warning in selection.warnings:
        say(f"Warning: {warning}")
