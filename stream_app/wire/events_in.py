"""The JSON events that producers send. The schemas are generated from these types."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from stream_app.engine.query import Metric
from stream_app.wire import limits

Name: TypeAlias = Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH)]
Names: TypeAlias = Annotated[list[Name], Meta(min_length=1, max_length=limits.EVENT_CANDIDATES)]
Id: TypeAlias = Annotated[str, Meta(min_length=1, max_length=limits.ID_LENGTH)] | int
Value: TypeAlias = int | float | bool | str | None
Values: TypeAlias = list[Value | list[Value]]
"""One for each row. A vector has a list of numbers for each."""
Time: TypeAlias = int | float | str | None
Action: TypeAlias = Literal[
    "configure",
    "release",
    "adopt",
    "retire",
    "transfer",
    "evaluate",
    "pause",
    "resume",
    "reset",
    "delete",
]
Reference: TypeAlias = Annotated[str, Meta(min_length=1, max_length=limits.REFERENCE_LENGTH)]


class _Incoming(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    model: Name


class ObservationRow(_Incoming, kw_only=True, frozen=True):
    """One row. With an id, the features and the label may come in separate events."""

    id: Id | None = None
    time: Time = None
    y: Value = None
    features: dict[str, Any] | None = None
    categorical: list[Name] = []


class ObservationBlock(_Incoming, kw_only=True, frozen=True):
    """Many rows, as lists of equal length."""

    ids: list[Id | None] | None = None
    times: list[Time] | None = None
    y: list[Value] | None = None
    features: dict[str, Any] | None = None
    categorical: list[Name] = []


class _Signed(_Incoming, kw_only=True, frozen=True):
    id: Id | None = None
    by: Name | None = None
    ref: Reference | None = None


class _Proposing(_Signed, kw_only=True, frozen=True):
    source: Name | None = None
    ids: list[Id] | None = None
    on: Name | None = None
    as_of: list[Time] | None = None
    allow_leak: bool = False
    check: bool = False
    replace: bool = False
    part: Annotated[int, Meta(ge=0)] = 0
    parts: Annotated[int, Meta(ge=1, le=limits.EVENT_PARTS)] = 1


class Candidate(_Proposing, kw_only=True, frozen=True):
    """A field that rows carry, an expression over such fields, or values by row id.

    With `on`, the values are a table's: `ids` holds keys, which are joined to the rows' field of
    that name. With `as_of` too, each value holds after its time, and a key may have several.
    """

    name: Name
    values: Values | None = None
    expression: str | None = None
    categorical: bool = False
    vector: bool = False


class CandidateBlock(_Proposing, kw_only=True, frozen=True):
    """Many fields that rows carry, or for each name one list of values over the same row ids.

    With `on`, and perhaps `as_of`, the lists are a table's columns, and `ids` holds its keys.
    """

    names: Names
    values: list[Values] | None = None
    categorical: list[Name] = []


class Control(_Signed, kw_only=True, frozen=True):
    """An order to one model.

    `configure` takes `settings`, and `release`, `adopt` and `retire` take `name`.
    With an `expression`, `adopt` is refused unless that is the formula that passed.
    `transfer` takes the accounts `giver` and `taker`, and an `amount` or a `share` of the giver's.
    `evaluate` takes `features` (by default the selected ones), `metric` and `plot`.
    """

    action: Action
    name: Name | None = None
    settings: dict[str, Any] = {}
    features: Names | None = None
    metric: Metric = "r2"
    plot: bool = False
    giver: Name | None = None
    taker: Name | None = None
    amount: float | None = None
    share: float | None = None
    expression: str | None = None
