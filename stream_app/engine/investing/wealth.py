"""Alpha-investing (Foster and Stine, 2008): what a test may bid, and what it costs or earns.

With W an account's wealth, i its count of tests and d its count since the last acceptance, both
including this one:

    steady      bid c/(1+c), where c = W / ((d+30) ln(e(d+30)/30))                         (1)
    vif         bid W/(1+d)                        (Lin, Foster and Ungar, 2011)            (2)
    streamwise  bid W/(2i)                         (Zhou, Foster, Stine and Ungar, 2006)    (3)

Under (1) and (2), a rejection at bid a costs a/(1−a) and an acceptance earns the payout. Under (3)
every test costs a, and an acceptance earns the payout too. A check costs what a rejection does,
whatever it finds, and its payout comes when it is adopted.

Invariants: no bid exceeds `max_bid` or W/(1+W), so wealth is never negative; and the wealth after a
run of rejections is the same, to the bit, however the run is cut into calls.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from stream_app.engine.columns import Floats
from stream_app.engine.config import MIN_ROWS, REVISIT_ACCOUNT, SHARED_ACCOUNT, SelectorSettings
from stream_app.engine.memo import Memo
from stream_app.engine.verdicts import smallest_gain

_STEADY_DELAY = 30
# An account is starved when passing takes 6 standard errors, or half the remaining variance.
_STARVED_BID = 1e-9
_STARVED_GAIN = 0.5


@dataclass(frozen=True)
class Account:
    """The wealth of one source of candidates, and the counts that its bids depend on."""

    wealth: float
    tested: int = 0
    accepted: int = 0
    misses: int = 0
    """Rejections since the last acceptance."""


_Accounts = tuple[tuple[str, Account], ...]


class AccountSummary(NamedTuple):
    wealth: float
    next_bid: float
    tested: int
    accepted: int
    starved: bool


@dataclass(frozen=True)
class Plan:
    """An account's next bids, supposing that every one of them is lost."""

    account: Account
    settings: SelectorSettings
    bids: Floats
    wealth: Floats
    """The wealth before each bid, and after the last."""

    def after_rejections(self, count: int) -> Account:
        """Give the account once its first `count` bids are lost."""
        before = self.account
        return Account(
            float(self.wealth[count]), before.tested + count, before.accepted, before.misses + count
        )

    def after_acceptance(self, index: int, *, paid: bool = True) -> Account:
        """Give the account once the bid at `index` is won, and those before it are lost."""
        kept = self.wealth[index + 1 if self.settings.rule == "streamwise" else index]
        before = self.account
        tested = replace(before, wealth=float(kept), tested=before.tested + index + 1)
        return credited(tested, self.settings, paid=paid)


def credited(account: Account, settings: SelectorSettings, *, paid: bool) -> Account:
    """Give the account once one of its candidates has been selected."""
    return Account(account.wealth + settings.payout * paid, account.tested, account.accepted + 1)


def plan_bids(account: Account, count: int, settings: SelectorSettings) -> Plan:
    """Work out the next `count` bids, with no loop over them.

    Each loss takes a share of the wealth, so the wealth is a cumulative product. Under (2), and at
    `max_bid`, the share itself depends on the wealth. The product is then repeated from its own
    result until nothing changes, at which point every step is exactly the one-at-a-time step.
    """
    steps = np.arange(1.0, count + 1)
    wealth: Floats = np.full(count + 1, account.wealth, dtype=np.float64)
    tests, misses = account.tested + steps, account.misses + steps
    stakes = _stakes(wealth[:-1], tests, misses, settings)
    while True:
        wealth = np.cumprod(np.concatenate(([account.wealth], 1 - stakes)), dtype=np.float64)
        guess, stakes = stakes, _stakes(wealth[:-1], tests, misses, settings)
        if np.array_equal(guess, stakes):
            break
    costs = stakes * wealth[:-1]
    bids = costs if settings.rule == "streamwise" else costs / (1 + costs)
    return Plan(account, settings, np.minimum(bids, settings.max_bid), wealth)


def next_bid(account: Account, settings: SelectorSettings) -> float:
    return float(plan_bids(account, 1, settings).bids[0])


class Totals(NamedTuple):
    """A model's accounts, and their figures taken together."""

    accounts: Mapping[str, AccountSummary]
    wealth: float
    next_bid: float
    tested: int
    accepted: int
    starved: bool


def summariser() -> Callable[[_Accounts, SelectorSettings, int], Totals]:
    """Give a function of a model's accounts, settings and rows that repeats none of its work."""
    return Memo(partial(_totals, Memo(_next_bids)))


def _totals(
    next_bids: Memo[dict[str, float]], accounts: _Accounts, settings: SelectorSettings, rows: int
) -> Totals:
    bids = next_bids(accounts, settings)
    shown = {
        name: AccountSummary(
            each.wealth, bids[name], each.tested, each.accepted, _is_starved(bids[name], rows)
        )
        for name, each in accounts
        if name != REVISIT_ACCOUNT or settings.proposes_itself
    }
    return Totals(
        shown,
        float(total_wealth(dict(accounts))),
        bids.get(SHARED_ACCOUNT, max(bids[name] for name in shown)),
        sum(each.tested for _, each in accounts),
        sum(each.accepted for _, each in accounts),
        any(each.starved for each in shown.values()),
    )


def _next_bids(accounts: _Accounts, settings: SelectorSettings) -> dict[str, float]:
    return {name: next_bid(each, settings) for name, each in accounts}


def _is_starved(bid: float, rows: int) -> bool:
    return bid < _STARVED_BID or (rows >= MIN_ROWS and smallest_gain(bid, rows - 1) > _STARVED_GAIN)


def total_wealth(accounts: Mapping[str, Account], instead: Mapping[str, Floats] = {}) -> Any:
    """Add up the accounts. For one of them, an array of wealths gives an array of totals."""
    # From Python 3.12 `sum` compensates for rounding, so its result would depend on the version.
    return reduce(add, (instead.get(name, each.wealth) for name, each in accounts.items()))


def _stakes(wealth: Floats, tests: Floats, misses: Floats, settings: SelectorSettings) -> Floats:
    """Give the share of the wealth that each rejection would cost."""
    max_bid = np.float64(settings.max_bid)
    with np.errstate(divide="ignore", over="ignore"):
        if settings.rule == "streamwise":
            return np.minimum(1 / np.maximum(2 * tests, 1 + wealth), max_bid / wealth)  # (3)
        if settings.rule == "vif":
            stakes = 1 / np.maximum(1 + misses - wealth, 1)  # (2)
        else:
            delayed = misses + _STEADY_DELAY
            stakes = 1 / (delayed * (1 + np.log(delayed / _STEADY_DELAY)))  # (1)
        capped: Floats = np.minimum(stakes, max_bid / (1 - max_bid) / wealth)
    return capped
