"""Messages in Confluent's framing, with schemas from a Schema Registry.

Looking a schema up and decoding with it are kept apart, so that the registry's trouble is never
taken for a bad message. A look-up fetches all that the schema refers to, in a thread of its own.
It can blame the message in only two ways: the registry says that it has no such id, or that the
schema is of another format. Anything else is an Outage.
"""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote, urlsplit

from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings
from stream_app.wire.formats import HEADER_BYTES, Decoded, MissingExtra, RegistryFormat, needing

_Decode: TypeAlias = Callable[[bytes], Decoded]

_SCHEMA_NOT_FOUND = 40403
_TIMEOUT_SECONDS = 5
# An answer that trickles in never times out, so its look-up is replaced after this long.
_ABANDON_SECONDS = 60.0
_PATIENCE_SECONDS = 0.25
# An id that the registry lacks may be its next, so it is soon asked again.
_REFUSAL_SECONDS = 1.0
_MOST_LOOKUPS = 1000


class _Dialect(NamedTuple):
    title: str
    schema_type: str
    extra: str
    refusal: str


# Each has a module of its name, whose `decoder` takes a registry's client and a schema.
_FORMATS: dict[RegistryFormat, _Dialect] = {
    "avro": _Dialect("Avro", "AVRO", "avro", "not_avro"),
    "json_schema": _Dialect("JSON Schema", "JSON", "json-schema", "not_json"),
    "protobuf": _Dialect("Protobuf", "PROTOBUF", "protobuf", "not_protobuf"),
}


def registry_reader(settings: Settings) -> "SchemaRegistry | None":
    """Give a reader that suits the worker's loop, if any mapped topic needs one."""
    if formats := needed_formats(settings):
        return SchemaRegistry(settings.schema_registry_url or "", formats, _PATIENCE_SECONDS)
    return None


def needed_formats(settings: Settings) -> list[RegistryFormat]:
    return sorted({each for mapping in settings.topics for each in mapping.registry_formats})


def is_framed(message: bytes) -> bool:
    return len(message) >= HEADER_BYTES and message[0] == 0


class _Known(NamedTuple):
    format: RegistryFormat
    decode: _Decode | MissingExtra


@dataclass
class _Lookup:
    failure: str | None
    """Why the last look-up of this schema failed, which may be this one."""
    began: float = field(default_factory=time.monotonic)
    ended: threading.Event = field(default_factory=threading.Event)
    schema: _Known | None = None
    refusal: str | None = None
    """Why no message with this id can be read."""
    first_refused: float | None = None

    def is_spent(self) -> bool:
        if not self.ended.is_set():
            return time.monotonic() - self.began > _ABANDON_SECONDS
        if self.first_refused is not None:
            return time.monotonic() - self.first_refused > _REFUSAL_SECONDS
        return self.failure is not None


class SchemaRegistry:
    """For one thread. It waits `patience` seconds for a new schema, and never for a retry.

    It is not made unless the libraries of all the `formats` are installed.
    """

    def __init__(
        self, url: str, formats: Iterable[RegistryFormat] = (), patience: float = _ABANDON_SECONDS
    ) -> None:
        try:
            for format in formats:
                _module(format)
            from confluent_kafka.schema_registry import SchemaRegistryClient
        except MissingExtra as error:
            raise InputError(str(error)) from None
        except ImportError:
            raise InputError(
                "a schema registry needs stream-app's `avro`, `json-schema` or `protobuf` extra, "
                "as in: pip install '.[avro]'"
            ) from None
        # Credentials are taken out of the address, which may appear in error messages.
        parts = urlsplit(url)
        config: dict[str, Any] = {
            "url": parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(),
            "timeout": _TIMEOUT_SECONDS,
            "max.retries": 0,
        }
        if parts.username:
            password = unquote(parts.password or "")
            config["basic.auth.user.info"] = f"{unquote(parts.username)}:{password}"
        self._new_client: Callable[[], Any] = lambda: SchemaRegistryClient(config)
        try:
            self._client: Any = self._new_client()
        except ValueError:
            raise InputError("`schema_registry_url` must begin with http:// or https://") from None
        self._patience = patience
        self._schemas: dict[int, _Known] = {}
        self._lookups: dict[int, _Lookup] = {}

    def __call__(self, message: bytes, format: RegistryFormat) -> Decoded:
        title, _, _, code = _FORMATS[format]
        try:
            schema = self._schema_of(message)
        except InputError as error:
            raise InputError(f"not {title}: {error}", code) from None
        if schema.format != format:
            other = f"schema {_schema_id(message)} is {_FORMATS[schema.format].title}"
            raise InputError(f"not {title}: {other}", code)
        if isinstance(schema.decode, MissingExtra):
            raise MissingExtra(str(schema.decode))
        try:
            return schema.decode(message)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Decoders raise many types for bytes that do not fit.
            raise InputError(f"not {title} for its schema: {error!r}", code) from None

    def format_of(self, message: bytes) -> RegistryFormat:
        return self._schema_of(message).format

    def _schema_of(self, message: bytes) -> _Known:
        if not is_framed(message):
            raise InputError("it does not begin with a schema's id")
        schema_id = _schema_id(message)
        return self._schemas.get(schema_id) or self._await_schema(schema_id)

    def _await_schema(self, schema_id: int) -> _Known:
        lookup = self._lookups.pop(schema_id, None)
        if lookup is None or lookup.is_spent():
            lookup = _Lookup(lookup.failure if lookup else None)
            patience = 0 if lookup.failure else self._patience
            threading.Thread(target=self._look_up, args=(schema_id, lookup), daemon=True).start()
            lookup.ended.wait(patience)
        if lookup.schema is not None:
            self._schemas[schema_id] = lookup.schema
            return lookup.schema
        self._lookups[schema_id] = lookup
        if len(self._lookups) > _MOST_LOOKUPS:
            del self._lookups[next(iter(self._lookups))]
        if lookup.refusal is not None:
            lookup.first_refused = lookup.first_refused or time.monotonic()
            raise InputError(lookup.refusal)
        raise Outage("registry", f"schema {schema_id}: {lookup.failure or 'no answer yet'}")

    def _look_up(self, schema_id: int, lookup: _Lookup) -> None:
        schema = None
        try:
            schema = self._client.get_schema(schema_id)
            kind = schema.schema_type or "AVRO"
            if format := next((f for f in _FORMATS if _FORMATS[f].schema_type == kind), None):
                lookup.schema = _Known(format, self._decoder(format, schema_id, schema))
            else:
                lookup.refusal = f"schema {schema_id} is of the type {quoted(kind)}"
            lookup.failure = None
        except Exception as error:
            if schema is None and getattr(error, "error_code", None) == _SCHEMA_NOT_FOUND:
                lookup.failure, lookup.refusal = None, f"the registry has no schema {schema_id}"
            else:
                # A client keeps any answer that is JSON, even if it is of no use.
                self._client.clear_caches()
                lookup.failure = _failure(error, in_references=bool(schema and schema.references))
        finally:
            lookup.ended.set()

    def _decoder(self, format: RegistryFormat, schema_id: int, schema: Any) -> Any:
        try:
            decoder = _module(format).decoder
        except MissingExtra as error:
            return error
        if format == "protobuf":
            # A client keeps a schema by its id alone, whichever form was asked for.
            client = self._new_client()
            return decoder(client, client.get_schema(schema_id, fmt="serialized"))
        return decoder(self._client, schema)


def _schema_id(message: bytes) -> int:
    return int.from_bytes(message[1:HEADER_BYTES])


def _module(format: RegistryFormat) -> Any:
    with needing(_FORMATS[format].extra, _FORMATS[format].title):
        import_module("confluent_kafka.schema_registry")
        return import_module(f"stream_app.adapters.{format}")


def _failure(error: Exception, *, in_references: bool) -> str:
    where = ", for it or a schema that it refers to" if in_references else ""
    status = getattr(error, "http_status_code", None)
    if status in (401, 403):
        return f"HTTP {status}{where}; check the user and password in `schema_registry_url`"
    if status is not None:
        return f"HTTP {status}{where}: {quoted(getattr(error, 'error_message', ''))}"
    return f"no usable answer{where}: {type(error).__name__} {quoted(str(error))}"
