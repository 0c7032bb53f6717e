"""The messages in the bytes of a fetch, decompressed only as far as they are asked for.

Both Kafka libraries expand a whole record batch before they give its first message, whatever its
size. Here a batch is a stream, so the memory in use is that of one message. A message states its
size first, and one above `limits.RECORD_BYTES` is passed over and given as `Unreadable`.

The layout is in the section "Message format" of Kafka's documentation.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cramjam
import pyarrow as pa
from crc32c import crc32c
from kafka.record.util import decode_varint
from msgspec import Struct

from stream_app.engine.errors import InputError
from stream_app.runtime.dead_letters import Unreadable
from stream_app.runtime.ports import Outage
from stream_app.wire import limits

_PIECE_BYTES = 256 * 1024
# A message's size, attributes, time and offset take no more than this.
_LEAD_BYTES = 21

_FRAME = struct.Struct(">qi4xb")  # offset, size and format, alike in every format
_FRAME_BYTES, _CHECKED_FROM = 12, 21
_HEADER = struct.Struct(">q9xIhiqqq6xi")
_CODEC, _APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_SNAPPY = 2
_STREAMED = {1: "gzip", 3: "lz4", 4: "zstd"}
_SNAPPY_BLOCKS = b"\x82SNAPPY\x00"
_ABORT_KEY = bytes(4)


class Received(Struct, gc=False):
    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None
    size: int
    """The bytes that were unpacked for it."""


# Stands for the work of passing over a piece. It lies before every offset, so nobody is given it.
_PASSED = Received(-1, None, None, None, _PIECE_BYTES)


class _BatchHeader(NamedTuple):
    first: int
    checksum: int
    flags: int
    last_delta: int
    first_time: int
    last_time: int
    producer: int
    records: int


class Batches:
    """What one fetch brought from one partition. `end` is the offset after it, or 0 if empty."""

    def __init__(self, data: bytes | None, aborted: Iterable[tuple[int, int]] | None) -> None:
        """`aborted` has the producer and the first offset of each aborted transaction."""
        self._data = data = data or b""
        self._aborted = sorted(aborted or (), key=lambda each: -each[1])
        self._frames: list[tuple[int, int, int, int]] = []
        self.end = at = 0
        # The broker cuts the last batch short where the fetch is full.
        while at + _FRAME.size <= len(data):
            offset, size, version = _FRAME.unpack_from(data, at)
            stop = at + _FRAME_BYTES + size
            if size <= 0 or stop > len(data):
                break
            self.end = offset + 1 + (_HEADER.unpack_from(data, at)[3] if version >= 2 else 0)
            self._frames.append((at, stop, version, self.end - 1))
            at = stop

    def __iter__(self) -> Iterator[Received | Unreadable]:
        """Give committed messages, of which any may lie before the offset that was fetched."""
        aborted: set[int] = set()
        for at, stop, version, last in self._frames:
            try:
                if version < 2:
                    yield from _old_messages(self._data[at:stop], version)
                    continue
                header = _BatchHeader(*_HEADER.unpack_from(self._data, at))
                if crc32c(memoryview(self._data)[at + _CHECKED_FROM : stop]) != header.checksum:
                    raise Outage("kafka", f"the batch at offset {header.first} fails its checksum")
                while self._aborted and self._aborted[-1][1] <= last:
                    aborted.add(self._aborted.pop()[0])
                messages = _messages(header, self._data, at + _HEADER.size, stop)
                if header.flags & _CONTROL:
                    if any(marker.key == _ABORT_KEY for marker in messages):
                        aborted.discard(header.producer)
                elif not (header.flags & _TRANSACTIONAL and header.producer in aborted):
                    yield from messages
            except Outage:
                raise
            except (ValueError, IndexError, OSError, cramjam.DecompressionError) as error:
                first = _FRAME.unpack_from(self._data, at)[0]
                cause = f"the batch of offsets {first} to {last} cannot be unpacked: {error}"
                yield Unreadable(last, None, InputError(cause, getattr(error, "code", "invalid")))


def _messages(
    header: _BatchHeader, data: bytes, at: int, stop: int
) -> Iterator[Received | Unreadable]:
    pieces: Iterator[bytes] = iter(())
    if compressed := header.flags & _CODEC:
        pieces, data, at = _expand(compressed, memoryview(data)[at:stop]), b"", 0
    for left in reversed(range(header.records)):
        if compressed and at + _LEAD_BYTES > len(data):
            data, at = _extend(data[at:], pieces, _LEAD_BYTES), 0
        size, at = decode_varint(data, at)
        end = at + size
        time, at = decode_varint(data, at + 1)
        time = header.last_time if header.flags & _APPEND_TIME else header.first_time + time
        offset, at = decode_varint(data, at)
        offset += header.first
        if size > limits.RECORD_BYTES:
            cause = (
                f"{size:,} bytes, once decompressed, are more than the limit of "
                f"{limits.EVENT_BYTES:,}"
            )
            yield Unreadable(offset, time, InputError(cause, "too_large"))
            while left and end > len(data):
                end -= len(data)
                data = next(pieces, b"")
                if not data:
                    raise ValueError("it ends inside a message")
                yield _PASSED
        elif end <= len(data):
            yield Received(offset, time, *_key_and_value(data, at, end), size)
        else:
            data, end = _extend(data[at:], pieces, end - at), end - at
            # Popped, so that while this waits for its next turn it holds no large message.
            whole = [Received(offset, time, *_key_and_value(data, 0, end), size)]
            data, end = data[end:], 0
            yield whole.pop()
        at = end


def _key_and_value(data: bytes, at: int, end: int) -> tuple[bytes | None, bytes | None]:
    size, at = decode_varint(data, at)
    key = None
    if size >= 0:
        key, at = data[at : at + size], at + size
    size, at = decode_varint(data, at)
    if max(at + size, at) > end or end > len(data):
        raise ValueError("it ends inside a message")
    return key, None if size < 0 else data[at : at + size]


def _extend(data: bytes, pieces: Iterator[bytes], size: int) -> bytes:
    """Add pieces until there are `size` bytes, or no more."""
    parts, held = [data], len(data)
    while held < size and (piece := next(pieces, b"")):
        parts.append(piece)
        held += len(piece)
    return b"".join(parts)


def _expand(codec: int, body: memoryview) -> Iterator[bytes]:
    if codec in _STREAMED:
        stream = pa.CompressedInputStream(pa.BufferReader(body), _STREAMED[codec])
        yield from iter(lambda: stream.read(_PIECE_BYTES), b"")
    elif codec != _SNAPPY:
        raise ValueError(f"the codec {codec} is unknown")
    elif body[: len(_SNAPPY_BLOCKS)] != _SNAPPY_BLOCKS:
        yield from _snappy_block(body)
    else:
        body = body[16:]
        while body:
            end = 4 + int.from_bytes(body[:4])
            yield from _snappy_block(body[4:end])
            body = body[end:]


def _snappy_block(block: memoryview) -> Iterator[bytes]:
    """Snappy has no streams, but a block states its size."""
    size = cramjam.snappy.decompress_raw_len(block)
    limits.check_count(size, limits.BLOCK_BYTES, "bytes in one snappy block")
    whole = memoryview(cramjam.snappy.decompress_raw(block))
    for at in range(0, size, _PIECE_BYTES):
        yield bytes(whole[at : at + _PIECE_BYTES])


def _old_messages(frame: bytes, version: int) -> Iterator[Received]:
    """Read the formats from before Kafka 0.11, whose offsets are known only once all is read."""
    from aiokafka.record.legacy_records import LegacyRecordBatch

    batch = LegacyRecordBatch(frame, version)
    if not batch.validate_crc():
        raise Outage("kafka", "a message of an old format fails its checksum")
    if codec := frame[_FRAME.size] & _CODEC:
        key_at = _FRAME.size + 1 + 8 * version
        value_at = key_at + 8 + max(0, *struct.unpack_from(">i", frame, key_at))
        size = 0
        for piece in _expand(codec, memoryview(frame)[value_at:]):
            size += len(piece)
            limits.check_count(size, limits.BLOCK_BYTES, "bytes, once decompressed,")
    for each in batch:
        yield Received(each.offset, each.timestamp, each.key, each.value, len(each.value or b""))
