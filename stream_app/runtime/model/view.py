"""A model's public view."""

from collections.abc import Iterator
from functools import lru_cache

import msgspec
import numpy as np

from stream_app.engine.columns import as_numbers
from stream_app.engine.data.features import KNOTS, Feature
from stream_app.engine.expression import parse_expression
from stream_app.engine.selector import Selector
from stream_app.runtime.model.disclosure import disclosed, disclosed_curve, disclosed_error
from stream_app.runtime.model.holdout import Holdout
from stream_app.runtime.model.pieces import PendingPieces
from stream_app.wire.model_settings import ModelSettings, ServiceSettings
from stream_app.wire.state import ModelState
from stream_app.wire.views import (
    AccountView,
    CurveView,
    EstimateView,
    FeatureView,
    ModelView,
    PendingView,
)

_PENDING_SHOWN = 50
_NAMES_SHOWN = 5
_MANY_BELOW = 0.05


def summarise(
    name: str,
    partition: int,
    state: ModelState,
    selector: Selector,
    holdout: Holdout,
    pieces: PendingPieces,
) -> ModelView:
    counts, drift = state.counts, selector.upkeep.drift
    usual = None if drift.predictor is None else drift.baseline.mean
    return ModelView(
        model=name,
        state="paused" if state.paused else "running",
        untestable=selector.problem,
        partition=partition,
        updated=state.clock,
        version=state.outputs.version,
        rows=selector.rows,
        received=counts.observations - counts.joined - counts.updated,
        kept_rows=state.kept_rows,
        tested=selector.tested,
        accepted=selector.accepted,
        wealth=selector.wealth,
        next_bid=selector.next_bid,
        starved=selector.starved,
        discovery_rate=selector.accepted / max(1, selector.tested),
        selected=list(_features(selector, state)),
        confirmed=selector.confirmed,
        shipped=selector.shipped,
        prediction_error=disclosed_error(drift.error, state.service),
        usual_error=disclosed_error(usual, state.service),
        drifting=drift.settles_at is not None,
        retrains=state.outputs.retrains,
        holdout=holdout.view(),
        held=selector.held,
        passed=selector.passed,
        withheld=selector.withheld,
        pending=list(_pending(selector, state, pieces)),
        pending_candidates=sum(len(each.names) for each in state.pending),
        accounts=[AccountView(key, *account) for key, account in selector.accounts.items()],
        waiting=state.waiting.count,
        featureless=selector.window.featureless,
        counts=msgspec.structs.replace(counts, candidates=dict(counts.candidates)),
        settings=ModelSettings(selector.settings, state.service).flat(),
    )


def _pending(selector: Selector, state: ModelState, pieces: PendingPieces) -> Iterator[PendingView]:
    window = selector.window
    for entry in state.pending[:_PENDING_SHOWN]:
        event, names = pieces.events(entry)[0], entry.names[:_NAMES_SHOWN]
        fields = [event.on] if event.on else [] if event.ids else names
        if event.expression is not None:
            computed = {each.name for each in selector.features if each.expression}
            fields = sorted(set(parse_expression(event.expression).fields) - computed)
        # A vector's first field stands for it.
        carried = {f: window.count(f) or window.count(f"{f}.0") for f in fields[:_NAMES_SHOWN]}
        yield PendingView(
            entry.id,
            names,
            len(entry.names),
            entry.since + state.service.pending_seconds,
            len(entry.parts_missing),
            bool(event.ids),
            entry.settling,
            carried,
        )


def _features(selector: Selector, state: ModelState) -> Iterator[FeatureView]:
    service = state.service
    # Rounded estimates need not follow every row, which spares each commit a fit. Nor can a
    # general fit's, which is not incremental.
    current = (
        selector.coefficients if service.disclosure == "full" and selector.settings.is_plain else {}
    )
    coverage = selector.coverage
    for feature in selector.features:
        standing = selector.upkeep.standings[feature.name]
        known = standing.estimates
        terms = known.names(feature)
        values = [current.get(*each) for each in zip(terms, known.values, strict=True)]
        estimates = [
            EstimateView(term, *disclosed(value, error, service))
            for term, value, error in zip(terms, values, known.errors, strict=True)
        ]
        yield FeatureView(
            feature.name,
            coverage[feature.name],
            standing.state,
            standing.fresh_rows,
            estimates,
            feature.expression,
            feature.shape,
            state.gains.get(feature.name),
            list(known.classes),
            feature.levels[0] if feature.levels else None,
            feature.partner.name if feature.partner else None,
            _curve(feature, values, selector, service) if feature.knots else None,
        )


def _curve(
    feature: Feature, coefficients: list[float], selector: Selector, service: ServiceSettings
) -> CurveView | None:
    knots = feature.knots
    if len(knots) < KNOTS:  # It may have none at its lowest value, where the curve still begins.
        numbers = as_numbers(selector.values(feature.name))
        if len(below := numbers[numbers < knots[0]]) > _MANY_BELOW * np.isfinite(numbers).sum():
            knots = (float(below.min()), *knots)
    bare = Feature(feature.name, feature.fills, knots=feature.knots)
    return _curve_through(knots, bare, tuple(coefficients), service)


# Each commit makes a view, and rounded estimates change far less often.
@lru_cache(maxsize=1024)
def _curve_through(
    knots: tuple[float, ...],
    feature: Feature,
    coefficients: tuple[float, ...],
    service: ServiceSettings,
) -> CurveView | None:
    """`coefficients` has each term's, for each class."""
    terms = len(feature.knots)  # the number and its ramps, but not the mark of a missing value
    with np.errstate(all="ignore"):
        centred = feature.terms(np.array(knots)).T - feature.fills
        heights = centred[:, :terms] @ np.reshape(coefficients, (len(feature.fills), -1))[:terms]
        if not np.isfinite(np.ptp(heights)):
            return None
    return CurveView(list(knots), [disclosed_curve(each, service) for each in heights.T])
