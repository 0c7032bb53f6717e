"""A model's proposals: which rows each is tested on, who pays, and what its verdicts change.

Every test of a live model is made here, and nothing else bids or adds a feature.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise

import numpy as np

from stream_app.engine.columns import Column, Integers, missing
from stream_app.engine.config import PROBLEM_SETTINGS, REVISIT_ACCOUNT, SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.checks import check_window
from stream_app.engine.data.features import Feature, runs_of
from stream_app.engine.data.order import sorted_window
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.expression import parse_expression
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.investing.accounts import Books
from stream_app.engine.investing.names import Names
from stream_app.engine.investing.request import Held, Proof, Request
from stream_app.engine.investing.revisiting import Revisiting
from stream_app.engine.investing.trial import Trial
from stream_app.engine.verdicts import Code, Verdicts

_SETTLED = (Code.NOT_SIGNIFICANT, Code.REDUNDANT, Code.ECHO)
_REPLACES = "It takes the place of the earlier definition, and earns no payout."
_WITHHELD = "It earns no payout, since a feature was retired by an order."


@dataclass
class Proposals:
    fitted: FittedWindow
    names: Names
    books: Books
    revisiting: Revisiting
    count: int
    """How many candidates there have been."""
    make_way: Callable[[str], object]
    """Retires the feature whose name a replacement takes."""
    most_terms: Callable[[], int] | None = None
    """Gives the most coefficients that the fit may have, where memory allows fewer than usual."""

    @property
    def settings(self) -> SelectorSettings:
        return self.fitted.settings

    def reconfigure(self, settings: SelectorSettings) -> None:
        earlier = self.settings
        books, settings = self.books.under(earlier, settings)
        if any(getattr(settings, n) != getattr(earlier, n) for n in PROBLEM_SETTINGS):
            check_window(self.fitted.window, settings)
        if any(each.width or each.knots or each.partner for each in self.fitted.features.values()):
            settings.require_own_model("A selected curve, interaction or vector")
        self.books = books
        self.fitted.configure(settings)
        if replace(settings, sources=earlier.sources) != earlier:
            self.names.void_proofs()
        if not settings.switches.keeps_observed:
            self.names.backfilled.clear()

    def decide_fields(
        self, names: Sequence[str], read: Callable[[FittedWindow], Candidates], request: Request
    ) -> Verdicts:
        """Decide columns that span the window, each on the rows since its first value."""
        verdicts, rows = Verdicts(names), len(self.fitted.window)
        plain = read(self.fitted)
        for indices, fitted in self._runs(names, request):
            candidates = plain if fitted is self.fitted else read(fitted)
            for oldest, group in groupby(indices, partial(_first_value, candidates, rows)):
                alike = list(group)
                part = candidates.on_rows(slice(oldest, None)) if oldest else candidates
                covered = np.arange(oldest, rows) if oldest else None
                span = range(alike[0], alike[-1] + 1)
                self._decide(part, span, covered, request, verdicts, fitted)
        return verdicts

    def decide(
        self, candidates: Candidates, covered: Integers | None, request: Request
    ) -> Verdicts:
        """Decide columns that hold the rows at these positions, or else all of the rows."""
        verdicts = Verdicts(candidates.names)
        if request.replace:
            candidates.refuse_infinite(0, len(candidates))
        for indices, fitted in self._runs(candidates.names, request):
            self._decide(candidates, indices, covered, request, verdicts, fitted)
        return verdicts

    def decide_again(self, request: Request) -> Verdicts:
        """Release what is held, or adopt what has passed."""
        held = request.again
        assert held is not None
        verdicts, fitted = Verdicts([held.name]), self._without(held.name)
        column = _column(fitted, held.field or held.name, held.expression, held.width)
        covered = held.covered(column, fitted.window.first)
        one = self._one(held.name, column[covered], held.categorical)
        self._decide(one, range(1), covered, request, verdicts, fitted)
        return verdicts

    def test_own(
        self, name: str, expression: str | None, categorical: bool, oldest: int
    ) -> Verdicts | None:
        """Test on the rows from the first at or after position `oldest` that has a value."""
        column = _column(self.fitted, name, expression)
        present = ~missing(column[oldest:])
        if not present.any():
            return None
        covered = np.arange(oldest + int(present.argmax()), len(column))
        one = self._one(name, column[covered], categorical)
        with self.fitted.grouped(self.fitted.keys_behind([name], expression)):
            return self.decide(one, covered, Request(expression=expression, own=True))

    def check_replacing(self, names: Sequence[str]) -> None:
        """Whatever is refused is refused before any is tested."""
        self.settings.require_own_model("Replacing")
        for name in filter(self.fitted.features.__contains__, names):
            self._without(name)

    def _one(self, name: str, column: Column, categorical: bool) -> Candidates:
        reads_text = self.settings.switches.reads_text
        return Candidates.of_columns([name], [column], [name] * categorical, reads_text)

    def _runs(self, names: Sequence[str], request: Request) -> Iterator[tuple[range, FittedWindow]]:
        """Give runs of candidates with their fit. A replacement's lacks the earlier feature."""
        if not request.replace:
            yield range(len(names)), self.fitted
            return
        self.check_replacing(names)
        rivals = [at for at, name in enumerate(names) if name in self.fitted.features]
        for start, stop in pairwise(sorted({0, *rivals, *(at + 1 for at in rivals), len(names)})):
            yield range(start, stop), self._without(names[start])

    def _without(self, name: str) -> FittedWindow:
        if name not in self.fitted.features:
            return self.fitted
        fitted = self.fitted.copy()
        if len(gone := fitted.remove([name])) > 1:
            raise InputError(
                f"{quoted(gone[1])} reads {quoted(name)}, and cannot be written out without it. "
                "Retire that one first.",
                "name_in_use",
            )
        return fitted

    def _decide(
        self,
        candidates: Candidates,
        indices: range,
        covered: Integers | None,
        request: Request,
        verdicts: Verdicts,
        fitted: FittedWindow,
    ) -> None:
        """Run a trial on the covered rows, and then apply its outcome."""
        names, expression = candidates.names, request.expression
        replaces = fitted is not self.fitted
        positions = np.arange(len(fitted.window)) if covered is None else covered
        fills = () if candidates.categories else _factor_fills(fitted, expression)
        if expression and fills:
            product = fitted.evaluate(parse_expression(expression), fills)
            candidates = self._one(names[0], product[positions], False)
        tested = candidates
        if not self.settings.is_plain:
            fitted.check()
            if not (counts := fitted.counts(positions)).all():
                covered, tested = positions[counts], candidates.on_rows(np.flatnonzero(counts))
        basis, books = fitted.basis(covered), self.books
        claims = replace(self.names, fitted=fitted) if replaces else self.names

        def fault(at: int) -> Code | None:
            def differs() -> bool:
                return claims.would_change(names[at], positions, candidates.column(at))

            found = claims.fault(names[at], request, differs)
            if found is Code.NAME_IN_USE:
                verdicts.notes[at] = claims.explain(names[at], request)
            return found

        trial = Trial(
            self.settings,
            basis,
            tested,
            verdicts,
            dict(books.accounts),
            REVISIT_ACCOUNT if request.own else books.payer(request.source),
            dict(fitted.features),
            set(self.names.held),
            request.allow_leak,
            claims.taken(request),
            fault,
            self.most_terms,
            request.check,
            books.withheld + replaces,
        )
        proof = None if request.again is None else request.again.proof
        proven = proof is not None and proof.selected == len(self.fitted.features)
        if proof and proven:
            trial.adopt(proof)
        else:
            trial.run(indices.start, indices.stop)

        unpaid = trial.unpaid
        verdicts.add_notes({i: n for i, n in candidates.notes.items() if i in indices})
        verdicts.add_notes(sorted_window(verdicts, indices, fitted.window.y))
        verdicts.add_notes(dict.fromkeys(unpaid, _REPLACES if replaces else _WITHHELD))
        withheld = books.withheld - len(unpaid) * (not replaces)
        self.books = replace(books, accounts=trial.accounts, withheld=withheld)
        self.count += len(indices)
        # An observed field's values may differ from the tested ones in their last digits.
        exact = not request.backfill or trial.taken.isdisjoint(f.name for f in trial.kept.values())
        for index, feature in trial.kept.items():
            feature = replace(feature, expression=expression, factor_fills=fills)
            values = candidates.column(index) if request.backfill else None
            self._keep(feature, positions, values, request, verdicts, index)
        if self.names.aside:
            self._end_waits(verdicts, indices, request)
        if exact and not (proven or replaces):
            fitted.keep_basis(basis, trial.basis)
        if not (request.check or replaces or request.join):
            self.revisiting.note(candidates, indices, verdicts, expression, self.settings)

    def _keep(
        self,
        feature: Feature,
        positions: Integers,
        values: Column | None,
        request: Request,
        verdicts: Verdicts,
        index: int,
    ) -> None:
        """Admit a candidate that passed its test, or else set it aside."""
        window, name, code = self.fitted.window, feature.name, verdicts.codes[index]
        gaps = np.ones(len(window), dtype=bool)
        gaps[positions] = False
        uncovered, admitted = runs_of(gaps, window.first), code in (Code.SIGNIFICANT, Code.ADOPTED)
        field = None if request.again is None else request.again.field
        if admitted and name in self.fitted.features:
            self.make_way(name)
        if values is not None:
            field = self.names.store(name, positions, values, request, admitted=admitted)
        if admitted:
            uncovered = uncovered if feature.marks_missing else ()
            self.names.admit(replace(feature, uncovered=uncovered), request)
            return
        proof = None
        if code == Code.PASSED:
            verdict = verdicts[index]
            found = verdict.rows, verdict.p_value, verdict.gain, verdict.gain_interval
            proof = Proof(feature, len(self.fitted.features), *found)
        described = bool(feature.levels), uncovered, feature.expression, feature.width
        held = Held(name, request.source, *described, request.check, request.replace)
        self.names.set_aside(replace(held, passed=proof is not None, proof=proof, field=field))

    def _end_waits(self, verdicts: Verdicts, indices: range, request: Request) -> None:
        """A name stays aside until a later test settles it."""
        aside = self.names.aside
        latest = {verdicts.names[i]: i for i in indices if verdicts.names[i] in aside}
        for name, index in latest.items():
            is_rival = request.replace and request.source != aside[name].source
            if verdicts.codes[index] in _SETTLED and not is_rival:
                self.names.dismiss(name)


def _first_value(candidates: Candidates, rows: int, index: int) -> int:
    return int(missing(candidates.column(index)).argmin()) if rows else 0


def _column(
    fitted: FittedWindow, name: str, expression: str | None, width: int | None = None
) -> Column:
    if expression is None:
        window, vectors = fitted.window, fitted.settings.switches.own_model
        return window.values(name, vectors * window.width(name) if width is None else width)
    return fitted.evaluate(parse_expression(expression))


def _factor_fills(fitted: FittedWindow, expression: str | None) -> tuple[tuple[str, float], ...]:
    """Give the fills of the factors, if it is a product of selected numbers."""
    names = sorted(parse_expression(expression).factors if expression else ())
    selected = fitted.features
    numbers = all(name in selected and selected[name].is_number for name in names)
    fills = numbers and fitted.settings.switches.fills_factors
    return tuple((name, selected[name].fills[0]) for name in names) if fills else ()
