import numpy as np
import pytest

from stream_app.engine.batch import select
from tests.cli.harness import run, save

ROWS = 400
RANDOM = np.random.default_rng(1)
A, B, NOISE, ERROR = RANDOM.normal(size=(4, ROWS))
HOUR = RANDOM.integers(0, 4, ROWS)
Y = 3 * A - 2 * B + 2 * np.isin(HOUR, [1, 2]) + ERROR


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "rows.csv", noise=NOISE, b=B, a=A, hour=HOUR, flat=[1] * ROWS, Y=Y)


def selected(*arguments):
    return [each["name"] for each in run("select", *arguments, "--json").json["selected"]]


@pytest.mark.parametrize("method", ["revisit", "stream", "stepwise"])
def test_a_file_gives_what_the_engine_gives_for_its_columns(path, method):
    options = ["--target", "y", "--categorical", "hour", "--method", method, "--json"]
    result = run("select", path, *options).json
    columns = {"noise": NOISE, "b": B, "a": A, "hour": HOUR, "flat": np.ones(ROWS)}
    expected = select(Y, columns, method=method, categorical=["hour"])
    assert sorted(expected.selected) == ["a", "b", "hour"]
    assert result["selected"] == [{"name": name} for name in expected.selected]
    assert (result["rows"], result["tested"], result["warnings"]) == (ROWS, 4, [])
    assert (result["wealth"], result["coefficients"]) == (expected.wealth, expected.coefficients)


def test_the_report_gives_types_then_verdicts_with_the_selected_first(path):
    code, out, _ = run("select", path, "--target", "Y", "--categorical", "hour")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert code == 0
    assert lines[1:4] == ["--target Y", "number noise, b, a, flat", "category hour"]
    assert [line.split()[:2] for line in lines[6:11]] == [
        *([name, "accepted"] for name in ("a", "b", "hour")),
        ["flat", "skipped"],
        ["noise", "rejected"],
    ]
    assert "constant" in lines[9]
    assert "Submodularity ratio" in out


def test_a_long_list_of_rejections_is_cut_unless_all_are_asked_for(tmp_path):
    noise = np.random.default_rng(2).normal(size=(40, ROWS))
    path = save(tmp_path / "wide.csv", y=Y, **{f"n{i}": each for i, each in enumerate(noise)})
    assert "15 more rejected" in run("select", path, "--target", "y").out
    assert run("select", path, "--target", "y", "--all").out.count(" rejected ") == 40


def test_ignore_takes_lists_patterns_and_names_with_commas(tmp_path):
    columns = {"a, raw": A, "b[1]": B, "b1": B, "n_1": NOISE, "n_2": NOISE, "x": A, "y": Y}
    options = ["--ignore", "a, raw", "--ignore", "n_*, X,b[1]", "--json"]
    result = run("select", save(tmp_path / "f.csv", **columns), "--target", "y", *options).json
    assert result["types"] == {"b1": "number"}


def test_a_text_target_with_two_levels_is_binary(tmp_path):
    path = save(tmp_path / "f.csv", a=A, noise=NOISE, kind=np.where(Y > 1, "spam", "ham"))
    result = run("select", path, "--target", "kind", "--json").json
    assert list(result["coefficients"]) == ["a"]
    assert result["coefficients"]["a"] > 0
    assert "'spam' counts as 1" in result["warnings"][0]


def test_a_leak_is_held_unless_allowed(tmp_path):
    path = save(tmp_path / "f.csv", copy=2 * Y, y=Y)
    assert "Warning: 'copy' is held" in run("select", path, "--target", "y").out
    assert selected(path, "--target", "y") == []
    assert selected(path, "--target", "y", "--allow-leaks") == ["copy"]


def test_interactions(tmp_path):
    path = save(tmp_path / "f.csv", a=A, b=B, y=Y + 2 * A * B)
    assert "a * b" in selected(path, "--target", "y", "--interactions")


def test_time_restores_the_order_of_shuffled_rows(tmp_path):
    # Random walks look related to each other unless the test sees their order.
    random = np.random.default_rng(3)
    order = random.permutation(ROWS)
    walks = random.normal(size=(6, ROWS)).cumsum(axis=1)[:, order]
    path = save(tmp_path / "f.csv", t=order, **dict(zip("abcdey", walks, strict=True)))
    assert selected(path, "--target", "y", "--ignore", "t") != []
    assert selected(path, "--target", "y", "--time", "t") == []


def test_no_row_is_dropped_when_none_is_complete(tmp_path):
    even = np.arange(ROWS) % 2 == 0
    columns = {"a": np.where(even, A, np.nan), "b": np.where(even, np.nan, B), "y": Y}
    result = run("select", save(tmp_path / "f.csv", **columns), "--target", "y", "--json").json
    assert (result["rows"], len(result["selected"])) == (ROWS, 2)


def test_columns_that_look_like_ids_or_timestamps_are_candidates(tmp_path):
    stamps = 1_700_000_000 + np.random.default_rng(4).permutation(ROWS)
    path = save(tmp_path / "f.csv", id=stamps, y=(stamps - stamps.min()) / 100 + ERROR)
    assert selected(path, "--target", "y") == ["id"]


def test_too_few_rows_spend_nothing_and_say_so(tmp_path):
    path = save(tmp_path / "f.csv", x=[1, 2, 3, 4], y=[2, 4, "NaN", 9])
    result = run("select", path, "--target", "y", "--json").json
    assert (result["rows"], result["tested"], result["wealth"]) == (3, 0, 0.05)
    assert "1 of 4" in result["warnings"][0]
    assert "Too few rows" in result["warnings"][1]
