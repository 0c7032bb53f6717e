"""`select` and `inspect` with the flags that describe the user's own model."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit, softmax

from stream_app.engine.batch import select
from tests.cli.harness import run, save

ROWS = 3_000
RANDOM = np.random.default_rng(0)
AGE, LINE, BEND, NOISE, ERROR = RANDOM.normal(size=(5, ROWS))
EMBEDDING = RANDOM.normal(size=(ROWS, 3))
USER = RANDOM.integers(0, 60, ROWS)
SCORE = expit(AGE)
CHURNED = RANDOM.random(ROWS) < expit(AGE + LINE + BEND**2 - 1)
LOG = {"Age": AGE, "score": SCORE, "user": USER, "w": 1 + USER % 2, "line": LINE, "bend": BEND}
FLAGS = ["--family=binomial", "--baseline=SCORE", "--baseline-inputs=age", "--groups=User"]


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "log.csv", **LOG, echo=2 * AGE + 1, noise=NOISE, churned=CHURNED)


def by_name(result):
    return {verdict["name"]: verdict for verdict in result["verdicts"]}


def test_the_flags_give_what_the_engine_gives_for_its_settings(path):
    result = run("select", path, "--target=churned", *FLAGS, "--weight=w", "--json").json
    settings = {"baseline": "score", "baseline_inputs": ["Age"], "groups": ["user"], "weight": "w"}
    table = LOG | {"echo": 2 * AGE + 1, "noise": NOISE}
    expected = select(CHURNED, table, family="binomial", **settings)
    verdicts = by_name(result)
    assert result["settings"] == settings | {"family": "binomial", "shape": None, "min_gain": 0}
    assert list(verdicts) == ["line", "bend", "echo", "noise"]
    assert [each["shape"] for each in verdicts.values()] == ["line", "curve", None, None]
    assert verdicts["line"]["gain"] == pytest.approx(expected.verdicts[0].gain)
    assert verdicts["line"]["gain_interval"] == pytest.approx(expected.verdicts[0].gain_interval)
    assert (verdicts["echo"]["code"], verdicts["noise"]["gain"]) == ("echo", None)
    assert result["submodularity"] is None


def test_the_text_has_settings_gains_shapes_and_vetoes(path):
    out = run("select", path, "--target=churned", *FLAGS).out
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
    assert rows["--baseline-inputs"] == ["Age"]
    status, low, _, high, shape = rows["bend"][:5]
    assert (status, shape) == ("accepted", "curve")
    assert 0 < float(low[:-1]) < float(high[:-1]) < 100
    assert "Deviance explained" in out

    strict = ["select", path, "--target=churned", *FLAGS, "--min-gain=60%", "--shape=line"]
    assert "less than --min-gain" in run(*strict).out
    assert by_name(run(*strict, "--json").json)["line"]["veto"] == "min_gain"


def test_a_setting_may_name_a_column_that_is_ignored_or_is_the_time(path):
    options = ["--ignore=age,score", "--time=user", "--json"]
    assert run("select", path, "--target=churned", *FLAGS, *options).json["rows"] == ROWS


def test_classes_may_be_text_with_a_baseline_for_each(tmp_path):
    kinds = np.array(["bus", "car", "tram"])
    scores = softmax(np.outer(AGE, [1, 0, -1]), axis=1)
    utility = np.log(scores) + np.outer(LINE, [0, 1, 0]) + RANDOM.gumbel(size=(ROWS, 3))
    columns = {f"p.{kind}": each for kind, each in zip(kinds, scores.T, strict=True)}
    path = save(tmp_path / "f.csv", mode=kinds[utility.argmax(axis=1)], line=LINE, **columns)
    assert "--family multinomial" in run("select", path, "--target=mode").refusal
    options = ["--target=mode", "--family=multinomial", "--baseline=P"]
    result = run("select", path, *options, "--json").json
    assert (result["classes"], list(by_name(result))) == (list(kinds), ["line"])
    assert result["coefficients"]["line [car]"] > result["coefficients"]["line [bus]"]
    assert run("select", path, *options, "--report", tmp_path / "out.html").code == 0
    uses = [
        c["use"] for c in run("inspect", path, *options, "--json").json["sources"][0]["columns"]
    ]
    assert uses == ["target", "feature", "baseline", "baseline", "baseline"]


def test_of_two_classes_the_fit_is_for_the_one_that_the_baseline_predicts(tmp_path):
    path = save(tmp_path / "f.csv", y=np.where(CHURNED, "left", "stayed"), score=SCORE, line=LINE)
    options = ["--target=y", "--family=binomial", "--baseline=score"]
    assert "the chance of 'left'" in run("select", path, *options).out
    assert run("select", path, *options, "--json").json["coefficients"]["line"] > 0


def test_long_ids_stay_apart_as_groups(tmp_path):
    effect, trait = RANDOM.normal(size=(2, 60))[:, USER]

    def result(ids):
        path = save(tmp_path / "f.csv", user=ids, trait=trait, x=LINE, y=effect + LINE + ERROR)
        return run("select", path, "--target=y", "--groups=user", "--json")

    long, short = result([2**63 + int(each) for each in USER]).json, result(USER).json
    assert long["selected"] == short["selected"] == [{"name": "x"}]
    assert by_name(long)["x"]["gain_interval"] == pytest.approx(
        by_name(short)["x"]["gain_interval"]
    )
    assert "line 2: '9.2E+18' in column 'user' is no exact id" in result(["9.2E+18"] * ROWS).refusal


@pytest.mark.parametrize("form", ["columns", "parquet", "json"])
def test_a_vector_is_one_candidate(tmp_path, form):
    y, path = EMBEDDING.sum(axis=1) + ERROR, tmp_path / "f"
    table = pa.table({"emb": EMBEDDING.tolist(), "noise": NOISE, "y": y})
    if form == "columns":
        save(path, **{f"emb.{i}": EMBEDDING[:, i] for i in (2, 0, 1)}, noise=NOISE, y=y)
    elif form == "parquet":
        pq.write_table(table, path)
    else:
        path.write_text("\n".join(map(json.dumps, table.to_pylist())))
    result = run("select", path, "--target=y", "--vector=EMB", "--json").json
    assert (result["types"], result["warnings"]) == ({"emb": "vector", "noise": "number"}, [])
    assert by_name(result)["emb"]["shape"] == "vector"
    assert result["coefficients"] == pytest.approx(select(y, {"emb": EMBEDDING}).coefficients)


@pytest.mark.parametrize(
    ("options", "column", "value", "cause"),
    [
        ("--family=binomial --baseline=p", "p", 3, "column 'p': a probability must lie"),
        ("--weight=p", "p", -1, "column 'p': a weight must be"),
        ("--family=poisson", "n", -1, "column 'n': a count must be"),
        ("--family=multinomial", "n", 0.5, "column 'n': a multinomial label must be"),
    ],
)
@pytest.mark.parametrize("command", ["select", "inspect"])
def test_a_bad_value_is_named_with_its_line(tmp_path, command, options, column, value, cause):
    columns = {"n": ["", 1, 0, 1], "p": [0.5] * 4, "x": [1, 2, 3, 4]}
    columns[column][2] = value
    path = save(tmp_path / "f.csv", **columns)
    path.write_text("A title\n\n" + path.read_text())
    _, out, err = run(command, path, "--target=n", *options.split())
    assert f"f.csv, line 6: {cause}" in (err if command == "select" else out)


def test_a_third_class_is_named_with_its_line_past_rows_with_no_label(tmp_path):
    path = save(tmp_path / "f.csv", kind=["", "a", "", "a", "b", "b", "c"], x=range(7))
    refusal = run("select", path, "--target=kind", "--family=binomial", "--json").refusal
    assert "line 8: column 'kind': 'c' is a third class" in refusal


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--baseline=scor", "did you mean 'score'"),
        ("--baseline-inputs=age,lime", "did you mean 'line'"),
        ("--groups=churned", "both --target and --groups"),
        ("--vector=line", "needs a column 'line.0'"),
        ("--min-gain=5", "from 0 to below 1"),
        ("--min-gain=some", "0.01 or 1%"),
    ],
)
def test_a_bad_flag_gets_one_line(path, option, cause):
    assert cause in run("select", path, "--target=churned", option).refusal


def test_hints_go_once_the_setting_is_given(path):
    hints = run("select", path, "--target=churned").err
    assert "--family binomial" in hints
    assert "'user' looks like ids" in hints
    assert run("select", path, "--target=churned", *FLAGS).err == ""
