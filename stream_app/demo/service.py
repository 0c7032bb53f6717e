"""Kafka, Redis and a worker as child processes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.request import ProxyHandler, build_opener

from stream_app.local import LocalStack
from stream_app.local.ports import HOST, free_ports
from stream_app.local.process import Child
from stream_app.local.progress import to_stderr
from stream_app.settings import Settings, load_settings

_DIRECT = build_opener(ProxyHandler({}))  # a proxy set in the environment cannot reach loopback
_PORT = "STREAM_APP_HTTP_PORT"


@dataclass(frozen=True)
class Service:
    stack: LocalStack
    worker: Child
    settings: Settings
    environment: dict[str, str]
    """The variables that point other commands at this service."""

    @property
    def address(self) -> str:
        return f"http://{HOST}:{self.settings.http_port}"

    def check(self) -> None:
        """Raise LocalError if any of the three has ended."""
        self.stack.check()
        self.worker.check()

    def is_ready(self) -> bool:
        try:
            _DIRECT.open(f"{self.address}/readyz", timeout=2).close()
        except OSError:
            return False
        return True


@contextmanager
def running_service() -> Iterator[Service]:
    """Of the user's settings only the HTTP port applies: the rest describe some other cluster."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("STREAM_APP_")
    }
    with LocalStack() as stack:
        environment = {**stack.environment, _PORT: os.environ.get(_PORT) or str(free_ports(1)[0])}
        settings = load_settings(environ=environment)
        to_stderr("Starting a worker")
        # -P: a folder named stream_app in the current directory must not stand in for this one.
        command = [sys.executable, "-P", "-m", "stream_app", "worker"]
        worker = Child(
            "The worker", command, stack.directory / "worker.log", inherited | environment
        )
        service = Service(stack, worker, settings, environment)
        worker.start()
        try:
            worker.wait_until(service.is_ready)
            yield service
        except Exception:
            service.check()  # a process that died explains the failure better than its symptom
            raise
        finally:
            worker.stop()
