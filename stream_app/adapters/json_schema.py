"""JSON that a registry's schema describes. The schema is read only for its logical types.

Kafka Connect's converter gives a type's name as its `title`. Checking a message against the schema
is left to its producer.
"""

from collections.abc import Callable
from typing import Any

import msgspec
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT7

from stream_app.wire.formats import HEADER_BYTES, Decoded
from stream_app.wire.logical import Shape, shape_of_items, shape_of_type
from stream_app.wire.parse import parse_json


def decoder(client: Any, schema: Any) -> Callable[[bytes], Decoded]:
    root = msgspec.json.decode(schema.schema_str)
    referred, waiting = {}, list(schema.references or ())
    while waiting:
        if (reference := waiting.pop()).name not in referred:
            found = client.get_version(reference.subject, reference.version, True).schema
            referred[reference.name] = DRAFT7.create_resource(msgspec.json.decode(found.schema_str))
            waiting += found.references or ()
    # It knows only what the schema registry gave, and fetches no address that a schema names.
    known: Registry[Any] = Registry().with_resources(referred.items())
    shape = _shape(root, known.with_resource("", DRAFT7.create_resource(root)).resolver(), {})
    return lambda message: Decoded(parse_json(message[HEADER_BYTES:]), shape)


def _shape(schema: Any, resolver: Any, seen: dict[int, Shape | None]) -> Shape | None:
    if not isinstance(schema, dict):
        return None
    if id(schema) not in seen:
        own = seen[id(schema)] = Shape()
        seen[id(schema)] = _new_shape(own, schema, resolver, seen)
    return seen[id(schema)]


def _new_shape(
    own: Shape, schema: dict[str, Any], resolver: Any, seen: dict[int, Shape | None]
) -> Shape | None:
    if shape := shape_of_type(schema.get("title"), schema.get("connect.parameters")):
        return shape
    match schema:
        case {"$ref": str(address)}:
            try:
                found = resolver.lookup(address)
            except (Unresolvable, ValueError, TypeError, AttributeError):
                # The last three come from parts that are not of this draft.
                return None
            return _shape(found.contents, found.resolver, seen)
        case {"properties": dict(fields)}:
            return own.add((name, _shape(each, resolver, seen)) for name, each in fields.items())
        case {"oneOf": list(branches)} | {"anyOf": list(branches)} | {"allOf": list(branches)}:
            others = [b for b in branches if isinstance(b, dict) and b.get("type") != "null"]
            return _shape(others[0], resolver, seen) if len(others) == 1 else None
        case {"items": each} | {"additionalProperties": each}:
            return shape_of_items(_shape(each, resolver, seen))
    return None
