"""Avro in Confluent's framing, with schemas from a Schema Registry.

Looking a schema up and decoding with it are kept apart, so that the registry's trouble is never
taken for a bad message. A look-up fetches all that the schema refers to, in a thread of its own.
It can blame the message in only two ways: the registry says that it has no such id, or that the
schema is not Avro. Anything else is an Outage.
"""

import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from io import BytesIO
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.ports import AvroReader, Outage
from stream_app.settings import Settings
from stream_app.wire import limits

_HEADER_BYTES = 5
_SCHEMA_NOT_FOUND = 40403
_TIMEOUT_SECONDS = 5
# An answer that trickles in never times out, so its look-up is replaced after this long.
_ABANDON_SECONDS = 60.0
_PATIENCE_SECONDS = 0.25
# An id that the registry lacks may be its next, so it is soon asked again.
_REFUSAL_SECONDS = 1.0
_MOST_LOOKUPS = 1000


def avro_reader(settings: Settings, patience: float = _PATIENCE_SECONDS) -> AvroReader | None:
    """Give a reader if any mapped topic needs one. By default it suits the worker's loop."""
    needed = any(mapping.format == "avro" for mapping in settings.topics)
    return RegistryAvro(settings.schema_registry_url or "", patience) if needed else None


class _AvroSchema(NamedTuple):
    parsed: Any
    can_expand: bool


@dataclass
class _Lookup:
    failure: str | None
    """Why the last look-up of this schema failed, which may be this one."""
    began: float = field(default_factory=time.monotonic)
    ended: threading.Event = field(default_factory=threading.Event)
    schema: _AvroSchema | None = None
    refusal: str | None = None
    """Why no message with this id can be read."""
    first_refused: float | None = None

    def is_spent(self) -> bool:
        if not self.ended.is_set():
            return time.monotonic() - self.began > _ABANDON_SECONDS
        if self.first_refused is not None:
            return time.monotonic() - self.first_refused > _REFUSAL_SECONDS
        return self.failure is not None


class RegistryAvro:
    """For one thread. It waits `patience` seconds for a new schema, and never for a retry."""

    def __init__(self, url: str, patience: float = _ABANDON_SECONDS) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient
            from confluent_kafka.schema_registry.avro import AvroDeserializer
        except ImportError:
            raise InputError(
                "Avro needs stream-app's `avro` extra: pip install '.[avro]'"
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
        try:
            self._registry: Any = SchemaRegistryClient(config)
        except ValueError:
            raise InputError("`schema_registry_url` must begin with http:// or https://") from None
        self._parse = AvroDeserializer(self._registry)._get_parsed_schema
        self._patience = patience
        self._schemas: dict[int, _AvroSchema] = {}
        self._lookups: dict[int, _Lookup] = {}

    def __call__(self, message: bytes) -> Mapping[str, Any]:
        from fastavro import schemaless_reader

        if len(message) < _HEADER_BYTES or message[0] != 0:
            raise InputError("not Avro: it does not begin with a schema's id", "not_avro")
        schema_id = int.from_bytes(message[1:_HEADER_BYTES])
        schema = self._schemas.get(schema_id) or self._await_schema(schema_id)
        try:
            if schema.can_expand:
                _check_size(message, schema.parsed)
            record = schemaless_reader(BytesIO(message[_HEADER_BYTES:]), schema.parsed, None)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # The decoder raises many types for bytes that do not fit.
            raise InputError(f"not Avro for its schema: {error!r}", "not_avro") from None
        if not isinstance(record, dict):
            raise InputError(f"the Avro value is {quoted(record)}, not a record", "wrong_type")
        return record

    def _await_schema(self, schema_id: int) -> _AvroSchema:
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
            raise InputError(lookup.refusal, "not_avro")
        raise Outage("registry", f"schema {schema_id}: {lookup.failure or 'no answer yet'}")

    def _look_up(self, schema_id: int, lookup: _Lookup) -> None:
        schema = None
        try:
            schema = self._registry.get_schema(schema_id)
            if schema.schema_type in ("JSON", "PROTOBUF"):
                lookup.refusal = f"not Avro: schema {schema_id} is {schema.schema_type}"
            else:
                parsed, text = self._parse(schema), schema.schema_str or ""
                can_expand = '"array"' in text or '"map"' in text or bool(schema.references)
                lookup.schema = _AvroSchema(parsed, can_expand)
            lookup.failure = None
        except Exception as error:
            if schema is None and getattr(error, "error_code", None) == _SCHEMA_NOT_FOUND:
                lookup.failure, lookup.refusal = None, f"the registry has no schema {schema_id}"
            else:
                # The client keeps any answer that is JSON, even if it is of no use.
                self._registry.clear_caches()
                lookup.failure = _failure(error, in_references=bool(schema and schema.references))
        finally:
            lookup.ended.set()


def _failure(error: Exception, *, in_references: bool) -> str:
    where = ", for it or a schema that it refers to" if in_references else ""
    status = getattr(error, "http_status_code", None)
    if status in (401, 403):
        return f"HTTP {status}{where}; check the user and password in `schema_registry_url`"
    if status is not None:
        return f"HTTP {status}{where}: {quoted(getattr(error, 'error_message', ''))}"
    return f"no usable answer{where}: {type(error).__name__} {quoted(str(error))}"


def _check_size(message: bytes, schema: Any) -> None:
    """Count the values before any is kept: in Avro, ten bytes can hold a billion nulls."""
    from fastavro import parse_schema
    from fastavro.io.binary_decoder import BinaryDecoder

    named: dict[str, Any] = {}
    schema = parse_schema(schema, named)
    decoder = BinaryDecoder(BytesIO(message[_HEADER_BYTES:]))  # type: ignore[no-untyped-call]
    if any(islice(_values(decoder, schema, named), limits.NESTED_VALUES, None)):
        raise InputError(
            f"its nested values are more than the limit of {limits.NESTED_VALUES:,}", "too_large"
        )


def _values(decoder: Any, schema: Any, named: Mapping[str, Any]) -> Iterator[bool]:
    """Read past one value, and yield once for each that is nested in it."""
    if isinstance(schema, list):
        schema = schema[decoder.read_index()]
    if isinstance(schema, str):
        schema = named.get(schema) or {"type": schema}
    kind = schema["type"]
    if kind in ("record", "error"):
        for each in schema["fields"]:
            yield True
            yield from _values(decoder, each["type"], named)
    elif kind in ("array", "map"):
        decoder.read_array_start()
        for _ in decoder.iter_array():
            yield True
            if kind == "map":
                decoder.read_bytes()
            yield from _values(decoder, schema["items" if kind == "array" else "values"], named)
    elif kind == "fixed":
        decoder.read_fixed(schema["size"])
    else:
        getattr(decoder, "read_bytes" if kind == "string" else f"read_{kind}")()
