"""Debezium's forms, and the ordinary records that resemble them."""

import math
from datetime import UTC, datetime
from uuid import UUID

import bson
import pytest
from bson import json_util

from stream_app import InputError
from stream_app.wire.envelopes import SKIPS
from stream_app.wire.sources import TopicMapping
from tests.runtime.rig import Rig
from tests.topics.reading import (
    CONNECT,
    DEBEZIUM,
    SOURCE,
    base64,
    change,
    read,
    struct,
    with_schema,
)
from tests.topics.writers import avro_record

FLIGHT = {"no": 17, "at": 1_700_000_000_000, "late": 4, "wind": {"speed": 3, "from": "N"}}
ROLES = {"id": "no", "time": "at", "target": "late"}
UNAVAILABLE = "__debezium_unavailable_value"
RAW = UNAVAILABLE.encode()
SKIPPED = [
    ("tombstone", None),
    ("tombstone", {"schema": None, "payload": None}),
    ("deletion", change(None, "d", FLIGHT)),
    ("deletion", change(None, "d", connector="mongodb")),
    ("deletion", {"before": FLIGHT, "after": None, "op": "d"}),
    ("deletion", {"before": FLIGHT, "op": "DELETE", "table": "flights"}),
    ("deletion", FLIGHT | {"__deleted": "true"}),
    ("truncation", {"source": SOURCE, "op": "t", "ts_ms": 1}),
    ("log_message", {"source": SOURCE, "op": "m", "message": {"prefix": "p", "content": "Ymfy"}}),
    ("heartbeat", {"ts_ms": 1}),
    ("heartbeat", with_schema({"ts_ms": 1}, ts_ms={"type": "int64"})),
    ("transaction", {"status": "BEGIN", "id": "5", "event_count": None, "data_collections": None}),
    ("schema_change", {"source": SOURCE, "databaseName": "d", "ddl": "DROP", "tableChanges": []}),
]


@pytest.mark.parametrize(
    "record",
    [
        FLIGHT,
        {"schema": {}, "payload": FLIGHT},
        change(FLIGHT, "r"),
        change(FLIGHT, "c", added_by_a_transform=1),
        {"before": None, "after": FLIGHT, "op": "c", "source": {"db": "x"}, "ts_ms": 5},
        {"schema": {}, "payload": {"before": {"no": 1}, "after": FLIGHT, "op": "u"}},
        {"after": FLIGHT, "op": "m"},
        {"after": FLIGHT, "op": "INSERT", "table": "flights", "no": 99},
    ],
)
def test_envelopes_are_unwrapped(record):
    row = read(record, **ROLES)
    assert (row.id, row.time, row.y) == ("17", 1_700_000_000, 4)
    assert row.cells == {"wind.speed": 3, "wind.from": "N"}


@pytest.mark.parametrize(
    ("fields", "cells"),
    [
        ({"op": "add", "before": 3}, {"op": "add", "before": 3}),
        ({"op": "d", "before": None}, {"op": "d", "before": None}),
        ({"op": "u", "before": 1, "after": 2}, {"op": "u", "before": 1, "after": 2}),
        ({"op": "c", "after": "lunch"}, {"op": "c", "after": "lunch"}),
        ({"op": "d", "before": {"no": 17}}, {"op": "d", "before.no": 17}),
        ({"op": "u", "after": {"w": 2}}, {"op": "u", "after.w": 2}),
        ({"op": "t", "source": "web"}, {"op": "t", "source": "web"}),
        ({"op": [1], "before": 1}, {"op.0": 1, "before": 1}),
        ({"ts_ms": 1, "ddl": "x", "status": "END"}, {"ts_ms": 1, "ddl": "x", "status": "END"}),
    ],
)
def test_an_ordinary_record_with_such_fields_is_a_row(fields, cells):
    for roles in ({"id": "no", "target": "y"}, {"id": "no", "ignore": ("y",)}):
        assert read(fields | {"no": 17, "y": 1}, **roles).cells == cells


def test_so_it_is_if_only_its_key_has_a_role():
    for record in ({"op": "d", "before": 3.0}, {"op": "d", "before": None, "a": 1}, {"op": "d"}):
        assert read(record).cells == record


def test_the_mapping_can_overrule_the_guess():
    assert read(change({"x": 1}, "d"), envelope="none", features=("after",)).cells == {"after.x": 1}
    assert read({"ts_ms": 1}, envelope="none").cells == {"ts_ms": 1}
    assert read({"op": "x", "after": {"w": 2}, "more": 1}, envelope="debezium").cells == {"w": 2}
    with pytest.raises(InputError, match="not a change event"):
        read(FLIGHT, envelope="debezium")


def test_every_message_is_a_row_a_dead_letter_or_a_counted_skip():
    rig = Rig([TopicMapping(topic="t", model="m", **ROLES)])
    refused = [change(None), change(7), {"schema": {}, "payload": 7}, b"", b"null", {"op": "x"}]
    rig.send("t", *(message for _, message in SKIPPED), change(FLIGHT), *refused)
    rig.observe(y=[], features={})
    assert sorted(rig.skips.elements()) == sorted(
        [*(reason for reason, _ in SKIPPED), "empty_block"]
    )
    assert set(rig.skips) == set(SKIPS)
    assert (rig.view["rows"], len(rig.data(rig.topics.dead_letters))) == (1, len(refused))


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (UNAVAILABLE, {}),
        (base64(RAW), {"type": "bytes"}),
        (RAW.hex(), {}),
        ([UNAVAILABLE], {}),
        ([base64(RAW)], {}),
        # What Java's UUID.nameUUIDFromBytes gives.
        (["b68a35a7-17ad-35b3-af2a-ae46edb4545a"], {}),
        (list(RAW), {}),
        (list(map(float, RAW)), {}),
        (list(RAW), {"type": "array", "items": {"name": DEBEZIUM + "MicroTimestamp"}}),
        (
            [base64((100 * each).to_bytes(2)) for each in RAW],
            {"type": "array", "items": {"name": CONNECT + "Decimal", "parameters": {"scale": "2"}}},
        ),
        ({UNAVAILABLE: UNAVAILABLE}, {}),
        (f'{{"{UNAVAILABLE}":"{UNAVAILABLE}"}}', {}),
    ],
)
def test_an_unavailable_value_is_left_out(value, kind):
    row = {"big": value, "near": [95, 95], "text": UNAVAILABLE[1:]}
    kept = {"near.0": 95, "near.1": 95, "text": UNAVAILABLE[1:]}
    assert read(with_schema(change(row), after=struct(big=kind))).cells == kept
    assert read(with_schema(row, big=kind)).cells == kept


def test_so_it_is_in_avro_and_with_another_placeholder(writers):
    kinds = {"b": "bytes", "list": {"type": "array", "items": "bytes"}, "x": "int"}
    message = writers.avro(avro_record("row", **kinds))({"b": RAW, "list": [RAW], "x": 1})
    assert read(message, None, writers.reader, format="avro").cells == {"x": 1}
    assert read({"a": "?!", "x": 1}, unavailable_value="?!").cells == {"x": 1}
    assert read({"a": [95, -1], "b": "X/8=", "x": 1}, unavailable_value="hex:5fff").cells == {
        "x": 1
    }


def document(fields, op="c", options=json_util.CANONICAL_JSON_OPTIONS):
    return change(json_util.dumps(fields, json_options=options), op, connector="mongodb")


def update(fields):
    described = {"removedFields": None, "updatedFields": json_util.dumps(fields)}
    return change(None, connector="mongodb", updateDescription=described)


def key_of(name):
    return with_schema({"id": json_util.dumps(name)}, id={"type": "string"})


@pytest.mark.parametrize(
    "options",
    [
        json_util.LEGACY_JSON_OPTIONS,
        json_util.RELAXED_JSON_OPTIONS,
        json_util.CANONICAL_JSON_OPTIONS,
    ],
    ids=["strict", "relaxed", "canonical"],
)
def test_mongodbs_documents_are_read_in_each_mode_of_extended_json(options):
    name, uuid, at = (
        bson.ObjectId(b"twelve bytes"),
        UUID(int=2**127),
        datetime(2024, 1, 2, tzinfo=UTC),
    )
    fields = {"_id": name, "at": at, "y": bson.Decimal128("1.25"), "n": bson.Int64(2**40)}
    fields |= {"deep": [{"x": 0.5, "nan": math.nan}], "uuid": bson.Binary.from_uuid(uuid)}
    fields |= {"ts": bson.Timestamp(9, 1), "old": datetime(1969, 12, 31, tzinfo=UTC)}
    fields |= {"ref": bson.DBRef("users", name), "price": {"$": 1}}
    row = read(document(fields, options=options), id="_id", time="at", target="y")
    assert (row.id, row.time, row.y) == (str(name), at.timestamp(), 1.25)
    cells = {"n": 2**40, "deep.0.x": 0.5, "deep.0.nan": None, "uuid": str(uuid), "ts": 9}
    cells |= {"old": -86_400, "ref.$ref": "users", "ref.$id": str(name), "price.$": 1}
    assert row.cells == cells


@pytest.mark.parametrize("name", [bson.ObjectId(b"twelve bytes"), "text", 7, bson.Int64(2**60)])
@pytest.mark.parametrize("id", ["_id", "$key", "$key.id"])
def test_an_update_of_some_fields_of_a_document_finds_its_id_in_the_key(name, id):
    for key in (
        key_of(name),
        key_of(name)["payload"],
        f"Struct{{id={json_util.dumps(name)}}}".encode(),
    ):
        row = read(update({"wind.speed": 2}), key, id=id, time="at")
        assert (row.id, row.cells) == (str(name), {"wind.speed": 2})


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (change("{oops", connector="mongodb"), "not JSON"),
        (change('{"x": {"$oid": 1}}', connector="mongodb"), "'x': .* is not extended JSON"),
        (
            change('{"x": {"$date": 99999999999999999}}', connector="mongodb"),
            "'x': .* outside the years",
        ),
        (change('{"x":' * 50 + "1" + "}" * 50, connector="mongodb"), "levels of nesting"),
        (change(None, connector="mongodb", patch='{"$set": {}}'), "`capture.mode`"),
    ],
)
def test_a_document_that_cannot_be_read_says_why(message, cause):
    with pytest.raises(InputError, match=cause):
        read(message)


def test_plain_json_tells_of_a_schemas_id():
    with pytest.raises(InputError, match="set `format`"):
        read(b"\0\0\0\0\1" + b"{}")
