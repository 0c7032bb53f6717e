"""Alpha-investing over a block of candidates, in their order.

A trial changes nothing outside itself: the selector applies its outcome afterwards. So bad input,
however late in a block it is found, leaves the model as it was.

Candidates are scored a run at a time, and only those near their bid are examined alone. An
acceptance changes the fit, so the rest of its run is scored again. Runs therefore start short after
an acceptance, and grow.
"""

from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from stream_app.engine.columns import Floats
from stream_app.engine.config import MAX_TERMS, SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.features import Feature
from stream_app.engine.errors import quoted
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.inference.reader import Reader
from stream_app.engine.inference.scoring import Examination, Read, examine, score
from stream_app.engine.investing.wealth import Account, plan_bids
from stream_app.engine.verdicts import Code, Verdicts

_SHORTEST_RUN = 128
_LONGEST_RUN = 4096
# What an acceptance can waste in a tall block.
_MOST_CELLS = 1 << 24
# A list of columns is stacked a run at a time, and this bounds the copy.
_STACKED_CELLS = 1 << 22
# Far wider than the rounding by which a score can depend on its block.
_NEAR_BID = 1.01


@dataclass
class Trial:
    settings: SelectorSettings
    basis: Basis
    candidates: Candidates
    verdicts: Verdicts
    """Filled in as the trial goes."""
    accounts: dict[str, Account]
    """The trial's own copy."""
    payer: str
    selected: dict[str, Feature]
    """The trial's own copy."""
    held: set[str]
    """The trial's own copy."""
    allow_leak: bool = False
    kept: dict[int, Feature] = field(default_factory=dict)
    """The candidates that were accepted or held, by index."""

    def run(self, start: int, stop: int) -> None:
        """Decide the candidates from `start` to `stop`."""
        self.verdicts.rows[start:stop] = self.basis.rows
        values = self.candidates.values
        if isinstance(values, list):
            self._decide_runs(start, stop, None)
        else:
            with closing(Reader(values)) as reader:
                self._decide_runs(start, stop, reader)

    def _decide_runs(self, start: int, stop: int, reader: Reader | None) -> None:
        rows = max(self.basis.rows, 1)
        longest = min(_LONGEST_RUN, 1 + _STACKED_CELLS // rows)
        if reader is not None:
            longest = min(_LONGEST_RUN, max(_SHORTEST_RUN, _MOST_CELLS // rows))
        length = shortest = min(longest, _SHORTEST_RUN)
        while start < stop:
            fault = self._fault()
            if fault is not None:
                self._skip_all(start, stop, fault)
                return
            run = self._run_from(start, min(stop, start + length))
            # Bands must prove a miss at a run's highest bid, so there the bids should differ less.
            length = min((4 if self.basis.bands is None else 2) * length, longest)
            following = self._run_from(run.stop, min(stop, run.stop + length))
            read = None if reader is None else partial(reader.sums, run, following)
            start = self._decide_run(start, run.stop, read)
            if start < run.stop:
                length = shortest

    def _run_from(self, start: int, stop: int) -> slice:
        # A category is costly to score, so nothing is put at risk of being scored again.
        categories = self.candidates.categories
        return slice(start, min((i + 1 for i in categories if start <= i < stop), default=stop))

    def _fault(self) -> Code | None:
        if self.payer not in self.accounts:
            return Code.NO_BUDGET
        if len(self.selected) >= self.settings.max_features:
            return Code.MODEL_FULL
        return self.basis.fault

    def _skip_all(self, start: int, stop: int, fault: Code) -> None:
        self.candidates.refuse_infinite(start, stop)
        self.verdicts.codes[start:stop] = fault
        self.verdicts.codes[start:stop][self._already_selected(start, stop)] = Code.ALREADY_SELECTED
        self.verdicts.wealth[start:stop] = total_wealth(self.accounts)

    def _decide_run(self, start: int, stop: int, read: Read | None) -> int:
        """Decide up to the first tested candidate that is not rejected. Give the next index."""
        plan = plan_bids(self.accounts[self.payer], stop - start, self.settings)
        # Revisiting ranks the near misses, so it needs all p-values exact.
        level = 1.0 if self.settings.revisit else _NEAR_BID * float(plan.bids.max())
        scores = score(self.basis, self.candidates, start, stop, self.settings, read, level)
        codes, p_values = scores.codes, scores.p_values
        stop = start + len(codes)
        codes[self._already_selected(start, stop)] = Code.ALREADY_SELECTED
        tested = np.flatnonzero(codes == 0)
        near = p_values[tested] <= _NEAR_BID * plan.bids[: len(tested)]

        lost, decided, found = len(tested), stop - start, None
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
        verdicts.degrees[run] = scores.degrees[:decided]
        verdicts.freedom[run] = self.basis.freedom
        verdicts.bid[run][bidders] = plan.bids[:bids]
        verdicts.p_value[run][bidders] = p_values[bidders]
        losses = slice(1, lost + 1) if lost == decided else np.cumsum(codes[:decided] == 0)
        verdicts.wealth[run] = self._total_with(plan.wealth[losses])
        self.accounts[self.payer] = plan.after_rejections(lost)
        if found is not None:
            last = run.stop - 1
            self.kept[last] = found.feature
            if verdicts.codes[last] == Code.SUSPECTED_LEAK:
                self.held.add(found.feature.name)
            else:
                self.accounts[self.payer] = plan.after_acceptance(lost)
                verdicts.wealth[last] = total_wealth(self.accounts)
                self.selected[found.feature.name] = found.feature
                self.basis = self.basis.extended(found.terms)
        return run.stop

    def _judge(self, index: int, bid: float) -> tuple[Code, float, Examination | None]:
        """Test one candidate alone. Its examination comes back if it is accepted or held."""
        name = self.candidates.names[index]
        if name in self.selected:
            return Code.ALREADY_SELECTED, 1.0, None
        found = examine(self.basis, self.candidates, index, self.settings)
        if isinstance(found, Code):
            return found, 1.0, None
        p_value = found.p_value(self.settings.test, stop_above=bid)
        # Written so that neither NaN, nor a p-value that underflows beside no wealth, can pass.
        if not (p_value <= bid and bid > 0):
            return Code.NOT_SIGNIFICANT, p_value, None
        terms = sum(len(feature.fills) for feature in (*self.selected.values(), found.feature))
        if terms > MAX_TERMS:
            return Code.MODEL_FULL, 1.0, None
        if self.allow_leak or not found.looks_like_leak(self.settings.leak_r2):
            return Code.SIGNIFICANT, p_value, found
        if len(self.held - {name}) >= self.settings.max_features:
            return Code.MODEL_FULL, 1.0, None
        return Code.SUSPECTED_LEAK, p_value, found

    def _already_selected(self, start: int, stop: int) -> list[int]:
        return _places_of(self.selected.keys(), self.candidates, start, stop)

    def _total_with(self, own: Floats) -> Floats:
        """Add up the accounts as `total_wealth` does, for each of the payer's wealths."""
        total = np.zeros(len(own))
        for name, account in self.accounts.items():
            total += own if name == self.payer else account.wealth
        return total


def total_wealth(accounts: Mapping[str, Account]) -> float:
    # From Python 3.12 `sum` compensates for rounding, so its result would depend on the version.
    return float(np.cumsum([account.wealth for account in accounts.values()])[-1])


def category_notes(candidates: Candidates) -> dict[int, str]:
    """Tell users of each column that became a category without being declared one."""
    return {
        index: f"It was read as a category, because it holds the text {quoted(word)}."
        for index, word in candidates.categories.items()
        if word is not None
    }


def _places_of(names: Collection[str], candidates: Candidates, start: int, stop: int) -> list[int]:
    # Generated names are not spelled out for this: `_judge` still keeps one from entering twice.
    if not isinstance(candidates.names, list) or set(names).isdisjoint(
        candidates.names[start:stop]
    ):
        return []
    return [at for at, name in enumerate(candidates.names[start:stop]) if name in names]
