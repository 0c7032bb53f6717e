"""The places in which a model keeps rows, as the fields that it computes need them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from stream_app.engine.columns import Column, blanks
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.window import Window


class RowHome(Protocol):
    """Somewhere that a model keeps rows: a window, or the rows that await their label."""

    def rows(self, fields: Collection[str]) -> Rows:
        """Give them all, with these fields."""

    def find(self, ids: Sequence[str | None], fields: Collection[str]) -> Rows | None:
        """Give a row for each id, blank where it is not here. None if none is."""

    def write(self, columns: Mapping[str, Column]) -> None:
        """Replace these fields in all the rows."""


@dataclass(frozen=True)
class WindowHome:
    window: Window

    def rows(self, fields: Collection[str]) -> Rows:
        window = self.window
        columns = {name: window.column(name) for name in fields}
        return Rows(window.y, columns, times=window.times, sent=window.sent)

    def find(self, ids: Sequence[str | None], fields: Collection[str]) -> Rows | None:
        window = self.window
        if not any(map(window.has_row, filter(None, ids))):
            return None
        positions = window.positions(ids)  # type: ignore[arg-type]
        at = np.flatnonzero(positions >= 0)

        def placed(values: Column) -> Column:
            column = blanks(len(ids), values)
            column[at] = values
            return column

        here = positions[at]
        y, times, sent = (placed(each[here]) for each in (window.y, window.times, window.sent))
        columns = {name: placed(window.values(name, 0, here)) for name in fields}
        return Rows(y, columns, times=times, sent=sent)

    def write(self, columns: Mapping[str, Column]) -> None:
        for name, values in columns.items():
            self.window.set_values(name, np.arange(len(values)), values)


class Host(NamedTuple):
    """What a service adds to a selector's own window."""

    homes: Callable[[], Sequence[RowHome]]
    reserve: Callable[[int], None]
    """Raises InputError unless there is room for so many more cells."""
