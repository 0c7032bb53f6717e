"""The service's settings, from a TOML file and from STREAM_APP_* variables, which win."""

import os
import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from stream_app.engine.errors import InputError, quoted
from stream_app.wire import limits
from stream_app.wire.model_settings import ModelSettings, refuse_unknown
from stream_app.wire.sources import SHARED_SETTINGS, TopicMapping
from stream_app.wire.webhooks import WebhookSettings, check_webhook

_PREFIX = "STREAM_APP_"
_FILE_ONLY = ("defaults", "models", "topics", "webhooks")
_WEBHOOK_VARIABLE = re.compile(r"STREAM_APP_WEBHOOK_([A-Z0-9_]+)_(URL|SECRET)")
_OTHER_VARIABLES = ("STREAM_APP_CONFIG", "STREAM_APP_CACHE_DIR")
# For each Service of its namespace, Kubernetes gives a pod variables that begin with its name.
_KUBERNETES_NAME = re.compile(
    r"STREAM_APP_(PORT.*|SERVICE_.*"
    r"|.+_(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?))"
)
_KUBERNETES_ADDRESS = ("tcp://", "udp://", "sctp://")
_SECRET = (
    "redis_url",
    "sasl_password",
    "oauth_token_url",
    "oauth_client_secret",
    "http_token",
    "schema_registry_url",
    "webhooks",
)
_OAUTH_NEEDS = ("oauth_token_url", "oauth_client_id", "oauth_client_secret")
# RFC 7628 allows these, but for the commas that part them here.
_BROKER = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?")
_EXTENSION = re.compile(r"(?!auth=)[A-Za-z]+=[\x20-\x7e]+")

_Positive = Annotated[int, Meta(ge=1)]


class Topics(Struct, frozen=True):
    """The names of the service's own topics."""

    observations: str
    candidates: str
    control: str
    journal: str
    decisions: str
    retrain: str
    dead_letters: str
    snapshots: str


class Settings(Struct, frozen=True, kw_only=True):
    """docs/settings.md explains each."""

    brokers: Annotated[str, Meta(min_length=1)] = "127.0.0.1:9092"
    redis_url: str = "redis://127.0.0.1:6379/0"
    http_host: str = "127.0.0.1"
    http_port: Annotated[int, Meta(ge=1, le=65535)] = 6066
    http_token: str | None = None
    topic_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}\Z")] = "stream-app"
    partitions: Annotated[int, Meta(ge=1, le=1024)] = 4
    create_topics: bool = True
    replication_factor: _Positive | None = None
    max_message_bytes: Annotated[int, Meta(ge=limits.LEAST_MESSAGE_BYTES)] | None = None
    journal_days: _Positive = 30
    snapshot_seconds: Annotated[float, Meta(ge=1, le=86_400)] = 300.0
    gather_seconds: Annotated[float, Meta(ge=0, le=60)] = 4.5
    save_seconds: Annotated[float, Meta(ge=0, le=3600)] = 120.0
    memory_mib: _Positive = 512
    session_seconds: Annotated[float, Meta(ge=1, le=300)] = 6.0
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal[
        "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"
    ] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: str | None = None
    oauth_token_url: str | None = None
    oauth_client_id: str | None = None
    oauth_client_secret: str | None = None
    oauth_scope: str | None = None
    oauth_audience: str | None = None
    oauth_extensions: str | None = None
    oauth_ca_file: str | None = None
    aws_region: str | None = None
    ssl_ca_file: str | None = None
    ssl_cert_file: str | None = None
    ssl_key_file: str | None = None
    schema_registry_url: str | None = None
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    log_format: Literal["text", "json"] = "text"
    defaults: dict[str, Any] = {}
    models: dict[str, dict[str, Any]] = {}
    topics: list[TopicMapping] = []
    webhooks: dict[str, WebhookSettings] = {}

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{k}={v!r}' for k, v in self.__rich_repr__())})"

    def __rich_repr__(self) -> list[Any]:
        return [(k, v) for k, v in msgspec.structs.asdict(self).items() if k not in _SECRET]

    @property
    def own_topics(self) -> Topics:
        names = (name.replace("_", "-") for name in Topics.__struct_fields__)
        return Topics(*(f"{self.topic_prefix}.{name}" for name in names))

    @property
    def broker_list(self) -> list[str]:
        """The addresses, less a scheme such as SASL_SSL://, which hosted consoles print."""
        return [each.strip().rpartition("://")[2] for each in self.brokers.split(",")]

    @property
    def uses_tokens(self) -> bool:
        return self.sasl_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")

    @property
    def sasl_extensions(self) -> dict[str, str]:
        pairs = (each.strip().partition("=") for each in (self.oauth_extensions or "").split(","))
        return {name: value for name, _, value in pairs if name}

    def for_new_model(self, model: str | None) -> ModelSettings:
        return ModelSettings().updated(self.defaults | self.models.get(model or "", {}))


def load_settings(
    path: str | Path | None = None, environ: Mapping[str, str] = os.environ
) -> Settings:
    """Read and check the settings. The file is `path`, else the one in STREAM_APP_CONFIG."""
    path = path or environ.get("STREAM_APP_CONFIG")
    values = (_read_file(Path(path)) if path else {}) | _read_variables(environ)
    try:
        settings = _with_webhook_variables(msgspec.convert(values, Settings), environ)
        _check(settings)
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"{path or 'settings'}: {error}") from None
    return settings


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
        refuse_unknown(values, Settings.__struct_fields__, "setting")
        tables = values.get("topics")
        for table in tables if isinstance(tables, list) else ():
            if isinstance(table, dict):
                refuse_unknown(table, TopicMapping.__struct_fields__, "topic setting")
        tables = values.get("webhooks")
        for table in tables.values() if isinstance(tables, dict) else ():
            if isinstance(table, dict):
                refuse_unknown(table, WebhookSettings.__struct_fields__, "webhook setting")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return values


def _read_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    fields = {
        _PREFIX + field.name.upper(): field
        for field in msgspec.structs.fields(Settings)
        if field.name not in _FILE_ONLY
    }
    given = {
        name: text
        for name, text in environ.items()
        if name.startswith(_PREFIX) and not _is_from_kubernetes(name, text)
        if not _WEBHOOK_VARIABLE.fullmatch(name)
    }
    for name in given:
        if name.startswith(f"{_PREFIX}WEBHOOK"):
            forms = f"{_PREFIX}WEBHOOK_NAME_URL and {_PREFIX}WEBHOOK_NAME_SECRET"
            raise InputError(f"there is no setting {quoted(name)}; a webhook has {forms}")
    refuse_unknown(given, [*fields, *_OTHER_VARIABLES], "setting")
    values = {}
    for name, field in fields.items():
        if text := given.get(name):
            try:
                # Lax conversion reads numbers, but would also read a password "null" as none.
                exact = field.type == str | None
                values[field.name] = msgspec.convert(text, field.type, strict=exact)
            except msgspec.ValidationError as error:
                raise InputError(f"{name}: {error}") from None
    return values


def _with_webhook_variables(settings: Settings, environ: Mapping[str, str]) -> Settings:
    webhooks = dict(settings.webhooks)
    for variable, text in environ.items():
        if text and (found := _WEBHOOK_VARIABLE.fullmatch(variable)):
            name, key = map(str.lower, found.groups())
            earlier = webhooks.get(name, WebhookSettings())
            webhooks[name] = msgspec.structs.replace(earlier, **{key: text.strip()})
    return msgspec.structs.replace(settings, webhooks=webhooks)


def _is_from_kubernetes(name: str, text: str) -> bool:
    """A Service named stream-app-http even yields STREAM_APP_HTTP_PORT, but with an address."""
    is_address = name.endswith("_PORT") and text.startswith(_KUBERNETES_ADDRESS)
    return is_address or _KUBERNETES_NAME.fullmatch(name) is not None


def _check(settings: Settings) -> None:
    for model in (None, *settings.models):
        try:
            settings.for_new_model(model)
        except InputError as error:
            raise InputError(f"[{f'models.{quoted(model)}' if model else 'defaults'}]: {error}")  # noqa: B904
    for address in settings.broker_list:
        if not (found := _BROKER.fullmatch(address)) or not 0 < int(found[1] or 1) < 65536:
            raise InputError("write `brokers` as host:port,host:port")
    _check_sign_in(settings)
    for name, webhook in settings.webhooks.items():
        check_webhook(name, webhook)
    own = msgspec.structs.astuple(settings.own_topics)
    uses = Counter((mapping.topic, mapping.model) for mapping in settings.topics)
    last = {mapping.topic: mapping for mapping in settings.topics}
    for mapping in settings.topics:
        topic = f"the topic {quoted(mapping.topic)}"
        if mapping.topic in own:
            raise InputError(f"{topic} is the service's own, and cannot be mapped")
        if uses[mapping.topic, mapping.model] > 1:
            raise InputError(f"{topic} is mapped twice onto {quoted(mapping.model)}")
        for name in SHARED_SETTINGS:
            if getattr(last[mapping.topic], name) != getattr(mapping, name):
                raise InputError(f"{topic} is given two values of `{name}`")
        if mapping.registry_formats and not settings.schema_registry_url:
            format = min(mapping.registry_formats)
            raise InputError(f"{topic} has {format}, which needs `schema_registry_url`")


def _check_sign_in(settings: Settings) -> None:
    mechanism, uses_sasl = settings.sasl_mechanism, settings.security_protocol.startswith("SASL")
    user = (settings.sasl_username, settings.sasl_password)
    if not settings.uses_tokens:
        if any(uses_sasl != bool(each) for each in user):
            raise InputError(
                "`sasl_username` and `sasl_password` go with a `security_protocol` of SASL_SSL or "
                "SASL_PLAINTEXT, which needs both"
            )
    elif not uses_sasl:
        raise InputError(f"{mechanism} needs a `security_protocol` of SASL_SSL or SASL_PLAINTEXT")
    elif any(user):
        raise InputError(f"{mechanism} takes neither `sasl_username` nor `sasl_password`")
    if (mechanism == "AWS_MSK_IAM") != bool(settings.aws_region):
        raise InputError("`aws_region` goes with a `sasl_mechanism` of AWS_MSK_IAM, which needs it")
    given = [
        n for n in Settings.__struct_fields__ if n.startswith("oauth_") and getattr(settings, n)
    ]
    if mechanism == "OAUTHBEARER":
        _check_oauth(settings, given)
    elif given:
        raise InputError(f"`{given[0]}` goes with a `sasl_mechanism` of OAUTHBEARER")


def _check_oauth(settings: Settings, given: list[str]) -> None:
    if missing := [f"`{name}`" for name in _OAUTH_NEEDS if name not in given]:
        raise InputError(f"OAUTHBEARER needs {' and '.join(missing)}")
    try:
        url = urlsplit(settings.oauth_token_url or "")
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        sound = False
    if not sound or "@" in url.netloc:
        raise InputError(
            "`oauth_token_url` must be an https:// or http:// address with no password"
        )
    if not all(_EXTENSION.fullmatch(f"{k}={v}") for k, v in settings.sasl_extensions.items()):
        raise InputError("write `oauth_extensions` as name=value,name=value, with letters in names")
