"""A model's public view."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from stream_app.engine.columns import as_numbers
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.features import KNOTS, Feature
from stream_app.engine.expression import parse_expression
from stream_app.engine.investing.wealth import AccountSummary
from stream_app.engine.memo import Memo
from stream_app.engine.selector import Selector
from stream_app.engine.upkeep.drift import DriftState
from stream_app.engine.upkeep.keeper import Standing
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


class Viewer:
    """Makes one model's views. A large part that has not changed is the same object as before."""

    def __init__(self, name: str, partition: int) -> None:
        self._name, self._partition = name, partition
        self._settings, self._accounts = Memo(_settings), Memo(_accounts)
        self._errors, self._described, self._covered = (
            Memo(_errors),
            Memo(_features),
            Memo(_covered),
        )

    def view(
        self, state: ModelState, selector: Selector, holdout: Holdout, pieces: PendingPieces
    ) -> ModelView:
        counts, drift = state.counts, selector.upkeep.drift
        error, usual_error = self._errors(drift, state.service)
        totals = selector.totals
        return ModelView(
            model=self._name,
            state="paused" if state.paused else "running",
            untestable=selector.problem,
            partition=self._partition,
            updated=state.clock,
            version=state.outputs.version,
            rows=selector.rows,
            received=counts.observations - counts.joined - counts.updated,
            kept_rows=state.kept_rows,
            tested=totals.tested,
            accepted=totals.accepted,
            wealth=totals.wealth,
            next_bid=totals.next_bid,
            starved=totals.starved,
            discovery_rate=totals.accepted / max(1, totals.tested),
            selected=self._selected(selector, state),
            confirmed=selector.confirmed,
            shipped=selector.shipped,
            prediction_error=error,
            usual_error=usual_error,
            drifting=drift.settles_at is not None,
            retrains=state.outputs.retrains,
            holdout=holdout.view(),
            held=selector.held,
            passed=selector.passed,
            withheld=selector.withheld,
            pending=list(_pending(selector, state, pieces)) if state.pending else [],
            pending_candidates=sum(len(each.names) for each in state.pending),
            accounts=self._accounts(totals.accounts),
            waiting=state.waiting.count,
            featureless=selector.window.featureless,
            counts=msgspec.structs.replace(counts, candidates=dict(counts.candidates)),
            settings=self._settings(selector.settings, state.service),
        )

    def _selected(self, selector: Selector, state: ModelState) -> list[FeatureView]:
        service, features = state.service, selector.features
        # Rounded estimates need not follow every row, which spares each view a fit. Nor can a
        # general fit's, which is not incremental.
        is_exact = service.disclosure == "full" and selector.settings.is_plain
        described = self._described(
            features,
            dict(selector.upkeep.standings),
            dict(state.gains),
            selector.coefficients if is_exact else {},
            {each.name: _knots(each, selector) for each in features if each.knots},
            service,
        )
        return self._covered(described, selector.coverage)


def _settings(selector: SelectorSettings, service: ServiceSettings) -> dict[str, Any]:
    return ModelSettings(selector, service).flat()


def _accounts(accounts: Mapping[str, AccountSummary]) -> list[AccountView]:
    return [AccountView(name, *account) for name, account in accounts.items()]


def _errors(drift: DriftState, service: ServiceSettings) -> tuple[float | None, float | None]:
    usual = None if drift.predictor is None else drift.baseline.mean
    return disclosed_error(drift.error, service), disclosed_error(usual, service)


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


def _features(
    features: list[Feature],
    standings: dict[str, Standing],
    gains: dict[str, tuple[float, float]],
    current: dict[str, float],
    knots: dict[str, tuple[float, ...]],
    service: ServiceSettings,
) -> list[FeatureView]:
    """Describe features as if every row carried them."""
    views = []
    for feature in features:
        standing = standings[feature.name]
        known = standing.estimates
        terms = known.names(feature)
        values = [current.get(*each) for each in zip(terms, known.values, strict=True)]
        estimates = [
            EstimateView(term, *disclosed(value, error, service))
            for term, value, error in zip(terms, values, known.errors, strict=True)
        ]
        curve = _curve(knots[feature.name], feature, values, service) if feature.knots else None
        views.append(
            FeatureView(
                feature.name,
                1.0,
                standing.state,
                standing.fresh_rows,
                estimates,
                feature.expression,
                feature.shape,
                gains.get(feature.name),
                list(known.classes),
                feature.levels[0] if feature.levels else None,
                feature.partner.name if feature.partner else None,
                curve,
            )
        )
    return views


def _covered(features: list[FeatureView], coverage: dict[str, float]) -> list[FeatureView]:
    return [msgspec.structs.replace(each, coverage=coverage[each.name]) for each in features]


def _knots(feature: Feature, selector: Selector) -> tuple[float, ...]:
    """A curve may have no knot at its lowest value, where it still begins."""
    knots = feature.knots
    if len(knots) < KNOTS:
        numbers = as_numbers(selector.values(feature.name))
        if len(below := numbers[numbers < knots[0]]) > _MANY_BELOW * np.isfinite(numbers).sum():
            return (float(below.min()), *knots)
    return knots


def _curve(
    knots: tuple[float, ...], feature: Feature, coefficients: list[float], service: ServiceSettings
) -> CurveView | None:
    """`coefficients` has each term's, for each class."""
    terms = len(feature.knots)  # the number and its ramps, but not the mark of a missing value
    bare = Feature(feature.name, feature.fills, knots=feature.knots)
    with np.errstate(all="ignore"):
        centred = bare.terms(np.array(knots)).T - feature.fills
        heights = centred[:, :terms] @ np.reshape(coefficients, (len(feature.fills), -1))[:terms]
        if not np.isfinite(np.ptp(heights)):
            return None
    return CurveView(list(knots), [disclosed_curve(each, service) for each in heights.T])
