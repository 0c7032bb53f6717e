"""The wealth rules, against their formulas applied one test at a time."""

import math

import numpy as np
import pytest

from benchmarks.power import bid_after_misses
from stream_app.engine.config import RULES, SelectorSettings
from stream_app.engine.investing.wealth import Account, plan_bids

ACCOUNTS = [Account(0.05), Account(1e-9, 500, 3, 70), Account(0.9), Account(40.0, 900, 800)]


def by_the_formulas(account, count, settings):
    wealth, bids = account.wealth, []
    for step in range(1, count + 1):
        i, d = account.tested + step, account.misses + step
        c = wealth / ((d + 30) * math.log(math.e * (d + 30) / 30))
        wanted = {"steady": c / (1 + c), "vif": wealth / (1 + d), "streamwise": wealth / (2 * i)}
        bid = min(wanted[settings.rule], settings.max_bid, wealth / (1 + wealth))
        wealth -= bid if settings.rule == "streamwise" else bid / (1 - bid)
        bids.append(bid)
    return bids, wealth


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("account", ACCOUNTS)
def test_a_plan_follows_the_formulas(rule, account):
    settings = SelectorSettings(rule=rule)
    plan = plan_bids(account, 2000, settings)
    bids, wealth = by_the_formulas(account, 2000, settings)
    # Rounding adds up over 2,000 steps, and the two round differently.
    np.testing.assert_allclose([*plan.bids, plan.wealth[-1]], [*bids, wealth], rtol=1e-10)
    assert plan.bids.max() <= settings.max_bid


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("account", ACCOUNTS)
def test_a_plan_is_the_same_to_the_bit_one_test_at_a_time(rule, account):
    settings = SelectorSettings(rule=rule)
    whole = plan_bids(account, 300, settings)
    for index in range(300):
        step = plan_bids(account, 1, settings)
        assert step.bids[0] == whole.bids[index]
        assert step.after_acceptance(0) == whole.after_acceptance(index)
        account = step.after_rejections(1)
    assert account == whole.after_rejections(300)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("wealth", [0.0, 1.0, 5.0, 500.0])
def test_uncapped_bids_never_overdraw(rule, wealth):
    plan = plan_bids(Account(wealth), 50, SelectorSettings(rule=rule, max_bid=1))
    assert np.all(plan.wealth >= 0)
    assert np.all((plan.bids >= 0) & (plan.bids < 1))


def test_the_default_rule_keeps_bidding_after_100_000_rejections():
    assert bid_after_misses("steady") >= 3e-9 > bid_after_misses("vif")
