"""Naming the ACL that a refused request lacks."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

from kafka import errors

from stream_app.adapters import kafka_needs as needs
from stream_app.adapters.kafka_needs import READ, ROLES, WRITE, Acl
from stream_app.settings import Settings

IDEMPOTENT_WRITE = "IdempotentWrite on the cluster, which MSK's IAM and Kafka before 2.8 ask for"

_OPERATIONS = {
    "READ": READ,
    "WRITE": WRITE,
    "CREATE": needs.CREATE,
    "DESCRIBE_CONFIGS": needs.DESCRIBE_CONFIGS,
}


def granted_operations(described: dict[str, Any]) -> frozenset[str] | None:
    """Give what this user may do with a described topic, or None if the service does not say."""
    if described["error_code"] == errors.TopicAuthorizationFailedError.errno:
        return frozenset()
    reported = described.get("authorized_operations") or ()
    # It has just been described, so a list without that operation means nothing.
    if "DESCRIBE" not in reported:
        return None
    return frozenset(_OPERATIONS[name] for name in reported if name in _OPERATIONS)


def refused_request(
    error: Exception, settings: Settings, describe: Callable[[list[str]], list[dict[str, Any]]]
) -> str | None:
    """Name the ACL that an error shows to be missing, if it does.

    Kafka does not say which operation it refused, so `describe` asks it what is granted.
    """
    text = str(error)
    if isinstance(error, errors.GroupAuthorizationFailedError):
        return f"Kafka denies this user: a worker needs {needs.group_acl(settings)}"
    # A producer that may write nowhere is refused its id, and that comes as a plain KafkaError.
    no_id = errors.ClusterAuthorizationFailedError.__name__ in text
    if not no_id and not isinstance(error, errors.TopicAuthorizationFailedError):
        return None
    own = {topic.name: topic for topic in needs.own_topics(settings)}
    named = list(own) if no_id else _topics_in(error)
    ours = [name for name in named if name in own]
    granted = {t["name"]: granted_operations(t) or () for t in (describe(ours) if ours else ())}
    if no_id and any(WRITE in each for each in granted.values()):
        return f"Kafka denies this user: it needs {IDEMPOTENT_WRITE}"
    wants = [f"it needs {Acl(READ, 'topic', name)}" for name in named if name not in own]
    for name in ours:
        if no_id and not own[name].is_input and name != settings.own_topics.journal:
            continue
        operations = [WRITE] if no_id else [READ, WRITE]
        lacking = [each for each in operations if each not in granted.get(name, ())]
        wants += _who_needs(own[name], lacking or operations)
    return f"Kafka denies this user: {'; '.join(wants) or text}"


def _topics_in(error: Exception) -> list[str]:
    """kafka-python gives a name, a set of names, or a sentence with a partition in it."""
    first = error.args[0] if error.args else ()
    if isinstance(first, str):
        return re.findall(r"topic='([^']+)'", first) or [first] * (" " not in first)
    return sorted(map(str, first)) if isinstance(first, Collection) else []


def _who_needs(topic: needs.OwnTopic, operations: Iterable[str]) -> list[str]:
    sentences = []
    for operation in operations:
        roles = [role for role in ROLES if operation in topic.uses.get(role, ())]
        who = " or ".join(f"{'an' if role == 'analyst' else 'a'} {role}" for role in roles)
        sentences.append(f"{who} needs {Acl(operation, 'topic', topic.name)}")
    # A worker has been checked as it started, so the reader is more likely one of the others.
    return sorted(sentences, key=lambda sentence: sentence.startswith("a worker"))
