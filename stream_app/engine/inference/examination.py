"""One candidate alone against a fit: whether it can be tested, and each look at it.

The result is the same to the bit in any block. Every acceptance rests on it.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from stream_app.engine.columns import Column, Floats, missing
from stream_app.engine.config import MIN_GROUP_ROWS, MIN_ROWS, SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.features import Feature, to_curve, to_interaction
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.general import GeneralBasis
from stream_app.engine.inference import looks
from stream_app.engine.inference.guard import vif_p_values
from stream_app.engine.inference.partners import interaction_terms, partners_of, rough_p_values
from stream_app.engine.linalg import orthogonal
from stream_app.engine.verdicts import Code

# A look goes before one with fewer directions if each further direction adds this much to its χ².
_WORTH_A_DIRECTION = 3


@dataclass(frozen=True, eq=False)
class Look:
    """One shape of a candidate, in one part of the fit."""

    part: Basis
    feature: Feature
    directions: Floats
    share: float = 1.0
    """Its share of the bid."""
    is_whole: bool = False
    """Whether its directions are, to the bit, those that the fit gives for its feature's terms."""

    @cached_property
    def gain(self) -> float:
        return min(float(np.square(self.directions @ self.part.unit_residual).sum()), 1.0)

    @property
    def textbook(self) -> float:
        degrees = np.array([len(self.directions)])
        return float(vif_p_values(self.part, np.array([self.gain]), degrees)[0])


@dataclass(frozen=True)
class Examination:
    basis: Basis
    column: Column
    looks: list[Look]
    """The most promising first."""

    def saving(self, look: Look) -> float:
        """Estimate the share of the loss that this shape saves, in all the parts together."""
        alike = [each for each in self.looks if each.feature is look.feature]
        found = sum(each.part.worth * each.gain for each in alike)
        return min(max(found - self.optimism(look), 0.0), 1.0)

    def optimism(self, look: Look) -> float:
        """Give the share of the loss that noise of this shape would seem to save."""
        alike = [each for each in self.looks if each.feature is look.feature]
        return sum(each.part.worth * len(each.directions) for each in alike) / self.basis.freedom


def is_simple(basis: Basis, settings: SelectorSettings) -> bool:
    """Tell whether a candidate has one look, at all that it adds to plain least squares."""
    return not (isinstance(basis, GeneralBasis) or basis.controls > 1 or settings.finds_curves)


def examine(
    basis: Basis, candidates: Candidates, index: int, settings: SelectorSettings
) -> Examination | Code:
    """Look at one candidate, or say why it cannot be tested. The basis must have no fault."""
    column = candidates.column(index)
    present = int(np.count_nonzero(~missing(column)))
    if fault := _first_fault(basis, present):
        return fault
    feature = candidates.feature(index, column, settings.max_levels)
    if feature is None:
        return Code.RARE_LEVELS
    tested = orthogonal.standardised(feature.terms(column))
    pool = len(feature.levels) - 1
    small_pool = pool >= 0 and 0 < round(feature.fills[pool] * present) < MIN_GROUP_ROWS
    if small_pool:
        tested[pool] = 0
    if is_simple(basis, settings):
        directions = orthogonal.new_directions(basis.vectors, tested)
        found = [Look(basis, feature, directions, is_whole=not small_pool)]
        is_echo = False
    else:
        found, is_echo = _looks(basis, feature, column, tested, settings.finds_curves)
    degrees = max(len(look.directions) for look in found)
    if fault := _first_fault(basis, present, tested.any(), degrees, is_echo):
        return Code.RARE_LEVELS if small_pool and fault is Code.CONSTANT else fault
    ranked = sorted((look for look in found if len(look.directions)), key=_promise, reverse=True)
    return Examination(basis, column, ranked)


def faults(
    basis: Basis, present: Any, varies: Any = True, degrees: Any = 1, is_echo: Any = False
) -> dict[Code, Any]:
    """The rule for whether a candidate can be tested, for one or for an array of them."""
    return {
        Code.ALL_MISSING: present == 0,
        Code.TOO_FEW_VALUES: present < MIN_ROWS,
        Code.CONSTANT: varies == 0,
        Code.ECHO: is_echo,
        Code.REDUNDANT: degrees == 0,
        Code.TOO_FEW_ROWS: basis.freedom - degrees < MIN_GROUP_ROWS,
    }


def _first_fault(basis: Basis, *facts: Any) -> Code | None:
    return next((code for code, found in faults(basis, *facts).items() if found), None)


def _looks(
    basis: Basis, feature: Feature, column: Column, tested: Floats, curves: bool
) -> tuple[list[Look], bool]:
    """Give every look, even one that adds no direction, and whether the candidate is an echo."""
    shapes, partners, parts = [(feature, tested)], [], basis.parts
    if curves and feature.is_number:
        (terms,), _, (bends,) = looks.number_terms(column[None], curves)
        partners = partners_of(basis)
        if bends:
            shapes.append((to_curve(feature, column), terms[looks.shapes(len(terms), curves)[1]]))
    share, interaction_share = looks.shares(len(parts), len(shapes) - 1, len(partners))
    found, is_echo = [], True
    for (shape, terms), part in product(shapes, parts):
        directions, added = looks.directions(part, terms)
        found.append(Look(part, shape, directions, share))
        is_echo &= bool(added.is_echo[0])
    if partners and len(found[0].directions):
        line = tested[:1]
        rough = [rough_p_values(p, line, looks.products(p, line[None])[1][0])[0] for p in parts]
        partner = partners[int(np.min(rough, axis=0).argmin())]
        shape = to_interaction(feature, partner)
        for part in parts:
            directions, _ = looks.directions(part, interaction_terms(part, line[0], partner))
            found.append(Look(part, shape, directions, interaction_share))
    if basis.problem is not None and feature.is_number:
        is_echo = is_echo or basis.problem.deployed.determines(column)
    return found, is_echo


def _promise(look: Look) -> float:
    choices = 2 * math.log(1 / look.share)
    return look.gain * look.part.freedom - _WORTH_A_DIRECTION * len(look.directions) - choices
