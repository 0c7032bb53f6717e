"""What the HTTP API and the metrics say about a model."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Raw, Struct, msgpack, structs

from stream_app.wire.events_out import so_far


class EstimateView(Struct, frozen=True):
    """One coefficient. Without full disclosure it is rounded to about its standard error."""

    term: str
    value: float
    error: float


class CurveView(Struct, frozen=True):
    """A curve's effect, on the link's scale and against the average row at its acceptance."""

    knots: list[float]
    """The feature's values between which the curve is straight."""
    heights: list[list[float]]
    """At each knot, for each class or for the one target. Rounded without full disclosure."""


class FeatureView(Struct, frozen=True):
    name: str
    coverage: float
    """The share of the window's rows that carry the feature."""
    state: Annotated[str, so_far("provisional", "uncarried", "confirmed", "shipped")] = (
        "provisional"
    )
    """`uncarried` is provisional, with many fresh rows and no value in any of them."""
    fresh_rows: int = 0
    """The fresh rows that have carried it, up to its confirmation."""
    estimates: list[EstimateView] = []
    expression: str | None = None
    shape: Annotated[str, so_far("line", "curve", "interaction", "category", "vector")] = "line"
    gain_interval: tuple[float, float] | None = None
    """The share of the loss that it saved when it was accepted, rounded outward."""
    classes: list[str] = []
    """Those of a multinomial target. Each term has an estimate for each, in this order."""
    reference: str | None = None
    """The level against which a category's others are measured."""
    partner: str | None = None
    """The input on which an interaction's slope depends."""
    curve: CurveView | None = None


class FieldView(Struct, frozen=True):
    """What rows carry under one name. It says nothing of the values, or of the target."""

    name: str
    kind: Annotated[str, so_far("number", "category", "vector")]
    coverage: float
    """The share of the rows that carry it."""
    width: int | None = None
    """A vector has the fields `name.0` to before `name.width`."""
    reserved: str | None = None
    """The setting that names it, if one does. Then it is no candidate by itself."""


class FieldListing(Struct, frozen=True):
    fields: list[FieldView]
    """In order of name."""
    rows: int
    """How many of the window's rows were looked at: those written last."""


class HoldoutView(Struct, frozen=True):
    rows: int
    budget: int
    """How many more answers may come from the holdout rows."""
    queries: int


class AccountView(Struct, frozen=True):
    name: str
    wealth: float
    next_bid: float
    tested: int
    accepted: int
    starved: bool


class PendingView(Struct, frozen=True):
    id: str
    names: list[str]
    """The first few of the event's candidates."""
    count: int
    expires: float
    parts_missing: int = 0
    backfill: bool = False
    settling: bool = False
    """It has enough rows, and waits only a little for the rest."""
    carried: dict[str, int] = {}
    """For the first few fields that it reads, how many of the window's rows carry each."""


class Counts(Struct):
    """Totals over the model's life."""

    observations: int = 0
    """Rows in events, whether they entered, updated, joined, waited or were left out."""
    unlabelled: int = 0
    """Rows left out, having no label and no id to wait under."""
    refused: int = 0
    """Rows that the settings rule out. They are in dead letters, and not among the above."""
    joined: int = 0
    """Rows that waited and got their label."""
    updated: int = 0
    """Rows that added to or corrected one that the model had, other than by joining it."""
    unmatched: int = 0
    """Rows that expired while waiting for their label."""
    repeats: int = 0
    """Candidate and control events whose id and content had been seen."""
    candidates: dict[str, int] = {}
    """Candidates by the status that they reached."""
    drifts: int = 0
    """Lasting rises of the prediction error."""


class ModelView(Struct, frozen=True, kw_only=True):
    model: str
    state: Annotated[str, so_far("running", "paused", "halted")]
    problem: str | None = None
    """Why it is halted."""
    untestable: str | None = None
    """Why no candidate can be tested, if the rows lack what the settings ask of them."""
    partition: int
    updated: float = 0.0
    version: int = 0
    rows: int = 0
    received: int = 0
    """The rows that it has been sent. One that came in several events counts once."""
    kept_rows: int | None = None
    """The most rows that the window keeps, while `max_cells` holds that below `window`."""
    tested: int = 0
    accepted: int = 0
    wealth: float = 0.0
    next_bid: float = 0.0
    starved: bool = False
    """Some account's bids have become too small to find anything."""
    discovery_rate: float = 0.0
    selected: list[FeatureView] = []
    confirmed: list[str] = []
    """The shipped features are among them."""
    shipped: list[str] = []
    """The features that the deployed model has taken in."""
    prediction_error: float | None = None
    """The root mean square error of the latest rows, each scored before it was learned from."""
    usual_error: float | None = None
    """The level against which a rise is judged."""
    drifting: bool = False
    """The error has risen, and the window still holds rows from before that."""
    retrains: int = 0
    holdout: HoldoutView | None = None
    held: list[str] = []
    passed: list[str] = []
    """What has passed a check, and waits to be adopted."""
    withheld: int = 0
    """How many of the coming acceptances earn no payout."""
    pending: list[PendingView] = []
    pending_candidates: int = 0
    accounts: list[AccountView] = []
    waiting: int = 0
    """Rows that wait for their label."""
    featureless: int = 0
    """Rows in the window that have a label and no features yet."""
    counts: Counts
    settings: dict[str, Any] = {}


_DECODERS = {each.name: msgpack.Decoder(each.type) for each in structs.fields(ModelView)}


class ModelRow(Struct, frozen=True):
    """A model's line in the list. Its size does not grow with the model."""

    model: str
    state: str
    problem: str | None
    untestable: str | None
    drifting: bool
    updated: float
    rows: int
    tested: int
    wealth: float
    next_bid: float
    features: int
    pending: int
    held: int
    passed: int
    accounts: int
    starved: int
    """How many of the accounts are."""


def as_row(view: ModelView) -> ModelRow:
    counts: dict[str, Any] = {
        "features": len(view.selected),
        "pending": view.pending_candidates,
        "held": len(view.held),
        "passed": len(view.passed),
        "accounts": len(view.accounts),
        "starved": sum(each.starved for each in view.accounts),
    }
    same = {name: getattr(view, name) for name in ModelRow.__struct_fields__ if name not in counts}
    return ModelRow(**same | counts)


def view_changes(earlier: ModelView | None, later: ModelView | None) -> dict[str, Raw]:
    """Give the fields that differ, as MessagePack."""
    if earlier is None or later is None:
        return {}
    fields = zip(later.__struct_fields__, *map(structs.astuple, (earlier, later)), strict=True)
    return {n: Raw(msgpack.encode(new)) for n, old, new in fields if old is not new and old != new}


def with_changes(view: ModelView, changes: Mapping[str, Raw]) -> ModelView:
    """Undo `view_changes`. A newer release's fields are left out."""
    known = changes.keys() & _DECODERS.keys()
    return structs.replace(view, **{name: _DECODERS[name].decode(changes[name]) for name in known})


def as_halted(view: ModelView | None, model: str, partition: int, problem: str) -> ModelView:
    known = view or ModelView(model=model, state="halted", partition=partition, counts=Counts())
    return structs.replace(known, state="halted", problem=problem)
