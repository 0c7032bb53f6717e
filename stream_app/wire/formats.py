"""The formats of a user's keys and values. Those of a registry are decoded in `adapters`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from stream_app.engine.errors import InputError
from stream_app.wire import limits
from stream_app.wire.logical import Shape
from stream_app.wire.parse import parse_json

RegistryFormat: TypeAlias = Literal["avro", "json_schema", "protobuf"]
ValueFormat: TypeAlias = Literal["json", RegistryFormat]
KeyFormat: TypeAlias = Literal["string", "long", "int", "struct", ValueFormat]

REGISTRY_FORMATS: tuple[RegistryFormat, ...] = get_args(RegistryFormat)
# A zero, and the id of a schema.
HEADER_BYTES = 5


class Decoded(NamedTuple):
    """A key or a value as its format has it, and where its schema puts logical types."""

    value: Any
    shape: Shape | None = None


RegistryReader: TypeAlias = Callable[[bytes, RegistryFormat], Decoded]


class MissingExtra(Exception):
    """A format's library is not installed. That is no fault of the message, which must wait."""


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise MissingExtra(
            f"{what} needs stream-app's `{extra}` extra: pip install '.[{extra}]'"
        ) from None


def decode(message: bytes, format: ValueFormat, registry: RegistryReader | None) -> Decoded:
    if format == "json":
        return Decoded(parse_json(message))
    if registry is None:
        raise InputError(f"{format} needs `schema_registry_url`")
    limits.check_count(len(message), limits.EVENT_BYTES, "bytes")
    return registry(message, format)
