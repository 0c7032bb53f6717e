"""Propose features to a model, and print the verdicts.

  stream-app propose delay dep_delay carrier                fields that the rows carry
  stream-app propose delay far --expression 'log(distance)' a formula over such fields
  stream-app propose delay --file weather.csv --id flight   values for rows sent earlier
  stream-app propose delay --file planes.csv --on tailnum   a table, joined to the rows by a key
  stream-app propose delay --vector route                   route.0, route.1, ... as one candidate

An expression may use + - * / // % **, comparisons, and, or, not, in, and functions such as log,
sqrt, abs, min, max, where, fill and missing. Text goes in "quotes", and a name with spaces in
`backticks`.

A name that is selected keeps its definition, unless a new one passes with --replace.

The model keeps a table's accepted columns, and gives new rows their values. To update them, propose
them again. Without --as-of, a table may tell past rows what was only known later.

Each test spends wealth. The exit code is 0 whatever the verdicts are.
"""

import argparse
import shlex
from typing import Any

from stream_app.cli import reading
from stream_app.cli.service import add_model, add_request, client_of, say_answers
from stream_app.cli.terminal import listing, progress, warn
from stream_app.client import Answer, Client
from stream_app.engine.errors import InputError
from stream_app.engine.expression import parse_expression
from stream_app.wire.model_settings import refuse_unknown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_candidates(parser)
    parser.add_argument("--json", action="store_true", help="print the verdicts as a JSON list")


def run(args: argparse.Namespace) -> None:
    answers = get_verdicts(args, check=False)
    say_answers(answers, as_json=args.json)
    advise(args, answers)


def add_candidates(parser: argparse.ArgumentParser) -> None:
    """Add what `propose` and `check` share."""
    add_model(parser)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="the candidates (with --file, default: all)")
    add("--expression", metavar="TEXT", help="compute the one candidate from carried fields")
    add("--file", metavar="FILE", help=f"a backfill or a table: {reading.FILE_HELP}")
    add("--id", metavar="COLUMN", help="the file's column of row ids, or with --on its keys")
    add("--on", metavar="KEY", help="join the file to the rows by this field, which both have")
    add("--as-of", metavar="COLUMN", help="with --on: the time from which each version holds")
    reading.add_column_options(parser)
    add("--source", metavar="NAME", help="whose candidates they are: that account pays")
    add("--allow-leaks", action="store_true", help="accept a suspected leak in place of holding it")
    add("--replace", action="store_true", help="test a new definition of a name that is in use")
    add("--no-wait", action="store_true", help="answer `pending` at once if rows are lacking")
    add_request(parser, event_id=True)
    reading.add_reading_options(parser)


def get_verdicts(args: argparse.Namespace, *, check: bool) -> list[Answer]:
    _refuse_conflicts(args)
    with client_of(args) as client:
        candidates = _carried(args) if args.file is None else _backfills(args)
        with progress() as report:
            report(f"waiting up to {args.timeout:g} s for the verdict")
            return _ask(client, args, candidates, check)


def advise(args: argparse.Namespace, answers: list[Answer]) -> None:
    """Say how to go on with candidates that were not tested."""
    if taken := [answer.name for answer in answers if answer.code == "name_in_use"]:
        look = shlex.join(["stream-app", "why", args.model, taken[0]])
        warn(f"in use, and unchanged: {listing(taken)}. `{look}` shows who has it, and as what.")
        if not args.replace:
            warn("use another name, or add --replace to test this as its new definition")
    if any(answer.code == "id_in_use" for answer in answers):
        warn("that --event-id was used for something else; a revised candidate needs a new one")
    if any(answer.status == "pending" for answer in answers):
        warn("a pending candidate is tested once its rows are there; see `stream-app watch`")


def _refuse_conflicts(args: argparse.Namespace) -> None:
    if args.as_of is not None and args.on is None:
        raise InputError("--as-of goes with --on")
    if args.on is not None and args.file is None:
        raise InputError("--on goes with --file, the table to join")
    if args.on is None and (args.file is None) != (args.id is None):
        raise InputError(
            "--file and --id go together: the ids say which rows the values are for. "
            "For a table of entities, use --on in place of --id"
        )
    if args.expression is not None:
        if args.file is not None or args.vector or len(args.names) != 1:
            raise InputError(
                "--expression takes one NAME for the result, and no --file or --vector"
            )
        parse_expression(args.expression)
    if args.file is None and not args.names and not _carried_vectors(args):
        raise InputError("name at least one field, or pass --vector or --file")
    if args.file is None and args.ignore:
        raise InputError("--ignore goes with --file")


def _carried(args: argparse.Namespace) -> dict[str, Any]:
    categorical = reading.split_names(args.categorical, args.names)
    refuse_unknown(categorical, args.names, "candidate")
    names = [name for name in args.names if name not in _carried_vectors(args)]
    return {"names": names, "categorical": categorical}


def _carried_vectors(args: argparse.Namespace) -> list[str]:
    return list(dict.fromkeys(reading.split_names(args.vector, args.names)))


def _backfills(args: argparse.Namespace) -> dict[str, Any]:
    table = reading.open_table(args.file, args)
    id_name = table.find(args.id or args.on)
    as_of = None if args.as_of is None else table.find(args.as_of)
    options: dict[str, Any]
    if args.on is None:
        joining, options = {}, {"ids": table.ids(id_name)}
    else:
        joining = {args.on: table.entities(id_name).values}
        joining |= {} if as_of is None else {as_of: table.times(as_of)}
        options = {"on": args.on, "as_of": as_of}
    vectors, names = reading.find_vectors(table, args), []
    for name in [*args.names, *vectors] if args.names else ():
        found = table.find(name, stems=bool(vectors))
        names += vectors.get(found) or [table.find(found)]
    features = reading.read_features(table, args, names, [id_name, *joining])
    if not features:
        raise InputError(
            f"{table.name} has no column to propose, besides the {'keys' if joining else 'ids'}"
        )
    reading.say_notes(table)
    values = {name: field.values for name, field in features.items()}
    return {"X": joining | values, "categorical": reading.categories(features), **options}


def _ask(
    client: Client, args: argparse.Namespace, candidates: dict[str, Any], check: bool
) -> list[Answer]:
    options = {
        "source": args.source,
        "allow_leak": args.allow_leaks,
        "check": check,
        "replace": args.replace,
        "id": args.event_id,
        "timeout": args.timeout,
        "wait_pending": not args.no_wait,
    }
    if args.expression is not None:
        options |= {"expression": args.expression, "categorical": bool(candidates["categorical"])}
        return [client.propose(args.model, args.names[0], **options)]
    answers = []
    if args.file is not None or candidates["names"]:
        answers = client.propose_many(args.model, **candidates, **options)
    for name in _carried_vectors(args) if args.file is None else ():
        # Each is an event of its own, and so needs an id of its own.
        options["id"] = args.event_id and f"{args.event_id}/{name}"
        answers.append(client.propose_vector(args.model, name, **options))
    return answers
