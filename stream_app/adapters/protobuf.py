"""Protobuf, read with the descriptors that a registry holds, so that no code is generated.

A field that can be absent (a message, an `optional`, one of a `oneof`, any in proto2) is None when
it is. Any other has its default, since proto3 does not write zeros.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from io import BytesIO
from typing import Any, NamedTuple

# Importing it also defines Confluent's own types, and Google's common ones.
from confluent_kafka.schema_registry.protobuf import _str_to_proto
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.internal import wire_format
from google.protobuf.internal.decoder import _DecodeVarint  # type: ignore[attr-defined]

from stream_app.engine.errors import InputError
from stream_app.wire import limits
from stream_app.wire.formats import Decoded
from stream_app.wire.logical import Shape, shape_of_items, shape_of_type

_ROOT = "(the message's schema)"
_GOOGLES = re.compile(r"google/(protobuf|type)/\w+\.proto")
_FIXED_BYTES = {wire_format.WIRETYPE_FIXED32: 4, wire_format.WIRETYPE_FIXED64: 8}


class _MessageType(NamedTuple):
    make: Any
    shape: Shape | None
    widest: int
    """The most fields that it or any type in it has."""


def decoder(client: Any, schema: Any) -> Callable[[bytes], Decoded]:
    pool = descriptor_pool.DescriptorPool()
    file = _add_file(pool, _ROOT, schema, client, set())

    @cache
    def type_at(indexes: tuple[int, ...]) -> _MessageType:
        """The indexes lead to a message of the file, and then to those nested in it."""
        names, choices = [file.package] * bool(file.package), file.message_type
        for index in indexes:
            if not 0 <= index < len(choices):
                raise ValueError(f"the schema has no message at the indexes {indexes[:9]}")
            names.append(choices[index].name)
            choices = choices[index].nested_type
        found, seen = pool.FindMessageTypeByName(".".join(names)), dict[Any, Shape | None]()
        shape = _shape(found, seen)
        widest = max(len(each.fields) for each in seen)
        return _MessageType(message_factory.GetMessageClass(found), shape, widest)

    def decode(message: bytes) -> Decoded:
        header = SchemaId("PROTOBUF")
        body = header.from_bytes(BytesIO(message)).read()
        kind = type_at(tuple(header.message_indexes or ()))
        if len(body) * kind.widest > limits.NESTED_VALUES:
            _check_size(body, kind.make.DESCRIPTOR)
        return Decoded(_to_plain(kind.make.FromString(body)), kind.shape)

    return decode


def _add_file(pool: Any, name: str, schema: Any, client: Any, added: set[str]) -> Any:
    """Add a file after all that it imports. With no `schema`, it is one of the well-known."""
    added.add(name)
    if schema is None:
        file = descriptor_pb2.FileDescriptorProto.FromString(_well_known(name).serialized_pb)
    elif re.search(r"[\s;{]", schema.schema_str.strip()):
        raise ValueError("the registry does not give Protobuf schemas with format=serialized")
    else:
        file = _str_to_proto(name, schema.schema_str)
    references = {each.name: each for each in (schema and schema.references) or ()}
    for needed in file.dependency:
        if needed not in added:
            found = None
            if _well_known(needed) is None:
                if (reference := references.get(needed)) is None:
                    raise ValueError(f"it imports {needed}, but has no reference to it")
                where = (reference.subject, reference.version)
                found = client.get_version(*where, True, "serialized").schema
            _add_file(pool, needed, found, client, added)
    pool.Add(file)
    pool.FindFileByName(name)  # The pure-Python pool checks a file only now.
    return file


def _well_known(name: str) -> Any:
    if _GOOGLES.fullmatch(name):
        with suppress(ImportError):
            import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
    elif not name.startswith("confluent/"):
        return None
    with suppress(KeyError):
        return descriptor_pool.Default().FindFileByName(name)
    return None


def _shape(kind: Any, seen: dict[Any, Shape | None]) -> Shape | None:
    if kind not in seen:
        own = seen[kind] = Shape()
        fields = [
            (each.name, _field_shape(each, seen)) for each in kind.fields if each.message_type
        ]
        is_json = kind.file.name == "google/protobuf/struct.proto"
        seen[kind] = None if is_json else shape_of_type(kind.full_name) or own.add(fields)
    return seen[kind]


def _field_shape(field: Any, seen: dict[Any, Shape | None]) -> Shape | None:
    shape = _shape(field.message_type, seen)
    if _is_map(field):
        value = field.message_type.fields_by_name["value"].message_type
        shape = value and _shape(value, seen)
    return shape_of_items(shape) if field.is_repeated else shape


@cache
def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _to_plain(root: Any) -> Any:
    values = 0

    def count(more: int) -> None:
        nonlocal values
        values += more
        limits.check_count(values, limits.NESTED_VALUES, "nested values")

    def of_message(message: Any) -> Any:
        kind = message.DESCRIPTOR
        if kind.file.name == "google/protobuf/wrappers.proto":
            return message.value
        if kind.file.name == "google/protobuf/struct.proto":
            return json_format.MessageToDict(message)
        count(len(kind.fields))
        return {field.name: of_field(message, field) for field in kind.fields}

    def of_field(message: Any, field: Any) -> Any:
        value = getattr(message, field.name)
        if not field.is_repeated:
            absent = field.has_presence and not message.HasField(field.name)
            return None if absent else of_value(value, field)
        count(len(value))
        if _is_map(field):
            inner = field.message_type.fields_by_name["value"]
            return {str(key): of_value(value[key], inner) for key in sorted(value)}
        return [of_value(each, field) for each in value]

    def of_value(value: Any, field: Any) -> Any:
        if field.message_type:
            return of_message(value)
        if field.enum_type and (known := field.enum_type.values_by_number.get(value)):
            return known.name
        return value

    return of_message(root)


def _check_size(body: bytes, kind: Any) -> None:
    """Count the values before any is kept: two bytes can hold a message of a thousand fields."""
    values = 0
    for more in _values(body, kind):
        if (values := values + more) > limits.NESTED_VALUES:
            raise InputError(
                f"its nested values are more than the limit of {limits.NESTED_VALUES:,}",
                "too_large",
            )


def _values(body: bytes, kind: Any) -> Iterator[int]:
    """Step over each value, and yield the fields that it brings, or 1."""
    at, inside = 0, [(kind, len(body))]
    while at < len(body):
        while at >= inside[-1][1]:
            inside.pop()
        kind, end = inside[-1]
        tag, at = _DecodeVarint(body, at)
        number, wire_type = wire_format.UnpackTag(tag)
        field = kind and kind.fields_by_number.get(number)
        inner = field and field.message_type
        if wire_type == wire_format.WIRETYPE_VARINT:
            at = _DecodeVarint(body, at)[1]
        elif wire_type == wire_format.WIRETYPE_LENGTH_DELIMITED:
            size, at = _DecodeVarint(body, at)
            if inner:
                inside.append((inner, at + size))
            else:
                at += size
        elif wire_type == wire_format.WIRETYPE_START_GROUP:
            inside.append((inner, end))
        elif wire_type == wire_format.WIRETYPE_END_GROUP:
            inside.pop()
        else:
            at += _FIXED_BYTES[wire_type]
        yield max(1, len(inner.fields)) if inner else 1
