from tests.cli.harness import run, save


def test_every_column_is_described_even_past_one_that_fails(tmp_path):
    columns = {"a": [1, 2, "x"], "b": [1, "?", 1], "c": ["2024-01-31"] * 3, "y": [1, "", 0]}
    path = save(tmp_path / "f.csv", **columns)
    result = run("inspect", path, "--target", "y", "--json").json
    (source,) = result["sources"]
    assert [tuple(column.values()) for column in source["columns"]] == [
        ("a", "feature", "unreadable", 0, 0, ""),
        ("b", "feature", "number", 1, 1, "1"),
        ("c", "feature", "time", 0, 1, "2024-01-31T00:00:00+00:00"),
        ("y", "target", "number", 1, 2, "1"),
    ]
    assert "line 4: 'x' in column 'a'" in source["failures"][0]["first"]
    assert result["joins"][0]["joined"] == 2
    assert "Failed" in run("inspect", path).out
    assert "Failed" not in run("inspect", path, "--ignore", "a").out


def test_the_join_rate_of_a_file_of_labels(tmp_path):
    features = save(tmp_path / "features.csv", id=[1, 2, 3, 4], x=[5, 6, 7, 8])
    labels = save(tmp_path / "labels.csv", ID=["2.0", "3.0", "4.0", "9.0"], y=[1, 0, "", 1])
    out = run("inspect", features, "--id", "id", "--target", "y", "--labels", labels).out
    assert "2 of 4 rows with features have one (50.0%), and 1 label found no features" in out
