"""Let a journal partition that lost its history create models again.

Its halted models stay halted until each is imported, reset or deleted. Do that first for any model
that `stream-app status` does not list: after this, its next event gives it new wealth.
"""

import argparse
import time
from contextlib import closing

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.adapters.redis_store import RedisStore
from stream_app.cli.service import add_config, add_timeout, settings_of
from stream_app.cli.terminal import listing, say, warn
from stream_app.client import NoAnswer
from stream_app.engine.errors import InputError
from stream_app.runtime.directory import Directory
from stream_app.runtime.journal.layout import check_layout
from stream_app.runtime.journal.opening import read_head
from stream_app.runtime.journal.transfer import append_reopen
from stream_app.runtime.ports import Store
from stream_app.runtime.storage import tables
from stream_app.wire.stored import FormatError

_POLL_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("partition", type=int, metavar="PARTITION", help="as the log names it")
    add_config(parser)
    add_timeout(parser)


def run(args: argparse.Namespace) -> None:
    settings, number = settings_of(args), args.partition
    if not 0 <= number < settings.partitions:
        raise InputError(f"the partitions are 0 to {settings.partitions - 1}")
    with closing(RedisStore(settings)) as store, closing(KafkaLog(settings)) as log:
        check_layout(settings, store, log)
        if not _is_stopped(store, number):
            raise InputError(f"journal partition {number} is not stopped")
        append_reopen(log, settings, number)
        deadline = time.monotonic() + args.timeout
        while _is_stopped(store, number):
            if time.monotonic() > deadline:
                raise NoAnswer("the order is in the journal, but no worker read it in time")
            time.sleep(_POLL_SECONDS)
        views = Directory(store, settings.partitions).models()
    say(f"Journal partition {number} creates models again.")
    if halted := [v.model for v in views if v.partition == number and v.state == "halted"]:
        warn(f"still halted, until imported, reset or deleted: {listing(halted)}")


def _is_stopped(store: Store, number: int) -> bool:
    try:
        head = read_head(store.read(number, [tables.HEAD])[0])
    except FormatError as error:
        raise InputError(str(error)) from None
    return head is not None and head.history_lost
