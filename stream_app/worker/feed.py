"""Whole fetch batches from Faust's consumer, taken from below its per-event layer.

Faust keeps the group membership, the assignment and the consumer's thread. Its streams are passed
by, since they cost 175 µs an event, and acknowledge events whose processing raised. Its seeking is
passed by too: every fetch first puts each partition where the runtime says, so that no rebalance
can race with it.

aiokafka fetches, but does not unpack: it hands over a partition's bytes as if they were one record.
They are unpacked in the caller's thread, `limits.FETCH_BYTES` a call. The rest waits compressed.
"""

import asyncio
import time
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeVar

from aiokafka import TopicPartition, errors
from aiokafka.consumer import fetcher
from faust.transport.drivers import aiokafka as driver

from stream_app.adapters.kafka_batches import Batches, Received
from stream_app.runtime.dead_letters import Unreadable
from stream_app.runtime.ports import Bookmark, Fetched, Obstacle, Outage, OutOfRange, Place
from stream_app.wire import limits
from stream_app.worker.isolation import Access, isolate_topics

_T = TypeVar("_T")

_WAIT_SECONDS = 0.2
_COMMIT_TIMEOUT_SECONDS = 3.0
# A small message counts as this many bytes, so that a fetch has at most 20,000.
_LEAST_BYTES = limits.FETCH_BYTES // 20_000
# Asked for no partition, aiokafka would answer for all.
_NO_PARTITION = TopicPartition("", -1)


class _Packed(NamedTuple):
    """Stands in for aiokafka's MemoryRecords."""

    data: bytes

    def has_next(self) -> bool:
        return bool(self.data)

    def size_in_bytes(self) -> int:
        return 0


class _Backlog:
    """Stands in for aiokafka's PartitionRecords: a partition's bytes, and how far they are read."""

    def __init__(self, _: Any, packed: _Packed, aborted: Any, offset: int, *__: Any) -> None:
        batches = Batches(packed.data, aborted)
        self._rest = iter(batches)
        self._end = max(batches.end, offset)
        self._start = self._reached = self.next_fetch_offset = offset
        self._given: list[Received | Unreadable] = []
        self.held = 0

    def __iter__(self) -> Iterator["_Backlog"]:
        self.next_fetch_offset = self._end
        yield self

    def move_to(self, offset: int) -> bool:
        """Let go of what is before `offset`, and tell whether the rest can be read from here.

        If the runtime took nothing of what it was given, the topic may be a new one of that name.
        """
        if not self._start + bool(self._given) <= offset < self._end:
            return False
        self._given = [message for message in self._given if message.offset >= offset]
        self.held = sum(max(message.size, _LEAST_BYTES) for message in self._given)
        self._start, self._reached = offset, max(offset, self._reached)
        return True

    def unpack(self, share: int) -> int:
        """Unpack until `share` bytes are spent, and give how many were."""
        spent = 0
        for message in self._rest:
            spent += max(message.size, _LEAST_BYTES)
            if message.offset >= self._reached:
                self._given.append(message)
                self._reached = message.offset + 1
            if spent >= share:
                return spent
        self._reached = self._end
        return spent

    def give(self, high_water: int) -> Fetched:
        return Fetched(self._given, self._reached, high_water)


class FeedThread(driver.AIOKafkaConsumerThread):
    async def on_start(self) -> None:
        """Wait for a broker that went away after the worker had checked it."""
        while True:
            try:
                await super().on_start()
                return isolate_topics(self._ensure_consumer(), self.app.assignor)
            except errors.KafkaConnectionError:
                await self._ensure_consumer().stop()
                await asyncio.sleep(1)

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        fetcher.MemoryRecords, fetcher.PartitionRecords = _Packed, _Backlog
        # Faust has no setting for either, and aiokafka reads them when it starts.
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = int(_WAIT_SECONDS * 1000)
        return consumer


class FaustFeed:
    """Each call blocks while it runs on the consumer's own event loop."""

    def __init__(self, thread: FeedThread) -> None:
        self._thread = thread
        self._consumer: Any = thread._ensure_consumer()
        self._access = Access(self._consumer, thread.app.conf.id)
        self._assignment: Any = None
        self._backlogs: dict[Place, _Backlog] = {}
        self._served: dict[Place, int] = {}
        self._turns = count()

    def assignment(self) -> frozenset[Place] | None:
        assignment = self._current()
        return None if assignment is None else frozenset(Place(*tp) for tp in assignment.tps)

    def fetch(self, positions: Mapping[Place, int], hurry: bool = False) -> dict[Place, Fetched]:
        marks = self._call(self._fetch(positions, hurry))
        if marks:
            self._unpack()
        return {
            place: self._backlogs[place].give(mark)
            if place in self._backlogs
            else Fetched((), positions[place], mark)
            for place, mark in marks.items()
        }

    def obstacles(self) -> Sequence[Obstacle]:
        return self._access.obstacles

    def rest(self) -> None:
        time.sleep(_WAIT_SECONDS)

    def commit(self, bookmarks: Mapping[Place, Bookmark]) -> bool:
        return self._call(self._commit(bookmarks))

    def _call(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._thread.thread_loop).result()

    def _current(self) -> Any:
        state = self._consumer._subscription
        assignment = state.subscription and state.subscription.assignment
        settled = assignment is not None and assignment.active
        return assignment if settled and not state.reassignment_in_progress else None

    def _unpack(self) -> None:
        """Share a fetch's bytes evenly. If they run out, those that got none come first next time.

        Messages that the runtime has yet to take count half, so they slow the others but little.
        """
        left = limits.FETCH_BYTES - sum(each.held for each in self._backlogs.values()) // 2
        waiting = [place for place, backlog in self._backlogs.items() if not backlog.held]
        waiting.sort(key=lambda place: self._served.get(place, -1))
        while waiting and left > 0:
            share = left // len(waiting)
            place = waiting.pop(0)
            # One that fails is not put back, and so is fetched again.
            backlog = self._backlogs.pop(place)
            left -= backlog.unpack(share)
            self._backlogs[place], self._served[place] = backlog, next(self._turns)

    async def _fetch(self, positions: Mapping[Place, int], hurry: bool) -> dict[Place, int]:
        """Get bytes for the partitions that have none left. Give each one's high water mark."""
        assignment = self._current()
        positions = self._access.review(assignment, positions)
        kept = self._backlogs if assignment is self._assignment else {}
        self._assignment = assignment
        self._backlogs = {p: b for p, b in kept.items() if b.move_to(positions.get(p, -1))}
        onward = {place: backlog.next_fetch_offset for place, backlog in self._backlogs.items()}
        wanted = [] if assignment is None else self._steer(assignment, {**positions, **onward})
        # With many partitions, each gets less, so that what waits compressed stays small too.
        size = 2 * limits.FETCH_BYTES // max(len(wanted), 16)
        self._consumer._fetcher._max_partition_fetch_bytes = max(size, limits.MIB // 4)
        empty = [tp for tp in wanted if tp not in onward]
        wait = 0 if hurry or onward else _WAIT_SECONDS
        try:
            # It runs even with nothing wanted: it reports the coordinator's errors, and tells the
            # group that a spare worker is alive.
            async with asyncio.timeout(5 * wait):
                found = await self._consumer.getmany(_NO_PARTITION, *empty, timeout_ms=wait * 1000)
        except (TimeoutError, errors.NoOffsetForPartitionError):
            # The second comes of an assignment that arrived meanwhile, and has yet to be steered.
            self._access.check_group()
            return {}
        except errors.OffsetOutOfRangeError as error:
            raise OutOfRange([Place(*tp) for tp in error.args[0] if tp in wanted]) from None
        except errors.TopicAuthorizationFailedError as error:
            self._access.refused(error.args)
            return {}
        except errors.KafkaError as error:
            self._access.group_failed(error)
            self._access.check_group()
            raise Outage("kafka", str(error)) from error
        self._access.check_group()
        if assignment is not self._current():
            return {}
        self._backlogs |= {Place(*tp): backlog for tp, (backlog,) in found.items()}
        return {Place(*tp): assignment.state_value(tp).lso or 0 for tp in wanted}

    def _steer(self, assignment: Any, positions: Mapping[Place, int]) -> list[Any]:
        """Seek and resume the partitions that are wanted, and pause the rest."""
        consumer, wanted = self._consumer, []
        for tp in assignment.tps:
            state, offset = assignment.state_value(tp), positions.get(Place(*tp))
            if offset is None:
                if not (state.paused and state.has_valid_position):
                    consumer.seek(tp, 0)
                    consumer.pause(tp)
                continue
            if state.paused or not state.has_valid_position or state.position != offset:
                consumer.seek(tp, offset)
                consumer.resume(tp)
            wanted.append(tp)
        return wanted

    async def _commit(self, bookmarks: Mapping[Place, Bookmark]) -> bool:
        assignment = self._current()
        if assignment is None or not assignment.tps.issuperset(bookmarks):
            return False
        offsets = {TopicPartition(*place): tuple(mark) for place, mark in bookmarks.items()}
        try:
            async with asyncio.timeout(_COMMIT_TIMEOUT_SECONDS):
                await self._consumer.commit(offsets)
        except errors.TopicAuthorizationFailedError as error:
            self._access.refused(error.args[0])  # The other topics' offsets were taken.
            return False
        except (errors.CommitFailedError, TimeoutError):
            return False
        except errors.KafkaError as error:
            if error.retriable:
                return False
            raise self._access.in_words(error) from error
        return True
