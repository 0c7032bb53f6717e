"""Curves, vectors, gains and vetoes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_app import InputError, Selector
from stream_app.engine.batch import METHODS, select

ROWS = 2_000


def observed(y, fields=None, **settings):
    selector = Selector(**{"window": len(y)} | settings)
    selector.observe(y, fields)
    return selector


def test_a_curve_keeps_its_knots_and_a_line_stays_a_line():
    rng = np.random.default_rng(0)

    def draw(shift=0):
        u, v = rng.normal(shift, size=(2, ROWS))
        return np.abs(u) + v / 2 + rng.normal(size=ROWS), {"u": u, "v": v}

    y, fields = draw()
    assert observed(y, fields).propose_fields("u").status[0] == "rejected"
    selector = observed(y, fields, shape="auto")
    assert "is a curve" in selector.propose_fields(["u", "v"]).reason[0]
    before = selector.features
    assert [each.shape for each in before] == ["curve", "line"]
    selector.observe(*draw(0.5))
    assert (selector.features, selector.confirmed) == (before, ["u", "v"])


def test_a_curve_over_three_values_has_no_spare_term():
    rng = np.random.default_rng(1)
    x = rng.integers(3, size=ROWS)
    found = select((x == 1) + rng.normal(size=ROWS) / 5, {"x": x}, shape="auto")
    assert list(found.coefficients) == ["x", "x from 1 to 2"]
    np.testing.assert_allclose(found.predict({"x": [0, 1, 2]}), [0, 1, 0], atol=0.03)


@pytest.mark.parametrize("settings", [{}, {"family": "poisson"}, {"baseline_inputs": ["a"]}])
def test_a_block_gets_the_verdicts_of_its_columns_alone(settings):
    rng = np.random.default_rng(2)
    X, a = rng.normal(size=(ROWS, 12)), rng.normal(size=ROWS)
    y = rng.poisson(np.exp((np.abs(X[:, 1]) + X[:, 8] + X[:, 9] * np.sign(a)) / 3))
    X[:, 2], X[:, 3], X[:, 4], X[:, 5] = 7, np.nan, X[:, 4] > 1, 1e9 + X[:, 5].round()
    X[:300, 1], X[:5, 6], X[:, 10] = np.nan, np.nan, 1e-200 * X[:, 8]
    whole, single = (observed(y, {"a": a}, shape="auto", **settings) for _ in range(2))
    together, alone = whole.propose(X), [single.propose(x)[0] for x in X.T]
    assert {"significant", "constant", "all_missing"} < set(together.code)
    assert [(v.code, v.bid) for v in together] == [(v.code, v.bid) for v in alone]
    # A general fit is reached by other steps, and stops at about eight digits.
    np.testing.assert_allclose(together.p_value, [v.p_value for v in alone], rtol=1e-4)


def embedded(rng, width=16):
    E = rng.normal(size=(ROWS, width))
    return E.sum(axis=1) / 16 + rng.normal(size=ROWS), E


def test_a_vector_is_one_test_and_one_name():
    rng = np.random.default_rng(3)
    y, E = embedded(rng)
    selector = observed(y)
    assert selector.propose_vector("noise", rng.normal(size=(ROWS, 16))).status[0] == "rejected"
    assert list(selector.propose_vector("emb", E).status) == ["accepted"]
    assert (selector.selected, selector.tested) == (["emb"], 2)
    assert list(selector.coefficients) == [f"emb.{j}" for j in range(16)]
    np.testing.assert_array_equal(selector.values("emb"), E)
    y, E = embedded(rng)
    selector.observe(y, {"emb": E})
    assert selector.confirmed == ["emb"]
    for _ in range(3):
        selector.observe(rng.normal(size=ROWS), {"emb": E})
    assert selector.selected == []


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
def test_a_column_of_lists_is_a_vector_and_may_have_gaps(frame):
    y, E = embedded(np.random.default_rng(4))
    lists = [None if row % 50 == 7 else values for row, values in enumerate(E.tolist())]
    selector = observed(y, frame({"emb": lists}))
    assert selector.propose_fields("emb").status[0] == "accepted"
    assert selector.coverage == {"emb": 0.98}
    found = select(y, frame({"emb": lists}))
    assert found.coefficients == pytest.approx(selector.coefficients)
    assert found.predict({"emb": E}).shape == (ROWS,)


def test_a_vector_is_held_released_and_topped_up_whole():
    y, E = embedded(np.random.default_rng(5), 3)
    E[:, 2], selector, half = y, observed(y), np.arange(ROWS // 2)
    assert selector.propose_vector("emb", E[half], positions=half).status[0] == "held"
    assert selector.release("emb").status[0] == "accepted"
    with pytest.raises(InputError, match="'emb' has 3 values for each row"):
        selector.top_up("emb", half, E[half, :2])
    selector.top_up("emb", half + ROWS // 2, E[ROWS // 2 :])
    assert selector.coverage == {"emb": 1.0}


def test_bad_vectors_are_refused():
    y, E = embedded(np.random.default_rng(6), 2)
    with pytest.raises(InputError, match="'emb' at index 1: a list of 2 numbers was expected"):
        observed(y[:2], {"emb": [[1, 2], [3]]})
    with pytest.raises(InputError, match="the vector 'emb' holds the text 'a'"):
        observed(y[:1], {"emb": [[1, "a"]]})
    with pytest.raises(InputError, match="algorithm=2"):
        observed(y, algorithm=1).propose({"emb": E})
    assert observed(y, {"emb": E}).propose_vector("emb", -E).code[0] == "name_in_use"


def test_an_acceptance_has_its_gain_and_min_gain_turns_a_small_one_away():
    rng = np.random.default_rng(7)
    X = rng.normal(size=(20_000, 3))
    y = X[:, 0] / 10 + X[:, 1] / 3 + rng.normal(size=20_000)
    small, large, noise = observed(y, min_gain=0.03).propose(X)
    assert (small.status, small.code, small.veto) == ("rejected", "below_min_gain", "min_gain")
    assert small.wealth < 0.05
    assert large.gain_interval[0] < (1 / 9) / (1 + 1 / 9 + 1 / 100) < large.gain_interval[1]
    assert large.reason.endswith("It saves about 10% of the loss (8% to 11%).")
    assert (noise.gain < 1e-3, noise.gain_interval) == (True, None)
    for method in METHODS:
        found = select(y, X, min_gain=0.03, method=method)
        assert (found.selected, found.verdicts[0].code) == (["x1"], "below_min_gain")


def test_a_huge_gain_is_accepted_with_a_note():
    rng = np.random.default_rng(8)
    score, error, x = rng.normal(size=(3, ROWS))
    y = score + error + x / 3
    selector = observed(y, {"score": score}, baseline="score")
    honest, leaky = selector.propose({"x": x, "later": y + rng.normal(size=ROWS) / 2})
    assert (honest.status, leaky.status) == ("accepted", "accepted")
    assert ("leak" in honest.reason, "leak" in leaky.reason) == (False, True)


def _walks(rng):
    return rng.normal(size=ROWS).cumsum(), rng.normal(size=(ROWS, 60)).cumsum(axis=0), {}


def _users(rng):
    user = rng.integers(100, size=ROWS)
    y = rng.normal(size=100)[user] + rng.normal(size=ROWS)
    return y, rng.normal(size=(100, 60))[user], {"user": user}


def _unequal(rng):
    scale = np.where(rng.random(ROWS) < 0.15, 10, 1)
    return scale * rng.normal(size=ROWS), scale[:, None] * rng.normal(size=(ROWS, 300)), {}


def _sparse(rng):
    return rng.standard_cauchy(ROWS), 1.0 * (rng.random((ROWS, 2_000)) < 0.005), {}


@pytest.mark.parametrize(
    ("draw", "settings", "veto", "words"),
    [
        (_walks, {}, "time", "spans more time"),
        (_users, {"groups": ["user"]}, "entities", "More entities"),
        (_users, {}, "repeated_values", "share a value"),
        (_unequal, {}, "unequal_noise", "noisiest"),
        (_sparse, {}, "few_rows", "rests on a few rows"),
    ],
)
def test_a_veto_names_the_kind_of_dependence(draw, settings, veto, words):
    y, X, fields = draw(np.random.default_rng(9))
    verdicts = observed(y, fields, **settings).propose(X)
    vetoed = [each for each in verdicts if each.veto]
    assert len(vetoed) >= 5
    assert "accepted" not in verdicts.status
    named = [each for each in vetoed if each.veto == veto and words in each.reason]
    assert len(named) >= 0.9 * len(vetoed), [each.veto for each in vetoed]
    assert not any(observed(y, algorithm=1).propose(X).veto)
