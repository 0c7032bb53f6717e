"""What pause, resume, reset and delete share: each sends the control event of its name."""

import argparse

from stream_app.cli.api import fetch_model
from stream_app.cli.service import add_config, add_timeout, settings_of
from stream_app.cli.terminal import say
from stream_app.client import Client
from stream_app.engine.errors import InputError, quoted
from stream_app.wire.events_in import Action


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model's name")
    parser.add_argument(
        "--unchecked",
        action="store_true",
        help="do not ask a worker's HTTP API first whether the model exists",
    )
    add_config(parser)
    add_timeout(parser)


def send_order(args: argparse.Namespace, action: Action) -> int:
    settings = settings_of(args)
    # An order to a mistyped name would create that model, and leave the real one as it is.
    if not args.unchecked:
        view = fetch_model(settings, args.model)
        if view.state == "halted" and action == "pause":
            raise InputError(f"the model {quoted(args.model)} is halted: {view.problem}")
    with Client(settings=settings) as client:
        decision = client.control(args.model, action, timeout=args.timeout)
    say(f"{args.model}: {decision.note}")
    return 0
