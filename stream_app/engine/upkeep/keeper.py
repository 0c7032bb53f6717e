"""Keeps each selected feature's standing as rows arrive.

Invariants:

- Work falls due after set numbers of written rows, and blocks are cut there. So the outcome does
  not depend on how rows were cut into blocks, and the cost of a row not on the window's size.
- A feature is enrolled before any row that follows its acceptance is written.
- A feature's status changes only as the table in `lifecycle` allows.
- The data never retire one that the deployed model has taken in. That would tell the team to take
  it out of their model, after which it would be accepted again.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from stream_app.engine.columns import Integers
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.rows import Rows
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.lifecycle import LIFE, Stage, allows
from stream_app.engine.upkeep import confirmation, drift, retirement
from stream_app.engine.upkeep.confirmation import Probation
from stream_app.engine.upkeep.drift import DriftState
from stream_app.engine.upkeep.estimates import Estimates, Estimator
from stream_app.engine.upkeep.retirement import Watch
from stream_app.engine.upkeep.shipped import Anchor, shipped

_SHORTEST_SPAN = 250
_LONGEST_BATCH = 1_024
_CHANGES_KEPT = 1_000


@dataclass(frozen=True)
class Change:
    """A feature's new status."""

    name: str
    code: str
    rows: int
    """The fresh rows of its probation."""

    @property
    def status(self) -> str:
        return str(LIFE[self.code].target)

    @property
    def reason(self) -> str:
        return LIFE[self.code].words.format(rows=self.rows)


@dataclass(frozen=True)
class Standing:
    """A selected feature has a probation, a watch once it is confirmed, or neither if shipped."""

    name: str
    estimates: Estimates
    probation: Probation | None = None
    watch: Watch | None = None
    fresh_rows: int = 0
    bare_since: int | None = None
    """While no row in the window has a value, the number of a row from which none has had one."""
    due: int = 0
    """The count of written rows at which the probation continues."""
    anchor: Anchor | None = None
    """Where the model has a baseline."""

    @property
    def shipped(self) -> bool:
        return self.probation is None and self.watch is None

    @property
    def state(self) -> Literal["provisional", "uncarried", "confirmed", "shipped"]:
        if self.probation is None:
            return "shipped" if self.shipped else "confirmed"
        return "uncarried" if self.probation.uncarried else "provisional"


@dataclass(frozen=True)
class UpkeepState:
    standings: tuple[Standing, ...] = ()
    drift: DriftState = field(default_factory=DriftState)
    drifts: int = 0
    changes: tuple[Change, ...] = ()
    written: int = 0
    """How many rows, updates and top-ups there have been."""
    batch_due: int = 0
    watched_end: int = 0
    """The number of the first row that the watch has not taken in."""
    estimated_end: int = 0


class Keeper:
    def __init__(
        self, fitted: FittedWindow, state: UpkeepState, record: Callable[[Change], None]
    ) -> None:
        self._fitted, self._record = fitted, record
        self.standings = {each.name: each for each in state.standings}
        """By name, in order of entry. A feature that is not yet enrolled has none."""
        self.drift = state.drift
        self._changes, self._drifts = list(state.changes), state.drifts
        self._written, self._batch_due = state.written, state.batch_due
        self._watched_end, self._estimated_end = state.watched_end, state.estimated_end
        capacity = fitted.window.capacity
        span = max(capacity // 2, min(capacity, _SHORTEST_SPAN))
        batches = math.ceil(span / _LONGEST_BATCH)
        self._batch = span // batches
        self._span = self._batch * batches

    def snapshot(self) -> UpkeepState:
        standings, changes = tuple(self.standings.values()), tuple(self._changes)
        progress = self._written, self._batch_due, self._watched_end, self._estimated_end
        return UpkeepState(standings, self.drift, self._drifts, changes, *progress)

    @property
    def confirmed(self) -> list[str]:
        return [name for name, each in self.standings.items() if each.probation is None]

    @property
    def rows_until_due(self) -> int | None:
        """How many written rows bring the next work, if there is any."""
        return self._next_due() - self._written if self.standings else None

    def stage(self, name: str) -> Stage:
        """Give a selected feature's."""
        state = self.standings[name].state if name in self.standings else "provisional"
        return Stage.ACCEPTED if state == "provisional" else Stage(state)

    def take_changes(self) -> list[Change]:
        """Give the changes of status since the last call, or the latest 1,000 of them."""
        changes, self._changes = self._changes, []
        return changes

    def take_drifts(self) -> int:
        """Count the lasting rises of the prediction error since the last call."""
        drifts, self._drifts = self._drifts, 0
        return drifts

    def enrol(self, proposed_at: float | None = None) -> None:
        """Put newly accepted features on probation. Rows sent before `proposed_at` are stale."""
        fitted = self._fitted
        if len(self.standings) == len(fitted.features):
            return
        if not self.standings:
            self._batch_due = self._written + self._batch
        estimator = self._estimator()
        assert estimator is not None  # A feature was just accepted on these rows.
        for name, estimates in estimator.estimates().items():
            if name in self.standings:
                self._update(name, estimates=estimates)
                continue
            weights, label = estimator.on_entry(name)
            probation = confirmation.begin(fitted, fitted.features[name], weights, proposed_at)
            probation, due = replace(probation, label=label), self._written + probation.wait
            self.standings[name] = Standing(name, estimates, probation, due=due)
            if fitted.settings.baseline is not None:
                self._update(name, anchor=Anchor.of(estimator.design, name, weights, label))
        if self.drift.predictor is None:
            self._keep_predictor_current()

    def follow_settings(self, earlier: SelectorSettings) -> None:
        """Carry on under another family, baseline, inputs, groups or weight."""
        settings = self._fitted.settings
        for name, standing in list(self.standings.items()):
            if settings.baseline is not None and earlier.baseline is None:
                # The deployed model may have had it all along, so the score's slope starts at 0.
                classes = standing.estimates.classes or ("",)
                weights = standing.estimates.values[:: len(classes)]
                self._update(name, anchor=Anchor(weights, classes[0]))
            if standing.watch is not None:
                self._update(name, watch=replace(standing.watch, noise=None))
        self._ship(name for name in settings.baseline_inputs if name in self.standings)
        self.drift = DriftState()
        self._estimate()
        self._keep_predictor_current()

    def write(self, rows: Rows) -> Integers:
        """Add or update rows as `Window.write` does, and do the work that falls due among them."""
        self.enrol()
        numbers, start = [], 0
        while self.standings and (stop := start + self._next_due() - self._written) < len(rows):
            numbers.append(self._write(rows.take(slice(start, stop))))
            start = stop
        if not numbers:
            return self._write(rows)
        return np.concatenate([*numbers, self._write(rows.take(slice(start, None)))])

    def count_written(self, count: int) -> None:
        """Note that so many rows have been written or topped up, and do what is now due."""
        self.enrol()
        self._written += count
        if self.standings and self._written >= self._next_due():
            self._continue_probations()
            if self.standings and self._written >= self._batch_due:
                self._batch_due = self._written + self._batch
                self._end_batch()

    def retire(self, names: list[str], code: str) -> list[Change]:
        """Take features out, with any whose expression cannot do without them."""
        if not names:
            return []
        changes = []
        for name in self._fitted.remove(names):
            changes.append(self._report(name, code if name in names else "input_retired"))
            self.standings.pop(name, None)
            if self.drift.predictor is not None and name in self.drift.predictor.names:
                self.drift = replace(self.drift, predictor=None)
        self._estimate()
        if self.drift.predictor is None:
            self._keep_predictor_current()
        return changes

    def _write(self, rows: Rows) -> Integers:
        numbers = self._fitted.write(rows)
        self.count_written(len(rows))
        return numbers

    def _next_due(self) -> int:
        dues = [each.due for each in self.standings.values() if each.probation is not None]
        return min(self._batch_due, *dues) if dues else self._batch_due

    def _continue_probations(self) -> None:
        examiner, failed = confirmation.Examiner(self._fitted), []
        for name, standing in list(self.standings.items()):
            if standing.probation is None or standing.due > self._written:
                continue
            probation = examiner.continued(self._fitted.features[name], standing.probation)
            due = self._written + probation.wait
            self._update(name, probation=probation, fresh_rows=probation.fresh_rows, due=due)
            if probation.confirmed:
                if not any(each.watch for each in self.standings.values()):
                    self._watched_end = self._fitted.window.end - self._batch_age()
                strength = probation.score**2 * self._span / probation.fresh_rows
                self._report(name, "confirmed")
                self._update(name, probation=None, watch=Watch(strength))
            elif probation.failed:
                failed.append(name)
            elif probation.uncarried and not standing.probation.uncarried:
                self._report(name, "never_carried")
        self.retire(self._unshipped(failed), "not_confirmed")

    def _batch_age(self) -> int:
        return self._batch - (self._batch_due - self._written)

    def _end_batch(self) -> None:
        window, earlier = self._fitted.window, self.drift
        names = earlier.predictor.names if earlier.predictor else ()
        alert = set(self.confirmed).issuperset(names)
        self.drift = drift.scored(self._fitted, earlier, self._batch, alert=alert)
        self._drifts += earlier.settles_at is None and self.drift.settles_at is not None
        self._watch()
        if window.end - self._estimated_end >= min(window.capacity, self._estimated_end // 4):
            self._retire_uncarried()
            self._estimate()
        self._keep_predictor_current()

    def _watch(self) -> None:
        window = self._fitted.window
        watches = {name: each.watch for name, each in self.standings.items() if each.watch}
        if not watches or window.end - self._watched_end < self._span:
            return
        start = max(self._watched_end, window.first)
        end = self._fitted.carried_end(watches, start)
        if end - start >= self._span - self._batch // 2:
            positions = np.arange(start, end) - window.first
            watches, gone = retirement.watch(self._fitted, watches, positions)
            for name, watch in watches.items():
                self._update(name, watch=watch)
            self._watched_end = end
            self.retire(self._unshipped(gone), "contribution_gone")
            self._unshipped(list(self.standings), failing=False)

    def _unshipped(self, names: list[str], failing: bool = True) -> list[str]:
        """Mark those that the deployed model has taken in, and give the others."""
        standings = (self.standings[name] for name in names)
        anchors = {each.name: each.anchor for each in standings if each.anchor}
        # Before a retirement the whole window is read too, since a weak effect needs all its rows.
        for rows in (self._span, 2 * self._span)[: 1 + failing]:
            self._ship(shipped(self._fitted, anchors, rows, failing))
        return [name for name in names if not self.standings[name].shipped]

    def _ship(self, names: Iterable[str]) -> None:
        for name in [name for name in names if not self.standings[name].shipped]:
            self._report(name, "in_baseline")
            self._update(name, probation=None, watch=None, anchor=None)

    def _retire_uncarried(self) -> None:
        window, gone = self._fitted.window, []
        for name, standing in list(self.standings.items()):
            if standing.shipped or self._fitted.carried_end([name], window.first) > window.first:
                if standing.bare_since is not None:
                    self._update(name, bare_since=None)
            elif standing.bare_since is None:
                self._update(name, bare_since=window.first)
            elif window.end - standing.bare_since >= 2 * window.capacity:
                gone.append(name)
        self.retire(gone, "not_carried")

    def _estimate(self) -> None:
        if self.standings and (estimator := self._estimator()):
            for name, estimates in estimator.estimates().items():
                if name in self.standings:
                    self._update(name, estimates=estimates)

    def _estimator(self) -> Estimator | None:
        fitted = self._fitted
        self._estimated_end = fitted.window.end
        if not len(positions := fitted.counted(np.arange(len(fitted.window)))):
            return None
        return Estimator(fitted.design(fitted.features, fitted.in_time_order(positions), True))

    def _keep_predictor_current(self) -> None:
        if self.standings:
            names = self.confirmed or list(self.standings)
            names = names if self._fitted.settings.baseline is None else []
            self.drift = drift.kept_current(self._fitted, self.drift, names, self._batch)
        else:
            self.drift = DriftState()

    def _update(self, name: str, **changes: Any) -> None:
        self.standings[name] = Standing(**vars(self.standings[name]) | changes)

    def _report(self, name: str, code: str) -> Change:
        """Call it before the standing changes."""
        assert allows(code, self.stage(name)), (code, self.stage(name))
        standing = self.standings.get(name)
        change = Change(name, code, standing.fresh_rows if standing else 0)
        self._changes.append(change)
        del self._changes[:-_CHANGES_KEPT]
        self._record(change)
        return change
