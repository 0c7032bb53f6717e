"""Features that wait, in storage, for a label with their id.

A label that comes first enters at once, unless the holdout must know the row's entity to choose its
side. Then it waits for its features in the same way. What a backfill says of a waiting row waits
with it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, groupby, islice
from typing import NamedTuple

import numpy as np

from stream_app.engine import columns
from stream_app.engine.columns import Cell, Column, Floats, Integers, Mask
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.lost import LostTimes
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.sparse import MixedColumns, Scattered
from stream_app.engine.selector import Selector
from stream_app.runtime.model.holdout import Holdout
from stream_app.runtime.model.refusals import broken, only
from stream_app.runtime.model.runs import Coming, Halves, RunStep
from stream_app.runtime.storage.tables import AgeingTable, StoredTable
from stream_app.wire import limits
from stream_app.wire.state import Aged, ModelState, WaitingRow

_LABEL = ""
"""A waiting label's name among the cells. No field has it."""
_BLANK = WaitingRow(math.nan, math.nan, {})
_NO_ROWS, _NOWHERE = Rows(np.empty(0)), np.empty(0, dtype=np.int64)
_SLICE_BYTES = 64 * limits.MIB
_FEWEST_SLICED, _MOST_SLICED = 16, 2048
# A waiting cell in memory, with its name.
_CELL_BYTES = 150


class Joined(NamedTuple):
    rows: Rows
    """Those that go on to the window or the holdout."""
    unfit: Rows
    """Those that have become whole, and that the settings have ruled out while they waited."""
    unfit_at: Integers
    """Where each of those was among the given rows."""
    given: int
    """How many of the given rows this slice took."""
    dropped: list[str]
    """The fields for which a waiting row had no room."""
    waited: Collection[str] = ()
    """The ids of the rows that were joined."""
    backfilled: Mapping[str, set[str]] = {}
    """For each field, the ids of the rows that have it only from a backfill."""


class LateLabels:
    def __init__(self, table: StoredTable, state: ModelState) -> None:
        self._waiting = AgeingTable(table, state.waiting, WaitingRow)
        self._table, self._state = table, state
        self._excess = 0  # how many of the oldest are gone already, had each row come alone

    def look_ahead(self, coming: Coming, selector: Selector) -> None:
        """Let no row pass whose other half may have had to go by then."""
        state, extent = self._state, self._state.waiting
        if extent.count and extent.oldest <= state.clock - state.service.label_seconds:
            coming.allow(0)  # Too many expired for one step.
        if (over := extent.count + coming.count - self._most) > 0 and coming.count:
            pages = self._table.ranked(extent.first_rank) if extent.count else ()
            oldest = islice(chain.from_iterable(pages), over)
            newer = {row_id: extent.count - 1 - at for at, row_id in enumerate(oldest)}
            coming.stop_at_gone(newer, coming.waiting(), self._most, ever=False)
        if extent.count and (selector.past.tracks or selector.past.joined.lookups):
            # These recall a row's earlier events, which are forgotten if it is refused on joining.
            repeated = [each for each, n in Counter(coming.ids).items() if each and n > 1]
            if waiting := self._waiting.get(repeated):
                coming.stop_at(coming.having(_outdated(waiting, selector.settings)))

    def waiting(self, ids: Sequence[str]) -> dict[str, WaitingRow]:
        """Give those of these rows that wait."""
        return {key: each.value for _, page in self._pages(ids) for key, each in page.items()}

    def join(
        self, rows: Rows, step: RunStep, selector: Selector, holdout: Holdout
    ) -> Iterator[Joined]:
        """Set aside the rows that must wait, and complete those whose other half has come.

        Each slice may be written to the windows before the next is asked for. `rows` are those of
        the step with the values that the model computes, which do not count as a row's features.
        """
        state, needs_features = self._state, holdout.entity(selector) is not None
        whole = Joined(rows, _NO_ROWS, _NOWHERE, len(rows), [])
        if rows.ids is None or (
            not (state.waiting.count or needs_features) and columns.is_plain(rows.y)
        ):
            yield whole
            return
        halves = Halves.of(step.rows, needs_features)
        if not state.waiting.count and halves.whole.all():
            yield whole
            return
        here, aside = selector.window.has_row, holdout.window.has_row
        outside = {id_ for id_ in rows.ids if id_ and not (here(id_) or aside(id_))}
        self._note_if_none()
        size = min(max(_SLICE_BYTES // (state.largest_waiting + 1), _FEWEST_SLICED), _MOST_SLICED)
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            some = rows.take(part) if len(rows) > size else rows
            marks = halves.labelled[part], halves.described[part]
            joined = self._join(some, outside, *marks, selector.settings, step.passing)
            yield joined._replace(unfit_at=joined.unfit_at + start) if start else joined
        if self._excess:
            self.expire(selector.window.lost)

    def _join(
        self,
        rows: Rows,
        outside: set[str],
        labelled: Mask,
        described: Mask,
        settings: SelectorSettings,
        singly: bool,
    ) -> Joined:
        """Join one slice. An id leaves `outside` when its row enters.

        With `singly`, each row is a message, after which no more than `max_waiting` may wait.
        """
        ids = [(i, id_) for i, id_ in enumerate(rows.ids or ()) if id_ and id_ in outside]
        waiting: dict[str, Aged[WaitingRow]] = self._waiting.get([id_ for _, id_ in ids])
        reader, outdated = _RowReader(rows), _outdated(waiting, settings)
        joined: dict[int, WaitingRow] = {}
        dropped: list[str] = []
        kept, unfit = np.ones(len(rows), dtype=bool), np.zeros(len(rows), dtype=bool)
        for i, row_id in ids:
            if row_id not in outside:
                continue
            earlier = waiting.pop(row_id, None)
            cells = {} if earlier is None else earlier.value.cells
            has_label = _LABEL in cells
            if not ((labelled[i] or has_label) and (described[i] or len(cells) > has_label)):
                kept[i] = False
                self._state.counts.updated += earlier is not None
                row = reader.row(i) if earlier is None else _merged(earlier.value, reader.row(i))
                if len(row.cells) > limits.COLUMNS and settings.switches.bounds_cells:
                    dropped += _trim(row)
                size = _size(row, has_text=reader.has_text or earlier is not None)
                self._state.largest_waiting = max(self._state.largest_waiting, size)
                waiting[row_id] = self._waiting.put(row_id, row, earlier, self._state.clock)
                if singly:
                    self._excess = max(self._excess, self._state.waiting.count - self._most)
                    self._note_if_none()
                continue
            if earlier is not None:
                self._waiting.remove(row_id)
                joined[i] = earlier.value
                if singly:
                    self._note_if_none()
                if row_id in outdated:
                    one = rows.take(slice(i, i + 1))
                    whole = _completed(one, _RowReader(one), {0: earlier.value})
                    unfit[i] = broken(whole, settings)[0]
            if not unfit[i]:
                outside.remove(row_id)
        at = unfit.nonzero()[0]
        self._state.counts.joined += len(joined) - len(at)
        waited, backfilled = [id_ for i, id_ in ids if i in joined], _merge_backfills(rows, joined)
        completed = _completed(rows, reader, joined) if joined else rows
        more = len(rows), dropped, waited, backfilled
        if len(at):
            going_on = only(completed, np.flatnonzero(kept & ~unfit))
            return Joined(going_on, completed.take(at), at, *more)
        going_on = completed if kept.all() else completed.take(kept.nonzero()[0])
        return Joined(going_on, _NO_ROWS, at, *more)

    def among(self, ids: Sequence[str]) -> Mask:
        """Mark the ids whose rows wait."""
        found = {row_id for _, page in self._pages(ids) for row_id in page}
        return np.fromiter(map(found.__contains__, ids), bool, len(ids))

    def backfill(self, ids: Sequence[str], values: Mapping[str, Column]) -> None:
        """Keep columns and vectors with the rows that wait, where they fill gaps."""
        state = self._state
        state.waiting_backfills = sorted({*state.waiting_backfills, *values})
        fields = {
            f: c for name, each in values.items() for f, c in columns.spread(name, each).items()
        }
        for start, page in self._pages(ids):
            part = slice(start, start + _MOST_SLICED)
            cells = {name: columns.as_cells(each[part]).tolist() for name, each in fields.items()}
            for at, row_id in enumerate(ids[part]):
                if (earlier := page.get(row_id)) is None:
                    continue
                given = {n: cell for n, each in cells.items() if (cell := each[at]) is not None}
                old = earlier.value
                row = WaitingRow(old.time, old.sent, old.cells, given | old.backfills)
                state.largest_waiting = max(state.largest_waiting, _size(row, has_text=True))
                self._waiting.put(row_id, row, earlier, state.clock)

    def move(self, source: str | None, target: str, carried: bool) -> None:
        """As in `WaitingValues`. It reads every row, so it first asks whether any may change."""
        state, names = self._state, set(self._state.waiting_backfills)
        if not (carried or source in names or target in names):
            return
        state.waiting_backfills = sorted(
            names - {source, target} | ({target} if source in names else set())
        )
        for row_id, earlier in self._waiting.entries():
            old = earlier.value
            cells = {n: cell for n, cell in old.cells.items() if not _is_of(n, target)}
            backfills = {
                target + n.removeprefix(source) if source and _is_of(n, source) else n: cell
                for n, cell in old.backfills.items()
                if not _is_of(n, target)
            }
            if (cells, backfills) != (old.cells, old.backfills):
                row = WaitingRow(old.time, old.sent, cells, backfills)
                self._waiting.put(row_id, row, earlier, state.clock)

    def _pages(self, ids: Sequence[str]) -> Iterator[tuple[int, dict[str, Aged[WaitingRow]]]]:
        for start in range(0, len(ids) if self._state.waiting.count else 0, _MOST_SLICED):
            yield start, self._waiting.get(ids[start : start + _MOST_SLICED])

    def rows(self, fields: Collection[str]) -> Rows:
        """Give all the rows that wait. This and the next two make it a `RowHome`."""
        return _to_rows((entry.value for _, entry in self._waiting.entries()), fields)

    def find(self, ids: Sequence[str | None], fields: Collection[str]) -> Rows | None:
        pages = self._pages(list(filter(None, ids)))
        found = {
            row_id: _cut(each.value, fields) for _, page in pages for row_id, each in page.items()
        }
        return (
            _to_rows((found.get(row_id or "", _BLANK) for row_id in ids), fields) if found else None
        )

    def write(self, fields: Mapping[str, Column]) -> None:
        cells = {name: columns.as_cells(each).tolist() for name, each in fields.items()}
        for at, (row_id, earlier) in enumerate(self._waiting.entries()):
            old = earlier.value
            given = {name: cell for name, each in cells.items() if (cell := each[at]) is not None}
            kept = {name: cell for name, cell in old.cells.items() if name not in cells}
            stay = {name: cell for name, cell in old.backfills.items() if name not in cells}
            if (kept | given, stay) != (old.cells, old.backfills):
                row = WaitingRow(old.time, old.sent, kept | given, stay)
                size = _size(row, has_text=True)
                self._state.largest_waiting = max(self._state.largest_waiting, size)
                self._waiting.put(row_id, row, earlier, self._state.clock)

    def expire(self, lost: LostTimes | None) -> None:
        state, times = self._state, list[float]()
        if not state.waiting.count:
            self._note_if_none()
            return
        born_by = state.clock - state.service.label_seconds
        most = min(state.service.max_waiting, state.waiting.count - self._excess)
        state.counts.unmatched += self._waiting.expire(
            born_by,
            most,
            lambda row: times.append(row.sent if math.isnan(row.time) else row.time),
        )
        self._excess = 0
        self._note_if_none()
        if times and lost is not None:
            lost.add(np.array(times))

    def _note_if_none(self) -> None:
        if (state := self._state).waiting.count == self._excess:
            state.largest_waiting, state.waiting_backfills = 0, []

    @property
    def _most(self) -> int:
        """How many rows may wait while the clock stands."""
        state = self._state
        lasts = state.clock - state.service.label_seconds < state.clock
        return state.service.max_waiting if lasts else 0

    @property
    def due(self) -> float | None:
        """When to expire rows if no event comes. The slack lets one tick serve many rows."""
        extent = self._state.waiting
        return extent.oldest + 1.01 * self._state.service.label_seconds if extent.count else None


class _RowReader:
    def __init__(self, rows: Rows) -> None:
        given = {**rows.features, _LABEL: rows.y}
        self.cells = {
            n: [c if c == c else None for c in each.tolist()] for n, each in given.items()
        }
        self.has_text = any(each.dtype.hasobject for each in given.values())
        self._times = _or_blank(rows.times, len(rows)).tolist()
        self._sent = _or_blank(rows.sent, len(rows)).tolist()

    def row(self, i: int) -> WaitingRow:
        cells = {name: cell for name, c in self.cells.items() if (cell := c[i]) is not None}
        return WaitingRow(self._times[i], self._sent[i], cells)


def _is_of(field: str, name: str) -> bool:
    stem, _, index = field.rpartition(".")
    return field == name or (stem == name and index.isdecimal())


def _cut(row: WaitingRow, fields: Collection[str]) -> WaitingRow:
    """Keep the label and these fields, wherever their values came from."""
    cells = row.backfills | row.cells if row.backfills else row.cells
    return WaitingRow(row.time, row.sent, {n: cells[n] for n in (_LABEL, *fields) if n in cells})


def _to_rows(waiting: Iterable[WaitingRow], fields: Collection[str]) -> Rows:
    rows = [_cut(row, fields) for row in waiting]
    table = {n: columns.from_cells([row.cells.get(n) for row in rows]) for n in (*fields, _LABEL)}
    times, sent = np.array([row.time for row in rows]), np.array([row.sent for row in rows])
    return Rows(table.pop(_LABEL), table, times=times, sent=sent)


def _outdated(waiting: Mapping[str, Aged[WaitingRow]], settings: SelectorSettings) -> set[str]:
    """Find the waiting rows that the settings, as they now are, would refuse."""
    cells = [each.value.cells for each in waiting.values()]
    names = [] if settings.is_plain else [*filter(settings.reserves, set().union(*cells))]
    if not names and not any(_LABEL in each for each in cells):
        return set()
    table = {n: columns.from_cells([each.get(n) for each in cells]) for n in (*names, _LABEL)}
    return set(compress(waiting, broken(Rows(table.pop(_LABEL), table), settings)))


def _merged(earlier: WaitingRow, later: WaitingRow) -> WaitingRow:
    time = earlier.time if math.isnan(later.time) else later.time
    return WaitingRow(time, earlier.sent, earlier.cells | later.cells, earlier.backfills)


def _trim(row: WaitingRow) -> list[str]:
    """Take away a row's newest fields, beyond those that a window could hold, and name them."""
    extra = list(islice((name for name in row.cells if name != _LABEL), limits.COLUMNS, None))
    for name in extra:
        del row.cells[name]
    return extra


def _size(row: WaitingRow, *, has_text: bool) -> int:
    cells = chain(row.cells.values(), row.backfills.values())
    texts = (cell for cell in cells if isinstance(cell, str)) if has_text else ()
    return _CELL_BYTES * (len(row.cells) + len(row.backfills)) + sum(map(len, texts))


def _merge_backfills(rows: Rows, joined: dict[int, WaitingRow]) -> dict[str, set[str]]:
    """Put backfilled values among the cells. Give each field's ids that did not carry it."""
    names = {name for row in joined.values() for name in row.backfills}
    own = {name: ~columns.missing(rows.features[name]) for name in names & rows.features.keys()}
    ids: dict[str, set[str]] = {name: set() for name in names}
    for i, row in joined.items() if names else ():
        for name in row.backfills.keys() - row.cells.keys():
            if rows.ids and not (name in own and own[name][i]):
                ids[name].add(rows.ids[i] or "")
        joined[i] = WaitingRow(row.time, row.sent, row.backfills | row.cells)
    return ids


def _completed(rows: Rows, reader: _RowReader, joined: dict[int, WaitingRow]) -> Rows:
    """Fill in what the rows do not say from what waited for them. It uses up their reader."""
    at = np.array(list(joined))
    waited = list(joined.values())
    features: dict[str, Column | Scattered] = {**rows.features}
    y = rows.y
    for name, (where, cells) in _by_field(joined).items():
        if (own := reader.cells.get(name)) is None:
            part = Scattered(np.array(where), columns.from_cells(cells), len(rows))
            features[name] = part if 2 * len(where) < len(rows) else part.dense()
            continue
        for i, cell in zip(where, cells, strict=True):
            if own[i] is None:
                own[i] = cell
        if name == _LABEL:
            y = columns.from_cells(own)
        else:
            features[name] = columns.from_cells(own)
    times, sent = _or_blank(rows.times, len(rows)), _or_blank(rows.sent, len(rows))
    times[at] = np.where(np.isnan(times[at]), [row.time for row in waited], times[at])
    sent[at] = np.fmin(sent[at], [row.sent for row in waited])
    return Rows(y, MixedColumns(features), rows.ids, times, rows.categorical, sent)


def _by_field(joined: dict[int, WaitingRow]) -> dict[str, tuple[list[int], list[Cell]]]:
    """Give each field's rows and values, with the fields in the order in which they first come."""
    fields: dict[str, tuple[list[int], list[Cell]]] = defaultdict(lambda: ([], []))
    # Rows in a run have the same fields, as most do, and are turned into columns at once.
    for names, run in groupby(joined, lambda i: tuple(joined[i].cells)):
        where = list(run)
        values = zip(*(joined[i].cells.values() for i in where), strict=True)
        for name, cells in zip(names, values, strict=True):
            fields[name][0].extend(where)
            fields[name][1].extend(cells)
    return fields


def _or_blank(values: Floats | None, count: int) -> Floats:
    return np.full(count, np.nan) if values is None else values.copy()
