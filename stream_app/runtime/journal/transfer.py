"""A model's export from storage, and its import through the journal.

An export is as large as its model, so it is compressed and expanded a piece at a time. No step then
holds more than two copies.
"""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from stream_app.engine.algorithms import NEWEST_ALGORITHM
from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.journal.gathering import gather
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Log, Outgoing, Place, Store, room_for
from stream_app.runtime.storage import tables
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.settings import Settings
from stream_app.wire import limits, stored
from stream_app.wire.journal import Imported, Record, partition_of
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.pieces import piece_records
from stream_app.wire.state import Aged, Export, Head, Listing, Remembered, Unsaved
from stream_app.wire.stored import FormatError


def export_model(store: Store, settings: Settings, model: str) -> bytes:
    """Copy a model as of one commit. The bytes carry a checksum."""
    return b"".join(export_pieces(store, settings, model))


def export_pieces(store: Store, settings: Settings, model: str) -> Iterator[bytes]:
    """Give `export_model` in pieces, for a file."""
    whole = memoryview(stored.dump_large(_copy(store, settings, model)))
    packer = zlib.compressobj(1)
    for start in range(0, len(whole), limits.MIB):
        yield packer.compress(whole[start : start + limits.MIB])
    yield packer.flush()


def _copy(store: Store, settings: Settings, model: str) -> Export:
    names = [tables.model_table(kind, model) for kind in tables.CONTENT_TABLES]
    heads, listings, states, unsaved, *contents = store.read(
        partition_of(model, settings.partitions),
        [tables.HEAD, tables.LISTINGS, tables.STATES, tables.UNSAVED, *names],
    )
    with suppress(KeyError, FormatError):
        if stored.load(listings[model], Listing, "the listing", model).restoring:
            raise InputError(f"the model {quoted(model)} is being restored; try again shortly")
    if model not in states:
        raise InputError(f"there is no model {quoted(model)}")
    export = Export(model, states[model], dict(zip(tables.CONTENT_TABLES, contents, strict=True)))
    with suppress(KeyError, FormatError):  # A model must be saved from damage around it too.
        head = stored.load(heads[tables.HEAD], Head, "the head")
        listing = stored.load(listings[model], Listing, "the listing", model)
        if listing.view is None:
            raise InputError(f"the model {quoted(model)} was deleted")
        if listing.halt is None:
            if model in unsaved:
                head.behind[model] = stored.load(unsaved[model], Unsaved, "a note", model).since
            offset = max(head.behind.get(model, head.offset), listing.offset)
            export = msgspec.structs.replace(export, journal_id=head.journal_id, offset=offset)
    return export


def open_export(content: bytes | Iterable[bytes]) -> Export:
    """Read an export, whole or in pieces."""
    whole, unpacker = bytearray(), zlib.decompressobj()
    with suppress(zlib.error):
        for piece in [content] if isinstance(content, bytes) else content:
            whole += unpacker.decompress(piece)
            if unpacker.eof:
                return stored.load(whole, Export, "the export")
    raise FormatError("this is not an export, or it is cut short or damaged")


def check_export(content: bytes | Iterable[bytes], where: str) -> Export:
    """Load a user's export on trial, since one that fails in the journal halts its model."""
    try:
        export = open_export(content)
        trial = ServedModel(export.model, MemoryStore(), 0, Outbox())
        trial.start(ModelSettings(), "trial", None)
        trial.restore(export, "trial")
    except (FormatError, ValueError) as error:
        raise InputError(f"{where}: {error}") from None
    return export


def append_import(
    log: Log, settings: Settings, model: str, content: bytes, *, import_id: str, replace: bool
) -> None:
    """Put an export into the journal, so that a replay imports it at the same point."""
    place = Place(settings.own_topics.journal, partition_of(model, settings.partitions))
    key, count, first = model.encode(), settings.partitions, log.bounds(place)[1]
    room = min(room_for(log, place.topic, len(content)), limits.EVENT_BYTES)
    for piece in piece_records(model, count, import_id, content, room):
        log.append([Outgoing(place, key, piece)])
    order, new = Imported(import_id, first, replace), settings.for_new_model(model)
    record = Record(model, NEWEST_ALGORITHM, count, settings=new, entries=[order])
    log.append([Outgoing(place, key, stored.dump(record))])


def append_reopen(log: Log, settings: Settings, partition: int) -> None:
    record = Record("", NEWEST_ALGORITHM, settings.partitions, reopens=True)
    log.append([Outgoing(Place(settings.own_topics.journal, partition), b"", stored.dump(record))])


def read_export(log: Log, place: Place, offset: int, model: str, order: Imported) -> Export:
    """Gather the pieces that lie before the order, which is at `offset`."""
    export = open_export(gather(log, place, offset, model, order))
    remembered = export.tables.get(tables.REMEMBERED, {})
    remembered.update({key: _without_answers(key, value) for key, value in remembered.items()})
    return export


def _without_answers(key: str, value: bytes) -> bytes:
    """Keep an id, but not its decisions, whose name and numbers may not be this model's."""
    entry = stored.load(value, Aged[Remembered], "a remembered id of the export", key)
    known = msgspec.structs.replace(entry.value, answers=None)
    return stored.dump(Aged(entry.rank, entry.time, known), key)
