"""Say that a held candidate is no leak, and print its new verdict."""

import argparse

from stream_app.cli.service import add_model, add_timeout, say_answers, settings_of
from stream_app.client import Client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("name", metavar="NAME", help="a candidate that `status` lists as held")
    parser.add_argument("--json", action="store_true", help="print the verdict as a JSON list")
    add_timeout(parser)


def run(args: argparse.Namespace) -> None:
    with Client(settings=settings_of(args)) as client:
        answer = client.release(args.model, args.name, timeout=args.timeout)
    say_answers([answer], as_json=args.json)
