"""Invent features from a table's own columns, and test each at a price.

  stream-app explore sales.csv --target amount
  stream-app explore flights.csv --target delay --time departed --label-time landed
  stream-app explore --model delay

It selects among the columns, and then tries curves, ratios, differences, products and parts of
dates. With --time it tries aggregates over likely keys too, and with --label-time or --label-delay
those of past labels. Each invention is an expression that `stream-app propose` takes.

With --model it explores a running model's window, and proposes what it finds: ten at most, unless
--max-features says otherwise. That needs an account:

  stream-app transfer delay shared explore --share 0.25
"""

import argparse
from typing import Any

import msgspec

from stream_app.adapters.files import Kind
from stream_app.cli import own_model, select, service
from stream_app.cli.terminal import progress, say, say_json, warn
from stream_app.engine.config import LABEL_SETTINGS
from stream_app.engine.errors import InputError
from stream_app.engine.explore import explore
from stream_app.engine.explore.live import EXPLORE_ACCOUNT, MOST_FINDS

_FOR_BOTH = ("ignore", "max_features", "time_limit", "json")
_FOR_A_MODEL = ("model", "source", "config", "by", "ref", "timeout")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    select.add_table_options(parser, required=False)
    add = parser.add_argument
    add("--label-time", metavar="COLUMN", help="when each row's label became known")
    add("--label-delay", metavar="SPAN", help="or how long after its row's time, such as 2h")
    add("--time-limit", type=service.seconds, metavar="SECONDS", help="stop searching after this")
    add("--model", metavar="MODEL", help="explore this running model, and no file")
    add("--source", default=EXPLORE_ACCOUNT, help="the account that pays (default: %(default)s)")
    service.add_config(parser)
    service.add_request(parser)
    parser.set_defaults(default_of=parser.get_default)


def run(args: argparse.Namespace) -> None:
    given = [n for n, v in vars(args).items() if v != args.default_of(n) and n not in _FOR_BOTH]
    if args.model is None and (args.file is None or args.target is None):
        raise InputError("give a FILE and its --target, or else --model")
    for name in given:
        if (name in _FOR_A_MODEL) != (args.model is not None):
            option = "FILE" if name == "file" else f"--{name.replace('_', '-')}"
            raise InputError(f"{option} {'does not go' if args.model else 'goes'} with --model")
    if args.model is None:
        _explore_file(args)
    else:
        _explore_model(args)


def _explore_file(args: argparse.Namespace) -> None:
    if args.time is None and any(getattr(args, name) is not None for name in LABEL_SETTINGS):
        raise InputError("--label-time and --label-delay need --time")
    job = select.read_job(args, "label_time", needs_columns=False)
    labelled: dict[str, Any] = {"label_delay": args.label_delay}
    columns = job.columns
    if (known := job.roles.get("label_time")) is not None:
        labelled["label_time"], columns = known, columns | {known: job.table.times(known)}
    job.table.close()
    with progress() as report, own_model.placed_errors(job.table, job.roles["target"]):
        found = explore(
            job.labels,
            columns,
            dates=[name for name, field in job.fields.items() if field.kind is Kind.TIME],
            time_limit=args.time_limit,
            progress=report,
            **job.arguments,
            **labelled,
        )
    select.show(found, job, args, found.expressions, found.invented)
    if args.time is None and not args.json:
        warn("hint: with --time it tries aggregates over the past too")


def _explore_model(args: argparse.Namespace) -> None:
    ignore = [name.strip() for text in args.ignore for name in text.split(",")]
    with service.client_of(args) as client, progress() as report:
        found = client.explore(
            args.model,
            source=args.source,
            ignore=ignore,
            max_features=MOST_FINDS if args.max_features is None else args.max_features,
            time_limit=args.time_limit,
            progress=report,
            timeout=args.timeout,
        )
    if args.json:
        say_json([msgspec.to_builtins(answer) | {"expression": text} for answer, text in found])
    elif not found:
        say(f"{args.model}: nothing was found.")
    else:
        service.say_answers([answer for answer, _ in found], as_json=False)
        select.say_expressions({answer.name: text for answer, text in found if text})
