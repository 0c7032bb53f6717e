"""Select a feature that passed its check, and earn its payout.

  stream-app adopt delay far --expression 'log(distance)' --require

If the selected features or the settings have changed since the check, it is tested again, and may
be rejected. A name has only its latest check, so say with --expression which formula you mean.
"""

import argparse

from stream_app.cli.service import add_model, add_request, client_of, say_answers
from stream_app.cli.terminal import warn

_NOT_ACCEPTED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, creates=False)
    add = parser.add_argument
    add("name", metavar="NAME", help="a candidate that `status` lists as passed")
    add("--expression", metavar="TEXT", help="refuse unless this is the formula that passed")
    add("--require", action="store_true", help="exit 3 unless it is accepted")
    add("--json", action="store_true", help="print the verdict as a JSON list")
    add_request(parser, event_id=True)


def run(args: argparse.Namespace) -> int:
    with client_of(args) as client:
        answer = client.adopt(
            args.model,
            args.name,
            expression=args.expression,
            id=args.event_id,
            timeout=args.timeout,
        )
    say_answers([answer], as_json=args.json)
    if args.require and answer.status != "accepted":
        warn(f"not accepted: {answer.name} ({answer.status})")
        return _NOT_ACCEPTED
    return 0
