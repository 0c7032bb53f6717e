"""A model's past, as it is stored and as the HTTP API gives it. All of it was published before."""

from typing import TypeAlias

from msgspec import Struct

from stream_app.wire.events_out import Answer, Cause
from stream_app.wire.views import ModelView


class Point(Struct, frozen=True):
    """A model's figures just after a journal record. They stand until the next point."""

    time: float
    wealth: float
    next_bid: float
    tested: int
    accepted: int
    error: float | None
    """The prediction error, as the model discloses it."""


PointValues: TypeAlias = tuple[float, float, float, int, int, float | None]
"""A point as it is stored."""


class Acceptance(Struct, frozen=True):
    time: float
    number: int
    """It is the model's n-th."""
    name: str
    bid: float
    wealth: float


class Digest(Struct, frozen=True):
    """A decision, cut to a few of its candidates."""

    time: float
    sequence: int
    cause: Cause
    candidates: list[Answer]
    left_out: dict[str, int]
    """The other candidates, counted by status."""
    note: str | None
    refused: bool


class HistoryView(Struct, frozen=True):
    """A model and its past. Each list has the oldest first."""

    model: ModelView
    points: list[Point]
    acceptances: list[Acceptance]
    decisions: list[Digest]
