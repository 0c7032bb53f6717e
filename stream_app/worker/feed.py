"""Whole fetch batches from Faust's consumer, taken from below its per-event layer.

Faust keeps the group membership, the assignment and the consumer's thread. Its streams are passed
by, since they cost 175 µs an event, and acknowledge events whose processing raised. Its seeking is
passed by too: every fetch first puts each partition where the runtime says, so that no rebalance
can race with it.
"""

import asyncio
import time
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

from aiokafka import TopicPartition
from aiokafka.errors import KafkaConnectionError, KafkaError, OffsetOutOfRangeError
from faust.transport.drivers import aiokafka as driver

from stream_app.runtime.ports import Bookmark, Fetched, Outage, OutOfRange, Place

_T = TypeVar("_T")

_WAIT_SECONDS = 0.2
_COMMIT_TIMEOUT_SECONDS = 3.0
_MOST_RECORDS = 20_000


class FeedThread(driver.AIOKafkaConsumerThread):
    async def on_start(self) -> None:
        """Wait for a broker that went away after the worker had checked it."""
        while True:
            try:
                return await super().on_start()
            except KafkaConnectionError:
                await self._ensure_consumer().stop()
                await asyncio.sleep(1)

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        # Faust has no setting for either, and aiokafka reads them when it starts.
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = int(_WAIT_SECONDS * 1000)
        return consumer


class FaustFeed:
    """Each call blocks while it runs on the consumer's own event loop."""

    def __init__(self, thread: FeedThread) -> None:
        self._thread = thread
        self._consumer: Any = thread._ensure_consumer()

    def assignment(self) -> frozenset[Place] | None:
        assignment = self._current()
        return None if assignment is None else frozenset(Place(*tp) for tp in assignment.tps)

    def fetch(self, positions: Mapping[Place, int]) -> dict[Place, Fetched]:
        return self._call(self._fetch(positions))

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

    async def _fetch(self, positions: Mapping[Place, int]) -> dict[Place, Fetched]:
        assignment = self._current()
        wanted = [] if assignment is None else self._steer(assignment, positions)
        try:
            # It runs even with nothing wanted: it reports the coordinator's errors, and tells the
            # group that a spare worker is alive.
            async with asyncio.timeout(5 * _WAIT_SECONDS):
                records = await self._consumer.getmany(
                    *wanted, timeout_ms=_WAIT_SECONDS * 1000, max_records=_MOST_RECORDS
                )
        except TimeoutError:
            return {}
        except OffsetOutOfRangeError as error:
            raise OutOfRange([Place(*tp) for tp in error.args[0] if tp in wanted]) from None
        except KafkaError as error:
            raise Outage("kafka", str(error)) from error
        if assignment is not self._current():
            return {}
        fetched = {}
        for tp in wanted:
            state = assignment.state_value(tp)
            fetched[Place(*tp)] = Fetched(records.get(tp, ()), state.position, state.lso or 0)
        return fetched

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
        except (KafkaError, TimeoutError):
            return False
        return True
