"""Quick subsets of benchmarks/upkeep.py and benchmarks/holdout.py."""

from functools import partial

import numpy as np
import pytest

from benchmarks import holdout, upkeep
from benchmarks.simulation import NULLS, generators

DEPENDENT = NULLS[4]


def share(run, runs, **options):
    found = upkeep.outcomes(partial(run, **options), seed=1, runs=runs)
    assert len(found) >= runs * 0.8
    return np.mean(found)


@pytest.mark.parametrize("options", [{}, {"null": DEPENDENT}, {"window": 200}])
def test_a_fitted_sum_of_noise_is_accepted_but_not_confirmed(options):
    assert share(upkeep.overfit_is_confirmed, 40, **options) <= 0.05


def test_a_true_effect_is_confirmed_within_2000_fresh_rows():
    assert share(upkeep.effect_is_confirmed, 40) >= 0.9


@pytest.mark.parametrize("effect", [0.2, 1])
def test_an_effect_that_ends_is_retired_within_two_windows(effect):
    assert share(upkeep.ended_effect_is_retired, 30, effect=effect) >= 0.9


@pytest.mark.parametrize("options", [{}, {"glitches": 0.001}], ids=str)
def test_a_steady_stream_sees_no_retirement_and_no_drift(options):
    assert share(upkeep.steady_stream_alarms, 2, effect=0.2, **options) == 0


@pytest.mark.parametrize(("noise_factor", "new_effect"), [(1.5, 1), (1, -1)])
def test_a_drift_is_reported_once(noise_factor, new_effect):
    options = {"noise_factor": noise_factor, "new_effect": new_effect}
    assert share(upkeep.drift_is_reported, 10, **options) >= 0.9


def test_an_adaptive_analyst_fools_a_plain_holdout_and_not_ours():
    plain, ours = np.mean([holdout.analyse(rng, 1_000, 300) for rng in generators(1, 2)], axis=0)
    # One standard error of either mean is 0.011.
    assert plain[0] > 0.55
    assert ours[0] == pytest.approx(0.5, abs=0.04)
