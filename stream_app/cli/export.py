"""Copy a model from Redis to a file, while it runs: its rows, features, wealth and waiting events.

The file is as confidential as the rows, so only its owner may read it.
"""

import argparse
from contextlib import closing
from pathlib import Path

from stream_app.adapters.redis_store import RedisStore
from stream_app.cli.private_file import private_file
from stream_app.cli.service import add_config, settings_of
from stream_app.cli.terminal import say, warn
from stream_app.client.saving import ask_for_save
from stream_app.runtime.directory import Directory
from stream_app.runtime.journal.transfer import export_pieces
from stream_app.wire.journal import partition_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model's name")
    parser.add_argument("file", type=Path, metavar="FILE", help="the file to write")
    add_config(parser)


def run(args: argparse.Namespace) -> None:
    settings = settings_of(args)
    with private_file(args.file) as file, closing(RedisStore(settings)) as store:
        is_current = ask_for_save(store, partition_of(args.model, settings.partitions), args.model)
        size = sum(map(file.write, export_pieces(store, settings, args.model)))
        view = Directory(store, settings.partitions).model(args.model)
    if view is not None and view.state == "halted":
        warn(f"the model is halted, so the export may lack its latest tests: {view.problem}")
    elif not is_current:
        warn("no worker saved the model in time, so the export lacks its latest rows")
    say(f"{args.model}: wrote {size:,} bytes to {args.file}")
