"""pandas', polars' and SciPy's own types and indexes."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from stream_app import InputError, Selector
from stream_app.engine.batch import select
from stream_app.engine.columns import to_column
from stream_app.sklearn import AlphaInvestingSelector
from tests.cli.harness import run
from tests.inputs.test_text import DAY, days, months, spans


def noon(a):
    return pd.Timestamp("2024-03-01") + spans(a)


TYPED = {
    "periods": (lambda a: pd.Series(months(a)), 20 * 30.44 * DAY),
    "times of day": (lambda a: pd.Series(noon(a).time), 7_200),
    "Python's durations": (lambda a: pd.Series(spans(a).to_pytimedelta(), dtype=object), 7_200),
    "durations": (lambda a: pd.Series(spans(a)), 7_200),
    "zoned times": (lambda a: pd.Series(days(a).tz_localize("Asia/Tokyo")), 40 * DAY),
    "sparse": (lambda a: pd.Series(pd.arrays.SparseArray(a.round(1), fill_value=0.0)), 1),
    "nullable": (lambda a: pd.Series([None, *(100 * a[1:]).round()], dtype="Int64"), 100),
    "Arrow's times": (
        lambda a: pd.Series(noon(a).time, dtype=pd.ArrowDtype(pa.time64("us"))),
        7_200,
    ),
    "Arrow's durations": (lambda a: pd.Series(spans(a), dtype="duration[s][pyarrow]"), 7_200),
    "polars' times of day": (lambda a: pl.Series(noon(a)).dt.time(), 7_200),
    "polars' durations": (lambda a: pl.Series(spans(a).as_unit("ms")), 7_200),
    "polars' dates": (lambda a: pl.Series(days(a)).dt.date(), 40 * DAY),
    "polars' decimals": (lambda a: pl.Series(a).cast(pl.Decimal(10, 3)), 1),
}


@pytest.mark.parametrize("kind", TYPED)
def test_each_type_is_an_ordered_number(frame, kind, tmp_path):
    make, unit = TYPED[kind]
    column = make(frame["a"].to_numpy())
    library = pl if isinstance(column, pl.Series) else pd
    X, y = library.DataFrame({"a": column, "z": frame["z"].to_numpy()}), frame["y"].to_numpy()
    live = Selector()
    live.observe(y, X)
    live.propose_fields(["a", "z"])
    fitted = AlphaInvestingSelector().fit(X, y)
    for found in (live, fitted.selection_):
        assert found.selected == ["a"]
        assert found.coefficients["a"] * unit == pytest.approx(2, abs=0.15)
    assert fitted.transform(X).shape == (600, 1)
    if kind != "sparse":  # pandas cannot save it.
        path = tmp_path / "typed.parquet"
        X.with_columns(y=y).write_parquet(path) if library is pl else X.assign(y=y).to_parquet(path)
        saved = json.loads(run("select", str(path), "--target", "y", "--json").out)
        assert saved["r_squared"] == pytest.approx(fitted.selection_.r_squared, rel=1e-4)


def test_bins_are_levels(frame):
    binned = frame.assign(a=pd.cut(frame["a"], [-9, -1, 0, 1, 2]))
    found = select(frame["y"], binned[["a", "z"]])
    assert found.shapes == {"a": "category"}
    assert "a=(1.0, 2.0]" in found.coefficients


def test_a_null_in_an_arrow_dictionary_is_missing():
    encoded = pa.array(["a", None, "b"]).dictionary_encode()
    for values in (encoded, pa.chunked_array([encoded])):
        assert to_column(values, "x").tolist() == ["a", None, "b"]


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_sparse_matrix_gives_what_its_dense_form_gives(rng, form):
    dense = rng.normal(size=(600, 40)) * (rng.random((600, 40)) < 0.3)
    y, X = 2 * dense[:, 7] + rng.normal(size=600), form(dense)
    found, live, carried = select(y, X), Selector(), Selector()
    assert found.selected == ["x7"]
    assert found.predict(X) == pytest.approx(select(y, dense).predict(dense))
    live.observe(y)
    live.propose(X)
    carried.observe(y, X)
    carried.propose_fields(["x6", "x7"])
    assert live.coefficients == carried.coefficients == pytest.approx(found.coefficients)
    kept = AlphaInvestingSelector().fit_transform(X, y)
    assert sparse.issparse(kept)
    assert (kept.toarray()[:, 0] == dense[:, 7]).all()


def test_the_same_index_in_another_order_is_refused_by_name(frame):
    X, y = frame[["a", "z"]], frame["y"].sample(frac=1, random_state=0)
    calls = select, Selector().observe, lambda y, X: AlphaInvestingSelector().fit(X, y)
    for call in calls:
        with pytest.raises(InputError, match="have the same index in different orders"):
            call(y, X)
    with pytest.raises(InputError, match="the column 'a' and the column 'y'"):
        select(frame["z"].to_numpy(), {"a": frame["a"], "y": y})
    assert select(frame["y"], X.set_index(X.index + 1000)).selected == ["a"]


def test_a_target_with_a_type_for_categories_has_classes(frame, tmp_path):
    """As numbers, the classes would not rise with `a`."""
    y = pd.Series(np.array([1, 3, 1, 2])[np.digitize(frame["y"], [-2, 0, 2])], dtype="category")
    X = frame[["a", "z"]]
    for found in (select(y, X), AlphaInvestingSelector().fit(X, y).selection_):
        assert (found.classes, found.selected) == (["1", "2", "3"], ["a"])
    assert select(y, X, family="gaussian").classes == []
    with pytest.raises(InputError, match="category with 3 classes; use the family multinomial"):
        Selector().observe(y, X)
    X.assign(y=y).to_feather(path := tmp_path / "classes.arrow")
    saved = json.loads(run("select", str(path), "--target", "y", "--json").out)
    assert saved["settings"]["family"] == "multinomial"


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_transform_keeps_its_columns_types_whatever_is_dropped(frame, library, output):
    X = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=600)[np.argsort(frame["z"])],
            "a": (100 * frame["a"]).round().astype("int32"),
            "kind": pd.Categorical(["p", "q"] * 300),
            "count": pd.array([None, 1, 1, 2] * 150, "Int64"),
        }
    )
    X = pl.from_pandas(X) if library == "polars" else X
    kept = AlphaInvestingSelector().set_output(transform=output).fit_transform(X, frame["y"])
    assert type(kept).__module__.partition(".")[0] == output.replace("default", "numpy")
    assert np.asarray(kept).dtype == np.int32
    assert np.asarray(kept).tolist() == [[each] for each in X["a"]]


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_with_nothing_selected_each_row_still_comes_out(frame, output):
    selector = AlphaInvestingSelector(categorical=None).set_output(transform=output)
    with pytest.warns(UserWarning, match="No features"):
        kept = selector.fit_transform(pl.from_pandas(frame[["z"]]), frame["y"])
    assert kept.shape == (600, 0)


def test_none_declares_no_category(frame):
    live = Selector(categorical=None)
    live.observe(frame["y"], frame[["a"]])
    live.propose_fields("a", categorical=None)
    live.propose(frame[["z"]], categorical=None)
    assert live.selected == select(frame["y"], frame[["a"]], categorical=None).selected == ["a"]


def test_a_lazy_frame_is_told_to_collect(frame):
    with pytest.raises(InputError, match="collect"):
        select(frame["y"], pl.from_pandas(frame).lazy())
