"""Whether the deployed model has been retrained with a feature.

Once it has, the feature adds nothing to the baseline, just as if its effect had ended. What tells
the two apart is the score itself: beside the model's other inputs, it now rises one for one with
the part of the feature's effect that it lacked before.
"""

from typing import NamedTuple

import numpy as np

from stream_app.engine.columns import Floats
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.problem import Problem
from stream_app.engine.inference.dependence import clustered_variances

_NOTHING_NEW = 1e-6
_RUNS = 40
_CLEAR_T = 7
# The share of its earlier effect that a feature may still have, and count as absorbed.
_REMAINING_EFFECT = 1 / 3


class Reliance(NamedTuple):
    """The score's slope on a feature's effect, beside the inputs."""

    slope: float
    error: float
    room: float
    """How far it would rise if the model learned the effect: the share that the score lacks."""


def reliance(problem: Problem, effect: Floats, part: int) -> Reliance | None:
    """Give None if the inputs themselves hold all of the effect."""
    new, link = problem.deployed.new_to_inputs(np.array([effect, problem.deployed.links[part]]))
    if (square := float(new @ new)) <= _NOTHING_NEW * len(effect) * float(effect.var()):
        return None
    slope = float(new @ link) / square
    influences = new * (link - slope * new) / square
    error = float(np.sqrt(clustered_variances(influences[None], problem.groups)[0]))
    return Reliance(slope, error, 1 - slope**2 * square / (float(link @ link) or 1))


def shipped_meanwhile(part: Basis, directions: Floats) -> bool:
    """Tell whether a candidate's effect ends where the score begins to follow it, for good."""
    assert part.problem is not None
    deployed, at = part.problem.deployed, part.working.part if part.working else 0
    order = slice(None) if part.time_order is None else part.time_order
    effect = (directions @ part.unit_residual) @ directions
    new, link = deployed.new_to_inputs(np.array([part.unscaled(effect), deployed.links[at]]))
    starts = np.linspace(0, part.rows, min(_RUNS, part.rows // 10), endpoint=False).astype(np.intp)
    products = np.array([new * link, new * new, effect * part.unit_residual, effect * effect])
    by_run = np.add.reduceat(products[:, order], starts, axis=1)
    before = np.cumsum(by_run, axis=1)[:, :-1] + 1e-300
    after = np.cumsum(by_run[:, ::-1], axis=1)[:, -2::-1] + 1e-300
    # The slopes of the score on the effect, on each side of each cut between two runs.
    early, late = before[0] / before[1], after[0] / after[1]
    between = (late - early) ** 2 / (1 / before[1] + 1 / after[1])
    cut = int(between.argmax())
    slopes = np.where(np.arange(len(starts)) <= cut, early[cut], late[cut])
    within = np.square(by_run[0] - slopes * by_run[1]) @ (1 / (by_run[1] + 1e-300))
    clear = between[cut] * (len(starts) - 2) > _CLEAR_T**2 * within and late[cut] > early[cut]
    ended = after[2, cut] / after[3, cut] < _REMAINING_EFFECT * before[2, cut] / before[3, cut]
    return bool(clear and ended)
