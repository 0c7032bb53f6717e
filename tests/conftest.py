"""Real Kafka and Redis for the tests: containers where Docker answers, else the local stack.

TEST_SERVERS=local or =docker chooses by hand. Servers that do not start fail the tests.
"""

import os
from contextlib import closing, contextmanager
from typing import NamedTuple

import pytest

from stream_app.local import LocalStack
from stream_app.local.kafka_jars import KAFKA_VERSION
from stream_app.local.ports import HOST, free_ports
from stream_app.local.servers import SINGLE_NODE_SETTINGS

# These are slow, or need Prometheus or the git history, so other make targets name them.
collect_ignore = ["hosted", "monitoring", "releases"]


class Servers(NamedTuple):
    brokers: str
    redis_url: str


@pytest.fixture(scope="session")
def servers():
    """Shared by the whole run, so give each test a topic prefix of its own."""
    backends = {"docker": _containers, "local": LocalStack}
    choice = os.environ.get("TEST_SERVERS") or ("docker" if _has_docker() else "local")
    if choice not in backends:
        pytest.fail(f"TEST_SERVERS is {choice!r}; choose docker or local")
    with backends[choice]() as started:
        yield Servers(started.brokers, started.redis_url)


def _has_docker():
    from docker.errors import DockerException
    from testcontainers.core.docker_client import DockerClient

    try:
        with closing(DockerClient(timeout=5).client) as client:
            return client.ping()
    except (DockerException, OSError):
        return False


@contextmanager
def _containers():
    # Kafka must know the address that clients use before it starts, so the ports are chosen here.
    kafka_port, redis_port = free_ports(2)
    settings = {
        **SINGLE_NODE_SETTINGS,
        "listeners": "PLAINTEXT://:9092,INTERNAL://localhost:9094,CONTROLLER://localhost:9093",
        "advertised.listeners": f"PLAINTEXT://{HOST}:{kafka_port},INTERNAL://localhost:9094",
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"
        ),
        "inter.broker.listener.name": "INTERNAL",
        "controller.quorum.voters": "1@localhost:9093",
    }
    kafka = _container(f"apache/kafka:{KAFKA_VERSION}", 9092, kafka_port, "Kafka Server started")
    for name, value in settings.items():
        kafka.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
    redis = _container("redis:8", 6379, redis_port, "Ready to accept connections")
    redis.with_command("redis-server --appendonly yes --maxmemory-policy noeviction")
    with kafka, redis:
        yield Servers(f"{HOST}:{kafka_port}", f"redis://{HOST}:{redis_port}/0")


def _container(image, port, host_port, ready_line):
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    container = DockerContainer(image).waiting_for(LogMessageWaitStrategy(ready_line))
    # with_bind_ports would publish on every interface; this mapping goes to Docker as it is.
    container.ports[f"{port}/tcp"] = (HOST, host_port)
    return container
