"""What the snapshots' topic holds. docs/formats.md says how it fits together."""

from msgspec import Struct

from stream_app.wire.state import Head, Listing


class Piece(Struct, frozen=True, array_like=True):
    """One message. Pieces join up to a stored value, which ends with the one that is `last`."""

    content: bytes
    last: bool


class Span(Struct, frozen=True, array_like=True):
    """Pieces with the keys NAME/0, NAME/1 and so on, among the offsets from `start` to `end`."""

    name: str
    pieces: int
    start: int
    end: int

    @property
    def message_keys(self) -> list[str]:
        return [f"{self.name}/{index}" for index in range(self.pieces)]


class Page(Struct, frozen=True):
    """Some of a model's stored values, by kind of table. The last page has its listing."""

    tables: dict[str, dict[str, bytes]]
    listing: Listing | None = None


class Saved(Struct, frozen=True):
    """A model in a snapshot. With no span, it has no state there."""

    listing: Listing
    """Without its view."""
    span: Span | None = None


class Manifest(Struct, frozen=True):
    """A partition's snapshot. With the journal's records from `head` on, it gives every model."""

    time: float
    head: Head
    models: dict[str, Saved]
    garbage: list[str] = []
    """The keys of messages that no snapshot needs any longer."""

    def position(self, model: str) -> int:
        """Give the journal offset from which a model goes on."""
        return self.head.behind.get(model, self.head.offset)


class Seal(Struct, frozen=True):
    """Makes a manifest count, provided that this is the very next message after its pieces."""

    manifest: Span
