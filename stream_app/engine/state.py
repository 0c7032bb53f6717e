"""What a selector remembers besides its window, as plain values."""

from dataclasses import dataclass, field

from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.features import Feature
from stream_app.engine.investing.proposals import Held
from stream_app.engine.investing.revisiting import RevisitState
from stream_app.engine.investing.wealth import Account
from stream_app.engine.upkeep.keeper import UpkeepState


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
    backfilled: tuple[str, ...] = ()
    """The fields whose values all came with a proposal, and none with a row."""
