"""The stored facts of a model's aggregates, in pages that follow from the facts' numbers alone."""

from collections.abc import Mapping, Sequence

from stream_app.engine.columns import Floats
from stream_app.engine.past.steps import Facts
from stream_app.engine.past.track import PAGE, Track, TrackState
from stream_app.runtime.storage.tables import StoredTable
from stream_app.wire import stored
from stream_app.wire.packing import PackedColumn, pack_floats, unpack_floats


class FactPages:
    def __init__(self, table: StoredTable, saved: Sequence[TrackState]) -> None:
        self._table, self._saved = table, {each.number: each for each in saved}

    def load(self, state: TrackState) -> Mapping[int, Floats]:
        numbers = {_key(state, number): number for number in state.pages}
        what, pages = f"an entry of the table `{self._table.name}`", {}
        for key, value in self._table.each(list(numbers)):
            flat = unpack_floats(stored.load(value, PackedColumn, what, key).numbers)
            pages[numbers[key]] = flat.reshape(-1, len(Facts._fields))
        return pages

    def save(self, tracks: Sequence[Track]) -> None:
        earlier, self._saved = self._saved, {each.state.number: each.state for each in tracks}
        for state in earlier.values():
            now = self._saved.get(state.number)
            kept_from = state.pages.stop if now is None else min(now.pages.start, state.pages.stop)
            for number in range(state.pages.start, kept_from):
                self._table.delete(_key(state, number))
        for track in tracks:
            state = track.state
            end = earlier[state.number].end if state.number in earlier else 0
            for number in (
                range(max(end // PAGE, state.pages.start), state.pages.stop)
                if end < state.end
                else ()
            ):
                page, key = PackedColumn(pack_floats(track.page(number))), _key(state, number)
                self._table.put(key, stored.dump(page, key))


def _key(state: TrackState, page: int) -> str:
    return f"{state.number}/{page}"
