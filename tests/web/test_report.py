"""`select --report`, short of drawing it."""

import json
import re

import numpy as np
import pytest

from tests.cli.harness import run, save


@pytest.fixture
def file(tmp_path):
    a, b, noise, error = np.random.default_rng(0).normal(size=(4, 300))
    return save(tmp_path / "rows.csv", noise=noise, a=a, b=b, y=a + 2 * b + error)


@pytest.mark.parametrize(
    ("method", "steps"),
    [("revisit", ["b", "a"]), ("stream", ["noise", "a", "b"]), ("stepwise", [])],
)
def test_the_report_says_what_the_json_says(file, method, steps):
    page = file.with_name("out.html")
    said = run("select", file, "--target=y", f"--method={method}", "--json", "--report", page).json
    report = json.loads(re.search(r'application/json">(.*)</script>', page.read_text("utf-8"))[1])
    assert [each["name"] for each in report["steps"]] == steps
    assert [each["name"] for each in report["verdicts"]] == [
        *(each["name"] for each in said["selected"]),
        "noise",
    ]
    assert dict(report["coefficients"]) == said["coefficients"]
    assert report["wealth"] == (None if method == "stepwise" else said["wealth"])


@pytest.mark.parametrize("name", ["rows.csv", "absent/out.html", "."])
def test_a_report_that_cannot_be_written_is_refused_first(file, name):
    before = file.read_bytes()
    assert "--report" in run("select", file, "--target=y", "--report", file.parent / name).refusal
    assert file.read_bytes() == before
