"""JSON Schema, Protobuf and typed keys, in the bytes that confluent-kafka's serializers write."""

import json
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.common.protobuf import decimal_to_protobuf
from confluent_kafka.serialization import IntegerSerializer, StringSerializer
from google.type import decimal_pb2

from stream_app import InputError
from stream_app.adapters.registry import SchemaRegistry, registry_reader
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings
from stream_app.wire import limits
from stream_app.wire.sources import TopicMapping
from tests.service.harness import eventually
from tests.topics.reading import CONNECT, DEBEZIUM, SOURCE, read, with_schema
from tests.topics.writers import KEY_SCHEMAS, ROW_SCHEMAS, proto_file, proto_message

REPEATED = "label: LABEL_REPEATED"
ROW = {"a": 1.5, "z": 0.0, "y": 3.0}
CODES = {"avro": "not_avro", "json_schema": "not_json", "protobuf": "not_protobuf"}

proto_file("units", proto_message("Speed", "knots float"))
proto_file("weather", proto_message("Wind", "speed .units.Speed"), imports=["units"])
KINDS = (
    "enum_type { name: 'Kind' value { name: 'UNKNOWN' number: 0 } value { name: 'JET' number: 1 } }"
)
ENTRY = proto_message(
    "AtEntry", "key int32", "value .google.protobuf.Duration", more="options { map_entry: true }"
)
LEG = proto_message(
    "Leg", "miles int32", more=f"nested_type {proto_message('Stop', 'gate string')}"
)
flights = proto_file(
    "flights",
    proto_message("First", "x int32"),
    proto_message(
        "Flight",
        "seats int32",
        "full bool",
        "kind Kind",
        "one int32 oneof_index: 0",
        "other string oneof_index: 0",
        "delay double oneof_index: 1 proto3_optional: true",
        "wind .weather.Wind",
        "top .units.Speed",
        f"gusts sint32 {REPEATED}",
        f"legs Leg {REPEATED}",
        f"at AtEntry {REPEATED}",
        more=f"{KINDS} nested_type {ENTRY} nested_type {LEG} oneof_decl {{ name: 'choice' }} "
        "oneof_decl { name: '_delay' }",
    ),
    imports=["weather", "units", "google/protobuf/duration"],
)
known = proto_file(
    "known",
    proto_message(
        "Row",
        "at .google.protobuf.Timestamp",
        "took .google.protobuf.Duration",
        "maybe .google.protobuf.DoubleValue",
        "free .google.protobuf.Struct",
        "day .google.type.Date",
        "clock .google.type.TimeOfDay",
        "price .confluent.type.Decimal",
        "share .google.type.Decimal",
    ),
    imports=[
        *(f"google/protobuf/{each}" for each in ("timestamp", "duration", "wrappers", "struct")),
        *("google/type/date", "google/type/timeofday", "confluent/type/decimal"),
        decimal_pb2.DESCRIPTOR.name.removesuffix(".proto"),
    ],
)
old = proto_file(
    "old",
    proto_message(
        "Tree",
        "x int32 default_value: '7'",
        f"kids Tree {REPEATED}",
        f"group group type_name: 'Group' {REPEATED}",
        *(f"f{n} fixed{32 * (1 + n % 2)}" for n in range(47)),
        more=f"nested_type {proto_message('Group', *(f'g{n} string' for n in range(50)))}",
    ),
    syntax="proto2",
)
changes = proto_file(
    "changes",
    proto_message("Envelope", "before Value", "after Value", "source Source", "op string"),
    proto_message("Value", "no int64", "text string"),
    proto_message("Source", "version string", "connector string", "name string", "ts_ms int64"),
)


def through(writers, kind, value, **mapping):
    message = writers.protobuf(kind)(value)
    return read(message, None, writers.reader, format="protobuf", **mapping)


def test_a_zero_is_a_zero_and_only_what_can_be_absent_is_missing(writers):
    defaults = {"seats": 0, "full": 0, "kind": "UNKNOWN"}
    absent = dict.fromkeys(["one", "other", "delay", "wind", "top"])
    assert through(writers, flights("Flight"), {}).cells == defaults | absent
    given = through(writers, flights("Flight"), {"one": 0, "delay": 0.0, "kind": 5}).cells
    assert given == defaults | absent | {"one": 0, "delay": 0, "kind": 5}
    assert through(writers, old("Tree"), {}, features=("x",)).cells == {"x": None}


def test_enums_lists_maps_and_references_to_any_depth(writers):
    value = {"kind": "JET", "wind": {"speed": {"knots": 2.5}}, "top": {}, "gusts": [-1, 2]}
    value |= {"legs": [{"miles": 9}], "at": {3: {"seconds": 60}}}
    row = through(writers, flights("Flight"), value, target="kind", features=tuple(value))
    cells = {"wind.speed.knots": 2.5, "top.knots": 0, "gusts.0": -1, "gusts.1": 2}
    assert (row.y, row.cells) == ("JET", cells | {"legs.0.miles": 9, "at.3": 60})


def test_the_message_indexes_choose_the_type(writers):
    for name, value in (
        ("First", {"x": 1}),
        ("Flight.Leg", {"miles": 2}),
        ("Flight.Leg.Stop", {"gate": "B"}),
    ):
        assert through(writers, flights(name), value).cells == value
    header = writers.protobuf(flights("First"))({})[:5]
    for indexes in (b"", b"\2\x08", b"\2\1", b"\4\2", b"\1"):
        with pytest.raises(InputError, match="not Protobuf for its schema"):
            read(header + indexes, None, writers.reader, format="protobuf")


def test_well_known_types(writers):
    at = datetime(2024, 1, 2, 3, 4, 5, 250_000, tzinfo=UTC)
    value = {"at": at, "took": {"seconds": -1, "nanos": -500_000_000}, "maybe": {"value": 0}}
    value |= {
        "free": {"a": [1, None], "b": {"c": "x"}},
        "day": {"year": 1970, "month": 1, "day": 3},
    }
    value |= {"clock": {"minutes": 2}, "price": decimal_to_protobuf(Decimal("-1.25"), 2)}
    row = through(writers, known("Row"), value | {"share": {"value": "2.5e-1"}}, time="at")
    cells = {"took": -1.5, "maybe": 0, "free.a.0": 1, "free.a.1": None, "free.b.c": "x"}
    assert row.cells == cells | {"day": 2 * 86_400, "clock": 120, "price": -1.25, "share": 0.25}
    assert row.time == at.timestamp()
    assert set(through(writers, known("Row"), {}).cells.values()) == {None}


def test_debeziums_events_in_protobuf(writers):
    row = {"no": 7, "text": "__debezium_unavailable_value"}
    event = {"after": row, "source": SOURCE, "op": "u"}
    assert through(writers, changes("Envelope"), event).cells == {"no": 7}
    event = {"before": row, "source": SOURCE, "op": "d"}
    assert through(writers, changes("Envelope"), event) == "deletion"


@pytest.mark.parametrize("field", ["kids", "group"])
def test_protobuf_is_counted_before_it_is_read(writers, monkeypatch, field):
    monkeypatch.setattr(limits, "NESTED_VALUES", 1000)
    fitting = {"x": -1, "f0": 1, "f1": 2, "kids": [{"group": [{"g1": "é"}]}] * 5}
    row = through(writers, old("Tree"), fitting, features=("x", "kids.4.group.0.g1"))
    assert row.cells == {"x": -1, "kids.4.group.0.g1": "é"}
    monkeypatch.setattr("stream_app.adapters.protobuf._to_plain", lambda _: pytest.fail("read"))
    with pytest.raises(InputError, match="nested values") as raised:
        through(writers, old("Tree"), {"kids": [{field: [{}] * 30}]})
    assert raised.value.code == "too_large"


def test_a_json_schemas_references_are_followed_and_no_other_address(writers):
    day = json.dumps({"title": CONNECT + "Date", "type": "integer"})
    writers.client.register_schema("day", Schema(day, "JSON"))
    elsewhere = {"$ref": f"{writers.server.url}/elsewhere.json"}
    kinds = {"day": {"$ref": "day.json"}, "next": {"$ref": "#"}, "unused": elsewhere}
    text = json.dumps({"title": "row", "type": "object", "properties": kinds})
    write = writers.json_schema(Schema(text, "JSON", [SchemaReference("day.json", "day", 1)]))
    message = write({"day": 1, "next": {"day": 2}})
    writers.server.fault, writers.server.faulty_path = "500", "/elsewhere"
    cells = read(message, None, writers.reader, format="json_schema").cells
    assert (cells, writers.server.refused) == ({"day": 86_400, "next.day": 2 * 86_400}, 0)


@pytest.mark.parametrize("format", ROW_SCHEMAS)
def test_only_a_message_that_is_at_fault_is_refused(writers, format):
    messages = {each: getattr(writers, each)(schema)(ROW) for each, schema in ROW_SCHEMAS.items()}
    own = messages.pop(format)
    assert read(own, None, writers.reader, format=format).cells == ROW
    for message in (*messages.values(), own[:-1], b"{}", b"\0\0\0\0\x63{}"):
        with pytest.raises(InputError) as raised:
            read(message, None, writers.reader, format=format)
        assert raised.value.code == CODES[format]
    with pytest.raises(InputError, match="bytes are more than the limit"):
        read(own + b" " * limits.EVENT_BYTES, None, writers.reader, format=format)


@pytest.mark.parametrize("fault", ["503", "404", "other json", "half a schema", "drop"])
@pytest.mark.parametrize("path", ["/schemas", "/subjects/units"])
def test_trouble_with_protobufs_schemas_is_an_outage_that_passes(writers, fault, path):
    message = writers.protobuf(flights("First"))({"x": 1})
    writers.server.fault, writers.server.faulty_path = fault, path
    with pytest.raises(Outage):
        writers.reader(message, "protobuf")
    writers.server.fault = None

    def outcome():
        try:
            return writers.reader(message, "protobuf").value
        except Outage:
            return None

    assert eventually(outcome) == {"x": 1}


def test_so_it_is_for_json_schema_for_keys_and_for_a_registry_without_descriptors(writers):
    value = writers.json_schema(ROW_SCHEMAS["json_schema"])(ROW)
    key = writers.avro(KEY_SCHEMAS["avro"])({"no": 1})
    message = writers.protobuf(flights("First"))({})
    writers.server.serializes = False
    with pytest.raises(Outage, match="format=serialized"):
        writers.reader(message, "protobuf")
    writers.server.fault = "half a schema"
    with pytest.raises(Outage):
        read(value, None, writers.reader, format="json_schema")
    with pytest.raises(Outage):
        read(ROW, key, writers.reader, key_format="avro")


@pytest.mark.parametrize(
    ("format", "library", "extra"),
    [
        ("avro", "fastavro", "avro"),
        ("json_schema", "referencing", "json-schema"),
        ("protobuf", "google.protobuf", "protobuf"),
    ],
)
def test_a_worker_does_not_start_without_a_formats_library(monkeypatch, format, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"stream_app.adapters.{format}", raising=False)
    for formats in ({"format": format}, {"key_format": format}):
        topics = [TopicMapping(topic="t", model="m", id="$key", **formats)]
        with pytest.raises(InputError, match=rf"pip install '\.\[{extra}\]'"):
            registry_reader(Settings(topics=topics, schema_registry_url="http://127.0.0.1:1"))
    SchemaRegistry("http://127.0.0.1:1", set(ROW_SCHEMAS) - {format})


DATED = {"day": {"name": DEBEZIUM + "Date"}}


@pytest.mark.parametrize(
    ("key_format", "key", "id", "expected"),
    [
        ("string", StringSerializer()("é 1"), "$key", "é 1"),
        ("string", b'{"no": 17}', "$key", '{"no": 17}'),
        ("int", IntegerSerializer()(-17), "$key", "-17"),
        ("long", b"\x40\0\0\0\0\0\0\1", "$key", str(2**62 + 1)),
        ("long", b"\xff" * 8, "$key", "-1"),
        ("json", b"17", "$key", "17"),
        ("json", b'"abc"', "$key", "abc"),
        ("json", {"no": 17}, "$key", "17"),
        ("json", {"schema": {"type": "int64"}, "payload": 17}, "$key", "17"),
        ("json", with_schema({"no": 17, "day": 1}, **DATED), "$key", "17|1970-01-02"),
        ("json", {"a": {"no": 17}, "b": 2}, "$key.a.no", "17"),
        ("json", {"a": 1, "b": 2}, ("$key.b", "a"), "2|x"),
        ("struct", b"Struct{no=17}", "$key", "17"),
        ("struct", b"Struct{city=Paris, TX,no=17}", ("$key.no", "$key.city"), "17|Paris, TX"),
    ],
)
def test_keys(key_format, key, id, expected):
    assert read({"a": "x"}, key, id=id, key_format=key_format).id == expected


def test_keys_from_a_registry_name_the_same_row_as_a_field_does(writers):
    keys = [(each, getattr(writers, each)(s)({"no": 17})) for each, s in KEY_SCHEMAS.items()]
    for format, key in keys:
        assert read(ROW, key, writers.reader, id="$key.no", key_format=format).id == "17"
    keys += [("avro", writers.avro("long")(17)), ("avro", writers.avro("string")("17"))]
    for format, key in keys:
        assert read(ROW, key, writers.reader, id="$key", key_format=format).id == "17"


@pytest.mark.parametrize(
    ("key_format", "key", "id", "cause"),
    [
        ("long", b"17", "$key", "a long has 8 bytes, not 2"),
        ("string", b"\0\0\0\xff", "$key", "not UTF-8 text; set `key_format`"),
        ("json", b"abc", "$key", "the key b'abc': not JSON"),
        ("json", {"no": 1}, "$key.No", "did you mean '$key.no'"),
        ("json", {"no": None}, "$key", "'$key.no' is empty"),
        ("json", b"{}", "$key", "no field '$key'"),
        ("struct", b"17", "$key", "Struct{name=value}"),
        ("long", None, "$key", "'$key' is empty"),
    ],
)
def test_a_key_that_does_not_fit_says_why(key_format, key, id, cause):
    with pytest.raises(InputError) as raised:
        read(ROW, key, id=id, key_format=key_format)
    assert cause in str(raised.value)
    assert read(ROW, key, target="y", key_format=key_format).y == 3
