"""Searching a ledger in the store, while its model's owner goes on writing.

The extent and the slips are read as of one moment, and volumes never change. So only two things
can come between: the oldest volumes are dropped, or the model is replaced. A search goes through
the indexes from the newest back, a batch at a time, and reads only the answers that it returns.
"""

import heapq
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, islice
from typing import NamedTuple

from msgspec.structs import asdict

from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.model.disclosure import withheld
from stream_app.runtime.model.ledger import EXTENT, shelf_of
from stream_app.runtime.model.ledger_shelf import (
    RETENTION,
    VOLUME_ENTRIES,
    WHAT,
    expand,
    joined,
    slip_key,
    volume_keys,
)
from stream_app.runtime.ports import Store
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.events_out import Answer
from stream_app.wire.ledger import (
    ENTRY_STATUSES,
    LedgerEntry,
    LedgerExtent,
    LedgerPage,
    LedgerQuery,
    Occasion,
    ShelfName,
    Slip,
    VolumeIndex,
)
from stream_app.wire.limits import MIB
from stream_app.wire.state import ModelState
from stream_app.wire.stored import Damaged
from stream_app.wire.views import ModelView

_FIRST_BATCH, _LARGEST_BATCH = 8, 512


class _Hit(NamedTuple):
    number: int
    occasion: Occasion
    shelf: ShelfName
    volume: int
    """The one after the last stands for the slips."""
    at: int


class LedgerSearch:
    def __init__(self, store: Store, model: ModelView, query: LedgerQuery) -> None:
        self._store, self._model, self._query = store, model, query
        self._table = tables.model_table(tables.LEDGER, model.model)
        self._sieve = _Sieve(query)

    def page(self) -> LedgerPage:
        """Raise Damaged if a value is wrong or missing, as it also is when a model is replaced."""
        shelves = self._sieve.shelves
        keys = [EXTENT, *(slip_key(each, n) for each in shelves for n in range(VOLUME_ENTRIES))]
        values = dict(zip(keys, self._get(keys), strict=True))
        if (extent := values[EXTENT]) is None:
            return self._unbegun()
        self._extent = self._latest = stored.load(extent, LedgerExtent, WHAT, EXTENT)
        self._unbound: dict[ShelfName, tuple[VolumeIndex, list[Answer]]] = {}
        for shelf in shelves:
            keys = [slip_key(shelf, n) for n in range(self._extent.shelves[shelf].slips)]
            slips = [stored.load(values[key] or b"", Slip, WHAT, key) for key in keys]
            self._unbound[shelf] = joined(slips)
        limit = self._query.limit
        hits = list(islice(heapq.merge(*map(self._hits, shelves), reverse=True), limit + 1))
        entries = [each for shelf in shelves for each in self._entries(shelf, hits[:limit])]
        entries.sort(key=lambda each: -each.number)
        self._look_again()
        following = hits[limit - 1].number if len(hits) > limit else None
        return LedgerPage(entries, following, self._latest.forgotten, self._latest.forgotten_until)

    def _unbegun(self) -> LedgerPage:
        """The model has made no decision yet, or only under a release that kept no ledger."""
        name, partition = self._model.model, self._model.partition
        (value,) = self._store.get(partition, tables.STATES, [name])
        if value is None:
            raise Damaged(f"{WHAT} is missing. {self._model.problem or ''}".strip())
        state = stored.load(value, ModelState, "the model's stored state", name)
        if state.ledger is not None:
            raise Damaged(f"{WHAT} is missing")
        earlier = sum(state.counts.candidates.values())
        return LedgerPage([], None, earlier, state.clock if earlier else None)

    def _hits(self, shelf: ShelfName) -> Iterator[_Hit]:
        extent = self._extent.shelves[shelf]
        yield from self._sieve.hits(self._unbound[shelf][0], shelf, extent.end)
        volumes = range(self._newest_wanted(shelf), extent.first - 1, -1)
        for numbers, values in self._read(shelf, volumes, 0):
            for number, index in zip(numbers, expand(values, VolumeIndex), strict=True):
                yield from self._sieve.hits(index, shelf, number)

    def _newest_wanted(self, shelf: ShelfName) -> int:
        """Find the last volume that begins before the cursor, so that a late page costs no more."""
        extent, before = self._extent.shelves[shelf], self._query.before
        if before is None:
            return extent.end - 1

        def first_number(volume: int) -> int:
            for _, values in self._read(shelf, [volume], 0):
                return next(expand(values, VolumeIndex)).occasions[0].first
            return 0

        return bisect_right(range(extent.end), before - 1, extent.first, key=first_number) - 1

    def _entries(self, shelf: ShelfName, hits: Sequence[_Hit]) -> Iterator[LedgerEntry]:
        by_volume: dict[int, list[_Hit]] = {}
        for hit in hits:
            if hit.shelf == shelf:
                by_volume.setdefault(hit.volume, []).append(hit)
        for hit in by_volume.pop(self._extent.shelves[shelf].end, ()):
            yield self._entry(hit, self._unbound[shelf][1][hit.at])
        for numbers, values in self._read(shelf, list(by_volume), 1):
            for number, answers in zip(numbers, expand(values, list[Answer]), strict=True):
                yield from (self._entry(hit, answers[hit.at]) for hit in by_volume[number])

    def _entry(self, hit: _Hit, answer: Answer) -> LedgerEntry:
        if self._model.settings.get("disclosure") != "full":  # It may have been, at the verdict.
            answer = withheld(answer)
        common = asdict(hit.occasion)
        del common["first"], common["count"]
        common["declared"] = (hit.occasion.declared or {}).get(answer.name)
        return LedgerEntry(number=hit.number, **common, **asdict(answer))

    def _read(
        self, shelf: ShelfName, volumes: Sequence[int], part: int
    ) -> Iterator[tuple[Sequence[int], list[tuple[str, bytes]]]]:
        """Give batches of one part of these volumes, which go back in time, while they are kept."""
        count = _FIRST_BATCH
        while volumes:
            keys = [volume_keys(shelf, number)[part] for number in volumes[:count]]
            values = self._get(keys, MIB)
            found = values.index(None) if None in values else len(values)
            pairs = zip(keys, values[:found], strict=False)
            yield volumes[:found], [(key, value or b"") for key, value in pairs]
            if found < len(values):
                self._look_again()
                if volumes[found] >= self._latest.shelves[shelf].first:
                    raise Damaged(f"{WHAT} is damaged: {keys[found]} is missing")
                return
            volumes, count = volumes[found:], min(4 * count, _LARGEST_BATCH)

    def _look_again(self) -> None:
        self._latest = stored.load(self._get([EXTENT])[0] or b"", LedgerExtent, WHAT, EXTENT)
        if self._latest.birth != self._extent.birth:
            raise Damaged(f"{WHAT} was replaced while it was read")

    def _get(self, keys: Sequence[str], most_bytes: int | None = None) -> list[bytes | None]:
        return self._store.get(self._model.partition, self._table, keys, most_bytes)


class _Sieve:
    """A query's conditions, which an index is enough to judge."""

    def __init__(self, query: LedgerQuery) -> None:
        self._query, self._search = query, folded(query.search or "")
        self._statuses = set(query.status.split(",")) if query.status else set(ENTRY_STATUSES)
        for word in sorted(self._statuses.difference(ENTRY_STATUSES)):
            raise InputError(f"{quoted(word)} is no status; use {', '.join(ENTRY_STATUSES)}")
        self.shelves = [each for each in RETENTION if each in map(shelf_of, self._statuses)]

    def hits(self, index: VolumeIndex, shelf: ShelfName, volume: int) -> Iterator[_Hit]:
        """Give the entries that match, the newest first."""
        query, search, names = self._query, self._search, index.names
        if query.name is not None and query.name not in names:
            return
        if query.status and self._statuses.isdisjoint(index.statuses):
            return
        in_names = search in folded("\n".join(names)) if search else True
        in_texts = bool(search) and search in folded("\n".join(_texts(index.occasions)))
        if not (in_names or in_texts):
            return
        ends = list(accumulate(each.count for each in index.occasions))
        for occasion, end in zip(reversed(index.occasions), reversed(ends), strict=True):
            if not self._is_asker(occasion):
                continue
            texts = _texts([occasion]) if in_texts else ()
            whole = not search or any(search in folded(text) for text in texts)
            start = end - occasion.count
            if query.before is not None:
                end = min(end, start + query.before - occasion.first)
            for at in range(end - 1, start - 1, -1) if whole or in_names else ():
                if (
                    query.name in (None, names[at])
                    and index.statuses[at] in self._statuses
                    and (whole or search in folded(names[at]))
                ):
                    yield _Hit(occasion.first + at - start, occasion, shelf, volume, at)

    def _is_asker(self, occasion: Occasion) -> bool:
        query = self._query
        return (
            query.by in (None, occasion.by)
            and query.source in (None, occasion.source)
            and query.ref in (None, occasion.ref)
        )


def _texts(occasions: Sequence[Occasion]) -> list[str]:
    return [text for o in occasions for text in (o.expression, o.source, o.by, o.ref) if text]


def folded(text: str) -> str:
    """Give a text without its case and its accents."""
    if text.isascii():
        return text.lower()
    return _accents().sub("", unicodedata.normalize("NFKD", text).casefold())


@cache
def _accents() -> re.Pattern[str]:
    marks = filter(unicodedata.combining, map(chr, range(0x10000)))
    return re.compile(f"[{''.join(marks)}]")
