"""Small messages that stand for a great deal are refused before they take that memory."""

import io
import json

import fastavro
import numpy as np
import pyarrow as pa
import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from crc32c import crc32c

from stream_app import InputError
from stream_app.adapters.kafka_batches import Batches
from stream_app.adapters.registry import SchemaRegistry
from stream_app.runtime.dead_letters import Unreadable
from stream_app.runtime.intake import Intake
from stream_app.runtime.ports import Outage
from stream_app.wire import limits
from stream_app.wire.journal import Origin
from stream_app.wire.limits import MIB
from stream_app.wire.parse import parse_observation
from tests.memory import within
from tests.runtime.rig import Rig, Stored
from tests.service.registry import Registry
from tests.wire.test_parse import event, ipc

CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def batch(values, codec=0):
    builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, 2**30)
    for offset, value in enumerate(values):
        builder.append(offset, 1000 + offset, b"k", value, [("header", b"h")])
    return bytes(builder.build())


def compressed_as(plain, codec, body):
    """Give an uncompressed batch this other body."""
    checked = codec.to_bytes(2) + plain[23:61] + body
    return (
        plain[:8] + (len(checked) + 9).to_bytes(4) + plain[12:17] + crc32c(checked).to_bytes(4)
    ) + checked


def unpacked(data):
    return (message for message in Batches(data, None) if message.offset >= 0)


@pytest.mark.parametrize("codec", [0, *CODECS.values()])
def test_a_batch_gives_what_was_put_in(codec):
    random = np.random.default_rng(codec)
    sizes = [0, 1, 700_000, *random.integers(0, 300, 5000), 262_144, 5]
    values = [None, *(random.bytes(size) for size in sizes)]
    data = batch(values, codec)
    # The second batch is cut short, as at the end of a fetch.
    batches = Batches(data + data[:100], None)
    assert batches.end == len(values)
    found = [(m.offset, m.timestamp, m.key, m.value) for m in batches]
    assert found == [(offset, 1000 + offset, b"k", value) for offset, value in enumerate(values)]


@pytest.fixture(scope="module")
def huge():
    return batch([b"before", bytes(70 * MIB), *[bytes(MIB)] * 30, b"after"])


@pytest.mark.parametrize("name", CODECS)
def test_a_huge_message_is_passed_over_and_its_neighbours_are_kept(name, huge):
    body = memoryview(huge)[61:]
    if name == "snappy":
        blocks = (pa.compress(body[at : at + MIB], name, True) for at in range(0, len(body), MIB))
        body = b"\x82SNAPPY\0" + bytes(8) + b"".join(len(b).to_bytes(4) + b for b in blocks)
    else:
        body = pa.Codec(name, 1).compress(body, asbytes=True)
    data = compressed_as(huge, CODECS[name], body)
    with within(8):
        found = [
            m.error.code if isinstance(m, Unreadable) else len(m.value) for m in unpacked(data)
        ]
    assert found == [6, "too_large", *[MIB] * 30, 5]


def test_a_batch_that_cannot_be_unpacked_is_named_and_the_next_is_read(huge):
    one_block = compressed_as(huge, 2, pa.compress(memoryview(huge)[61:], "snappy", True))
    garbled = compressed_as(huge, 4, b"not zstd")
    for data, code in ((one_block, "too_large"), (garbled, "invalid")):
        lost, kept = unpacked(data + (33).to_bytes(8) + batch([b"next"])[8:])
        assert (lost.offset, lost.error.code, kept.offset, kept.value) == (32, code, 33, b"next")
        assert "offsets 0 to 32" in str(lost.error)


def test_a_batch_that_was_damaged_on_its_way_is_fetched_again():
    with pytest.raises(Outage, match="checksum"):
        list(unpacked(batch([b"abc"]).replace(b"abc", b"abd")))


@pytest.mark.parametrize("codec", [0, CODECS["gzip"]])
def test_the_old_format_is_read_within_a_limit(codec, monkeypatch):
    builder = LegacyRecordBatchBuilder(1, codec, MIB)
    builder.append(0, 7, b"k", bytes(1000))
    data = bytes(builder.build())
    assert [(m.offset, m.key, m.value) for m in unpacked(data)] == [(0, b"k", bytes(1000))]
    monkeypatch.setattr(limits, "BLOCK_BYTES", 999)
    assert [isinstance(m, Unreadable) for m in unpacked(data)] == [bool(codec)]


def with_feature(column):
    features = pa.StructArray.from_arrays([column], ["x"])
    return pa.table({"y": np.zeros(len(column)), "features": features})


def views(text, count):
    one = pa.array([text], pa.string_view()).buffers()
    repeated = pa.py_buffer(one[1].to_pybytes()[:16] * count)
    return pa.Array.from_buffers(pa.string_view(), count, [None, repeated, one[2]])


def repeats(text, count):
    first = np.zeros(count, np.int32)
    return {
        "dictionary": pa.DictionaryArray.from_arrays(first, [text]),
        "runs": pa.RunEndEncodedArray.from_arrays([count], [text]),
        "views": views(text, count),
        "list views": pa.ListViewArray.from_arrays(first, first + len(text), np.ones(len(text))),
    }


def expanding(kind):
    if kind in ("zstd", "lz4"):
        return ipc(pa.table({"y": np.zeros(100 * MIB // 8)}), kind)
    if kind == "compressed dictionary":
        column = pa.DictionaryArray.from_arrays([0], np.zeros(100 * MIB // 8))
        return ipc(with_feature(column), "zstd")
    if kind == "nulls":
        nulls = pa.Array.from_buffers(pa.null(), 10**9, [None])
        return ipc(pa.table({"y": pa.ListArray.from_arrays([0, 10**9], nulls)}))
    if kind == "paths":
        return event(y=1, features={"n" * 100_000: [0] * 50_000})
    if kind == "values":
        return event(y=1, features={"n": [0] * 1_000_000})
    return ipc(with_feature(repeats("t" * 10_000, 100_000)[kind]))


@pytest.mark.parametrize(
    "kind",
    ["zstd", "lz4", "compressed dictionary", "nulls", *repeats("t" * 20, 1), "paths", "values"],
)
def test_an_event_that_would_expand_is_refused_first(kind):
    message, pool = expanding(kind), pa.default_memory_pool()
    before = pool.total_bytes_allocated()
    with within(16), pytest.raises(InputError) as raised:
        parse_observation(message)
    assert raised.value.code == "too_large"
    assert pool.total_bytes_allocated() - before < 16 * MIB


@pytest.mark.parametrize("kind", ["dictionary", "views"])
def test_repeats_within_the_limit_are_read(kind):
    _, rows = parse_observation(ipc(with_feature(repeats("t" * 20, 1000)[kind]), "lz4"))
    assert rows.features["x"].tolist() == ["t" * 20] * 1000


def test_avro_is_counted_before_it_is_read(monkeypatch):
    monkeypatch.setattr(limits, "NESTED_VALUES", 1000)
    point = {"type": "record", "name": "point", "fields": [{"name": "x", "type": "float"}]}
    kinds = {
        "first": point,
        "more": {"type": "map", "values": {"type": "array", "items": ["null", "point"]}},
        "kind": {"type": "enum", "name": "kind", "symbols": ["a", "b"]},
        "code": {"type": "fixed", "name": "code", "size": 2},
        "text": "string",
        "nulls": {"type": "array", "items": "null"},
    }
    fields = [{"name": name, "type": kind} for name, kind in kinds.items()]
    schema = {"type": "record", "name": "row", "fields": fields}
    more = {"a": [None, {"x": 2.0}], "b": []}
    record = {"first": {"x": 1}, "more": more, "kind": "b", "code": b"xy", "text": "é", "nulls": []}
    message, count = io.BytesIO(), io.BytesIO()
    message.write(b"\0\0\0\0\1")
    fastavro.schemaless_writer(message, schema, record)
    fastavro.schemaless_writer(count, "long", 10**8)
    with Registry() as registry:
        registry.schemas.append(json.dumps(schema))
        read = SchemaRegistry(registry.url)
        assert read(message.getvalue(), "avro").value == record
        with within(8), pytest.raises(InputError, match="nested values"):
            read(message.getvalue()[:-1] + count.getvalue() + b"\0", "avro")


class Sink(Rig):
    """A log that keeps only the count of what it is given."""

    journalled = 0

    def write(self, messages, meanwhile):
        self.journalled += sum(len(message.value) for message in messages)
        return []


@pytest.mark.parametrize("kind", ["compressed blocks", "sparse rows"])
def test_intake_writes_to_the_journal_by_bytes(kind):
    if kind == "compressed blocks":
        values = [ipc(pa.table({"y": np.zeros(200_000)}), "zstd")] * 10
    else:
        wide = event(y=1, features=dict.fromkeys(map(str, range(2000)), 1))
        values = [wide, *[event(y=1)] * 124] * 20
    messages = [Stored(offset, 0, None, value) for offset, value in enumerate(values)]
    sink = Sink()
    intake = Intake(sink.settings, sink, sink, str, None)
    origin = Origin(sink.topics.observations, "id", 0)
    with within(64):
        taken = intake.take(origin, messages, lambda: None).messages
    assert 0 < taken < len(messages) / 2
    assert sink.journalled < 24 * MIB
    while taken < len(messages):
        taken += intake.take(origin, messages[taken:], lambda: None).messages
    assert sink.journalled > 36 * MIB
