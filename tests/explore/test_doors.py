"""Exploring by the command, by scikit-learn and in a live model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.explore import planted
from stream_app import InputError, Selector
from stream_app.engine.explore.explorer import Explorer
from stream_app.sklearn import FeatureExplorer
from tests.cli.harness import run

Y, WHOLE, TIMES, _ = planted(0, 2_400, hours=6)
X = WHOLE[["shop", "amount", "income", "load"]]
PLANTED = {"amount / income", 'mean(load, by=shop, over="6h")'}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("explore") / "sales.csv"
    X.assign(y=Y, at=TIMES, known=TIMES + 60).to_csv(path, index=False)
    return path


def test_the_json_is_that_of_select_with_expressions(file):
    common = file, "--target=y", "--time=at", "--json"
    found = run("explore", *common, "--label-time=known").json
    assert found.keys() == run("select", *common).json.keys()
    assert {each["expression"] for each in found["selected"]} >= {"amount", *PLANTED}
    expressions = {each["name"]: each["expression"] for each in found["verdicts"]}
    assert expressions["shop"] is None
    assert "known" not in expressions
    assert expressions["mean_target_by_shop_6h"] == 'mean(target(), by=shop, over="6h")'


def test_the_table_ends_with_expressions_to_copy(file):
    outcome = run("explore", file, "--target=y", "--ignore=at,known", "--time-limit=600")
    assert "\n  amount_per_income = amount / income\n" in outcome.out
    assert "with --time" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["f.csv"], "give a FILE and its --target"),
        (["f.csv", "--target=y", "--label-delay=1h"], "need --time"),
        (["f.csv", "--target=y", "--source=ana"], "--source goes with --model"),
        (["f.csv", "--model=m"], "FILE does not go with --model"),
        (["--model=m", "--family=binomial"], "--family does not go with --model"),
    ],
)
def test_the_command_refuses_options_that_would_do_nothing(arguments, message):
    assert message in run("explore", *arguments).refusal


@pytest.mark.filterwarnings("ignore")
def test_the_transformer_passes_scikit_learns_checks():
    results = check_estimator(FeatureExplorer(max_features=2))
    assert sum(result["status"] == "passed" for result in results) >= 40


def test_the_transformer_adds_columns_to_a_frame_and_serves_in_a_pipeline():
    frame = X.assign(at=pd.to_datetime(TIMES.round(), unit="s"))
    explorer = (
        FeatureExplorer(time="at").set_output(transform="pandas").fit(frame[:1_800], Y[:1_800])
    )
    assert set(explorer.expressions_.values()) >= PLANTED
    whole, later = explorer.transform(frame), explorer.transform(frame[1_800:])
    assert list(whole) == [*X, *explorer.expressions_]
    pd.testing.assert_frame_equal(whole[list(X)], X)
    pd.testing.assert_frame_equal(later, whole[1_800:])
    in_polars = explorer.set_output(transform="polars").transform(pl.from_pandas(frame))
    np.testing.assert_array_equal(in_polars["amount_per_income"], X["amount"] / X["income"])

    numbers = X[["amount", "income"]].to_numpy()
    scores = [
        make_pipeline(*steps, LinearRegression()).fit(numbers, Y).score(numbers, Y)
        for steps in ((), (FeatureExplorer(),))
    ]
    assert scores[1] > scores[0] + 0.05


def live(**settings):
    selector = Selector(sources={"explore": 0.25, "ana": 0.25}, **settings)
    selector.observe(Y, X, times=TIMES)
    return selector


def test_a_live_model_explores_from_its_own_account_alone(monkeypatch):
    selector, searches, search = live(), [], Explorer.run

    def watched(self, *arguments):
        searches.append((self.wealth, selector.accounts["explore"].wealth))
        search(self, *arguments)
        assert (np.diff([step.wealth for step in self.steps[1:]]) <= 0).all()

    monkeypatch.setattr(Explorer, "run", watched)
    selector.propose_fields("amount", source="ana")
    before = selector.accounts
    found = selector.explore()
    assert searches == [(0.00625, 0.00625)]
    assert {text for verdict, text in found if verdict.status == "accepted"} >= PLANTED
    assert selector.selected == ["amount", *(verdict.name for verdict, _ in found)]
    assert all(selector.accounts[name] == before[name] for name in ("ana", "shared"))

    wealth = selector.accounts["explore"].wealth
    assert selector.explore() == []
    assert selector.accounts["explore"].wealth == wealth / 2


def test_a_live_model_leaves_what_it_is_told_to_and_what_rows_do_not_carry():
    selector = live(label_time="load")
    selector.propose({"extra": Y + np.random.default_rng(0).normal(size=len(Y)) * 9})
    found = selector.explore(ignore=["income"], max_features=2)
    assert 0 < len(found) <= 2
    assert not any(n in v.name for v, _ in found for n in ("income", "load", "extra"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "ben"}, "may not spend another's"),
        ({"source": "shared"}, "an account of its own"),
        ({"ignore": ["nope"]}, "no row carries 'nope'"),
        ({"time_limit": -1}, "time limit"),
        ({"max_features": 0}, "max_features must be"),
    ],
)
def test_a_refusal_costs_a_live_model_nothing(options, message):
    selector = live()
    with pytest.raises(InputError, match=message):
        selector.explore(**options)
    assert selector.accounts == live().accounts


def test_a_model_with_no_rows_is_not_charged():
    selector = Selector(sources={"explore": 1})
    with pytest.raises(InputError, match="too few rows"):
        selector.explore()
    assert selector.wealth == 0.05
