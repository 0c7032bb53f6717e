"""Quick subsets of the benchmarks about the user's own model."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from benchmarks import curves, datasets, deployed_model, entities, families, retraining, weights
from benchmarks.false_discoveries import mixed_counts
from benchmarks.first_bid import BLOCK, FIRST_BID, accepted_alone, opener
from benchmarks.simulation import generators, normal


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    with threadpool_limits(1):
        yield


def most_by_chance(trials, rate):
    """Give the count that a true `rate` exceeds with a chance under 1%."""
    return stats.binom.ppf(0.99, trials, rate)


def keeps_mfdr(false, total):
    """Tell whether these runs' counts could come from an mFDR of 0.05."""
    return sum(false) <= most_by_chance(sum(total) + len(total), 0.05)


def boosted_trees(_family):
    return HistGradientBoostingRegressor(
        max_iter=40,
        max_leaf_nodes=retraining.LEAVES,
        min_samples_leaf=retraining.LEAF_ROWS,
        early_stopping=False,
    )


@pytest.fixture(scope="module")
def flight_cases():
    table = datasets.flights()
    # scikit-learn's trees take at most 255 levels.
    table = replace(table, X=table.X.drop(columns="tailnum"))
    return [retraining.build_case(table, rng, boosted_trees) for rng in generators(1, 4)]


@pytest.fixture(scope="module", params=["dest", "tailnum"])
def panel(request):
    return entities.Panel.of(datasets.flights_by(request.param, 10_000))


def test_judging_alone_in_blocks_equals_a_new_model_for_each_column():
    X = normal(np.random.default_rng(0), 300, BLOCK + 20)
    X[:, ::10] += X[:, [1]]
    open_selector = opener(X[:, 1] + 4 * X[:, 2])
    each = [open_selector().propose(x[:, None]).status[0] == "accepted" for x in X.T]
    assert sum(each) > 2
    assert accepted_alone(open_selector, X).tolist() == each
    capped = open_selector(initial_wealth=1, max_bid=FIRST_BID).propose(X[:, 3:4].repeat(BLOCK, 1))
    assert set(capped.bid) == {FIRST_BID}


def judged(cases, wanted):
    kept = [replace(case, candidates=list(filter(wanted, case.candidates))) for case in cases]
    return deployed_model.judge_all(kept, deployed_model.ours)


def test_verdicts_agree_with_retraining(flight_cases):
    helpful = judged(flight_cases, lambda each: each.z > retraining.HELPFUL_Z)
    assert len(helpful) >= 3
    assert helpful["accepted"].mean() >= 0.9
    assert deployed_model.gain_correlation(helpful) >= 0.85
    # Flights miss the target for useless real columns, whose effects change with the season.
    made_up = judged(flight_cases[:2], lambda each: each.kind != "real")
    assert set(made_up["kind"]) == {"echo", "noise"}
    assert not made_up["accepted"].any()


@pytest.mark.parametrize("order", [lambda p: p, entities.Panel.by_entity], ids=["time", "entity"])
def test_per_entity_noise_stays_out_with_no_hint(panel, order):
    kinds = (entities.KINDS["normal"], entities.KINDS["skewed"])
    accepted = sum(entities.noise_alone(order(panel), kind, BLOCK, 0) for kind in kinds)
    assert accepted <= most_by_chance(2 * BLOCK, 0.003)


def test_per_entity_noise_and_flags_stay_out_with_groups(panel):
    kinds = entities.KINDS.values()
    accepted = sum(entities.noise_alone(panel, k, BLOCK, 0, **entities.GROUPS) for k in kinds)
    assert accepted <= most_by_chance(3 * BLOCK, 0.002)


def test_algorithm_1_accepts_per_entity_noise():
    panel = entities.Panel.of(datasets.flights_by("dest", 10_000))
    assert entities.noise_alone(panel, normal, BLOCK, 0, algorithm=1) > most_by_chance(BLOCK, 0.003)


@pytest.mark.parametrize("per_entity", [True, False])
def test_true_effects_are_found_with_groups(panel, per_entity):
    assert all(entities.found(panel, per_entity, 4, 0, **entities.GROUPS))


@pytest.mark.parametrize("settings", [{}, entities.GROUPS], ids=["no hint", "groups"])
def test_fresh_rows_of_the_same_entities_seldom_confirm_noise(settings):
    panel = entities.Panel.of(datasets.flights_by("dest", 20_000))
    confirmed = entities.confirmed(panel, 1, 0, **settings)
    assert len(confirmed) == entities.MOST_LET_IN
    assert sum(confirmed) <= most_by_chance(len(confirmed), 0.02)


@pytest.mark.parametrize("name", curves.CURVES)
def test_a_curve_is_found_where_a_line_is_not(name):
    design = (curves.CURVES[name], normal, curves.EFFECT)
    assert curves.power(*design, 20, 0) >= 0.95
    assert curves.power(*design, 20, 0, "line") <= 0.1


def test_curves_keep_skewed_noise_out():
    rates = [curves.noise_rate(null, 3, 0) for null in curves.SKEWED_NULLS]
    assert np.mean(rates) <= 2 * FIRST_BID


@pytest.mark.parametrize("given", ["score and inputs", "score alone"])
def test_with_weights_a_true_effect_gets_in_and_transforms_do_not(given):
    true, transforms, noise = weights.verdicts(6, 0, **weights.CONTENDERS[given])
    assert true.all()
    assert not transforms.any()
    assert noise.mean() <= 0.006


@pytest.mark.parametrize("design", families.DESIGNS, ids=lambda design: "-".join(design.cells))
def test_each_family_keeps_mfdr(design):
    false, total = families.counts(design, 10, 4, 0)
    assert keeps_mfdr(false, total)
    assert np.mean(total) - np.mean(false) >= 1


def test_unequal_noise_keeps_mfdr_where_the_textbook_test_does_not():
    assert keeps_mfdr(*mixed_counts(families.UNEQUAL_NOISE, 15, 0))
    assert not keeps_mfdr(*mixed_counts(families.UNEQUAL_NOISE, 1, 0, test="paper"))


@pytest.mark.parametrize("design", families.DESIGNS, ids=lambda design: "-".join(design.cells))
def test_the_interval_of_a_gain_holds_the_true_gain(design):
    truth = families.true_gain(design, 0, 100_000)
    low, _, high = families.gains(design, 20, 0)
    assert len(low) == 20
    assert np.sum((truth < low) | (high < truth)) <= most_by_chance(20, 0.05)
