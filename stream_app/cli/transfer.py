"""Move wealth from one of a model's accounts to another. The total never rises.

  stream-app transfer delay shared ana --share 0.5     opens an account for the source ana
  stream-app transfer delay generator ana --amount 0.01

`stream-app status MODEL` lists the accounts. Candidates spend one's wealth with --source.
"""

import argparse

from stream_app.cli.service import add_existing_model, add_request, client_of, existing_model
from stream_app.cli.terminal import say
from stream_app.engine.investing.accounts import to_amount


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_existing_model(parser)
    parser.add_argument("giver", metavar="FROM", help="an account, such as `shared`")
    parser.add_argument("taker", metavar="TO", help="an account, or a source that gets one")
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--amount", type=float, metavar="WEALTH", help="move this much")
    add("--share", type=float, metavar="SHARE", help="move this share of what FROM has, up to 1")
    add_request(parser, event_id=True)


def run(args: argparse.Namespace) -> None:
    to_amount(args.amount, args.share)
    existing_model(args)
    with client_of(args) as client:
        decision = client.transfer(
            args.model,
            args.giver,
            args.taker,
            args.amount,
            share=args.share,
            id=args.event_id,
            timeout=args.timeout,
        )
    say(f"{args.model}: {decision.note}")
