"""Run Kafka and Redis on this machine, with the topics created, until stopped."""

import argparse
import os
import shlex
from pathlib import Path

from stream_app.cli.terminal import say, say_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dir", type=Path, metavar="D", help="keep data in this folder between runs"
    )
    parser.add_argument(
        "--json",
        action="store_true",
        help="when ready, print the environment variables as one line of JSON",
    )


def run(args: argparse.Namespace) -> None:
    from stream_app.adapters.kafka_admin import create_topics
    from stream_app.local import LocalStack
    from stream_app.local.lifetime import stay_until_interrupted, treat_termination_as_interrupt
    from stream_app.local.progress import to_stderr
    from stream_app.settings import load_settings

    treat_termination_as_interrupt()
    with LocalStack(args.dir) as stack:
        create_topics(load_settings(environ={**os.environ, **stack.environment}))

        def announce() -> None:
            to_stderr(f"Ready until Ctrl-C. Data and logs are in {stack.directory}")
            (say_json if args.json else say_exports)(stack.environment)

        stay_until_interrupted(announce, stack.check)


def say_exports(environment: dict[str, str]) -> None:
    """Print variables as lines to paste into a shell."""
    for name, value in environment.items():
        say(f"export {name}={shlex.quote(value)}")
