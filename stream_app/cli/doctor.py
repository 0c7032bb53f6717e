"""Check that Kafka, Redis and the settings suit a role, and say what to change.

Run it with the role's own settings and credentials. It writes to no topic and creates none of
them. The exit code is 1 if something cannot work or does not answer, and 0 for mere warnings.
"""

import argparse

from stream_app.adapters.kafka_needs import ROLES
from stream_app.cli.service import add_config, settings_of
from stream_app.cli.terminal import say_json, say_table

_CANNOT_WORK = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--role", choices=ROLES, default="worker", help="whose needs (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the results as a JSON list")
    add_config(parser)


def run(args: argparse.Namespace) -> int:
    settings = settings_of(args)
    # The clients are slow to import, and neither --help nor a mistake in the settings needs them.
    from stream_app.adapters.checks import diagnose

    diagnosis = diagnose(settings, args.role)
    if args.json:
        say_json([result._asdict() for result in diagnosis.results])
    else:
        say_table(["result", "check", "finding"], diagnosis.results)
    return 0 if diagnosis.can_work else _CANNOT_WORK
