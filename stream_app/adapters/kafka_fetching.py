"""Fetch requests that never wait, sent through an admin client.

A consumer would decompress without bound, and fetch ahead of what is wanted.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from kafka import errors
from kafka.protocol.consumer import FetchRequest

from stream_app.adapters.kafka_batches import Batches
from stream_app.adapters.kafka_connection import TIMEOUT_SECONDS
from stream_app.runtime.ports import Fetched, Message, Outage, Place
from stream_app.wire import limits

READ_COMMITTED = 1
_RETRY_SECONDS = 0.1
_POLL_BYTES = 4 * limits.MIB
# A small message counts as this many bytes, so that a poll has about 20,000 at most.
_LEAST_BYTES = _POLL_BYTES // 20_000


class _PartitionBytes(NamedTuple):
    batches: Batches
    stable: int
    """The offset up to which all transactions have ended."""


def fetch_from(admin: Any, place: Place, offset: int, size: int) -> Batches:
    """Give batches that end after `offset`. Wait out a new leader or an open transaction."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            batches, stable = _request(admin, place, offset, size)
            if batches.end > offset:
                return batches
            # Compaction may have left nothing from here on. A broker with slow storage also sends
            # nothing, so see whether the last offset is gone too.
            if stable > offset and _request(admin, place, stable - 1, 1)[0].end <= offset:
                batches.end = stable
                return batches
        except errors.OffsetOutOfRangeError:
            raise Outage("kafka", f"{place.topic} does not have offset {offset}") from None
        except errors.RetriableError:
            if time.monotonic() > deadline:
                raise
        if time.monotonic() > deadline:
            raise Outage("kafka", f"{place.topic} gave nothing at offset {offset}")
        time.sleep(_RETRY_SECONDS)


def leaders_of(admin: Any, places: Collection[Place]) -> dict[Place, int]:
    topics = {each["name"]: each for each in admin.describe_topics([*{p.topic for p in places}])}
    leaders = {
        Place(name, each["partition_index"]): each["leader_id"]
        for name, topic in topics.items()
        for each in topic["partitions"]
    }
    for place in places:
        if leaders.get(place, -1) < 0:
            code = topics[place.topic]["error_code"] or errors.LeaderNotAvailableError.errno
            raise errors.for_code(code)(*place)
    return leaders


def poll(
    admin: Any, positions: Mapping[Place, int], leaders: Mapping[Place, int]
) -> dict[Place, Fetched]:
    """Ask each leader once, and unpack no more than `_POLL_BYTES` and one message."""
    shares: dict[int, dict[Place, int]] = defaultdict(dict)
    for place, offset in positions.items():
        shares[leaders[place]][place] = offset
    found, left = {}, _POLL_BYTES
    for leader, share in shares.items():
        for place, (batches, stable) in _send(admin, leader, share, _POLL_BYTES // len(shares)):
            messages: list[Message] = []
            reached = start = share[place]
            for message in batches:
                if left <= 0:
                    break
                left -= max(message.size, _LEAST_BYTES)
                if message.offset >= start:
                    messages.append(message)
                    reached = message.offset + 1
            else:
                reached = max(batches.end, start)
            found[place] = Fetched(messages, reached, stable)
    return found


def _request(admin: Any, place: Place, offset: int, size: int) -> _PartitionBytes:
    answers = dict(_send(admin, leaders_of(admin, [place])[place], {place: offset}, size))
    return answers.get(place, _PartitionBytes(Batches(None, None), -1))


def _send(
    admin: Any, leader: int, positions: Mapping[Place, int], size: int
) -> Iterator[tuple[Place, _PartitionBytes]]:
    """Fetch once. There is no answer while a quota is used up."""
    wanted = defaultdict(list)
    for (topic, number), offset in positions.items():
        wanted[topic].append(
            FetchRequest.FetchTopic.FetchPartition(
                partition=number, fetch_offset=offset, partition_max_bytes=size
            )
        )
    request = FetchRequest(
        max_wait_ms=0,
        min_bytes=0,
        max_bytes=size,
        isolation_level=READ_COMMITTED,
        topics=[FetchRequest.FetchTopic(topic=t, partitions=each) for t, each in wanted.items()],
        max_version=12,  # Later ones name topics by id.
    )
    for topic in admin._manager.run(admin._manager.send, request, leader).responses:
        for found in topic.partitions:
            place = Place(topic.topic, found.partition_index)
            if found.error_code:
                raise errors.for_code(found.error_code)(*place)
            aborted = [(t.producer_id, t.first_offset) for t in found.aborted_transactions or ()]
            yield place, _PartitionBytes(Batches(found.records, aborted), found.last_stable_offset)
