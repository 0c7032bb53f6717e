"""What the commands that run or reach the service share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from stream_app.cli.terminal import figure, say_json, say_table, span
from stream_app.settings import Settings, load_settings
from stream_app.wire.events_out import Answer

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


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add the model that a command works on, and where its service is."""
    parser.add_argument("model", metavar="MODEL", help="the model's name; first use creates it")
    add_config(parser)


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
