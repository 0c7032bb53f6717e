"""A column means the same whichever library holds it."""

from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from stream_app import Selector
from stream_app.engine.columns import as_cells
from stream_app.engine.data.candidates import to_candidates
from stream_app.engine.data.rows import to_ids, to_rows, to_table
from stream_app.engine.errors import InputError

ARROW = pa.table(
    {
        "size": [0.5, None, 2.0],
        "count": [1, None, 3],
        "flag": [True, None, False],
        "city": ["Oslo", "NA", "007"],
        "at": [datetime(1970, 1, 2, tzinfo=UTC), None, datetime(1970, 1, 1, tzinfo=UTC)],
        "zone": pa.array(["7", "8", "7"]).dictionary_encode(),
    }
)
TABLES = {
    "arrow": ARROW,
    "record batch": ARROW.to_batches()[0],
    "pandas": ARROW.to_pandas(),
    "nullable pandas": ARROW.to_pandas().convert_dtypes(),
    "polars": pl.DataFrame(ARROW),
    "mapping of series": dict(ARROW.to_pandas().items()),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_every_kind_of_table_gives_the_same_columns(table):
    columns, categorical = to_table(table)
    assert {name: as_cells(column).tolist() for name, column in columns.items()} == {
        "size": [0.5, None, 2],
        "count": [1, None, 3],
        "flag": [1, None, 0],
        "city": ["Oslo", None, "007"],
        "at": [86400, None, 0],
        "zone": [7, 8, 7],
    }
    assert categorical == {"zone"}


def test_a_null_in_a_record_batchs_dictionary_is_missing():
    batch = pa.record_batch({"c": pa.array(["a", None, "b"]).dictionary_encode()})
    assert to_table(batch)[0]["c"].tolist() == ["a", None, "b"]


@pytest.mark.parametrize(
    ("column", "name"),
    [
        (pd.Series([7, 8], dtype="category", name="zone"), "zone"),
        (pd.CategoricalIndex([7, 8], name="zone"), "zone"),
        (pd.Categorical([7, 8], ordered=True), "x0"),
        (pl.Series("zone", ["7", "8"], pl.Enum(["7", "8"])), "zone"),
        (pa.array([7, 8]).dictionary_encode(), "x0"),
    ],
)
def test_one_typed_column_is_a_category_under_its_own_name(column, name):
    candidates = to_candidates(column, None, frozenset())
    assert (list(candidates.names), candidates.categories) == ([name], {0: None})


@pytest.mark.parametrize(
    "hold", [pa.array, pl.Series, pd.array, lambda ids: pd.Index(ids, dtype="Int64")]
)
def test_big_ids_beside_a_null_keep_every_digit(hold):
    assert to_ids(hold([2**60 + 1, None])) == [str(2**60 + 1), None]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame([[1, 2]], columns=["7", "7"]),
        pd.DataFrame([[1, 2]], columns=[7, "7"]),
        pa.table([[1], [2]], names=["7", "7"]),
        pa.record_batch([[1], [2]], names=["7", "7"]),
    ],
)
def test_a_repeated_name_is_refused(table):
    with pytest.raises(InputError, match="two columns are named '7'"):
        to_rows([0], table)


def test_a_decimal_with_a_negative_scale_is_a_number():
    table = pa.table({"c": pa.array([Decimal("1.2E+3")], pa.decimal128(5, -2))})
    assert to_table(table)[0]["c"].tolist() == [1200]


def test_a_frame_of_floats_is_not_copied():
    matrix = np.random.default_rng(0).normal(size=(20, 3))
    candidates = to_candidates(pd.DataFrame(matrix, copy=False), None, frozenset())
    assert list(candidates.names) == ["0", "1", "2"]
    assert np.shares_memory(candidates.values, matrix)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        pa.array([[[1]]], pa.list_(pa.list_(pa.int8(), 1), 1)),
        pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
        pa.array([b"a"], pa.binary(1)),
        pd.MultiIndex.from_tuples([(1, (2, 3))]),
    ],
)
def test_a_column_of_neither_numbers_nor_text_is_refused(column):
    table = pa.table({"c": column}) if isinstance(column, pa.Array) else {"c": column}
    with pytest.raises(InputError, match=r"'c(\.\d)?' at index 0") as refusal:
        to_table(table)
    assert refusal.value.code == "wrong_type"


def test_a_pandas_array_of_half_floats_is_a_column():
    selector = Selector()
    selector.observe([1, 2], {"x": pd.Series([0.5, 1], dtype="float16").array})
    assert selector.values("x").tolist() == [0.5, 1]
