"""Rows and candidates as messages that fit: JSON when small, Arrow when large."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_app.engine.columns import Column
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.rows import Rows
from stream_app.engine.errors import InputError
from stream_app.runtime.ports import Log, room_for
from stream_app.wire import arrow, limits
from stream_app.wire.observations import row_to_json, to_json

_JSON_CELLS = 1_000
# About 4 MB of floats.
_MESSAGE_CELLS = 500_000
_MESSAGE_ROWS = 100_000
# Each event repeats a table's keys, which cost far more to read than its numbers do.
_TABLE_CELLS = 4_000_000
# Enough for a part's number.
_SPARE_BYTES = 1024


class Room(NamedTuple):
    """What one message to a topic may hold."""

    log: Log
    topic: str

    def of(self, size: int) -> int:
        """Give the bytes to cut to, for a message that now has `size`."""
        room = room_for(self.log, self.topic, size + _SPARE_BYTES)
        return min(room, limits.EVENT_BYTES) - _SPARE_BYTES

    def check(self, size: int, what: str) -> None:
        """Refuse what cannot be cut. Where Kafka does not tell its limit, it is left to try."""
        limits.check_count(size, limits.EVENT_BYTES, f"bytes in {what}")
        if size > self.of(size) and size > (largest := self.log.largest(self.topic) or size):
            raise InputError(
                f"{size:,} bytes in {what} are more than the {largest:,} that a message to "
                f"{self.topic} may have; raise its max.message.bytes",
                "too_large",
            )


class CandidateEvent(NamedTuple):
    """One event, which gets its own decision, as the messages of its parts."""

    id: str
    names: list[str]
    messages: list[bytes]


def observation_messages(model: str, rows: Rows, room: Room) -> list[bytes]:
    header = {"model": model, "categorical": sorted(rows.categorical)}

    def encode(start: int, stop: int) -> bytes:
        some = rows.take(slice(start, stop))
        if len(some) * (len(some.features) + 1) <= _JSON_CELLS:
            return row_to_json(model, some) if len(some) == 1 else to_json(header, some)
        size = len(message := arrow.write_observations(header, some))
        return to_json(header, some) if size > room.of(size) and is_mostly_schema() else message

    @cache
    def is_mostly_schema() -> bool:
        """Each Arrow message repeats its schema, which is long where rows are very wide."""
        size = 2 * len(arrow.write_observations(header, rows.take(slice(0, 1))))
        return size > room.of(size)

    step = min(_MESSAGE_ROWS, _MESSAGE_CELLS // (len(rows.features) + 3))
    return [message for _, _, message in _fitting(encode, len(rows), step, room)]


def field_events(event: Mapping[str, Any], room: Room) -> Iterator[CandidateEvent]:
    """Give an event of `names` that rows carry, or several if the names alone are too long."""
    names, declared = event["names"], set(event["categorical"])

    def id_of(start: int, stop: int) -> str:
        return str(event["id"] if stop - start == len(names) else f"{event['id']}/{start}")

    def encode(start: int, stop: int) -> bytes:
        some = names[start:stop]
        own = {"id": id_of(start, stop), "names": some, "categorical": sorted(declared & {*some})}
        return msgspec.json.encode({**event, **own})

    for start, stop, message in _fitting(encode, len(names), len(names), room):
        yield CandidateEvent(id_of(start, stop), names[start:stop], [message])


def backfill_events(
    header: Mapping[str, Any], candidates: Candidates, ids: Sequence[str], room: Room
) -> Iterator[CandidateEvent]:
    """Cut candidates into events of whole columns, and an event that is too large into parts.

    So the topic's limit changes no event's id or verdict, unless one row of it nearly fills a part.
    """
    cells = _TABLE_CELLS if "on" in header else _MESSAGE_CELLS
    most = max(1, min(limits.EVENT_CANDIDATES, cells // len(ids)))
    widths = np.ones(len(candidates), dtype=np.int64)
    for j in candidates.wide:
        widths[j] = candidates.column(j)[:1].size
    if widths.max() > 1:
        most = min(most, limits.COLUMNS - limits.VECTOR_WIDTH)
    starts = np.flatnonzero(np.diff((widths.cumsum() - 1) // most, prepend=-1)).tolist()
    spans = deque(pairwise([*starts, len(candidates)]))
    while spans:
        start, stop = spans.popleft()
        names = list(candidates.names[start:stop])
        own = {
            **header,
            "id": header["id"] if len(names) == len(candidates) else f"{header['id']}/{start}",
            "categorical": [
                candidates.names[j]
                for j in range(start, stop)
                if candidates.categories.get(j, "") is None
            ],
        }
        values = _values(candidates, start, stop)
        if messages := _parts(own, names, ids, values, int(widths[start:stop].sum()), room):
            yield CandidateEvent(own["id"], names, messages)
        else:
            middle = (start + stop) // 2
            spans.extendleft([(middle, stop), (start, middle)])


def _values(candidates: Candidates, start: int, stop: int) -> NDArray[Any] | list[Column]:
    """Give an array with one row per candidate, or a list where there is text or a vector."""
    if not isinstance(candidates.values, np.ndarray):
        columns = candidates.values[start:stop]
        plain = all(column.dtype != object and column.ndim == 1 for column in columns)
        return np.stack(columns) if plain else columns
    block = candidates.values[:, start:stop].T
    return np.ascontiguousarray(block, np.float32 if block.dtype == np.float32 else np.float64)


def _parts(
    header: Mapping[str, Any],
    names: list[str],
    ids: Sequence[str],
    values: NDArray[Any] | list[Column],
    width: int,
    room: Room,
) -> list[bytes]:
    """Give no parts if the event should have fewer columns, whose names each part repeats."""

    def encode(start: int, stop: int, **part: int) -> bytes:
        some_ids, rows = ids[start:stop], slice(start, stop)
        some = [each[rows] for each in values] if isinstance(values, list) else values[:, rows]
        own = {**header, **part} | ({"as_of": header["as_of"][rows]} if "as_of" in header else {})
        if len(some_ids) * width > _JSON_CELLS:
            return arrow.write_candidates(own, names, some_ids, some)
        lists = {"names": names, "ids": some_ids, "values": [each.tolist() for each in some]}
        return msgspec.json.encode(own | lists)

    step = min(_MESSAGE_ROWS, _MESSAGE_CELLS // width)
    size = len(first := encode(0, step))
    if size <= (most := room.of(size)):
        if step >= len(ids):
            return [first]
    elif len(names) > 1 and 2 * len(encode(0, 1)) > most:
        return []
    else:
        step = _shortened(min(step, len(ids)), size, most)
    spans = [(start, stop) for start, stop, _ in _fitting(encode, len(ids), step, room)]
    if len(spans) > limits.EVENT_PARTS:
        if "on" in header and len(names) > 1:
            return []
        raise InputError(
            f"the backfill would take {len(spans):,} messages to {room.topic}, and the limit is "
            f"{limits.EVENT_PARTS}; send fewer rows, or raise that topic's max.message.bytes",
            "too_large",
        )
    return [encode(*span, part=index, parts=len(spans)) for index, span in enumerate(spans)]


def _fitting(
    encode: Callable[[int, int], bytes], count: int, step: int, room: Room
) -> Iterator[tuple[int, int, bytes]]:
    """Encode runs of rows, shortening a run until it fits."""
    start = 0
    while start < count:
        stop = min(start + step, count)
        size = len(message := encode(start, stop))
        if stop - start > 1 and size > (most := room.of(size)):
            step = _shortened(stop - start, size, most)
            continue
        room.check(size, f"row {start}")
        yield start, stop, message
        start = stop


def _shortened(rows: int, size: int, most: int) -> int:
    """Aim a little lower, since later rows may be longer."""
    return max(1, int(0.95 * rows * most / size))
