"""The watch over confirmed features, for a contribution that has gone.

A feature that merely fails to be significant is not retired: a weak one would fail sooner or later.
It takes evidence that the contribution is nil, against the size that it has had. Each half window
of new rows gives the χ² statistic q, with d degrees of freedom, for dropping the feature from the
confirmed ones. With λ its usual noncentrality, the log likelihood ratio of gone to still there is

    λ/2 − ln ₀F₁(; d/2; λq/4)                                                               (1)

Page's CUSUM adds these up, never falling below 0, and retires at 8.5, so a feature that keeps its λ
lasts thousands of windows on average. λ is capped, so a large effect that shrinks is kept
while it is still clear, and no half window can retire a feature alone. Glitched rows are left out,
and the residual's first autocorrelation, or its entities' effects, are whitened away. A half window
that is noisier than usual, as heavy tails often make one, is expected to show a λ that is smaller
in proportion.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from stream_app.engine.columns import Integers, is_plain
from stream_app.engine.config import MIN_ROWS
from stream_app.engine.fitting.fit import Fit
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.inference.dependence import independent, without_first_lag

_RETIRING_DOUBT = 8.5
_MOST_DOUBT_AT_ONCE = 8.0
# A constant or redundant feature gives no statistic, and goes after three half windows.
_INERT_DOUBT = 3.0
_MEMORY = 16


@dataclass(frozen=True)
class Watch:
    strength: float
    """The usual λ, in a half window whose rows all have a value."""
    doubt: float = 0.0
    spans: int = 1
    """How many estimates `strength` averages. The first is from the confirmation."""
    noise: float | None = None
    """The usual logarithm of the residual variance."""


def watch(
    fitted: FittedWindow, watches: Mapping[str, Watch], positions: Integers
) -> tuple[dict[str, Watch], list[str]]:
    """Take in the rows at these positions. Give the watches, and the features to retire."""
    updated, retired, positions = dict(watches), list[str](), fitted.counted(positions)
    if len(positions) < MIN_ROWS + sum(len(fitted.features[name].fills) for name in watches):
        return updated, retired
    part = slice(int(positions[0]), int(positions[-1]) + 1)
    ordered = fitted.in_time_order(positions)
    contributions = _contributions(fitted, list(watches), ordered)
    for name, earlier in watches.items():
        plain = not fitted.features[name].width and is_plain(fitted.values(name, part))
        carried = (
            positions if plain else positions[fitted.carried(name, part)[positions - part.start]]
        )
        if (present := len(carried)) < MIN_ROWS or name not in contributions:
            continue
        updated[name] = _updated(earlier, *contributions[name], present / len(positions))
        if updated[name].doubt >= _RETIRING_DOUBT:
            retired.append(name)
            # What it shared with a later feature now counts for that one, so both cannot go.
            rest = [each for each in watches if each not in retired]
            contributions = _contributions(fitted, rest, ordered)
    return updated, retired


def _contributions(
    fitted: FittedWindow, names: list[str], positions: Integers
) -> dict[str, tuple[float, int, float]]:
    design = fitted.design(names, positions, to_fit=True).without_glitches()
    if design.problem is None:
        return _statistics(without_first_lag(Fit(design)))
    fit = Fit(design)
    if fit.general is None or not names:
        return {}
    parts = [_statistics(independent(part, design.problem.groups)) for part in fit.unweighted()]
    found = {}
    for name in names:
        statistics, degrees, noises = np.array([part[name] for part in parts]).T
        joint = round(degrees.max() * max(len(parts) - 1, 1))
        found[name] = float(fit.general.class_weights @ statistics), joint, float(noises.mean())
    return found


def _statistics(fit: Fit) -> dict[str, tuple[float, int, float]]:
    """Give each feature's q and d, and the logarithm of the residual variance."""
    normal = fit.normal
    noise = math.log(normal.variance) + 2 * math.log(normal.target_length or 1)
    return {name: (*normal.contribution(terms), noise) for name, terms in fit.design.terms.items()}


def _updated(
    earlier: Watch, statistic: float, degrees: int, noise: float, coverage: float
) -> Watch:
    if not degrees:
        return replace(earlier, doubt=earlier.doubt + _INERT_DOUBT)
    cap = 20 + 5 * math.sqrt(degrees - 1)
    usual_noise = noise if earlier.noise is None else earlier.noise
    clarity = math.exp(min(usual_noise - noise, 0))
    usual = min(max(earlier.strength, cap / 5) * coverage, cap) * clarity
    excess = min(statistic - degrees, 4 * cap)
    odds = float(special.hyp0f1(degrees / 2, usual * (degrees + excess) / 4))
    evidence = min(usual / 2 - math.log(odds), _MOST_DOUBT_AT_ONCE)  # (1)
    remembered = min(earlier.strength, 2 * cap / coverage)
    # A half window that raises doubt must not at once lower the standard that it is judged by.
    spans = min(earlier.spans + 1, _MEMORY)
    strength = remembered + (excess - remembered * coverage) / (_MEMORY if evidence > 0 else spans)
    usual_noise += (noise - usual_noise) / spans
    return Watch(strength, max(earlier.doubt + evidence, 0.0), spans, usual_noise)
