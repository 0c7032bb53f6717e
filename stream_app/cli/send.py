"""Send a file's rows to a model.

  stream-app send delay flights.csv --target arr_delay --id flight --time departed

Labels may come before or after their features, and join them by id:

  stream-app send delay features.csv --id flight
  stream-app send delay labels.csv --id flight --target arr_delay

Every other column is sent as a field, for `stream-app propose`. No id is ever made up: without
--id each row is added as a new one, and with it a row updates the earlier row of that id.

Class labels go as text if the model's family is binomial or multinomial, so configure that first.
A worker's HTTP port is asked for it. Where that is out of reach, pass --family.
"""

import argparse

import numpy as np

from stream_app.adapters.files import Kind
from stream_app.cli import own_model, reading
from stream_app.cli.service import add_model, settings_of
from stream_app.cli.terminal import counted, progress, say, warn
from stream_app.client import Client
from stream_app.client.api import fetch_selector_settings
from stream_app.engine.columns import Integers, missing, spread
from stream_app.engine.config import FAMILY_NAMES, SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.checks import check_rows
from stream_app.engine.data.order import check_order, judge_order
from stream_app.engine.data.rows import Rows
from stream_app.engine.errors import InputError, quoted
from stream_app.settings import Settings
from stream_app.wire.observations import check_block

_CELLS_BETWEEN_REPORTS = 2_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("file", metavar="FILE", help=reading.FILE_HELP)
    parser.add_argument("--target", metavar="COLUMN", help="the labels")
    parser.add_argument("--id", metavar="COLUMN", help="row ids, for late labels and backfills")
    parser.add_argument(
        "--family", choices=FAMILY_NAMES, help="the model's (default: ask a worker)"
    )
    reading.add_role_options(parser)
    reading.add_order_option(parser)
    reading.add_reading_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.target is None and args.id is None:
        raise InputError("name the labels with --target, or pass --id so that they can come later")
    settings = settings_of(args)
    known = _model_settings(args, settings)
    rows = _read(args, known)
    # The whole file is checked first, so that a mistake in it sends nothing.
    check_block(rows)
    order = _in_order(rows, args.order, known or SelectorSettings())
    unlabelled = missing(rows.y)
    if rows.ids is None:
        order = order[~unlabelled[order]]
    step = max(1, _CELLS_BETWEEN_REPORTS // (len(rows.features) + 1))
    with Client(settings=settings) as client, progress() as report:
        for start in range(0, len(order), step):
            report(f"sent {start:,} of {counted(len(order), 'row')}")
            some = rows.take(order[start : start + step])
            client.observe(
                args.model,
                some.y,
                some.features,
                ids=some.ids,
                times=some.times,
                categorical=some.categorical,
            )
    say(f"Sent {counted(len(order), 'row')} to {args.model}.")
    if unlabelled.any():
        fate = "left out, having no id" if rows.ids is None else "to join their label by id"
        say(f"With no label: {counted(int(unlabelled.sum()), 'row')}, {fate}.")
    if rows.ids is None:
        say("Without --id, sending again adds the rows again, and no backfill can name them.")


def _in_order(rows: Rows, asked: str, settings: SelectorSettings) -> Integers:
    """The window keeps the rows that came last, which should be the newest, or else any."""
    check_order(asked, rows.times is not None)
    times = rows.times
    if times is None and (settings.switches.doubts_order or asked == "none"):
        names = [name for name in rows.features if not settings.reserves(name)]
        fields = Candidates.of_columns(names, [rows.features[n] for n in names], rows.categorical)
        judged = judge_order(asked, rows.y, fields, may_leave_out=False)
        if judged.note:
            warn(f"note: {judged.note}")
        times = judged.times(len(rows))
    return np.arange(len(rows)) if times is None else np.argsort(times, kind="stable")


def _model_settings(args: argparse.Namespace, service: Settings) -> SelectorSettings | None:
    """Give what is known of the model's settings. Sending needs only Kafka, so maybe nothing."""
    try:
        known = fetch_selector_settings(service, args.model)
    except OSError:
        known = None
    if args.family is None:
        return known
    if known is not None and known.family != args.family:
        raise InputError(
            f"the model's family is {known.family}; change it first, with "
            f"`stream-app configure MODEL --family {args.family}`"
        )
    return known or SelectorSettings(family=args.family)


def _read(args: argparse.Namespace, known: SelectorSettings | None) -> Rows:
    table = reading.open_table(args.file, args)
    roles = reading.find_roles(table, args, "target", "id", "time")
    settings, target = known or SelectorSettings(), roles.get("target")
    labels = np.full(len(table), np.nan)
    if target is not None:
        labels = table.target(target, args.positive, settings.family)
        if settings.family == "gaussian" and own_model.has_classes(table, args, target):
            raise InputError(
                f"the target {quoted(target)} is a category; configure the model with --family "
                "multinomial, or pass --family gaussian to send it as numbers"
            )
    ids = table.ids(roles["id"]) if "id" in roles else None
    times = table.times(roles["time"]) if "time" in roles else None
    features = reading.read_features(table, args, (), roles.values())
    for name in features.keys() & settings.groups:
        table.entities(name)  # It refuses ids that have lost digits.
    if not features and target is None:
        raise InputError(f"{table.name} has no features to send, and no --target was named")
    fields = {
        k: v for name, field in features.items() for k, v in spread(name, field.values).items()
    }
    with own_model.placed_errors(table, target):
        check_rows(Rows(labels, fields), settings)
    reading.say_types(table, roles, features)
    reading.say_notes(table)
    if known is None and target and not args.positive and table.field(target).kind is Kind.CATEGORY:
        warn("note: no worker told the model's family; if it has classes, pass --family")
    categorical = frozenset(reading.categories(features))
    return Rows(labels, fields, None if ids is None else [*ids], times, categorical)
