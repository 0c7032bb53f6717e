"""Jobs in threads."""

import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from stream_app.runtime.capacity import MOST_JOBS

_T = TypeVar("_T")


class ThreadJobs:
    clock = staticmethod(time.monotonic)
    effort = staticmethod(time.thread_time)

    def __init__(self) -> None:
        self._pool = futures.ThreadPoolExecutor(MOST_JOBS, thread_name_prefix="job")
        self._background: set[futures.Future[Any]] = set()

    def start(self, work: Callable[[], _T], patience: float) -> futures.Future[_T]:
        future = self._pool.submit(work)
        self._background = {each for each in self._background if not each.done()}
        self._background |= futures.wait([future], patience).not_done
        return future

    def wait(self, seconds: float) -> None:
        self._background = futures.wait(self._background, seconds, futures.FIRST_COMPLETED).not_done
