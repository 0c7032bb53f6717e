import doctest
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import stream_app.sklearn
from stream_app import InputError
from stream_app.sklearn import AlphaInvestingSelector


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 20))
    return X, X[:, 3] - X[:, 11] + rng.normal(size=600)


@pytest.fixture
def mixed():
    rng = np.random.default_rng(1)
    size, zone, city = rng.normal(size=600), rng.integers(3, size=600), rng.choice(["a", "b"], 600)
    y = size + 2 * (zone == 1) + 2 * (city == "a") + rng.normal(size=600)
    size[::7] = np.nan
    return {"noise": rng.normal(size=600), "size": size, "zone": zone, "city": city.tolist()}, y


# Most of the checks' tables are too small to test anything on, and the selector says so.
@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learns_checks():
    results = check_estimator(AlphaInvestingSelector())
    assert sum(result["status"] == "passed" for result in results) >= 40
    assert not any(result["expected_to_fail"] for result in results)


def test_docstring_example_runs():
    failed, attempted = doctest.testmod(stream_app.sklearn)
    assert attempted
    assert not failed


def test_works_in_a_pipeline_and_a_grid_search(table):
    X, y = table
    pipeline = make_pipeline(AlphaInvestingSelector(), LinearRegression())
    grid = {"alphainvestingselector__max_features": [1, 5]}
    with pytest.warns(UserWarning, match="The model is full"):
        best = GridSearchCV(pipeline, grid, cv=3).fit(X, y).best_estimator_
    assert best[0].get_support(indices=True).tolist() == [3, 11]
    assert best[0].get_feature_names_out().tolist() == ["x3", "x11"]
    assert best[0].selection_.method == "revisit"
    restored = pickle.loads(pickle.dumps(best))
    np.testing.assert_allclose(restored.predict(X), best[0].selection_.predict(X), atol=1e-9)


@pytest.mark.parametrize(("frame", "output"), [(pd.DataFrame, "pandas"), (pl.DataFrame, "polars")])
@pytest.mark.parametrize("zone", ["zone", 2])
def test_takes_frames_with_text_categories_and_gaps(mixed, frame, output, zone):
    columns, y = mixed
    selector = AlphaInvestingSelector(categorical=[zone]).fit(frame(columns), y)
    assert selector.get_feature_names_out().tolist() == ["size", "zone", "city"]
    assert selector.transform(frame(columns)).shape == (600, 3)
    kept = selector.set_output(transform=output).transform(frame(columns))
    assert kept.equals(frame(columns)[["size", "zone", "city"]])


def test_a_frame_with_numbered_columns_is_named_as_a_matrix_is(table):
    X, y = table
    assert set(AlphaInvestingSelector().fit(pd.DataFrame(X), y).selection_.selected) == {
        "x3",
        "x11",
    }


def test_two_classes_may_be_text(table):
    X, y = table
    labels = np.where(y > 0, "late", "on time")
    pipeline = make_pipeline(AlphaInvestingSelector(), LogisticRegression()).fit(X, labels)
    as_numbers = AlphaInvestingSelector().fit(X, y > 0)
    assert pipeline[0].get_support().tolist() == as_numbers.get_support().tolist()
    assert set(pipeline[0].selection_.selected[:2]) == {"x3", "x11"}


def test_a_leak_is_dropped_with_a_warning_unless_allowed(table):
    X, y = table
    X[:, 0] = 2 * y
    with pytest.warns(UserWarning, match="'x0' is held as a suspected leak"):
        assert AlphaInvestingSelector().fit(X, y).get_support(indices=True).tolist() == [3, 11]
    assert AlphaInvestingSelector(allow_leaks=True).fit(X, y).get_support()[0]


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, ["a", "b", "c"] * 200, "y has 3 classes"),
        ({}, [1.0, np.nan] * 300, "y is missing .* at index 1"),
        ({}, [1.0, 2.0], "lengths differ"),
        ({"categorical": [20]}, range(600), "20 is neither a name nor the position"),
        ({"categorical": "nope"}, range(600), "no column 'nope'"),
        ({"payout": 2}, range(600), "payout must be"),
    ],
)
def test_bad_input_names_its_cause(table, options, y, message):
    with pytest.raises(InputError, match=message):
        AlphaInvestingSelector(**options).fit(table[0], y)
