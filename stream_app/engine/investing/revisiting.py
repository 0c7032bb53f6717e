"""What a model proposes by itself, if it has opted in: its near misses again, and products.

Invariants:

- Each is an ordinary test, paid for by the model's own account, so the bound on false discoveries
  covers it.
- A retest uses only rows that entered after the candidate's last test. Having come close on earlier
  rows therefore says nothing about the new p-value.
- No values are kept, only a bounded list of names. A near miss that later rows do not carry is
  forgotten, and costs nothing.

A published retest tells its readers that the candidate was a near miss, which a rejection does not.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count, filterfalse
from typing import TypeAlias

import numpy as np

from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.features import Feature
from stream_app.engine.data.products import is_discrete, products_of
from stream_app.engine.expression import MAX_LENGTH, parse_expression
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.verdicts import Code, Verdicts, Veto, copy_verdicts

NEAR_MISS_P_VALUE = 0.05
MOST_NEAR_MISSES = 64
MOST_RETESTS = 3
_LEAST_FRESH_ROWS = 200
# Past this many products, the remaining features wait for the next review.
_PRODUCTS_A_REVIEW = 200

_Test: TypeAlias = Callable[[str, str | None, bool, int], Verdicts | None]
"""`Proposals.test_own`, which pays from the model's own account."""


@dataclass(frozen=True)
class NearMiss:
    name: str
    expression: str | None
    categorical: bool
    carried: bool
    """Whether rows already carried it, so that fresh ones are likely to."""
    p_value: float
    fresh_from: int
    """The number of the first row that its last test did not see."""
    due_at: int
    """It is retested once the window has reached this row number."""
    retests: int = 0


@dataclass(frozen=True)
class RevisitState:
    near_misses: tuple[NearMiss, ...] = ()
    """The most promising first."""
    multiplied: tuple[str, ...] = ()
    """The selected features whose products have been tried."""


class Revisiting:
    def __init__(self, fitted: FittedWindow, state: RevisitState) -> None:
        self._fitted = fitted
        self.state = state

    def note(
        self,
        candidates: Candidates,
        indices: range,
        verdicts: Verdicts,
        expression: str | None,
        settings: SelectorSettings,
    ) -> None:
        """Remember the near misses among these verdicts. A new test supersedes an earlier one."""
        # An aggregate that no feature reads is not kept up, so fresh rows will not have it.
        if not settings.revisit or (expression and parse_expression(expression).aggregates):
            return
        window, span = self._fitted.window, slice(indices.start, indices.stop)
        rejected = verdicts.codes[span] == Code.NOT_SIGNIFICANT
        rejected &= ~np.isin(verdicts.vetoes[span], (Veto.MIN_GAIN, Veto.ABSORBED))
        latest = {candidates.names[i]: i for i in (indices.start + rejected.nonzero()[0]).tolist()}
        fields = set(window.names)
        superseded = latest.keys() | self._fitted.features.keys()
        misses = [miss for miss in self.state.near_misses if miss.name not in superseded]
        for name, index in latest.items():
            if (p_value := float(verdicts.p_value[index])) <= NEAR_MISS_P_VALUE:
                wanted = min(max(2 * int(verdicts.rows[index]), _LEAST_FRESH_ROWS), window.capacity)
                misses.append(
                    NearMiss(
                        name=name,
                        expression=expression,
                        categorical=index in candidates.categories,
                        carried=expression is not None or name in fields,
                        p_value=p_value,
                        fresh_from=window.end,
                        due_at=window.end + wanted,
                    )
                )
        misses.sort(key=lambda miss: (not miss.carried, miss.p_value, miss.name))
        self._keep(misses[:MOST_NEAR_MISSES])

    def review(
        self, settings: SelectorSettings, held: Collection[str], test: _Test
    ) -> Verdicts | None:
        """Make the tests that are due, if there are any."""
        done: list[Verdicts] = []
        if settings.revisit:
            done += self._retest(held, test)
        elif self.state.near_misses:
            self._keep([])
        if settings.interactions:
            done += self._multiply(held, test, settings.switches.products_by_formula)
        if not done:
            return None
        verdicts = Verdicts([one.names[0] for one in done])
        for index, one in enumerate(done):
            copy_verdicts(one, verdicts, np.array([index]))
        return verdicts

    def _retest(self, held: Collection[str], test: _Test) -> Iterator[Verdicts]:
        window = self._fitted.window
        for miss in [miss for miss in self.state.near_misses if miss.due_at <= window.end]:
            self._keep([other for other in self.state.near_misses if other is not miss])
            if miss.name in held:
                continue
            fresh = max(miss.fresh_from - window.first, 0)
            verdicts = test(miss.name, miss.expression, miss.categorical, fresh)
            if verdicts is not None:
                self._count_retest(miss)
                verdicts.add_notes({0: "The model retested it by itself, on fresh rows only."})
                yield verdicts

    def _count_retest(self, miss: NearMiss) -> None:
        """A retest that came close has been noted as a new near miss. That cannot go on forever."""
        counted = [
            replace(other, retests=miss.retests + 1) if other.name == miss.name else other
            for other in self.state.near_misses
        ]
        self._keep([other for other in counted if other.retests < MOST_RETESTS])

    def _multiply(self, held: Collection[str], test: _Test, by_formula: bool) -> Iterator[Verdicts]:
        features, tried = self._fitted.features, 0
        # A retired feature is forgotten, so that its products are tried again if it comes back.
        multiplied = tuple(name for name in self.state.multiplied if name in features)
        self.state = replace(self.state, multiplied=multiplied)
        if len(multiplied) == len(features):
            return
        taken = set() if by_formula else self._names_in_use(held)
        factors = [name for name, feature in features.items() if _is_factor(feature, by_formula)]
        for name in [name for name in features if name not in multiplied]:
            if tried >= _PRODUCTS_A_REVIEW:
                return
            self.state = replace(self.state, multiplied=(*self.state.multiplied, name))
            if name not in factors:
                continue
            earlier = ((features[other], False) for other in factors[: factors.index(name)])
            discrete = is_discrete(features[name], self._fitted.values(name))
            for product in products_of(features[name], discrete, earlier):
                if product.name in taken or len(product.expression) > MAX_LENGTH:
                    continue
                tried += 1
                label = self._free_name(product.name, held) if by_formula else product.name
                if (verdicts := test(label, product.expression, False, 0)) is not None:
                    verdicts.add_notes(
                        {0: "The model tried this product of its features by itself."}
                    )
                    yield verdicts

    def _names_in_use(self, held: Collection[str]) -> set[str]:
        return {*self._fitted.features, *held, *self._fitted.window.names}

    def _free_name(self, name: str, held: Collection[str]) -> str:
        labels = chain([name], (f"{name} ({number})" for number in count(2)))
        return next(filterfalse(self._names_in_use(held).__contains__, labels))

    def _keep(self, misses: list[NearMiss]) -> None:
        self.state = replace(self.state, near_misses=tuple(misses))


def _is_factor(feature: Feature, by_formula: bool) -> bool:
    """Tell whether a feature is a number, and is not itself a product."""
    if feature.expression is None:
        return feature.is_number
    multiplies = feature.factor_fills or parse_expression(feature.expression).factors
    return not (feature.levels or (multiplies if by_formula else " * " in feature.name))
