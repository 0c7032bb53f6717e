"""One aggregate's facts, and the value that they give each new row.

Facts are numbered as they come, and dropped a whole *epoch* at a time. Both follow from the rows
alone, so a value depends neither on how the rows were cut into blocks nor on a restart. Only the
facts are stored. Their step functions are made when needed, for runs of facts that are merged as
they pile up, so a row costs O(log n) for n facts, whatever the span.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from stream_app.engine.columns import Floats, Integers, Mask
from stream_app.engine.data.lost import LostTimes, Spans
from stream_app.engine.operations import Aggregate
from stream_app.engine.past.steps import Facts, Steps, Tally, to_points

PAGE = 128
"""How many facts are stored together."""
_EPOCHS = 5
_FAN_IN = 8
_FEW_ROWS, _FEW_FACTS = 32, 1024
# A fact, its two ends, and their rows of the table.
_CELLS = {
    "count": 10,
    "sum": 18,
    "mean": 18,
    "std": 34,
    "last": 12,
    "max": 10,
    "min": 10,
    "since": 10,
}


class ArrivedFacts(NamedTuple):
    """Rows as one aggregate sees them, in the order in which they came."""

    facts: Facts
    """One for each row."""
    counts: Mask
    """Whether the row's fact is one, and is new."""
    asks: Mask
    """Whether the row needs its value now."""

    def take(self, part: slice | Integers) -> "ArrivedFacts":
        return ArrivedFacts(self.facts.take(part), self.counts[part], self.asks[part])


@dataclass(frozen=True)
class TrackState:
    name: str
    number: int
    """It tells the track's pages from those of any other, past or present."""
    epoch: int
    end: int = 0
    lost: Spans = ()

    @property
    def first(self) -> int:
        return max((self.end - 1) // self.epoch - _EPOCHS + 1, 0) * self.epoch

    @property
    def pages(self) -> range:
        return range(self.first // PAGE, -(-self.end // PAGE))


@dataclass
class _Run:
    start: int
    stop: int
    earliest: float
    latest: float
    """It adds nothing to a row whose time is outside these."""
    steps: Steps | None = None


def epoch_for(rows: int) -> int:
    """Give the epoch at which a track never has fewer facts than this."""
    return -(-rows // ((_EPOCHS - 1) * PAGE)) * PAGE


def cells_of(aggregate: Aggregate, epoch: int) -> int:
    """Count what a track holds once it is full."""
    return _CELLS[aggregate.function] * _EPOCHS * epoch


class Track:
    def __init__(
        self, aggregate: Aggregate, state: TrackState, pages: Mapping[int, Floats]
    ) -> None:
        self.aggregate, self._number, self._epoch = aggregate, state.number, state.epoch
        self._lost, self._end = LostTimes(state.lost), state.first
        self._epochs: dict[int, Floats] = {}
        self._runs: list[_Run] = []
        numbers, step = state.pages, state.epoch // PAGE
        for start in range(0, len(numbers), step):
            self.append(Facts(*np.vstack([pages[n] for n in numbers[start : start + step]]).T))
        if self._end != state.end:
            raise ValueError(f"an aggregate has {self._end:,} facts, not {state.end:,}")

    @property
    def state(self) -> TrackState:
        name, lost = self.aggregate.name, self._lost.spans
        return TrackState(name, self._number, self._epoch, self._end, lost)

    @property
    def nbytes(self) -> int:
        return 8 * _CELLS[self.aggregate.function] * (self._end - self.state.first)

    def page(self, number: int) -> Floats:
        """Give a row for each fact."""
        return np.column_stack(self._facts(number * PAGE, min((number + 1) * PAGE, self._end)))

    def advance(self, events: ArrivedFacts) -> Floats:
        """Take in the rows' facts, and give the values of the rows that ask."""
        if self._end % self._epoch and self._end % self._epoch + len(events.asks) <= self._epoch:
            return self._advance(events, False)
        # The rows whose facts begin an epoch.
        cuts = np.flatnonzero(events.counts)[-self._end % self._epoch :: self._epoch].tolist()
        values = np.empty(len(events.asks))
        for start, stop in pairwise(sorted({0, *cuts, len(values)})):
            values[start:stop] = self._advance(events.take(slice(start, stop)), start in cuts)
        return values

    def append(self, facts: Facts) -> None:
        """Take in facts that fit in the current epoch, or begin the next."""
        if not (count := len(facts.key)):
            return
        number, at = divmod(self._end, self._epoch)
        if not at:
            self._epochs[number] = np.empty((len(facts), self._epoch))
        self._epochs[number][:, at : at + count] = facts
        latest = float(facts.time.max()) + self.aggregate.seconds
        self._runs.append(_Run(self._end, self._end + count, float(facts.start.min()), latest))
        self._end += count

    def _advance(self, events: ArrivedFacts, begins_epoch: bool) -> Floats:
        if begins_epoch and len(self._epochs) == _EPOCHS:
            oldest = min(self._epochs)
            self._lost.add(Facts(*self._epochs.pop(oldest)).time)
            self._runs = [run for run in self._runs if run.start // self._epoch > oldest]
        self._merge()
        if len(events.asks) <= _FEW_ROWS:
            return self._advance_few(events)
        values, own = look_back(self.aggregate, events, self._lost, self._steps(events, self._runs))
        self.append(events.facts.take(np.flatnonzero(events.counts)))
        if own is not None:
            self._runs[-1].steps = own
        return values

    def _advance_few(self, events: ArrivedFacts) -> Floats:
        """Compare the rows with the latest facts directly, which then need no step functions."""
        runs, end = self._runs, self._end
        oldest = max(end - end % self._epoch, end - _FEW_FACTS)
        older = runs[: bisect_left(runs, oldest, key=attrgetter("start"))]
        start = older[-1].stop if older else runs[0].start if runs else end
        self.append(events.facts.take(events.counts.nonzero()[0]))
        values = np.full(len(events.asks), np.nan)
        if len(rows := events.asks.nonzero()[0]):
            keys, times = events.facts.key[rows], events.facts.time[rows]
            tally, points = Tally(self.aggregate, times), to_points(keys, times)
            for steps in self._steps(events, older):
                tally.add(steps, points, slice(None))
            if start < self._end:
                own = events.counts.cumsum()[rows] - events.counts[rows]
                tally.compare(self._facts(start, self._end), keys, end - start + own)
            values[rows] = _unless_lost(tally, self._lost, times, self.aggregate)
        return values

    def _steps(self, events: ArrivedFacts, runs: list[_Run]) -> Iterator[Steps]:
        times = events.facts.time[events.asks]
        earliest, latest = times.min(initial=np.inf), times.max(initial=-np.inf)
        for run in runs:
            if run.earliest < latest and earliest <= run.latest:
                run.steps = run.steps or Steps(self.aggregate, self._facts(run.start, run.stop))
                yield run.steps

    def _merge(self) -> None:
        """Join an epoch's last runs, once it is full or they far outweigh the first of them."""
        runs = self._runs
        for at, run in enumerate(runs[:-1]):
            alike = run.start // self._epoch == (self._end - 1) // self._epoch
            is_due = self._end % self._epoch == 0 or self._end - run.start >= _FAN_IN * (
                run.stop - run.start
            )
            if alike and is_due:
                ends = min(r.earliest for r in runs[at:]), max(r.latest for r in runs[at:])
                runs[at:] = [_Run(run.start, self._end, *ends)]
                return

    def _facts(self, start: int, stop: int) -> Facts:
        number, at = divmod(start, self._epoch)
        return Facts(*self._epochs[number][:, at : at + stop - start])


def look_back(
    aggregate: Aggregate, events: ArrivedFacts, lost: LostTimes, earlier: Iterator[Steps]
) -> tuple[Floats, Steps | None]:
    """Give each row's value, from the earlier facts and from those of the rows before it.

    Also give the step function of all the rows' facts, if it was needed.
    """
    facts, own = events.facts, None
    rows = np.flatnonzero(events.asks)
    points = to_points(facts.key[rows], facts.time[rows])
    order = np.argsort(points, kind="stable")  # Searches in order are several times quicker.
    rows, points = rows[order], points[order]
    tally = Tally(aggregate, facts.time[rows])
    for steps in earlier:
        tally.add(steps, points, slice(None))
    later = np.minimum.accumulate(np.where(events.counts, facts.start, np.inf)[::-1])[::-1]
    if (later[rows] < facts.time[rows]).any():
        _add_in_turn(aggregate, events, rows, tally)
    elif len(rows) and later[0] < facts.time[rows].max():
        own = Steps(aggregate, facts.take(np.flatnonzero(events.counts)))
        tally.add(own, points, slice(None))
    values = np.full(len(events.asks), np.nan)
    values[rows] = _unless_lost(tally, lost, facts.time[rows], aggregate)
    return values, own


def _unless_lost(tally: Tally, lost: LostTimes, times: Floats, aggregate: Aggregate) -> Floats:
    return np.where(lost.reach(times, aggregate.seconds), np.nan, tally.values())


def _add_in_turn(aggregate: Aggregate, events: ArrivedFacts, rows: Integers, tally: Tally) -> None:
    """Where rows are out of time order, keep each from the facts that came after it.

    Each key's rows are halved again and again, and the second half of each part sees the first.
    """
    facts = events.facts
    _, group, sizes = np.unique(facts.key, return_inverse=True, return_counts=True)
    rank = np.empty(len(group), np.int64)
    rank[np.argsort(group, kind="stable")] = np.arange(len(group)) - np.repeat(
        sizes.cumsum() - sizes, sizes
    )
    for level in reversed(range(int(rank.max()).bit_length())):
        half = rank >> level
        part, is_second = (group * len(group) + half // 2).astype(np.float64), half % 2 == 1
        seen = np.flatnonzero(events.counts & ~is_second & ((half + 1) << level < sizes[group]))
        asking = np.flatnonzero(is_second[rows])
        if len(seen) and len(asking):
            steps = Steps(aggregate, facts._replace(key=part).take(seen))
            tally.add(steps, to_points(part[rows[asking]], facts.time[rows[asking]]), asking)
