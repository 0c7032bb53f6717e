"""What a worker's partitions share: memory for models and records, and places for jobs.

Nothing here can change a result. It only decides when a model runs, and whether it is loaded anew.
"""

import gc
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeAlias, TypeVar

from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Jobs
from stream_app.wire.limits import MIB

_T = TypeVar("_T")

# Large jobs and errands can never take all the places, so that small models always have some.
MOST_JOBS, _MOST_LARGE_JOBS, _MOST_ERRANDS = 6, 2, 2
_SMALL_BYTES = 8 * MIB
_QUEUED_BYTES = 96 * MIB
_GARBAGE_BYTES = 32 * MIB

Tenant: TypeAlias = tuple[object, str]
"""A model: whoever holds its partition, and its name."""


class Loaded(NamedTuple):
    model: ServedModel
    outbox: Outbox


class Demand(NamedTuple):
    """What a job is expected to take."""

    nbytes: int
    slow: bool = False
    alone: bool = False
    """It may have killed a worker, so it runs beside no other that may have."""
    errand: bool = False
    """It copies a model to or from a snapshot, and may be stuck for as long as Kafka is."""
    light: bool = False
    """It is so little that handing it to a thread would cost as much as doing it."""

    @property
    def large(self) -> bool:
        return self.slow or self.nbytes > _SMALL_BYTES


class InlineJobs:
    """Runs each job to its end at once, for a replay with nobody else to serve."""

    def start(self, work: Callable[[], _T], patience: float) -> Future[_T]:
        future = Future[_T]()
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
        return future

    def wait(self, seconds: float) -> None:
        """No job is ever left running."""

    def clock(self) -> float:
        return time.monotonic()

    def effort(self) -> float:
        return 0.0


class Capacity:
    def __init__(self, jobs: Jobs, model_bytes: int) -> None:
        self.jobs, self._budget = jobs, model_bytes
        self.partitions = 1
        self.idle_bytes = self._garbage = 0
        self._idle: dict[Tenant, tuple[Loaded, int]] = {}  # the least recently used comes first
        self._running: list[tuple[Future[Any], Demand, float]] = []
        self._line: dict[Tenant, None] = {}  # large jobs that were refused, in order

    @property
    def queue_bytes(self) -> int:
        """How many bytes of records one partition may keep waiting in memory."""
        return _QUEUED_BYTES // max(1, self.partitions)

    def longest_job(self) -> float | None:
        """Give the age in seconds of the oldest job that is running."""
        self._demands()
        return self.jobs.clock() - self._running[0][2] if self._running else None

    def admits(self, tenant: Tenant, demand: Demand) -> bool:
        """Say whether a job may start now. A large one that may not gets a place in the line."""
        running = self._demands()
        if demand.alone and any(each.alone for each in running):
            self._line.pop(tenant, None)
            return False
        if demand.errand and sum(each.errand for each in running) >= _MOST_ERRANDS:
            return False
        if not demand.large:
            return len(running) < MOST_JOBS
        large = [each.nbytes for each in running if each.large]
        room = not large or (
            len(large) < _MOST_LARGE_JOBS and sum(large) + demand.nbytes <= self._budget
        )
        in_turn = not demand.slow or next(iter(self._line), tenant) == tenant
        if room and in_turn and len(running) < MOST_JOBS:
            return True
        self._line.setdefault(tenant)
        return False

    def start(
        self, tenant: Tenant, demand: Demand, work: Callable[[], _T], patience: float
    ) -> Future[_T]:
        self._line.pop(tenant, None)
        if demand.light and not demand.large:
            return InlineJobs().start(work, patience)
        self._make_room(demand.nbytes)
        self.collect()
        since = self.jobs.clock()
        future = self.jobs.start(work, patience)
        self._running.append((future, demand, since))
        return future

    def keep_in_line(self, holder: object, models: Collection[str]) -> None:
        """Take the holder's other models out of the line."""
        self._line = {t: None for t in self._line if t[0] is not holder or t[1] in models}

    def has(self, tenant: Tenant) -> bool:
        return tenant in self._idle

    def peek(self, tenant: Tenant) -> Loaded | None:
        """Give an idle model, which counts as used."""
        if tenant not in self._idle:
            return None
        self._idle[tenant] = entry = self._idle.pop(tenant)
        return entry[0]

    def take(self, tenant: Tenant) -> Loaded | None:
        loaded, nbytes = self._idle.pop(tenant, (None, 0))
        self.idle_bytes -= nbytes
        return loaded

    def keep(self, tenant: Tenant, loaded: Loaded, nbytes: int) -> None:
        """Keep a model until its memory is needed. The store and the journal can give it again."""
        self._idle[tenant] = loaded, nbytes
        self.idle_bytes += nbytes
        # The last one stays even if it is over the budget, or each record would load it.
        self._make_room(0, spared=1)

    def release(self, holder: object) -> None:
        self.keep_in_line(holder, ())
        for tenant in [each for each in self._idle if each[0] is holder]:
            self.evict(tenant)

    def evict(self, tenant: Tenant) -> None:
        self.discard(self._idle.get(tenant, (None, 0))[1])
        self.take(tenant)

    def discard(self, nbytes: int) -> None:
        """Note memory that is no longer used."""
        self._garbage += nbytes

    def collect(self) -> None:
        """Python's collector counts objects, and a fit is a cycle of a few large ones."""
        if self._garbage > _GARBAGE_BYTES:
            self._garbage = 0
            gc.collect()

    def _demands(self) -> list[Demand]:
        self._running = [each for each in self._running if not each[0].done()]
        return [demand for _, demand, _ in self._running]

    def _make_room(self, needed: int, spared: int = 0) -> None:
        room = self._budget - needed - sum(each.nbytes for each in self._demands())
        while len(self._idle) > spared and self.idle_bytes > room:
            self.evict(next(iter(self._idle)))
