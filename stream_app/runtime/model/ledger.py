"""What a model's decisions add to its ledger.

Each entry goes to one of two shelves, so that no flood of rejections can push out an acceptance.
"""

from collections import Counter
from collections.abc import Callable
from itertools import groupby
from typing import Any

import msgspec

from stream_app.runtime.model.ledger_shelf import Shelf
from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire import stored
from stream_app.wire.events_out import Answer, Decision
from stream_app.wire.journal import Order, Proposed
from stream_app.wire.ledger import LedgerExtent, Occasion, ShelfName, Slip
from stream_app.wire.state import ModelState

EXTENT = "extent"
_ROUTINE = frozenset({"rejected", "skipped", "pending", "refused"})
_LONGEST_TERMS = 1000


def shelf_of(status: str) -> ShelfName:
    return "routine" if status in _ROUTINE else "lasting"


class Ledger:
    def __init__(
        self, table: StoredTable, state: ModelState, expression_of: Callable[[str], str | None]
    ) -> None:
        """`expression_of` gives a selected feature's formula."""
        self._table, self._state, self._expression_of = table, state, expression_of
        self._is_changed = False

    def note(
        self, decision: Decision, request: Proposed | Order | None, statuses: Counter[str]
    ) -> None:
        """`statuses` counts the decision's candidates, and the model's totals include them."""
        state, answers = self._state, decision.candidates
        if state.deleted:
            return
        if state.ledger is None:
            earlier = sum(state.counts.candidates.values()) - len(answers)
            until = state.clock if earlier else None
            state.ledger = LedgerExtent(forgotten=earlier, forgotten_until=until)
        self._is_changed = True
        if not answers:
            self._add(decision, request, _as_answers(decision, request))
        elif _ROUTINE.issuperset(statuses):
            self._add(decision, request, [] if answers[0].code == "repeat" else answers)
        else:
            # Each lasting entry has an occasion of its own, which may hold its formula.
            for _, some in groupby(answers, lambda each: each.status in _ROUTINE or each.name):
                self._add(decision, request, list(some))

    def save(self) -> None:
        """Put the extent beside the entries, where a search reads both as of one moment."""
        if self._is_changed and (extent := self._state.ledger):
            extent.birth = self._state.outputs.birth
            self._table.put(EXTENT, stored.dump(extent, EXTENT))
        self._is_changed = False

    def _add(
        self, decision: Decision, request: Proposed | Order | None, answers: list[Answer]
    ) -> None:
        extent = self._state.ledger
        if not answers or extent is None:
            return
        asked, first = _asked(decision, request, answers), answers[0]
        if first.status == "accepted" and decision.cause != "candidate":
            asked["expression"] = self._expression_of(first.name)
        when = self._state.clock, decision.sequence
        occasion = Occasion(extent.count + 1, len(answers), *when, **asked)
        Shelf(self._table, shelf_of(first.status), extent).add(Slip(occasion, answers))
        extent.count += len(answers)


def _asked(
    decision: Decision, request: Proposed | Order | None, answers: list[Answer]
) -> dict[str, Any]:
    """Give the fields of an occasion that say who asked for what."""
    if request is None:
        return {"action": decision.cause, "event_id": decision.candidate_id}
    who = {"event_id": request.id, "by": request.by, "ref": request.ref}
    if decision.cause == "review":  # A replacement has retired the feature that had its name.
        return who | {"action": "retire"}
    if isinstance(request, Order):
        return who | {"action": request.action, "source": request.taker}
    declared = dict.fromkeys(request.categorical, "category")
    declared |= dict.fromkeys(request.vectors, "vector")
    if declared:
        declared = {each.name: declared[each.name] for each in answers if each.name in declared}
    sent = "table" if request.on else "backfill" if request.ids else "field"
    return who | {
        "action": "check" if request.check else "propose",
        "kind": "expression" if request.expression else sent,
        "source": request.source,
        "expression": request.expression,
        "replace": request.replace,
        "declared": declared or None,
        "on": request.on,
        "as_of": request.as_of is not None,
    }


def _as_answers(decision: Decision, request: Proposed | Order | None) -> list[Answer]:
    """Give an order that gave no verdict as an entry, if it may explain later ones."""
    name, reason = "", decision.note or ""
    if isinstance(request, Order) and request.action != "evaluate":
        name, reason = request.name or "", reason + _terms(request)
    elif decision.cause != "import":
        return []
    status = "refused" if decision.refused else "done"
    return [Answer(name, status, status, reason, 0.0, decision.wealth, 0)]


def _terms(order: Order) -> str:
    """Give what an order asked for, which its decision does not repeat."""
    moved = {key: getattr(order, key) for key in ("giver", "taker", "amount", "share")}
    terms = order.settings or {key: value for key, value in moved.items() if value is not None}
    text = msgspec.json.format(msgspec.json.encode(terms), indent=0).decode()
    cut = "…" * (len(text) > _LONGEST_TERMS)
    return f" The order gave {text[:_LONGEST_TERMS]}{cut}." if terms else ""
