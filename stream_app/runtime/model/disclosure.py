"""What a model may publish of its figures. Proposers adapt to whatever they are told."""

import math
from collections.abc import Iterable
from typing import Any

from stream_app.engine.verdicts import Status, Verdicts
from stream_app.wire.events_out import Answer
from stream_app.wire.model_settings import ServiceSettings

# About the relative standard error of a root mean square of one batch of rows.
_ERROR_PRECISION = 0.03


def to_answers(verdicts: Verdicts, service: ServiceSettings) -> list[Answer]:
    """Keep of each verdict what may be published, which by default leaves out the p-value."""
    statuses = verdicts.status.tolist()
    columns: list[Iterable[Any]] = [verdicts.names, map(str, statuses), verdicts.code.tolist()]
    columns += [verdicts.reason, verdicts.bid.tolist(), verdicts.wealth.tolist()]
    columns += [verdicts.rows.tolist()]
    if service.disclosure == "full":
        pairs = zip(statuses, verdicts.p_value.tolist(), strict=True)
        columns.append([None if status == Status.SKIPPED else p for status, p in pairs])
    return list(map(Answer, *columns))


def disclosed(value: float, error: float, service: ServiceSettings) -> tuple[float, float]:
    """Give an estimate and its standard error. Rounded, both end at the error's first digit."""
    if service.disclosure == "full":
        return value, error
    if not 0 < error < 1e300:
        return float(f"{value:.2g}"), error
    error = float(f"{error:.0e}")
    return round(value, -math.floor(math.log10(error))) + 0.0, error


def disclosed_error(error: float | None, service: ServiceSettings) -> float | None:
    """Give a prediction error as it may be published."""
    return error and disclosed(error, _ERROR_PRECISION * error, service)[0]
