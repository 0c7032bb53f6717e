"""The test of an accepted feature on fresh rows, valid under repeated looks.

A row is fresh if it entered after the acceptance, and was not produced before the proposal. The
feature's terms are combined with the coefficients that they had at acceptance, and that one column
gets the guarded test against the features that entered before it. Its p-value and its sign give a
normal score z. Nothing that the proposer could have seen is in it.

Fresh rows are tested together until they fill the window. Then their score is banked, and a new
stage begins, so that a small window can gather any number of rows. Over stages of mᵢ rows,

    Z = Σ √mᵢ zᵢ / √m,  where m = Σ mᵢ                                                      (1)

Stages that repeat the same entities are no new evidence on what varies between entities. For that
share of the column, a stage weighs √m less the root of the rows before it, in place of √mᵢ.

The K looks come at m = 250, 500, 1,000, ... up to 4 times the n rows of the acceptance. Each
confirms at the two-sided level 0.02/K, and only in the accepted direction. So a feature that adds
nothing is confirmed with a chance of at most 2%, however it was chosen. A look gives up where

    Z < 3√(m/n) − 3                                                                         (2)

which is 3 standard errors short of an effect that was only just large enough to be accepted.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from stream_app.engine.columns import Floats, Integers
from stream_app.engine.data.features import Feature
from stream_app.engine.fitting.fit import Fit
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.inference.entities import between_share
from stream_app.engine.inference.guard import p_value, telling_ties

FALSE_CONFIRMATION_RATE = 0.02
FIRST_LOOK = 250
_PATIENCE = 4
_FEWEST_ACCEPTED_ROWS = 500
_UNCARRIED_ROWS = 1_000
_SMALLEST_P_VALUE = 1e-300


@dataclass(frozen=True)
class Probation:
    """A provisional feature's test so far."""

    weights: tuple[float, ...]
    proposed_at: float | None
    accepted_rows: int
    stage_start: int
    """The number of the first row that the current stage may use."""
    wait: int
    """How many more rows must be written before it is worth counting again."""
    next_look: int = FIRST_LOOK
    banked_rows: int = 0
    banked_sum: float = 0.0
    """The numerator of (1), over the finished stages."""
    fresh_rows: int = 0
    score: float = 0.0
    """Z at the last look."""
    uncarried: bool = False
    """Many fresh rows have come, and none of them has a value."""
    label: str = ""
    """The class whose coefficients the weights are."""

    @property
    def confirmed(self) -> bool:
        return self.score >= -float(special.ndtri(FALSE_CONFIRMATION_RATE / self._looks / 2))

    @property
    def failed(self) -> bool:
        looked_at = self.next_look // 2
        if looked_at < FIRST_LOOK or self.confirmed:
            return False
        last = looked_at >= _PATIENCE * self.accepted_rows
        return last or self.score < 3 * math.sqrt(looked_at / self.accepted_rows) - 3  # (2)

    @property
    def _looks(self) -> int:
        return 1 + math.ceil(math.log2(_PATIENCE * self.accepted_rows / FIRST_LOOK))


def begin(
    fitted: FittedWindow, feature: Feature, weights: Floats, proposed_at: float | None
) -> Probation:
    """Start the probation of a feature that was accepted on the window as it is now."""
    window = fitted.window
    share = 1 if feature.marks_missing else float(fitted.carried(feature.name).mean())
    rows = max(round(share * len(window)), _FEWEST_ACCEPTED_ROWS)
    wait = min(FIRST_LOOK, window.capacity)
    weights = weights / (np.abs(weights).max() or 1)
    return Probation(tuple(weights.tolist()), proposed_at, rows, window.end, wait)


class Examiner:
    """Continues probations on the window as it is now. Take them in their order of entry."""

    def __init__(self, fitted: FittedWindow) -> None:
        self._fitted = fitted
        self._latest: tuple[Integers, Fit] | None = None  # the fit on those positions
        self._keys: tuple[str, ...] = ()  # the tables' keys, which are groups in that fit

    def continued(self, feature: Feature, probation: Probation) -> Probation:
        window = self._fitted.window
        fresh, used = self._fresh_rows(feature, probation)
        rows = probation.banked_rows + len(used)
        unseen = not rows and len(fresh) >= min(_UNCARRIED_ROWS, window.capacity // 2)
        start = window.first + int(fresh[0]) if len(fresh) else window.end
        probation = replace(
            probation,
            fresh_rows=rows,
            stage_start=start,
            uncarried=unseen or (probation.uncarried and not rows),
        )
        looks, banks = rows >= probation.next_look, window.end - start >= window.capacity
        total = probation.banked_sum
        if len(used) and (looks or banks):
            score, repeated = self._score(feature, probation, used)
            added = math.sqrt(rows) - math.sqrt(probation.banked_rows)
            total += ((1 - repeated) * math.sqrt(len(used)) + repeated * added) * score
        if looks:
            next_look = FIRST_LOOK << (rows // FIRST_LOOK).bit_length()
            probation = replace(
                probation, score=total / math.sqrt(rows), next_look=next_look
            )  # (1)
        if banks:
            # Rows after the last one used may still get their value, and serve the next stage.
            start += int(used[-1]) + 1 if len(used) else (window.capacity + 1) // 2
            probation = replace(probation, banked_rows=rows, banked_sum=total, stage_start=start)
        waited = window.end - start
        wait = min(max(probation.next_look - rows, waited // 8), window.capacity - waited)
        return replace(probation, wait=wait)

    def _fresh_rows(self, feature: Feature, probation: Probation) -> tuple[Integers, Integers]:
        """Give the positions of the stage's fresh rows, and of those that are evidence."""
        window = self._fitted.window
        part = slice(max(probation.stage_start - window.first, 0), len(window))
        fresh = np.arange(part.start, part.stop)
        present = self._fitted.carried(feature.name, part)
        if probation.proposed_at is not None:
            later = ~(window.sent[part] < probation.proposed_at)
            fresh, present = fresh[later], present[later]
        used = fresh[present]
        if feature.marks_missing and len(used):
            used = fresh[(fresh >= used[0]) & (fresh <= used[-1])]
        return fresh, self._fitted.counted(used)

    def _score(
        self, feature: Feature, probation: Probation, positions: Integers
    ) -> tuple[float, float]:
        """Give z, and the share of the column that varies between entities."""
        fitted, latest = self._fitted, self._latest
        keys = fitted.keys_behind([feature.name])
        if latest is None or keys != self._keys or not np.array_equal(latest[0], positions):
            design = fitted.design(fitted.features, fitted.in_time_order(positions), keys=keys)
            latest = self._latest = positions, Fit(design.without_glitches())
            self._keys = keys
        fit, switches = latest[1], fitted.settings.switches
        basis = fit.basis_before(feature.name)
        if basis.fault is not None:
            return 0.0, 0.0
        part = basis.part(fitted.classes.index(probation.label))
        terms = fit.design.values[fit.design.terms[feature.name]]
        direction = part.directions((np.array(probation.weights) @ terms)[None])
        if not len(direction):
            return 0.0, 0.0
        correlation = float(direction[0] @ part.unit_residual)
        tested = part, direction, correlation**2, "guarded", 1.0, switches
        found, groups = p_value(*tested), [*part.groups]
        ties = telling_ties(part, direction, feature, terms) if switches.notices_entities else None
        if ties is not None:
            found, groups = max(found, p_value(*tested, ties)), [*groups, ties]
        repeated = max((between_share(direction[0], each) for each in groups), default=0.0)
        tail = max(found, _SMALLEST_P_VALUE) / 2
        return math.copysign(float(special.ndtri(tail)), correlation), repeated
