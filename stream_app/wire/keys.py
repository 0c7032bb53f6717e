"""A message's key, as the fields `$key` or `$key.NAME`."""

import re
from typing import Any, Literal

from stream_app.engine.errors import InputError, quoted
from stream_app.wire import limits
from stream_app.wire.envelopes import Fields, has_schema
from stream_app.wire.formats import Decoded, KeyFormat, RegistryReader, ValueFormat, decode
from stream_app.wire.logical import connect_shape, read_types
from stream_app.wire.mongodb import read_document
from stream_app.wire.observations import flatten

KEY_FIELD = "$key"
KEY_WIDTHS: dict[KeyFormat, int] = {"long": 8, "int": 4}

_STRUCT = re.compile(r"Struct\{(\w+=.*)\}", re.DOTALL)


def read_key(
    key: bytes | None,
    format: KeyFormat,
    registry: RegistryReader | None,
    *,
    typed: bool = True,
    of_document: bool = False,
) -> Fields:
    """Give the key's flat fields, in its own order."""
    if key is None:
        return {KEY_FIELD: None}
    try:
        if format == "string":
            return {KEY_FIELD: _text(key)}
        value, shape = _decode_key(key, format, registry)
        if has_schema(value):
            value, shape = value["payload"], connect_shape(value["schema"])
        if shape and typed:
            value = read_types(value, shape)
        if of_document and type(value) is dict and type(value.get("id")) is str:
            value = read_document(f'{{"id": {value["id"]}}}')
        return flatten({KEY_FIELD: value}, lists=True)
    except InputError as error:
        raise InputError(f"the key {quoted(key)}: {error}", error.code) from None


def _decode_key(
    key: bytes,
    format: Literal["long", "int", "struct", ValueFormat],
    registry: RegistryReader | None,
) -> Decoded:
    match format:
        case "long" | "int":
            if len(key) != KEY_WIDTHS[format]:
                problem = f"a {format} has {KEY_WIDTHS[format]} bytes, not {len(key):,}"
                raise InputError(problem, "wrong_type")
            return Decoded(int.from_bytes(key, signed=True))
        case "struct":
            limits.check_count(len(key), limits.TEXT_LENGTH, "bytes")
            return Decoded(_struct(_text(key)))
    return decode(key, format, registry)


def _text(key: bytes) -> str:
    try:
        return key.decode()
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text; set `key_format`", "wrong_type") from None


def _struct(text: str) -> dict[str, Any]:
    """Read a struct as Connect's string converter prints it, which escapes nothing."""
    if (found := _STRUCT.fullmatch(text)) is None:
        raise InputError("it is not written as Struct{name=value}", "wrong_type")
    return dict(pair.split("=", 1) for pair in re.split(r",(?=\w+=)", found[1]))
