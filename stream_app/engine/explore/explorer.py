"""The search: revisiting's passes over the plain columns, and then over inventions too.

Invariants:

- Every invention pays for every pass that it is open in, as `passes` charges, before the sieve's
  look at it is used. One that is constant or a copy of another is dropped before that, unseen.
- Acceptance rests on the full test alone: on all the rows, with the values that a live model would
  compute, and with an aggregate's key among the groups.
- The sieve, the least gain, the memory of failures and the time limit only turn candidates away.

So the bound on mFDR is that of `passes`.
"""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import repeat
from numbers import Real
from typing import NamedTuple

import numpy as np

from stream_app.engine.batch.passes import revisit
from stream_app.engine.batch.pool import Pool
from stream_app.engine.batch.search import Search
from stream_app.engine.batch.table import to_window
from stream_app.engine.columns import Column, Floats, Integers
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.classes import Classes
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.explore.ideas import Inventor
from stream_app.engine.explore.ingredients import Ingredients
from stream_app.engine.explore.sheet import Sheet
from stream_app.engine.explore.sieve import InventionSieve, sample_of
from stream_app.engine.explore.sweeps import Sweeps
from stream_app.engine.explore.writing import name_for
from stream_app.engine.expression import parse_expression
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.fitting.problem import Problem
from stream_app.engine.inference.examination import Examination, examine
from stream_app.engine.inference.judgement import Judgement
from stream_app.engine.inference.scoring import Scores
from stream_app.engine.operations import ROW_TIME
from stream_app.engine.verdicts import Code, Veto

MOST_INVENTIONS = 6_000
LEAST_GAIN = 0.003
"""The share of the loss that an invention must save, unless `min_gain` is set."""

# What failed the full test is tried again once the sieve thinks this much more of it.
_MORE_PROMISING = 1.5
# The sieve's estimate may be this far below the full test's.
_SIEVE_SLACK = 0.7
# A p-value so many times the level speaks for similar candidates too.
_CLEAR_FAILURE = 3
_KEPT_COLUMNS, _KEPT_VIEWS = 8, 4
# For each candidate: its latest score, what would veto it, and its last failure in the full test.
_NOTES = np.dtype(
    [(name, float) for name in ("textbook", "gain", "failed", "failed_gain")]
    + [(name, np.uint8) for name in ("veto", "failed_veto")]
)


class Invention(NamedTuple):
    name: str
    expression: str
    depth: int


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Deadline:
    clock: Callable[[], float] = float
    end: float = math.inf

    @property
    def has_passed(self) -> bool:
        return self.clock() >= self.end

    def halved(self) -> "Deadline":
        return replace(self, end=(self.clock() + self.end) / 2)


def deadline_after(seconds: object, clock: Callable[[], float]) -> Deadline:
    if seconds is None:
        return Deadline()
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, Real)
        or not 0 < float(seconds) < math.inf
    ):
        raise InputError(f"the time limit must be seconds, above 0, not {quoted(seconds)}")
    return Deadline(clock, clock() + float(seconds))


class InventionPool(Pool):
    """The columns, and then the inventions. `kept` are the sheet's rows that the fit has."""

    def __init__(self, columns: Candidates, sheet: Sheet, kept: Integers) -> None:
        super().__init__(columns, sheet.settings)
        self.sheet, self.kept = sheet, kept
        self.inventions: list[Invention] = []
        self._values = lru_cache(_KEPT_COLUMNS)(self._evaluated)
        self._view = lru_cache(_KEPT_VIEWS)(self._with_entities)

    def __len__(self) -> int:
        return len(self.columns) + len(self.inventions)

    @property
    def room(self) -> int:
        return len(self.columns) + MOST_INVENTIONS

    def invention(self, index: int) -> Invention | None:
        return self.inventions[index - len(self.columns)] if index >= len(self.columns) else None

    def product(self, index: int) -> None:
        return None

    def name(self, index: int) -> str:
        found = self.invention(index)
        return super().name(index) if found is None else found.name

    def column(self, index: int) -> Column:
        found = self.invention(index)
        return super().column(index) if found is None else self._values(found.expression)

    def examine(self, basis: Basis, index: int) -> Examination | Code:
        if (found := self.invention(index)) is None:
            return super().examine(basis, index)
        groups = self.sheet.groups(parse_expression(found.expression).aggregates)
        view = self._view(basis, *(each[self.kept].tobytes() for each in groups))
        one = Candidates([found.name], [self.column(index)], {}, {})
        return examine(view, one, 0, self._settings)

    def _evaluated(self, text: str) -> Floats:
        return self.sheet.evaluate(parse_expression(text))[self.kept]

    def _with_entities(self, basis: Basis, *groups: bytes) -> Basis:
        """Give the same fit, with more entities for the guard. It keeps its work with each."""
        if not groups:
            return basis
        if (problem := basis.problem) is None:
            window = to_window(replace(self.sheet.rows, features={}).take(self.kept))
            rows = np.arange(basis.rows)
            problem = Problem.of(window, self._settings, Classes(), rows, basis.time_order)
        return replace(basis, problem=problem.with_entities(map(np.frombuffer, groups)))


class Explorer(Search):
    pool: InventionPool

    def __init__(
        self,
        first: Basis,
        pool: InventionPool,
        progress: Callable[[str], None] | None,
        deadline: Deadline,
    ) -> None:
        super().__init__(first, pool, pool.sheet.settings, progress)
        self.ran_out_of_time = False
        self._deadline = deadline
        self._inventor: Inventor | None = None
        self._ideas: deque[Iterator[tuple[str, int]]] = deque()
        self.taken = {*pool.columns.names, *pool.sheet.rows.features}
        """The names that no invention may have."""
        self._notes = np.zeros(pool.room, _NOTES)

    def run(
        self,
        usable: Collection[str],
        categorical: Collection[str],
        dates: Collection[str],
        in_use: Mapping[str, str | None],
    ) -> None:
        """Build on the `usable` fields. `in_use` gives any expression of what the first fit has."""
        try:
            if len(self.pool):
                revisit(self, is_final=False)
            self._begin_inventing(usable, categorical, dates, in_use)
            revisit(self)
        except _OutOfTime:
            self.ran_out_of_time = True
        self._explain_the_turned_away()

    def scan(self) -> tuple[Integers, Scores] | None:
        if self._inventor is not None and not self._is_full:
            self._check_time()
            self._invent()
        return super().scan()

    def score(self, indices: Integers) -> Scores:
        """Give p-values that are raised for the candidates that are not worth a full test."""
        if self._inventor is None:
            return super().score(indices)
        count = len(self.pool.columns)
        columns, inventions = np.split(indices, [int(np.searchsorted(indices, count))])
        parts = [self._sieve.score(self.basis, inventions - count)]
        parts[:0] = [super().score(columns)] if len(columns) else []
        scores = Scores._make(map(np.concatenate, zip(*parts, strict=True)))
        notes = self._notes[indices]
        has_failed = scores.gains < _MORE_PROMISING * notes["failed_gain"]
        is_slight = scores.savings < _SIEVE_SLACK * self.settings.min_gain
        p_values = np.where(is_slight, 1, np.maximum(scores.p_values, notes["failed"] * has_failed))
        vetoes = np.where(is_slight, Veto.MIN_GAIN, notes["failed_veto"] * has_failed)
        if self.settings.test != "paper":
            # No candidate's level is above its even share of all the wealth.
            hopeful = p_values <= self.risked + self.wealth / max(len(self.open), 1)
            at = np.flatnonzero(hopeful & (indices >= count))
            doubts = self._sieve.doubts(self.basis, indices[at] - count)
            vetoes[at] = np.where(doubts.p_values > p_values[at], doubts.vetoes, vetoes[at])
            p_values[at] = np.maximum(p_values[at], doubts.p_values)
        notes["textbook"], notes["gain"], notes["veto"] = scores.p_values, scores.gains, vetoes
        self._notes[indices] = notes
        return scores._replace(p_values=p_values)

    def test(self, index: int, basis: Basis, level: float) -> Judgement | None:
        """Remember a failure, for the candidate and for those that are nearly the same."""
        if self._is_full:
            return None
        self._check_time()
        verdicts, notes, count = self.verdicts, self._notes, len(self.pool.columns)
        if self._inventor is None or basis is not self.basis:
            return super().test(index, basis, level)
        if (
            notes["gain"][index] < _MORE_PROMISING * notes["failed_gain"][index]
            and notes["failed"][index] > level
        ):
            return None
        if (found := super().test(index, basis, level)) is not None:
            return found
        self._closed[index] = verdicts.codes[index] != Code.NOT_SIGNIFICANT
        failed, p_value = np.array([index]), float(verdicts.p_value[index])
        if index >= count and p_value > _CLEAR_FAILURE * level:
            rivals = self.open[self.open >= count]
            rivals = rivals[verdicts.p_value[rivals] <= level]
            alike = self._sieve.alike(basis, index - count, rivals - count)
            failed = np.append(failed, alike + count)
        notes["failed"][failed] = p_value if p_value > level else 1
        notes["failed_gain"][failed] = notes["gain"][index]
        notes["failed_veto"][failed] = notes["veto"][failed] = verdicts.vetoes[index]
        return None

    def settle(self, index: int, judgement: Judgement, bid: float) -> bool:
        if is_accepted := super().settle(index, judgement, bid):
            if self.basis.problem is not self.target.problem:  # An aggregate's key is for its test.
                self.basis = replace(self.basis, problem=self.target.problem)
            if self._inventor is not None:
                self._build_on(self._inventor, index)
        return is_accepted

    def _begin_inventing(
        self,
        usable: Collection[str],
        categorical: Collection[str],
        dates: Collection[str],
        in_use: Mapping[str, str | None],
    ) -> None:
        self.report("Looking for keys and spans")
        pool, held = self.pool, {each.feature.name for each in self.suspects}
        stock = Ingredients(pool.sheet, [n for n in usable if n not in held], categorical, dates)
        sample = sample_of(self.basis)
        self._sweeps = Sweeps(pool.sheet, pool.kept[sample], stock.values)
        self._sieve = InventionSieve(sample, MOST_INVENTIONS)
        self.settings = replace(self.settings, min_gain=self.settings.min_gain or LEAST_GAIN)
        # A category or a vector is costly to score in each pass, and has had its turn.
        self._closed[list(pool.columns.wide)] = True
        inventor = self._inventor = Inventor(stock, self.settings)
        accepted = [*in_use, *(feature.name for feature in self.selected.values())]
        crossed = [inventor.note_field(name) for name in accepted]
        self._ideas += (zip(ideas, repeat(1)) for ideas in (inventor.first_batch(), *crossed))
        for text in filter(None, in_use.values()):
            expression = parse_expression(text)
            aggregated = (each.name for each in expression.aggregates)
            readable = {*usable, *self.settings.groups, *aggregated, ROW_TIME}
            if readable.issuperset((*expression.fields, *expression.columns)):
                ideas = inventor.note_invention(text, pool.sheet.evaluate(expression))
                self._ideas.append(zip(list(ideas), repeat(2)))

    def _build_on(self, inventor: Inventor, index: int) -> None:
        if (found := self.pool.invention(index)) is None:
            self._ideas.append(zip(inventor.note_field(self.pool.name(index)), repeat(1)))
        elif found.depth == 1:
            ideas = inventor.note_invention(found.expression, self.pool.column(index))
            self._ideas.appendleft(zip(list(ideas), repeat(2)))

    def _invent(self) -> None:
        """Compute the ideas that wait, in half of the time that is left."""
        inventions, deadline = self.pool.inventions, self._deadline.halved()
        while self._ideas and len(inventions) < MOST_INVENTIONS and not deadline.has_passed:
            if (idea := next(self._ideas[0], None)) is None:
                self._ideas.popleft()
                continue
            text, depth = idea
            with suppress(InputError), np.errstate(all="ignore"):  # It may be too long.
                if self._sieve.add(self._sweeps.evaluate(parse_expression(text))):
                    inventions.append(Invention(name_for(text, self.taken), text, depth))
                    self.taken.add(inventions[-1].name)
                    self.report(f"Invented {len(inventions):,} candidates")
        self.ran_out_of_time = bool(self._ideas) and len(inventions) < MOST_INVENTIONS

    @property
    def _is_full(self) -> bool:
        return len(self.selected) >= self.settings.max_features

    def _check_time(self) -> None:
        if self._deadline.has_passed:
            raise _OutOfTime

    def _explain_the_turned_away(self) -> None:
        """Say why a candidate with a small p-value was not given the full test again."""
        verdicts, indices = self.verdicts, self.open
        is_rejected = verdicts.codes[indices] == Code.NOT_SIGNIFICANT
        indices = indices[is_rejected & (self._notes["textbook"][indices] <= verdicts.bid[indices])]
        indices = indices[verdicts.vetoes[indices] == Veto.NONE]
        verdicts.vetoes[indices] = self._notes["veto"][indices]
