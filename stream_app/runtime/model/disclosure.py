"""What a model may publish of its figures. Proposers adapt to whatever they are told."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec.structs import replace

from stream_app.engine.columns import Floats
from stream_app.engine.config import SelectorSettings
from stream_app.engine.upkeep.keeper import Change
from stream_app.engine.verdicts import Status, Verdicts, rounded_gain
from stream_app.wire.events_out import Answer
from stream_app.wire.model_settings import ServiceSettings

# About the relative standard error of a root mean square of one batch of rows.
_ERROR_PRECISION = 0.03
_CURVE_STEPS = 20


def to_answers(
    verdicts: Verdicts, settings: SelectorSettings, service: ServiceSettings
) -> list[Answer]:
    """Keep of each verdict what may be published, which by default is no p-value and no gain."""
    full, explains = service.disclosure == "full", settings.switches.explains
    statuses = verdicts.status.tolist()
    columns: list[Iterable[Any]] = [verdicts.names, map(str, statuses), verdicts.code.tolist()]
    columns += [verdicts.reason, verdicts.bid.tolist(), verdicts.wealth.tolist()]
    columns += [verdicts.rows.tolist()]
    for figures in (verdicts.p_value, verdicts.gain)[: 1 + explains] if full else ():
        pairs = zip(statuses, figures.tolist(), strict=True)
        columns.append([None if status == Status.SKIPPED else each for status, each in pairs])
    answers = list(map(Answer, *columns))
    explained = ~np.isnan(verdicts.gain_low) | (verdicts.vetoes > 0)
    for at in np.flatnonzero(explained).tolist() if explains else ():
        interval = verdicts.interval(at)
        interval = interval if full else _rounded(interval)
        answers[at] = replace(answers[at], gain_interval=interval, veto=verdicts.veto[at])
    return answers


def to_answer(change: Change, wealth: float) -> Answer:
    return Answer(change.name, change.status, change.code, change.reason, 0.0, wealth, change.rows)


def withheld(answer: Answer) -> Answer:
    """Give an answer as it would have been without full disclosure."""
    if answer.p_value is None:
        return answer
    return replace(answer, p_value=None, gain=None, gain_interval=_rounded(answer.gain_interval))


def disclosed(value: float, error: float, service: ServiceSettings) -> tuple[float, float]:
    """Give an estimate and its standard error. Rounded, both end at the error's first digit."""
    if service.disclosure == "full":
        return value, error
    if not 0 < error < 1e300:
        return float(f"{value:.2g}"), error
    error = float(f"{error:.0e}")
    return round(value, -math.floor(math.log10(error))) + 0.0, error


def disclosed_curve(heights: Floats, service: ServiceSettings) -> list[float]:
    """Give a curve's heights. Rounded, they lie on about 20 steps from its lowest to its highest.

    A curve that passed its test spans several standard errors, so that says no more than
    `disclosed` does. The sum of its rounded terms would say less, and could have another shape.
    """
    step = float(f"{np.ptp(heights) / _CURVE_STEPS:.0e}")
    if service.disclosure == "full" or not 0 < step < 1e300:
        return [float(each) for each in heights]
    return [float(f"{round(each / step) * step:.12g}") for each in heights.tolist()]


def disclosed_error(error: float | None, service: ServiceSettings) -> float | None:
    """Give a prediction error as it may be published."""
    return error and disclosed(error, _ERROR_PRECISION * error, service)[0]


def _rounded(interval: tuple[float, float] | None) -> tuple[float, float] | None:
    if interval is None:
        return None
    low, _, high = rounded_gain(0.0, *interval)
    return low + 0.0, high + 0.0
