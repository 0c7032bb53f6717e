"""A model's ledger, as the HTTP API gives it and as it is stored. docs/ledger.md explains both."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct, field

from stream_app.wire.events_out import STATUSES, VETOES, Answer, so_far

ENTRY_STATUSES = (*STATUSES, "done", "refused")
"""The last two are those of an order that gave no verdict."""
USUAL_LIMIT, LARGEST_LIMIT = 100, 1000


class LedgerEntry(Struct, frozen=True, kw_only=True):
    """A verdict on a name, a later change of its status, or an order."""

    number: int
    """It counts the model's entries from 1."""
    time: float
    """Seconds since 1970."""
    sequence: int
    """The decision that published it."""
    name: str
    """Empty for an order about the whole model."""
    action: str
    """propose, check, an order's action or import; or the model's own revisit or review."""
    status: Annotated[str, so_far(*ENTRY_STATUSES)]
    code: str
    reason: str
    rows: int
    bid: float
    wealth: float
    source: str | None = None
    by: str | None = None
    ref: str | None = None
    event_id: str | None = None
    kind: Annotated[str, so_far("field", "expression", "backfill", "table")] | None = None
    """Where a candidate's values came from."""
    declared: Annotated[str, so_far("category", "vector")] | None = None
    """What its event declared it to be."""
    expression: str | None = None
    replace: bool = False
    gain_interval: tuple[float, float] | None = None
    veto: Annotated[str, so_far(*VETOES)] | None = None
    p_value: float | None = None
    """Only if the model's `disclosure` was `full` then, and is now. The same holds for `gain`."""
    gain: float | None = None
    on: str | None = None
    """For a table, the field by which it is joined."""
    as_of: bool = False
    """Whether a row gets the table's last version from before its time."""


class LedgerPage(Struct, frozen=True):
    entries: list[LedgerEntry]
    """The newest first."""
    next: int | None = None
    """If older entries match too, the `before` that gives them."""
    forgotten: int = 0
    """How many of the model's entries were dropped, or are older than its ledger."""
    forgotten_until: float | None = None
    """No entry after this time is missing."""


class LedgerQuery(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An entry must meet every condition that is given."""

    name: str | None = None
    search: str | None = None
    """Part of the name, expression, source, `by` or `ref`, in any case and with any accents."""
    status: str | None = None
    """One status, or several with commas between them."""
    by: str | None = None
    source: str | None = None
    ref: str | None = None
    before: Annotated[int, Meta(ge=1)] | None = None
    limit: Annotated[int, Meta(ge=1, le=LARGEST_LIMIT)] = USUAL_LIMIT


ShelfName: TypeAlias = Literal["lasting", "routine"]


class Occasion(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """What some consecutive entries of one decision have in common."""

    first: int
    count: int
    time: float
    sequence: int
    action: str
    event_id: str | None = None
    kind: str | None = None
    source: str | None = None
    by: str | None = None
    ref: str | None = None
    expression: str | None = None
    replace: bool = False
    declared: dict[str, str] | None = None
    on: str | None = None
    as_of: bool = False


class Slip(Struct, frozen=True, array_like=True):
    """Entries that are not in a volume yet."""

    occasion: Occasion
    answers: list[Answer]


class VolumeIndex(Struct, frozen=True, array_like=True):
    """All that a search asks of a volume. Its answers are stored apart, in the same order."""

    occasions: list[Occasion]
    names: list[str]
    statuses: list[str]


class Compressed(Struct, frozen=True, array_like=True):
    """A stored value of `size` bytes, as one Zstandard frame."""

    size: int
    frame: bytes


class ShelfExtent(Struct):
    first: int = 0
    end: int = 0
    """The volumes are numbered from `first` to before `end`."""
    entries: int = 0
    size: int = 0
    """The volumes' entries and stored bytes."""
    slips: int = 0
    slip_entries: int = 0
    slip_size: int = 0


class LedgerExtent(Struct):
    birth: str = ""
    """The life of the model that last wrote."""
    count: int = 0
    forgotten: int = 0
    forgotten_until: float | None = None
    shelves: dict[ShelfName, ShelfExtent] = field(
        default_factory=lambda: {"lasting": ShelfExtent(), "routine": ShelfExtent()}
    )

    @property
    def stored_values(self) -> int:
        return 1 + sum(2 * (each.end - each.first) + each.slips for each in self.shelves.values())
