"""What a selector remembers besides its window, as plain values."""

from dataclasses import dataclass, field

from stream_app.engine.config import SelectorSettings
from stream_app.engine.features import Feature
from stream_app.engine.revisiting import RevisitState
from stream_app.engine.upkeep.keeper import UpkeepState
from stream_app.engine.wealth import Account


@dataclass(frozen=True)
class Held:
    """A suspected leak, with all that is needed to test it again on release."""

    name: str
    source: str | None
    categorical: bool
    uncovered: tuple[int, ...]
    """As in `Feature`."""
    expression: str | None = None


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
