"""The window as training data, as it comes back from a Parquet file."""

import io
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_app import Selector
from stream_app.engine.dataset import facts_of

ROWS = 900


def through_parquet(selector):
    file = io.BytesIO()
    pq.write_table(selector.dataset(), file)
    table = pq.read_table(file)
    return table, facts_of(table)


def test_each_kind_of_feature_has_its_own_values_and_type_and_its_definition():
    rng = np.random.default_rng(0)
    a, b, late, noise = rng.normal(size=(4, ROWS))
    emb = rng.normal(size=(ROWS, 2))
    shop = rng.choice(["007", "7", "z"], ROWS, p=[0.3, 0.2, 0.5]).astype(object)
    y = a + np.abs(b) * 2 + late + emb[:, 1] + (shop == "007") + 0.5 * rng.normal(size=ROWS)
    a[5:45], b[1], emb[2, 0], shop[3], shop[4] = np.nan, np.nan, np.nan, None, "a rare one"
    selector = Selector()
    fields = {"a": a, "b": b, "shop": shop, "emb": emb, "noise": noise}
    selector.observe(y, fields, ids=range(ROWS), times=1_700_000_000.25 + np.arange(ROWS))
    selector.propose_fields(["a", "shop", "emb", "noise"], source="ann")
    selector.propose_expression("size", "abs(b)")
    selector.propose_expression("twice", "size * 2")
    selector.propose(late[100:], "late", positions=np.arange(100, ROWS))
    table, facts = through_parquet(selector)

    assert facts["features"] == ["a", "shop", "emb", "size", "late"]
    assert table.column_names == ["id", "time", "target", *facts["features"]]
    assert table["id"].to_pylist() == list(map(str, range(ROWS)))
    assert table["time"][1].as_py() == datetime(2023, 11, 14, 22, 13, 21, 250_000, UTC)
    late[:100] = np.nan
    for name, values in {"target": y, "a": a, "size": np.abs(b), "late": late}.items():
        np.testing.assert_array_equal(table[name], values)
        assert table[name].null_count == np.isnan(values).sum()
    assert table["shop"].to_pylist() == list(shop)
    assert list(table.to_pandas()["shop"].cat.categories) == ["z", "007", "7", "a rare one"]
    assert table["emb"].to_pylist() == [*emb[:2].tolist(), None, *emb[3:].tolist()]

    keys = ("origin", "kind", "source", "inputs", "levels", "width", "marks_missing")
    assert [tuple(map(each.get, keys)) for each in facts["definitions"]] == [
        ("field", "number", "ann", ["a"], [], 0, True),
        ("field", "category", "ann", ["shop"], ["z", "007", "7"], 0, False),
        ("field", "vector", "ann", ["emb"], [], 2, False),
        ("expression", "number", None, ["b"], [], 0, False),
        ("backfill", "number", None, ["late"], [], 0, False),
    ]
    selector.observe([0.0], {"late": [1.0]})
    assert selector.definitions[-1].origin == "field"


@pytest.mark.parametrize(
    ("family", "labels", "kind"),
    [
        ("binomial", ["stays", "leaves"], pa.types.is_dictionary),
        ("binomial", [0, 1], pa.types.is_int64),
        ("multinomial", [10, 2, 7], pa.types.is_int64),
        ("multinomial", ["b", "a", "c"], pa.types.is_dictionary),
        ("gaussian", [0, 1], pa.types.is_float64),
    ],
)
def test_the_target_has_its_own_classes(family, labels, kind):
    selector = Selector(family=family)
    selector.observe(labels * 20)
    table, _ = through_parquet(selector)
    assert table["target"].to_pylist() == labels * 20
    assert kind(table["target"].type)
    assert table["id"].null_count == table["time"].null_count == len(table)


def test_what_the_settings_name_comes_too():
    named = {"baseline": "score", "weight": "w", "groups": ["user"]}
    selector = Selector(**named, baseline_inputs=["age", "hour", "taste"], categorical=["hour"])
    fields = {"score": [0.5, None], "w": [None, 3], "user": [17, 17], "age": [30, 40]}
    selector.observe([1, 2], fields | {"hour": [7, 8], "taste": np.eye(2), "other": [1, 2]})
    table, facts = through_parquet(selector)
    assert table.drop_columns(["id", "time", "target"]).to_pydict() == {
        "age": [30, 40],
        "hour": ["7", "8"],
        "taste": [[1, 0], [0, 1]],
        "score": [0.5, None],
        "w": [1, 3],
        "user": ["17", "17"],
    }
    assert {key: facts[key] for key in named} == named | {"baseline": ["score"]}


def test_a_feature_keeps_its_name_and_the_own_columns_give_way():
    values = np.random.default_rng(0).normal(size=(4, ROWS))
    fields = dict(zip(["target", "_target", "Time"], values, strict=False))
    selector = Selector()
    selector.observe(values.sum(axis=0), fields)
    selector.propose_fields(fields)
    table, facts = through_parquet(selector)
    assert table.column_names == ["id", "_time", "__target", "target", "_target", "Time"]
    np.testing.assert_array_equal(table[facts["target"]], values.sum(axis=0))
    np.testing.assert_array_equal(table["target"], values[0])


def test_rows_come_in_time_order_and_later_rows_leave_the_table_as_it_is():
    selector = Selector(window=3)
    assert through_parquet(selector)[0].shape == (0, 3)
    selector.observe([1.0, 2.0], ids=["a", "b"], times=[10, 30])
    table = selector.dataset()
    selector.observe([9.0, 3.0], ids=["a", "c"], times=[10, 20])
    assert table["target"].to_pylist() == [1, 2]
    frame = selector.dataset().to_pandas()
    assert (list(frame["id"]), list(frame["target"])) == (["a", "c", "b"], [9, 3, 2])
    assert frame["time"][0] == pd.Timestamp(10, unit="s", tz="UTC")
