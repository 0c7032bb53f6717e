"""Rows and candidates as messages that fit: JSON when small, Arrow when large."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_app.engine.columns import Column
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.rows import Rows
from stream_app.wire import arrow, limits
from stream_app.wire.observations import to_json

_JSON_CELLS = 1_000
# About 4 MB of floats.
_MESSAGE_CELLS = 500_000
_MESSAGE_ROWS = 100_000


class CandidateEvent(NamedTuple):
    """One event, which gets its own decision, as the messages of its parts."""

    id: str
    names: list[str]
    messages: list[bytes]


def observation_messages(model: str, rows: Rows) -> list[bytes]:
    header = {"model": model, "categorical": sorted(rows.categorical)}

    def encode(start: int, stop: int) -> bytes:
        some = rows.take(slice(start, stop))
        if len(some) * (len(some.features) + 1) > _JSON_CELLS:
            return arrow.write_observations(header, some)
        return to_json(header, some)

    step = min(_MESSAGE_ROWS, _MESSAGE_CELLS // (len(rows.features) + 3))
    return [message for _, _, message in _fitting(encode, len(rows), step)]


def backfill_events(
    header: Mapping[str, Any], candidates: Candidates, ids: Sequence[str]
) -> Iterator[CandidateEvent]:
    """Cut candidates into events of whole columns, and an event that is too large into parts."""
    most = max(1, min(limits.EVENT_CANDIDATES, _MESSAGE_CELLS // len(ids)))
    widths = np.ones(len(candidates), dtype=np.int64)
    for j in candidates.wide:
        widths[j] = candidates.column(j)[:1].size
    if widths.max() > 1:
        most = min(most, limits.COLUMNS - limits.VECTOR_WIDTH)
    starts = np.flatnonzero(np.diff((widths.cumsum() - 1) // most, prepend=-1)).tolist()
    for start, stop in pairwise([*starts, len(candidates)]):
        names = list(candidates.names[start:stop])
        own = {
            **header,
            "id": f"{header['id']}/{start}" if len(starts) > 1 else header["id"],
            "categorical": [
                candidates.names[j]
                for j in range(start, stop)
                if candidates.categories.get(j, "") is None
            ],
        }
        values = _values(candidates, start, stop)
        messages = _parts(own, names, ids, values, int(widths[start:stop].sum()))
        yield CandidateEvent(own["id"], names, messages)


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
) -> list[bytes]:
    def encode(start: int, stop: int, **part: int) -> bytes:
        some_ids, rows = ids[start:stop], slice(start, stop)
        some = [each[rows] for each in values] if isinstance(values, list) else values[:, rows]
        if len(some_ids) * width > _JSON_CELLS:
            return arrow.write_candidates({**header, **part}, names, some_ids, some)
        lists = {"names": names, "ids": some_ids, "values": [each.tolist() for each in some]}
        return msgspec.json.encode({**header, **part, **lists})

    pieces = list(_fitting(encode, len(ids), min(_MESSAGE_ROWS, _MESSAGE_CELLS // width)))
    if len(pieces) == 1:
        return [pieces[0][2]]
    limits.check_count(len(pieces), limits.EVENT_PARTS, "parts of one backfill")
    return [encode(a, b, part=i, parts=len(pieces)) for i, (a, b, _) in enumerate(pieces)]


def _fitting(
    encode: Callable[[int, int], bytes], count: int, step: int
) -> Iterator[tuple[int, int, bytes]]:
    """Encode runs of rows, halving a run until it fits with room for its part's number."""
    start = 0
    while start < count:
        stop = min(start + step, count)
        message = encode(start, stop)
        if len(message) > limits.EVENT_BYTES - 1024 and stop - start > 1:
            step = (stop - start) // 2
            continue
        limits.check_count(len(message), limits.EVENT_BYTES, f"bytes in row {start}")
        yield start, stop, message
        start = stop
