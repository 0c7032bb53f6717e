"""Test features as `propose` does, and select nothing.

  stream-app check delay far --expression 'log(distance)' --require
  stream-app check delay far --expression 'sqrt(distance)' --replace --markdown >> summary.md
  stream-app adopt delay far

A check pays its bid whether or not it passes, and the payout comes at `adopt`. Give a job that may
run twice an --event-id, which changes whenever the candidate does.
"""

import argparse

from stream_app.cli import markdown, propose
from stream_app.cli.service import say_answers
from stream_app.cli.terminal import listing, say, warn
from stream_app.client import ClientError
from stream_app.engine.errors import InputError

_NOT_PASSED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    propose.add_candidates(parser)
    parser.add_argument("--require", action="store_true", help="exit 3 unless every one passed")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print the verdicts as a JSON list")
    add("--markdown", action="store_true", help="print a summary for a pull request")


def run(args: argparse.Namespace) -> int:
    try:
        answers = propose.get_verdicts(args, check=True)
    except (ClientError, InputError, OSError) as error:
        # A summary that is silent on this check would show only the others' passes.
        for line in markdown.no_verdict(args.model, args.names, str(error)) * args.markdown:
            say(line)
        raise
    if args.markdown:
        for line in markdown.summary(args.model, answers, args.expression):
            say(line)
    else:
        say_answers(answers, as_json=args.json)
    propose.advise(args, answers)
    failed = [f"{each.name} ({each.status})" for each in answers if each.status != "passed"]
    if args.require and failed:
        warn(f"not passed: {listing(failed)}")
        return _NOT_PASSED
    return 0
