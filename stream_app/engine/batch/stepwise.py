"""Forward stepwise under the risk inflation criterion (Foster and George, 1994): the baseline.

With p candidates and σ² from the current fit, the best candidate enters while it lowers the
residual sum of squares by more than 2σ² ln p for each of its coefficients. There is no guard and
no wealth. Each step costs O(npk).
"""

import math

import numpy as np
from scipy import special

from stream_app.engine.batch.search import Search
from stream_app.engine.inference.judgement import Entrant, Judgement, objection
from stream_app.engine.verdicts import Code, Verdicts


def stepwise(search: Search) -> None:
    while (scanned := search.scan()) is not None:
        indices, scores = scanned
        penalty = 2 * math.log(max(len(search.pool), 2))
        # The criterion as the level of a test, which stands where the other methods have a bid.
        degrees = np.arange(1, scores.degrees.max() + 1)
        levels = special.chdtrc(degrees, penalty * degrees)[scores.degrees - 1]
        search.record(indices, Code.NOT_SIGNIFICANT, levels, scores.p_values)
        margins = scores.gains * search.basis.freedom - penalty * scores.degrees
        passing = np.flatnonzero(margins > 0)
        for at in passing[np.argsort(-margins[passing], kind="stable")].tolist():
            index = int(indices[at])
            found = search.pool.examine(search.basis, index)
            if isinstance(found, Code):
                search.record(index, found)
                continue
            entrant = Entrant(found, found.looks[0])
            judgement = Judgement(
                float(scores.p_values[at]), entrant, objection(entrant, search.settings)
            )
            if judgement.veto:
                judgement.describe(search.verdicts, index, Code.NOT_SIGNIFICANT, search.settings)
            elif search.settle(index, judgement, float(levels[at])):
                break
        else:
            return


class StepwiseVerdicts(Verdicts):
    """Verdicts whose reasons speak of the criterion, since stepwise makes no bids."""

    def _reason(self, index: int) -> str:
        code = Code(self.codes[index])
        if code not in (Code.SIGNIFICANT, Code.NOT_SIGNIFICANT) or self.vetoes[index]:
            return super()._reason(index)
        amount = "more" if code is Code.SIGNIFICANT else "less"
        reason = (
            f"On {self.rows[index]:,} rows it improves the fit by {amount} than the risk inflation "
            "criterion asks."
        )
        return self._with_details(reason, index)
