"""Revisiting alpha-investing (after Johnson, Stine and Foster): passes at rising levels.

In a pass, all m open candidates are tested against the same fit at the same level a. Those that
pass enter strongest first, and each must pass again against the fit that it joins. Sorting and
testing again only turn candidates away, so neither needs paying for.

Invariants:

- Every candidate pays before any result is used, whether it passes or not.
- A candidate that has failed at levels that add up to s passes at a with a conditional chance of at
  most (a − b)/(1 − s), where b is the level at which it last failed if the fit is still the same,
  and else 0. It pays what alpha-investing charges for a bid of that size:

      cost = (a − b) / (1 − s − (a − b))                                                    (1)

- An acceptance earns the payout, and wealth stays above 0.

So E[false] ≤ E[paid] ≤ initial wealth + payout · E[accepted], which is the bound on mFDR.

A pass costs O(nmk) if the fit has changed, and otherwise only the guard's work.
"""

import numpy as np

from stream_app.engine.batch.search import Search, WealthStep, strengths
from stream_app.engine.columns import Floats, Integers
from stream_app.engine.inference.scoring import Scores
from stream_app.engine.verdicts import Code

# Shares of the wealth: what the first pass spends, what a pass may cost and still be repeated,
# what is too much to leave a further pass worth making, and what that last pass spends instead.
_OPENING_SHARE = 1 / 256
_CHEAP_SHARE = 1 / 64
_LARGE_SHARE = 1 / 4
_LAST_SHARE = 0.95
_LEVEL_STEP = 4
# A cheap pass ends at this share of its best candidate's strength, so that features which that
# one has unmasked come before weaker ones, as in stepwise.
_STRENGTH_STEP = 1 / 2


def revisit(search: Search, *, is_final: bool = True) -> None:
    """Make passes until one that bids all that it may accepts nothing.

    Unless it `is_final`, it leaves wealth for another series of passes.
    """
    ladder = _Ladder(search, _LAST_SHARE if is_final else _LARGE_SHARE)
    while (scanned := search.scan()) is not None:
        if not ladder.climb(*scanned):
            return


class _Ladder:
    def __init__(self, search: Search, last_share: float) -> None:
        self._search, self._last_share = search, last_share
        self._level = 0.0
        """The level wanted for the next pass."""

    def climb(self, indices: Integers, scores: Scores) -> bool:
        """Raise the level against one fit, and tell whether a feature entered."""
        search, fit = self._search, self._search.basis
        self._level = self._level or _OPENING_SHARE * search.wealth / len(indices)
        search.verdicts.p_value[indices] = scores.p_values
        failed_at = 0.0
        while len(indices):
            level, last, cheap = self._pay(len(indices), failed_at)
            search.record(indices, Code.NOT_SIGNIFICANT, level, search.verdicts.p_value[indices])
            cut_short = _Pass(search, level, cheap).run(indices, scores)
            self._level = level if cut_short else _LEVEL_STEP * level
            if search.basis is not fit:
                return True
            if last:
                break
            still_open = search.verdicts.codes[indices] == Code.NOT_SIGNIFICANT
            indices, scores, failed_at = indices[still_open], scores.at(still_open), level
        return False

    def _pay(self, count: int, failed_at: float) -> tuple[float, bool, bool]:
        """Charge for a pass. Give its level, whether it is the highest, and whether it is cheap."""
        search, max_bid = self._search, self._search.settings.max_bid
        unrisked = 1 - search.risked

        def level_for(share: float) -> float:
            cost = share * search.wealth / count
            return failed_at + unrisked * cost / (1 + cost)  # (1), solved for a

        last = self._level > min(level_for(_LARGE_SHARE), max_bid)
        level = min(level_for(self._last_share), max_bid) if last else self._level
        cheap = level <= level_for(_CHEAP_SHARE)
        search.wealth -= count * (level - failed_at) / (unrisked - (level - failed_at))  # (1)
        search.steps.append(WealthStep(search.wealth, level))
        search.risked += level - failed_at
        return level, last, cheap


class _Pass:
    """Admits the candidates that pass at one level, for which all of them have paid."""

    def __init__(self, search: Search, level: float, cheap: bool) -> None:
        self._search = search
        self._opening = search.basis
        self._level = level
        self._cheap = cheap

    def run(self, indices: Integers, scores: Scores) -> bool:
        """Tell whether the pass was cut short, leaving weaker candidates for another."""
        search, weakest = self._search, 0.0
        # After a failure at a lower level, this p-value is the guard's, which spares its work.
        passing = search.verdicts.p_value[indices] <= self._level
        while passing.any():
            indices = indices[passing]
            ranks = strengths(scores, search.basis.freedom)[passing]
            entrant = self._admit_strongest(indices, ranks, weakest)
            if entrant is None:
                return bool(ranks.min() < weakest)
            if self._cheap and not weakest:
                weakest = _STRENGTH_STEP * ranks[entrant]
            if search.basis.fault is not None:
                break
            untried = ranks <= ranks[entrant]
            untried &= search.verdicts.codes[indices] == Code.NOT_SIGNIFICANT
            indices = indices[untried]
            scores = search.score(indices)
            passing = scores.p_values <= self._level
        return False

    def _admit_strongest(self, indices: Integers, ranks: Floats, weakest: float) -> int | None:
        search = self._search
        for tried, at in enumerate(np.argsort(-ranks, kind="stable").tolist(), start=1):
            if ranks[at] < weakest:
                break
            if tried % 100 == 0:
                search.report(f"Checked {tried:,} of {len(indices):,} promising candidates")
            index = int(indices[at])
            found = search.test(index, search.basis, self._level)
            if found is None:
                continue
            has_moved = search.basis is not self._opening
            if has_moved and search.test(index, self._opening, self._level) is None:
                continue
            if search.settle(index, found, self._level):
                search.wealth += search.payout
                search.verdicts.wealth[index] = search.wealth
                search.steps.append(WealthStep(search.wealth, self._level, search.pool.name(index)))
                return int(at)
        return None
