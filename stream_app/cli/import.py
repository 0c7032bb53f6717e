"""Create or replace a model from a file that `stream-app export` wrote, and publish that.

Wealth is as it was at the export: tests that were made since then are forgotten.
"""

import argparse
import gc
import io
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.cli.service import add_config, add_timeout, settings_of
from stream_app.cli.terminal import say
from stream_app.client import Client, NoAnswer, Refused
from stream_app.engine.errors import InputError
from stream_app.runtime.journal.layout import check_journal
from stream_app.runtime.journal.transfer import append_import, check_export
from stream_app.wire import limits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="an export")
    parser.add_argument("--model", metavar="NAME", help="its name here (default: as exported)")
    parser.add_argument("--replace", action="store_true", help="replace a model that exists")
    add_config(parser)
    add_timeout(parser)


def run(args: argparse.Namespace) -> None:
    settings, import_id = settings_of(args), uuid.uuid4().hex
    exported, content = _read_checked(args.file)
    model = exported if args.model is None else args.model
    limits.check_names([model], "the model's name")
    with closing(KafkaLog(settings, patient=True)) as log, Client(settings=settings) as client:
        check_journal(settings, log)
        decisions = client.decisions(model, timeout=args.timeout)
        append_import(log, settings, model, content, import_id=import_id, replace=args.replace)
        del content  # A worker on this machine needs the room.
        deadline = time.monotonic() + args.timeout
        for decision in decisions:
            if decision.cause == "import" and decision.candidate_id == import_id:
                if decision.refused:
                    raise Refused(f"{decision.note} (--replace)")
                say(f"{model}: {decision.note}")
                return
            if time.monotonic() > deadline:
                break
    raise NoAnswer(
        f"the import is in the journal, but got no answer in {args.timeout:g} s; `stream-app "
        "status` shows whether a worker runs. A halted model needs --replace"
    )


def _read_checked(path: Path) -> tuple[str, bytes]:
    """Give the model's name and the file, which is not held while the model is loaded on trial."""
    with path.open("rb") as opened:
        file, checked = opened if opened.seekable() else io.BytesIO(opened.read()), zlib.crc32(b"")

        def pieces() -> Iterator[bytes]:
            nonlocal checked
            while piece := file.read(limits.MIB):
                checked = zlib.crc32(piece, checked)
                yield piece

        model, size = check_export(pieces(), str(path)).model, file.tell()
        gc.collect()  # A model's parts refer to each other.
        file.seek(0)
        content = file.read(size)
    if zlib.crc32(content) != checked:
        raise InputError(f"{path} changed while it was read; try again")
    return model, content
