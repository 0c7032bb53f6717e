"""Whether the deployed model has been retrained with a feature.

Once it has, the feature adds nothing to the baseline, just as if its effect had ended. What tells
the two apart is the score itself: beside the model's other inputs, it now rises one for one with
the part of the feature's effect that it lacked before.
"""

from typing import NamedTuple

import numpy as np

from stream_app.engine.columns import Floats, Integers
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.problem import Problem
from stream_app.engine.inference.dependence import clustered_variances
from stream_app.engine.linalg import orthogonal

_NOTHING_NEW = 1e-6
_RUNS = 40
_CLEAR_T = 7
# The share of its earlier gain that a feature may still have, and count as absorbed.
_REMAINING_GAIN = 1 / 4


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


def shipped_meanwhile(part: Basis, directions: Floats, terms: Floats) -> bool:
    """Tell whether a candidate's gain ends where the score begins to follow it, for good."""
    assert part.problem is not None
    deployed, at = part.problem.deployed, part.working.part if part.working else 0
    order = np.arange(part.rows) if part.time_order is None else part.time_order
    # The directions have the score projected out, which would hide how it follows the terms.
    terms = orthogonal.standardised(terms)
    loadings, scores = directions @ part.scaled(terms).T, directions @ part.unit_residual
    effect = np.linalg.lstsq(loadings, scores, rcond=_NOTHING_NEW)[0] @ terms
    new, link = deployed.new_to_inputs(np.array([effect, deployed.links[at]]))
    if not (cut := _rise(new[order], link[order])):
        return False
    before, after = (_mean_gain(part, effect, rows) for rows in np.split(order, [cut]))
    return after < _REMAINING_GAIN * before


def _rise(effect: Floats, link: Floats) -> int:
    """Find the row from which the score's slope on an effect is clearly higher. 0 if none."""
    runs = min(_RUNS, len(link) // 10)
    starts = np.linspace(0, len(link), runs, endpoint=False).astype(np.intp)
    by_run = np.add.reduceat(np.array([effect * link, effect * effect]), starts, axis=1)
    before = np.cumsum(by_run, axis=1)[:, :-1] + 1e-300
    after = np.cumsum(by_run[:, ::-1], axis=1)[:, -2::-1] + 1e-300
    # The slopes on each side of each cut between two runs.
    early, late = before[0] / before[1], after[0] / after[1]
    between = (late - early) ** 2 / (1 / before[1] + 1 / after[1])
    cut = int(between.argmax())
    slopes = np.where(np.arange(runs) <= cut, early[cut], late[cut])
    within = np.square(by_run[0] - slopes * by_run[1]) @ (1 / (by_run[1] + 1e-300))
    clear = between[cut] * (runs - 2) > _CLEAR_T**2 * within and late[cut] > early[cut]
    return int(starts[cut + 1]) if clear else 0


def _mean_gain(part: Basis, effect: Floats, rows: Integers) -> float:
    """Give what an effect saves on each of these rows, beyond chance, in a fit on them alone."""
    vectors = orthogonal.orthonormal(part.vectors[:, rows])
    added = orthogonal.new_directions(vectors, orthogonal.unit(part.scaled(effect)[None, rows]))
    return (float(np.square(added @ part.unit_residual[rows]).sum()) - 1 / part.rows) / len(rows)
