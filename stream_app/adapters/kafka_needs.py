"""What the service needs of Kafka: each topic's settings, and each role's least ACLs.

`stream-app topics` prints this table, a worker creates topics by it, and the checks judge by it.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias, get_args

from stream_app.settings import Settings
from stream_app.wire import limits

Role: TypeAlias = Literal["producer", "analyst", "worker"]
ROLES: tuple[Role, ...] = get_args(Role)

READ, WRITE, CREATE, DESCRIBE_CONFIGS = "Read", "Write", "Create", "DescribeConfigs"
DAY_MS = 86_400_000


class Acl(NamedTuple):
    """Read and Write each imply Describe, which is therefore never listed."""

    operation: str
    resource: Literal["topic", "group"]
    name: str
    without: str | None = None
    """What is lost without it, if the role can still work."""

    def __str__(self) -> str:
        return f"{self.operation} on the {self.resource} {self.name}"


class OwnTopic(NamedTuple):
    name: str
    required: Mapping[str, str]
    advised: Mapping[str, str]
    roomy_bytes: int
    """The `max.message.bytes` under which nothing has to be split."""
    uses: Mapping[Role, tuple[str, ...]]

    @property
    def is_input(self) -> bool:
        """An input may have any number of partitions. The others need `partitions`."""
        return WRITE not in self.uses["worker"]


def own_topics(settings: Settings) -> list[OwnTopic]:
    own, delete = settings.own_topics, {"cleanup.policy": "delete"}
    # A rebuild checks itself against the output, so that is kept as long as the journal.
    kept = {"retention.ms": str(settings.journal_days * DAY_MS), "retention.bytes": "-1"}
    # Kafka compacts no segment that is still being written.
    segments = {"segment.bytes": str(256 * limits.MIB), "segment.ms": str(DAY_MS // 24)}
    workers: dict[Role, tuple[str, ...]] = {"worker": (READ, WRITE)}

    def incoming(name: str, *writers: Role) -> OwnTopic:
        uses: dict[Role, tuple[str, ...]] = {"worker": (READ,), **dict.fromkeys(writers, (WRITE,))}
        return OwnTopic(name, delete, {}, limits.INPUT_MESSAGE_BYTES, uses)

    def outgoing(name: str, *readers: Role) -> OwnTopic:
        uses = workers | dict.fromkeys(readers, (READ,))
        return OwnTopic(name, delete, kept, limits.RECORD_BYTES, uses)

    stamped = delete | {"message.timestamp.type": "LogAppendTime"}
    compact = {"cleanup.policy": "compact"}
    return [
        incoming(own.observations, "producer"),
        incoming(own.candidates, "producer", "analyst"),
        incoming(own.control, "analyst"),
        OwnTopic(own.journal, stamped, kept, limits.RECORD_BYTES, workers),
        outgoing(own.decisions, "producer", "analyst"),
        outgoing(own.retrain, "analyst"),
        outgoing(own.dead_letters, "analyst"),
        OwnTopic(own.snapshots, compact, segments, limits.SNAPSHOT_MESSAGE_BYTES, workers),
    ]


def mapped_topics(settings: Settings) -> list[str]:
    return list(dict.fromkeys(mapping.topic for mapping in settings.topics))


NO_SNAPSHOTS = "no snapshots are taken, so only the journal can stand in for a lost Redis"


def least_acls(settings: Settings, role: Role) -> list[Acl]:
    topics, own = own_topics(settings), settings.own_topics
    if role != "worker":
        return [Acl(use, "topic", each.name) for each in topics for use in each.uses.get(role, ())]
    losses = {
        (READ, own.dead_letters): "the dashboard cannot show dead letters",
        (WRITE, own.snapshots): NO_SNAPSHOTS,
    }
    unchecked = "the topic's settings are not checked, and its limit is assumed"
    more = {DESCRIBE_CONFIGS: unchecked}
    if settings.create_topics:
        more[CREATE] = "a missing topic cannot be created (set `create_topics` to false to say so)"
    return [
        *(
            Acl(use, "topic", each.name, losses.get((use, each.name)) or more.get(use))
            for each in topics
            for use in (*each.uses[role], *more)
        ),
        *(Acl(READ, "topic", name, "its models get no rows") for name in mapped_topics(settings)),
        group_acl(settings),
        *(webhook_acl(settings, name) for name in settings.webhooks),
    ]


def group_acl(settings: Settings) -> Acl:
    return Acl(READ, "group", settings.topic_prefix)


def webhook_acl(settings: Settings, name: str) -> Acl:
    """This group has no members. Its offsets say how far the webhook's deliveries have come."""
    group = f"{settings.topic_prefix}.webhook.{name}"
    return Acl(READ, "group", group, f"the webhook {name} gets no triggers")
