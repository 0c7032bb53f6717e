"""A model's past, kept in rings of one stored table.

An entry's key follows from the entry alone: from its time, its sequence number or its ordinal, each
modulo the length of its ring. So writing reads nothing, the table cannot outgrow the rings, and its
content does not depend on where the commits fell.
"""

from collections import Counter
from collections.abc import Mapping
from heapq import nsmallest
from typing import TypeVar

from msgspec.structs import replace

from stream_app.engine.selector import Selector
from stream_app.runtime.model.disclosure import disclosed_error, withheld
from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire import stored
from stream_app.wire.events_out import Decision
from stream_app.wire.history import Acceptance, Digest, HistoryView, Point
from stream_app.wire.state import ModelState
from stream_app.wire.views import ModelView

_T = TypeVar("_T")

# Seconds to a slot, and slots: 5 minutes, 2 hours, 2 days and 90 days. A slot keeps its last point.
_POINT_RINGS = ((1, 300), (30, 240), (600, 288), (21_600, 360))
_ACCEPTANCES = 200
_DECISIONS = 50
_CANDIDATES_PER_DECISION = 20


class History:
    def __init__(self, table: StoredTable, state: ModelState) -> None:
        self._table, self._state = table, state
        self._basis: object = None
        self._bid = 0.0

    def note_figures(self, selector: Selector) -> None:
        if self._state.deleted:
            return
        now = self._state.clock
        error = disclosed_error(selector.upkeep.drift.error, self._state.service)
        wealth, tested = selector.wealth, selector.tested
        # Most records hold only rows, and the bid is the one figure that takes work.
        if (basis := (wealth, tested, selector.settings)) != self._basis:
            self._basis, self._bid = basis, selector.next_bid
        point = Point(now, wealth, self._bid, tested, selector.accepted, error)
        for seconds, slots in _POINT_RINGS:
            self._put(f"point/{seconds}/{int(now // seconds) % slots}", point)

    def note_decision(self, decision: Decision, statuses: Counter[str]) -> None:
        """`statuses` counts the decision's candidates, and the model's totals include them."""
        if self._state.deleted:
            return
        self._basis = None  # A transfer or an adoption may change the bid, and nothing else.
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

    def _put(self, key: str, entry: Point | Acceptance | Digest) -> None:
        self._table.put(key, stored.dump(entry, key))


def read_history(model: ModelView, table: Mapping[str, bytes]) -> HistoryView:
    def ring(name: str, kind: type[_T]) -> list[_T]:
        keys = sorted(key for key in table if key.startswith(f"{name}/"))
        return [stored.load(table[key], kind, "the model's history", key) for key in keys]

    decisions = sorted(ring("decision", Digest), key=lambda each: (each.time, each.sequence))
    if model.settings.get("disclosure") != "full":  # It may have been, when they were published.
        decisions = [
            replace(each, candidates=list(map(withheld, each.candidates))) for each in decisions
        ]
    return HistoryView(
        model,
        sorted(dict.fromkeys(ring("point", Point)), key=lambda each: (each.time, each.tested)),
        sorted(ring("acceptance", Acceptance), key=lambda each: (each.time, each.number)),
        decisions,
    )
