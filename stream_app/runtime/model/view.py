"""A model's public view."""

from collections.abc import Iterator

import msgspec

from stream_app.engine.selector import Selector
from stream_app.runtime.model.disclosure import disclosed, disclosed_error
from stream_app.runtime.model.holdout import Holdout
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.state import ModelState
from stream_app.wire.views import AccountView, EstimateView, FeatureView, ModelView, PendingView

_PENDING_SHOWN = 50
_NAMES_SHOWN = 5


def summarise(
    name: str, partition: int, state: ModelState, selector: Selector, holdout: Holdout
) -> ModelView:
    wait = state.service.pending_seconds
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
        pending=[
            PendingView(each.id, each.names[:_NAMES_SHOWN], len(each.names), each.since + wait)
            for each in state.pending[:_PENDING_SHOWN]
        ],
        pending_candidates=sum(len(each.names) for each in state.pending),
        accounts=[AccountView(key, *account) for key, account in selector.accounts.items()],
        waiting=state.waiting.count,
        featureless=selector.window.featureless,
        counts=msgspec.structs.replace(counts, candidates=dict(counts.candidates)),
        settings=ModelSettings(selector.settings, state.service).flat(),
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
        values, errors = standing.estimates.values, standing.estimates.errors
        estimates = [
            EstimateView(term, *disclosed(current.get(term, value), error, service))
            for term, value, error in zip(
                standing.estimates.names(feature), values, errors, strict=True
            )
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
        )
