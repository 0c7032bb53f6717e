"""One Kafka node and one Redis, each with a fixed port and folder."""

import json
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from pathlib import Path

from stream_app.local.ports import HOST
from stream_app.local.process import Child, Command

SINGLE_NODE_SETTINGS: dict[str, object] = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,  # how long a restart after a kill waits
    "log.cleaner.dedupe.buffer.size": 8 * 2**20,  # the default takes 128 MiB of heap
}


class Server(Child):
    """A server that can be stopped or killed, and started again on the same port and data."""

    def __init__(self, name: str, command: Command, log: Path, ready_line: str) -> None:
        super().__init__(name, command, log)
        self._ready_line = ready_line

    def start(self) -> None:
        """Return once the server takes requests."""
        if self.running:
            return
        super().start()
        try:
            # Its own log, unlike an open port, cannot be some other server's answer.
            self.wait_until(lambda: self.has_logged(self._ready_line))
        except BaseException:
            self.kill()
            raise


def redis_server(program: Path, directory: Path, port: int) -> Server:
    data = directory / "redis"
    data.mkdir(exist_ok=True)
    settings = {
        "bind": HOST,
        "port": str(port),
        "dir": str(data),
        "appendonly": "yes",
        "appendfsync": "always",
        "save": "",
        "maxmemory-policy": "noeviction",
    }
    arguments = [word for name, value in settings.items() for word in (f"--{name}", value)]
    log = directory / "redis.log"
    return Server("Redis", [program, *arguments], log, "Ready to accept connections")


def kafka_server(
    java: Path,
    jars: Path,
    directory: Path,
    port: int,
    controller: int,
    overrides: Mapping[str, object] | None = None,
    cluster: uuid.UUID | None = None,
) -> Server:
    """One node, by default both broker and controller. Its storage is formatted on first use."""
    data, log = directory / "kafka", directory / "kafka.log"
    properties = directory / "kafka.properties"
    _write_properties(properties, _kafka_settings(data, port, controller) | dict(overrides or {}))
    jvm: Command = [
        java,
        "-Xms64m",
        "-Xmx512m",
        # On a few cores, the optimising compiler and a parallel collector cost more than they save.
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-XX:-UsePerfData",
        f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}",
        "-cp",
        jars / "*",
    ]
    if not (data / "meta.properties").exists():
        cluster_id = urlsafe_b64encode((cluster or uuid.uuid4()).bytes).decode().rstrip("=")
        tool: Command = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}"]
        Child("Formatting Kafka's storage", [*jvm, *tool, "-c", properties], log).run()
    return Server("Kafka", [*jvm, "kafka.Kafka", properties], log, "Kafka Server started")


def _kafka_settings(data: Path, port: int, controller: int) -> dict[str, object]:
    return {
        **SINGLE_NODE_SETTINGS,
        "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller}",
        "advertised.listeners": f"PLAINTEXT://{HOST}:{port}",
        "controller.quorum.voters": f"1@{HOST}:{controller}",
        "log.dirs": data,
    }


def _write_properties(path: Path, settings: dict[str, object]) -> None:
    """Java reads these files as Latin-1 with backslash escapes, as JSON spells them."""
    lines = (f"{name}={json.dumps(str(value))[1:-1]}\n" for name, value in settings.items())
    path.write_text("".join(lines))
