"""A quick subset of the statistical benchmarks, and the guard's parts against direct answers."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.false_discoveries import TRUE_COLUMNS, mixed_counts, noise_accepted
from benchmarks.power import CASES, power
from benchmarks.simulation import (
    FURTHER_NULLS,
    NULLS,
    autoregressive,
    generators,
    marginal_fdr,
    random_walks,
)
from stream_app import Selector
from stream_app.engine.config import RULES
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.inference import autoregression
from stream_app.engine.inference.autoregression import fit_autoregression
from stream_app.engine.inference.guard import Guard
from stream_app.engine.inference.saddlepoint import normal_score
from stream_app.engine.linalg.orthogonal import standardised


@pytest.mark.parametrize("null", NULLS + FURTHER_NULLS, ids=lambda null: null.name)
def test_noise_is_not_accepted(null):
    # The vif rule spends 97% of its wealth on the first 30 candidates.
    assert np.mean(noise_accepted(null, runs=10, seed=0, columns=30, rule="vif")) <= 0.2


@pytest.mark.parametrize("null", [NULLS[1], *NULLS[4:]], ids=lambda null: null.name)
def test_the_textbook_test_fails_where_the_guard_holds(null):
    assert np.mean(noise_accepted(null, runs=3, seed=0, columns=30, rule="vif", test="paper")) > 2


@pytest.mark.parametrize(
    ("null", "rule"),
    [*((NULLS[0], rule) for rule in RULES), (NULLS[4], "steady"), (FURTHER_NULLS[4], "steady")],
)
def test_mfdr_is_bounded_with_true_features_mixed_in(null, rule):
    false, total = mixed_counts(null, runs=8, seed=0, columns=50, rule=rule)
    rate, error = marginal_fdr(false, total)
    assert rate <= 0.05 + 2 * error
    assert np.mean(total) > 0.8 * TRUE_COLUMNS


@pytest.mark.parametrize("name", CASES)
def test_power_at_a_small_bid(name):
    assert power(CASES[name], runs=20, seed=0) >= 0.95


def test_random_walks_stay_null_after_others_have_entered():
    p_values = []
    for rng in generators(0, 15):
        walks = random_walks(rng, 1000, 24).T
        basis = Basis.of_target(walks[0]).extended(walks[1:4])
        guard = Guard(basis)
        p_values += [guard.p_value(basis.directions(x[None]), 0.01) for x in walks[4:]]
    assert np.mean(np.array(p_values) <= 0.01) <= 0.02


def test_rows_are_guarded_in_the_order_of_their_times():
    rng = np.random.default_rng(0)
    y, X = NULLS[5].draw(rng, 30)
    shuffle = rng.permutation(len(y))
    in_order, timed, untimed = (Selector(leak_r2=None) for _ in range(3))
    in_order.observe(y)
    timed.observe(y[shuffle], times=1.7e9 + shuffle)
    untimed.observe(y[shuffle])
    expected = in_order.propose(X).p_value
    np.testing.assert_allclose(timed.propose(X[shuffle]).p_value, expected, rtol=1e-6)
    untimed.propose(X[shuffle])
    assert timed.accepted == 0 < untimed.accepted


def test_the_filter_finds_short_lags_and_a_long_season():
    rng = np.random.default_rng(0)
    short = fit_autoregression(autoregressive(0.8)(rng, 5000, 1)[:, 0])
    assert (short.taps[1], short.season) == (pytest.approx(-0.8, abs=0.03), 0)
    weekly = fit_autoregression(autoregressive(0.7, 168)(rng, 5000, 1)[:, 0])
    assert (weekly.season, weekly.season_coefficient) == (168, pytest.approx(0.7, abs=0.04))


def test_single_precision_never_hides_a_season(monkeypatch):
    noise = np.random.default_rng(0).normal(size=20_040)
    series = [noise[40:] + share * noise[:-40] for share in np.linspace(0.01, 0.06, 40)]
    monkeypatch.setattr(autoregression, "_MANY_ROWS", 0)
    screened = [fit_autoregression(each) for each in series]
    monkeypatch.setattr(autoregression, "_MANY_ROWS", np.inf)
    exact = [fit_autoregression(each) for each in series]
    assert {each.season for each in exact} == {0, 40}
    assert [(f.season, f.deviance) for f in screened] == [(f.season, f.deviance) for f in exact]


def test_the_saddlepoint_tail_matches_resampling_where_the_normal_tail_does_not():
    rng = np.random.default_rng(0)
    e = rng.exponential(size=200)
    e[:5] += 3
    z, e = standardised(np.vstack([np.arange(200) < 5, e]))
    resampled = np.mean([np.mean(rng.choice(e, (10_000, 200)) @ z >= z @ e) for _ in range(20)])
    # Only about one draw in 1,000 reaches the tail, so the estimate is itself some 10% off.
    assert stats.norm.sf(normal_score(z, e)) == pytest.approx(resampled, rel=0.35)
    assert stats.norm.sf(z @ e * 200**0.5) < resampled / 10
