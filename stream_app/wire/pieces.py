"""Bytes that are too many for one journal record, as records of their own."""

from collections.abc import Iterator

from stream_app.engine.algorithms import NEWEST_ALGORITHM
from stream_app.wire import stored
from stream_app.wire.journal import JournalPiece, Record


def piece_records(
    model: str, partitions: int, piece_id: str, content: bytes, room: int
) -> Iterator[bytes]:
    """Give stored records of at most `room` bytes. They count once a later one names their id."""

    def dump(some: bytes) -> bytes:
        entry = JournalPiece(piece_id, some)
        return stored.dump(Record(model, NEWEST_ALGORITHM, partitions, entries=[entry]))

    # MessagePack takes up to three more bytes to give a longer content's size.
    size = room - len(dump(b"")) - 3
    return (dump(content[start : start + size]) for start in range(0, len(content), size))
