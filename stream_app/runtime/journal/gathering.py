"""Joining what lies in the journal in pieces: a large record, or an export.

Pieces change no model, and no state remembers them. The record that names them says from which
offset they lie, so whoever applies it can read them, whatever died or was committed in between.
Pieces that nothing names are left by a writer that died, and whose successor wrote all anew.
"""

import threading
from collections.abc import Iterator
from contextlib import suppress

from stream_app.runtime.ports import Log, Message, Place
from stream_app.wire import stored
from stream_app.wire.journal import Imported, InPieces, JournalPiece, Record
from stream_app.wire.limits import MIB
from stream_app.wire.stored import Damaged

_RECENT_BYTES = 16 * MIB


def gather(
    log: Log, place: Place, offset: int, model: str, entry: Imported | InPieces
) -> Iterator[bytes]:
    """Give the pieces that the entry at `offset` names."""
    for message in log.read(place, max(entry.first_offset, log.bounds(place)[0]), offset):
        if message.key == model.encode():
            record = stored.load(message.value or b"", Record, f"journal record {message.offset}")
            own = (e for e in record.entries if isinstance(e, JournalPiece) and e.id == entry.id)
            yield from (each.content for each in own)


class RecordReader:
    """Reads one partition's records, in any thread. Recent pieces spare it a second fetch."""

    def __init__(self, log: Log, place: Place) -> None:
        self._log, self._place = log, place
        self._lock = threading.Lock()
        self._recent: dict[int, JournalPiece] = {}

    def read(self, message: Message) -> Record:
        what = f"journal record {message.offset}"
        record = stored.load(message.value or b"", Record, what)
        match record.entries:
            case [JournalPiece() as piece]:
                self._keep(message.offset, piece)
            case [InPieces() as entry]:
                with suppress(Damaged):  # Some are not at hand.
                    return _load_joined(self._take(entry.id), what, entry)
                pieces = gather(self._log, self._place, message.offset, record.model, entry)
                return _load_joined(b"".join(pieces), what, entry)
        return record

    def _keep(self, offset: int, piece: JournalPiece) -> None:
        with self._lock:
            self._recent[offset] = piece
            while sum(len(each.content) for each in self._recent.values()) > _RECENT_BYTES:
                del self._recent[next(iter(self._recent))]

    def _take(self, piece_id: str) -> bytes:
        with self._lock:
            offsets = sorted(at for at, each in self._recent.items() if each.id == piece_id)
            pieces = [self._recent.pop(at).content for at in offsets]
        return b"".join(pieces)


def _load_joined(content: bytes, what: str, entry: InPieces) -> Record:
    if len(content) != entry.size:
        raise Damaged(f"{what} lacks some of its pieces, from offset {entry.first_offset} on")
    return stored.load(content, Record, what)
