"""A step of observations on its way to the window: refusals, late labels, limits and the holdout.

A block that joins waiting rows goes through in slices, since its labels may be few bytes and the
rows that they complete many. Whatever depends on what the windows held is settled once, for the
whole block, so the slices give what one piece would.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from stream_app.engine.columns import Integers, missing
from stream_app.engine.data.numbering import count_updates
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.sparse import MixedColumns, parts_of
from stream_app.engine.data.window import Window
from stream_app.engine.errors import quoted
from stream_app.engine.selector import Selector
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.budget import CellBudget
from stream_app.runtime.model.holdout import Holdout
from stream_app.runtime.model.late_labels import LateLabels
from stream_app.runtime.model.refusals import Reporter
from stream_app.runtime.model.runs import Coming, RunStep
from stream_app.wire import limits
from stream_app.wire.state import ModelState

_MOST_COUNTED_NAMES = 100_000


@dataclass
class Arrived:
    """What pending candidates need to know of the rows that a block has written."""

    rows: int = 0
    fields: set[str] = field(default_factory=set)
    ids: list[str | None] = field(default_factory=list)
    waited: set[str] = field(default_factory=set)
    """The ids of those that had been waiting, and that no later message has updated."""


@dataclass
class Arrivals:
    _state: ModelState
    _labels: LateLabels
    _holdout: Holdout
    _budget: CellBudget
    _outbox: Outbox

    def read(self, rows: Rows, selector: Selector) -> Rows:
        """Give a run as the other methods take it."""
        if rows.categorical:
            self._declare(rows, selector)
            rows = replace(rows, categorical=frozenset())
        return selector.read(rows)

    def look_ahead(self, rows: Rows, selector: Selector) -> Coming:
        """Find how many single rows can pass before they bring more to do than their writing."""
        windows = [each for each in (selector.window, self._holdout.window) if each.capacity]
        needs_features = self._holdout.entity(selector) is not None
        fed = selector.past.joined.fed
        coming = Coming(rows, windows, self._labels.waiting, needs_features, fed)
        self._budget.look_ahead(coming, selector)
        if (until := selector.upkeep.rows_until_due) is not None:
            coming.allow(until - 1, coming.written)
        for window in windows:
            _keep_named_rows(coming, window)
        self._labels.look_ahead(coming, selector)
        return coming

    def take(self, step: RunStep, selector: Selector, reporter: Reporter) -> Arrived:
        """Write the rows that may enter, and report what could not be kept."""
        rows, offsets, passing = step
        counts, holdout, window = self._state.counts, self._holdout, selector.window
        arrived, seen, capacity = Arrived(), counts.observations, window.capacity
        counts.observations += len(rows)
        if not len(rows):
            return arrived
        rows = selector.arrive(rows)
        unlabelled = selector.unlabelled
        limit = _FieldLimit({*window.fields, *holdout.window.fields})
        sides = holdout.sides(rows, selector)
        for index, joined in enumerate(self._labels.join(rows, step, selector, holdout)):
            if len(joined.unfit):
                places = offsets[joined.unfit_at]
                self._outbox += reporter.on_joining(joined.unfit, places, 0 if passing else index)
                counts.refused += len(joined.unfit)
            limit.note(joined.dropped)
            going_on = limit.within(joined.rows)
            training = holdout.set_aside(going_on, selector, sides)
            if not passing:
                self._budget.expect(selector, joined.given, seen)
            seen += joined.given
            if len(training):
                backfilled = _only_backfilled(training, joined.backfilled)
                end, numbers = window.end, selector.observe_rows(training, backfilled)
                counts.updated += count_updates(numbers, window.end - end)
            if not passing:
                self._budget.enforce(selector)
            # Where entities decide a row's side, a backfill has also waited for those set aside.
            awaited = going_on if holdout.entity(selector) else training
            arrived.rows += len(awaited)
            arrived.fields.update(awaited.features)
            arrived.ids += awaited.ids or ()
            arrived.waited.update(joined.waited)
        if passing and arrived.waited and len(set(arrived.ids)) < len(arrived.ids):
            arrived.waited -= {each for each, count in Counter(arrived.ids).items() if count > 1}
        selector.drop_unread_tables()
        counts.unlabelled += selector.unlabelled - unlabelled
        if limit.dropped:
            self._report(reporter, offsets, "too_many_fields", limit.explain())
        if window.capacity < capacity:
            self._report(reporter, offsets, "too_many_cells", self._budget.explain_cut(selector))
        return arrived

    def _declare(self, rows: Rows, selector: Selector) -> None:
        """Note the categories now, since rows that wait for a label keep only their cells."""
        window = selector.window
        if rows.categorical <= window.categorical:
            return
        names = window.categorical
        if selector.settings.switches.bounds_cells and len(names) > limits.DECLARED_CATEGORIES:
            names = names.intersection([*window.fields, *self._holdout.window.fields])
        window.categorical = names | rows.categorical

    def _report(self, reporter: Reporter, offsets: Integers, reason: str, cause: str) -> None:
        self._outbox.append(reporter.on_loss(int(offsets[0]), reason, cause, self._state.clock))


def _keep_named_rows(coming: Coming, window: Window) -> None:
    """Let no row leave a window in the same step as a message for it, which may find it gone."""
    if len(window) + coming.count <= window.capacity:
        return
    here = list(filter(window.has_row, filter(None, coming.ids)))
    if here or coming.count > window.capacity:
        newer = dict(zip(here, (len(window) - 1 - window.positions(here)).tolist(), strict=True))
        coming.stop_at_gone(newer, coming.entering(), window.capacity, ever=True)


def _only_backfilled(rows: Rows, backfilled: Mapping[str, set[str]]) -> list[str]:
    """Name the fields that none of these rows carried itself, given the ids that got a backfill."""
    return [
        name
        for name, ids in backfilled.items()
        if name in rows.features
        and np.count_nonzero(~missing(rows.features[name])) <= len(ids.intersection(rows.ids or ()))
    ]


@dataclass
class _FieldLimit:
    """Lets in the first new fields of a block, as long as there is room for them."""

    _known: set[str]
    dropped: dict[str, None] = field(default_factory=dict)

    def within(self, rows: Rows) -> Rows:
        if self._known.issuperset(rows.features):
            return rows
        new = [name for name in rows.features if name not in self._known]
        room = max(0, limits.COLUMNS - len(self._known))
        self._known.update(new[:room])
        if len(new) <= room:
            return rows
        self.note(new[room:])
        parts = parts_of(rows.features).items()
        return replace(rows, features=MixedColumns({n: p for n, p in parts if n in self._known}))

    def note(self, names: list[str]) -> None:
        if len(self.dropped) < _MOST_COUNTED_NAMES:
            self.dropped.update(dict.fromkeys(names))

    def explain(self) -> str:
        count = f"{len(self.dropped):,}" + " or more" * (len(self.dropped) >= _MOST_COUNTED_NAMES)
        return (
            f"The window holds its limit of {limits.COLUMNS:,} fields. Rows from this offset on "
            f"were kept without {count} new ones, such as {quoted(next(iter(self.dropped)))}."
        )
