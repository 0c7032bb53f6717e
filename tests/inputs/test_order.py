"""Rows that are sorted, not timed; and the index that a frame was saved with."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stream_app import InputError, Selector
from stream_app.engine.batch import select
from stream_app.sklearn import AlphaInvestingSelector
from tests.cli.harness import run


def chosen(frame, **options):
    return select(frame["y"], frame.drop(columns="y"), **options)


def from_file(path, *flags):
    result = run("select", str(path), "--target", "y", "--json", *flags)
    assert result.code == 0, result.err
    found = json.loads(result.out)
    return found | {"selected": [each["name"] for each in found["selected"]]}


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize("method", ["revisit", "stream"])
def test_a_table_sorted_by_its_target_gives_what_it_gives_shuffled(frame, ascending, method):
    found = chosen(frame.sort_values("y", ascending=ascending), method=method)
    assert found.selected == ["a"]
    assert found.coefficients == pytest.approx(chosen(frame).coefficients)
    (note,) = found.warnings
    assert "sorted by the target" in note
    assert "--order time" in note


def test_the_flag_and_algorithm_1_keep_the_order(frame):
    ordered = frame.sort_values("y")
    assert chosen(ordered, order="time").selected == []
    assert chosen(ordered, algorithm=1).selected == []
    assert chosen(ordered, algorithm=1, order="none").selected == ["a"]
    with pytest.raises(InputError, match="not both"):
        chosen(ordered, order="none", times=np.arange(600))
    with pytest.raises(InputError, match="auto, time, none"):
        chosen(ordered, order="random")


def test_the_row_numbers_of_a_sorted_table_are_left_out_by_name(frame):
    classes = frame.assign(y=frame["y"] > 0).sort_values("y").assign(number=np.arange(600))
    found = chosen(classes)
    assert found.selected == ["a"]
    assert "left out: 'number'" in found.warnings[0]
    assert len(found.predict(classes.drop(columns="y").to_numpy())) == 600


@pytest.mark.parametrize("walks", [2, 30])
def test_a_target_that_only_rises_stays_guarded(walks):
    """Shuffled, nearly every random walk would pass."""
    accepted = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        y = rng.exponential(size=600).cumsum()
        X = np.hstack((rng.normal(size=(600, walks)).cumsum(axis=0), rng.normal(size=(600, 10))))
        found = select(y, X)
        accepted += len(found.selected)
        assert "--order none" in found.warnings[0]
    assert accepted <= 2
    assert select(y, X, order="none").selected


def test_a_running_total_is_told_from_a_sorted_sample(rng):
    found = select(rng.gamma(4, size=600).cumsum(), np.arange(600) / 600 + rng.normal(size=600) / 3)
    assert (found.selected, "too even" in found.warnings[0]) == ([], True)


def test_a_class_that_comes_with_time_stays_guarded():
    accepted = 0
    for seed in range(20):
        walks = np.random.default_rng(seed).normal(size=(300, 12))
        walks[:, :4] = walks[:, :4].cumsum(axis=0)
        accepted += len(select(np.arange(300) > 200, walks).selected)
    assert accepted <= 2


def test_rows_that_are_nearly_sorted_never_pass_as_nothing_helps(frame):
    rough = frame.iloc[np.argsort(frame["y"].round(1).to_numpy(), kind="stable")]
    found = chosen(rough)
    assert found.selected == []
    assert "alone rejected 'a'" in found.warnings[0]
    assert "--order none" in found.warnings[0]
    assert chosen(rough, order="none").selected == ["a"]


def test_a_live_model_says_that_its_rows_came_sorted(frame):
    live, ordered = Selector(), frame.sort_values("y")
    live.observe(ordered["y"], ordered[["a", "z"]])
    a, z = live.propose_fields(["a", "z"])
    assert (a.status, "came sorted" in a.reason, "came sorted" in z.reason) == ("rejected", 1, 0)


def test_an_index_of_times_orders_the_rows(frame):
    timed = frame.set_index(pd.date_range("2024-01-01", periods=600, freq="h"))
    found = chosen(timed.sort_values("y"))
    assert found.selected == ["a"]
    assert found.warnings == ["The rows were put in the order of the frame's index of times."]
    assert chosen(timed).warnings == []


@pytest.mark.parametrize("species", range(3))
def test_one_kind_of_iris_against_the_rest(species, rng):
    X, y = datasets.load_iris(return_X_y=True)
    mixed = rng.permutation(len(y))
    found = select(y == species, X)
    assert found.selected
    assert found.selected == select(y[mixed] == species, X[mixed]).selected


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    ("name", "least"), [("iris", 0.9), ("wine", 0.9), ("breast_cancer", 0.9), ("diabetes", 0.45)]
)
def test_scikit_learns_sets_work_in_a_pipeline_as_they_are_shipped(name, least, as_frame):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=as_frame)
    model = LinearRegression() if name == "diabetes" else LogisticRegression()
    pipeline = make_pipeline(AlphaInvestingSelector(), StandardScaler(), model).fit(X, y)
    assert pipeline.score(X, y) > least
    assert pipeline[0].get_support().sum() < X.shape[1]


def test_a_sorted_file_gets_the_note_and_the_flag(frame, tmp_path):
    frame.sort_values("y").to_csv(path := tmp_path / "sorted.csv", index=False)
    found = from_file(path)
    assert found["selected"] == ["a"]
    assert "--order time" in found["warnings"][0]
    assert from_file(path, "--order", "time")["selected"] == []


@pytest.mark.parametrize("form", ["csv", "csv twice", "parquet"])
def test_a_saved_index_is_no_candidate(frame, tmp_path, form):
    trending = frame.assign(y=frame["y"] + np.arange(600) / 100).set_index(np.arange(600))
    path = tmp_path / "saved"
    trending.to_parquet(path, index=True) if form == "parquet" else trending.to_csv(path)
    if form == "csv twice":
        read = pd.read_csv(path)
        assert chosen(read).selected == ["a"]
        assert "index" in chosen(read).warnings[0]
        read.to_csv(path)
    found = from_file(path)
    assert found["selected"] == ["a"]
    assert any("saved frame's index" in note for note in found["warnings"])
    assert "ignored" in run("inspect", str(path), "--target", "y").out
