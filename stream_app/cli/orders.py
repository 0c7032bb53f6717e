"""Pause, resume, reset and delete: each command sends the control event of its name."""

import argparse

from stream_app.cli.service import add_existing_model, add_request, client_of, existing_model
from stream_app.cli.terminal import say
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
    add_existing_model(parser)
    add_request(parser)


def run(args: argparse.Namespace) -> None:
    action, view = args.command, existing_model(args)
    if view is not None and view.state == "halted" and action == "pause":
        raise InputError(f"the model {quoted(args.model)} is halted: {view.problem}")
    with client_of(args) as client:
        decision = client.control(args.model, action, timeout=args.timeout)
    say(f"{args.model}: {decision.note}")
