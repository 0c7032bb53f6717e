"""One model in the service: a deterministic function of its journal records.

It reads no clock and no setting of the worker. Time is the running maximum of its records' append
times. Its changes stay in memory until `take_writes` hands them to a commit.
"""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, assert_never

import msgspec
import numpy as np

from stream_app.engine.columns import Integers
from stream_app.engine.data.checks import check_window
from stream_app.engine.data.rows import Rows
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.past.homes import Host, WindowHome
from stream_app.engine.selector import Selector
from stream_app.runtime.model import orders
from stream_app.runtime.model.announcer import Announcer, Outbox
from stream_app.runtime.model.arrival import Arrivals
from stream_app.runtime.model.backfill import Places
from stream_app.runtime.model.budget import CellBudget
from stream_app.runtime.model.disclosure import to_answers
from stream_app.runtime.model.history import History
from stream_app.runtime.model.holdout import Holdout
from stream_app.runtime.model.late_labels import LateLabels
from stream_app.runtime.model.ledger import Ledger
from stream_app.runtime.model.past import FactPages
from stream_app.runtime.model.pending import PendingCandidates
from stream_app.runtime.model.pieces import PendingPieces
from stream_app.runtime.model.refusals import Reporter, only, refused
from stream_app.runtime.model.runs import RunStep, steps
from stream_app.runtime.model.view import Viewer
from stream_app.runtime.ports import Store, TableWrite
from stream_app.runtime.storage import tables
from stream_app.runtime.storage.row_chunks import RowChunks
from stream_app.runtime.storage.tables import AgeingTable, StoredTable
from stream_app.wire import stored
from stream_app.wire.journal import (
    Imported,
    Observed,
    Order,
    Origin,
    Proposed,
    Record,
    content_of,
    sources_of,
    take_unseen,
)
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.packing import unpack_rows
from stream_app.wire.state import Export, ModelState, Outputs, Remembered
from stream_app.wire.stored import FormatError
from stream_app.wire.views import ModelView

# Among single rows, a model makes its own tests this often, and after each decision.
_ROWS_A_REVIEW = 256
# A model's objects, and those for each of its features, by the resident memory of thousands.
_EMPTY_BYTES, _FEATURE_BYTES = 50_000, 3_400


class ServedModel:
    def __init__(self, name: str, store: Store, partition: int, outbox: Outbox) -> None:
        """Call `load` or `start` next."""
        self.name = name
        self._store, self._partition, self._outbox = store, partition, outbox
        self._viewer = Viewer(name, partition)
        self._states = StoredTable(store, partition, tables.STATES)
        self._tables = {
            kind: StoredTable(store, partition, tables.model_table(kind, name))
            for kind in tables.CONTENT_TABLES
        }

    def stored_state(self) -> ModelState:
        value = self._states.get([self.name]).get(self.name, b"")
        return stored.load(value, ModelState, "the model's stored state", self.name)

    def load(self) -> None:
        """Raise Damaged if anything stored is missing, extra or not as it was written."""
        state, place = self.stored_state(), (self._store, self._partition)
        with tables.read_ahead(*place, self._tables, tables.LOADED_TABLES) as sizes:
            self._open(state, sizes.__getitem__)

    def start(self, settings: ModelSettings, birth: str, earlier: ModelState | None) -> None:
        """Begin with no rows and no features, in place of whatever had this name."""
        selector = Selector.from_settings(settings.selector).snapshot()
        state = ModelState(Outputs(birth), settings.service, selector)
        if earlier is not None and earlier.deleted:
            # It remembers only the order to delete, whose repeat must not delete this model too.
            state.remembered = earlier.remembered
        for kind, table in self._tables.items():
            if kind != tables.REMEMBERED or not state.remembered.count:
                table.clear()
        self._install(_succeeding(state, earlier))

    def apply(
        self, record: Record, time: float, birth: str, read_export: Callable[[Imported], Export]
    ) -> None:
        """Apply a record. `birth` names a new life of the model, should the record begin one."""
        if time > self.state.clock:
            self.state.clock = time
            if record.entries and self.selector.settings.switches.ignores_runs:
                self._catch_up()
        origin = record.origin
        for index, entry in enumerate(record.entries):
            life = f"{birth}.{index}"
            if isinstance(entry, Imported):
                self._import(entry, read_export, life)
            elif origin is not None and isinstance(entry, Observed | Proposed | Order):
                self._receive(entry, origin, record, life)
            if not (isinstance(entry, Observed) and self.selector.settings.switches.ignores_runs):
                self._keep_time()
        if not record.entries:
            self._keep_time()
        self._history.note_figures(self.selector)

    @property
    def due(self) -> float | None:
        """When the model next needs a record, if only a tick."""
        times = (self._candidates.due, self._labels.due, self._announcer.due)
        return min((time for time in times if time is not None), default=None)

    @property
    def nbytes(self) -> int:
        """About how much memory it holds between commits."""
        rows = self.selector.nbytes + self._chunks.nbytes + self._holdout.nbytes
        own = _EMPTY_BYTES + _FEATURE_BYTES * len(self.selector.upkeep.standings)
        return own + rows + self.selector.past.nbytes + self._candidates.nbytes

    @property
    def outline(self) -> object:
        """What readers of the stored tables must not wait for. Most rows leave it as it is."""
        upkeep, fields = self.selector.upkeep, frozenset(self.selector.window.fields)
        return self.state.outputs.birth, fields, [*upkeep.standings.values()], upkeep.drift

    def view(self) -> ModelView | None:
        if self.state.deleted:
            return None
        return self._viewer.view(self.state, self.selector, self._holdout, self._pieces)

    def take_writes(self) -> list[TableWrite]:
        state, window = self.state, self.selector.window
        state.selector = self.selector.snapshot()
        state.window_first, state.window_end = window.first, window.end
        state.categorical = sorted(window.categorical)
        state.chunks = self._chunks.save(window)
        self._holdout.save()
        self._ledger.save()
        self._facts.save(self.selector.past)
        kept = msgspec.structs.replace(state, pending=self._pieces.save(state.pending))
        self._states.put(self.name, stored.dump(kept, self.name))
        return [w for table in (self._states, *self._tables.values()) for w in table.take_writes()]

    def _open(self, state: ModelState, size: Callable[[str], int]) -> None:
        """Install a state whose tables were stored. `size` counts a table's entries."""
        tables.check_sizes(self.name, state, size)
        self._install(state)

    def _install(self, state: ModelState) -> None:
        self.state = state
        self._chunks = RowChunks(self._tables[tables.ROWS])
        capacity = state.kept_rows or state.selector.settings.window
        window = self._chunks.load(capacity, state.window_first, state.window_end, state.chunks)
        window.categorical = frozenset(state.categorical)
        self._holdout = Holdout(self._tables[tables.HELD_OUT], state)
        self._labels = LateLabels(self._tables[tables.WAITING], state)
        self._history = History(self._tables[tables.HISTORY], state)
        remembered = AgeingTable(self._tables[tables.REMEMBERED], state.remembered, Remembered)
        self._ledger = Ledger(self._tables[tables.LEDGER], state, self._expression_of)
        records = remembered, self._history, self._ledger, self._outbox
        self._announcer = Announcer(self.name, state, *records, lambda: self.selector.wealth)
        self._budget = CellBudget(state, self._holdout)
        self._arrivals = Arrivals(state, self._labels, self._holdout, self._budget, self._outbox)
        self._pieces = PendingPieces(self._tables[tables.PENDING])
        for entry in state.pending:
            self._pieces.open(entry)
        self._facts = FactPages(self._tables[tables.FACTS], state.selector.past)
        self._use(Selector.restore(state.selector, window, self._facts.load))

    def _expression_of(self, name: str) -> str | None:
        return next((each.expression for each in self.selector.features if each.name == name), None)

    def _use(self, selector: Selector) -> None:
        """Go on with this selector."""
        self.selector = selector
        selector.limit_coefficients(partial(self._budget.most_terms, selector))
        host = Host(
            lambda: [WindowHome(self._holdout.window), self._labels],
            partial(self._budget.reserve, selector),
        )
        selector.serve(lambda: [self._holdout.window], host, self._labels)
        self._holdout.window.lost = selector.window.lost
        places = Places(self._holdout, self._labels, self._budget)
        self._candidates = PendingCandidates(
            selector, self.state, self._pieces, self._announcer, places
        )

    def _receive(
        self, entry: Observed | Proposed | Order, origin: Origin, record: Record, life: str
    ) -> None:
        """Apply an entry, less the events that an earlier record held."""
        origins, offsets = sources_of(entry, origin)
        if not len(unseen := take_unseen(origins, offsets, self.state.seen)):
            return
        if isinstance(entry, Order) and self._is_repeat(entry):
            return
        anew = record.settings if self.state.deleted else None
        if isinstance(entry, Observed):
            reporter = Reporter(
                self.name, origins, anew.selector if anew else self.selector.settings
            )
            rows, offsets = self._admit(entry, offsets, unseen, reporter)
            if anew is not None and not len(rows):
                return
        if anew is not None:
            count = self.state.counts.refused
            self.start(anew, life, self.state)
            self.state.counts.refused = count
        self._holdout.take_seed(record.seed)
        if isinstance(entry, Observed):
            self._observe(rows, offsets, reporter, entry.gathered)
        elif isinstance(entry, Proposed):
            self._candidates.receive(entry)
        else:
            self._obey(entry, life)

    def _admit(
        self, entry: Observed, offsets: Integers, unseen: Integers, reporter: Reporter
    ) -> tuple[Rows, Integers]:
        """Give the rows that are neither repeats nor refused, with their offsets."""
        rows = unpack_rows(entry.rows)
        if len(unseen) < len(rows):
            rows, offsets = rows.take(unseen), offsets[unseen]
        marked = refused(rows, offsets, reporter.settings)
        if marked.any():
            self._outbox.extend(reporter.on_arrival(rows, offsets, marked, entry.originals))
            self.state.counts.refused += int(marked.sum())
            return only(rows, np.flatnonzero(~marked)), offsets[~marked]
        return rows, offsets

    def _observe(self, rows: Rows, offsets: Integers, reporter: Reporter, gathered: bool) -> None:
        selector, state = self.selector, self.state
        rows = self._arrivals.read(rows, selector)
        ignores_runs = selector.settings.switches.ignores_runs
        if not (ignores_runs or (gathered and state.pending)):
            self._take(RunStep(rows, offsets, False), reporter)
            return
        for step in steps(rows, offsets, self._count_passing if ignores_runs else lambda _: 0):
            decisions = state.outputs.decisions
            self._take(step, reporter)
            if not step.passing:
                is_round = not state.counts.observations % _ROWS_A_REVIEW
                decided = state.outputs.decisions > decisions
                self._keep_time(reviews=is_round or decided or len(step.rows) > 1)

    def _count_passing(self, rows: Rows) -> int:
        coming = self._arrivals.look_ahead(rows, self.selector)
        if self.selector.settings.proposes_itself:
            coming.allow(~self.state.counts.observations % _ROWS_A_REVIEW)
        self._candidates.look_ahead(coming)
        return coming.count

    def _take(self, step: RunStep, reporter: Reporter) -> None:
        arrived = self._arrivals.take(step, self.selector, reporter)
        self._announcer.tell_changes(self.selector)
        if arrived.rows:
            self._candidates.rows_arrived(arrived, step.passing)

    def _catch_up(self) -> None:
        """Do what fell due before a record, whether or not a tick came for it."""
        self._labels.expire(self.selector.window.lost)
        if (due := self.due) is not None and due <= self.state.clock:
            self._keep_time()

    def _keep_time(self, *, reviews: bool = True) -> None:
        self._candidates.review_due()
        self._labels.expire(self.selector.window.lost)
        selector, announcer = self.selector, self._announcer
        announcer.tell_changes(selector)
        for _, verdicts in selector.review() if reviews and not self.state.paused else ():
            announcer.decide(
                "revisit", None, to_answers(verdicts, selector.settings, self.state.service)
            )
        selector.upkeep.enrol(self.state.clock)
        announcer.follow_features(selector)
        self._candidates.follow_model()

    def _is_repeat(self, order: Order) -> bool:
        known = self._announcer.recall("control", order.id)
        if known is None:
            return False
        if _digest(order) in known.digests:
            self.state.counts.repeats += 1
            self._announcer.resend(known)
        else:
            note = f"The id {quoted(order.id)} belongs to another order; send a new one."
            self._announcer.decide("control", order.id, note=note, refused=True, remember=False)
        return True

    def _obey(self, order: Order, life: str) -> None:
        try:
            outcome = self._carry_out(order, life)
        except InputError as error:
            outcome = {"note": str(error), "refused": True}
        self._announcer.remember("control", order.id, _digest(order))
        if order.name is not None:  # What a replacement retired is told before its acceptance.
            self._announcer.tell_changes(self.selector, order)
        self._announcer.decide("control", order.id, request=order, **outcome)
        self._candidates.review_all()

    def _carry_out(self, order: Order, life: str) -> dict[str, Any]:
        """Give the fields of the decision that answers the order."""
        selector = self.selector
        settings = ModelSettings(selector.settings, self.state.service)
        match order.action:
            case "release" | "adopt":
                return orders.decide_again(order, selector, self.state, self._budget)
            case "retire":
                return orders.retire(order, selector)
            case "transfer":
                return orders.transfer(order, selector)
            case "reset":
                return orders.reset(selector)
            case "evaluate":
                self._budget.check_fit(selector, order.features or [])
                evaluation = self._holdout.evaluate(order, selector)
                return {"note": "The holdout answered.", "evaluation": evaluation}
            case "configure":
                self._configure(settings.updated(order.settings), "max_cells" in order.settings)
                note = f"Settings changed: {', '.join(order.settings) or 'none'}."
                if self.state.kept_rows:
                    note += f" {self._budget.explain_cut(self.selector)}"
            case "delete":
                self._candidates.drop_all("The model was deleted.")
                self.start(settings, life, self.state)
                self.state.deleted = True
                note = "Deleted. A later event for this name creates a new model, with new wealth."
            case "pause":
                self.state.paused = True
                note = "Paused: rows still enter, and candidates are pending."
            case "resume":
                self.state.paused, note = False, "Running."
            case _:
                assert_never(order.action)
        return {"note": note}

    def _configure(self, settings: ModelSettings, sets_bound: bool) -> None:
        old = self.selector
        # Nothing has changed yet if one of these refuses.
        check_window(old.window, settings.selector)
        check_window(self._holdout.window, settings.selector)
        if not sets_bound:
            self._budget.check(old, settings)
        in_use = old.tested or old.features or old.held
        if in_use or settings.selector.window == old.settings.window:
            old.reconfigure(settings.selector)
            self._holdout.window.lost = old.window.lost
        else:
            # Nothing is tested yet, so a window of another size can start from the same rows.
            resized = Selector.from_settings(settings.selector)
            resized.window.categorical = old.window.categorical
            resized.window.lost = resized.window.lost and (old.window.lost or resized.window.lost)
            for _, rows in old.window.blocks(np.arange(old.window.first, old.window.end)):
                resized.observe_rows(rows)
            self._chunks.clear()
            self._use(resized)
        self.state.service = settings.service
        self._budget.follow_settings(self.selector, anew=sets_bound or self.selector is not old)

    def _import(
        self, entry: Imported, read_export: Callable[[Imported], Export], life: str
    ) -> None:
        in_use = self.selector.rows or self.selector.tested or self.state.waiting.count
        if in_use and not entry.replace:
            note = "The model exists. Importing would replace it and its wealth: ask for that."
            self._announcer.decide("import", entry.id, note=note, refused=True)
            return
        export = read_export(entry)
        self._candidates.drop_all("The model was replaced by an import.")
        self.restore(export, life)
        note = (
            f"Imported, with {self.selector.rows:,} rows and {self.selector.tested:,} tests. "
            "Wealth is as it was at the export."
        )
        self._announcer.decide("import", entry.id, note=note)

    def restore(self, export: Export, birth: str) -> None:
        """Take the state of an export in place of this one."""
        state = stored.load(export.state, ModelState, "the exported state", export.model)
        for kind in export.tables.keys() - self._tables.keys():
            raise FormatError(f"the export has a table {quoted(kind)}, from a newer release")
        for kind, table in self._tables.items():
            ageing = kind in tables.AGEING_TABLES
            tables.fill(table, export.tables.get(kind, {}), ageing=ageing)
        state.outputs.birth = birth
        self._open(_succeeding(state, self.state), lambda kind: len(export.tables.get(kind, ())))


def _succeeding(state: ModelState, earlier: ModelState | None) -> ModelState:
    """Carry over what must never run backwards for a model's name: numbers, offsets and time."""
    if earlier is not None:
        new, old = state.outputs, earlier.outputs
        new.decisions, new.retrains = old.decisions, old.retrains
        new.version = max(new.version, old.version)
        new.features, new.announced = old.features, old.announced
        new.first_change, new.last_change = old.first_change, old.last_change
        state.clock = max(state.clock, earlier.clock)
        for key, offset in earlier.seen.items():
            state.seen[key] = max(offset, state.seen.get(key, -1))
    return state


def _digest(order: Order) -> int:
    return zlib.crc32(msgspec.msgpack.encode(content_of(order)))
