"""The CloudEvents that the service publishes. The schemas are generated from these types."""

from datetime import UTC, datetime
from typing import Annotated, Generic, Literal, TypeAlias, TypeVar

from msgspec import Meta, Struct, json

from stream_app.engine.definitions import FeatureDefinition
from stream_app.engine.verdicts import Status, Veto


def so_far(*words: str) -> Meta:
    """List a field's words in the schemas. A reader takes any, since later releases add more."""
    return Meta(extra_json_schema={"enum": sorted(words)})


STATUSES = (*map(str, Status), "uncarried", "confirmed", "shipped", "retired")
Cause: TypeAlias = Annotated[
    str, so_far("candidate", "control", "revisit", "import", "review", "drift")
]
VETOES = tuple(veto.name.lower() for veto in Veto if veto)
PROSE = frozenset({"reason", "note"})
"""The fields that are sentences for people. All others are facts, which a replay must repeat."""


class Answer(Struct, frozen=True, gc=False, omit_defaults=True):
    """What became of one candidate."""

    name: str
    status: Annotated[str, so_far(*STATUSES)]
    code: str
    reason: str
    bid: float
    wealth: float
    rows: int
    p_value: float | None = None
    """Only where the model's `disclosure` is `full`."""
    gain: float | None = None
    """The estimated share of the loss that it saves. Only where `disclosure` is `full`."""
    gain_interval: tuple[float, float] | None = None
    """A 95% interval for that, if it passed its test. Rounded outward without full disclosure."""
    veto: Annotated[str, so_far(*VETOES)] | None = None
    """What rejected it, if the textbook test would not have."""


class ResidualBin(Struct, frozen=True):
    """The held-out rows whose predictions lie in one range."""

    prediction: float
    mean: float
    """Their mean residual."""
    spread: float
    """Their mean absolute residual."""


class Evaluation(Struct, frozen=True, kw_only=True):
    """How well a set of features predicts, as the reusable holdout answers it."""

    metric: str
    value: float
    error: float
    """One standard error. The held-out rows' own value lies within about three."""
    overfit: bool
    """Whether the training rows were found to disagree, so that the holdout had to answer."""
    charged: int
    budget: int
    """What is left."""
    rows: int
    """The held-out rows behind the answer."""
    residuals: list[ResidualBin] = []


class Decision(Struct, frozen=True, kw_only=True):
    """The answer to one candidate event or control event, or a change that the model made."""

    model: str
    sequence: int
    cause: Cause
    candidate_id: str | None
    candidates: list[Answer]
    wealth: float
    note: str | None = None
    refused: bool = False
    merged_into: str | None = None
    evaluation: Evaluation | None = None


class Retrain(Struct, frozen=True, kw_only=True):
    """A model's features have changed, or its data has drifted. `sequence` names the trigger."""

    model: str
    sequence: int
    version: int
    features: list[str]
    added: list[str]
    removed: list[str]
    reason: str
    drift: bool = False
    expressions: dict[str, str] = {}
    """The formulas that the features need, in order. A later one may read an earlier one."""
    categorical: list[str] = []
    curves: list[str] = []
    """The features whose effect is no straight line."""
    vectors: dict[str, int] = {}
    """Each vector's width. Its fields are `name.0`, `name.1` and so on."""
    definitions: list[FeatureDefinition] = []
    """One for each of `features`, in order of entry. Release 1 published none."""


class DeadLetter(Struct, frozen=True, kw_only=True):
    """Input that could not be used, and where it is."""

    reason: str
    cause: str
    topic: str
    partition: int
    offset: int
    original: bytes
    truncated: bool


Data = TypeVar("Data", Decision, Retrain, DeadLetter)

EVENT_TYPES: dict[type, str] = {
    Decision: "stream_app.decision",
    Retrain: "stream_app.retrain",
    DeadLetter: "stream_app.dead_letter",
}


class CloudEvent(Struct, Generic[Data], frozen=True, kw_only=True, omit_defaults=True):
    """A CloudEvents 1.0 envelope, in structured JSON.

    An event that is too large for its topic comes as `parts` events, whose ids are its own with
    `#0`, `#1` and so on. Wait for them all, and take them in the order of `part`. Concatenate each
    list in `data`, and a dead letter's `original`, and merge each object. All else is repeated.
    """

    specversion: Literal["1.0"]
    id: str
    source: str
    type: str
    time: datetime
    datacontenttype: Literal["application/json"]
    subject: str | None = None
    data: Data
    part: int = 0
    parts: int = 1


def envelope(data: Data, event_id: str, time: float, subject: str | None) -> CloudEvent[Data]:
    return CloudEvent(
        specversion="1.0",
        id=event_id,
        source="/stream-app",
        type=EVENT_TYPES[type(data)],
        time=datetime.fromtimestamp(time, UTC),
        datacontenttype="application/json",
        subject=subject,
        data=data,
    )


def read_event(value: bytes, kind: type[Data]) -> CloudEvent[Data]:
    return json.decode(value, type=CloudEvent[kind])  # type: ignore[valid-type, no-any-return]
