"""Creating the service's topics, and refusing ones that would break its promises."""

from contextlib import closing
from typing import Any

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource, ConfigResourceType

from stream_app.adapters.kafka_connection import connect, reaching
from stream_app.engine.errors import InputError
from stream_app.settings import Settings
from stream_app.wire import limits

_DAY_MS = 86_400_000


def create_topics(settings: Settings) -> None:
    """Create the topics that are missing, and check those that are there."""
    wanted = _topic_configs(settings)
    with reaching(settings), closing(connect(KafkaAdminClient, settings)) as admin:
        existing = set(admin.list_topics())
        for topic, configs in wanted.items():
            if topic in existing:
                continue
            if not settings.create_topics:
                raise InputError(f"the topic {topic} does not exist, and `create_topics` is off")
            _create(admin, topic, configs, settings)
        admin.wait_for_topics(list(wanted))
        _check_partitions(admin, settings)
        _check_configs(admin, {t: wanted[t] for t in _written_topics(settings) if t in existing})


def _written_topics(settings: Settings) -> list[str]:
    own = settings.own_topics
    return [own.journal, own.decisions, own.retrain, own.dead_letters, own.snapshots]


def _topic_configs(settings: Settings) -> dict[str, dict[str, str]]:
    own = settings.own_topics
    incoming = {"max.message.bytes": str(limits.INPUT_MESSAGE_BYTES), "cleanup.policy": "delete"}
    outgoing = incoming | {
        "max.message.bytes": str(limits.RECORD_BYTES),
        # A rebuild checks itself against the output, so that is kept as long as the journal.
        "retention.ms": str(settings.journal_days * _DAY_MS),
        "retention.bytes": "-1",
    }
    return {
        **dict.fromkeys((own.observations, own.candidates, own.control), incoming),
        **dict.fromkeys((own.decisions, own.retrain, own.dead_letters), outgoing),
        own.journal: outgoing | {"message.timestamp.type": "LogAppendTime"},
        # Kafka compacts no segment that is still being written.
        own.snapshots: {
            "cleanup.policy": "compact",
            "max.message.bytes": str(limits.SNAPSHOT_MESSAGE_BYTES),
            "segment.bytes": str(256 * limits.MIB),
            "segment.ms": str(_DAY_MS // 24),
        },
    }


def _create(admin: Any, topic: str, configs: dict[str, str], settings: Settings) -> None:
    layout = {
        "num_partitions": settings.partitions,
        "replication_factor": settings.replication_factor or -1,
        "configs": configs,
    }
    try:
        admin.create_topics({topic: layout})
    except errors.TopicAlreadyExistsError:
        pass  # Another worker was quicker.
    except (errors.AuthorizationError, errors.PolicyViolationError) as error:
        raise InputError(
            f"Kafka does not let this user create {topic} ({type(error).__name__}); have it "
            f"created with {settings.partitions} partitions and {configs}"
        ) from None


def _check_partitions(admin: Any, settings: Settings) -> None:
    for topic in admin.describe_topics(_written_topics(settings)):
        if len(topic["partitions"]) < settings.partitions:
            raise InputError(
                f"`partitions` is {settings.partitions}, but the topic {topic['name']} has only "
                f"{len(topic['partitions'])}"
            )


def _check_configs(admin: Any, written: dict[str, dict[str, str]]) -> None:
    if not written:
        return
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in written]
    try:
        described = admin.describe_configs(resources, config_filter="all")["topic"]
    except errors.AuthorizationError:
        return
    for topic, configs in described.items():
        found = {key: config["value"] for key, config in configs.items()}
        wrong: list[str] = [
            key
            for key in ("cleanup.policy", "message.timestamp.type")
            if key in written[topic] and found.get(key, written[topic][key]) != written[topic][key]
        ]
        least = limits.LEAST_MESSAGE_BYTES
        if int(found.get("max.message.bytes", least)) < least:
            raise InputError(f"the topic {topic} needs max.message.bytes={least} or more")
        if wrong:
            needs = ", ".join(f"{key}={written[topic][key]}" for key in wrong)
            raise InputError(f"the topic {topic} needs {needs}")
