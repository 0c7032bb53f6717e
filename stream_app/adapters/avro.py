"""Avro in Confluent's framing, with schemas from a Schema Registry."""

from collections.abc import Iterator, Mapping
from io import BytesIO
from itertools import islice
from typing import Any
from urllib.parse import unquote, urlsplit

from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.ports import AvroReader, Outage
from stream_app.settings import Settings
from stream_app.wire import limits

_HEADER_BYTES = 5
_SCHEMA_NOT_FOUND = 40403


def avro_reader(settings: Settings) -> AvroReader | None:
    """Give a reader if any mapped topic needs one."""
    needed = any(mapping.format == "avro" for mapping in settings.topics)
    return RegistryAvro(settings.schema_registry_url or "") if needed else None


class RegistryAvro:
    def __init__(self, url: str) -> None:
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
            "timeout": 5,
            "max.retries": 0,
        }
        if parts.username:
            password = unquote(parts.password or "")
            config["basic.auth.user.info"] = f"{unquote(parts.username)}:{password}"
        try:
            self._registry = SchemaRegistryClient(config)
        except ValueError:
            raise InputError("`schema_registry_url` must begin with http:// or https://") from None
        self._deserialize = AvroDeserializer(self._registry)

    def __call__(self, message: bytes) -> Mapping[str, Any]:
        if len(message) < _HEADER_BYTES or message[0] != 0:
            raise InputError("not Avro: it does not begin with a schema's id", "not_avro")
        schema = self._fetch_schema(int.from_bytes(message[1:_HEADER_BYTES]))
        try:
            if '"array"' in schema.schema_str or '"map"' in schema.schema_str or schema.references:
                _check_size(message, self._deserialize._get_parsed_schema(schema))
            record = self._deserialize(message)
        except InputError:
            raise
        except Exception as error:  # The decoder raises many types for bytes that do not fit.
            raise InputError(f"not Avro for its schema: {error!r}", "not_avro") from None
        if not isinstance(record, dict):
            raise InputError(f"the Avro value is {quoted(record)}, not a record", "wrong_type")
        return record

    def _fetch_schema(self, schema_id: int) -> Any:
        """Fill the client's cache first, so that an outage is never taken for a bad message."""
        try:
            return self._registry.get_schema(schema_id)
        except Exception as error:
            if getattr(error, "error_code", None) == _SCHEMA_NOT_FOUND:
                raise InputError(f"the registry has no schema {schema_id}", "not_avro") from None
            raise Outage("registry", f"{type(error).__name__}: {error}") from error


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
        for field in schema["fields"]:
            yield True
            yield from _values(decoder, field["type"], named)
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
