"""Creating the service's topics, with as many of its preferences as the cluster allows."""

import re
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import product
from typing import Any

from kafka import KafkaAdminClient, errors

from stream_app.adapters.kafka_connection import connect, reaching
from stream_app.adapters.kafka_needs import CREATE, Acl, OwnTopic, own_topics
from stream_app.engine.errors import InputError
from stream_app.settings import Settings
from stream_app.wire import limits

# The most that MSK Serverless takes. Confluent Cloud and Redpanda Cloud take it too.
_HOSTED_MESSAGE_BYTES = 8 * limits.MIB
# The ways in which services refuse a topic's setting.
_BAD_SETTING = (
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
)


def create_topics(settings: Settings, only: Collection[str] | None = None) -> None:
    """Create the topics that are missing, and wait until all their partitions have leaders."""
    wanted = [topic for topic in own_topics(settings) if only is None or topic.name in only]
    names = [topic.name for topic in wanted]
    with reaching(settings), closing(connect(KafkaAdminClient, settings)) as admin:
        existing = {each["name"] for each in admin.describe_topics(names) if each["partitions"]}
        for topic in wanted:
            if topic.name not in existing and (refusal := try_creating(admin, topic, settings)):
                raise InputError(f"cannot create the topic {topic.name}: {refusal}")
        admin.wait_for_topics(names)


def try_creating(admin: Any, topic: OwnTopic, settings: Settings, *, dry: bool = False) -> str:
    """Give the cluster's objection, or nothing if it has none. If `dry`, only ask."""
    layout = {
        "num_partitions": settings.partitions,
        "replication_factor": settings.replication_factor or -1,
    }
    for configs in _offers(topic):
        wanted = {topic.name: layout | {"configs": configs}}
        (answer,) = admin.create_topics(wanted, validate_only=dry, raise_errors=False)["topics"]
        error = errors.for_code(answer["error_code"])
        if not issubclass(error, _BAD_SETTING):
            break
    # If it exists, another worker was quicker.
    if error in (errors.NoError, errors.TopicAlreadyExistsError):
        return ""
    if issubclass(error, errors.AuthorizationError):
        return f"this user lacks {Acl(CREATE, 'topic', topic.name)}"
    said = re.sub(r"\s+", " ", answer.get("error_message") or error.description).rstrip(". ")
    # Too few brokers for the replicas may only mean that some are still starting.
    if error.retriable or error is errors.InvalidReplicationFactorError:
        raise error(f"cannot create the topic {topic.name}: {said}")
    return f"Kafka answers: {said}"


def _offers(topic: OwnTopic) -> Iterator[dict[str, str]]:
    """Give the settings to ask for, best first. Retention is given up last, being about safety."""
    sizes = dict.fromkeys((topic.roomy_bytes, min(topic.roomy_bytes, _HOSTED_MESSAGE_BYTES)))
    choices = [[{key: value}, {}] for key, value in topic.advised.items()]
    choices.append([*({"max.message.bytes": str(size)} for size in sizes), {}])
    for chosen in product(*choices):
        yield {key: value for part in (topic.required, *chosen) for key, value in part.items()}
