"""Take a feature out of a model, or dismiss a candidate that is held or has passed a check.

An expression that cannot do without the feature goes too. Each selected feature that is retired
withholds one later payout, so proposing it again earns nothing.
"""

import argparse

from stream_app.cli.service import add_model, add_request, client_of, say_answers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, creates=False)
    parser.add_argument("name", metavar="NAME", help="the feature")
    parser.add_argument("--json", action="store_true", help="print what went as a JSON list")
    add_request(parser, event_id=True)


def run(args: argparse.Namespace) -> None:
    with client_of(args) as client:
        answers = client.retire(args.model, args.name, id=args.event_id, timeout=args.timeout)
    say_answers(answers, as_json=args.json)
