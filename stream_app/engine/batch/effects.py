"""A fit's coefficients as people read them: by feature, and a category's by level."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from stream_app.engine.batch.formula import Formula
from stream_app.engine.data.features import Feature
from stream_app.engine.fitting.fit import coefficient_names

_NUMBER = re.compile(r"((?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|\d+)")


@dataclass(frozen=True)
class EffectTerm:
    name: str
    coefficients: list[float]
    """One, or one for each class of a multinomial target. The reference level's are 0."""
    level: str | None = None
    share: float | None = None
    """For a level, or the pool of other levels: its share of the rows that have a value."""


@dataclass(frozen=True)
class Effect:
    name: str
    shape: str
    reference: str | None
    """A category's most frequent level, against which the others are measured."""
    terms: list[EffectTerm]


def effects_of(formula: Formula, coefficients: Mapping[str, float]) -> list[Effect]:
    """Give each selected feature's effect, in order of entry."""
    suffixes = coefficient_names([""], formula.classes, intercepts=False)

    def effect(feature: Feature) -> Effect:
        names = feature.term_names
        values = [[coefficients[name + suffix] for suffix in suffixes] for name in names]
        terms = list(map(EffectTerm, names, values))
        if not feature.levels:
            return Effect(feature.name, feature.shape, None, terms)
        (reference, *others), count = feature.levels, len(feature.levels)
        share = 1 - math.fsum(feature.fills[:count])
        levels = [
            EffectTerm(f"{feature.name}={reference}", [0.0] * len(suffixes), reference, share),
            *map(EffectTerm, names, values, others, feature.fills),
        ]
        levels.sort(key=lambda term: _natural(term.level or ""))
        # With no row in the pool, its coefficient was never estimated.
        if pooled := feature.fills[count - 1]:
            levels.append(EffectTerm(names[count - 1], values[count - 1], None, pooled))
        return Effect(feature.name, feature.shape, reference, levels + terms[count:])

    return list(map(effect, formula.features))


def _natural(level: str) -> list[str | float]:
    """Sort numbers by value, in text too: -2, 1.5, 10, "week 9", "Week 10"."""
    parts = _NUMBER.split(level.casefold())
    return [float(part) if at % 2 else part for at, part in enumerate(parts)]
