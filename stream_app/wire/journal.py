"""Journal records. Together they hold everything that a decision depends on."""

import zlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct, structs, to_builtins

from stream_app.engine.columns import Integers
from stream_app.engine.query import Metric
from stream_app.wire.events_in import Action
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.packing import PackedMatrix, PackedRows, unpack_integers

OFFSET_BITS = 48
"""A row's *place* is its source offset, with the number of its source partition above these."""


def partition_of(model: str, partitions: int) -> int:
    """Give a model's journal partition. Its output goes to the partition of the same number."""
    return zlib.crc32(model.encode()) % partitions


class Origin(Struct, frozen=True, array_like=True):
    """A source partition. The topic's id tells a recreated topic from the one before it."""

    topic: str
    topic_id: str
    partition: int

    @property
    def key(self) -> str:
        return f"{self.topic}/{self.topic_id}/{self.partition}"

    def position(self, offset: int) -> str:
        return f"{self.key}/{offset}"


class Observed(Struct, frozen=True, tag="observed", omit_defaults=True):
    """A run of observations, with the place of each row."""

    offsets: bytes
    rows: PackedRows
    originals: dict[int, bytes] = {}
    """By place, the messages with a text label, for the dead letters of a model of numbers."""
    origins: list[Origin] = []
    """The source partitions that the places number, unless there is only the record's."""
    gathered: bool = False
    """Intake held these rows. Release 1 would have got them a message at a time."""


class Proposed(Struct, frozen=True, tag="proposed", omit_defaults=True):
    offset: int
    id: str
    names: list[str]
    source: str | None = None
    expression: str | None = None
    ids: list[str] | None = None
    values: PackedMatrix | None = None
    categorical: list[str] = []
    allow_leak: bool = False
    part: int = 0
    parts: int = 1
    vectors: dict[str, int] = {}
    """Each vector's width, or 0 if rows carry it. In `values` it takes that many columns."""
    check: bool = False
    replace: bool = False
    by: str | None = None
    ref: str | None = None
    on: str | None = None
    """The rows' field to which a table is joined. `ids` then holds its keys."""
    as_of: bytes | None = None
    """For a table with versions, each entry's time."""


class Order(Struct, frozen=True, tag="ordered", omit_defaults=True):
    offset: int
    id: str
    action: Action
    name: str | None = None
    settings: dict[str, Any] = {}
    features: list[str] | None = None
    metric: Metric = "r2"
    plot: bool = False
    giver: str | None = None
    taker: str | None = None
    amount: float | None = None
    share: float | None = None
    by: str | None = None
    ref: str | None = None
    expression: str | None = None


class JournalPiece(Struct, frozen=True, tag="piece"):
    """Part of an export or of a large record. It does nothing until a later entry names it."""

    id: str
    content: bytes


class Imported(Struct, frozen=True, tag="imported"):
    """Replace the model by the export whose pieces lie in the journal from `first_offset` on."""

    id: str
    first_offset: int
    replace: bool


class InPieces(Struct, frozen=True, tag="in_pieces"):
    """Its record stands for another, whose stored bytes lie in pieces from `first_offset` on."""

    id: str
    first_offset: int
    size: int


Entry: TypeAlias = Observed | Proposed | Order | JournalPiece | Imported | InPieces


class Record(Struct, frozen=True, omit_defaults=True):
    """Events of one model, each source partition's in order. With none, it is a tick."""

    model: str
    algorithm: int
    """The newest that its writer knew. A model's own is among its settings."""
    partitions: int
    origin: Origin | None = None
    settings: ModelSettings | None = None
    """What the model is created with, if this is its first record."""
    entries: list[Entry] = []
    reopens: bool = False
    """The operator's word that a partition which lost its history may create models again."""
    seed: str = ""
    """Random and secret. A model keeps its first, for the holdout's choice of rows and noise."""


def content_of(request: Proposed | Order) -> Any:
    """Give what a repeat has in common with it, whoever sends that.

    It is a dict, because the bytes of a struct depend on how many fields its release knew.
    """
    bare = structs.replace(request, offset=0, by=None, ref=None)
    return to_builtins(bare, builtin_types=(bytes,))


def sources_of(
    entry: Observed | Proposed | Order, origin: Origin
) -> tuple[Sequence[Origin], Integers]:
    """Give the source partitions, and the place of each row or of the one event."""
    if isinstance(entry, Observed):
        return entry.origins or [origin], unpack_integers(entry.offsets)
    return [origin], np.array([entry.offset])


def locate(origins: Sequence[Origin], place: int) -> tuple[Origin, int]:
    """Give a place's source partition and offset."""
    number, offset = divmod(place, 1 << OFFSET_BITS)
    return origins[number], offset


def take_unseen(origins: Sequence[Origin], places: Integers, seen: dict[str, int]) -> Integers:
    """Give the indices of the places beyond the offsets in `seen`, and move those on."""
    keys = [each.key for each in origins]
    if len(keys) == 1 and places[0] > seen.get(keys[0], -1):
        seen[keys[0]] = int(places[-1])
        return np.arange(len(places))
    numbers, offsets = np.divmod(places, 1 << OFFSET_BITS)
    last = np.array([seen.get(key, -1) for key in keys])
    unseen = (offsets > last[numbers]).nonzero()[0]
    np.maximum.at(last, numbers, offsets)
    seen.update(zip(keys, last.tolist(), strict=True))
    return unseen
