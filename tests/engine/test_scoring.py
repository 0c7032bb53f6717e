"""Categories, missing values and partial coverage, and what verdicts must not depend on."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from stream_app import Selector
from stream_app.engine.config import RULES, SelectorSettings
from stream_app.engine.data.candidates import to_candidates
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.inference.examination import examine
from stream_app.engine.inference.guard import p_value
from stream_app.engine.inference.scoring import score
from stream_app.engine.verdicts import Code

ROWS = 600


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def observed(y, features=None, **settings):
    selector = Selector(**settings)
    selector.observe(y, features)
    return selector


def awkward_table(rng, count=300):
    """Give a target, and correlated columns with flags, gaps, copies and constants among them."""
    X = rng.normal(size=(ROWS, count)) + 0.5 * rng.normal(size=(ROWS, 1))
    X[:, 5::20] = X[:, 5::20] > 2
    X[:, 9::50] = rng.integers(0, 5, X[:, 9::50].shape)
    y = X[:, 3::17] @ rng.normal(0, 0.4, X[:, 3::17].shape[1]) + (X[:, 59] == 2)
    y += np.convolve(rng.normal(size=ROWS), [0.7, 0.5, 0.3], "same")
    X[:, 2::9][rng.random(X[:, 2::9].shape) < 0.1] = np.nan
    X[:3, 1::9] = np.nan
    X[:, 40], X[:, 41], X[:, 42], X[20:, 43] = X[:, 3], 1, np.nan, np.nan
    X[:, 44] = np.where(X[:, 44] > 0, 1, np.nan)
    return y, X


@pytest.mark.parametrize("rule", RULES)
def test_verdicts_do_not_depend_on_blocks(rng, rule):
    y, X = awkward_table(rng)
    outcomes = []
    for cuts in ([], range(1, 300), [1, 7, 8, 140, 299]):
        selector = observed(y, rule=rule, sources={"ops": 0.3}, categorical=["x9", "x59"])
        verdicts = [v for block in np.split(X, cuts, axis=1) for v in selector.propose(block)]
        outcomes.append(
            (
                [(v.name, v.code, v.reason, v.bid, v.wealth) for v in verdicts],
                [v.p_value for v in verdicts if v.status == "accepted"],
                selector.snapshot(),
                selector.coefficients,
            )
        )
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert selector.accepted > 8
    assert "x59" in selector.selected


def test_verdicts_do_not_depend_on_scale_or_offset(rng):
    y, X = awkward_table(rng)
    scales = rng.choice([-1, 1], 300) * 10.0 ** rng.uniform(-100, 100, 300)
    moved = (X + 10.0 ** rng.uniform(-2, 6, 300)) * scales
    plain, other = observed(y).propose(X), observed(5e7 - 1e3 * y).propose(moved)
    assert list(plain.code) == list(other.code)
    np.testing.assert_array_equal(plain.wealth, other.wealth)
    # An offset of a million leaves ten digits, and a far tail magnifies their error.
    np.testing.assert_allclose(plain.p_value, other.p_value, rtol=1e-4)


def test_a_block_is_scored_as_each_of_its_columns_is_alone(rng):
    y, X = awkward_table(rng)
    basis, settings = Basis.of_target(y).extended(X[:, [0, 3]].T), SelectorSettings()
    candidates = to_candidates(X, None, frozenset({"x9"}))
    scores = score(basis, candidates, 0, 300, settings)
    for index in range(300):
        found = examine(basis, candidates, index, settings)
        if isinstance(found, Code):
            assert scores.codes[index] == found
        else:
            assert (scores.codes[index], scores.degrees[index]) == (
                0,
                len(found.looks[0].directions),
            )
            alone = p_value(basis, found.looks[0].directions, found.looks[0].gain, "paper")
            np.testing.assert_allclose(scores.p_values[index], alone, rtol=1e-9)


def test_a_category_is_one_test_and_fits_as_its_dummies_do(rng):
    x, kind = rng.normal(size=ROWS), rng.choice(list("abcd"), ROWS, p=[0.4, 0.3, 0.2, 0.1])
    y = x + 0.8 * (kind == "c") + rng.normal(size=ROWS)
    selector = observed(y, test="paper")
    verdicts = selector.propose({"x": x, "kind": kind})
    small = sm.OLS(y, sm.add_constant(x)).fit()
    large = sm.OLS(y, sm.add_constant(np.column_stack([x, *(kind == k for k in "bcd")]))).fit()
    expected = stats.chi2.sf((small.ssr - large.ssr) / small.scale, 3)
    np.testing.assert_allclose(verdicts.p_value[1], expected, rtol=1e-9)
    np.testing.assert_allclose(
        list(selector.coefficients.values()), [*large.params[1:], 0], rtol=1e-9
    )
    assert selector.tested == 2


def test_rare_and_new_levels_are_pooled(rng):
    kind = np.array([*["a", "a", "b"] * 190, *(f"rare{i}" for i in range(30))])
    selector = observed(2.0 * (kind != "a") + rng.normal(size=ROWS), {"kind": kind}, window=ROWS)
    selector.propose_fields("kind")
    assert selector.coefficients == pytest.approx({"kind=b": 2, "kind is other": 2}, abs=0.5)
    kind = rng.choice(["a", "b", "new"], ROWS)
    y = 2.0 * (kind == "b") + 4.0 * (kind == "new") + rng.normal(size=ROWS)
    selector.observe(y, {"kind": kind})
    assert selector.coefficients == pytest.approx({"kind=b": 2, "kind is other": 4}, abs=0.4)


def test_limits_on_levels(rng):
    kind = rng.integers(0, 8, ROWS)
    selector = observed(kind + rng.normal(size=ROWS), max_levels=3)
    verdicts = selector.propose(
        {
            "id": [f"u{i}" for i in range(ROWS)],
            "lopsided": ["a"] * (ROWS - 5) + ["b"] * 5,
            "kind": pd.Categorical(kind),
        }
    )
    assert list(verdicts.code) == ["rare_levels", "rare_levels", "significant"]
    assert len(selector.coefficients) == 3
    assert "read as a category" not in verdicts.reason[2]


def test_being_missing_can_be_the_signal(rng):
    gaps = rng.random(ROWS) < 0.3
    selector = observed(2 * gaps + rng.normal(size=ROWS))
    selector.propose(np.where(gaps, np.nan, rng.normal(size=ROWS)), "x")
    assert selector.coefficients == pytest.approx({"x": 0, "x is missing": 2}, abs=0.3)


def test_rows_that_a_backfill_does_not_cover_are_no_evidence(rng):
    covered = rng.permutation(ROWS)[:350]
    x, noise = rng.normal(size=(2, 350))
    gaps = rng.random(350) < 0.2
    y = rng.normal(size=ROWS)
    y[covered] += 5 + x - 2 * gaps
    selector = observed(y)
    columns = {"noise": noise, "x": np.where(gaps, np.nan, x)}
    verdicts = selector.propose(columns, positions=covered)
    assert list(verdicts.status) == ["rejected", "accepted"]
    assert set(verdicts.rows) == {350}
    # The uncovered rows are 5 lower, and would drag this down if they counted as missing.
    assert selector.coefficients["x is missing"] == pytest.approx(-2, abs=0.9)
    assert selector.coverage == {"x": (~gaps).sum() / ROWS}

    alone = observed(y[np.sort(covered)])
    expected = alone.propose(
        {name: values[np.argsort(covered)] for name, values in columns.items()}
    )
    np.testing.assert_allclose(verdicts.p_value, expected.p_value, rtol=1e-6)


def test_rows_before_a_field_began_are_no_evidence(rng):
    old, x, noise, error = rng.normal(size=(4, ROWS))
    y = old + x + error + 5 * (np.arange(ROWS) >= 400)
    selector = observed(y[:400], {"old": old[:400]})
    selector.observe(y[400:], {"old": old[400:], "x": x[400:], "noise": noise[400:]})
    verdicts = selector.propose_fields(["noise", "x", "old", "unknown"])
    assert list(verdicts.code) == ["not_significant", "significant", "significant", "all_missing"]
    assert list(verdicts.rows) == [200, 200, ROWS, ROWS]
    assert list(selector.coefficients) == ["x", "old"]
