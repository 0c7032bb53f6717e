"""The bound on one model's memory, which is its setting `max_cells`.

Two things must stay within it: the cells that the window and the holdout store, and three times the
cells of the fit, which needs several copies of itself while it works.

- Rows always enter. Where they would pass the bound, the window keeps fewer rows from then on.
- A candidate that would pass it is skipped.

Every answer here follows from the rows and the settings alone. Quick estimates, which do depend on
the layout in memory, only ever spare an exact count that would have come to the same answer.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stream_app.engine.columns import Column, missing
from stream_app.engine.config import MAX_CLASSES, MAX_TERMS, SelectorSettings
from stream_app.engine.data.classes import classes_of
from stream_app.engine.data.features import KNOTS, to_feature
from stream_app.engine.data.reading import guess
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError
from stream_app.engine.fitting.deployed import most_controls
from stream_app.engine.selector import Selector
from stream_app.runtime.model.growth import MOST_GROWTH, most_brought, most_grown, widest_row
from stream_app.runtime.model.holdout import Holdout
from stream_app.runtime.model.runs import Coming
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.state import ModelState

_FIT_COPIES = 3
# A window stops growing while it still has room for this many coefficients.
_LEAST_TERMS = 8
# A cut goes below the bound, so that the next is not due at once.
_KEPT_SHARE = 0.9
_FEWEST_ROWS_BETWEEN_LOOKS = 1024
# Where estimates let fewer rows pass together, the cells are counted.
_FEWEST_ROWS_UNCOUNTED = 64
_WAY_ON = "Raise it with: stream-app configure MODEL max_cells=NUMBER"


@dataclass
class CellBudget:
    _state: ModelState
    _holdout: Holdout

    def free_cells(self, selector: Selector, wanted: int) -> int:
        """Give how many more cells may be stored, up to `wanted`."""
        if not selector.settings.switches.bounds_cells:
            return wanted
        windows = selector.window, self._holdout.window
        limit = self._state.service.max_cells - selector.past.cells
        if windows[0].most_cells + windows[1].most_cells + wanted <= limit:
            return wanted
        return min(wanted, limit - sum(each.count_cells() for each in windows))

    def reserve(self, selector: Selector, cells: int) -> None:
        """Refuse an aggregate's facts, or a table's entries, that would not fit."""
        if (free := self.free_cells(selector, cells)) < cells:
            raise InputError(self.too_many(cells, free), "too_large")

    def spare_terms(self, selector: Selector, wanted: int) -> int:
        """Give how many more coefficients the fit may have, up to `wanted`."""
        used = _terms(selector)
        return self._most_terms(selector, used + wanted) - used

    def most_terms(self, selector: Selector) -> int:
        return self._most_terms(selector, MAX_TERMS)

    def check_fit(self, selector: Selector, names: Sequence[str]) -> None:
        """Refuse to fit these features and fields together, if they are too wide."""
        window, settings = selector.window, selector.settings
        known = {each.name: len(each.fills) for each in selector.features}
        declared = window.categorical.union(settings.categorical)
        terms = sum(
            known.get(name)
            or window.width(name)
            or terms_of(window.column(name), name in declared, settings)
            for name in names
            if name in known or name in window.fields or window.width(name)
        )
        if (room := self._most_terms(selector, terms)) < terms:
            raise InputError(self.too_wide(selector, terms, room), "too_large")

    def too_wide(self, selector: Selector, terms: int, room: int) -> str:
        return (
            f"Its coefficients would number {terms:,}. On {selector.rows:,} rows, {self._limit} "
            f"leaves room for {max(room, 0):,}. {_WAY_ON}"
        )

    def too_many(self, cells: int, free: int) -> str:
        return (
            f"Its values would take {cells:,} cells, and {self._limit} leaves {max(free, 0):,}. "
            f"{_WAY_ON}"
        )

    def no_more_terms(self) -> str:
        return f"On this many rows, {self._limit} allows fewer coefficients than that. {_WAY_ON}"

    def explain_cut(self, selector: Selector) -> str:
        return (
            f"The model has reached {self._limit}, so its window now keeps the latest "
            f"{selector.window.capacity:,} rows instead of {selector.settings.window:,}. Older "
            f"ones leave, and new ones still enter. {_WAY_ON}"
        )

    def leeway(self, selector: Selector) -> tuple[int, int]:
        """Give how many single rows can surely pass, if they bring no more than so many cells."""
        rows, used, free = self._estimates(selector)
        return rows, free - MOST_GROWTH * used

    def look_ahead(self, coming: Coming, selector: Selector) -> None:
        """Let no row pass at which `expect` looks, or after which `enforce` may have to act."""
        state, windows = self._state, (selector.window, self._holdout.window)
        (rows, used, free), is_exact = self._estimates(selector), False
        coming.allow(rows)
        widest = widest_row(coming.rows, selector.past, state.largest_waiting)
        if coming.count * widest + MOST_GROWTH * used <= free:
            return
        while coming.count:
            own, texts = most_brought(coming.rows, selector.past, state.largest_waiting)
            if own + MOST_GROWTH * used <= free:
                return
            if (wanted := own + most_grown(windows, coming, texts)) <= free:
                return
            if is_exact or coming.count > _FEWEST_ROWS_UNCOUNTED:
                coming.allow(coming.count // 2)
            else:
                free, is_exact = self.free_cells(selector, wanted), True

    def expect(self, selector: Selector, coming: int, seen: int) -> None:
        """Bound the fit before rows are written, since upkeep fits among them.

        `seen` counts the model's earlier rows. It looks every few percent of a window.
        """
        step = max(_FEWEST_ROWS_BETWEEN_LOOKS, 1 << (selector.rows // 32).bit_length())
        if (seen + coming) // step > seen // step:
            self._bound_fit(selector, coming)

    def enforce(self, selector: Selector) -> None:
        """Let the oldest rows go until the stored cells are within the bound."""
        limit = self._state.service.max_cells
        while (over := -self.free_cells(selector, 0)) > 0 and selector.window.capacity > 1:
            # The holdout may have filled sooner, so its rows count as the window's that they span.
            share = self._state.service.holdout
            held = len(self._holdout.window) * (1 - share) / share if share else 0
            rows = min(max(selector.rows, held), selector.window.capacity)
            self._keep(selector, int(rows * _KEPT_SHARE * limit / (limit + over)))

    def check(self, selector: Selector, settings: ModelSettings) -> None:
        """Refuse settings under which rows that are there would have to leave."""
        if not settings.selector.switches.bounds_cells:
            return
        window, limit = selector.window, settings.service.max_cells
        rows, terms = (
            min(len(window), settings.selector.window),
            max(_terms(selector), _LEAST_TERMS),
        )
        needed = math.ceil(rows * _row_cells(window, settings.selector, terms))
        if not selector.settings.switches.bounds_cells:
            needed = max(needed, window.count_cells() + self._holdout.window.count_cells())
        elif needed <= math.ceil(rows * _row_cells(window, selector.settings, terms)):
            return
        if needed > limit:
            raise InputError(
                f"With these settings the model takes {needed:,} cells, and max_cells is "
                f"{limit:,}. Set max_cells in the same order: at least that keeps all the rows, "
                "and less lets the oldest go."
            )

    def follow_settings(self, selector: Selector, *, anew: bool) -> None:
        """With `anew`, a window that was cut may grow to its setting again."""
        if anew or not selector.settings.switches.bounds_cells:
            self._keep(selector, selector.settings.window)
        self._holdout.resize(selector.window.capacity)
        self._bound_fit(selector, 0)
        self.enforce(selector)

    @property
    def _limit(self) -> str:
        return f"max_cells={self._state.service.max_cells:,}"

    def _estimates(self, selector: Selector) -> tuple[int, int, int]:
        """Give the rows before `expect` next looks, the most cells in use, and the least free."""
        state, used = self._state, selector.window.most_cells + self._holdout.window.most_cells
        free = state.service.max_cells - selector.past.cells - used
        return ~state.counts.observations % _FEWEST_ROWS_BETWEEN_LOOKS, used, free

    def _most_terms(self, selector: Selector, wanted: int) -> int:
        window, settings = selector.window, selector.settings
        room = self._state.service.max_cells / max(len(window), 1)
        if (
            not settings.switches.bounds_cells
            or _row_cells(window, settings, wanted, False) <= room
        ):
            return wanted
        each, fixed = _fit_cells(window, settings, True)
        return min(wanted, math.floor((room - fixed) / each))

    def _bound_fit(self, selector: Selector, coming: int) -> None:
        window, settings, limit = selector.window, selector.settings, self._state.service.max_cells
        rows, terms = (
            min(len(window) + coming, window.capacity),
            max(_terms(selector), _LEAST_TERMS),
        )
        if (
            settings.switches.bounds_cells
            and rows * _row_cells(window, settings, terms, False) > limit
        ):
            allowed = int(limit / _row_cells(window, settings, terms))
            if allowed < rows:
                self._keep(selector, allowed)

    def _keep(self, selector: Selector, rows: int) -> None:
        rows = max(rows, 1)
        self._state.kept_rows = rows if rows < selector.settings.window else None
        if rows != selector.window.capacity:
            selector.keep_rows(rows)
            self._holdout.resize(rows)


def terms_of(column: Column, declared: bool, settings: SelectorSettings) -> int:
    """Count the coefficients of a number, which has one, or of a category."""
    if not (declared or _is_words(column)) or missing(column).all():
        return 1
    feature = to_feature("", column, True, settings.max_levels)
    return 1 if feature is None else len(feature.fills)


def _is_words(column: Column) -> bool:
    return (found := guess(column)) is not None and found.spelling is None


def _terms(selector: Selector) -> int:
    return sum(len(each.fills) for each in selector.features)


def _row_cells(window: Window, settings: SelectorSettings, terms: int, exact: bool = True) -> float:
    each, fixed = _fit_cells(window, settings, exact)
    return each * terms + fixed


def _fit_cells(window: Window, settings: SelectorSettings, exact: bool) -> tuple[float, float]:
    """Give what a row counts for in a fit: for each coefficient, and besides them.

    The factors follow measured peaks. Unless `exact`, it reads no values, and may give more.
    """
    classes = most = 1
    if settings.family == "multinomial":
        classes = len(classes_of(window, settings).modelled) if exact else MAX_CLASSES
        most = classes if exact else 1
    controls = _input_terms(window, settings, most_controls(most), exact)
    controls += (KNOTS + 1) * classes * (settings.baseline is not None)
    each = _FIT_COPIES * (3 + classes) / 4
    return each, each * (2 + classes + 1.5 * controls)


def _input_terms(window: Window, settings: SelectorSettings, most: int, exact: bool) -> int:
    """Estimate the controls that the baseline's inputs become. Past `most`, each gets fewer."""
    full = least = 0
    for name in settings.baseline_inputs:
        declared = name in window.categorical or name in settings.categorical
        if width := window.width(name):
            full, least = full + width, least + width
        elif not exact:
            full, least = full + max(settings.max_levels, KNOTS + 1), least + KNOTS
        elif _is_words(column := window.column(name)) or declared:
            levels = min(len(set(column[~missing(column)].tolist())), settings.max_levels)
            full, least = full + levels, least + min(levels, KNOTS)
        else:
            full, least = full + KNOTS + 1, least + 1
    return max(min(full, most), least)
