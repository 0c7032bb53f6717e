"""Rows that trickle in: when they are read, and how long they wait for more of their model.

A fetch, a journal record and a model's turn each cost far more than a row. So while small messages
keep coming, their partitions *rest* between polls, and intake *holds* the rows that it has read. A
held row is safe, because its partition's offset is not committed beyond it.
"""

import heapq
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from stream_app.runtime.packer import Sourced
from stream_app.runtime.ports import Fetched
from stream_app.wire.journal import Origin
from stream_app.wire.limits import MIB

# So many fetches of small messages, with no pause between them, are a trickle.
_STREAK, _SMALL_BYTES = 8, 4096
_LONGEST_REST = 0.5
# A poll is made at the first step after a rest, and a step waits up to 0.2 s for other messages.
_LATENESS = 1.4
# For this long after a rest, the feed may not yet be asking for rows again.
_HANDOVER_SECONDS = 1.0
# A request waits while the rows before it are read, so beyond this many there is no rest.
_MOST_POLLED = 1000
_CROWDED_WAITS = 8
_HELD_BYTES = 64 * MIB
# What a held row takes besides its message, and each of its cells.
_ROW_BYTES, _CELL_BYTES = 500, 100


@dataclass
class _ModelRows:
    since: float
    rows: dict[Origin, list[Sourced]] = field(default_factory=dict)
    nbytes: int = 0


class HeldRows:
    """The rows that intake has read and not yet journalled, by model, the oldest first."""

    def __init__(self) -> None:
        self._models: dict[str, _ModelRows] = {}
        self._nbytes = 0

    def __len__(self) -> int:
        return len(self._models)

    def add(self, origin: Origin, rows: Mapping[str, list[Sourced]], since: float) -> None:
        for model, some in rows.items():
            held = self._models.get(model) or self._models.setdefault(model, _ModelRows(since))
            held.rows.setdefault(origin, []).extend(some)
            for row, message, _ in some:
                size = _ROW_BYTES + _CELL_BYTES * len(row.cells) + 2 * len(message.value or b"")
                held.nbytes += size
                self._nbytes += size

    def rows(self, model: str) -> Sequence[Sourced]:
        """Give them in the order in which they were sent, as far as each partition's allows."""
        runs = list(self._models[model].rows.values()) if model in self._models else []
        if len(runs) < 2:
            return list(chain(*runs))
        return list(heapq.merge(*runs, key=lambda each: each[1].timestamp or 0))

    def due(self, came_by: float, share: float = 0) -> Iterator[str]:
        """Name the models whose rows can wait no longer, and at least this share of all.

        The share spreads the work of models that began together.
        """
        least, excess = int(share * len(self._models)), self._nbytes - _HELD_BYTES
        for count, (model, held) in enumerate(self._models.items()):
            if count >= least and excess <= 0 and held.since > came_by:
                return
            excess -= held.nbytes
            yield model

    def first_offsets(self) -> dict[Origin, int]:
        firsts: dict[Origin, int] = {}
        for held in self._models.values():
            for origin, rows in held.rows.items():
                offset = rows[0][1].offset
                firsts[origin] = min(offset, firsts.get(origin, offset))
        return firsts

    def remove(self, models: Iterable[str]) -> None:
        self._nbytes -= sum(self._models.pop(m).nbytes for m in models if m in self._models)

    def keep_only(self, is_kept: Callable[[Origin], bool]) -> None:
        """Drop the rows of other partitions, whose next owner reads them again."""
        for held in self._models.values():
            held.rows = {origin: rows for origin, rows in held.rows.items() if is_kept(origin)}
        self.remove([model for model, held in self._models.items() if not held.rows])


class Pace:
    """Tells whether rows trickle, when to read them next, and which are to be journalled."""

    def __init__(self, gather_seconds: float) -> None:
        self._gather, self._rest = gather_seconds, min(gather_seconds / 8, _LONGEST_REST)
        self._streak = 0
        self._last_rows = self._next_poll = self._last_release = 0.0
        self._trickled = -math.inf
        self.last_read = 0.0
        """The rows that are read next came after this time."""

    @property
    def trickles(self) -> bool:
        return self._rest > 0 and self._streak >= _STREAK

    def is_due(self, now: float) -> bool:
        return not self.last_read <= now < self._next_poll

    def rested_lately(self, now: float) -> bool:
        return self.trickles or now - self._trickled < _HANDOVER_SECONDS

    def note(self, batches: Collection[Fetched], now: float) -> None:
        """Take note of what a fetch or a poll has given for the partitions of rows."""
        self._trickled = now if self.trickles else self._trickled
        sizes = [len(message.value or b"") for each in batches for message in each.messages]
        if sum(sizes) > _SMALL_BYTES * len(sizes) or any(b.end < b.high_water for b in batches):
            self.stop()
        elif sizes:
            self._streak, self._last_rows = self._streak + 1, now
        elif now - self._last_rows >= self._rest:
            self.stop()
        self.last_read, self._next_poll = now, now + self._rest * (len(sizes) < _MOST_POLLED)

    def release(self, now: float, held: HeldRows, is_crowded: bool) -> list[str]:
        """Name the models whose rows are to be journalled now. That is done once to a rest.

        While the journal `is_crowded`, more small records would only keep it so.
        """
        passed = now - self._last_release
        if not self.trickles or passed < 0:  # The clock may have been set back.
            self._last_release = now
            return list(held.due(math.inf))
        if is_crowded or passed < self._rest:
            return list(held.due(now - self._gather * (_CROWDED_WAITS if is_crowded else 1)))
        self._last_release, horizon = now, _LATENESS * self._rest
        return list(held.due(now + horizon - self._gather, min(passed, horizon) / self._gather))

    def stop(self) -> None:
        self._streak = 0

    def end(self) -> None:
        """Stop for good."""
        self._rest = 0
