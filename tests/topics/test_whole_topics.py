"""Each way of writing a topic, from the mapping that `inspect` prints to the fit that it gives."""

import sys
import tomllib
from collections import Counter

import numpy as np
import pytest
from bson import json_util
from confluent_kafka.serialization import IntegerSerializer

from stream_app.adapters.sampling import Sampled
from stream_app.runtime.ports import Outgoing, Place
from stream_app.settings import load_settings
from stream_app.wire import mongodb
from stream_app.wire.sources import TopicMapping
from tests.cli.harness import run
from tests.runtime.rig import Rig
from tests.topics.reading import CONNECT, base64, change, encoded, with_schema
from tests.topics.writers import KEY_SCHEMAS, ROW_SCHEMAS, avro_record

_RANDOM = np.random.default_rng(0)
ROWS = [
    {"a": a, "z": z, "y": 2 * a + noise} for a, z, noise in _RANDOM.normal(size=(600, 3)).tolist()
]


def connect_decimals(_):
    kind = {"type": "bytes", "name": CONNECT + "Decimal", "parameters": {"scale": "6"}}

    def write(row):
        cells = {n: base64(round(x * 10**6).to_bytes(4, signed=True)) for n, x in row.items()}
        return with_schema(cells, a=kind, z=kind, y=kind)

    return write


def documents(_):
    canonical = json_util.CANONICAL_JSON_OPTIONS
    return lambda row: change(json_util.dumps(row, json_options=canonical), connector="mongodb")


def from_registry(format, schemas, wrap=lambda value: value):
    def make(writers):
        write = getattr(writers, format)(schemas[format])
        return lambda value: write(wrap(value))

    return make


VALUES = {
    "json": lambda _: dict,
    "connect": connect_decimals,
    "debezium": lambda _: change,
    "debezium_mongodb": documents,
    "op and before": lambda _: lambda row: row | {"op": "u", "before": 1},
    **{format: from_registry(format, ROW_SCHEMAS) for format in ROW_SCHEMAS},
}
KEYS = {
    "string": lambda _: lambda no: str(no).encode(),
    "long": lambda _: lambda no: no.to_bytes(8),
    "int": lambda _: IntegerSerializer(),
    "json": lambda _: lambda no: with_schema({"id": str(no)}, id={"type": "string"}),
    "struct": lambda _: lambda no: f"Struct{{no={no}}}".encode(),
    **{format: from_registry(format, KEY_SCHEMAS, lambda no: {"no": no}) for format in KEY_SCHEMAS},
}


@pytest.fixture
def inspect(writers, monkeypatch, tmp_path):
    """Inspect these keys and values. Only Kafka is left out."""

    def inspect(messages, *options, settings=f'schema_registry_url = "{writers.server.url}"'):
        sample = [Sampled(0, n, *map(encoded, each)) for n, each in enumerate(messages)]
        monkeypatch.setattr("stream_app.cli.survey_topics.sample_topic", lambda *_: sample)
        (tmp_path / "s.toml").write_text(settings)
        return run("inspect", "--topic", "t", "--config", tmp_path / "s.toml", *options)

    return inspect


def rig_of(mappings, registry=None):
    rig = Rig(mappings)
    rig.registry = registry
    rig.restart()
    return rig


def send(rig, messages):
    rig.append([Outgoing(Place("t", 0), *map(encoded, each)) for each in messages])
    rig.settle()


@pytest.mark.parametrize(
    ("values", "keys"),
    [
        ("json", "long"),
        ("connect", "struct"),
        ("debezium", "avro"),
        ("debezium_mongodb", "json"),
        ("op and before", "int"),
        ("avro", "string"),
        ("json_schema", "protobuf"),
        ("protobuf", "json_schema"),
    ],
)
def test_the_printed_mapping_finds_the_slope(values, keys, writers, inspect, tmp_path):
    write, write_key = VALUES[values](writers), KEYS[keys](writers)
    messages = [(write_key(no), write(row)) for no, row in enumerate(ROWS)]
    messages += [(write_key(0), None)]
    (source,) = inspect(messages, "--json").json["sources"]
    assert (source["format"], source["key_format"]) == (
        values if values in ROW_SCHEMAS else "json",
        keys,
    )
    assert (source["failures"], source["skipped"]) == ([], {"tombstone": 1})
    assert source["envelopes"] == ({values: 600} if values.startswith(("conn", "deb")) else {})

    table = inspect(messages).out.partition("The mapping to use:")[2]
    table = table.replace('# target = "FIELD"', 'target = "y"').replace(
        'model = "t"', 'model = "m"'
    )
    (tmp_path / "s.toml").write_text(f'schema_registry_url = "{writers.server.url}"\n{table}')
    mappings = load_settings(tmp_path / "s.toml", {}).topics
    rig = rig_of(
        [*mappings, TopicMapping(topic="labels", model="m", id="no", target="y")], writers.reader
    )
    send(rig, messages)
    # The label corrects a row only if the key gave that row the id 17.
    rig.send("labels", {"no": 17, "y": ROWS[17]["y"]})
    rig.propose(names=["a", "z"])
    (feature,) = rig.view["selected"]
    assert (feature["name"], rig.view["rows"], rig.skips) == ("a", 600, Counter(tombstone=1))
    # The slope's standard error is 0.04.
    assert [each["value"] for each in feature["estimates"]] == [pytest.approx(2, abs=0.15)]


def test_an_unavailable_value_leaves_the_real_one():
    rig = Rig([TopicMapping(topic="t", model="m", id="no", target="y")])
    rows = [row | {"no": no} for no, row in enumerate(ROWS)]
    rig.send("t", *(change(row | {"a": str(row["a"])}, "c") for row in rows))
    rig.send("t", *(change(row | {"a": "__debezium_unavailable_value"}) for row in rows))
    rig.propose(names=["a", "z"])
    (feature,) = rig.view["selected"]
    assert [each["value"] for each in feature["estimates"]] == [pytest.approx(2, abs=0.15)]


def test_documents_wait_for_their_library_and_none_is_lost(monkeypatch, inspect):
    mongodb._shape.cache_clear()
    monkeypatch.setitem(sys.modules, "bson", None)
    messages = [(None, ROWS[0]), (None, documents(None)(ROWS[1])), (None, ROWS[2])]
    assert "pip install '.[mongodb]'" in inspect(messages).refusal
    rig = Rig([TopicMapping(topic="t", model="m", target="y")])
    send(rig, messages)
    (obstacle,) = rig.node.status().obstacles
    assert (obstacle.cause, rig.view["rows"]) == ("extra", 1)
    assert "pip install '.[mongodb]'" in obstacle.message
    monkeypatch.undo()
    rig.wait(5)
    assert (rig.view["rows"], rig.data(rig.topics.dead_letters)) == (3, [])


def test_a_long_is_told_from_an_avro_key_of_eight_bytes(writers, inspect):
    write = writers.avro("long")
    keys = {
        "avro": [write(10_000 + n) for n in range(300)],
        "long": [(2**24 + n).to_bytes(8) for n in range(300)],
    }
    assert {(len(key), key[:5]) for some in keys.values() for key in some} == {(8, b"\0\0\0\0\1")}
    for format, some in keys.items():
        (source,) = inspect([(key, ROWS[0]) for key in some], "--json").json["sources"]
        assert source["key_format"] == format


def test_a_mapping_that_is_wrong_is_corrected(writers, inspect):
    odd = 'b"\x7f\n\u202e'
    write = writers.avro(
        avro_record("row", y="double", blob="bytes", map={"type": "map", "values": "bytes"})
    )
    messages = [(no.to_bytes(8), write({"y": 1, "blob": b"", "map": {odd: b""}})) for no in (1, 2)]
    settings = f'schema_registry_url = "{writers.server.url}"\n'
    settings += '[[topics]]\ntopic = "t"\nmodel = "m"\nid = "$key"\ntarget = "y"\n'
    shown = inspect(messages, settings=settings).out
    assert "`format` is json, but the values look like avro" in shown
    assert "`key_format` is string, but the keys look like long" in shown
    shown = inspect(messages, settings=settings + 'format = "avro"').out
    table = shown.partition("The mapping to use:")[2].partition("Labels of")[0]
    (found,) = tomllib.loads(table)["topics"]
    assert (found["key_format"], found["ignore"]) == ("long", ["blob", f"map.{odd}"])
    assert "set `schema_registry_url`" in inspect(messages, settings="").refusal


def test_a_key_that_rows_share_is_not_offered_as_their_id(inspect):
    (source,) = inspect([(b"customer", row) for row in ROWS[:3]], "--json").json["sources"]
    assert tomllib.loads(source["mapping"])["topics"] == [
        {"topic": "t", "model": "t", "format": "json"}
    ]


def test_inspect_shows_types_and_says_when_debezium_names_none(inspect):
    message = with_schema({"day": 1}, day={"name": CONNECT + "Date"})
    (source,) = inspect([(None, message)], "--json").json["sources"]
    assert [(c["type"], c["example"]) for c in source["columns"]] == [
        ("time", "1970-01-02T00:00:00+00:00")
    ]
    assert "stay in its units" in inspect([(None, change({"day": 1}))]).out
