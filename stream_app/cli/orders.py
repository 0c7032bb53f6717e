"""Pause, resume, reset and delete: each command sends the control event of its name."""

import argparse

from stream_app.cli.api import fetch_model
from stream_app.cli.service import add_config, add_timeout, settings_of
from stream_app.cli.terminal import say
from stream_app.client import Client
from stream_app.engine.errors import InputError, quoted

DESCRIPTIONS = {
    "pause": "Stop a model's tests. Its rows still enter, and candidates are pending until it "
    "resumes.",
    "resume": "Let a paused model test again, or let a halted one retry the record at which it "
    "halted.",
    "reset": """Give a model its initial wealth again, and publish that.

The bound on false discoveries then covers later tests only. A running model keeps its rows and
features. A halted one starts anew, with none and with the workers' default settings.
""",
    "delete": """Delete a model: its rows, features, wealth and pending candidates.

A later event for the same name creates a new model, with new wealth.
""",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model's name")
    parser.add_argument(
        "--unchecked",
        action="store_true",
        help="do not ask a worker's HTTP API first whether the model exists",
    )
    add_config(parser)
    add_timeout(parser)


def run(args: argparse.Namespace) -> None:
    settings, action = settings_of(args), args.command
    # An order to a mistyped name would create that model, and leave the real one as it is.
    if not args.unchecked:
        view = fetch_model(settings, args.model)
        if view.state == "halted" and action == "pause":
            raise InputError(f"the model {quoted(args.model)} is halted: {view.problem}")
    with Client(settings=settings) as client:
        decision = client.control(args.model, action, timeout=args.timeout)
    say(f"{args.model}: {decision.note}")
