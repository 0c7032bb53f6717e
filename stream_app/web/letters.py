"""The dead-letter topic, read backwards a page at a time.

A page begins at a *cursor*, which has an offset for each partition, as in "12.0.7". All before
those offsets is still to come, so later letters never shift a page.
"""

import heapq
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Struct

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.ports import Message, Place
from stream_app.wire.limits import MIB
from stream_app.wire.parts import Heading

_PAGE_LETTERS = 20
_RUN_MESSAGES = 20
_RUNS_KEPT = 512
# One request looks at no more than about this much, so a page of huge letters may be short.
_MOST_MESSAGES, _MOST_BYTES = 1000, 64 * MIB
_CURSOR = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18})*")


class Letter(Struct, frozen=True):
    """A dead letter without its original bytes."""

    reason: str
    cause: str
    topic: str
    partition: int
    offset: int
    time: float = 0.0
    """When the letter was written."""
    model: str | None = None
    id: str = ""


class LetterPage(Struct, frozen=True):
    letters: list[Letter]
    """The newest first."""
    next: str | None
    """The cursor of the older ones, if there may be any."""


class _LetterEvent(Heading, kw_only=True):
    data: Letter
    subject: str | None = None


class _Glimpse(NamedTuple):
    """What is kept of a message."""

    time: float
    offset: int
    partition: int
    size: int
    letter: Letter | None
    """None for a later part of a letter, and for somebody else's message."""


class _Extent(NamedTuple):
    topic_id: str
    partition: int
    first: int
    end: int


class DeadLetters:
    """Threads may share it."""

    def __init__(self, topic: str, log: KafkaLog) -> None:
        self._topic, self._log = topic, log
        self._run = lru_cache(_RUNS_KEPT)(self._read)

    def page(self, before: str | None = None) -> LetterPage:
        extents = self._extents()
        if before is not None:
            if not _CURSOR.fullmatch(before):
                raise InputError(f"`before` must be the `next` of a page, not {quoted(before)}")
            # A partition that was added since then has only later letters.
            ends = dict(enumerate(map(int, before.split("."))))
            extents = [e._replace(end=min(e.end, ends.get(e.partition, 0))) for e in extents]
        return self._page(extents, _PAGE_LETTERS)

    def survey(self) -> tuple[LetterPage, int, int | None]:
        """Give the first page, the number of messages, and that of letters if they are few."""
        extents = self._extents()
        messages = sum(max(0, each.end - each.first) for each in extents)
        whole = self._page(extents, messages) if messages <= _MOST_MESSAGES else None
        count = len(whole.letters) if whole and whole.next is None else None
        return self._page(extents, _PAGE_LETTERS), messages, count

    def _extents(self) -> list[_Extent]:
        found = self._log.describe([self._topic]).get(self._topic)
        if found is None:
            return []
        places = (Place(self._topic, number) for number in range(found.partitions))
        return [
            _Extent(found.id, each.partition, self._log.bounds(each)[0], self._log.stable_end(each))
            for each in places
        ]

    def _page(self, extents: Sequence[_Extent], most: int) -> LetterPage:
        letters: dict[str, Letter] = {}  # by id, since one may be sent again
        ends, size = [each.end for each in extents], 0
        newest_first = heapq.merge(*map(self._backwards, extents), reverse=True)
        for count, each in enumerate(newest_first):
            is_full = each.letter and each.letter.id not in letters and len(letters) == most
            if is_full or count == _MOST_MESSAGES or size > _MOST_BYTES:
                return LetterPage(list(letters.values()), ".".join(map(str, ends)))
            ends[each.partition], size = each.offset, size + each.size
            if each.letter:
                letters.setdefault(each.letter.id, each.letter)
        return LetterPage(list(letters.values()), None)

    def _backwards(self, extent: _Extent) -> Iterator[_Glimpse]:
        end = extent.end
        while end > extent.first:
            # Runs are aligned, so that new letters leave the earlier ones in the cache.
            start = max(extent.first, (end - 1) // _RUN_MESSAGES * _RUN_MESSAGES)
            yield from reversed(self._run(extent._replace(first=start, end=end)))
            end = start

    def _read(self, run: _Extent) -> list[_Glimpse]:
        messages = self._log.read(Place(self._topic, run.partition), run.first, run.end)
        return [_glimpse(message, run.partition) for message in messages]


def _glimpse(message: Message, partition: int) -> _Glimpse:
    time, value, letter = (message.timestamp or 0) / 1000, message.value or b"", None
    try:
        event = msgspec.json.decode(value, type=_LetterEvent)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass  # Anyone who may write to the topic can put other things in it.
    else:
        if event.part == 0:
            more = {"time": time, "model": event.subject, "id": event.whole_id}
            letter = msgspec.structs.replace(event.data, **more)
    return _Glimpse(time, message.offset, partition, len(value), letter)
