"""What a node knows of one partition that is assigned to it."""

from dataclasses import dataclass, field
from itertools import takewhile

from stream_app.runtime.journal.arrears import Arrears
from stream_app.runtime.journal.partition import Partition
from stream_app.runtime.ports import Bookmark, Obstacle, Written
from stream_app.wire.journal import Origin


@dataclass
class Slot:
    """An assigned partition. It is open when it has a `journal` or an `origin`."""

    journal: Partition | None = None
    origin: Origin | None = None
    offset: int = 0
    reached: Bookmark | None = None
    """How far intake had come when the partition was last closed."""
    own: list[Written] = field(default_factory=list)
    """Records that this node wrote, kept until `offset` has passed them."""
    lag: int = 0
    problem: str | None = "starting"
    obstacle: Obstacle | None = None
    """In place of a `problem`, if only this topic is at fault."""
    arrears: Arrears = field(default_factory=Arrears)
    wait: float = 0.0
    not_before: float = 0.0
    tidied: float = 0.0

    def drop_journal(self) -> None:
        """Its own records go too, since the journal that is opened next may be another topic."""
        if self.journal is not None:
            self.journal.close()
        self.journal, self.own = None, []

    def close(self) -> None:
        """Have it opened anew."""
        if self.origin is not None:
            self.reached = Bookmark(self.offset, self.origin.topic_id)
        self.origin = None
        self.drop_journal()

    def own_in_turn(self) -> list[Written]:
        """Give the own records that follow on from `offset` with no gap."""
        numbered = enumerate(self.own, self.offset)
        return [record for _, record in takewhile(lambda p: p[0] == p[1].offset, numbered)]
