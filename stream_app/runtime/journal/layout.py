"""The check that `partitions` is the count that the models are spread over."""

from contextlib import suppress
from itertools import islice

from stream_app.engine.errors import InputError
from stream_app.runtime.journal.opening import read_head
from stream_app.runtime.ports import Log, Place, Store
from stream_app.runtime.storage import tables
from stream_app.settings import Settings
from stream_app.wire import stored
from stream_app.wire.journal import Record
from stream_app.wire.stored import FormatError


def check_layout(settings: Settings, store: Store, log: Log) -> None:
    """Refuse a partition count that would send models to partitions that do not know them."""
    for number in range(settings.partitions):
        with suppress(FormatError):
            if head := read_head(store.read(number, [tables.HEAD])[0]):
                _check_count(settings, head.partitions)
                return
    check_journal(settings, log)


def check_journal(settings: Settings, log: Log) -> None:
    """Do what `check_layout` does without Redis, by the oldest record of a partition."""
    journal = settings.own_topics.journal
    facts = log.describe([journal]).get(journal)
    for place in (Place(journal, number) for number in range(facts.partitions if facts else 0)):
        for message in islice(log.read(place, *log.bounds(place)), 1):
            with suppress(FormatError):
                record = stored.load(message.value or b"", Record, "the oldest record")
                _check_count(settings, record.partitions)
                return


def _check_count(settings: Settings, count: int) -> None:
    if count != settings.partitions:
        raise InputError(
            f"`partitions` is {settings.partitions}, but the models are spread over {count}. "
            "To change it, export them and import them under a new prefix."
        )
