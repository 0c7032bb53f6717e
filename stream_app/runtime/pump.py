"""The worker's loop: follow the assignment, fetch, let the node work, and commit offsets."""

import logging
from collections.abc import Callable

from stream_app.runtime.node import Node, NodeReport
from stream_app.runtime.ports import Bookmark, Feed, Meter, Outage, OutOfRange, Place

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0
_PROBE_SECONDS = 2.0


class Pump:
    """`status`, `last_step` and `stuck_since` may be read from other threads."""

    def __init__(self, node: Node, feed: Feed, meter: Meter, clock: Callable[[], float]) -> None:
        self._node, self._feed, self._meter, self._clock = node, feed, meter, clock
        self._assignment: frozenset[Place] | None = None
        self._committed: dict[Place, Bookmark] = {}
        self._last_commit = self._last_probe = 0.0
        self._outage: str | None = None
        self.status = NodeReport(problems=["joining the consumer group"])
        self.last_step = clock()
        self.stuck_since: float | None = None
        """Since when the group has been rebalancing, or fetches failing, though Kafka answers."""

    def step(self) -> None:
        assignment = self._feed.assignment()
        if assignment is not None and assignment != self._assignment:
            self._node.assign(assignment)
            self._committed = {}
        self._assignment = assignment
        answers, outage = False, None
        try:
            self._probe()
            answers = True
            positions = {} if assignment is None else self._node.positions(self._clock())
            hurry = assignment is not None and self._node.busy
            fetched = self._feed.fetch(positions, hurry)
            self._node.handle(fetched, self._clock())
            if hurry and not any(each.messages for each in fetched.values()):
                self._node.wait()
        except OutOfRange as error:
            for place in error.places:
                self._node.out_of_range(place)
        except Outage as error:
            outage = self._note(error)
            self._feed.rest()
        self._outage = outage
        if self._clock() - self._last_commit >= _COMMIT_SECONDS:
            self.commit_offsets()
        if not answers or (assignment is not None and outage is None):
            self.stuck_since = None
        elif self.stuck_since is None:
            self.stuck_since = self._clock()
        status = self._node.status()
        group = "the consumer group is rebalancing" if assignment is None else None
        problems = [*filter(None, (outage, group)), *status.problems]
        self.last_step = self._clock()
        self.status = status._replace(problems=problems, taken=self.last_step)

    def commit_offsets(self) -> None:
        """A commit that fails costs only repeats, which the models drop."""
        self._last_commit = self._clock()
        marks = self._node.bookmarks()
        changed = {
            place: mark for place, mark in marks.items() if self._committed.get(place) != mark
        }
        if changed and self._feed.commit(changed):
            self._committed |= changed

    def _probe(self) -> None:
        if self._outage or self._clock() - self._last_probe >= _PROBE_SECONDS:
            self._last_probe = self._clock()
            self._node.probe()

    def _note(self, error: Outage) -> str:
        self._meter.outage(error.server)
        if str(error) != self._outage:
            log.warning("Will try again: %s", error)
        return str(error)
