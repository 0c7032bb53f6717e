"""What a selector remembers besides its window, as plain values."""

from dataclasses import dataclass, field

from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.features import Feature
from stream_app.engine.data.lost import Spans
from stream_app.engine.investing.request import Held
from stream_app.engine.investing.revisiting import RevisitState
from stream_app.engine.investing.wealth import Account
from stream_app.engine.past.aggregates import PastState
from stream_app.engine.upkeep.keeper import UpkeepState


@dataclass(frozen=True)
class SelectorState:
    settings: SelectorSettings
    accounts: tuple[tuple[str, Account], ...]
    features: tuple[Feature, ...]
    held: tuple[Held, ...]
    """The suspected leaks and the passed checks."""
    proposed: int
    """How many candidates there have been. It numbers those that come with no name."""
    unlabelled: int
    upkeep: UpkeepState
    revisiting: RevisitState = field(default_factory=RevisitState)
    backfilled: tuple[str, ...] = ()
    """The fields whose values all came with a proposal, and none with a row."""
    owners: tuple[tuple[str, str | None], ...] = ()
    """The source of each selected feature. Format 1 does not say."""
    withheld: int = 0
    transferred: bool = False
    past: PastState = field(default_factory=PastState)
    lost: Spans = ()
    """The times of the rows that have been dropped. Algorithm 1 does not note them."""
