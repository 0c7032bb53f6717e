import json
import math
from contextlib import suppress

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_app import InputError
from stream_app.client.messages import observation_messages
from stream_app.engine.columns import as_levels, as_numbers
from stream_app.engine.data.rows import to_rows
from stream_app.wire import arrow, limits, stored
from stream_app.wire.journal import Origin, Proposed
from stream_app.wire.observations import Row, pack_numeric, plain_row, to_block, to_json
from stream_app.wire.packing import pack_rows, unpack_candidates, unpack_rows
from stream_app.wire.parse import parse_candidate, parse_control, parse_observation
from tests.runtime.rig import ROOM

ORIGIN = Origin("t", "id", 0)
PARSERS = {
    "observation": parse_observation,
    "candidate": lambda message: parse_candidate(message, ORIGIN, 7),
    "control": lambda message: parse_control(message, ORIGIN, 7),
}


def event(**fields):
    return json.dumps({"model": "m", **fields}).encode()


def configure(**settings):
    return event(action="configure", settings=settings)


def ipc(table, compression=None, **header):
    table = table.replace_schema_metadata({"stream_app": event(**header)})
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def nest(depth):
    return 1 if depth == 0 else {"a": nest(depth - 1)}


def test_values_are_read_as_their_writers_meant():
    _, row = parse_observation(
        b'{"model": "m", "id": 18446744073709551615, "y": "12.50", "features": {"bare": NaN, '
        b'"quoted": "NaN", "twelve": "12", "flag": true, "wind": {"speed": 3, "gusts": [4, 5]}}}'
    )
    assert (row.id, row.y) == ("18446744073709551615", 12.5)
    assert row.cells == {
        "bare": None,
        "quoted": None,
        "twelve": 12,
        "flag": 1,
        "wind.speed": 3,
        "wind.gusts.0": 4,
        "wind.gusts.1": 5,
    }


def test_a_byte_order_mark_is_no_obstacle():
    assert parse_observation(b"\xef\xbb\xbf" + event(y=3))[1].y == 3


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["x", "x", 7, "7"], ["x", "x", "7", "7"]),
        (["None", "NA", None, "007"], ["None", None, None, "007"]),
        ([2**63 + 1, 2**63 + 2, 1.5, "1.50"], [str(2**63 + 1), str(2**63 + 2), "1.5", "1.50"]),
    ],
)
def test_levels_are_the_same_in_rows_in_a_block_in_arrow_and_in_the_journal(values, levels):
    singly = [parse_observation(event(y=1, features={"f": value}))[1] for value in values]
    _, block = parse_observation(event(y=[1] * 4, features={"f": values}))
    _, from_arrow = parse_observation(arrow.write_observations({"model": "m"}, block))
    for rows in (to_block(singly, ["f"]), block, from_arrow, unpack_rows(pack_rows(block))):
        assert as_levels(rows.features["f"]) == levels


def test_a_candidate_with_no_id_is_named_by_its_position():
    assert parse_candidate(event(name="x"), ORIGIN, 7)[1].id == "t/id/0/7"


@pytest.mark.parametrize(
    "message",
    [
        event(names=["a", "b"], ids=[1, "2"], values=[[1, None], [3, 4]]),
        ipc(pa.table({"id": [1, 2], "a": [1, None], "b": [3.0, 4.0]}), compression="zstd"),
        ipc(pa.table({"name": ["a", "b"], "values": [[1.0, None], [3.0, 4.0]]}), ids=[1, 2]),
        arrow.write_candidates(
            {"model": "m"}, ["a", "b"], ["1", "2"], np.array([[1, np.nan], [3, 4]], np.float32)
        ),
    ],
    ids=["json", "arrow columns", "arrow lists", "float32"],
)
def test_each_form_of_a_backfill_gives_the_same_journal_entry(message):
    entry = stored.load(stored.dump(parse_candidate(message, ORIGIN, 7)[1]), Proposed, "it")
    assert (entry.names, entry.ids) == (["a", "b"], ["1", "2"])
    np.testing.assert_array_equal(unpack_candidates(entry.values, 2), [[1, np.nan], [3, 4]])


def test_arrow_observations_keep_large_ids_times_nesting_and_categories():
    features = pa.StructArray.from_arrays(
        [pa.array([{"speed": 1}, None]), pa.array([7, 8]).dictionary_encode()], ["wind", "gate"]
    )
    table = pa.table(
        {
            "id": pa.array([2**63 - 1, None]),
            "time": pa.array([1500, None], pa.timestamp("ms", "UTC")),
            "y": [True, False],
            "features": features,
        }
    )
    _, rows = parse_observation(ipc(table))
    assert (rows.ids, rows.y.tolist()) == ([str(2**63 - 1), None], [1, 0])
    np.testing.assert_array_equal(rows.times, [1.5, np.nan])
    np.testing.assert_array_equal(as_numbers(rows.features["wind.speed"]), [1, np.nan])
    assert rows.categorical == {"gate"}


ZEROS = pa.table({"y": np.zeros(900_000), "id": np.zeros(900_000), "time": np.zeros(900_000)})
REFUSALS = [
    ("observation", b"", "not_json", "not JSON"),
    ("observation", b"\xff\x00{", "not_json", "not JSON"),
    ("observation", b'{"model": "m", "y": 1, "id": "\\ud800"}', "not_json", "surrogate"),
    ("observation", b"[1]", "wrong_type", "must be a JSON object"),
    ("observation", b"[" * 100_000, "too_large", "nested too deeply"),
    ("observation", b'{"y": 1}', "wrong_type", "missing required field `model`"),
    ("observation", event(y=1, feature={}), "invalid", "did you mean 'features'"),
    ("observation", event(features={"x": 1}), "no_label", "needs `y`"),
    ("observation", event(y="x" * 10_001), "too_large", "the limit is 10,000"),
    ("observation", event(y=1, time="Tuesday"), "wrong_type", "ISO 8601"),
    ("observation", event(y=math.inf), "not_finite", "'y': the value is infinite"),
    ("observation", event(y=1, features={"x": "-Infinity"}), "not_finite", "'x'"),
    ("observation", b'{"model": "m", "y": 1e999}', "not_finite", "infinite"),
    ("observation", event(y=[1, 2], features={"x": [0, 1e200]}), "not_finite", "'x' at index 1"),
    ("observation", event(y=[1, 2], features={"x": [1]}), "length_mismatch", "'x' has 1"),
    ("observation", event(y=[1, 2], features={"x": 1}), "wrong_type", "must be a list"),
    ("observation", event(y=1, features={"a.b": 1, "a": {"b": 2}}), "invalid", "path 'a.b'"),
    ("observation", event(y=1, features=nest(17)), "too_large", "levels of nesting"),
    ("observation", event(y=1, features={"x" * 201: 1}), "too_large", "201 characters"),
    ("observation", event(y=1, features={"x": "t" * 10_001}), "too_large", "10,001 characters"),
    ("observation", event(y=1, features=dict.fromkeys(range(2001))), "too_large", "2,001 fields"),
    ("observation", event(y=1) + b" " * limits.EVENT_BYTES, "too_large", "bytes"),
    ("observation", ipc(ZEROS, compression="zstd"), "too_large", "once decompressed"),
    ("observation", ipc(pa.table({"y": [1.0]}))[:-20], "not_arrow", "Arrow"),
    ("observation", ipc(pa.table({"y": [1.0], "x": [2.0]})), "invalid", "column 'x'"),
    ("candidate", event(), "wrong_type", "missing required field `name`"),
    ("candidate", event(name="x" * 201), "wrong_type", "length <= 200"),
    ("candidate", event(name="x", ids=[1]), "invalid", "both `ids` and `values`"),
    ("candidate", event(name="x", ids=[1, 2], values=[1]), "length_mismatch", "ids has 2"),
    ("candidate", event(name="x", ids=[1, "1"], values=[1, 2]), "invalid", "row id '1' repeats"),
    ("candidate", event(name="x", ids=[1], values=[math.inf]), "not_finite", "'x' at index 0"),
    ("candidate", event(names=["x", "x"]), "invalid", "name 'x' repeats"),
    ("candidate", event(name="x", parts=2), "invalid", "parts"),
    ("candidate", event(name="x", expression="__import__('os')"), None, "__import__"),
    (
        "candidate",
        ipc(pa.table({"name": ["a"], "values": [[1.0, -math.inf]]}), ids=[1, 2]),
        "not_finite",
        "'a' at index 1",
    ),
    ("control", configure(window=10**9), "too_large", "rows in a window"),
    ("control", configure(sources=dict.fromkeys(range(65), 0.01)), "too_large", "65 sources"),
    ("control", event(action="explode"), "wrong_type", "explode"),
    ("control", event(action="release"), "invalid", "`name`"),
    ("control", configure(windw=5), "invalid", "mean 'window'"),
    ("control", configure(payout=7), "invalid", "payout must be"),
]


@pytest.mark.parametrize(("kind", "message", "code", "cause"), REFUSALS, ids=lambda x: str(x)[:24])
def test_a_refusal_names_its_cause(kind, message, code, cause):
    with pytest.raises(InputError) as raised:
        PARSERS[kind](message)
    assert cause in str(raised.value)
    assert code in (raised.value.code, None)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
VALUES = st.recursive(
    SCALARS | st.sampled_from(["x", "configure", "release", "2024-01-01", "a + 1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)
FIELDS = {
    "observation": "id ids time times y features categorical",
    "candidate": "id ids name names values expression categorical part parts source",
    "control": "id action name settings",
}
# A refusal names the field that is wrong, or else the part of the message.
PLACES = "|".join(
    [
        *" ".join(FIELDS.values()).split(),
        "model",
        "feature",
        "field",
        "column",
        "row",
        "setting",
        "JSON",
        "Arrow",
        "index",
    ]
)


def parse_and_store(kind, message):
    """Whatever parses must also fit in the journal. Anything else must say why not."""
    with suppress(InputError):
        _, parsed = PARSERS[kind](message)
        if kind == "observation":
            rows = to_block([parsed], parsed.cells) if isinstance(parsed, Row) else parsed
            assert len(unpack_rows(pack_rows(rows))) == len(rows)
        else:
            assert stored.load(stored.dump(parsed), type(parsed), "it").id == parsed.id
        return
    with pytest.raises(InputError, match=rf"\b({PLACES})s?\b"):
        PARSERS[kind](message)


@pytest.mark.parametrize("kind", PARSERS)
@settings(derandomize=True, max_examples=300, deadline=None)
@given(data=st.data())
def test_no_json_crashes_a_parser(kind, data):
    fields = st.dictionaries(st.sampled_from(FIELDS[kind].split()), VALUES, max_size=4)
    parse_and_store(kind, event(**data.draw(fields)))


@pytest.mark.parametrize(
    ("kind", "good"),
    [
        ("observation", event(ids=[1, 2], y=[1, 2.5], features={"a": ["x", None]})),
        ("observation", arrow.write_observations({"model": "m"}, to_rows([1], {"a": ["x"]}))),
        ("candidate", event(names=["a"], ids=[1, 2], values=[[1, "b"]], categorical=["a"])),
        ("candidate", arrow.write_candidates({"model": "m"}, ["a"], ["1"], np.ones((1, 1)))),
        ("control", event(action="configure", settings={"window": 50, "sources": {"a": 0.5}})),
    ],
    ids=range(5),
)
def test_no_damaged_message_crashes_a_parser(kind, good):
    PARSERS[kind](good)
    rng = np.random.default_rng(0)
    for _ in range(1500):
        damaged = bytearray(good)
        for at in rng.integers(len(good), size=rng.integers(1, 3)):
            damaged[at] = rng.integers(256) if rng.random() < 0.5 else rng.choice(list(good))
        parse_and_store(kind, bytes(damaged))


_EDGES = [2**53 - 1, 2**53, 2**53 + 1, -(2**63) - 1, 1e200, -0.0, True, None, [1], {"a": 1}]
_EDGES += ["", " ", "NA", "1.5", "text", "2024-03-01", "x" * 5000]
_ANY_CELL = st.sampled_from(_EDGES) | st.floats(-1e6, 1e6) | st.integers(-9, 9)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.fixed_dictionaries(
        {"features": st.dictionaries(st.sampled_from(["a", "b", "", "c" * 300]), _ANY_CELL)},
        optional=dict.fromkeys(["id", "time", "y"], _ANY_CELL),
    )
)
def test_the_quick_reading_of_a_row_is_the_thorough_one(fields):
    if quick := plain_row(event(**fields)):
        thorough = parse_observation(event(**fields, categorical=[]))
        assert msgspec.json.encode(quick) == msgspec.json.encode(thorough)


def test_a_row_of_numbers_and_text_is_read_quickly():
    assert plain_row(event(id=7, y=1, time="2024-03-01", features={"a": 2, "b": "text", "c": None}))


@pytest.mark.parametrize("y", [1.5, None, "cat"])
@pytest.mark.parametrize("more", [{}, {"ids": [7], "times": ["2024-03-01"]}])
def test_a_block_of_one_row_is_sent_as_that_row(y, more):
    features = {"a": [1], "gap": [None], "kind": pa.array(["1"]).dictionary_encode(), "v": [[1, 2]]}
    block = to_rows([y], features, **more)
    (message,) = observation_messages("m", block, ROOM)
    _, row = parse_observation(message)
    _, whole = parse_observation(to_json({"model": "m", "categorical": ["kind"]}, block))
    assert pack_rows(to_block([row], row.cells)) == pack_rows(whole)


@pytest.mark.parametrize(
    "second", [{"b": 4, "a": 3}, {"a": 3}, {"a": "x", "b": 4}, {"a": 3, "b": None}]
)
@pytest.mark.parametrize("more", [{}, {"id": 7, "time": 5, "y": None}, {"y": "cat"}])
def test_rows_of_numbers_are_packed_as_any_others(second, more):
    events = event(y=1, features={"a": 1, "b": 2}), event(**{"y": 2, "features": second} | more)
    rows = [parse_observation(each)[1] for each in events]
    is_numeric = second == {"a": 3, "b": 4} and more != {"y": "cat"}
    assert pack_numeric(rows, "ab") == (pack_rows(to_block(rows, "ab")) if is_numeric else None)
