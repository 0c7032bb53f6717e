"""A model's public view."""

import msgspec
import numpy as np

from stream_app.engine.columns import missing
from stream_app.engine.selector import Selector
from stream_app.engine.window import Window
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.state import ModelState
from stream_app.wire.views import AccountView, FeatureView, ModelView, PendingView

_PENDING_SHOWN = 50
_NAMES_SHOWN = 5


def summarise(name: str, partition: int, state: ModelState, selector: Selector) -> ModelView:
    wait = state.service.pending_seconds
    counts = state.counts
    return ModelView(
        model=name,
        state="paused" if state.paused else "running",
        partition=partition,
        updated=state.clock,
        version=state.outputs.version,
        rows=selector.rows,
        tested=selector.tested,
        accepted=selector.accepted,
        wealth=selector.wealth,
        next_bid=selector.next_bid,
        starved=selector.starved,
        discovery_rate=selector.accepted / max(1, selector.tested),
        selected=[FeatureView(*item) for item in selector.coverage.items()],
        held=selector.held,
        pending=[
            PendingView(each.id, each.names[:_NAMES_SHOWN], len(each.names), each.since + wait)
            for each in state.pending[:_PENDING_SHOWN]
        ],
        pending_candidates=sum(len(each.names) for each in state.pending),
        accounts=[AccountView(key, *account) for key, account in selector.accounts.items()],
        waiting=state.waiting.count,
        featureless=_count_featureless(selector.window),
        counts=msgspec.structs.replace(counts, candidates=dict(counts.candidates)),
        settings=ModelSettings(selector.settings, state.service).flat(),
    )


def _count_featureless(window: Window) -> int:
    bare = np.arange(len(window))
    for name in window.names:
        if not bare.size:
            break
        bare = bare[missing(window.column(name)[bare])]
    return len(bare)
