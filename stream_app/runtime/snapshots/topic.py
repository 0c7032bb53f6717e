"""One partition of the snapshots' topic: pieces, the seal that makes them count, and tombstones.

No key is ever written twice, so a snapshot that breaks off, or a worker that was replaced, cannot
spoil an earlier one. A seal counts only if nothing came between its writer's last look at the topic
and the seal itself. So each snapshot builds on the one before, and may delete what it does not use.
"""

import logging
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from stream_app.runtime.ports import Log, Message, Outgoing, Place, room_for
from stream_app.wire import limits, stored
from stream_app.wire.snapshot import Manifest, Piece, Seal, Span
from stream_app.wire.stored import Damaged

log = logging.getLogger(__name__)

# Larger pieces would only make each step back through the topic slower.
_PIECE_BYTES = limits.SNAPSHOT_MESSAGE_BYTES - 50_000
_FRAME_BYTES = 16
_PIECES_A_WRITE = 8
# A step back may pass the seal, and fetch this many whole pieces for nothing.
_MOST_READ_BACK = 32
_SEAL = "/seal"


class Superseded(Exception):
    """Somebody else wrote to the topic, so this snapshot does not count."""


class Sealed(NamedTuple):
    """The snapshot that counts."""

    manifest: Manifest
    span: Span
    """The manifest's own pieces."""


class Cursor(NamedTuple):
    """How far a span has been read."""

    piece: int
    offset: int


class SnapshotTopic:
    def __init__(self, kafka: Log, place: Place) -> None:
        self._log, self._place = kafka, place
        self._last_look: tuple[object, Sealed | None] = None, None

    def exists(self) -> bool:
        return self._place.topic in self._log.describe([self._place.topic])

    def latest(self) -> Sealed | None:
        """Read back from the end, unless nothing has come since the last look."""
        facts = self._log.describe([self._place.topic]).get(self._place.topic)
        if facts is None:
            return None
        first, end = self._log.bounds(self._place)
        extent, sealed = self._last_look
        if extent != (facts.id, first, end):
            sealed = self._find(first, end)
            self._last_look = (facts.id, first, end), sealed
        return sealed

    def write(self, name: str, values: Iterable[bytes]) -> Span:
        """Write values in pieces. `name` must be new."""
        messages = (
            self._message(f"{name}/{index}", piece) for index, piece in enumerate(self._cut(values))
        )
        offsets: list[int] = []
        while some := list(islice(messages, _PIECES_A_WRITE)):
            offsets += self._log.append(some)
        return Span(name, len(offsets), offsets[0], offsets[-1] + 1)

    def read(
        self, span: Span, cursor: Cursor | None = None
    ) -> Generator[tuple[bytes, Cursor], None, None]:
        """Give a span's values, each with the cursor after it, or raise Damaged."""
        index, start = cursor or (0, span.start)
        first, end = self._log.bounds(self._place)
        parts = []
        for message in self._log.read(self._place, max(start, first), min(span.end, end)):
            if message.key == (key := f"{span.name}/{index}").encode():
                what = f"the message at offset {message.offset} of {self._place.topic}"
                piece = stored.load(message.value or b"", Piece, what, key)
                parts.append(piece.content)
                index += 1
                if piece.last:
                    value, parts = b"".join(parts), []
                    yield value, Cursor(index, message.offset + 1)
        if index != span.pieces:
            raise Damaged(f"the message {span.name}/{index} of {self._place.topic} is missing")

    def seal(self, name: str, manifest: Manifest, base: Sealed | None) -> Sealed:
        """Make a manifest the successor of `base`, and delete all that it does not use."""
        first, end = self._log.bounds(self._place)
        kept = set() if base is None else {*_used(base.manifest), *base.manifest.garbage}
        for message in self._log.read(self._place, base.span.start if base else first, end):
            if base is not None and _sealed(message) not in (None, base.span):
                raise Superseded
            key = (message.key or b"").decode(errors="replace")
            (kept.discard if message.value is None else kept.add)(key)
        used = _used(manifest)
        if not used <= kept or (base is None and self.latest() is not None):
            raise Superseded
        manifest = replace(manifest, garbage=sorted(kept - used))
        span = self.write(name, [stored.dump(manifest)])
        if (span.start, span.end) != (end, end + span.pieces):
            raise Superseded
        if self._log.append([self._message(name + _SEAL, Seal(span))]) != [span.end]:
            raise Superseded
        if manifest.garbage:
            self._log.append([Outgoing(self._place, k.encode(), None) for k in manifest.garbage])
        return Sealed(manifest, span)

    def _find(self, first: int, end: int) -> Sealed | None:
        count = 4
        while end > first:
            start = max(first, end - count)
            if spans := list(filter(None, map(_sealed, self._log.read(self._place, start, end)))):
                return self._read_manifest(spans[-1])
            end, count = start, min(2 * count, _MOST_READ_BACK)
        return None

    def _read_manifest(self, span: Span) -> Sealed | None:
        try:
            ((value, _),) = self.read(span)
            return Sealed(stored.load(value, Manifest, "the snapshot's manifest"), span)
        except Damaged as error:
            log.error("Partition %d has no snapshot to use: %s", self._place.partition, error)
            return None

    def _cut(self, values: Iterable[bytes]) -> Iterator[Piece]:
        for value in values:
            room = room_for(self._log, self._place.topic, len(value) + _FRAME_BYTES)
            size = min(room - _FRAME_BYTES, _PIECE_BYTES)
            for start in range(0, len(value), size):
                yield Piece(value[start : start + size], start + size >= len(value))

    def _message(self, key: str, value: Piece | Seal) -> Outgoing:
        return Outgoing(self._place, key.encode(), stored.dump(value, key))


def _sealed(message: Message) -> Span | None:
    """Give the manifest's span, if the message is a seal that counts."""
    key = (message.key or b"").decode(errors="replace")
    if message.value is None or not key.endswith(_SEAL):
        return None
    try:
        span = stored.load(message.value, Seal, "a snapshot's seal", key).manifest
    except Damaged:
        return None
    return span if span.end == message.offset else None


def _used(manifest: Manifest) -> set[str]:
    spans = (saved.span for saved in manifest.models.values() if saved.span)
    return {key for span in spans for key in span.message_keys}
