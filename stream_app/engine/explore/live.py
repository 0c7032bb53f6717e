"""Exploring a live model's window, from an account of its own.

1. The account gives up half of its wealth, for good.
2. The search spends that on the window, beside the model's features, and earns no payout.
3. What it finds is proposed in the ordinary way, from the same account.

A false feature must get through step 2, which step 1 paid for. Step 3 sees the same rows again, so
it is no second piece of evidence: it only turns candidates away, and earns the payouts. The search
changes nothing, so it can run anywhere, and a journal holds only the payment and the proposals.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_app.engine.columns import missing
from stream_app.engine.config import REVISIT_ACCOUNT, SHARED_ACCOUNT, name_set
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.lost import LostTimes
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.explore.explorer import Explorer, InventionPool, deadline_after
from stream_app.engine.explore.sheet import Sheet
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.investing.admission import why_closed
from stream_app.engine.operations import DERIVED
from stream_app.engine.state import SelectorState

EXPLORE_ACCOUNT = "explore"
MOST_FINDS = 10
_SEARCH_SHARE = 0.5
_LEAST_COVERAGE = 0.5


class Find(NamedTuple):
    name: str
    expression: str | None
    """None for a field that rows carry."""


def price_of_search(wealth: Mapping[str, float], source: str) -> float:
    """Say what this account pays. Refuse a source whose proposals others would pay for."""
    if source in (SHARED_ACCOUNT, REVISIT_ACCOUNT):
        raise InputError(f"exploring needs an account of its own, and {source!r} is not one")
    if not wealth.get(source):
        raise InputError(
            f"the source {quoted(source)} has no wealth of its own, and may not spend another's. "
            "Give it some, as in: stream-app transfer MODEL shared explore --share 0.25",
            "no_budget",
        )
    return _SEARCH_SHARE * wealth[source]


class WindowSearch:
    """Whatever it refuses, it refuses when it is made, and so before anything is paid."""

    def __init__(
        self,
        state: SelectorState,
        window: Window,
        ignore: Iterable[str] = (),
        max_features: int = MOST_FINDS,
        time_limit: float | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        deadline = deadline_after(time_limit, time.monotonic)
        fitted = self._fitted = FittedWindow(window, state.settings, state.features)
        settings, ignored = state.settings, name_set(ignore, "ignore")
        aside = [name for each in state.held for name in (each.name, each.field) if name]
        settings.require_own_model("Exploring")
        fitted.check()
        for name in sorted(ignored.difference(window.names)):
            raise InputError(f"ignore: no row carries {quoted(name)}")
        kept = fitted.counted(np.arange(len(window)))
        first = fitted.basis(kept)
        if fault := why_closed(first, len(fitted.features), settings):
            raise InputError(f"nothing can be tested now: {fault.name.lower().replace('_', ' ')}")

        computed = {name for name, each in fitted.features.items() if each.expression}
        barred = {*ignored, *computed, *aside, *state.backfilled, settings.label_time}
        # A table's column would need its key among the groups.
        barred.update(name for each in state.past.lookups for name in each.fields)
        self._usable = [
            name
            for name in window.names
            if name not in barred
            and not name.startswith(DERIVED)
            and not window.width(name.rpartition(".")[0])
            and (name in settings.baseline_inputs or not settings.reserves(name))
            and missing(window.column(name)).mean() <= 1 - _LEAST_COVERAGE
        ]
        read = (*self._usable, *settings.fields, *filter(None, [settings.label_time]))
        fields = {name: window.column(name) for name in read}
        sent = window.sent if np.isnan(window.times).all() else None
        lost = LostTimes(state.lost)
        sheet = Sheet(Rows(window.y, fields, times=window.times, sent=sent), settings, lost)

        self._categorical = window.categorical.union(settings.categorical)
        plain = [n for n in self._usable if n not in fitted.features and not settings.reserves(n)]
        columns = [fields[name][kept] for name in plain]
        candidates = Candidates.of_columns(plain, columns, self._categorical, True)
        self._search = Explorer(first, InventionPool(candidates, sheet, kept), progress, deadline)
        self._search.settings = replace(settings, max_features=max_features)
        self._search.taken.update(window.names, fitted.features, aside)

    def run(self, paid: float) -> list[Find]:
        """Give what to propose, in order. Call it once."""
        search, fitted = self._search, self._fitted
        search.wealth, search.payout = paid, 0.0
        in_use = {name: each.expression for name, each in fitted.features.items()}
        in_use |= dict.fromkeys(fitted.settings.baseline_inputs)
        search.run(self._usable, self._categorical, (), in_use)
        return [
            Find(feature.name, found.expression if (found := search.pool.invention(at)) else None)
            for at, feature in search.selected.items()
        ]
