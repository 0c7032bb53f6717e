"""Keeping one topic's trouble from the other topics of aiokafka's consumer.

A topic that is missing, or may not be described, drops out of the metadata. The group's leader
then assigns it to nobody, and rebalances when it is back. A topic that may be described but not
read stays assigned, and only a fetch or a commit tells. All here runs on the consumer's own loop.
"""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import aiokafka.client
from aiokafka import errors
from aiokafka.protocol.metadata import MetadataRequest

from stream_app.adapters.denied import Denied
from stream_app.runtime.ports import Obstacle, Outage, Place

_METADATA_GAP_SECONDS = 0.2
_RETRY_SECONDS = 2.0


def isolate_topics(consumer: Any, assignor: Any) -> None:
    """Change what would stop all topics for one. Call it before the consumer subscribes."""
    client = consumer._client
    # Asking about a deleted topic would make it anew, on a broker that creates topics unasked.
    aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)
    update, last_update = client._metadata_update, 0.0
    read_member = assignor._get_client_metadata

    async def update_after_a_gap(*arguments: Any) -> Any:
        """While any partition has no leader, aiokafka asks again as soon as it has an answer."""
        nonlocal last_update
        await asyncio.sleep(last_update + _METADATA_GAP_SECONDS - time.monotonic())
        last_update = time.monotonic()
        return await update(*arguments)

    async def no_offsets(_: Any) -> dict[Any, Any]:
        """The runtime says where to read. A refusal here would end all fetches from a broker."""
        return {}

    def member_without_lost_partitions(metadata: Any) -> Any:
        """Faust fails every assignment if a topic has come back with fewer partitions."""
        member = read_member(metadata)
        for topic, numbers in member.assignment.actives.items():
            existing = client.cluster.partitions_for_topic(topic) or ()
            numbers[:] = [number for number in numbers if number in existing]
        return member

    client._metadata_update = update_after_a_gap
    consumer._coordinator._do_fetch_commit_offsets = no_offsets
    assignor._get_client_metadata = member_without_lost_partitions


class Access:
    """What Kafka keeps from this consumer just now. Other threads may read `obstacles`."""

    def __init__(self, consumer: Any, group: str) -> None:
        self._consumer, self._group = consumer, group
        self._refused: dict[str, float] = {}
        """When each topic that may not be read was last refused."""
        self._last_refresh = 0.0
        self._assignment: Any = None
        self._shut_out = False
        self.obstacles: Sequence[Obstacle] = ()

    def review(self, assignment: Any, positions: Mapping[Place, int]) -> Mapping[Place, int]:
        """Bring `obstacles` up to date, and leave out the topics that were refused a moment ago."""
        now = time.time()
        if assignment is not None:
            self._shut_out &= assignment is self._assignment
            self._assignment = assignment
            self._refused = {
                topic: when
                for topic, when in self._refused.items()
                if _still_refused(assignment, topic, when)
            }
        found = map(self._obstacle, sorted(self._consumer.subscription()))
        self.obstacles = [each for each in found if each is not None]
        if self.obstacles and now - self._last_refresh >= _RETRY_SECONDS:
            self._last_refresh = now
            self._consumer._client.force_metadata_update()
        resting = {topic for topic, when in self._refused.items() if now - when < _RETRY_SECONDS}
        return {place: at for place, at in positions.items() if place.topic not in resting}

    def refused(self, topics: Iterable[str]) -> None:
        self._refused |= dict.fromkeys(topics, time.time())

    def group_failed(self, error: Exception) -> None:
        """After an error in a heartbeat, aiokafka sends no more of them until it joins again."""
        coordinator = self._consumer._coordinator
        if coordinator._heartbeat_task is not None and coordinator._heartbeat_task.done():
            coordinator.request_rejoin()
        if isinstance(error, errors.GroupAuthorizationFailedError):
            self._shut_out = True
            coordinator.request_rejoin()

    def check_group(self) -> None:
        """Raise Denied from the group's first refusal until it has given a new assignment."""
        if self._shut_out:
            raise self.in_words(errors.GroupAuthorizationFailedError())

    def in_words(self, error: Exception) -> Outage:
        if isinstance(error, errors.GroupAuthorizationFailedError):
            return Denied(
                "kafka", f"Kafka denies this user: it needs Read on the group {self._group}"
            )
        return Outage("kafka", str(error))

    def _obstacle(self, topic: str) -> Obstacle | None:
        cluster = self._consumer._client.cluster
        if topic in cluster.unauthorized_topics:
            message = (
                f"Kafka denies this user: it needs Read, and so Describe, on the topic {topic}"
            )
            return Obstacle(topic, "no_describe", message)
        if not (partitions := cluster.partitions_for_topic(topic)):
            return Obstacle(topic, "missing", f"the topic {topic} does not exist")
        if topic in self._refused:
            message = f"Kafka denies this user: it needs Read on the topic {topic}"
            return Obstacle(topic, "no_read", message)
        if leaderless := sorted(partitions - cluster.available_partitions_for_topic(topic)):
            message = f"the topic {topic} has no leader for partitions {leaderless}"
            return Obstacle(topic, "no_leader", message, tuple(leaderless))
        return None


def _still_refused(assignment: Any, topic: str, when: float) -> bool:
    """A partition's `timestamp` is that of its last fetch that succeeded, in milliseconds."""
    states = [assignment.state_value(tp) for tp in assignment.tps if tp.topic == topic]
    return bool(states) and all((state.timestamp or 0) <= 1000 * when for state in states)
