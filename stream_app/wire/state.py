"""What is stored for each journal partition and each model. docs/formats.md gives the tables."""

from typing import Generic, Literal, TypeAlias, TypeVar

from msgspec import Raw, Struct, field

from stream_app.engine.columns import Cell
from stream_app.engine.holdout import QueryBudget
from stream_app.engine.state import SelectorState
from stream_app.wire.history import PointValues
from stream_app.wire.ledger import LedgerExtent
from stream_app.wire.model_settings import ServiceSettings
from stream_app.wire.packing import PackedRows
from stream_app.wire.views import Counts, ModelView

_T = TypeVar("_T")

OutputKind: TypeAlias = Literal["decisions", "retrain", "dead_letters"]


class Head(Struct):
    """A journal partition's progress."""

    journal_id: str
    partitions: int
    offset: int = 0
    models: int = 0
    published: dict[OutputKind, int] = {}
    """In each output topic, all that lies before this offset follows from the stored state."""
    history_lost: bool = False
    after_loss: bool = False
    """History was lost once, so the journal alone never again says what a model has spent."""
    behind: dict[str, int] = {}
    """The models that have records before `offset` yet to apply, with the first of those."""
    unsaved: int = 0
    """How many more have a note that says so."""


class Output(Struct, frozen=True, array_like=True):
    """An event in the outbox."""

    kind: OutputKind
    model: str
    id: str
    value: bytes


class Halt(Struct, frozen=True):
    reason: str
    resumable: bool
    """Whether the stored state is right as of the listing's offset."""


class Listing(Struct, frozen=True):
    """What is known of a model without loading it. A deleted model has no view."""

    view: ModelView | None
    offset: int
    """The model has applied its records before this journal offset."""
    due: float | None = None
    halt: Halt | None = None
    has_state: bool = False
    """False for a model that halted at its first record."""
    resumed_at: int = -1
    """The offset of the last order to resume from a halt. Reading it again does nothing."""
    nbytes: int = 0
    """About how much memory the model takes when it is loaded."""
    restoring: bool = False
    """Its tables are being filled from its snapshot, and must not be read."""


class Unsaved(Struct, frozen=True, array_like=True):
    """A model has applied records that its stored state and listing lack."""

    since: int
    """The journal offset of the first."""
    until: int
    """The offset after the last. A listing that has come so far needs no note."""
    view: dict[str, Raw]
    """The fields of its view that now differ from the stored listing's."""


class Attempt(Struct, frozen=True):
    """A worker has begun to apply a model's records, and has not come to their end."""

    model: str
    first: int
    last: int


class Ageing(Struct):
    """The extent of a table whose entries expire in the order in which they came."""

    count: int = 0
    first_rank: int = 0
    next_rank: int = 0
    oldest: float = 0.0
    """No entry is older than this."""


class Aged(Struct, Generic[_T], frozen=True, array_like=True):
    rank: int
    time: float
    value: _T


class WaitingRow(Struct, frozen=True, array_like=True, omit_defaults=True):
    time: float
    sent: float
    cells: dict[str, Cell]
    """A label that waits for its features has the empty name."""
    backfills: dict[str, Cell] = {}
    """The values that came with proposals. Those in `cells` go before them."""


class Remembered(Struct, frozen=True):
    """A candidate or control event that has been seen."""

    digests: list[int] = []
    answers: list[bytes] | None = []
    """Its decisions, compressed, or None if they are too large to keep."""
    sequence: int = 0
    merged_into: str | None = None
    """The event that got its values, and so its verdict."""


class PendingEntry(Struct, omit_defaults=True):
    id: str
    names: list[str]
    pieces: list[str]
    size: int
    parts_missing: list[int]
    since: float
    last_row: float
    """When the last of its rows, or of its values, came."""
    settling: bool = False
    """It has enough rows, and waits only a little for the rest."""
    left: bytes = b""
    """Once some of its event's names are answered, a bit for each. Many `names` are not stored."""
    quiet_until: int = 0
    """Rows cannot change its standing before the model has counted so many observations."""
    last_id: str | None = None
    """Unless they bring this row."""


class Chunk(Struct, frozen=True):
    numbers: bytes
    """The rows' numbers, or nothing if they follow one another from `first` on."""
    rows: PackedRows
    first: int = 0


class ChunkKeys(Struct, frozen=True):
    """Which chunks a table has. Unlike the rest of a state, it depends on where commits fell."""

    first: int = 0
    end: int = 0
    count: int = 0
    total: int = 0
    """The sum of the keys, which all lie from `first` to before `end`."""
    sweep: tuple[int, int] | None = None
    """While the rows are being copied anew: the first copy's key, and the next row to copy."""


class Outputs(Struct):
    """What a model has published."""

    birth: str
    decisions: int = 0
    retrains: int = 0
    version: int = 0
    features: list[str] = []
    """The features as of `version`."""
    announced: list[str] = []
    """The features as of the last retrain event."""
    first_change: float | None = None
    last_change: float = 0.0
    drifted: bool = False
    """Whether a drift waits for the next retrain event."""
    redefined: list[str] = []
    """The announced names whose features an order has taken out since."""


class HoldoutState(Struct):
    seed: bytes = b""
    """Secret: whoever knows it can take the noise out of the answers."""
    end: int = 0
    unnamed: int = 0
    """How many rows with no id have been assigned to a side."""
    ledger: QueryBudget = field(default_factory=QueryBudget)
    chunks: ChunkKeys | None = None


class ModelState(Struct):
    outputs: Outputs
    service: ServiceSettings
    selector: SelectorState
    clock: float = 0.0
    seen: dict[str, int] = {}
    """For each source partition, the last offset applied."""
    window_end: int = 0
    categorical: list[str] = []
    waiting: Ageing = field(default_factory=Ageing)
    remembered: Ageing = field(default_factory=Ageing)
    pending: list[PendingEntry] = []
    counts: Counts = field(default_factory=Counts)
    holdout: HoldoutState = field(default_factory=HoldoutState)
    gains: dict[str, tuple[float, float]] = {}
    """For each selected feature, the rounded interval of its gain at acceptance."""
    paused: bool = False
    deleted: bool = False
    chunks: ChunkKeys | None = None
    """Those of the window. Format 1 does not say."""
    window_first: int = 0
    kept_rows: int | None = None
    """The window's capacity, while `max_cells` holds it below its setting."""
    largest_waiting: int = 0
    """About the bytes in memory of the largest row that has waited since none did."""
    waiting_backfills: list[str] = []
    """The names under which backfills have given values to the rows that have waited since then."""
    ledger: LedgerExtent | None = None
    """None until its first decision under a release that keeps one."""
    latest_point: PointValues | None = None
    """The last in its history."""


class Export(Struct, frozen=True):
    """One model whole: its state, and its tables as they are stored."""

    model: str
    state: bytes
    tables: dict[str, dict[str, bytes]]
    journal_id: str = ""
    offset: int = 0
    """It follows from that journal's records before this offset. An audit can start there."""
