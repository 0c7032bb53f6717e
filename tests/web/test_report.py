"""`select --report`, short of drawing it."""

import json
import re
from itertools import pairwise

import numpy as np
import pytest

from tests.cli.harness import run, save


@pytest.fixture
def file(tmp_path):
    a, b, noise, error = np.random.default_rng(0).normal(size=(4, 300))
    return save(tmp_path / "rows.csv", noise=noise, a=a, b=b, y=a + 2 * b + error)


def both(file, *options):
    """Give what `--json` says, and the report's data."""
    page = file.with_name("out.html")
    said = run("select", file, "--target=y", *options, "--json", "--report", page).json
    return said, json.loads(re.search(r'json">(.*)</script>', page.read_text("utf-8"))[1])


@pytest.mark.parametrize("method", ["revisit", "stream", "stepwise"])
def test_the_report_says_what_the_json_says(file, method):
    said, report = both(file, f"--method={method}")
    reasons = {each["name"]: report["reasons"][each["reason"]] for each in report["verdicts"]}
    assert list(reasons) == [*(each["name"] for each in said["selected"]), "noise"]
    assert reasons == {each["name"]: each["reason"] for each in said["verdicts"]}
    terms = [term for effect in report["effects"] for term in effect["terms"]]
    assert {term["name"]: term["coefficients"][0] for term in terms} == said["coefficients"]
    assert report["intercepts"] == [said["intercept"]]
    assert report["wealth"] == (None if method == "stepwise" else said["wealth"])
    assert report["counts"] == {"accepted": 2, "rejected": 1}


@pytest.mark.parametrize("method", ["revisit", "stream"])
@pytest.mark.parametrize("ignored", ["noise", "a,b", "a"])
def test_the_chart_of_wealth_runs_from_the_start_to_what_is_left(file, method, ignored):
    said, report = both(file, f"--method={method}", f"--ignore={ignored}")
    steps = report["steps"]
    assert (steps[0]["wealth"], steps[-1]["wealth"]) == (0.05, said["wealth"])
    accepted = [step["accepted"] for step in steps if step["accepted"]]
    assert accepted == [each["name"] for each in said["selected"]]
    for before, step in pairwise(steps):
        assert (step["wealth"] > before["wealth"]) == bool(step["accepted"])


def test_a_long_stream_is_thinned_but_keeps_its_acceptances_and_its_end(tmp_path):
    noise = np.random.default_rng(1).normal(size=(2_102, 60)).round(2)
    columns = {f"n{at}": each for at, each in enumerate(noise[1:])}
    file = save(tmp_path / "f.csv", y=noise[2_000] + noise[0] / 3, **columns)
    said, report = both(file, "--method=stream")
    assert len(report["steps"]) < 1_000 < len(report["verdicts"]) == 2_101
    assert [step["step"] for step in report["steps"] if step["accepted"] == "n1999"] == [2_000]
    assert report["steps"][-1]["wealth"] == said["wealth"]


def test_ignored_columns_are_named_in_every_output(file):
    options = ["--ignore=[ny]*,a", "--time=a", "--test=paper", "--allow-leaks"]
    said, report = both(file, *options)
    assert said["ignored"] == report["ignored"] == ["noise"]
    assert "--ignore  noise\n" in run("select", file, "--target=y", *options).out
    assert report["options"] == ["--allow-leaks", "--test paper", "--time a"]


def test_a_leaks_partner_is_marked_in_every_output(tmp_path):
    most, cause, error = np.random.default_rng(2).normal(size=(3, 300))
    columns = {"most": 3 * most, "least": cause + error, "cause": cause}
    file = save(tmp_path / "f.csv", y=3 * most + cause + error, **columns)
    said, report = both(file)
    assert said["partners"] == {"least": ["most"]}
    for verdicts in (said["verdicts"], report["verdicts"]):
        assert [each["name"] for each in verdicts if each.get("caveat")] == ["most"]
    out = run("select", file, "--target=y").out
    assert re.findall(r"(\w+) +accepted \(leak\?\)", out) == ["most"]
    assert "Use --ignore on whichever" in out
    assert "select again with --allow-leaks" in said["verdicts"][1]["reason"]


@pytest.mark.parametrize("name", ["rows.csv", "absent/out.html", "."])
def test_a_report_that_cannot_be_written_is_refused_first(file, name):
    before = file.read_bytes()
    assert "--report" in run("select", file, "--target=y", "--report", file.parent / name).refusal
    assert file.read_bytes() == before
