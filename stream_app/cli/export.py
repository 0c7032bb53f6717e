"""Copy a model from Redis to a file, while it runs: its rows, features, wealth and waiting events.

The file is as confidential as the rows, so only its owner may read it.
"""

import argparse
import os
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from stream_app.adapters.redis_store import RedisStore
from stream_app.cli.service import add_config, settings_of
from stream_app.cli.terminal import say, warn
from stream_app.engine.errors import InputError
from stream_app.runtime.directory import Directory
from stream_app.runtime.journal.transfer import export_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model's name")
    parser.add_argument("file", type=Path, metavar="FILE", help="the file to write")
    add_config(parser)


def run(args: argparse.Namespace) -> None:
    settings = settings_of(args)
    if not args.file.parent.is_dir() or (args.file.exists() and not args.file.is_file()):
        raise InputError(f"{args.file} must be a plain file in a folder that exists")
    with closing(RedisStore(settings)) as store:
        content = export_model(store, settings, args.model)
        view = Directory(store, settings.partitions).model(args.model)
    _replace_file(args.file, content)
    if view is not None and view.state == "halted":
        warn(f"the model is halted, so the export may lack its latest tests: {view.problem}")
    say(f"{args.model}: wrote {len(content):,} bytes to {args.file}")


def _replace_file(path: Path, content: bytes) -> None:
    """Write whole or not at all, so that a failure spares the last export."""
    with TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / "export"
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
