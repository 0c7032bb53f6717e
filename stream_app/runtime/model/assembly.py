"""A served model's parts, put together from stored tables or from nothing, and stored again."""

from collections.abc import Callable
from functools import partial

import msgspec

from stream_app.engine.errors import quoted
from stream_app.engine.past.homes import Host, WindowHome
from stream_app.engine.selector import Selector
from stream_app.runtime.model.announcer import Announcer, Outbox
from stream_app.runtime.model.arrival import Arrivals
from stream_app.runtime.model.backfill import Places
from stream_app.runtime.model.budget import CellBudget
from stream_app.runtime.model.history import History
from stream_app.runtime.model.holdout import Holdout
from stream_app.runtime.model.late_labels import LateLabels
from stream_app.runtime.model.ledger import Ledger
from stream_app.runtime.model.past import FactPages
from stream_app.runtime.model.pending import PendingCandidates
from stream_app.runtime.model.pieces import PendingPieces
from stream_app.runtime.model.postponed import PostponedRows
from stream_app.runtime.model.view import Viewer
from stream_app.runtime.ports import Store, TableWrite
from stream_app.runtime.storage import tables
from stream_app.runtime.storage.row_chunks import RowChunks
from stream_app.runtime.storage.tables import AgeingTable, StoredTable
from stream_app.wire import stored
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.state import Export, ModelState, Outputs, Remembered
from stream_app.wire.stored import FormatError
from stream_app.wire.views import ModelView

# Among single rows, a model makes its own tests this often, and after each decision.
# A model's objects, and those for each of its features, by the resident memory of thousands.
_EMPTY_BYTES, _FEATURE_BYTES = 50_000, 3_400


class AssembledModel:
    def __init__(self, name: str, store: Store, partition: int, outbox: Outbox) -> None:
        """Call `load` or `start` next."""
        self.name = name
        self._store, self._partition, self._outbox = store, partition, outbox
        self._postponed: PostponedRows | None = None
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

    @property
    def postponed(self) -> PostponedRows:
        if self._postponed is None:
            parts = self.state, self.selector, self._budget
            self._postponed = PostponedRows(*parts, is_idle=self.due is None)
        return self._postponed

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
        self._postponed = None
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
