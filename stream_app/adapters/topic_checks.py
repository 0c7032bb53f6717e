"""Judging the partitions, settings and replicas of the topics that exist.

Each rule gives a topic's problems. Topics that share a problem are reported in one line.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from stream_app.adapters.findings import CheckResult
from stream_app.adapters.kafka_needs import DAY_MS, WRITE, OwnTopic, Role
from stream_app.adapters.kafka_survey import TopicSurvey
from stream_app.settings import Settings
from stream_app.wire import limits

_Problems: TypeAlias = Iterator[tuple[Literal["warning", "error"], str]]

_SIZE, _IN_SYNC = "max.message.bytes", "min.insync.replicas"
_TIME, _BYTES = "retention.ms", "retention.bytes"


class _Case(NamedTuple):
    settings: Settings
    role: Role
    topic: OwnTopic
    found: TopicSurvey


def judge_topics(
    settings: Settings, role: Role, topics: Sequence[tuple[OwnTopic, TopicSurvey]]
) -> Iterator[CheckResult]:
    cases = [_Case(settings, role, topic, found) for topic, found in topics if found.leaders]
    for subject, rule, key, fine in _RULES:
        sharing = defaultdict(list)
        for case in cases:
            for problem in rule(case):
                sharing[problem].append(case.topic.name)
        for (level, message), names in sharing.items():
            which = "all topics" if len(names) == len(topics) else ", ".join(names)
            yield CheckResult(level, subject, f"{which}: {message}")
        # What could not be seen is not called fine.
        seen = [case for case in cases if key is None or key in case.found.configs]
        if not sharing and len(seen) == len(topics):
            yield CheckResult("ok", subject, fine)


def _partitions(case: _Case) -> _Problems:
    wanted, count = case.settings.partitions, len(case.found.leaders)
    if case.role == "worker" and not case.topic.is_input and count < wanted:
        advice = f"set it to {count} if models are stored, or else add partitions"
        yield "error", f"`partitions` is {wanted}, but there are only {count}; {advice}"


def _required(case: _Case) -> _Problems:
    for key, value in case.topic.required.items():
        found = case.found.configs.get(key, value)
        if found.lower() != value.lower():
            if case.topic.is_input:
                yield "warning", f"{key} is {found}, which can drop events; set {key}={value}"
            else:
                yield "error", f"{key} is {found}; set {key}={value}"


def _size(case: _Case) -> _Problems:
    size, least = case.found.number(_SIZE), limits.LEAST_MESSAGE_BYTES
    assumed = min(case.settings.max_message_bytes or limits.MIB, limits.ASSUMED_MESSAGE_BYTES)
    if size is None:
        return
    if size < least:
        small = f"{_SIZE} is {size}; set it to {least} or more"
        yield "error" if WRITE in case.topic.uses[case.role] else "warning", small
    elif case.topic.is_input and size < assumed:
        yield (
            "warning",
            f"{_SIZE} is {size}, less than a client without DescribeConfigs assumes; raise it to "
            f"{limits.ASSUMED_MESSAGE_BYTES}, or set `max_message_bytes` for the clients",
        )


def _retention(case: _Case) -> _Problems:
    settings, advised = case.settings, case.topic.advised
    kept, room = case.found.number(_TIME), case.found.number(_BYTES)
    if _BYTES in advised and room is not None and room >= 0:
        yield "warning", f"{_BYTES} is {room}, which can cut the history short; set {_BYTES}=-1"
    if kept is None or kept < 0:
        return
    short = f"{_TIME} is {kept}"
    if case.topic.is_input and kept < DAY_MS:
        yield "warning", f"{short}, so a longer stop of the workers loses events; set {DAY_MS}"
    # A restore needs the journal from the last whole snapshot, while the next is being taken.
    elif case.topic.name == settings.own_topics.journal and kept < 2000 * settings.snapshot_seconds:
        yield (
            "warning",
            f"{short}, under twice `snapshot_seconds`, so models may be lost with Redis; "
            f"set {_TIME}={advised[_TIME]}",
        )
    elif _TIME in advised and kept < int(advised[_TIME]):
        yield (
            "warning",
            f"{short}, under `journal_days`, so audits reach less far back; "
            f"set {_TIME}={advised[_TIME]}, or lower `journal_days`",
        )


def _replicas(case: _Case) -> _Problems:
    replicas, least = case.found.replicas, case.found.number(_IN_SYNC)
    advice = f"use 3 replicas with {_IN_SYNC}=2"
    if least is not None and least > replicas:
        # Newer brokers take the smaller of the two.
        yield "warning", f"{_IN_SYNC} exceeds the replicas, so writes may be refused; {advice}"
    elif replicas == 1:
        yield "warning", f"there is one replica, so a lost disk loses events; {advice}"
    elif least == 1:
        yield "warning", f"{_IN_SYNC} is 1, so a confirmed write can be lost; {advice}"
    elif least is not None and case.found.in_sync < least:
        yield "warning", "too few replicas are in sync, so writes wait; start their brokers"
    elif least == replicas:
        yield "warning", f"{_IN_SYNC} equals the replicas, so no broker may stop; {advice}"


# The subject, the rule, the setting that it must have seen, and what to say if all is well.
_RULES: list[tuple[str, Callable[[_Case], _Problems], str | None, str]] = [
    ("Kafka's partitions", _partitions, None, "there are enough"),
    ("Kafka's topic settings", _required, "cleanup.policy", "they are as required"),
    ("Kafka's message limits", _size, _SIZE, "they are large enough"),
    ("Kafka's retention", _retention, _TIME, "it is long enough"),
    ("Kafka's replicas", _replicas, _IN_SYNC, "a broker can be lost"),
]
