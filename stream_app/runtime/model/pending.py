"""A candidate event's way to its verdict: repeats, parts, top-ups, the wait and expiry.

Each candidate is tested at most once. An event is first put among the pending ones, and leaves
them when all its candidates are tested or have expired, often within the same step.
"""

from dataclasses import dataclass, field
from typing import Any

import msgspec
from crc32c import crc32c

from stream_app.engine.data.rows import Rows
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.selector import Selector
from stream_app.runtime.model.announcer import Announcer
from stream_app.runtime.model.holdout import Holdout
from stream_app.runtime.model.proposal import BackfillProposal, CarriedProposal, Shortfall
from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire import limits, stored
from stream_app.wire.events_out import Answer
from stream_app.wire.journal import Proposed
from stream_app.wire.state import ModelState, PendingEntry, Remembered

_Proposal = CarriedProposal | BackfillProposal


@dataclass
class PendingCandidates:
    _selector: Selector
    _state: ModelState
    _table: StoredTable
    _announcer: Announcer
    _holdout: Holdout
    _pieces: dict[str, Proposed] = field(default_factory=dict)
    _unsaved: set[str] = field(default_factory=set)
    _proposals: dict[str, _Proposal] = field(default_factory=dict)

    def receive(self, event: Proposed) -> None:
        digest = _digest(event)
        known = self._announcer.recall("candidate", event.id)
        if known is not None and digest in known.digests:
            self._answer_repeat(event, known)
            return
        entry = next((each for each in self._state.pending if each.id == event.id), None)
        if (known is not None or entry is not None) and not self._continues(entry, event):
            reason = f"The id {quoted(event.id)} belongs to another candidate; send a new one."
            self._skip(event, "id_in_use", reason, remember=False)
            return
        size = _size(event)
        stored_size = sum(each.size for each in self._state.pending)
        if (entry is not None or event.parts > 1) and stored_size + size > limits.PENDING_BYTES:
            self._skip(event, "too_many_pending", _FULL, remember=False)
            return
        self._announcer.remember("candidate", event.id, digest)
        entry = self._add(entry, event, f"{event.id}/{digest}", size)
        if not entry.parts_missing and not self._merge_into_earlier(entry):
            self._review(entry, announce=True)

    def rows_arrived(self, rows: Rows) -> None:
        settings = self._selector.settings
        for entry in list(self._state.pending):
            if not entry.parts_missing and self._proposal(entry).concerns(rows, settings):
                entry.last_row = self._state.clock
                self._review(entry)

    def review_all(self) -> None:
        """Look again at every pending event, after the settings or the pause have changed."""
        for entry in list(self._state.pending):
            if not entry.parts_missing:
                self._review(entry)

    def review_due(self) -> None:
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

    def save(self) -> None:
        for key in self._unsaved:
            self._table.put(key, stored.dump(self._pieces[key], key))
        self._unsaved.clear()

    def check(self) -> None:
        """Raise Damaged unless every piece is stored whole. None stays in memory."""
        for entry in self._state.pending:
            self._events(entry)
            self._pieces.clear()

    @property
    def nbytes(self) -> int:
        """About how much memory the events hold, once rows have made it look at them."""
        names = sum(len(each.names) + 10 for each in self._state.pending)
        ids = sum(len(each.ids or ()) for each in self._pieces.values())
        return sum(each.size for each in self._state.pending) + _TEXT_BYTES * (names + ids)

    @property
    def due(self) -> float | None:
        return min(map(self._due, self._state.pending), default=None)

    def _due(self, entry: PendingEntry) -> float:
        service = self._state.service
        expiry = entry.since + service.pending_seconds
        return min(expiry, entry.last_row + service.backfill_seconds) if entry.settling else expiry

    def _review(self, entry: PendingEntry, *, announce: bool = False) -> None:
        """Test what is ready, expire what is overdue, and with `announce` say what waits."""
        state, selector = self._state, self._selector
        proposal = self._proposal(entry)
        try:
            if self._events(entry)[0].vectors:
                selector.settings.require_own_model("A vector")
        except InputError as error:
            self._skip(entry, "old_algorithm", str(error))
            self._remove(entry)
            return
        if state.paused:
            short = dict.fromkeys(entry.names, Shortfall(0, "The model is paused."))
        else:
            needed = min(state.service.min_rows, selector.window.capacity)
            short = proposal.shortfalls(entry.names, selector, needed)
        entry.settling = any(each.enough for each in short.values())
        if entry.settling and self._due(entry) <= state.clock:
            short = {}
        ready = [name for name in entry.names if name not in short]
        answers = self._test(proposal, ready) if ready else []
        # A backfill may have been added to since it was proposed, in view of later rows.
        selector.upkeep.enrol(entry.since if isinstance(proposal, CarriedProposal) else state.clock)
        if short and entry.since + state.service.pending_seconds <= state.clock:
            answers += self._untested(short, "expired", "It expired. ")
            short = {}
        elif short and announce and self._is_overfull():
            answers += self._untested(short, "too_many_pending", f"{_FULL} ")
            short = {}
        elif short and announce:
            answers += self._untested(short, _WAITING)
        if answers:
            self._announcer.decide("candidate", entry.id, answers)
        entry.names = list(short)
        if not short:
            self._remove(entry)

    def _test(self, proposal: _Proposal, names: list[str]) -> list[Answer]:
        try:
            return proposal.test(names, self._selector, self._state.service)
        except InputError as error:
            refused = dict.fromkeys(names, Shortfall(0, str(error)))
            return self._untested(refused, error.code)

    def _add(
        self, entry: PendingEntry | None, event: Proposed, key: str, size: int
    ) -> PendingEntry:
        now = self._state.clock
        if entry is None:
            entry = PendingEntry(event.id, event.names, [], 0, list(range(event.parts)), now, now)
            self._state.pending.append(entry)
        entry.parts_missing = [part for part in entry.parts_missing if part != event.part]
        self._pieces[key] = event
        self._unsaved.add(key)
        self._extend(entry, [key], size)
        return entry

    def _extend(self, entry: PendingEntry, pieces: list[str], size: int) -> None:
        entry.pieces += pieces
        entry.size += size
        entry.last_row = self._state.clock
        self._proposals.pop(entry.id, None)

    def _merge_into_earlier(self, entry: PendingEntry) -> bool:
        """Let a backfill top up a pending one of the same names, so that they are one test."""
        event = self._events(entry)[0]
        others = (e for e in self._state.pending if e is not entry and not e.parts_missing)
        earlier = next((each for each in others if self._continues(each, event)), None)
        if earlier is None or self._is_overfull():
            return False
        self._extend(earlier, entry.pieces, entry.size)
        entry.pieces = []
        self._remove(entry)
        reason = f"Its values were added to {quoted(earlier.id)}, which gets the verdict."
        self._skip(entry, "merged", reason, merged_into=earlier.id)
        self._review(earlier, announce=True)
        return True

    def _continues(self, entry: PendingEntry | None, event: Proposed) -> bool:
        if entry is None or event.ids is None or entry.names != event.names:
            return False
        first = self._events(entry)[0]
        alike = first.source == event.source and first.vectors == event.vectors
        return first.ids is not None and alike

    def _remove(self, entry: PendingEntry) -> None:
        self._state.pending.remove(entry)
        self._proposals.pop(entry.id, None)
        for key in entry.pieces:
            self._pieces.pop(key, None)
            if key in self._unsaved:
                self._unsaved.remove(key)
            else:
                self._table.delete(key)

    def _proposal(self, entry: PendingEntry) -> _Proposal:
        if entry.id not in self._proposals:
            first, *_ = events = self._events(entry)
            made = BackfillProposal(events, self._holdout) if first.ids else CarriedProposal(first)
            self._proposals[entry.id] = made
        return self._proposals[entry.id]

    def _events(self, entry: PendingEntry) -> list[Proposed]:
        unread = [key for key in dict.fromkeys(entry.pieces) if key not in self._pieces]
        found = self._table.get(unread)
        for key in unread:
            what = f"the entry {quoted(key)} of the table `{self._table.name}`"
            self._pieces[key] = stored.load(found.pop(key, b""), Proposed, what, key)
        return [self._pieces[key] for key in entry.pieces]

    def _is_overfull(self) -> bool:
        pending = self._state.pending
        size = sum(each.size for each in pending)
        return len(pending) > limits.PENDING_EVENTS or size > limits.PENDING_BYTES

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
        self._announcer.decide("candidate", event.id, self._untested(short, code), **more)

    def _untested(self, short: dict[str, Shortfall], code: str, lead: str = "") -> list[Answer]:
        wealth, status = self._selector.wealth, "pending" if code == _WAITING else "skipped"
        return [
            Answer(name, status, code, lead + why.reason, 0.0, wealth, why.rows)
            for name, why in short.items()
        ]


# A name or an id as an object, with its place in an index.
_TEXT_BYTES = 140
_WAITING = "waiting_for_rows"
_FULL = (
    f"The model already holds its limit of {limits.PENDING_EVENTS:,} pending events or "
    f"{limits.PENDING_BYTES // limits.MIB} MiB of their values; propose it again, with a new id."
)


def _digest(event: Proposed) -> int:
    """Sum up an event's content, to tell a repeat from another use of its id."""
    values = event.values
    rest = msgspec.structs.replace(event, offset=0, values=None)
    digest = crc32c(msgspec.msgpack.encode((rest, values and values.text)))
    return digest if values is None else crc32c(values.numbers, digest)


def _size(event: Proposed) -> int:
    text = sum(map(len, event.names)) + sum(map(len, event.ids or ()))
    if event.values is None:
        return text
    return text + len(event.values.numbers) + len(msgspec.msgpack.encode(event.values.text))
