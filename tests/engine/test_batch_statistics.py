"""Quick subsets of the benchmarks behind docs/methods.md."""

import numpy as np
import pytest

from benchmarks import prediction_risk, public_data
from benchmarks.revisiting import WEAK_EFFECT, table_counts
from benchmarks.simulation import NULLS, marginal_fdr


def test_revisiting_accepts_almost_no_noise_where_the_textbook_test_accepts_much():
    guarded = [table_counts(null, 3, 0, 100)[0] for null in NULLS]
    assert np.mean(guarded) <= 0.2
    both_autoregressive = NULLS[4]
    assert table_counts(both_autoregressive, 1, 0, 100, test="paper")[0][0] > 5


@pytest.mark.parametrize("true_count", [0, 10])
def test_revisiting_keeps_mfdr_where_the_textbook_test_is_exact(true_count):
    """The guard is cautious, and would hide a fault in the accounting."""
    counts = table_counts(NULLS[0], 80, 0, 50, true_count, WEAK_EFFECT, test="paper")
    rate, error = marginal_fdr(*counts)
    assert 0 < rate <= 0.05 + 2 * error


def test_revisiting_predicts_nearly_as_well_as_the_lasso_with_fewer_features():
    diabetes = next(public_data.shipped_sets(0))
    ours, lasso = (public_data.held_out(diabetes, method) for method in ("revisit", "lasso"))
    assert ours[0] >= lasso[0] - 0.02
    assert ours[1] < 0.6 * lasso[1]


def test_risk_is_within_the_bounds_unless_the_design_is_not_submodular():
    independent, *_, suppressed = prediction_risk.DESIGNS
    usual, hard = (prediction_risk.measure(design, 2, 0) for design in (independent, suppressed))
    assert usual["revisit"] < prediction_risk.INFLATION_BOUND < hard["revisit"]
    assert usual["best over greedy"] < prediction_risk.GREEDY_BOUND < hard["best over greedy"]
    assert hard["best subset"] < prediction_risk.INFLATION_BOUND
    assert (usual["warned"], hard["warned"]) == (0, 1)
