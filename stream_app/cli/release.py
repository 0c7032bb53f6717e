"""Say that a held candidate is no leak, and print its new verdict."""

import argparse

from stream_app.cli.service import add_model, add_request, client_of, say_answers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("name", metavar="NAME", help="a candidate that `status` lists as held")
    parser.add_argument("--json", action="store_true", help="print the verdict as a JSON list")
    add_request(parser)


def run(args: argparse.Namespace) -> None:
    with client_of(args) as client:
        answer = client.release(args.model, args.name, timeout=args.timeout)
    say_answers([answer], as_json=args.json)
