"""A candidate event's way to its verdict: repeats, parts, top-ups, the wait and expiry.

Each candidate is tested at most once. An event is first put among the pending ones, and leaves
them when all its candidates are tested or have expired, often within the same step.

Rows lead to a new look at an event only if they may have changed its standing. They have not while
each of its candidates needs a scarce field, nor before `quiet_until`. Whatever else could change it
ends both: an order, a change of the features, or values that a backfill stores.
"""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from stream_app.engine.config import MAX_TERMS
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.selector import Selector
from stream_app.runtime.model.announcer import Announcer
from stream_app.runtime.model.arrival import Arrived
from stream_app.runtime.model.backfill import BackfillProposal, Places
from stream_app.runtime.model.pieces import OBJECT_BYTES, PendingPieces, digest_of, size_of
from stream_app.runtime.model.proposal import CarriedProposal, Shortfall, in_fit
from stream_app.runtime.model.runs import Coming
from stream_app.runtime.model.table import TableProposal
from stream_app.runtime.model.watchlist import AwaitedIds, ScarceFields
from stream_app.wire import limits
from stream_app.wire.events_out import Answer
from stream_app.wire.journal import Proposed
from stream_app.wire.state import ModelState, PendingEntry, Remembered

_Proposal = CarriedProposal | BackfillProposal
_WAITING = "waiting_for_rows"
_ENTRY_BYTES = 1500
_ALIKE = ("source", "vectors", "check", "replace", "on")
"""What two backfills must share to be one test."""


class PendingCandidates:
    def __init__(
        self,
        selector: Selector,
        state: ModelState,
        pieces: PendingPieces,
        announcer: Announcer,
        places: Places,
    ) -> None:
        self._selector, self._state, self._pieces = selector, state, pieces
        self._announcer, self._places, self._budget = announcer, places, places.budget
        self._proposals: dict[str, _Proposal] = {}
        self._awaited = AwaitedIds()
        self._barred: set[str] = set()
        self._scarce = self._scarce_fields()
        self._standing = self._model_standing()
        self._next_due: float | None = None

    def receive(self, event: Proposed) -> None:
        digest = digest_of(event)
        known = self._announcer.recall("candidate", event.id)
        if known is not None and digest in known.digests:
            self._answer_repeat(event, known)
            return
        entry = next((each for each in self._state.pending if each.id == event.id), None)
        if (known is not None or entry is not None) and not self._continues(entry, event):
            reason = f"The id {quoted(event.id)} belongs to another candidate; send a new one."
            self._skip(event, "id_in_use", reason, remember=False)
            return
        size = size_of(event, in_memory=self._selector.settings.switches.bounds_cells)
        stored_size = sum(each.size for each in self._state.pending)
        if (entry is not None or event.parts > 1) and stored_size + size > self._most_bytes:
            self._skip(event, "too_many_pending", self._full, remember=False)
            return
        self._announcer.remember("candidate", event.id, digest)
        entry = self._add(entry, event, f"{event.id}/{digest}", size)
        if not entry.parts_missing and not self._merge_into_earlier(entry):
            self._review(entry, announce=True)

    def look_ahead(self, coming: Coming) -> None:
        """Let no row pass at which `rows_arrived` may look at an event."""
        state = self._state
        if state.paused or not state.pending:
            return
        ids = self._awaited_among(coming.ids)
        for entry in self._concerned(bool(ids)):
            proposal = self._proposal(entry)
            quiet = max(entry.quiet_until - state.counts.observations - 1, 0)
            if isinstance(proposal, BackfillProposal):
                proposal.look_ahead(coming, ids, quiet, entry.last_id)
            elif quiet < coming.count and not self._bar(entry, proposal):
                proposal.look_ahead(coming, quiet, self._selector.settings)
        if self._barred:
            self._scarce.look_ahead(coming)

    def rows_arrived(self, arrived: Arrived, passing: bool) -> None:
        """`passing` says that `look_ahead` let these rows pass."""
        self.follow_model()
        state, settings = self._state, self._selector.settings
        if not state.pending:
            return
        if self._barred and (
            risen := self._named(self._scarce.risen(arrived.fields, arrived.rows))
        ):
            self._barred = {each for each in self._barred if not self._reads(each, risen)}
        ids, expiring = self._awaited_among(arrived.ids), self._is_any_due()
        entries = self._concerned(bool(ids) or expiring)
        names = self._named(arrived.fields) if entries else set()
        for entry in entries:
            proposal = self._proposal(entry)
            if isinstance(proposal, BackfillProposal):
                if not proposal.concerns(ids):
                    continue
                # Its values stay with rows that wait, so their labels do not prolong its wait.
                kept = settings.switches.keeps_backfills and entry.settling
                if not kept or proposal.concerns(ids - arrived.waited):
                    entry.last_row, self._next_due = state.clock, None
                changed = entry.last_id in ids or not self._is_quiet(entry)
            else:
                changed = not self._is_quiet(entry) and not self._bar(entry, proposal)
                if not ((changed or expiring) and proposal.concerns(names, settings)):
                    continue
            if (changed and not (state.paused or passing)) or self._due(entry) <= state.clock:
                self._review(entry)

    def follow_model(self) -> None:
        """Notice a change of the features, after which any event's standing may be another."""
        if self._model_standing() != self._standing:
            self._wake_all()

    def review_all(self) -> None:
        """Look again at every pending event, after the settings or the pause have changed."""
        self._wake_all()
        for entry in list(self._state.pending):
            if not entry.parts_missing:
                self._review(entry)

    def review_due(self) -> None:
        if not self._is_any_due():
            return
        for entry in [each for each in self._state.pending if self._due(each) <= self._state.clock]:
            if entry.parts_missing:
                reason = f"It expired with {len(entry.parts_missing)} of its parts missing."
                self._skip(entry, "expired", reason)
                self._remove(entry)
            else:
                self._review(entry)

    def drop_all(self, reason: str) -> None:
        for entry in list(self._state.pending):
            self._skip(entry, "dropped", reason)
            self._remove(entry)

    @property
    def nbytes(self) -> int:
        """About how much memory the events hold."""
        pending = self._state.pending
        size = sum(each.size for each in pending) + _ENTRY_BYTES * len(pending)
        if self._selector.settings.switches.bounds_cells:
            return size
        return size + OBJECT_BYTES * (sum(len(e.names) for e in pending) + self._pieces.count_ids())

    @property
    def due(self) -> float | None:
        if self._next_due is None:
            self._next_due = min(map(self._due, self._state.pending), default=None)
        return self._next_due

    @property
    def _needed(self) -> int:
        return min(self._state.service.min_rows, self._selector.window.capacity)

    @property
    def _most_bytes(self) -> int:
        """A model that may store more may also be sent more."""
        cells = max(self._state.service.max_cells, limits.DEFAULT_CELLS)
        return limits.PENDING_BYTES * cells // limits.DEFAULT_CELLS

    @property
    def _full(self) -> str:
        size = self._most_bytes // limits.MIB
        return (
            f"The model already holds its limit of {limits.PENDING_EVENTS:,} pending events or "
            f"{size} MiB of their values; propose it again, with a new id."
        )

    def _model_standing(self) -> object:
        selector = self._selector
        return selector.features, selector.held, selector.passed, selector.window.capacity

    def _scarce_fields(self) -> ScarceFields:
        selector = self._selector
        return ScarceFields(selector.window, self._needed, selector.settings.switches.own_model)

    def _wake_all(self) -> None:
        self._standing = self._model_standing()
        self._barred, self._next_due = set(), None
        for entry in self._state.pending:
            entry.quiet_until = 0

    def _named(self, fields: set[str]) -> set[str]:
        """Add the vectors that these fields begin."""
        if not self._selector.settings.switches.own_model:
            return fields
        return fields | {field.removesuffix(".0") for field in fields}

    def _reads(self, event_id: str, names: set[str]) -> bool:
        proposal = self._proposals[event_id]
        return isinstance(proposal, CarriedProposal) and proposal.reads(names)

    def _awaited_among(self, ids: Iterable[str | None]) -> set[str]:
        pending = self._state.pending
        for entry in pending if len(self._barred) + len(self._awaited) < len(pending) else ():
            if not entry.parts_missing and entry.id not in self._awaited:
                proposal = self._proposal(entry)
                if isinstance(proposal, BackfillProposal):
                    self._awaited.add(entry.id, proposal.ids)
        return self._awaited.among(ids)

    def _concerned(self, all_may_be: bool) -> list[PendingEntry]:
        """Give the events that rows may concern. As a rule they concern none."""
        pending = self._state.pending
        if all_may_be or len(self._barred) + len(self._awaited) < len(pending):
            return [each for each in pending if not each.parts_missing]
        return []

    def _is_quiet(self, entry: PendingEntry) -> bool:
        return self._state.counts.observations < entry.quiet_until

    def _bar(self, entry: PendingEntry, proposal: CarriedProposal) -> bool:
        """Let rows pass the event by if it needs scarce fields, and tell whether it does."""
        if not self._barred:  # Then it has not been told of the latest rows.
            self._scarce = self._scarce_fields()
        if entry.id not in self._barred and proposal.is_barred(
            entry.names, self._selector, self._scarce.is_scarce
        ):
            self._barred.add(entry.id)
        return entry.id in self._barred

    def _is_any_due(self) -> bool:
        return (due := self.due) is not None and due <= self._state.clock

    def _due(self, entry: PendingEntry) -> float:
        service = self._state.service
        expiry = entry.since + service.pending_seconds
        return min(expiry, entry.last_row + service.backfill_seconds) if entry.settling else expiry

    def _review(self, entry: PendingEntry, *, announce: bool = False) -> None:
        """Test what is ready, expire what is overdue, and with `announce` say what waits."""
        state, selector = self._state, self._selector
        proposal, self._next_due = self._proposal(entry), None
        expired = entry.since + state.service.pending_seconds <= state.clock
        event = self._pieces.events(entry)[0]
        try:
            needs = {"A table": event.on, "A vector": event.vectors, "Replacing": event.replace}
            for what in filter(needs.get, needs):
                selector.settings.require_own_model(what)
        except InputError as error:
            self._skip(entry, "old_algorithm", str(error))
            self._remove(entry)
            return
        if state.paused:
            short = dict.fromkeys(entry.names, Shortfall(0, "The model is paused."))
        else:
            short = proposal.shortfalls(
                entry.names, selector, self._needed, explain=announce or expired, suggest=announce
            )
        entry.quiet_until = state.counts.observations + min(
            (each.quiet for each in short.values()), default=0
        )
        entry.last_id = next((each.last_id for each in short.values()), None)
        entry.settling = any(each.enough for each in short.values())
        if entry.settling and self._due(entry) <= state.clock:
            short = {}
        ready = [name for name in entry.names if name not in short]
        answers = self._test(proposal, ready) if ready else []
        # A backfill may have been added to since it was proposed, in view of later rows.
        selector.upkeep.enrol(state.clock if event.ids else entry.since)
        if short and expired:
            answers += self._untested(short, "expired", "It expired. ")
            short = {}
        elif short and announce and self._is_overfull():
            answers += self._untested(short, "too_many_pending", f"{self._full} ")
            short = {}
        elif short and announce:
            answers += self._untested(short, _WAITING)
        if event.replace:  # What it retired is told before its acceptance.
            self._announcer.tell_changes(selector, event)
        if answers:
            self._announcer.decide("candidate", entry.id, answers, request=event)
        if not short:
            self._remove(entry)
            return
        if ready:
            self._pieces.narrow(entry, list(short))
        if isinstance(proposal, CarriedProposal):
            self._bar(entry, proposal)

    def _test(self, proposal: _Proposal, names: list[str]) -> list[Answer]:
        selector = self._selector
        kept = not {*in_fit(selector), *selector.held, *selector.passed}.isdisjoint(names)
        try:
            answers = proposal.test(names, selector, self._state.service)
        except InputError as error:
            answers = self._untested(dict.fromkeys(names, Shortfall(0, str(error))), error.code)
        if kept and isinstance(proposal, BackfillProposal | TableProposal):
            self._wake_all()
        self.follow_model()
        full = [at for at, each in enumerate(answers) if each.code == "model_full"]
        for at in full if full and self._budget.most_terms(selector) < MAX_TERMS else ():
            reason = f"{answers[at].reason} {self._budget.no_more_terms()}"
            answers[at] = replace(answers[at], reason=reason)
        return answers

    def _add(
        self, entry: PendingEntry | None, event: Proposed, key: str, size: int
    ) -> PendingEntry:
        now = self._state.clock
        if entry is None:
            entry = PendingEntry(event.id, event.names, [], 0, list(range(event.parts)), now, now)
            self._state.pending.append(entry)
        entry.parts_missing = [part for part in entry.parts_missing if part != event.part]
        self._pieces.add(key, event)
        self._extend(entry, [key], size)
        return entry

    def _extend(self, entry: PendingEntry, pieces: list[str], size: int) -> None:
        entry.pieces += pieces
        entry.size += size
        entry.last_row = self._state.clock
        self._forget(entry)

    def _forget(self, entry: PendingEntry) -> None:
        self._proposals.pop(entry.id, None)
        self._barred.discard(entry.id)
        self._awaited.discard(entry.id)
        self._next_due = None

    def _merge_into_earlier(self, entry: PendingEntry) -> bool:
        """Let a backfill top up a pending one of the same names, so that they are one test."""
        event = self._pieces.events(entry)[0]
        others = (e for e in self._state.pending if e is not entry and not e.parts_missing)
        earlier = next((each for each in others if self._continues(each, event)), None)
        if earlier is None or event.on is not None or self._is_overfull():
            return False
        self._extend(earlier, entry.pieces, entry.size)
        entry.pieces = []
        self._remove(entry)
        reason = f"Its values were added to {quoted(earlier.id)}, which gets the verdict."
        self._skip(event, "merged", reason, merged_into=earlier.id)
        self._review(earlier, announce=True)
        return True

    def _continues(self, entry: PendingEntry | None, event: Proposed) -> bool:
        if entry is None or event.ids is None or entry.names != event.names:
            return False
        first = self._pieces.events(entry)[0]
        alike = all(getattr(first, key) == getattr(event, key) for key in _ALIKE)
        return first.ids is not None and alike and (first.as_of is None) == (event.as_of is None)

    def _remove(self, entry: PendingEntry) -> None:
        self._state.pending.remove(entry)
        self._forget(entry)
        # A repeat whose id was forgotten has the key of the piece that an earlier event took over.
        shared = {key for each in self._state.pending for key in each.pieces[1:]}
        for key in entry.pieces:
            if key not in shared:
                self._pieces.remove(key)

    def _proposal(self, entry: PendingEntry) -> _Proposal:
        if entry.id not in self._proposals:
            first, *_ = events = self._pieces.events(entry)
            self._proposals[entry.id] = (
                TableProposal(events, self._budget)
                if first.on
                else BackfillProposal(events, self._places)
                if first.ids
                else CarriedProposal(first, self._budget)
            )
        return self._proposals[entry.id]

    def _is_overfull(self) -> bool:
        pending = self._state.pending
        size = sum(each.size for each in pending)
        return len(pending) > limits.PENDING_EVENTS or size > self._most_bytes

    def _answer_repeat(self, event: Proposed, known: Remembered) -> None:
        if event.part < event.parts - 1:
            return
        self._state.counts.repeats += 1
        if not self._announcer.resend(known):
            reason = f"This event was answered in decision {known.sequence}, which stands."
            self._skip(event, "repeat", reason, remember=False)
        elif known.merged_into and (
            other := self._announcer.recall("candidate", known.merged_into)
        ):
            self._announcer.resend(other)

    def _skip(self, event: Proposed | PendingEntry, code: str, reason: str, **more: Any) -> None:
        short = dict.fromkeys(event.names, Shortfall(0, reason))
        request = event if isinstance(event, Proposed) else self._pieces.events(event)[0]
        answers = self._untested(short, code)
        self._announcer.decide("candidate", event.id, answers, request=request, **more)

    def _untested(self, short: dict[str, Shortfall], code: str, lead: str = "") -> list[Answer]:
        wealth, status = self._selector.wealth, "pending" if code == _WAITING else "skipped"
        return [
            Answer(name, status, code, lead + why.reason, 0.0, wealth, why.rows)
            for name, why in short.items()
        ]
