"""Delivering retrain triggers to the webhooks, beside the worker's loop and never in its way.

The owner of a journal partition delivers the retrain partition of the same number. Each webhook has
a task for each such partition, which sends one trigger until it is taken, and only then the next.
All of them live in one thread, with an event loop and a connection to Kafka of their own.
"""

import asyncio
import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.adapters.metrics import Metrics
from stream_app.adapters.trigger_queue import TriggerQueue
from stream_app.adapters.webhook import Endpoint, Undelivered
from stream_app.engine.errors import quoted
from stream_app.runtime.ports import Outage
from stream_app.runtime.report import NodeReport
from stream_app.settings import Settings
from stream_app.worker.app import die

log = logging.getLogger(__name__)

_T = TypeVar("_T")

_TICK_SECONDS = 0.2
# Kafka is asked when a model's count of triggers has changed, and otherwise this often.
_IDLE_SECONDS = 15.0
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS, _LAST_KAFKA_RETRY_SECONDS = 1.0, 300.0, 15.0


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        kafka: KafkaLog,
        status: Callable[[], NodeReport],
        metrics: Metrics,
    ) -> None:
        self.settings, self.kafka, self._status = settings, kafka, status
        self.started = time.time()
        self.triggers = Counter[int]()
        """For each partition, how many triggers its models have sent."""
        self._couriers = [_Courier(self, name, metrics) for name in settings.webhooks]
        self._kafka_thread = ThreadPoolExecutor(1, "stream-app-webhook-kafka")
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="stream-app-webhook", daemon=True)

    def start(self) -> None:
        if self._couriers:
            self._thread.start()

    def stop(self) -> None:
        """Do not wait. An attempt that is under way is made again by the partition's next owner."""
        self._stopping.set()

    def owns(self, partition: int) -> bool:
        """Tell whether this worker has claimed the partition, by a report too fresh to be wrong."""
        report = self._status()
        fresh = time.time() - (report.taken or 0) < self.settings.session_seconds
        return fresh and partition in report.covered

    async def ask(self, question: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._kafka_thread, question)

    def _run(self) -> None:
        try:
            asyncio.run(self._follow_partitions())
        except Exception as error:
            if not self._stopping.is_set():  # Python takes no more work for threads as it exits.
                die(error)
        self._kafka_thread.shutdown(cancel_futures=True)
        self.kafka.close()

    async def _follow_partitions(self) -> None:
        journal, tasks = self.settings.own_topics.journal, dict[int, list[asyncio.Task[None]]]()
        endpoints = {each: Endpoint(self.settings.webhooks[each.name]) for each in self._couriers}
        async with asyncio.TaskGroup() as group:
            while tasks or not self._stopping.is_set():
                report = NodeReport() if self._stopping.is_set() else self._status()
                assigned = {place.partition for place in report.lag if place.topic == journal}
                for number in tasks.keys() - assigned:
                    for task in tasks.pop(number):
                        task.cancel()
                for number in assigned - tasks.keys():
                    work = (each.serve(number, endpoint) for each, endpoint in endpoints.items())
                    tasks[number] = list(map(group.create_task, work))
                self.triggers = Counter()
                for view in report.views:
                    self.triggers[view.partition] += view.retrains
                await asyncio.sleep(_TICK_SECONDS)
        for endpoint in endpoints.values():
            await endpoint.close()


class _Courier:
    """One webhook's deliveries."""

    def __init__(self, dispatcher: Dispatcher, name: str, metrics: Metrics) -> None:
        self._dispatcher, self.name, self._meter = dispatcher, name, metrics.webhook(name)
        self._waiting: dict[int, float] = {}
        """By partition: since when a trigger has been owed, or Kafka has failed to say."""
        self._not_before = 0.0
        self._meter.waiting.set_function(self._longest_wait)

    async def serve(self, partition: int, endpoint: Endpoint) -> None:
        dispatcher = self._dispatcher
        owner = dispatcher.settings, dispatcher.kafka, self.name, partition, dispatcher.started
        queue = TriggerQueue(*owner, self._meter.lost.inc)
        pause, said = 0.0, None
        try:
            while True:
                try:
                    await self._attempt(partition, queue, endpoint)
                except (Outage, Undelivered) as error:
                    self._waiting.setdefault(partition, time.time())
                    if str(error) != said:
                        log.warning("The webhook %s will be tried again: %s", self.name, error)
                    is_kafka, said = isinstance(error, Outage), str(error)
                    longest = _LAST_KAFKA_RETRY_SECONDS if is_kafka else _LAST_RETRY_SECONDS
                    pause = min(max(2 * pause, _FIRST_RETRY_SECONDS), longest)
                    await asyncio.sleep(pause * random.uniform(0.75, 1))
                else:
                    pause, said = 0.0, None
        finally:
            self._waiting.pop(partition, None)

    async def _attempt(self, partition: int, queue: TriggerQueue, endpoint: Endpoint) -> None:
        """Deliver the next trigger, or wait until there may be one."""
        dispatcher = self._dispatcher
        await _until(partial(self._may_send, partition))
        triggers = dispatcher.triggers[partition]
        parcel = await dispatcher.ask(queue.peek)
        if parcel is None:
            self._waiting.pop(partition, None)
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_SECONDS):
                    await _until(lambda: dispatcher.triggers[partition] != triggers)
            return
        self._waiting[partition] = parcel.written
        if not self._may_send(partition):
            return
        what = f"trigger {parcel.sequence} of {quoted(parcel.model)}"
        try:
            await endpoint.post(parcel.id, parcel.body)
        except Undelivered as error:
            self._meter.failures.inc()
            self._not_before = max(self._not_before, time.monotonic() + error.retry_after)
            place = f"partition {partition}, before offset {parcel.end}"
            raise Undelivered(f"{error}; {what} waits in {place}") from None
        self._meter.delivered.inc()
        log.info("The webhook %s took %s", self.name, what)
        await dispatcher.ask(queue.pop)

    def _may_send(self, partition: int) -> bool:
        """Retry-After speaks for the endpoint, and so for all partitions."""
        return time.monotonic() >= self._not_before and self._dispatcher.owns(partition)

    def _longest_wait(self) -> float:
        now = time.time()
        return now - min([now, *self._waiting.values()])


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(_TICK_SECONDS)
