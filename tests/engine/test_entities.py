"""Rows that share entities."""

import numpy as np
import pytest
import statsmodels.api as sm

from benchmarks.first_bid import accepted_alone, opener
from stream_app import Selector
from stream_app.engine.inference.autoregression import Autoregression
from stream_app.engine.inference.entities import Entities, marks_of

ROWS = 3_000


def test_whitened_products_are_those_of_generalised_least_squares():
    rng = np.random.default_rng(0)
    groups = [np.arange(200) % 7, rng.permutation(200) % 30]
    residual = sum(rng.normal(size=30)[each] for each in groups) + rng.normal(size=200)
    time_filter = Autoregression(np.array([1, -0.4, 0.1]), 0.0, 9, 0.3)
    vectors, entities = rng.normal(size=(3, 200)), Entities(groups, time_filter, residual)
    filtered = time_filter.filter(vectors)
    loadings = time_filter.filter(np.hstack([marks_of(each).toarray() for each in groups]).T)
    covariance = np.eye(filtered.shape[1]) + (loadings.T * entities._ratios) @ loadings
    whitened = entities.whiten(filtered)
    expected = filtered @ np.linalg.solve(covariance, filtered.T)
    # The effects are solved for to seven digits.
    np.testing.assert_allclose(whitened @ whitened.T, expected, rtol=1e-5)


@pytest.mark.parametrize("settings", [{"groups": ["user"]}, {"groups": ["user", "shop"]}])
def test_noise_that_is_both_slow_and_per_entity_stays_out(settings):
    rng = np.random.default_rng(1)
    user, shop = rng.integers(90, size=ROWS), rng.integers(40, size=ROWS)

    def draw(count):
        drifts = rng.normal(size=(ROWS, count)).cumsum(axis=0) / 10
        shops = rng.normal(size=(40, count))[shop] * (len(settings["groups"]) - 1)
        return drifts + rng.normal(size=(90, count))[user] + shops

    y, X = draw(1)[:, 0] + rng.normal(size=ROWS), draw(300)
    assert accepted_alone(opener(y, {"user": user, "shop": shop}, **settings), X).sum() <= 2
    assert accepted_alone(opener(y, algorithm=1), X[:, :30]).sum() > 5


def test_one_huge_entity_does_not_hide_what_varies_row_by_row():
    rng = np.random.default_rng(2)
    user = np.where(rng.random(ROWS) < 0.9, 0, rng.integers(1, 80, size=ROWS))
    for x in rng.normal(size=(10, ROWS)):
        y = 0.13 * x + rng.normal(size=80)[user] + rng.normal(size=ROWS)
        assert opener(y, {"user": user}, groups=["user"])().propose(x).status[0] == "accepted"


def test_a_strong_column_over_a_dozen_entities_passes_at_a_small_bid():
    rng = np.random.default_rng(3)
    key, level = rng.integers(12, size=ROWS), rng.normal(size=12)
    y = (level + rng.normal(size=12) / 6)[key] + rng.normal(size=ROWS)
    selector = opener(y, {"key": key}, groups=["key"], max_bid=1e-4)()
    assert selector.propose(level[key]).status[0] == "accepted"


def test_a_category_that_only_renames_the_entities_is_no_discovery():
    rng = np.random.default_rng(4)
    user = rng.integers(60, size=ROWS)
    y = rng.normal(size=60)[user] + rng.normal(size=ROWS)
    names = {f"c{k}": [f"v{each}" for each in rng.permutation(60)[user] % k] for k in (5, 20, 60)}
    verdicts = opener(y, {"user": user}, groups=["user"])().propose(names)
    assert list(verdicts.veto) == ["entities"] * 3


def test_standard_errors_are_clustered_and_a_real_entity_effect_is_kept_until_it_ends():
    rng = np.random.default_rng(5)
    level, own = rng.normal(size=(2, 150))

    def draw(effect):
        user = rng.integers(150, size=ROWS)
        y = (effect * level + own)[user] + rng.normal(size=ROWS)
        return y, {"user": [f"u{each}" for each in user], "x": level[user]}, user

    y, fields, user = draw(0.7)
    selector = Selector(window=ROWS, groups=["user"])
    selector.observe(y, fields)
    selector.propose_fields("x")
    selector.upkeep.enrol()
    fit = sm.OLS(y, sm.add_constant(fields["x"])).fit(cov_type="cluster", cov_kwds={"groups": user})
    (error,) = selector.upkeep.standings["x"].estimates.errors
    # Ours adds whatever runs of rows show beyond single rows.
    assert 0.99 < error / fit.bse[1] < 1.1
    for _ in range(6):
        selector.observe(*draw(0.7)[:2])
    assert selector.confirmed == ["x"]
    for _ in range(4):
        selector.observe(*draw(0)[:2])
    assert selector.selected == []
