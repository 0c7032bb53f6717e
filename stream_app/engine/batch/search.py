"""What all whole-table methods share: the fit so far, and each candidate's latest verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_app.engine.batch.pool import Pool
from stream_app.engine.columns import Floats, Integers
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.features import Feature
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.inference.judgement import Judgement, judge
from stream_app.engine.inference.scoring import Scores
from stream_app.engine.investing.admission import admission, why_closed
from stream_app.engine.verdicts import Code, LazySequence, Verdicts

# A suspected leak that explains this much of the rest is no accident of where R² stood.
_DECISIVE_GAIN = 0.9


@dataclass(frozen=True)
class Suspect:
    """A held candidate."""

    index: int
    feature: Feature
    after: int
    """How many features had been selected when it was held."""


class WealthStep(NamedTuple):
    """The wealth at the start, once a pass is paid for, or after an acceptance."""

    wealth: float
    bid: float = 0.0
    accepted: str | None = None


class Search:
    """A candidate is open until it is accepted or held. Until then its verdict can change."""

    def __init__(
        self,
        target: Basis,
        pool: Pool,
        settings: SelectorSettings,
        progress: Callable[[str], None] | None,
    ) -> None:
        self.target = self.basis = target
        self.settings = settings
        self.pool = pool
        self.wealth, self.payout = settings.initial_wealth, settings.payout
        self.risked = 0.0
        """The sum of the levels at which a candidate may have failed."""
        self.steps = [WealthStep(self.wealth)]
        self.selected: dict[int, Feature] = {}
        """By index, in order of entry."""
        self.suspects: list[Suspect] = []
        self.verdicts = Verdicts(LazySequence(pool.room, pool.name))
        """With room for every product that could be proposed."""
        self.verdicts.rows[:] = target.rows
        self._closed = np.zeros(pool.room, dtype=bool)
        self._leak_found = False
        self._progress = progress

    @property
    def open(self) -> Integers:
        return np.flatnonzero(~self._closed[: len(self.pool)])

    def scan(self) -> tuple[Integers, Scores] | None:
        """Score the open candidates against the fit, or give None if none can be tested."""
        indices = self.open
        if fault := why_closed(self.basis, len(self.selected), self.settings):
            if not self.selected:
                self.pool.columns.refuse_infinite(0, len(self.pool.columns))
            self.record(indices, fault)
            return None
        self.report(f"Testing {len(indices):,} candidates")
        scores = self.score(indices)
        testable = scores.codes == 0
        self.record(indices[~testable], scores.codes[~testable])
        verdicts = self.verdicts
        verdicts.degrees[indices], verdicts.gain[indices] = scores.degrees, scores.savings
        verdicts.vetoes[indices], verdicts.gain_low[indices], verdicts.gain_high[indices] = (
            0,
            np.nan,
            np.nan,
        )
        if not testable.any():
            return None
        return indices[testable], scores.at(testable)

    def score(self, indices: Integers) -> Scores:
        return self.pool.score(self.basis, indices)

    def test(self, index: int, basis: Basis, level: float) -> Judgement | None:
        """Make the full test of a candidate that has paid, and give the judgement if it passes."""
        found = self.pool.examine(basis, index)
        if isinstance(found, Code):
            self.record(index, found)
            return None
        judgement = judge(found, self.settings, level)
        self.verdicts.p_value[index] = judgement.p_value
        if judgement.entrant is None:
            judgement.describe(self.verdicts, index, Code.NOT_SIGNIFICANT, self.settings)
        return judgement if judgement.entrant else None

    def record(
        self,
        indices: Integers | int,
        codes: Code | np.typing.NDArray[np.uint8],
        bid: Floats | float = 0.0,
        p_values: Floats | float = 1.0,
    ) -> None:
        verdicts = self.verdicts
        verdicts.codes[indices] = codes
        verdicts.vetoes[indices] *= np.equal(codes, Code.NOT_SIGNIFICANT)
        verdicts.bid[indices] = bid
        verdicts.p_value[indices] = p_values
        verdicts.wealth[indices] = self.wealth
        verdicts.freedom[indices] = self.basis.freedom

    def settle(self, index: int, judgement: Judgement, bid: float) -> bool:
        """Close a candidate that passed its test, and tell whether it was accepted."""
        found = judgement.entrant
        assert found is not None
        decisive = found.explained >= _DECISIVE_GAIN
        # Beside what is left of a leak, R² is high, and an ordinary feature may tip it over.
        excused = self._leak_found and not decisive
        code = admission(found, self.selected.values(), self.settings, excused)
        if code is Code.MODEL_FULL:
            self._closed[index] = True
            self.record(index, code)
            return False
        self.record(index, code, bid, judgement.p_value)
        judgement.describe(self.verdicts, index, code, self.settings)
        if code is Code.SUSPECTED_LEAK:
            self._leak_found |= decisive
            self.hold(index, found.feature)
            return False
        self.admit(index, found.feature)
        self.basis = found.after
        return True

    def admit(self, index: int, feature: Feature) -> None:
        self._closed[index] = True
        self.selected[index] = feature
        if self.settings.interactions and self.pool.product(index) is None:
            self.pool.add_products(index, feature)

    def hold(self, index: int, feature: Feature) -> None:
        self._closed[index] = True
        self.suspects.append(Suspect(index, feature, len(self.selected)))

    def terms(self, index: int, feature: Feature) -> Floats:
        return feature.terms(self.pool.column(index), inputs=self.target.input)

    def report(self, doing: str) -> None:
        if self._progress is not None:
            self._progress(f"{doing}; {len(self.selected):,} selected so far")


def strengths(scores: Scores, freedom: int) -> Floats:
    """Give about −2 ln p, by Chernoff's bound. It ranks candidates whose p-values underflow."""
    ratios = np.maximum(scores.gains * freedom / scores.degrees, 1)
    ranked: Floats = scores.degrees * (ratios - 1 - np.log(ratios))
    return ranked
