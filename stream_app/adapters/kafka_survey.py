"""Asking a cluster how it is set up, and what it allows this user. Nothing here writes to it."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from kafka import errors
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.protocol.consumer import JoinGroupRequest
from kafka.protocol.metadata import FindCoordinatorRequest
from kafka.protocol.producer import InitProducerIdRequest

from stream_app.adapters.kafka_refusals import granted_operations
from stream_app.settings import Settings

_CONNECT_MS = 5000
_COORDINATOR_SECONDS = 5
_UNSUPPORTED = (errors.IncompatibleBrokerVersion, errors.UnsupportedVersionError)


class TopicSurvey(NamedTuple):
    error: Any
    """The class of Kafka's error, which may be NoError."""
    granted: frozenset[str] | None
    """None if the service does not say."""
    leaders: list[int]
    """One for each partition, and -1 where there is none."""
    replicas: int
    in_sync: int
    """Like `replicas`, the fewest of any partition."""
    configs: Mapping[str, str]
    """Empty if they may not or cannot be asked for."""

    def number(self, key: str) -> int | None:
        try:
            return int(self.configs[key])
        except (KeyError, ValueError):
            return None


def connect_to_all(admin: Any) -> tuple[int, dict[int, str]]:
    """Count the advertised brokers, and give the address of each that takes no connection.

    The client's later requests go to brokers that did.
    """
    manager = admin._manager
    brokers = manager.cluster.brokers()

    async def attempt() -> dict[int, str]:
        lost = {}
        connections = [manager.get_connection(each.node_id, _CONNECT_MS) for each in brokers]
        for broker, connection in zip(brokers, connections, strict=True):
            try:
                await manager.wait_for(connection.init_future, _CONNECT_MS)
            except (errors.KafkaError, OSError):
                host = f"[{broker.host}]" if ":" in broker.host else broker.host
                lost[broker.node_id] = f"{host}:{broker.port}"
        return lost

    return len(brokers), manager.run(attempt)


def survey_cluster(admin: Any, names: list[str]) -> dict[str, TopicSurvey]:
    described = admin.describe_topics(names)
    configs = _configs(admin, [topic["name"] for topic in described if not topic["error_code"]])
    return {
        topic["name"]: TopicSurvey(
            errors.for_code(topic["error_code"]),
            granted_operations(topic),
            [each["leader_id"] for each in topic["partitions"]],
            min((len(each["replica_nodes"]) for each in topic["partitions"]), default=0),
            min((len(each["isr_nodes"]) for each in topic["partitions"]), default=0),
            configs.get(topic["name"], {}),
        )
        for topic in described
    }


def _configs(admin: Any, names: list[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    try:
        found = admin.describe_configs(resources, config_filter="all") if names else {}
    except _UNSUPPORTED:
        return {}
    return {
        topic: {key: each["value"] for key, each in configs.items() if each["value"] is not None}
        for topic, configs in found.get("topic", {}).items()
    }


def knock_at_group(admin: Any, settings: Settings, group: str) -> Any:
    """Give the class of the error with which the group turns away a member that it never had.

    A broker first checks the ACL and the session's length, and only then finds the member unknown.
    So this tells both without any right to read the broker's settings, and starts no rebalance.
    Give None if no answer comes, since another kind of server may not expect the question.
    """
    session_ms = int(settings.session_seconds * 1000)
    deadline = time.monotonic() + _COORDINATOR_SECONDS
    while True:
        found = _ask(admin, FindCoordinatorRequest(key=group, max_version=3))
        code = found.error_code
        if not code:
            join = JoinGroupRequest(
                group_id=group,
                session_timeout_ms=session_ms,
                rebalance_timeout_ms=session_ms,
                member_id="stream-app-check",
                group_instance_id=None,
                protocol_type="consumer",
                protocols=[("faust", b"")],
                max_version=5,
            )
            try:
                code = _ask(admin, join, found.node_id).error_code
            except errors.KafkaError:
                return None
        # A new cluster has no coordinator until a moment after it is first asked for one.
        if not errors.for_code(code).retriable or time.monotonic() > deadline:
            return errors.for_code(code)
        time.sleep(0.05)


def refuses_idempotence(admin: Any) -> bool:
    """Ask for a producer's id, as every producer does before it writes."""
    request = InitProducerIdRequest(transactional_id=None, transaction_timeout_ms=0, max_version=1)
    try:
        return bool(_ask(admin, request).error_code == errors.ClusterAuthorizationFailedError.errno)
    except errors.KafkaError:
        return False


def _ask(admin: Any, request: Any, node: int | None = None) -> Any:
    return admin._manager.run(admin._manager.send, request, node)
