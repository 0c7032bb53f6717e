"""The worker's loop: follow the assignment, fetch, let the node work, and commit offsets."""

import logging
from collections.abc import Callable, Sequence

from stream_app.runtime.journal.arrears import Stuck
from stream_app.runtime.node import Node
from stream_app.runtime.ports import Bookmark, Feed, Meter, Obstacle, Outage, OutOfRange, Place
from stream_app.runtime.report import NodeReport, place_name

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0
_PROBE_SECONDS = 2.0
# After this long, work that is not committed makes the worker unready, even between its failures.
_STUCK_SECONDS = 10.0
# The same for the group's offsets and for the loop, which a rebalance or a rebuild may hold up.
_STALL_SECONDS = 30.0
_FINISH_SECONDS = 10.0
_MOST_LINES_A_TOPIC = 5


class Pump:
    """Its public attributes and `status` may be read from other threads."""

    def __init__(self, node: Node, feed: Feed, meter: Meter, clock: Callable[[], float]) -> None:
        self._node, self._feed, self._meter, self._clock = node, feed, meter, clock
        self._assignment: frozenset[Place] | None = None
        self._committed: dict[Place, Bookmark] = {}
        self._last_commit = self._last_probe = 0.0
        self._outage: str | None = None
        self._offsets_stuck: Stuck | None = None
        self._offsets_logged = False
        self._logged: dict[str, set[str]] = {}
        self._report = NodeReport(problems=["joining the consumer group"])
        self.last_step = clock()
        self.stuck_since: float | None = None
        """Since when the group has been rebalancing, or fetches failing, though Kafka answers."""
        self.failure: type[Outage] | None = None
        """What stopped the whole of the last step."""
        self.last_failure = 0.0

    @property
    def status(self) -> NodeReport:
        """The last step's picture, with what has lasted too long by now, as a hung call has."""
        report, working, now = self._report, self._node.working, self._clock()
        stuck, problems = dict(report.stuck), list(report.problems)
        if working and now - working[1] >= _STUCK_SECONDS:
            stuck.setdefault(working[0], Stuck(working[1], "a call has not returned"))
        problems += [
            f"{place_name(place)} has been unable to commit for {age:.0f} s: {each.cause}"
            for place, each in stuck.items()
            if (age := now - each.since) >= _STUCK_SECONDS
        ]
        if (offsets := report.offsets_stuck) and (age := now - offsets.since) >= _STALL_SECONDS:
            problems.append(f"the group's offsets have waited for {age:.0f} s: {offsets.cause}")
        if (age := now - self.last_step) >= _STALL_SECONDS:
            problems.append(f"the worker's loop has been in one step for {age:.0f} s")
        return report._replace(stuck=stuck, problems=problems)

    def step(self) -> None:
        assignment = self._feed.assignment()
        if assignment is not None and assignment != self._assignment:
            self._node.assign(assignment)
            self._committed = {}
        self._assignment = assignment
        answers, outage, failure = False, None, None
        try:
            self._node.obstacles = self._feed.obstacles()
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
            outage, failure, self.last_failure = self._note(error), type(error), self._clock()
            self._feed.rest()
        self._outage, self.failure = outage, failure
        if self._clock() - self._last_commit >= _COMMIT_SECONDS:
            self.commit_offsets()
        if not answers or (assignment is not None and outage is None):
            self.stuck_since = None
        elif self.stuck_since is None:
            self.stuck_since = self._clock()
        status = self._node.status()
        group = "the consumer group is rebalancing" if assignment is None else None
        # A mapped topic's trouble is its own models' alone, and leaves the worker ready.
        shared = [each.message for each in status.obstacles if not each.models]
        problems = [*filter(None, (outage, group)), *shared, *status.problems]
        self._log_obstacles(status.obstacles)
        self.last_step = self._clock()
        self._report = status._replace(
            problems=problems, taken=self.last_step, offsets_stuck=self._offsets_stuck
        )

    def finish(self) -> None:
        """Journal and save what was put off, so that the next owner has less to do again."""
        deadline = self._clock() + _FINISH_SECONDS
        while self._node.wind_down() and self._assignment and self._clock() < deadline:
            self.step()
            if self.failure:
                break
        self.commit_offsets()
        self._node.leave()

    def commit_offsets(self) -> None:
        """A commit that fails costs only repeats, which the models drop."""
        self._last_commit = self._clock()
        # One topic that is gone or forbidden would fail the commit for all.
        barred = {each.topic for each in self._node.obstacles if each.cause != "no_leader"}
        changed = {
            place: mark
            for place, mark in self._node.bookmarks().items()
            if self._committed.get(place) != mark and place.topic not in barred
        }
        try:
            if not changed or self._feed.commit(changed):
                self._committed |= changed
                self._offsets_stuck, self._offsets_logged = None, False
                return
            cause = "the group is rebalancing, or its coordinator does not answer"
        except Outage as error:
            cause = str(error)
        since = self._offsets_stuck.since if self._offsets_stuck else self._last_commit
        self._offsets_stuck = Stuck(since, cause)
        if self._last_commit - since >= _STALL_SECONDS and not self._offsets_logged:
            self._offsets_logged = True
            log.warning("The group's offsets cannot be committed: %s", cause)

    def _log_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        for topic in self._logged.keys() - {each.topic for each in obstacles}:
            log.info("The topic %s can be read again", topic)
            del self._logged[topic]
        for each in obstacles:
            said = self._logged.setdefault(each.topic, set())
            if each.message not in said and len(said) < _MOST_LINES_A_TOPIC:
                said.add(each.message)
                whose = ", ".join(map(repr, each.models)) or "every model"
                log.warning("Input for %s waits: %s", whose, each.message)

    def _probe(self) -> None:
        if self._outage or self._clock() - self._last_probe >= _PROBE_SECONDS:
            self._last_probe = self._clock()
            self._node.probe()

    def _note(self, error: Outage) -> str:
        self._meter.outage(error.server)
        if str(error) != self._outage:
            log.warning("Will try again: %s", error)
        return str(error)
