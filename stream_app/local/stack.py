"""Kafka and Redis together, for the length of a `with` block."""

import os
import shutil
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from stream_app.local.cache import cache_directory, try_lock
from stream_app.local.errors import LocalError
from stream_app.local.kafka_jars import find_kafka_jars
from stream_app.local.ports import HOST, free_ports
from stream_app.local.programs import find_java, find_redis
from stream_app.local.progress import Progress, to_stderr
from stream_app.local.servers import Server, kafka_server, redis_server

_LOCK = "stream-app.lock"
_KEEP_ABANDONED_SECONDS = 3600


class LocalStack:
    """Real Apache Kafka and Redis as child processes on free loopback ports.

    With a `directory`, data is kept between runs, and so are the ports while they stay free.
    Without one, data is deleted at the end. `progress` is told of each slow step; None is silent.
    What the machine lacks is fetched into the user's cache. Topics are never created implicitly.
    """

    directory: Path
    brokers: str
    redis_url: str
    kafka: Server
    redis: Server

    def __init__(
        self, directory: str | os.PathLike[str] | None = None, progress: Progress | None = to_stderr
    ) -> None:
        self._kept = None if directory is None else Path(directory).expanduser().resolve()
        self._progress = progress or (lambda message: None)
        self._cleanup = ExitStack()

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point stream-app at these servers."""
        return {"STREAM_APP_BROKERS": self.brokers, "STREAM_APP_REDIS_URL": self.redis_url}

    def check(self) -> None:
        """Raise LocalError if either server has ended."""
        self.kafka.check()
        self.redis.check()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._claim_directory(cleanup)
            java = find_java(self._progress)
            jars = find_kafka_jars(java, self._progress)
            redis = find_redis(self._progress)

            self._progress("Starting Kafka and Redis")
            kafka_port, controller_port, redis_port = self._choose_ports()
            self.brokers = f"{HOST}:{kafka_port}"
            self.redis_url = f"redis://{HOST}:{redis_port}/0"
            self.redis = redis_server(redis, self.directory, redis_port)
            self.kafka = kafka_server(java, jars, self.directory, kafka_port, controller_port)
            for server in (self.redis, self.kafka):
                cleanup.callback(server.stop if self._kept else server.kill)
                server.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._cleanup.__exit__(*failure)

    def _claim_directory(self, cleanup: ExitStack) -> None:
        self.directory = self._kept or _new_run_directory()
        if "," in str(self.directory):
            raise LocalError(f"Kafka cannot keep data in {self.directory}: the path has a comma")
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            lock = cleanup.enter_context((self.directory / _LOCK).open("w"))
        except OSError as error:
            raise LocalError(f"cannot keep data in {self.directory}: {error.strerror}") from error
        if not try_lock(lock):
            raise LocalError(f"{self.directory} is in use by another local stack")
        if self._kept is None:
            cleanup.push(self._delete_directory)

    def _delete_directory(self, kind: object, error: BaseException | None, _: object) -> None:
        if not isinstance(error, LocalError):  # whose message points at a log in there
            shutil.rmtree(self.directory, ignore_errors=True)

    def _choose_ports(self) -> list[int]:
        record = self.directory / "ports"
        previous = []
        with suppress(FileNotFoundError, ValueError):
            previous = [int(port) for port in record.read_text().split()]
        ports = free_ports(3, preferred=previous)
        record.write_text(" ".join(map(str, ports)))
        return ports


def _new_run_directory() -> Path:
    """A folder for one run. Those that failed or killed runs left behind are deleted here."""
    runs = cache_directory() / "runs"
    runs.mkdir(exist_ok=True)
    for lock_path in runs.glob(f"*/{_LOCK}"):
        with suppress(FileNotFoundError), lock_path.open() as lock:
            age = time.time() - lock_path.stat().st_mtime
            if age > _KEEP_ABANDONED_SECONDS and try_lock(lock):
                shutil.rmtree(lock_path.parent, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix="run-", dir=runs))
