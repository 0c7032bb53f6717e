"""All the checks of a deployment, as `stream-app doctor` and a starting worker make them."""

from contextlib import closing, suppress
from typing import NamedTuple

from stream_app.adapters.denied import Denied
from stream_app.adapters.findings import CheckResult
from stream_app.adapters.kafka_checks import examine_kafka
from stream_app.adapters.kafka_log import KafkaLog
from stream_app.adapters.kafka_needs import Role
from stream_app.adapters.redis_checks import examine_redis
from stream_app.adapters.redis_store import RedisStore
from stream_app.adapters.registry import SchemaRegistry, needed_formats
from stream_app.adapters.webhook import trust_for
from stream_app.engine.errors import InputError
from stream_app.runtime.journal.layout import check_layout
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings
from stream_app.wire.webhooks import WebhookSettings

# The registry's framing, with an id that no schema has.
_NO_SCHEMA = bytes(5)
_REGISTRY_SECONDS = 5


class Diagnosis(NamedTuple):
    results: list[CheckResult]
    creatable: list[str]
    """The missing topics that a worker may create."""

    def at(self, *levels: str) -> list[CheckResult]:
        return [result for result in self.results if result.level in levels]

    @property
    def can_work(self) -> bool:
        return not self.at("error", "unreachable")


def diagnose(settings: Settings, role: Role) -> Diagnosis:
    diagnosis = Diagnosis(*examine_kafka(settings, role))
    if role == "worker":
        kafka_answers = any(result.level == "ok" for result in diagnosis.results)
        redis = Diagnosis(examine_redis(settings), [])
        if redis.can_work and kafka_answers and not diagnosis.at("unreachable"):
            redis.results.extend(_layout(settings, kafka_works=diagnosis.can_work))
        diagnosis.results.extend(redis.results + _registry(settings))
        diagnosis.results.extend(_webhook(*each) for each in settings.webhooks.items())
    return diagnosis


def _layout(settings: Settings, *, kafka_works: bool) -> list[CheckResult]:
    subject = "Stored models"
    try:
        with closing(RedisStore(settings)) as store, closing(KafkaLog(settings)) as log:
            check_layout(settings, store, log)
    except InputError as error:
        return [CheckResult("error", subject, str(error))]
    except Denied as error:
        # This is news only from a service that does not list its ACLs.
        return [CheckResult("error", subject, str(error))] if kafka_works else []
    except Outage as error:
        return [CheckResult("unreachable", subject, str(error))]
    return [CheckResult("ok", subject, "none was stored with other `partitions`")]


def _registry(settings: Settings) -> list[CheckResult]:
    """Only the topics that use a registry wait for it, so a worker starts without it."""
    subject = "Schema registry"
    if not settings.schema_registry_url:
        return []
    needed = needed_formats(settings)
    try:
        registry = SchemaRegistry(settings.schema_registry_url, needed, _REGISTRY_SECONDS)
        with suppress(InputError):
            registry.format_of(_NO_SCHEMA)
    except InputError as error:
        return [CheckResult("error" if needed else "warning", subject, str(error))]
    except Outage as error:
        cause = str(error).removeprefix("registry: schema 0: ")
        advice = "Topics that use it wait until the registry at `schema_registry_url` answers"
        return [CheckResult("warning", subject, f"{cause}. {advice}")]
    return [CheckResult("ok", subject, "it answers")]


def _webhook(name: str, webhook: WebhookSettings) -> CheckResult:
    """Nothing is sent, since any request may start a training."""
    subject = f"Webhook {name}"
    for key in ("url", "secret"):
        if not getattr(webhook, key):
            variable = f"STREAM_APP_WEBHOOK_{name}_{key}".upper()
            return CheckResult("error", subject, f"it has no `{key}`; set {variable}")
    try:
        trust_for(webhook)
    except InputError as error:
        return CheckResult("error", subject, str(error))
    return CheckResult("ok", subject, "it has an address and a secret, and was sent nothing")
