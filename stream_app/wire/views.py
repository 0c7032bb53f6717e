"""What the HTTP API and the metrics say about a model."""

from typing import Any, Literal

from msgspec import Struct


class FeatureView(Struct, frozen=True):
    name: str
    coverage: float
    """The share of the window's rows that carry the feature."""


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


class Counts(Struct):
    """Totals over the model's life."""

    observations: int = 0
    """Rows received, whether they entered, updated, waited or were left out."""
    unlabelled: int = 0
    """Rows left out, having no label and no id to wait under."""
    joined: int = 0
    """Rows that waited and got their label."""
    unmatched: int = 0
    """Rows that expired while waiting for their label."""
    repeats: int = 0
    """Candidate and control events whose id and content had been seen."""
    candidates: dict[str, int] = {}
    """Candidates by the status that they reached."""


class ModelView(Struct, frozen=True, kw_only=True):
    model: str
    state: Literal["running", "paused", "halted"]
    problem: str | None = None
    partition: int
    updated: float = 0.0
    version: int = 0
    rows: int = 0
    tested: int = 0
    accepted: int = 0
    wealth: float = 0.0
    next_bid: float = 0.0
    starved: bool = False
    """Bids have become too small to find anything."""
    discovery_rate: float = 0.0
    selected: list[FeatureView] = []
    held: list[str] = []
    pending: list[PendingView] = []
    pending_candidates: int = 0
    accounts: list[AccountView] = []
    waiting: int = 0
    """Rows that wait for their label."""
    featureless: int = 0
    """Rows in the window that have a label and no features yet."""
    counts: Counts
    settings: dict[str, Any] = {}
