"""The textbook test and the published rules, against step-by-step traces of CRAN's VIF 1.0.

Each JSON file in reference/ names the versions and arguments that made it from the generated
table beside it.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from stream_app import Selector

REFERENCE = Path(__file__).parent / "reference"
RULES = {"dense": "vif", "sparse": "streamwise"}


def replay(design, index):
    run = json.loads((REFERENCE / f"{design}.json").read_text())["runs"][index]
    table = np.loadtxt(REFERENCE / f"{design}.csv", delimiter=",", skiprows=1)
    selector = Selector(
        rule=RULES[run["mode"]], test="paper", initial_wealth=run["w0"], payout=run["dw"], max_bid=1
    )
    selector.observe(table[:, 0])
    verdicts = selector.propose(table[:, 1:], range(1, table.shape[1]))
    return run, selector, verdicts


@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("design", ["independent", "ar1_0.8"])
def test_bids_wealth_and_p_values_match(design, index):
    run, selector, verdicts = replay(design, index)
    trace = {key: [step[key] for step in run["steps"]] for key in run["steps"][0]}
    assert selector.selected == [str(column) for column in run["selected"]]
    # The traces have 15 digits, and R's p-values an absolute error of 2e-16.
    np.testing.assert_allclose(verdicts.bid, trace["bid"], rtol=1e-12)
    np.testing.assert_allclose(verdicts.wealth[:-1], trace["wealth_before"][1:], rtol=1e-12)
    np.testing.assert_allclose(verdicts.p_value, trace["p_value"], rtol=1e-9, atol=5e-16)


@pytest.mark.parametrize("index", range(4))
def test_a_copy_and_a_constant_leave_the_same_selection(index):
    run, selector, verdicts = replay("duplicate_constant", index)
    assert selector.selected == [str(column) for column in run["selected"]]
    assert (verdicts.code[4], verdicts.code[9]) == ("constant", "redundant")
