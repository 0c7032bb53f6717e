"""The private parts of Faust, aiokafka and kafka-python that the worker stands on.

An override that nothing calls any more, or an attribute that nothing reads, fails in silence: the
worker might then read aborted messages. So each part is listed with the library's own functions
that must still name it. That also finds an instance's attribute, with no instance and no server.
"""

from importlib.metadata import version
from inspect import unwrap
from pkgutil import resolve_name
from types import CodeType
from typing import Any, NamedTuple

from stream_app.engine.errors import InputError


class PrivatePart(NamedTuple):
    owner: str
    """A module or a class, as `module:Class`."""
    name: str
    used_by: str | None = None
    """A function that must name it. One with no module is a method of the owner."""
    of_instance: bool = False
    """Whether only instances have it, in which case `__init__` must name it."""


_DISTRIBUTIONS = {"faust": "faust-streaming", "aiokafka": "aiokafka", "kafka": "kafka-python"}

_APP = "faust:App"
_CONSUMER = "faust.transport.drivers.aiokafka:Consumer"
_THREAD = "faust.transport.drivers.aiokafka:AIOKafkaConsumerThread"
_THREADED = "faust.transport.consumer:ThreadDelegateConsumer"
_READER = "aiokafka:AIOKafkaConsumer"
_CLIENT = "aiokafka.client:AIOKafkaClient"
_CLUSTER = "aiokafka.cluster:ClusterMetadata"
_COORDINATOR = "aiokafka.consumer.group_coordinator:GroupCoordinator"
_FETCHING = "aiokafka.consumer.fetcher"
_STATE = "aiokafka.consumer.subscription_state"

PARTS = (
    # worker/app.py
    PrivatePart(_APP, "_new_transport", "transport"),
    PrivatePart(_APP, "_create_directories", "on_first_start"),
    PrivatePart("faust.app.base:BootStrategy", "enable_kafka_producer"),
    PrivatePart("faust.assignor:PartitionAssignor", "replicas", "_perform_assignment", True),
    PrivatePart(_CONSUMER, "_new_consumer_thread", f"{_THREADED}.__init__"),
    PrivatePart(_CONSUMER, "_drain_messages", "faust.transport.consumer:Fetcher._fetcher"),
    PrivatePart(_CONSUMER, "seek_to_committed", "perform_seek"),
    PrivatePart(_CONSUMER, "verify_event_path", "verify_all_partitions_active"),
    PrivatePart(_THREADED, "_thread", of_instance=True),
    # worker/feed.py
    PrivatePart(_THREAD, "_create_worker_consumer", "_create_consumer"),
    PrivatePart(_THREAD, "_ensure_consumer"),
    PrivatePart(_READER, "_isolation_level", "start", True),
    PrivatePart(_READER, "_fetch_max_wait_ms", "start", True),
    PrivatePart(_READER, "_subscription", of_instance=True),
    PrivatePart(_READER, "_fetcher", "start", True),
    PrivatePart(_FETCHING, "MemoryRecords", f"{_FETCHING}:Fetcher._proc_fetch_request"),
    PrivatePart(_FETCHING, "PartitionRecords", f"{_FETCHING}:Fetcher._proc_fetch_request"),
    PrivatePart(
        f"{_FETCHING}:PartitionRecords",
        "next_fetch_offset",
        f"{_FETCHING}:FetchResult._update_position",
        True,
    ),
    PrivatePart(
        f"{_FETCHING}:Fetcher", "_max_partition_fetch_bytes", "_get_actions_per_node", True
    ),
    PrivatePart(f"{_STATE}:SubscriptionState", "subscription"),
    PrivatePart(f"{_STATE}:SubscriptionState", "reassignment_in_progress"),
    PrivatePart(f"{_STATE}:Subscription", "assignment"),
    *(PrivatePart(f"{_STATE}:Assignment", name) for name in ("active", "tps", "state_value")),
    *(
        PrivatePart(f"{_STATE}:TopicPartitionState", name)
        for name in ("paused", "has_valid_position", "position")
    ),
    PrivatePart(
        f"{_STATE}:TopicPartitionState", "lso", f"{_FETCHING}:Fetcher._proc_fetch_request", True
    ),
    # worker/isolation.py
    PrivatePart("faust.assignor:PartitionAssignor", "_get_client_metadata", "_perform_assignment"),
    PrivatePart(_READER, "_client", of_instance=True),
    PrivatePart(_READER, "_coordinator", "start", True),
    PrivatePart(_CLIENT, "_metadata_update", "_md_synchronizer"),
    PrivatePart("aiokafka.client", "MetadataRequest", f"{_CLIENT}._metadata_update"),
    PrivatePart(_CLIENT, "force_metadata_update"),
    PrivatePart(_CLIENT, "cluster", of_instance=True),
    PrivatePart(_CLUSTER, "unauthorized_topics", "update_metadata", True),
    PrivatePart(_CLUSTER, "partitions_for_topic"),
    PrivatePart(_CLUSTER, "available_partitions_for_topic"),
    PrivatePart(_COORDINATOR, "_do_fetch_commit_offsets", "_maybe_refresh_commit_offsets"),
    PrivatePart(_COORDINATOR, "_heartbeat_task", "_start_heartbeat_task", True),
    PrivatePart(_COORDINATOR, "request_rejoin"),
    PrivatePart(
        f"{_STATE}:TopicPartitionState",
        "timestamp",
        f"{_FETCHING}:Fetcher._proc_fetch_request",
        True,
    ),
    # adapters/kafka_*.py
    PrivatePart("kafka.net.compat:KafkaNetClient", "_manager", of_instance=True),
    PrivatePart("kafka:KafkaProducer", "_ensure_valid_record_size", "send"),
    PrivatePart("kafka:KafkaAdminClient", "_manager", of_instance=True),
    *(
        PrivatePart("kafka.net.manager:KafkaConnectionManager", name)
        for name in ("run", "send", "get_connection", "wait_for")
    ),
    PrivatePart("kafka:KafkaProducer", "flush", "close"),
)


def check_internals() -> None:
    """Raise InputError if an installed library has lost a part."""
    for part in PARTS:
        if not _is_there(part):
            library = _DISTRIBUTIONS[part.owner.replace(":", ".").partition(".")[0]]
            raise InputError(
                f"{library} {version(library)} no longer has or uses "
                f"{part.owner.replace(':', '.')}.{part.name}, which the worker needs. "
                f"Install the version of {library} in stream-app's constraints.txt."
            )


def users_of(part: PrivatePart) -> list[str]:
    """Give the full names of the functions that must name the part."""
    users = filter(None, ("__init__" if part.of_instance else None, part.used_by))
    return [user if ":" in user else f"{part.owner}.{user}" for user in users]


def _is_there(part: PrivatePart) -> bool:
    try:
        defined = part.of_instance or hasattr(resolve_name(part.owner), part.name)
        codes = (function_at(user).__code__ for user in users_of(part))
        return defined and all(part.name in _names_in(code) for code in codes)
    except (ImportError, AttributeError):
        return False


def function_at(name: str) -> Any:
    """Give the plain function behind a method, a property or one of Faust's tasks."""
    found = resolve_name(name)
    return unwrap(getattr(found, "fget", None) or getattr(found, "fun", found))


def _names_in(code: CodeType) -> set[str]:
    """Before Python 3.12, a comprehension has code of its own."""
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)
