import doctest

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_app import InputError, Selector
from stream_app.engine.batch import METHODS, select
from stream_app.engine.batch import selection as selection_module

ROWS = 600
each_method = pytest.mark.parametrize("method", METHODS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table(rng):
    X = rng.normal(size=(ROWS, 30))
    return X[:, 4] + 3 * X[:, 20] + 2 * X[:, 9] + rng.normal(size=ROWS), X


def least_squares(y, *columns):
    terms = np.column_stack((np.ones(len(y)), *columns))
    coefficients = np.linalg.lstsq(terms, y)[0]
    return coefficients, 1 - np.var(y - terms @ coefficients) / np.var(y)


def test_docstring_example_runs():
    failed, attempted = doctest.testmod(selection_module)
    assert attempted
    assert not failed


@each_method
def test_the_fit_is_least_squares_on_the_selected_columns(table, method):
    y, X = table
    before = X.copy()
    found = select(y, X, method=method)
    assert {"x4", "x9", "x20"} <= set(found.selected)
    assert (found.rows, found.tested, len(found.verdicts)) == (ROWS, 30, 30)
    assert [v.name for v in found.verdicts if v.status == "accepted"] == sorted(
        found.selected, key=lambda name: int(name[1:])
    )
    chosen = X[:, [int(name[1:]) for name in found.selected]]
    expected, r_squared = least_squares(y, chosen)
    # Both solve a well-conditioned problem in double precision.
    np.testing.assert_allclose([found.intercept, *found.coefficients.values()], expected, rtol=1e-9)
    np.testing.assert_allclose(found.predict(X), expected[0] + chosen @ expected[1:], atol=1e-9)
    assert found.r_squared == pytest.approx(r_squared)
    alone = sum(least_squares(y, column)[1] for column in chosen.T)
    assert found.submodularity == pytest.approx(alone / r_squared)
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize("method", ["revisit", "stepwise"])
def test_strong_features_enter_first_and_keep_their_stand_ins_out(table, rng, method):
    y, X = table
    X[:, 0] = X[:, 20] + rng.normal(size=ROWS)
    found = select(y, X, method=method)
    assert found.selected[:3] == ["x20", "x9", "x4"]
    assert "x0" not in found.selected
    assert "x0" in select(y, X, method="stream").selected


def test_stream_gives_a_selectors_verdicts_across_blocks(rng):
    X = rng.normal(size=(100, 5_000))
    y = X[:, 7] + 2 * X[:, 4_500] + rng.normal(size=100) / 2
    selector = Selector(rule="vif")
    selector.observe(y)
    expected, found = selector.propose(X), select(y, X, method="stream", rule="vif")
    assert found.selected == selector.selected == ["x7", "x4500"]
    assert found.wealth == selector.wealth
    np.testing.assert_array_equal(found.verdicts.bid, expected.bid)


def test_stepwise_follows_the_risk_inflation_criterion(rng):
    X = rng.normal(size=(200, 15))
    y = X @ np.linspace(0, 0.4, 15) + rng.normal(size=200)
    chosen, left = [], 1.0
    while True:
        rest = {j: 1 - least_squares(y, X[:, [*chosen, j]])[1] for j in range(15)}
        best = min(rest, key=rest.get)
        if left - rest[best] <= 2 * np.log(15) * left / (199 - len(chosen)):
            break
        chosen, left = [*chosen, best], rest[best]
    found = select(y, X, method="stepwise")
    assert 3 < len(chosen) < 15
    assert found.selected == [f"x{j}" for j in chosen]
    assert all("risk inflation criterion" in reason for reason in found.verdicts.reason)


@pytest.mark.parametrize("count", [5, 500])
def test_every_candidate_pays_for_the_level_that_it_reached(count):
    rng = np.random.default_rng(1)
    found = select(rng.normal(size=ROWS), rng.normal(size=(ROWS, count)))
    assert not found.selected
    assert found.submodularity is None
    # Against one fit, the rising levels cost what one bid at the last of them would.
    bids = found.verdicts.bid
    assert bids.sum() <= 0.05 - found.wealth <= (bids / (1 - bids)).sum() * (1 + 1e-9)
    assert 0 < found.wealth < 0.005


@each_method
def test_verdicts_ignore_scale_offset_and_the_kind_of_table(table, rng, method):
    y, X = table
    y = y + X[:, 4] * X[:, 9]
    moved = X * 10.0 ** rng.integers(-2, 6, 30) + 1e5
    names = [f"x{j}" for j in range(30)]
    columns = dict(zip(names, moved.T, strict=True))
    expected = select(y, X, method=method, interactions=True)
    for other in (np.asfortranarray(moved), columns, pd.DataFrame(columns), pl.DataFrame(columns)):
        found = select(y, other, method=method, interactions=True)
        assert found.selected == expected.selected
        np.testing.assert_allclose(found.predict(other), expected.predict(X), atol=1e-6)


def test_revisiting_ignores_the_order_of_the_columns(table):
    y, X = table
    names = [f"x{j}" for j in range(30)]
    forward, backward = select(y, X), select(y, X[:, ::-1], names=names[::-1])
    assert (forward.selected, forward.wealth) == (backward.selected, backward.wealth)


@each_method
def test_products_are_found_and_their_coefficients_are_for_plain_products(rng, method):
    a, b, c = rng.normal(2, 1, size=(3, ROWS))
    y = a + b + a * b + rng.normal(size=ROWS)
    columns = {"a": a, "b": b, "c": c}
    found = select(y, columns, method=method, interactions=True)
    assert sorted(name.replace("b * a", "a * b") for name in found.selected) == ["a", "a * b", "b"]
    assert len(found.verdicts) == 6
    by_hand = found.intercept + sum(
        value * np.prod([columns[factor] for factor in name.split(" * ")], axis=0)
        for name, value in found.coefficients.items()
    )
    np.testing.assert_allclose(by_hand, found.predict(columns), atol=1e-9)


def test_a_category_is_crossed_with_a_flag(rng):
    shift, weekend = rng.choice(["day", "night", "late"], ROWS), rng.integers(2, size=ROWS)
    mean = 2.0 * (shift == "day") + 2 * weekend + 3 * weekend * (shift == "late")
    columns = {"shift": shift, "weekend": weekend}
    found = select(mean + rng.normal(size=ROWS), columns, interactions=True)
    assert found.selected == ["weekend", "shift", "weekend * shift"]
    assert np.abs(found.predict(columns) - mean).max() < 0.4


@each_method
def test_categories_gaps_and_unusable_columns_each_get_one_verdict(rng, method):
    zone, size, gap = rng.integers(5, size=ROWS), rng.normal(size=ROWS), rng.random(ROWS) < 0.2
    y = 2.0 * (zone == 2) + size + 2 * gap + rng.normal(size=ROWS)
    y[:7] = np.nan
    columns = {
        "zone": zone,
        "size": size,
        "gappy": np.where(gap, np.nan, rng.normal(size=ROWS)),
        "copy": size.copy(),
        "flat": np.ones(ROWS),
        "empty": np.full(ROWS, np.nan),
        "id": [f"row {i}" for i in range(ROWS)],
    }
    found = select(y, columns, method=method, categorical=["zone"])
    assert found.verdicts.code.tolist() == [
        *["significant"] * 3,
        *["redundant", "constant", "all_missing", "rare_levels"],
    ]
    assert (found.rows, found.tested) == (ROWS - 7, 3)
    assert found.warnings == ["Rows with no target were left out: 7 of 600."]
    assert found.coefficients["gappy is missing"] == pytest.approx(2, abs=0.3)
    assert np.isfinite(found.predict({"zone": [99], "size": [None], "gappy": [None]})).all()


def test_times_put_shuffled_rows_back_in_order(rng):
    walks = rng.normal(size=(ROWS, 41)).cumsum(axis=0)
    order = rng.permutation(ROWS)
    y, X = walks[order, 0], walks[order, 1:]
    assert len(select(y, X, allow_leaks=True).selected) > 5
    assert select(y, X, times=order, allow_leaks=True).selected == []


@each_method
def test_a_leak_is_held_and_the_rest_is_selected_without_it(table, rng, method):
    y, X = table
    leaky = np.column_stack((y + rng.normal(size=ROWS) / 100, X))
    found = select(y, leaky, method=method)
    assert found.held == ["x0"]
    assert {"x5", "x10", "x21"} <= set(found.selected)
    assert "'x0' is held as a suspected leak: alone" in found.warnings[0]
    assert select(y, leaky, method=method, allow_leaks=True).selected[0] == "x0"


def test_a_leak_in_two_parts_names_its_partner_and_holds_nothing_else(rng):
    cause, noise, most = rng.normal(size=(3, ROWS))
    least = cause + noise
    found = select(12 * most + least, {"cause": cause, "most": 12 * most, "least": least})
    assert (found.selected, found.held) == (["most", "cause"], ["least"])
    assert found.r_squared > 0.99
    assert "'least' is held as a suspected leak: with 'most' it" in found.warnings[0]


@each_method
def test_a_suppressor_pair_is_named(table, rng, method):
    y, X = table
    assert select(y, X, method=method).suppressors == []
    hidden = rng.normal(size=ROWS)
    X[:, 1] = X[:, 0] + hidden / 100
    found = select(y + hidden, X, method=method)
    (pair,) = found.suppressors
    assert pair.names == ("x0", "x1")
    assert pair.gain == pytest.approx(0.5, abs=0.1)
    assert pair.ratio < 0.1
    assert "'x0' and 'x1' are a suppressor pair" in found.warnings[0]


@each_method
def test_a_table_that_cannot_be_tested_or_a_full_model_says_so(table, method):
    y, X = table
    for target, code in ((y[:20], "too_few_rows"), (np.ones(ROWS), "constant_target")):
        found = select(target, X[: len(target)], method=method)
        assert set(found.verdicts.code) == {code}
        assert found.warnings[0].startswith("Nothing could be tested")
        np.testing.assert_allclose(found.predict(X[:2]), target.mean())
    lines = []
    full = select(y, X, method=method, max_features=1, progress=lines.append)
    assert len(full.selected) == 1
    assert "The model is full" in full.warnings[0]
    assert "30 candidates" in lines[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lasso"}, "method must be one of revisit, stream, stepwise"),
        ({"window": 5}, "'window' is not a setting"),
        ({"categorical": ["nope"]}, "no column 'nope'"),
        ({"names": ["a"] * 30}, "two columns have the same name"),
        ({"times": [1, 2]}, "lengths differ"),
        ({"y": np.ones(3)}, "lengths differ"),
        ({"y": np.full(ROWS, np.nan)}, "no row has a value for the target"),
        ({"features": {}}, "no columns"),
        ({"features": np.full((ROWS, 2), np.inf)}, "'x0' at index 0: the value is infinite"),
    ],
)
def test_bad_input_names_its_cause(table, options, message):
    with pytest.raises(InputError, match=message):
        select(**{"y": table[0], "features": table[1], **options})


def test_predict_refuses_a_table_that_does_not_match(table):
    y, X = table
    found = select(y, X, max_features=1)
    for other, message in (
        (X[:, :5], "has 5 columns"),
        ({"x1": [1]}, "no column 'x20'"),
        ({"x20": ["high"]}, "'x20' was selected as a number"),
    ):
        with pytest.raises(InputError, match=message):
            found.predict(other)
