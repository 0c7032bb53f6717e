"""A model's past, kept in rings of one stored table.

An entry's key follows from the entry alone: from its time, its sequence number or its ordinal, each
modulo the length of its ring. So writing reads nothing, the table cannot outgrow the rings, and its
content does not depend on where the commits fell. A point is written only when a figure changes.
"""

from collections import Counter
from collections.abc import Mapping
from heapq import nsmallest
from typing import Any

from msgspec.structs import replace

from stream_app.engine.memo import Memo
from stream_app.engine.selector import Selector
from stream_app.runtime.model.disclosure import disclosed_error, withheld
from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire import stored
from stream_app.wire.events_out import Decision
from stream_app.wire.history import Acceptance, Digest, HistoryView, Point, PointValues
from stream_app.wire.state import ModelState
from stream_app.wire.views import ModelView

# Seconds to a slot, and slots: 90 days, 2 days, 2 hours and 5 minutes. A slot keeps its last point.
_POINT_RINGS = ((21_600, 360), (600, 288), (30, 240), (1, 300))
_ACCEPTANCES = 200
_DECISIONS = 50
_CANDIDATES_PER_DECISION = 20


class History:
    def __init__(self, table: StoredTable, state: ModelState) -> None:
        self._table, self._state = table, state
        self._disclosed = Memo(disclosed_error)

    def note_figures(self, selector: Selector) -> None:
        """Add a point, if the figures are not those of the latest."""
        state, latest = self._state, self._state.latest_point
        if state.deleted:
            return
        error = self._disclosed(selector.upkeep.drift.error, state.service)
        totals = selector.totals
        figures = totals.wealth, totals.next_bid, totals.tested, totals.accepted, error
        if latest is not None and figures == latest[1:]:
            return
        # The one before goes to the coarsest ring in which it is the last of its slot.
        for seconds, slots in _POINT_RINGS:
            if latest is not None and (slot := int(latest[0] // seconds)) < state.clock // seconds:
                self._put(f"point/{seconds}/{slot % slots}", latest)
                break
        state.latest_point = (state.clock, *figures)
        self._put("point/latest", state.latest_point)

    def note_decision(self, decision: Decision, statuses: Counter[str]) -> None:
        """`statuses` counts the decision's candidates, and the model's totals include them."""
        if self._state.deleted:
            return
        now, answers = self._state.clock, decision.candidates
        if statuses["accepted"]:
            accepted = [each for each in answers if each.status == "accepted"]
            first = self._state.counts.candidates["accepted"] - len(accepted) + 1
            for number, each in enumerate(accepted, first):
                entry = Acceptance(now, number, each.name, each.bid, each.wealth)
                self._put(f"acceptance/{number % _ACCEPTANCES}", entry)
        if len(answers) > _CANDIDATES_PER_DECISION:
            # The rarest statuses go first, so that a block's few acceptances are never cut.
            answers = nsmallest(_CANDIDATES_PER_DECISION, answers, lambda a: statuses[a.status])
        digest = Digest(
            time=now,
            sequence=decision.sequence,
            cause=decision.cause,
            candidates=answers,
            left_out=dict(statuses - Counter(each.status for each in answers)),
            note=decision.note,
            refused=decision.refused,
        )
        self._put(f"decision/{decision.sequence % _DECISIONS}", digest)

    def _put(self, key: str, entry: PointValues | Acceptance | Digest) -> None:
        self._table.put(key, stored.dump(entry, key))


def read_history(model: ModelView, table: Mapping[str, bytes]) -> HistoryView:
    """The table may be older than the view, which gives the last point."""

    def ring(name: str, kind: Any) -> list[Any]:
        keys = sorted(key for key in table if key.startswith(f"{name}/"))
        return [stored.load(table[key], kind, "the model's history", key) for key in keys]

    decisions = sorted(ring("decision", Digest), key=lambda each: (each.time, each.sequence))
    if model.settings.get("disclosure") != "full":  # It may have been, when they were published.
        decisions = [
            replace(each, candidates=list(map(withheld, each.candidates))) for each in decisions
        ]
    return HistoryView(
        model,
        _points(ring("point", Point | PointValues), model),
        sorted(ring("acceptance", Acceptance), key=lambda each: (each.time, each.number)),
        decisions,
    )


def _points(kept: list[Point | PointValues], model: ModelView) -> list[Point]:
    """Release 1 stored each point with its fields' names, and in every ring."""
    distinct = dict.fromkeys(each if isinstance(each, Point) else Point(*each) for each in kept)
    points = sorted(distinct, key=lambda each: (each.time, each.tested))
    figures = model.wealth, model.next_bid, model.tested, model.accepted, model.prediction_error
    now = Point(model.updated, *figures)
    is_news = model.updated >= points[-1].time and now != points[-1] if points else model.updated
    return [*points, now] if is_news else points
