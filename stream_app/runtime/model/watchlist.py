"""What lets a row pass the pending events by: which fields are scarce, and which ids are awaited.

All of it is a cache. It is empty in a model that was just loaded, and no answer depends on that.
"""

from collections.abc import Collection, Iterable
from functools import partial

import numpy as np

from stream_app.engine.columns import missing
from stream_app.engine.data.window import Window
from stream_app.runtime.model.runs import Coming
from stream_app.wire import limits


class ScarceFields:
    """Knows the fields that fewer than `needed` rows carry, and notices when one has enough."""

    def __init__(self, window: Window, needed: int, vectors: bool) -> None:
        self._window, self._needed, self._vectors = window, needed, vectors
        self._lacking: dict[str, int] = {}  # above 0, each field lacks at least so many rows
        self._watched: set[str] = set()  # those that someone was told are scarce

    def is_scarce(self, name: str) -> bool:
        """A vector has no more rows than its first field."""
        fields = (name, f"{name}.0")[: 1 + self._vectors]
        if scarce := all(map(self._lacks, fields)):
            self._watched.update(fields)
        return scarce

    def look_ahead(self, coming: Coming) -> None:
        """Let no row pass that may give enough to a field that was said to be scarce."""
        window, needed = self._window, self._needed
        names = self._watched.intersection(window.fields)
        if needed <= coming.count:
            names |= self._watched & coming.fields
        for name in [name for name in names if self._lacking.get(name, 0) <= coming.count]:
            if (lacking := needed - window.count(name)) <= 0:
                self._watched.remove(name)
                continue
            self._lacking[name], carrying = lacking, partial(coming.carrying, name)
            if (most := coming.reach(lacking - 1, carrying)) < coming.count:
                coming.allow(max(most, self._while_gaps_stay(name, coming)))

    def risen(self, fields: Iterable[str], rows: int) -> set[str]:
        """Note that so many rows came with these fields. Give those that may now have enough."""
        if len(self._lacking) > 2 * limits.COLUMNS:
            self._lacking.clear()
        found = set()
        for name in fields:
            if (lacking := self._lacking.get(name, 1)) > 0:
                self._lacking[name] = lacking - rows
                if not self._lacks(name):
                    found.add(name)
        return found

    def _while_gaps_stay(self, name: str, coming: Coming) -> int:
        """Count the rows that can pass while too many rows without the field stay as they are."""
        window, spare = self._window, self._window.capacity - self._needed
        if len(gaps := np.flatnonzero(missing(window.column(name)))) <= spare:
            return 0
        stay = window.capacity - len(window) + int(gaps[-1 - spare])
        return min(coming.reach(stay, coming.entering), coming.reach(0, coming.updates))

    def _lacks(self, name: str) -> bool:
        if name not in self._window.fields:
            self._lacking.pop(name, None)
            return True
        if self._lacking.get(name, 0) <= 0:
            self._lacking[name] = self._needed - self._window.count(name)
        return self._lacking[name] > 0


class AwaitedIds:
    """The row ids of all pending backfills, and for a while those of backfills that have left."""

    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._sizes: dict[str, int] = {}
        self._stale = 0

    def __contains__(self, event_id: str) -> bool:
        return event_id in self._sizes

    def __len__(self) -> int:
        return len(self._sizes)

    def add(self, event_id: str, ids: Collection[str]) -> None:
        self._ids.update(ids)
        self._sizes[event_id] = len(ids)

    def discard(self, event_id: str) -> None:
        """Once half the ids may be stale, all events are forgotten and must be added again."""
        self._stale += self._sizes.pop(event_id, 0)
        if self._stale and 2 * self._stale >= len(self._ids):
            self._ids, self._sizes, self._stale = set(), {}, 0

    def among(self, ids: Iterable[str | None]) -> set[str]:
        return self._ids.intersection(ids) if self._ids else set()
