"""What the tools give. Each holds no more than the HTTP API does, and has a bounded size.

Text that people wrote, such as names and references, appears only as the value of a field.
"""

from datetime import UTC, datetime
from typing import Self

from pydantic import BaseModel, ConfigDict

from stream_app.engine.config import LABEL_SETTINGS
from stream_app.wire.events_out import Answer
from stream_app.wire.ledger import LedgerEntry
from stream_app.wire.views import FeatureView, FieldView, ModelView

_LONGEST_REASON = 600


class _ToolResult(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, frozen=True)


class OwnAccount(_ToolResult):
    source: str
    wealth: float
    next_bid: float
    """The p-value that your next candidate must beat."""
    tested: int
    accepted: int
    starved: bool
    """Bids are too small to find anything. Stop, and tell the user."""

    @classmethod
    def of(cls, view: ModelView, source: str) -> Self | None:
        for each in view.accounts:
            if each.name == source:
                return cls(
                    source=source,
                    wealth=_short(each.wealth),
                    next_bid=_short(each.next_bid),
                    tested=each.tested,
                    accepted=each.accepted,
                    starved=each.starved,
                )
        return None


class ModelBrief(_ToolResult):
    model: str
    state: str
    family: str | None
    """The kind of target."""
    rows: int
    features: int
    past_labels: bool
    """Whether it knows when each label came, so that aggregates may read target()."""
    account: OwnAccount | None
    """Yours. Without one you can only read."""

    @classmethod
    def of(cls, view: ModelView, source: str) -> Self:
        return cls(
            model=view.model,
            state=view.state,
            family=view.settings.get("family"),
            rows=view.rows,
            features=len(view.selected),
            past_labels=any(view.settings.get(name) is not None for name in LABEL_SETTINGS),
            account=OwnAccount.of(view, source),
        )


class FieldBrief(_ToolResult):
    name: str
    kind: str
    """number, category or vector."""
    coverage: float
    """The share of the rows that carry it."""
    width: int | None
    """A vector's parts are name.0, name.1 and so on."""
    reserved: str | None
    """The setting that names it. It is no candidate by itself, but an expression may read it."""

    @classmethod
    def of(cls, field: FieldView) -> Self:
        return cls(
            name=field.name,
            kind=field.kind,
            coverage=_short(field.coverage),
            width=field.width,
            reserved=field.reserved,
        )


class FeatureBrief(_ToolResult):
    name: str
    state: str
    """provisional until fresh rows have confirmed it."""
    shape: str
    expression: str | None
    gain_interval: list[float] | None
    """The share of the loss that it saved when it was accepted."""

    @classmethod
    def of(cls, feature: FeatureView) -> Self:
        return cls(
            name=feature.name,
            state=feature.state,
            shape=feature.shape,
            expression=feature.expression,
            gain_interval=feature.gain_interval and list(feature.gain_interval),
        )


class Ruling(_ToolResult):
    status: str
    code: str
    reason: str
    rows: int
    bid: float
    gain_interval: list[float] | None
    """A 95% interval for the share of the loss that it saves."""
    p_value: float | None
    """Null unless the model discloses it."""

    @classmethod
    def of(cls, answer: Answer | LedgerEntry) -> Self:
        cut = len(answer.reason) > _LONGEST_REASON
        return cls(
            status=answer.status,
            code=answer.code,
            reason=answer.reason[:_LONGEST_REASON] + "…" * cut,
            rows=answer.rows,
            bid=_short(answer.bid),
            gain_interval=answer.gain_interval and list(answer.gain_interval),
            p_value=answer.p_value and _short(answer.p_value),
        )


class Submission(_ToolResult):
    name: str
    verdict: Ruling | None
    """Null if no answer came in time. The test may still be made, and paid for."""
    repeat: bool
    """An earlier call got this verdict, and this one cost nothing."""
    now: str | None
    """Where the name stands at present, whoever has it. Null if that could not be read."""
    account: OwnAccount | None
    advice: str


class PastEntry(_ToolResult):
    time: str
    name: str
    action: str
    expression: str | None
    source: str | None
    by: str | None
    ref: str | None
    verdict: Ruling

    @classmethod
    def of(cls, entry: LedgerEntry) -> Self:
        return cls(
            time=datetime.fromtimestamp(entry.time, UTC).isoformat(timespec="seconds"),
            name=entry.name,
            action=entry.action,
            expression=entry.expression,
            source=entry.source,
            by=entry.by,
            ref=entry.ref,
            verdict=Ruling.of(entry),
        )


class _ListPage(_ToolResult):
    total: int
    next: int | None
    """The `offset` of the next page, if there is one."""


class ModelsPage(_ListPage):
    models: list[ModelBrief]


class FieldsPage(_ListPage):
    fields: list[FieldBrief]
    rows: int
    """How many of the latest rows were looked at."""


class FeaturesPage(_ListPage):
    features: list[FeatureBrief]


class EntriesPage(_ToolResult):
    entries: list[PastEntry]
    """The newest first."""
    next: int | None
    """The `before` of the next page, if there is one."""
    forgotten: int
    """How many of the model's oldest entries are no longer kept."""


class NameStory(EntriesPage):
    now: str
    """free, pending, passed, held, or a selected feature's state."""


def standing(view: ModelView, name: str) -> str:
    """Say where a name stands at present."""
    states = {each: "pending" for event in view.pending for each in event.names}
    states |= dict.fromkeys(view.passed, "passed") | dict.fromkeys(view.held, "held")
    states |= dict.fromkeys(view.shipped, "shipped")
    return (states | {each.name: each.state for each in view.selected}).get(name, "free")


def _short(number: float) -> float:
    return float(f"{number:.3g}")
