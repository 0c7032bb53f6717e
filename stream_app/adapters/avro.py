"""Avro, by fastavro, with the logical types that Kafka Connect's converter names."""

from collections.abc import Callable, Iterator, Mapping
from io import BytesIO
from itertools import islice
from typing import Any

from confluent_kafka.schema_registry.avro import AvroDeserializer
from fastavro import parse_schema, schemaless_reader
from fastavro.io.binary_decoder import BinaryDecoder
from fastavro.read import LOGICAL_READERS

from stream_app.engine.errors import InputError
from stream_app.wire import limits
from stream_app.wire.formats import HEADER_BYTES, Decoded
from stream_app.wire.logical import Shape, shape_of_items, shape_of_type


def decoder(client: Any, schema: Any) -> Callable[[bytes], Decoded]:
    parsed = AvroDeserializer(client)._get_parsed_schema(schema)
    named: dict[str, Any] = {}
    outline = parse_schema(parsed, named)
    text = schema.schema_str
    can_expand = '"array"' in text or '"map"' in text or bool(schema.references)
    shape = _shape(outline, named, {})

    def decode(message: bytes) -> Decoded:
        body = message[HEADER_BYTES:]
        if can_expand:
            _check_size(body, outline, named)
        return Decoded(schemaless_reader(BytesIO(body), parsed, None), shape)

    return decode


def _shape(schema: Any, named: Mapping[str, Any], seen: dict[str, Shape | None]) -> Shape | None:
    if isinstance(schema, list):
        # The decoder does not tell which of several branches a value took.
        branches = [each for each in schema if each != "null"]
        return _shape(branches[0], named, seen) if len(branches) == 1 else None
    if isinstance(schema, str):
        schema = named.get(schema) or {"type": schema}
    kind = schema["type"]
    if (logical := f"{kind}-{schema.get('logicalType')}") in LOGICAL_READERS:
        return None
    name = schema.get("connect.name") or schema.get("name")
    if shape := shape_of_type(logical) or shape_of_type(name, schema.get("connect.parameters")):
        return shape
    if kind in ("array", "map"):
        return shape_of_items(_shape(schema["items" if kind == "array" else "values"], named, seen))
    if kind not in ("record", "error"):
        return None
    if (name := schema["name"]) not in seen:
        shape = seen[name] = Shape()
        seen[name] = shape.add(
            (f["name"], _shape(f["type"], named, seen)) for f in schema["fields"]
        )
    return seen[name]


def _check_size(body: bytes, schema: Any, named: Mapping[str, Any]) -> None:
    """Count the values before any is kept: in Avro, ten bytes can hold a billion nulls."""
    decoder = BinaryDecoder(BytesIO(body))  # type: ignore[no-untyped-call]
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
