"""The stored facts of a model's aggregates, and the entries of its tables.

Both lie in pages that follow from their numbers alone, and not from where the commits fell.
"""

from collections.abc import Iterable, Mapping

from stream_app.engine.columns import Column
from stream_app.engine.past.aggregates import Past, PastState
from stream_app.engine.past.lookup import LookupState
from stream_app.engine.past.steps import Facts
from stream_app.engine.past.track import PAGE, TrackState
from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire import stored
from stream_app.wire.packing import PackedColumn, pack_column, unpack_column


class FactPages:
    def __init__(self, table: StoredTable, saved: PastState) -> None:
        self._table, self._saved = table, saved

    def load(self, state: TrackState | LookupState) -> Mapping[int, Column]:
        numbers = {_key(state, number): number for number in state.pages}
        width = len(Facts._fields) if isinstance(state, TrackState) else state.page_width
        what, pages = f"an entry of the table `{self._table.name}`", {}
        for key, value in self._table.each(list(numbers)):
            flat = unpack_column(stored.load(value, PackedColumn, what, key))
            pages[numbers[key]] = flat.reshape(-1, width)
        return pages

    def save(self, past: Past) -> None:
        earlier, self._saved = self._saved, past.snapshot()
        self._delete(earlier.tracks, self._saved.tracks)
        self._delete(earlier.lookups, self._saved.lookups)
        ends = {each.number: each.end for each in earlier.tracks}
        for track in past.tracks:
            state = track.state
            if (end := ends.get(state.number, 0)) < state.end:
                for number in range(max(end // PAGE, state.pages.start), state.pages.stop):
                    self._put(_key(state, number), track.page(number))
        for lookup in past.joined.lookups.values():
            for number in sorted(lookup.unsaved):
                self._put(_key(lookup.state, number), lookup.page(number))
            lookup.unsaved.clear()

    def _delete(
        self, earlier: Iterable[TrackState | LookupState], now: Iterable[TrackState | LookupState]
    ) -> None:
        pages = {each.number: each.pages for each in now}
        for state in earlier:
            old, kept = state.pages, pages.get(state.number, range(0))
            before = range(old.start, min(kept.start, old.stop))
            for number in (*before, *range(max(kept.stop, old.start), old.stop)):
                self._table.delete(_key(state, number))

    def _put(self, key: str, page: Column) -> None:
        self._table.put(key, stored.dump(pack_column(page.ravel()), key))


def _key(state: TrackState | LookupState, page: int) -> str:
    return f"{'t' * isinstance(state, LookupState)}{state.number}/{page}"
