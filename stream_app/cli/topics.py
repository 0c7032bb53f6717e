"""Print the topics that the service needs, their settings, and each role's least ACLs.

It needs no server. --commands prints a script for Kafka's own tools, and passes the script's
arguments on to them:

  stream-app topics --commands --worker User:selection > setup.sh
  sh setup.sh --command-config admin.properties
"""

import argparse
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from stream_app.adapters.kafka_needs import (
    ROLES,
    Acl,
    OwnTopic,
    least_acls,
    mapped_topics,
    own_topics,
)
from stream_app.cli.service import add_config, settings_of
from stream_app.cli.terminal import say, say_json, say_table
from stream_app.engine.errors import InputError, quoted
from stream_app.settings import Settings
from stream_app.wire import limits

_ADVISED_REPLICAS = 3
_NOTES = (
    "Read and Write imply Describe. Brokers before Kafka 2.8 also want IdempotentWrite on the "
    "cluster for each role.",
    "A worker starts without its optional ACLs, and warns.",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object")
    form.add_argument(
        "--commands", action="store_true", help="print kafka-topics.sh and kafka-acls.sh commands"
    )
    for role in ROLES:
        parser.add_argument(
            f"--{role}",
            type=_principal,
            default=f"User:{role}",
            metavar="PRINCIPAL",
            help=f"the {role}'s principal in the commands (default: %(default)s)",
        )
    add_config(parser)


def _principal(text: str) -> str:
    if not re.fullmatch(r"\w+:.+", text) or not text.isprintable():
        raise argparse.ArgumentTypeError("must be a type and a name, as in User:alice")
    return text


def run(args: argparse.Namespace) -> None:
    settings = settings_of(args)
    for name in mapped_topics(settings):
        # An ACL for the name * would be one for every topic.
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
            raise InputError(
                f"the mapped topic {quoted(name)} has a name that Kafka does not allow"
            )
    if args.json:
        say_json(_as_object(settings))
    elif args.commands:
        say("set -e")
        for words in _commands(settings, vars(args)):
            say(f'{shlex.join(words)} "$@"')
    else:
        _say_tables(settings)


def _replicas(settings: Settings) -> int:
    return settings.replication_factor or _ADVISED_REPLICAS


def _advised(topic: OwnTopic, settings: Settings) -> dict[str, str]:
    spare = _replicas(settings) >= _ADVISED_REPLICAS
    return {**topic.advised, **({"min.insync.replicas": "2"} if spare else {})}


def _as_object(settings: Settings) -> dict[str, object]:
    topics = [
        {
            "name": topic.name,
            "partitions": settings.partitions,
            "least_partitions": 1 if topic.is_input else settings.partitions,
            "replication_factor": _replicas(settings),
            "least_message_bytes": limits.LEAST_MESSAGE_BYTES,
            "required": topic.required,
            "advised": _advised(topic, settings),
        }
        for topic in own_topics(settings)
    ]
    acls = {role: [acl._asdict() for acl in least_acls(settings, role)] for role in ROLES}
    return {"topics": topics, "acls": acls}


def _say_tables(settings: Settings) -> None:
    topics = (
        [
            topic.name,
            "any" if topic.is_input else str(settings.partitions),
            " ".join(_pairs(topic.required)),
            " ".join(_pairs(_advised(topic, settings))),
        ]
        for topic in own_topics(settings)
    )
    say_table(["topic", "partitions", "required", "advised"], topics)
    say()
    say(
        f"Give each a replication factor of {_replicas(settings)}. Its max.message.bytes must be "
        f"{limits.LEAST_MESSAGE_BYTES} or more, as Kafka's default is. If it is under "
        f"{limits.ASSUMED_MESSAGE_BYTES}, set `max_message_bytes` to it for workers and clients."
    )
    say()
    rows = (
        [
            role,
            f"{resource} {name}",
            ", ".join(acl.operation for acl in acls if acl.without is None),
            ", ".join(acl.operation for acl in acls if acl.without is not None),
        ]
        for role in ROLES
        for (resource, name), acls in _by_resource(least_acls(settings, role)).items()
    )
    say_table(["role", "resource", "required", "optional"], rows)
    say()
    for note in _NOTES:
        say(note)


def _commands(settings: Settings, principals: Mapping[str, str]) -> Iterator[list[str]]:
    """Each option is joined to its value, which can then not be taken for another option."""
    server = f"--bootstrap-server={','.join(settings.broker_list)}"
    for topic in own_topics(settings):
        configs = _pairs({**topic.required, **_advised(topic, settings)})
        yield [
            *("kafka-topics.sh", server, "--create", "--if-not-exists", f"--topic={topic.name}"),
            f"--partitions={settings.partitions}",
            f"--replication-factor={_replicas(settings)}",
            *(f"--config={pair}" for pair in configs),
        ]
    for role in ROLES:
        for (resource, name), acls in _by_resource(least_acls(settings, role)).items():
            yield [
                *("kafka-acls.sh", server, "--add", f"--allow-principal={principals[role]}"),
                f"--{resource}={name}",
                *(f"--operation={acl.operation}" for acl in acls),
            ]


def _pairs(configs: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in configs.items()]


def _by_resource(acls: Iterable[Acl]) -> dict[tuple[str, str], list[Acl]]:
    grouped = defaultdict(list)
    for acl in acls:
        grouped[str(acl.resource), acl.name].append(acl)
    return grouped
