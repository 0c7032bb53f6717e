"""A model's settings: the selector's, and those that only the service needs."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from stream_app.engine.config import SelectorSettings
from stream_app.engine.errors import InputError, quoted
from stream_app.wire import limits

_DAY = 86_400.0
_NAME_LISTS = ("categorical", "baseline_inputs", "groups")
_Seconds = Annotated[float, Meta(ge=0, le=3650 * _DAY)]


@dataclass(frozen=True)
class ServiceSettings:
    min_rows: Annotated[int, Meta(ge=1)] = 500
    """A candidate with fewer rows is pending."""
    pending_seconds: _Seconds = _DAY
    """How long a candidate may be pending before it expires."""
    backfill_seconds: _Seconds = 30.0
    """A backfill with enough rows waits this long, after the last came, for the rest."""
    label_seconds: _Seconds = 14 * _DAY
    """How long features wait for their label."""
    max_waiting: Annotated[int, Meta(ge=1, le=100_000_000)] = 2_000_000
    """The most rows that wait for a label. Beyond it, the oldest expire."""
    remember_seconds: _Seconds = 7 * _DAY
    """How long a candidate's id is remembered, so that a repeat spends nothing."""
    retrain_on: Literal["confirmed", "accepted"] = "confirmed"
    """Which list of features a retrain event follows."""
    retrain_seconds: _Seconds = 5.0
    """A retrain event waits until the features have not changed for this long."""
    disclosure: Literal["rounded", "full"] = "rounded"
    """`full` publishes p-values and unrounded estimates, for proposers who are trusted."""
    holdout: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    """The share of new rows that is set aside for `evaluate`, and never used for selection."""
    max_cells: Annotated[int, Meta(ge=limits.FEWEST_CELLS, le=limits.MOST_CELLS)] = (
        limits.DEFAULT_CELLS
    )
    """The bound on the model's memory, in stored numbers."""

    def __post_init__(self) -> None:
        # msgspec leaves a setting that format 1 lacks to the class, and would then not write it.
        object.__setattr__(self, "max_cells", self.max_cells)


@dataclass(frozen=True)
class ModelSettings:
    selector: SelectorSettings = field(default_factory=SelectorSettings)
    service: ServiceSettings = field(default_factory=ServiceSettings)

    def flat(self) -> dict[str, Any]:
        """Give all settings by name, as users write them."""
        return {**msgspec.to_builtins(self.selector), **msgspec.to_builtins(self.service)}

    def updated(self, changes: Mapping[str, Any]) -> "ModelSettings":
        """Apply settings by name, after checking them."""
        current = self.flat()
        refuse_unknown(changes, current, "model setting")
        merged = current | dict(changes)
        merged |= {key: [merged[key]] for key in _NAME_LISTS if isinstance(merged[key], str)}
        try:
            settings = ModelSettings(
                msgspec.convert(_pick(merged, SelectorSettings), SelectorSettings),
                msgspec.convert(_pick(merged, ServiceSettings), ServiceSettings),
            )
        except msgspec.ValidationError as error:
            raise InputError(f"model settings: {error}") from None
        selector = settings.selector
        if settings.service.max_cells != limits.DEFAULT_CELLS:
            selector.require_own_model("max_cells")
        limits.check_count(selector.window, limits.WINDOW, "rows in a window")
        limits.check_count(len(selector.sources), limits.SOURCES, "sources")
        limits.check_count(len(selector.categorical), limits.COLUMNS, "categorical fields")
        limits.check_names([*selector.sources, *selector.categorical, *selector.fields], "the name")
        return settings


def refuse_unknown(given: Iterable[str], known: Collection[str], what: str) -> None:
    """Refuse a name that is not known, and suggest the nearest that is."""
    for name in given:
        if name not in known:
            raise InputError(f"there is no {what} {quoted(name)}{suggestion(name, known)}")


def suggestion(name: str, known: Iterable[str]) -> str:
    by_folded = {each.casefold(): each for each in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f"; did you mean {quoted(by_folded[nearest[0]])}?" if nearest else ""


def _pick(values: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    return {each.name: values[each.name] for each in fields(kind)}
