"""What a person may order about a selector's features and wealth, and how requests are answered."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from stream_app.engine.columns import missing, to_values
from stream_app.engine.data.checks import check_rows
from stream_app.engine.data.numbering import to_positions
from stream_app.engine.data.reading import read_rows
from stream_app.engine.data.rows import Rows, common_length
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.investing.accounts import Books
from stream_app.engine.investing.request import Request
from stream_app.engine.lifecycle import Stage, require
from stream_app.engine.past.aggregates import Past
from stream_app.engine.summary import SelectorSummary
from stream_app.engine.upkeep.keeper import Change
from stream_app.engine.verdicts import Verdicts


class SelectorOrders(SelectorSummary):
    past: Past
    """The fields that the model computes as rows arrive."""

    def read(self, rows: Rows) -> Rows:
        """Give rows as they will be stored. A category of algorithm 1 keeps its levels' text."""
        if not rows.may_hold_text:
            return rows
        features = self._fitted.features
        old = (name for name, each in features.items() if each.levels and not each.spelling)
        return read_rows(rows, self.settings, set(old))

    def adopt(
        self,
        name: str,
        *,
        expression: str | None = None,
        by: str | None = None,
        ref: str | None = None,
    ) -> Verdicts:
        """Select what passed a check. It is tested again if features or settings have changed.

        With `expression`, it is refused unless that is the formula that passed.
        """
        if expression is not None:
            self._proposals.names.require_formula(name, expression)
        return self._decide_again("adopt", name, by, ref)

    def release(self, name: str, *, by: str | None = None, ref: str | None = None) -> Verdicts:
        """Test a held candidate again, as no leak. It stays held if it cannot be tested now."""
        return self._decide_again("release", name, by, ref)

    def retire(self, name: str, *, by: str | None = None, ref: str | None = None) -> list[Change]:
        """Take a feature out, which withholds the next payout, or dismiss what is held or passed.

        An expression that cannot do without it goes too.
        """
        require("retire", name, self.stage(name))
        proposals = self._proposals
        with self._verdicts.asked(Request(by=by, ref=ref)):
            if name not in self._fitted.features:
                proposals.names.dismiss(name)
                self._record(change := Change(name, "dismissed", 0))
                self.drop_unread_tables()
                return [change]
            changes = self.upkeep.retire([name], "by_order")
        proposals.books = replace(proposals.books, withheld=self.withheld + len(changes))
        self.drop_unread_tables()
        return changes

    def transfer(
        self, giver: str, taker: str, amount: float | None = None, *, share: float | None = None
    ) -> None:
        """Move an `amount` of wealth, or a `share` of the giver's. A new source gets an account."""
        proposals = self._proposals
        proposals.books = proposals.books.transfer(giver, taker, self.settings, amount, share)

    def reset(self) -> None:
        """Restore the initial wealth. The bound on false discoveries then covers later tests."""
        self._proposals.books = Books.open(self.settings)
        self._proposals.names.void_proofs()

    def top_up(
        self,
        name: str,
        positions: Any,
        values: Any,
        *,
        source: str | None = None,
        correct: bool = False,
    ) -> None:
        """Fill the gaps of a selected or held feature, at no cost. A missing value erases none.

        Unless it is told to `correct`, it refuses another source, and values that differ.
        """
        require("top_up", name, self.stage(name))
        names = self._proposals.names
        feature = self._fitted.features.get(name) or names.aside[name]
        if feature.expression is not None:
            problem = f"{quoted(name)} is computed from an expression, so it takes no values"
            code = "name_in_use" if self.settings.switches.owns_names else "computed"
            raise InputError(problem, code)
        covered, column = to_positions(positions, self.rows), to_values(values, name)
        if column.shape[1:] != (feature.width,) * bool(feature.width):
            expected = f"{feature.width} values" if feature.width else "one value"
            raise InputError(f"{quoted(name)} has {expected} for each row", "wrong_type")
        common_length([("positions", len(covered)), (quoted(name), len(column))])
        column = self.read(Rows(np.full(len(column), np.nan), {name: column})).features[name]
        covered, column = covered[given := ~missing(column)], column[given]
        check_rows(Rows(np.full(len(column), np.nan), {name: column}), self.settings)
        if correct:
            self._fitted.set_values(name, covered, column)
        else:
            names.top_up(feature, covered, column, source)
        self.upkeep.count_written(len(covered))
        self.drop_unread_tables()

    def drop_unread_tables(self) -> None:
        """Let go of the tables that nothing reads any more, and of the values that they gave."""
        self._proposals.names.drop_unread_tables()

    def _decide_again(self, order: str, name: str, by: str | None, ref: str | None) -> Verdicts:
        held = self.waiting(name)
        require(order, name, self.stage(name), Stage.FREE if held is None else held.stage)
        assert held is not None
        asked = Request(held.source, True, held.expression, by=by, ref=ref, again=held)
        asked = replace(asked, check=held.check and not held.passed, replace=held.replace)
        return self._answer(self._proposals.decide_again, asked, [held.field or name])

    def _answer(
        self, decide: Callable[[Request], Verdicts], request: Request, fields: Iterable[str] = ()
    ) -> Verdicts:
        """`fields` names those whose stored values are tested, where there is no expression."""
        keys = self._fitted.keys_behind(fields, request.expression)
        with self._verdicts.asked(request), self.past.trying(request.expression, keys) as note:
            verdicts = decide(request)
        self.drop_unread_tables()
        verdicts.add_notes({0: note} if note else {})
        if caveat := self._proposals.names.caveat(request):
            verdicts.add_notes({0: caveat})
        self._verdicts.add_verdicts(verdicts, request, self.window.end)
        return verdicts

    def _record(self, change: Change) -> None:
        self._verdicts.add_change(change, self.window.end)
