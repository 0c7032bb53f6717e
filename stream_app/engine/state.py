"""What a selector remembers besides its window, as plain values."""

from dataclasses import dataclass, field

import numpy as np

from stream_app.engine.columns import Column, Integers, missing
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.features import Feature, within_runs
from stream_app.engine.investing.revisiting import RevisitState
from stream_app.engine.investing.wealth import Account
from stream_app.engine.upkeep.keeper import UpkeepState


@dataclass(frozen=True)
class Held:
    """A suspected leak, with all that is needed to test it again on release."""

    name: str
    source: str | None
    categorical: bool
    uncovered: tuple[int, ...]
    """As in `Feature`."""
    expression: str | None = None

    def covered(self, column: Column, first: int) -> Integers:
        """Find the positions that are evidence on it, in a window that begins at row `first`.

        Later rows may not carry it.
        """
        present, positions = ~missing(column), np.arange(len(column))
        gaps = within_runs(self.uncovered, positions + first)
        gaps |= positions > positions[present].max(initial=-1)
        return positions[present | ~gaps]


@dataclass(frozen=True)
class SelectorState:
    settings: SelectorSettings
    accounts: tuple[tuple[str, Account], ...]
    features: tuple[Feature, ...]
    held: tuple[Held, ...]
    proposed: int
    """How many candidates there have been. It numbers those that come with no name."""
    unlabelled: int
    upkeep: UpkeepState
    revisiting: RevisitState = field(default_factory=RevisitState)
