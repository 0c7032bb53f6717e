"""What has happened to each name, for a selector in the user's own process.

Blocks of verdicts are kept as they are, so recording costs nothing for each candidate. When a block
grows old, only what passed its test is kept of it.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stream_app.engine.investing.request import Request
from stream_app.engine.upkeep.keeper import Change
from stream_app.engine.verdicts import Status, Verdicts

RECENT_CANDIDATES = 250_000
LASTING_ENTRIES = 10_000
# A block takes as much memory as so many candidates in it.
_BLOCK_WEIGHT = 25
_ASKED = ("source", "by", "ref", "expression")


@dataclass(frozen=True)
class Happening:
    """A verdict on a name, or a later change of its status."""

    name: str
    number: int
    """It counts the selector's requests and changes."""
    row: int
    """How many rows had entered by then."""
    action: str
    """propose, check, adopt, release or retire; or what the model did itself: revisit or review."""
    status: str
    code: str
    reason: str
    rows: int
    source: str | None = None
    by: str | None = None
    ref: str | None = None
    expression: str | None = None
    gain_interval: tuple[float, float] | None = None
    on: str | None = None
    """The key, if the values came from a table."""
    as_of: bool = False


class _Block(NamedTuple):
    number: int
    row: int
    request: Request
    verdicts: Verdicts

    def at(self, index: int) -> Happening:
        verdict, asked = self.verdicts[index], self.request
        found = str(verdict.status), verdict.code, verdict.reason, verdict.rows
        happening = Happening(verdict.name, self.number, self.row, asked.action, *found)
        who: dict[str, Any] = {key: getattr(asked, key) for key in _ASKED}
        who |= vars(asked.join) if asked.join else {}
        return replace(happening, gain_interval=verdict.gain_interval, **who)


class PastVerdicts:
    def __init__(self) -> None:
        self.is_kept = True
        self._recent: deque[_Block] = deque()
        self._lasting: deque[Happening] = deque(maxlen=LASTING_ENTRIES)
        self._weight = self._count = 0
        self._asked: Request | None = None

    def add_verdicts(self, verdicts: Verdicts, request: Request, row: int) -> None:
        if not self.is_kept:
            return
        self._count += 1
        self._recent.append(_Block(self._count, row, request, verdicts))
        self._weight += len(verdicts) + _BLOCK_WEIGHT
        while self._weight - len(self._recent[0].verdicts) - _BLOCK_WEIGHT >= RECENT_CANDIDATES:
            old = self._recent.popleft()
            self._weight -= len(old.verdicts) + _BLOCK_WEIGHT
            passed = old.verdicts.having(Status.ACCEPTED, Status.PASSED, Status.HELD)
            self._lasting += map(old.at, np.flatnonzero(passed).tolist())

    @contextmanager
    def asked(self, request: Request) -> Iterator[None]:
        """Put the changes that come meanwhile down to this request."""
        self._asked = request
        try:
            yield
        finally:
            self._asked = None

    def add_change(self, change: Change, row: int) -> None:
        asked = self._asked
        if self.is_kept:
            self._count += 1
            action = "review" if asked is None else "retire"
            found = change.status, change.code, change.reason, change.rows
            happening = Happening(change.name, self._count, row, action, *found)
            if asked is not None:
                happening = replace(happening, by=asked.by, ref=asked.ref)
            self._lasting.append(happening)

    def of(self, name: str) -> list[Happening]:
        found = [*(each for each in self._lasting if each.name == name), *self._in_blocks(name)]
        return sorted(found, key=lambda each: each.number)

    def _in_blocks(self, name: str) -> Iterator[Happening]:
        for block in self._recent:
            yield from (block.at(i) for i, each in enumerate(block.verdicts.names) if each == name)
