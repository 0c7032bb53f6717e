"""One model in the service: a deterministic function of its journal records.

It reads no clock and no setting of the worker. Time is the running maximum of its records' append
times. Its changes stay in memory until `take_writes` hands them to a commit.
"""

import zlib
from collections.abc import Callable
from typing import Any, assert_never

import msgspec
import numpy as np

from stream_app.engine.columns import Integers
from stream_app.engine.data.checks import check_window
from stream_app.engine.data.rows import Rows
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.selector import Selector
from stream_app.runtime.model import orders
from stream_app.runtime.model.assembly import AssembledModel
from stream_app.runtime.model.disclosure import to_answers
from stream_app.runtime.model.refusals import Reporter, only, refused
from stream_app.runtime.model.runs import RunStep, steps
from stream_app.runtime.ports import TableWrite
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
from stream_app.wire.state import Export
from stream_app.wire.views import ModelView

# Among single rows, a model makes its own tests this often, and after each decision.
_ROWS_A_REVIEW = 256


class ServedModel(AssembledModel):
    def apply(
        self, record: Record, time: float, birth: str, read_export: Callable[[Imported], Export]
    ) -> None:
        """Apply a record. `birth` names a new life of the model, should the record begin one."""
        if self.postponed.room and self.postponed.add(record, time):
            return
        self._write_postponed()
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

    def view(self) -> ModelView | None:
        self._write_postponed()
        return super().view()

    def take_writes(self) -> list[TableWrite]:
        self._write_postponed()
        return super().take_writes()

    def _write_postponed(self) -> None:
        rows, self._postponed = self._postponed and self._postponed.together(), None
        if rows:
            reporter = Reporter(self.name, (), self.selector.settings)
            self._observe(rows, np.arange(len(rows)), reporter, gathered=True)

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


def _digest(order: Order) -> int:
    return zlib.crc32(msgspec.msgpack.encode(content_of(order)))
