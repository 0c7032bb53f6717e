"""Whether a role can work on a Kafka cluster: connections, ACLs and the consumer group."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any, TypeAlias

from kafka import KafkaAdminClient, errors

from stream_app.adapters import kafka_needs as needs
from stream_app.adapters.denied import Denied
from stream_app.adapters.findings import CheckResult
from stream_app.adapters.kafka_admin import try_creating
from stream_app.adapters.kafka_connection import connect, explain_failure, reaching
from stream_app.adapters.kafka_needs import CREATE, DESCRIBE_CONFIGS, WRITE, Acl, OwnTopic, Role
from stream_app.adapters.kafka_refusals import IDEMPOTENT_WRITE
from stream_app.adapters.kafka_survey import (
    TopicSurvey,
    connect_to_all,
    knock_at_group,
    refuses_idempotence,
    survey_cluster,
)
from stream_app.adapters.topic_checks import judge_topics
from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings

_Found: TypeAlias = Mapping[str, TopicSurvey]

_ABSENT = errors.UnknownTopicOrPartitionError
_HIDDEN = errors.TopicAuthorizationFailedError


def examine_kafka(settings: Settings, role: Role) -> tuple[list[CheckResult], list[str]]:
    """Report each problem, and raise none. Also give the topics that a worker has yet to create."""
    results: list[CheckResult] = []
    creatable: list[str] = []
    try:
        with reaching(settings), closing(connect(KafkaAdminClient, settings)) as admin:
            for result in _examine(admin, settings, role, creatable):
                results.append(result)
    except (Denied, InputError) as error:
        results.append(CheckResult("error", "Kafka", _plain(error)))
    except Outage as error:
        results.append(CheckResult("unreachable", "Kafka", _plain(error)))
    return results, creatable


def _plain(error: Exception) -> str:
    return str(error).removeprefix("kafka: ")


def _examine(
    admin: Any, settings: Settings, role: Role, creatable: list[str]
) -> Iterator[CheckResult]:
    yield from _security(settings)
    count, lost = connect_to_all(admin)
    own = [topic for topic in needs.own_topics(settings) if role in topic.uses]
    mapped = needs.mapped_topics(settings) if role == "worker" else []
    reachable = len(lost) < count
    found = survey_cluster(admin, [each.name for each in own] + mapped) if reachable else {}
    leaders = {node for each in own if reachable for node in found[each.name].leaders}
    for node, address in lost.items():
        yield _lost_broker(node, address, settings, node in leaders or not reachable)
    if not reachable:
        return
    if not lost:
        yield CheckResult("ok", "Kafka's brokers", f"{count} of {count} answer")
    yield from _acls(admin, settings, role, found)
    yield from _existence(admin, settings, role, own, found, creatable)
    yield from _mapped(mapped, found)
    yield from judge_topics(settings, role, [(t, found[t.name]) for t in own])
    if role == "worker":
        yield _group(admin, settings)
        yield from _webhook_groups(admin, settings)


def _security(settings: Settings) -> Iterator[CheckResult]:
    protocol, mechanism = settings.security_protocol, settings.sasl_mechanism
    if protocol.endswith("SSL"):
        yield CheckResult("ok", "Kafka's TLS", "its certificate is trusted")
    elif protocol == "PLAINTEXT" or mechanism.startswith("SCRAM"):
        yield CheckResult("ok", "Kafka's TLS", "it is not used")
    else:
        exposed = f"{mechanism} credentials travel unencrypted; set `security_protocol` to SASL_SSL"
        yield CheckResult("warning", "Kafka's TLS", exposed)
    if protocol.startswith("SASL"):
        yield CheckResult("ok", "Kafka's sign-in", f"{mechanism} is accepted")


def _lost_broker(node: int, address: str, settings: Settings, needed: bool) -> CheckResult:
    """Work can begin without a broker that leads none of the service's partitions."""
    subject, where = f"Kafka's broker {node}", f"it is advertised as {address}"
    if isinstance(failure := explain_failure(settings, [address]), Denied):
        return CheckResult("error" if needed else "warning", subject, f"{where}: {_plain(failure)}")
    advice = "start it, open the way to it, or correct its `advertised.listeners`"
    message = f"{where}, where it takes no connection; {advice}"
    return CheckResult("unreachable" if needed else "warning", subject, message)


def _acls(admin: Any, settings: Settings, role: Role, found: _Found) -> Iterator[CheckResult]:
    subject = "Kafka's ACLs"
    wanted = [acl for acl in needs.least_acls(settings, role) if acl.resource == "topic"]
    own = {topic.name: topic for topic in needs.own_topics(settings)}
    lacking: dict[str | None, list[Acl]] = defaultdict(list)
    for acl in wanted:
        if _lacks(admin, settings, acl, found[acl.name], own):
            lacking[acl.without].append(acl)
    for loss, acls in lacking.items():
        grant = f"grant this user {_listed(acls)}"
        if loss is None:
            yield CheckResult("error", subject, grant)
        else:
            yield CheckResult("warning", subject, f"{grant}; until then {loss}")
    # With no Write at all, every broker refuses, and that has been said.
    writes = [acl for acl in wanted if acl.operation == WRITE]
    lacked = {acl for acls in lacking.values() for acl in acls}
    unknown = any(each.granted is None and not each.error.errno for each in found.values())
    if not lacked.issuperset(writes) and refuses_idempotence(admin):
        also = f"{_listed(writes)}, and " * any(found[a.name].granted is None for a in writes)
        yield CheckResult("error", subject, f"grant this user {also}{IDEMPOTENT_WRITE}")
    elif unknown:
        doubt = "the service does not list them; compare them with `stream-app topics`"
        yield CheckResult("warning", subject, doubt)
    elif not lacking:
        yield CheckResult("ok", subject, f"none that the {role} needs on topics is missing")


def _lacks(
    admin: Any, settings: Settings, acl: Acl, topic: TopicSurvey, own: Mapping[str, OwnTopic]
) -> bool:
    exists = not topic.error.errno
    # A hidden topic tells nothing of these two, since neither implies Describe.
    if acl.operation == DESCRIBE_CONFIGS:
        return exists and not topic.configs and DESCRIBE_CONFIGS not in (topic.granted or ())
    denied = topic.granted is not None and acl.operation not in topic.granted
    if acl.operation == CREATE:
        # Create on the cluster does as well, and only an attempt shows that.
        return exists and denied and bool(try_creating(admin, own[acl.name], settings, dry=True))
    return denied


def _listed(acls: Iterable[Acl]) -> str:
    return ", ".join(map(str, acls))


def _existence(
    admin: Any,
    settings: Settings,
    role: Role,
    own: list[OwnTopic],
    found: _Found,
    creatable: list[str],
) -> Iterator[CheckResult]:
    subject, absent = "Kafka's topics", [t for t in own if found[t.name].error is _ABSENT]
    for topic in absent:
        if role != "worker":
            why = "start a worker, or have it created"
        elif not settings.create_topics:
            why = "`create_topics` is false, so have it created"
        elif objection := try_creating(admin, topic, settings, dry=True):
            why = f"{objection}; mend that, or have it created"
        else:
            creatable.append(topic.name)
            continue
        message = f"the topic {topic.name} does not exist: {why} as `stream-app topics` shows"
        if topic.name == settings.own_topics.snapshots:
            yield CheckResult("warning", subject, f"{message}; until then {needs.NO_SNAPSHOTS}")
        else:
            yield CheckResult("error", subject, message)
    unready = [
        each.name
        for each in own
        if found[each.name].error not in (errors.NoError, _ABSENT, _HIDDEN)
        or -1 in found[each.name].leaders
    ]
    if unready:
        message = f"no broker leads some partitions of {', '.join(unready)}; start their brokers"
        yield CheckResult("unreachable", subject, message)
    elif creatable:
        yield CheckResult("ok", subject, f"a worker will create {', '.join(creatable)}")
    elif not any(found[each.name].error.errno for each in own):
        yield CheckResult("ok", subject, f"all {len(own)} that the {role} uses exist")


def _mapped(names: list[str], found: _Found) -> Iterator[CheckResult]:
    for name in names:
        error, topic = found[name].error, f"the topic {quoted(name)}"
        if error is _ABSENT:
            message = f"{topic} does not exist; it will be read once it does"
        elif error not in (errors.NoError, _HIDDEN):
            message = f"{topic} cannot be read ({error.message}); check its `[[topics]]` table"
        else:
            continue
        yield CheckResult("warning", "Mapped topics", message)


def _group(admin: Any, settings: Settings) -> CheckResult:
    subject = "Kafka's consumer group"
    answer = knock_at_group(admin, settings, settings.topic_prefix)
    session = f"a `session_seconds` of {settings.session_seconds:g}"
    if answer is None:
        return CheckResult("warning", subject, "it cannot be checked: its coordinator is silent")
    if answer is errors.GroupAuthorizationFailedError:
        return CheckResult("error", subject, f"grant this user {needs.group_acl(settings)}")
    if answer is errors.InvalidSessionTimeoutError:
        bounds = "their group.min.session.timeout.ms and group.max.session.timeout.ms"
        message = f"the brokers refuse {session}; set it between {bounds}"
        return CheckResult("error", subject, message)
    if answer.retriable:
        advice = "check that there are as many brokers as offsets.topic.replication.factor"
        return CheckResult("unreachable", subject, f"it has no coordinator; {advice}")
    if answer in (errors.UnknownMemberIdError, errors.InconsistentGroupProtocolError):
        return CheckResult("ok", subject, f"this user may join it, with {session}")
    return CheckResult("warning", subject, f"it cannot be checked: Kafka answers {answer.message}")


def _webhook_groups(admin: Any, settings: Settings) -> Iterator[CheckResult]:
    for acl in (needs.webhook_acl(settings, name) for name in settings.webhooks):
        if knock_at_group(admin, settings, acl.name) is errors.GroupAuthorizationFailedError:
            message = f"grant this user {acl}; until then {acl.without}"
            yield CheckResult("warning", "Kafka's ACLs", message)
