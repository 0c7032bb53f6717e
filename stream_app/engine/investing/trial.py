"""Alpha-investing over a block of candidates, in their order.

A trial changes nothing outside itself: the selector applies its outcome afterwards. So bad input,
however late in a block it is found, leaves the model as it was.

Candidates are scored a run at a time, and only those near their bid are examined alone. An
acceptance changes the fit, so the rest of its run is scored again. Runs therefore start short after
an acceptance, and grow.
"""

from collections.abc import Callable, Set
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stream_app.engine.config import MAX_TERMS, SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.features import Feature
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.inference.examination import examine, is_simple
from stream_app.engine.inference.judgement import Entrant, judge
from stream_app.engine.inference.reader import Reader
from stream_app.engine.inference.scoring import Read, score
from stream_app.engine.investing.admission import admission, why_closed
from stream_app.engine.investing.request import Proof
from stream_app.engine.investing.wealth import Account, credited, plan_bids, total_wealth
from stream_app.engine.verdicts import Code, Verdicts

_SHORTEST_RUN = 128
_LONGEST_RUN = 4096
# What an acceptance can waste in a tall block.
_MOST_CELLS = 1 << 24
# A list of columns, or a matrix for the screen, is copied a run at a time. This bounds the copy.
_STACKED_CELLS = 1 << 22
# Far wider than the rounding by which a score can depend on its block.
_NEAR_BID = 1.01


@dataclass
class Trial:
    """It fills in `verdicts`, and changes `accounts`, `selected` and `held`, so give it copies."""

    settings: SelectorSettings
    basis: Basis
    candidates: Candidates
    verdicts: Verdicts
    accounts: dict[str, Account]
    payer: str
    selected: dict[str, Feature]
    held: set[str]
    allow_leak: bool = False
    taken: Set[str] = frozenset()
    """The names that are not simply free."""
    claim: Callable[[int], Code | None] = lambda index: None
    """Says why a candidate may not have such a name."""
    most_terms: Callable[[], int] | None = None
    check: bool = False
    """Whether a candidate that passes pays its bid, and stays out of the fit."""
    withheld: int = 0
    """How many acceptances earn nothing."""
    kept: dict[int, Feature] = field(default_factory=dict)
    """The candidates that were accepted, held or passed, by index."""
    unpaid: list[int] = field(default_factory=list)
    """The indices of the acceptances that earned nothing."""

    def adopt(self, proof: Proof) -> None:
        """Select the one candidate with no new test, if the rows still have it."""
        verdicts, settings = self.verdicts, self.settings
        fault = why_closed(self.basis, len(self.selected), settings) or self._name_fault(0)
        found = fault or examine(self.basis, self.candidates, 0, settings)
        if isinstance(found, Code):
            verdicts.rows[0] = self.basis.rows
            self._skip_all(0, 1, found)
            return
        self.kept[0] = proof.feature
        account = self.accounts[self.payer]
        self.accounts[self.payer] = credited(account, settings, paid=self._is_paid(0))
        verdicts.codes[0], verdicts.rows[0], verdicts.gain[0] = Code.ADOPTED, proof.rows, proof.gain
        verdicts.p_value[0], verdicts.wealth[0] = proof.p_value, total_wealth(self.accounts)
        verdicts.gain_low[0], verdicts.gain_high[0] = proof.interval or (np.nan, np.nan)

    def run(self, start: int, stop: int) -> None:
        """Decide the candidates from `start` to `stop`."""
        self.verdicts.rows[start:stop] = self.basis.rows
        values, rows = self.candidates.values, max(self.basis.rows, 1)
        if not (isinstance(values, np.ndarray) and is_simple(self.basis, self.settings)):
            self._decide_runs(start, stop, None, 1 + _STACKED_CELLS // rows)
        else:
            with closing(Reader(values)) as reader:
                self._decide_runs(start, stop, reader, max(_SHORTEST_RUN, _MOST_CELLS // rows))

    def _decide_runs(self, start: int, stop: int, reader: Reader | None, fitting: int) -> None:
        longest = min(_LONGEST_RUN, fitting)
        length = shortest = min(longest, _SHORTEST_RUN)
        while start < stop:
            closed = why_closed(self.basis, len(self.selected), self.settings)
            if fault := closed if self._can_pay else Code.NO_BUDGET:
                self._skip_all(start, stop, fault)
                return
            run = self._run_from(start, min(stop, start + length))
            # A bound must prove a miss at a run's highest bid, so the bids should differ less.
            length = min((2 if self.basis.is_bounded else 4) * length, longest)
            following = self._run_from(run.stop, min(stop, run.stop + length))
            read = None if reader is None else partial(reader.sums, run, following)
            start = self._decide_run(start, run.stop, read)
            if start < run.stop:
                length = shortest

    def _run_from(self, start: int, stop: int) -> slice:
        # A wide candidate is costly to score, so nothing is put at risk of being scored again.
        wide = self.candidates.wide
        return slice(start, min((i + 1 for i in wide if start <= i < stop), default=stop))

    def _skip_all(self, start: int, stop: int, fault: Code) -> None:
        self.candidates.refuse_infinite(start, stop)
        self.verdicts.codes[start:stop], self.verdicts.gain[start:stop] = fault, 0
        self._mark_names(self.verdicts.codes[start:stop], start)
        self.verdicts.wealth[start:stop] = total_wealth(self.accounts)

    def _decide_run(self, start: int, stop: int, read: Read | None) -> int:
        """Decide up to the first tested candidate that is not rejected. Give the next index."""
        plan = plan_bids(self.accounts[self.payer], stop - start, self.settings)
        # Revisiting ranks the near misses, so it needs all p-values exact.
        level = 1.0 if self.settings.revisit else _NEAR_BID * float(plan.bids.max())
        scores = score(self.basis, self.candidates, start, stop, self.settings, read, level)
        codes, p_values = scores.codes, scores.p_values
        stop = start + len(codes)
        self._mark_names(codes, start)
        tested = np.flatnonzero(codes == 0)
        near = p_values[tested] <= _NEAR_BID * plan.bids[: len(tested)]

        lost, decided, found = len(tested), stop - start, None
        self.verdicts.gain[start:stop] = scores.savings
        for turn in np.flatnonzero(near).tolist():
            at = int(tested[turn])
            codes[at], p_values[at], found = self._judge(start + at, float(plan.bids[turn]))
            if codes[at] != Code.NOT_SIGNIFICANT:
                lost, decided = turn, at + 1
                break

        verdicts, run = self.verdicts, slice(start, start + decided)
        bids = lost + (found is not None)
        # Where none was skipped, a slice serves, which is far quicker than indices.
        bidders = slice(bids) if bids == decided else tested[:bids]
        verdicts.codes[run] = codes[:decided]
        if bids < decided:
            verdicts.gain[run][codes[:decided] > Code.SUSPECTED_LEAK] = 0
        verdicts.degrees[run] = scores.degrees[:decided]
        verdicts.freedom[run] = self.basis.freedom
        verdicts.bid[run][bidders] = plan.bids[:bids]
        verdicts.p_value[run][bidders] = p_values[bidders]
        losses = slice(1, lost + 1) if lost == decided else np.cumsum(codes[:decided] == 0)
        verdicts.wealth[run] = total_wealth(self.accounts, {self.payer: plan.wealth[losses]})
        self.accounts[self.payer] = plan.after_rejections(lost)
        if found is not None:
            last = run.stop - 1
            self.kept[last] = found.feature
            if verdicts.codes[last] == Code.SUSPECTED_LEAK:
                self.held.add(found.feature.name)
            elif self.check:
                self.accounts[self.payer] = plan.after_rejections(lost + 1)
                verdicts.codes[last] = Code.PASSED
                verdicts.wealth[last] = total_wealth(self.accounts)
            else:
                self.accounts[self.payer] = plan.after_acceptance(lost, paid=self._is_paid(last))
                verdicts.wealth[last] = total_wealth(self.accounts)
                self.selected[found.feature.name] = found.feature
                self.basis = found.after
        return run.stop

    @property
    def _can_pay(self) -> bool:
        if self.payer not in self.accounts:
            return False
        return self.accounts[self.payer].wealth > 0 or not self.settings.switches.adds_sources

    def _is_paid(self, index: int) -> bool:
        if len(self.unpaid) >= self.withheld:
            return True
        self.unpaid.append(index)
        return False

    def _judge(self, index: int, bid: float) -> tuple[Code, float, Entrant | None]:
        """Test one candidate alone. It comes back if it is accepted or held."""
        candidates, settings = self.candidates, self.settings
        found = self._name_fault(index) or examine(self.basis, candidates, index, settings)
        if isinstance(found, Code):
            return found, 1.0, None
        judgement, code = judge(found, settings, bid), Code.NOT_SIGNIFICANT
        if judgement.entrant is not None:
            held = len(self.held - {candidates.names[index]})
            most = self.most_terms() if self.most_terms else MAX_TERMS
            code = admission(
                judgement.entrant, self.selected.values(), settings, self.allow_leak, held, most
            )
        if code is Code.MODEL_FULL:
            return code, 1.0, None
        judgement.describe(self.verdicts, index, code, settings)
        return code, judgement.p_value, judgement.entrant

    def _name_fault(self, index: int) -> Code | None:
        name = self.candidates.names[index]
        fault = self.claim(index) if name in self.taken else None
        return fault or (Code.ALREADY_SELECTED if name in self.selected else None)

    def _mark_names(self, codes: NDArray[np.uint8], start: int) -> None:
        """Give their codes to those of the candidates from `start` whose names are not free."""
        # Generated names are not spelled out for this: `_judge` still keeps such a one out.
        if isinstance(self.candidates.names, list):
            taken = {*self.selected, *self.taken}
            names = self.candidates.names[start : start + len(codes)]
            for at, name in () if taken.isdisjoint(names) else enumerate(names):
                if name in taken and (fault := self._name_fault(start + at)):
                    codes[at] = fault
