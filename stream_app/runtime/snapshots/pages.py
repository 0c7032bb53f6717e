"""A model's stored values, from Redis to pages and back. Only a page is in memory at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from stream_app.engine.errors import quoted
from stream_app.runtime.ports import Store, TableWrite
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.limits import MIB
from stream_app.wire.snapshot import Page
from stream_app.wire.state import Listing, ModelState
from stream_app.wire.stored import FormatError

_PAGE_BYTES = 4 * MIB
_KEYS_A_READ = 1000
_KINDS = (tables.STATES, *tables.CONTENT_TABLES)


class Copier:
    """Reads a model that nothing changes meanwhile, and checks every value on the way."""

    def __init__(self, store: Store, partition: int, model: str) -> None:
        self._store, self._partition, self._model = store, partition, model
        self._upgrades = {kind: TableWrite(_table(kind, model)) for kind in _KINDS}

    @property
    def upgrades(self) -> list[TableWrite]:
        """The values of format 1 that `pages` met, each with a checksum."""
        return [write for write in self._upgrades.values() if write.puts]

    def pages(self, listing: Listing) -> Iterator[bytes]:
        """Raise Damaged before the last page, unless the model is whole."""
        model = self._model
        value = self._store.get(self._partition, tables.STATES, [model])[0] or b""
        state = stored.load(value, ModelState, "the model's stored state", model)
        if stored.is_older(value):
            value = self._upgrades[tables.STATES].puts[model] = stored.dump(state, model)
        page = defaultdict[str, dict[str, bytes]](dict, {tables.STATES: {model: value}})
        size, counts = len(value), Counter[str]()
        for kind, key, value in self._values():
            page[kind][key] = value
            counts[kind] += 1
            if (size := size + len(key) + len(value)) > _PAGE_BYTES:
                yield stored.dump(Page(page))
                page.clear()
                size = 0
        tables.check_sizes(model, state, counts.__getitem__)
        yield stored.dump(Page(page, listing))

    def _values(self) -> Iterator[tuple[str, str, bytes]]:
        place, kinds = (self._store, self._partition), tables.CONTENT_TABLES
        by_kind = {kind: tables.StoredTable(*place, _table(kind, self._model)) for kind in kinds}
        with tables.read_ahead(*place, by_kind, kinds):
            for kind, table in by_kind.items():
                what = f"an entry of the table `{table.name}`"
                for ranks in table.ranked(0) if kind in tables.AGEING_TABLES else _unranked(table):
                    for key, value in table.each(list(ranks)):
                        stored.verify(value, what, key)
                        if ranks[key] is not None and ranks[key] != tables.rank_of(value, key):
                            raise tables.disordered(table.name)
                        if stored.is_older(value):
                            value = self._upgrades[kind].puts[key] = stored.reframe(value, key)
                        yield kind, key, value


def _unranked(table: tables.StoredTable) -> Iterator[Mapping[str, int | None]]:
    keys = table.stored_keys()
    for start in range(0, len(keys), _KEYS_A_READ):
        yield dict.fromkeys(keys[start : start + _KEYS_A_READ])


def erasing(model: str) -> list[TableWrite]:
    """Give the writes that remove all of a model but its listing."""
    cleared = [TableWrite(_table(kind, model), clear=True) for kind in tables.CONTENT_TABLES]
    return [TableWrite(tables.STATES, deletes={model}), *cleared]


def filling(model: str, page: Page) -> list[TableWrite]:
    writes = []
    for kind, values in page.tables.items():
        if kind not in _KINDS:
            raise FormatError(f"the snapshot has a table {quoted(kind)}, from a newer release")
        ranked = values if kind in tables.AGEING_TABLES else {}
        ranks = {key: tables.rank_of(value, key) for key, value in ranked.items()}
        writes.append(TableWrite(_table(kind, model), puts=values, ranks=ranks))
    return writes


def _table(kind: str, model: str) -> str:
    return kind if kind == tables.STATES else tables.model_table(kind, model)
