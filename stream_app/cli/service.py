"""What the commands that run or reach the service share."""

import argparse
import getpass
from collections.abc import Sequence
from pathlib import Path

from stream_app.cli.terminal import figure, say_json, say_table, span
from stream_app.client import Client
from stream_app.client.api import fetch_model
from stream_app.settings import Settings, load_settings
from stream_app.wire.events_out import Answer
from stream_app.wire.views import ModelView

_LONGEST_SECONDS = 1e9


def add_config(parser: argparse.ArgumentParser) -> None:
    """Add the option that says where the service is."""
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="settings in TOML; STREAM_APP_BROKERS, STREAM_APP_REDIS_URL, STREAM_APP_HTTP_PORT "
        "and their like work too",
    )


def add_model(parser: argparse.ArgumentParser, *, creates: bool = True) -> None:
    """Add the model that a command works on, and where its service is."""
    meaning = "the model's name" + "; first use creates it" * creates
    parser.add_argument("model", metavar="MODEL", help=meaning)
    add_config(parser)


def add_existing_model(parser: argparse.ArgumentParser) -> None:
    """Add the model of an order that a new model would obey too."""
    add_model(parser, creates=False)
    parser.add_argument(
        "--unchecked",
        action="store_true",
        help="do not ask a worker's HTTP API first whether the model exists",
    )


def existing_model(args: argparse.Namespace) -> ModelView | None:
    """An order to a mistyped name would create that model, and leave the real one as it is."""
    return None if args.unchecked else fetch_model(settings_of(args), args.model)


def settings_of(args: argparse.Namespace) -> Settings:
    """Read the settings from the file given and from the environment."""
    return load_settings(args.config)


def add_timeout(parser: argparse.ArgumentParser) -> None:
    """Add how long to wait for the service's answer."""
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=60.0,
        metavar="SECONDS",
        help="how long to wait for the answer (default: %(default)g)",
    )


def add_request(parser: argparse.ArgumentParser, *, event_id: bool = False) -> None:
    """Add what goes with a proposal or an order: who asks, why, and how long to wait."""
    add = parser.add_argument
    add("--by", metavar="WHO", help="who asks, for the ledger (default: your login name)")
    add("--ref", metavar="TEXT", help="a pull request or a ticket, for the ledger")
    if event_id:
        add(
            "--event-id", metavar="ID", help="a repeat with the same id gets the first answer, free"
        )
    add_timeout(parser)


def client_of(args: argparse.Namespace) -> Client:
    """Give a client that signs its requests as the options say."""
    by = _login_name() if args.by is None else args.by
    return Client(settings=settings_of(args), by=by, ref=args.ref)


def _login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None


def seconds(text: str) -> float:
    """Read an option that is a span of time."""
    span = float(text)
    if not 0 < span <= _LONGEST_SECONDS:
        raise argparse.ArgumentTypeError(f"must be above 0, and at most {_LONGEST_SECONDS:g}")
    return span


def say_answers(answers: Sequence[Answer], *, as_json: bool) -> None:
    """Print the service's verdicts as a table, or as a JSON list."""
    if as_json:
        say_json(answers)
    else:
        rows = (
            [a.name, a.status, figure(a.bid), figure(a.wealth), span(a.gain_interval), a.reason]
            for a in answers
        )
        say_table(["candidate", "verdict", "bid", "wealth", "gain", "reason"], rows)
