"""The fields that a model computes as rows arrive: its aggregates, and its tables' columns.

`joined` has the invariants for tables. For aggregates:

- A row gets each aggregate's value once, when its time and key are first known. The value is kept
  with the row as a field of the aggregate's name, so the rest of the engine sees only fields.
- A row gives each aggregate at most one fact, when all that it needs is first known. A later
  correction changes neither.
- An aggregate is tracked while a selected, held or passed feature reads it. Before that it is
  computed from the rows that the model has, and nothing is written unless the feature is kept.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stream_app.engine.columns import Column, Floats, Mask, missing
from stream_app.engine.config import LABEL_SETTINGS, SelectorSettings
from stream_app.engine.data.cells import CELL_BYTES
from stream_app.engine.data.lost import LostTimes
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.sparse import MixedColumns, parts_of
from stream_app.engine.errors import InputError
from stream_app.engine.expression import parse_expression
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.operations import RESIDUAL, ROW_TIME, Aggregate
from stream_app.engine.past import events
from stream_app.engine.past.events import Reading
from stream_app.engine.past.homes import Host, RowHome, WindowHome
from stream_app.engine.past.joined import JoinedFields
from stream_app.engine.past.lookup import LookupState
from stream_app.engine.past.track import (
    ArrivedFacts,
    Track,
    TrackState,
    cells_of,
    epoch_for,
    look_back,
)
from stream_app.engine.spelling import LARGEST_VALUE

MAX_AGGREGATES = 64


@dataclass(frozen=True)
class PastState:
    tracks: tuple[TrackState, ...] = ()
    started: int = 0
    """How many tracks there have been."""
    is_timed: bool = False
    """Whether rows have event times. If not, aggregates go by when they were sent."""
    lookups: tuple[LookupState, ...] = ()

    @property
    def page_count(self) -> int:
        return sum(len(t.pages) for t in self.tracks) + sum(len(e.pages) for e in self.lookups)

    def without_pages(self) -> "PastState":
        """Keep what describes the features. That serves to read a model, but not to go on."""
        return PastState(lookups=tuple(replace(each, entries=0) for each in self.lookups))


Pages = Callable[[TrackState | LookupState], Mapping[int, Column]]


class Past:
    def __init__(
        self,
        fitted: FittedWindow,
        expressions: Callable[[], Iterable[str]],
        joined: JoinedFields,
        state: PastState,
        pages: Pages | None,
    ) -> None:
        """`expressions` gives those of all the features that are selected, held or passed."""
        self.joined = joined
        self._fitted, self._expressions, self._started = fitted, expressions, state.started
        self._is_timed = state.is_timed
        self._tracks: dict[str, Track] = {}
        self._tracked_for: list[str] | None = None  # the expressions when it was last pruned
        for each in state.tracks:
            if pages is None:
                raise InputError("this selector has aggregates, so it needs their `pages` too")
            self._tracks[each.name] = Track(self._needed()[each.name], each, pages(each))

    @property
    def host(self) -> Host | None:
        return self.joined.host

    @property
    def tracks(self) -> list[Track]:
        """Those that a feature still needs."""
        if self._tracks and (expressions := list(self._expressions())) != self._tracked_for:
            self._tracked_for = expressions
            for name in self._tracks.keys() - self._needed().keys():
                del self._tracks[name]
        return list(self._tracks.values())

    @property
    def cells(self) -> int:
        tracked = sum(cells_of(each.aggregate, each.state.epoch) for each in self.tracks)
        return tracked + self.joined.cells

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.tracks) + CELL_BYTES * self.joined.cells

    def snapshot(self) -> PastState:
        tracks = tuple(each.state for each in self.tracks)
        lookups = tuple(each.state for each in self.joined.lookups.values())
        return PastState(tracks, self._started, self._is_timed, lookups)

    def pages(self, state: TrackState | LookupState) -> Mapping[int, Column]:
        """Copy a track's facts or a table's entries, for `Selector.restore`."""
        kept = self._tracks if isinstance(state, TrackState) else self.joined.lookups
        return {number: kept[state.name].page(number) for number in state.pages}

    def check_settings(self, settings: SelectorSettings) -> None:
        """Refuse settings under which the tracked aggregates would mean something else."""
        if self.joined.lookups:
            settings.require_own_model("A table")
        for track in self.tracks:
            settings.require_own_model("An aggregate")
            read = (*LABEL_SETTINGS, *["baseline"] * (RESIDUAL in track.aggregate.reads))
            for name in read if track.aggregate.reads_label else ():
                if getattr(settings, name) != getattr(self._fitted.settings, name):
                    raise InputError(
                        f"{name} cannot change while a selected, held or passed feature reads past "
                        "labels by it. Retire those features first, and then propose them again"
                    )

    def follow_settings(self) -> None:
        """Algorithm 1 does not note what it drops, so a move from it assumes the worst."""
        window = self._fitted.window
        if not self._fitted.settings.switches.own_model:
            window.lost = None
        elif window.lost is None:
            oldest = Reading(WindowHome(window).rows(()), self._fitted.settings).times
            latest = np.fmax.reduce(oldest[: 1 + len(oldest) // 100], initial=-LARGEST_VALUE)
            window.lost = LostTimes(((-LARGEST_VALUE, float(latest)),) if window.first else ())

    def arrive(self, rows: Rows) -> Rows:
        """Note new events, and give them back with the values that their rows now get."""
        tracks, joins = self.tracks, self.joined.concerns(rows)
        if not (tracks or joins) or not len(rows):
            return rows
        fields = events.fields_for((each.aggregate for each in tracks), self._fitted.settings)
        kept, values = self._kept(rows), {}
        known_of = self._recall(rows, kept, sorted(fields.union(self.joined.fields * joins)))
        if joins:  # First, since an aggregate may read a table's column.
            rows = self.joined.arrive(rows, known_of)
        if not tracks:
            return rows
        earlier, later = known_of(rows)
        before, after = None if earlier is None else self._reading(earlier), self._reading(later)
        for track in tracks:
            facts, counts, asks = after.events(track.aggregate)
            if before is not None:
                known = before.events(track.aggregate)
                counts, asks = counts & ~known.counts, asks & ~known.asks
            values[track.aggregate.name] = track.advance(
                ArrivedFacts(facts, counts & kept, asks & kept)
            )
        return replace(rows, features=MixedColumns({**parts_of(rows.features), **values}))

    @contextmanager
    def trying(self, text: str | None, keys: Iterable[str] = ()) -> Iterator[str]:
        """Let an expression's aggregates be read, and track those that a feature then needs.

        The fields `keys` count as groups meanwhile. It gives a note for the verdict.
        """
        expression, fitted = None if text is None else parse_expression(text), self._fitted
        if expression is None or not (expression.aggregates or ROW_TIME in expression.columns):
            with fitted.grouped(keys):
                yield ""
            return
        fitted.settings.require_own_model("An aggregate or time()")
        tracked = {each.aggregate.name for each in self.tracks}
        new = [each for each in expression.aggregates if each.name not in tracked]
        fields = events.fields_for(expression.aggregates, fitted.settings)
        if not tracked:
            self._is_timed = not np.isnan(fitted.window.times).all()
        own = self._reading(WindowHome(fitted.window).rows(fields))
        if np.isnan(own.times).all():
            raise InputError(
                "it needs the rows' times, and no row in the window has one", "no_times"
            )
        seed = self._seed(new) if new else None
        derived = (
            {} if seed is None else {n: v[: len(fitted.window)] for n, v in seed.values.items()}
        )
        with fitted.trying(derived, (*own.groups(expression.aggregates), *fitted.entities(keys))):
            yield "" if seed is None else _explain(own, new, seed.lost)
            if seed is not None and self._needed().keys() >= seed.values.keys():
                self._track(new, seed)

    def _needed(self) -> dict[str, Aggregate]:
        parsed = map(parse_expression, self._expressions())
        return {each.name: each for expression in parsed for each in expression.aggregates}

    def _homes(self) -> list[RowHome]:
        return [WindowHome(self._fitted.window), *(self.host.homes() if self.host else ())]

    def _recall(self, rows: Rows, kept: Mask, fields: list[str]) -> events.Recall:
        """Look up what the model has of these events' rows. One that is left out adds nothing."""
        ids = rows.ids or []
        if ids and not kept.all():
            ids = [each if stays else None for each, stays in zip(ids, kept.tolist(), strict=True)]
        named = list(filter(None, ids))
        found = [each for home in self._homes() if named and (each := home.find(ids, fields))]
        if not found and len(set(named)) == len(named):
            return lambda given: (None, given)
        earlier = Rows(np.full(len(rows), np.nan))
        for each in found:
            earlier = events.with_earlier(each, earlier, fields)[1]
        return lambda given: events.with_earlier(replace(given, ids=ids), earlier, fields)

    def _reading(self, rows: Rows) -> Reading:
        return Reading(replace(rows, sent=None) if self._is_timed else rows, self._fitted.settings)

    def _kept(self, rows: Rows) -> Mask:
        """Mark the events that the model does not leave out. Only a service lets rows wait."""
        kept, entered = ~missing(rows.y), set[str]()
        if kept.all():
            return kept
        for at, row_id in enumerate(rows.ids or ()):
            if row_id and (
                kept[at] or self.host or row_id in entered or self._fitted.window.has_row(row_id)
            ):
                kept[at] = True
                entered.add(row_id)
        return kept

    def _seed(self, aggregates: list[Aggregate]) -> "_Seed":
        window, settings = self._fitted.window, self._fitted.settings
        for each in aggregates:
            events.check_aggregate(each, settings)
        if len(self._tracks) + len(aggregates) > MAX_AGGREGATES:
            raise InputError(
                f"a model's features may read {MAX_AGGREGATES} aggregates", "too_large"
            )
        fields = sorted(events.fields_for(aggregates, settings))
        parts = [home.rows(fields) for home in self._homes()]
        rows = events.stacked(parts, fields)
        epoch = epoch_for(max(window.capacity, len(rows)))
        if self.host is not None:
            self.host.reserve(sum(cells_of(each, epoch) + len(rows) for each in aggregates))
        reading, lost = self._reading(rows), LostTimes(window.lost.spans if window.lost else ())
        assert rows.sent is not None
        order = np.lexsort((rows.sent, reading.times))
        seed = _Seed({}, {}, list(map(len, parts)), epoch, lost)
        for each in aggregates:
            seed.events[each.name] = arrived = reading.events(each).take(order)
            seed.values[each.name] = values = np.empty(len(rows))
            values[order] = look_back(each, arrived, lost, iter(()))[0]
        return seed

    def _track(self, aggregates: list[Aggregate], seed: "_Seed") -> None:
        stops, self._tracked_for = np.cumsum(seed.sizes).tolist(), None
        for home, size, stop in zip(self._homes(), seed.sizes, stops, strict=True):
            home.write({name: values[stop - size : stop] for name, values in seed.values.items()})
        for each in aggregates:
            state = TrackState(each.name, self._started, seed.epoch, lost=seed.lost.spans)
            self._started += 1
            track = self._tracks[each.name] = Track(each, state, {})
            facts, counts, _ = seed.events[each.name]
            track.advance(ArrivedFacts(facts, counts, np.zeros_like(counts)))


class _Seed(NamedTuple):
    """New aggregates on all the rows that a model has, one home after another."""

    values: dict[str, Floats]
    events: dict[str, ArrivedFacts]
    sizes: list[int]
    epoch: int
    lost: LostTimes


def _explain(own: Reading, aggregates: Iterable[Aggregate], lost: LostTimes) -> str:
    longest = max(each.seconds for each in aggregates)
    if 2 * (count := int(lost.reach(own.times, longest).sum())) < len(own.times):
        return ""
    return (
        f"For {count:,} of the window's rows, its span reaches rows that the model has dropped, so "
        "they have no value. Try a shorter span or a larger window. Rows that never got their "
        "label are dropped too, after label_seconds."
    )
