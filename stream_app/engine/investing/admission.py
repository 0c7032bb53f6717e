"""The rule for entering a model, live or on a whole table. Paying for the test is the caller's."""

from collections.abc import Collection

from stream_app.engine.config import MAX_TERMS, SelectorSettings
from stream_app.engine.data.features import Feature
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.inference.judgement import Entrant
from stream_app.engine.verdicts import Code


def why_closed(basis: Basis, selected: int, settings: SelectorSettings) -> Code | None:
    """Say why no candidate at all may be tested, if that is so."""
    return Code.MODEL_FULL if selected >= settings.max_features else basis.fault


def admission(
    found: Entrant,
    selected: Collection[Feature],
    settings: SelectorSettings,
    allow_leak: bool,
    held: int = 0,
    most_terms: int = MAX_TERMS,
) -> Code:
    """Say whether a candidate that passed its test is accepted, is held, or finds no room."""
    terms = sum(len(feature.fills) for feature in (*selected, found.feature))
    if len(selected) >= settings.max_features or terms > most_terms:
        return Code.MODEL_FULL
    if allow_leak or settings.leak_r2 is None or not _looks_like_leak(found, settings.leak_r2):
        return Code.SIGNIFICANT
    return Code.SUSPECTED_LEAK if held < settings.max_features else Code.MODEL_FULL


def _looks_like_leak(found: Entrant, leak_r2: float) -> bool:
    """Tell whether it lifts R² to `leak_r2`, or, past that, explains as much of the rest."""
    unexplained = found.basis.rss if found.basis.rss > 1 - leak_r2 else 1.0
    return 1 - unexplained * (1 - found.explained) >= leak_r2
