"""How much memory an Arrow stream would take, learned without taking it.

A small stream can stand for much in two ways. Its buffers may be compressed, and its arrays may
hold values that have no bytes of their own: nulls, and repeats of a dictionary's entry or a view.
"""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, types

# Positions of fields in the tables of Arrow's Message.fbs, which pyarrow does not expose.
_HEADER, _DICTIONARY_DATA, _BUFFERS, _COMPRESSION = 2, 1, 2, 3
_OLD_COMPRESSION = b"ARROW:experimental_compression"
_VALUE_BYTES = 8
_VIEWS = {pa.string_view().id, pa.binary_view().id}
_TEXTS = {
    kind.id
    for kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.binary(1))
}


def buffer_sizes(stream: bytes) -> Iterator[int]:
    """Give the bytes of each buffer, once decompressed. A compressed one begins with that size."""
    for message in pa.ipc.MessageReader.open_stream(stream):
        if message.type not in ("record batch", "dictionary"):
            continue
        metadata, body = message.metadata.to_pybytes(), message.body
        batch = _follow(metadata, _number(metadata, "<I", 0), _HEADER)
        if message.type == "dictionary":
            batch = _follow(metadata, batch, _DICTIONARY_DATA)
        compressed = _follow(metadata, batch, _COMPRESSION) or _OLD_COMPRESSION in metadata
        if buffers := _follow(metadata, batch, _BUFFERS):
            count = _number(metadata, "<I", buffers)
            spans = np.frombuffer(metadata, "<i8", 2 * count, buffers + 4).reshape(-1, 2)
            for start, size in spans.tolist():
                yield max(0, size, _number(body, "<q", start) if compressed and size >= 8 else 0)


def spelled_out(array: Any) -> float:
    """Give an array's bytes with every value written in full; for odd nestings, an upper bound."""
    kind, size = array.type, float(_VALUE_BYTES * len(array))
    if types.is_primitive(kind):
        return size
    if isinstance(kind, pa.BaseExtensionType):
        return spelled_out(array.storage)
    if types.is_dictionary(kind):
        return size + _repeated(array.dictionary, array.indices.drop_null().to_numpy(), 1)
    if types.is_run_end_encoded(kind):
        runs = np.diff(array.run_ends.to_numpy().astype(float).clip(0, len(array)), prepend=0)
        return size + _repeated(array.values, np.arange(len(runs)), runs.clip(0))
    if types.is_struct(kind) or types.is_union(kind):
        fields = sum(spelled_out(array.field(at)) for at in range(kind.num_fields))
        return size + fields * (len(array) if types.is_union(kind) else 1)
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        each = _VALUE_BYTES if types.is_primitive(kind.value_type) else spelled_out(array.values)
        return size + each * float(array.sizes.to_numpy().clip(0).sum(dtype=float))
    if types.is_nested(kind):
        return size + spelled_out(array.values)
    lengths = _lengths(array)
    return size if lengths is None else size + float(lengths.sum())


def _repeated(values: Any, chosen: NDArray[Any], times: Any) -> float:
    """Give the bytes of the `chosen` values, each so many `times`."""
    lengths = _lengths(values)
    if lengths is not None and len(lengths):
        return float((lengths.take(chosen, mode="clip") * times).sum())
    if types.is_primitive(values.type) or types.is_decimal(values.type):
        return 0
    return spelled_out(values) * float(np.broadcast_to(times, len(chosen)).sum())


def _lengths(array: Any) -> NDArray[Any] | None:
    """Give the length of each text, or None for other values."""
    if array.type.id in _VIEWS and len(array):
        views = np.frombuffer(array.buffers()[1], "<i4", 4 * (array.offset + len(array)))
        return views[4 * array.offset :: 4].clip(0).astype(float)
    if array.type.id in _TEXTS:
        return np.asarray(compute.binary_length(array).fill_null(0), float).clip(0)
    return None


def _follow(metadata: bytes, table: int, field: int) -> int:
    """Give the position of what a FlatBuffers table's field points to, or 0 if it is absent."""
    layout = table - _number(metadata, "<i", table)
    entry = 4 + 2 * field
    at = _number(metadata, "<H", layout + entry) if entry < _number(metadata, "<H", layout) else 0
    return at and table + at + _number(metadata, "<I", table + at)


def _number(data: Any, layout: str, at: int) -> int:
    try:
        return int(struct.unpack_from(layout, data, at)[0])
    except struct.error:
        raise ValueError("a buffer lies outside its message") from None
