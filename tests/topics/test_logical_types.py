"""Each of Connect's and Debezium's logical types, in each format that names them."""

from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from stream_app import InputError
from stream_app.wire import limits
from tests.topics.reading import CONNECT, DEBEZIUM, base64, change, read, struct, with_schema
from tests.topics.writers import avro_record

DAY = datetime(2018, 6, 20, tzinfo=UTC).timestamp()
CLOCK = 15 * 3600 + 13 * 60 + 16.945
MOMENT = DAY + CLOCK
SPAN = 14 * 30.4375 * 86_400 + 3 * 86_400 + 4 * 3600 + 5 * 60 + 6.78
DATE_PARTS = {"year": 2018, "month": 6, "day": 20}
CLOCK_PARTS = {"hour": 15, "minute": 13, "second": 16, "picoseconds": 945 * 10**9}
ZONED_PARTS = {"hour": 17, "minute": 13, "second": 16, "nanos": 945 * 10**6, "offsetSeconds": 7200}
SPAN_PARTS = {"years": 1, "months": 2, "days": 3, "hours": 4, "minutes": 5, "seconds": 6}
CASES = [
    (CONNECT + "Date", 17702, DAY),
    (CONNECT + "Date", -1, -86_400),
    (CONNECT + "Time", 54_796_945, CLOCK),
    (CONNECT + "Timestamp", 1_529_507_596_945, MOMENT),
    (CONNECT + "Timestamp", 1000, 1),
    (CONNECT + "Decimal", b"\x30\x39", 123.45),
    (CONNECT + "Decimal", b"\xcf\xc7", -123.45),
    ("io.debezium.data.VariableScaleDecimal", {"scale": 3, "value": b"\x00\xff"}, 0.255),
    ("io.debezium.data.VariableScaleDecimal", {"scale": -2, "value": b"\xff"}, -100),
    (DEBEZIUM + "Date", 17702, DAY),
    (DEBEZIUM + "Year", 2018, 2018),
    (DEBEZIUM + "Time", 54_796_945, CLOCK),
    (DEBEZIUM + "MicroTime", 54_796_945_000, CLOCK),
    (DEBEZIUM + "MicroTime", -838 * 3600 * 10**6, -838 * 3600),
    (DEBEZIUM + "NanoTime", 54_796_945_000_000, CLOCK),
    (DEBEZIUM + "Timestamp", 1_529_507_596_945, MOMENT),
    (DEBEZIUM + "MicroTimestamp", 1_529_507_596_945_000, MOMENT),
    (DEBEZIUM + "NanoTimestamp", 1_529_507_596_945_000_000, MOMENT),
    (DEBEZIUM + "ZonedTimestamp", "2018-06-20T17:13:16.945000000+02:00", MOMENT),
    (DEBEZIUM + "ZonedTime", "15:13:16.945Z", CLOCK),
    (DEBEZIUM + "ZonedTime", "01:13:16.945+10:00", CLOCK),
    (DEBEZIUM + "IsoDate", "2018-06-20Z", DAY),
    (DEBEZIUM + "IsoTime", "15:13:16.945Z", CLOCK),
    (DEBEZIUM + "IsoTimestamp", "2018-06-20T15:13:16.945Z", MOMENT),
    (DEBEZIUM + "MicroDuration", round(SPAN * 10**6), SPAN),
    (DEBEZIUM + "NanoDuration", 1_500_000_000, 1.5),
    (DEBEZIUM + "Interval", "P1Y2M3DT4H5M6.78S", SPAN),
    (DEBEZIUM + "Interval", "P0Y0M-1DT2H0M-0.5S", -79_200.5),
    (DEBEZIUM + "StructuredDate", DATE_PARTS, DAY),
    (DEBEZIUM + "StructuredTime", CLOCK_PARTS, CLOCK),
    (DEBEZIUM + "StructuredZonedTime", ZONED_PARTS, CLOCK),
    (DEBEZIUM + "StructuredTimestamp", DATE_PARTS | CLOCK_PARTS, MOMENT),
    (DEBEZIUM + "StructuredZonedTimestamp", DATE_PARTS | ZONED_PARTS, MOMENT),
    (DEBEZIUM + "StructuredDuration", SPAN_PARTS | {"nanos": 780_000_000}, SPAN),
]
AVRO_TYPES = {int: "long", str: "string", bytes: "bytes"}
SCALE = {"scale": "2"}
# Doubles near MOMENT are 2.4e-7 apart, and the expected values are sums of them.
CLOSE = {"abs": 1e-6}


def as_json(value):
    if isinstance(value, dict):
        return {name: as_json(each) for name, each in value.items()}
    return base64(value) if isinstance(value, bytes) else value


def typed(name):
    return {"name": name, "optional": True, "parameters": SCALE}


def row_with(value):
    """The type alone, in a list, in a map and as a null."""
    return {"x": value, "list": [value], "map": {"k": value}, "null": None}


def cells_with(number):
    return pytest.approx({"x": number, "list.0": number, "map.k": number, "null": None}, **CLOSE)


@pytest.mark.parametrize(("name", "value", "number"), CASES)
def test_json_with_a_schema(name, value, number):
    kinds = {
        "x": typed(name),
        "list": {"type": "array", "items": typed(name)},
        "map": {"type": "map", "keys": {"type": "string"}, "values": typed(name)},
        "null": typed(name),
    }
    row = row_with(as_json(value))
    assert read(with_schema(row, **kinds)).cells == cells_with(number)
    assert read(with_schema(change(row), after=struct(**kinds))).cells == cells_with(number)


def test_avro_from_connects_converter(writers):
    for name, value, number in CASES:
        if isinstance(value, dict):
            kind = avro_record(name, **{n: AVRO_TYPES[type(each)] for n, each in value.items()})
        else:
            kind = {"type": AVRO_TYPES[type(value)], "connect.parameters": SCALE}
        kind["connect.name"] = name
        # A record is defined once, and then named.
        again = kind.get("name", kind)
        kinds = {"list": {"type": "array", "items": again}, "map": {"type": "map", "values": again}}
        row = avro_record("Value", x=["null", kind], **kinds, null=["null", again])
        schema = avro_record("Envelope", before=["null", row], after=["null", "Value"], op="string")
        message = writers.avro(schema)({"before": None, "after": row_with(value), "op": "c"})
        assert read(message, None, writers.reader, format="avro").cells == cells_with(number), name


def test_json_schema_from_connects_converter(writers):
    kinds, row, expected = {}, {}, {}
    for index, (name, value, number) in enumerate(CASES):
        kind = {
            "oneOf": [
                {"type": "null"},
                {"title": name, "connect.parameters": SCALE, "not": {"type": "null"}},
            ]
        }
        kinds[f"x{index}"] = kind
        row[f"x{index}"], expected[f"x{index}"] = as_json(value), number
    kinds["list"] = {"type": "array", "items": {"$ref": "#/properties/x0"}}
    kinds["map"] = {"type": "object", "additionalProperties": {"$ref": "#/properties/x0"}}
    write = writers.json_schema({"type": "object", "properties": kinds})
    message = write(row | {"list": [1, None], "map": {"k": 2}})
    expected |= {"list.0": 86_400, "list.1": None, "map.k": 2 * 86_400}
    cells = read(message, None, writers.reader, format="json_schema").cells
    assert cells == pytest.approx(expected, **CLOSE)


def test_avros_own_types_are_read_once_though_connect_names_them_too(writers):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 64, "scale": 2}
    schema = avro_record(
        "row",
        day={"type": "int", "logicalType": "date", "connect.name": CONNECT + "Date"},
        clock={"type": "int", "logicalType": "time-millis", "connect.name": CONNECT + "Time"},
        price=decimal | {"connect.name": CONNECT + "Decimal", "connect.parameters": SCALE},
        nanos={"type": "long", "logicalType": "timestamp-nanos"},
        uuid={"type": "fixed", "name": "u", "size": 16, "logicalType": "uuid"},
        text={"type": "string", "logicalType": "uuid"},
        kind={"type": "enum", "name": "kinds", "symbols": ["fine", "fraud"]},
        next=["null", "row"],
    )
    uuid = UUID(int=2**127)
    record = {"day": 17702, "clock": 54_796_945, "price": Decimal("-1.25"), "nanos": 1_500_000_000}
    record |= {"uuid": uuid.bytes, "text": str(uuid), "kind": "fraud", "next": None}
    message = writers.avro(schema)(record | {"next": record})
    row = read(message, None, writers.reader, format="avro", target="kind")
    cells = {"day": DAY, "clock": CLOCK, "price": -1.25, "nanos": 1.5}
    cells |= {"uuid": str(uuid), "text": str(uuid)}
    cells |= {f"next.{name}": each for name, each in cells.items()}
    assert row.cells == pytest.approx(cells | {"next.kind": "fraud", "next.next": None}, **CLOSE)
    assert row.y == "fraud"


def test_types_hold_for_the_id_the_time_and_the_target():
    decimal = typed(CONNECT + "Decimal")
    kinds = {"no": decimal, "at": typed(DEBEZIUM + "Date"), "y": decimal, "plain": decimal}
    no = base64((100 * 10**30 + 100).to_bytes(14))
    message = with_schema({"no": no, "at": 17702, "y": "MDk=", "plain": 1.5}, **kinds)
    row = read(message, id="no", time="at", target="y")
    assert (row.id, row.time, row.y, row.cells) == (str(10**30 + 1), DAY, 123.45, {"plain": 1.5})


def test_a_map_whose_keys_are_not_text_is_a_list_of_pairs():
    kind = {"type": "map", "keys": {"type": "int32"}, "values": typed(CONNECT + "Date")}
    assert read(with_schema({"m": [[7, 1]]}, m=kind)).cells == {"m.0.0": 7, "m.0.1": 86_400}


def test_a_running_model_can_keep_the_units_that_it_began_with():
    message = with_schema({"x": 17702}, x=typed(CONNECT + "Date"))
    assert read(message, logical_types=False).cells == {"x": 17702}


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        (CONNECT + "Date", "2018", "wrong_type"),
        (CONNECT + "Date", True, "wrong_type"),
        (CONNECT + "Decimal", "12.5", "wrong_type"),
        (CONNECT + "Decimal", [1], "wrong_type"),
        (CONNECT + "Decimal", "A" * 2000, "too_large"),
        ("io.debezium.data.VariableScaleDecimal", {"value": "AQ=="}, "wrong_type"),
        (DEBEZIUM + "MicroTimestamp", 9223372036825200000, "not_finite"),
        (DEBEZIUM + "ZonedTimestamp", "-infinity", "not_finite"),
        (DEBEZIUM + "StructuredDate", {"specialValue": "POSITIVE_INFINITY"}, "not_finite"),
        (DEBEZIUM + "Interval", "3 days", "wrong_type"),
    ],
    ids=lambda each: str(each)[-20:],
)
def test_a_value_that_is_not_of_its_type_is_refused_by_name_unless_it_is_ignored(name, value, code):
    message = with_schema({"x": value, "y": 1}, x=typed(name))
    for roles in ({"target": "y"}, {"target": "x"}, {"target": "y", "time": "x"}):
        with pytest.raises(InputError, match=r"^'(x|y|time)': ") as raised:
            read(message, **roles)
        assert raised.value.code == code
    with pytest.raises(InputError):
        read(message, id="x")
    assert read(message, target="y", ignore=("x",)).y == 1


@pytest.mark.parametrize(
    "schema",
    [None, "v1", [], {"type": "struct", "fields": [1, {"name": []}]}, {"type": "array"}],
)
def test_a_schema_that_says_nothing_changes_nothing(schema):
    assert read({"schema": schema, "payload": {"x": 1}}).cells == {"x": 1}


def test_a_huge_scale_is_never_written_out():
    kind = typed("io.debezium.data.VariableScaleDecimal")
    message = with_schema({"x": {"scale": -(2**31), "value": "AQ=="}}, x=kind)
    for roles in ({"target": "x"}, {"id": "x"}):
        with pytest.raises(InputError, match=r"infinite|whole number"):
            read(message, **roles)


def test_values_are_counted_before_they_are_converted(monkeypatch):
    monkeypatch.setattr(limits, "NESTED_VALUES", 100)
    monkeypatch.setattr("stream_app.wire.logical._whole", pytest.fail)
    kind = {"type": "array", "items": typed(CONNECT + "Date")}
    with pytest.raises(InputError, match="nested values"):
        read(with_schema({"days": ["converted"] * 101}, days=kind))
