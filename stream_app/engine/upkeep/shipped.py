"""Which selected features the deployed model has taken in since they were accepted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stream_app.engine.columns import Floats
from stream_app.engine.config import MIN_ROWS
from stream_app.engine.fitting.design import Design
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.inference.shipping import Reliance, reliance

_SHIPPED_RISE = 0.5
# The standard errors that the rise needs: as a rule, and where the feature would else be retired.
_CLEAR, _LIKELY = 5, 2


@dataclass(frozen=True)
class Anchor:
    """A feature's effect when it was accepted, and how far the score then followed it."""

    weights: tuple[float, ...]
    label: str = ""
    """The class that it did most for."""
    slope: float = 0.0
    error: float = 0.0
    room: float = 1.0

    @classmethod
    def of(cls, design: Design, name: str, weights: Floats, label: str) -> "Anchor":
        effect = cls(tuple(weights.tolist()), label)
        return cls(effect.weights, label, *(effect.reliance(design, name) or ()))

    def reliance(self, design: Design, name: str) -> Reliance | None:
        assert design.problem is not None
        effect = np.array(self.weights) @ design.values[design.terms[name]]
        if not np.ptp(effect):
            return Reliance(self.slope, math.inf, self.room)
        return reliance(design.problem, effect, design.problem.classes.index(self.label))


def shipped(
    fitted: FittedWindow, anchors: Mapping[str, Anchor], rows: int, failing: bool
) -> list[str]:
    """Judge by the newest rows. Less evidence will do for features that are `failing`."""
    if not anchors or fitted.settings.baseline is None:
        return []
    positions = fitted.counted(np.arange(max(len(fitted.window) - rows, 0), len(fitted.window)))
    if len(positions) < MIN_ROWS:
        return []
    design = fitted.design(anchors, fitted.in_time_order(positions))

    def has_risen(anchor: Anchor, now: Reliance) -> bool:
        errors = (_LIKELY if failing else _CLEAR) * math.hypot(now.error, anchor.error)
        # A new model whose scores are only spread wider raises every slope in proportion.
        least = _SHIPPED_RISE * (anchor.room if failing else max(abs(anchor.slope), 1))
        return now.slope - anchor.slope > max(least, errors)

    found = {name: anchor.reliance(design, name) for name, anchor in anchors.items()}
    return [name for name, now in found.items() if now is None or has_risen(anchors[name], now)]
