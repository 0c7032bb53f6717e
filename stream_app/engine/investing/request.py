"""What is asked of a test, and what is remembered of a candidate that waits for a person."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from stream_app.engine.columns import Column, Integers, missing
from stream_app.engine.data.features import Feature, within_runs
from stream_app.engine.lifecycle import Stage
from stream_app.engine.past.entity_table import TableJoin


class Asking(TypedDict, total=False):
    """The options that every kind of proposal takes. `Request` describes them."""

    check: bool
    replace: bool
    by: str | None
    ref: str | None


class AskingOn(Asking, total=False):
    """With these, the values are a table of entities, and `on` names its key."""

    on: str | None
    as_of: str | None


@dataclass(frozen=True)
class Proof:
    """A passed check. It stands while the selected features and the settings stay as they were."""

    feature: Feature
    selected: int
    """How many features there were. An acceptance voids the proof, so only fewer can follow."""
    rows: int
    p_value: float
    gain: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Held:
    """A suspected leak or a passed check, with all that is needed to test it again."""

    name: str
    source: str | None
    categorical: bool
    uncovered: tuple[int, ...]
    """As in `Feature`."""
    expression: str | None = None
    width: int = 0
    check: bool = False
    replace: bool = False
    passed: bool = False
    proof: Proof | None = None
    field: str | None = None
    """Where its values lie, if those under its name are still in use."""

    @property
    def stage(self) -> Stage:
        return Stage.PASSED if self.passed else Stage.HELD

    def covered(self, column: Column, first: int) -> Integers:
        """Find the positions that are evidence on it, in a window that begins at row `first`.

        Later rows may not carry it.
        """
        present, positions = ~missing(column), np.arange(len(column))
        gaps = within_runs(self.uncovered, positions + first)
        gaps |= positions > positions[present].max(initial=-1)
        return positions[present | ~gaps]


@dataclass(frozen=True)
class Request:
    source: str | None = None
    allow_leak: bool = False
    expression: str | None = None
    backfill: bool = False
    """Whether the values come with the proposal, and so must be stored."""
    own: bool = False
    """Whether the model made it, and so pays for it."""
    check: bool = False
    """Select nothing: what passes pays its bid, and waits to be adopted."""
    replace: bool = False
    """Take the name from whatever has it, if the test is passed."""
    by: str | None = None
    """Who asks, for the record."""
    ref: str | None = None
    """A pull request or a ticket, for the record."""
    again: Held | None = None
    """What is being released or adopted."""
    join: TableJoin | None = None
    """How the values were found, if they come from a table."""

    @property
    def action(self) -> str:
        if self.again is not None:
            return "adopt" if self.again.passed else "release"
        return "revisit" if self.own else "check" if self.check else "propose"
