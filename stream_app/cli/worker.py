"""Run the service until it is stopped. Start more workers to share the load."""

import argparse

from stream_app.cli.service import add_config, settings_of

add_arguments = add_config


def run(args: argparse.Namespace) -> None:
    settings = settings_of(args)
    # Faust is slow to import, and neither --help nor a mistake in the settings needs it.
    from stream_app.worker.main import run_worker

    run_worker(settings)
