"""What a node tells the probes, the metrics and the API of itself."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stream_app.runtime.journal.arrears import Stuck
from stream_app.runtime.ports import Obstacle, Place
from stream_app.wire.views import ModelView


class NodeReport(NamedTuple):
    """A picture of the node that other threads may read."""

    views: Sequence[ModelView] = ()
    lag: Mapping[Place, int] = {}
    problems: Sequence[str] = ()
    taken: float | None = None
    """When the picture was taken, once the worker's loop runs."""
    covered: Mapping[int, float] = {}
    """For each journal partition, the time up to which its snapshot has all."""
    idle_bytes: int = 0
    longest_job: float | None = None
    topics: Sequence[str] = ()
    obstacles: Sequence[Obstacle] = ()
    stuck: Mapping[Place, Stuck] = {}
    offsets_stuck: Stuck | None = None
    """Set while the consumer group does not take the offsets."""


def place_name(place: Place) -> str:
    return f"{place.topic}[{place.partition}]"
