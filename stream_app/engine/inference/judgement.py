"""Whether an examined candidate passes at a level; if so by how much, and if not why not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import fft

from stream_app.engine.columns import Floats, Integers
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.features import Feature
from stream_app.engine.errors import quoted
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.general import GeneralBasis
from stream_app.engine.inference import guard
from stream_app.engine.inference.dependence import clustered_variances
from stream_app.engine.inference.entities import between_share
from stream_app.engine.inference.examination import Examination, Look
from stream_app.engine.inference.shipping import shipped_meanwhile
from stream_app.engine.linalg.orthogonal import outside
from stream_app.engine.verdicts import Code, Verdicts, Veto

# Gains from which an acceptance is said to look like a leak: beside a baseline, and with none.
_SUSPICIOUS_GAINS = 1 / 3, 2 / 3
# A variance this many times the textbook's is marked dependence.
_MARKED_RATIO = 1.5
_FEW_ROWS = 50
_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Entrant:
    """A candidate in the shape in which it passed its test."""

    examination: Examination
    look: Look
    ties: Integers | None = None

    @property
    def basis(self) -> Basis:
        return self.examination.basis

    @property
    def feature(self) -> Feature:
        return self.look.feature

    @cached_property
    def terms(self) -> Floats:
        return self.feature.terms(self.examination.column, inputs=self.basis.input)

    @cached_property
    def after(self) -> Basis:
        """The fit with it."""
        look, basis = self.look, self.basis
        return basis.along(look.directions) if look.is_whole else basis.extended(self.terms)

    @cached_property
    def explained(self) -> float:
        """The share of the loss that it saves on these very rows."""
        if self._is_refitted:
            return max(1 - self.after.rss / self.basis.rss, 0.0)
        return self.look.gain

    @cached_property
    def gain(self) -> tuple[float, float, float]:
        """The share that it can be expected to save, between the ends of its interval.

        The error is that of the rows' losses with and without it, clustered as standard errors
        are. The interval is even about the gain's root, which is nearer to being normal.
        """
        basis, explained = self.basis, self.explained
        if self._is_refitted:
            losses = self.after.losses
        else:
            losses = np.square(outside(self.look.directions, basis.residual))
        influences = ((1 - explained) * basis.losses - losses) / basis.rss
        groups = [*basis.groups] + ([] if self.ties is None else [self.ties])
        order = slice(None) if basis.time_order is None else basis.time_order
        variance = clustered_variances(influences[None, order], [g[order] for g in groups])[0]
        root, optimism = math.sqrt(explained), self.examination.optimism(self.look)
        reach = _STANDARD_ERRORS * math.sqrt(variance) / max(2 * root, 1e-9)
        roots = max(root - reach, 0), root, root + reach
        low, gain, high = (min(max(each**2 - optimism, 0.0), 1.0) for each in roots)
        return low, gain, high

    @property
    def _is_refitted(self) -> bool:
        """Whether the look's own gain is not that of the fit with the feature in it."""
        return isinstance(self.basis, GeneralBasis) or self.feature.shape in (
            "curve",
            "interaction",
        )


class Judgement(NamedTuple):
    p_value: float
    passed: Entrant | None = None
    """It is there whenever the p-value is within the level, even beside a veto."""
    veto: Veto = Veto.NONE

    @property
    def entrant(self) -> Entrant | None:
        return None if self.veto else self.passed

    def describe(
        self, verdicts: Verdicts, index: int, code: Code, settings: SelectorSettings
    ) -> None:
        """Write down what there is to say besides the status and the p-value."""
        if not settings.switches.explains:
            return
        verdicts.vetoes[index] = self.veto
        if (passed := self.passed) is not None:
            low, gain, high = passed.gain
            verdicts.gain_low[index], verdicts.gain[index], verdicts.gain_high[index] = (
                low,
                gain,
                high,
            )
            if code is Code.SIGNIFICANT and (notes := list(_notes(passed, settings))):
                verdicts.notes[index] = " ".join(notes)


def judge(found: Examination, settings: SelectorSettings, level: float) -> Judgement:
    """Test each look at its share of the level. A failure's p-value is a lower bound."""
    least, veto = 1.0, Veto.NONE
    for look in found.looks:
        bid, entrant = level * look.share, Entrant(found, look)
        p_value, ties = _p_value(entrant, settings, bid)
        # Written so that neither NaN, nor a p-value that underflows beside no wealth, can pass.
        if p_value <= bid and bid > 0:
            entrant = entrant if ties is None else Entrant(found, look, ties)
            return Judgement(p_value / look.share, entrant, objection(entrant, settings))
        least = min(p_value / look.share, least)
        if settings.switches.explains and not veto and look.textbook <= bid:
            veto = _dependence(look, ties)
    return Judgement(least, None, veto)


def objection(entrant: Entrant, settings: SelectorSettings) -> Veto:
    """Say what keeps out a candidate that has passed its test, if anything does."""
    if settings.min_gain and entrant.gain[1] < settings.min_gain:
        return Veto.MIN_GAIN
    if settings.baseline is not None and shipped_meanwhile(
        entrant.look.part, entrant.look.directions, entrant.terms
    ):
        return Veto.ABSORBED
    return Veto.NONE


def _notes(entrant: Entrant, settings: SelectorSettings) -> Iterator[str]:
    if entrant.feature.knots:
        yield "Its effect is a curve."
    if entrant.feature.partner:
        yield f"Its effect depends on {quoted(entrant.feature.partner.name)}."
    if entrant.gain[1] >= _SUSPICIOUS_GAINS[settings.baseline is None]:
        yield "So large a gain may be a leak: check that it is known before the target is."


def _p_value(
    entrant: Entrant, settings: SelectorSettings, bid: float
) -> tuple[float, Integers | None]:
    """Give the p-value, and the ties if it rests on them."""
    look = entrant.look
    tested = look.part, look.directions, look.gain, settings.test, bid, settings.switches
    p_value = guard.p_value(*tested)
    if p_value <= bid and settings.test != "paper" and settings.switches.notices_entities:
        ties = guard.telling_ties(look.part, look.directions, look.feature, entrant.terms)
        if ties is not None:
            return max(p_value, guard.p_value(*tested, ties)), ties
    return p_value, None


def _dependence(look: Look, ties: Integers | None) -> Veto:
    """Name the kind of dependence that most raises the variance of the look's score."""
    if ties is not None:
        return Veto.REPEATED_VALUES
    part = look.part
    scores = look.directions @ part.unit_residual
    best = part.unscaled(scores @ look.directions / np.linalg.norm(scores))
    errors = part.scaled(outside(look.directions, part.unit_residual))
    products, textbook = best * part.scaled(part.unit_residual), float(errors @ errors) / part.rows
    order = slice(None) if part.time_order is None else part.time_order
    waves = np.prod(fft.dct(np.array([best[order], errors[order]]), norm="ortho"), axis=0)
    rests_on_few = np.square(best).sum() ** 2 < _FEW_ROWS * np.sum(best**4)
    ratios = {
        Veto.FEW_ROWS if rests_on_few else Veto.UNEQUAL_NOISE: best**2 @ errors**2 / textbook,
        Veto.TIME: waves @ waves / (textbook * (best @ best)),
        Veto.ENTITIES: 0.0,
    }
    for numbers in part.groups:
        # Rows that are sorted by entity also look slow, and entities are then the better name.
        ratio = np.square(np.bincount(numbers, products)).sum() / (products @ products)
        ratio *= 1 + between_share(best, numbers)
        ratios[Veto.ENTITIES] = max(ratio, ratios[Veto.ENTITIES])
    veto = max(ratios, key=ratios.__getitem__)
    if ratios[veto] >= _MARKED_RATIO:
        return veto
    return Veto.FEW_ROWS if rests_on_few else Veto.NARROW
