"""The frame of everything that is stored: one byte for the format's version, then MessagePack.

A release refuses what it could not keep: a newer format, and any field that it does not know.
"""

from dataclasses import replace
from functools import cache, reduce
from operator import or_
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, inspect
from msgspec.msgpack import Decoder

from stream_app.wire.journal import Record
from stream_app.wire.state import Listing, ModelState

FORMAT_VERSION = 2

_T = TypeVar("_T")


class FormatError(Exception):
    """Stored bytes that this release cannot read."""


def dump(value: object) -> bytes:
    return FORMAT_VERSION.to_bytes() + msgspec.msgpack.encode(value)


def load(stored: bytes, kind: type[_T], what: str) -> _T:
    try:
        if not stored or not 1 <= stored[0] <= FORMAT_VERSION:
            found = f"version {stored[0]}" if stored else "no version"
            raise msgspec.DecodeError(f"it has format {found}, not 1 to {FORMAT_VERSION}")
        check, decoder = _decoders(kind)  # type: ignore[arg-type]
        value: _T = decoder.decode(memoryview(stored)[1:])
        check.decode(memoryview(stored)[1:])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        problem = f"{what} is damaged, or was written by a newer release: {error}"
        raise FormatError(problem) from None
    return _from_format_1(value) if stored[0] == 1 else value


def is_older(stored: bytes) -> bool:
    return stored[:1] < FORMAT_VERSION.to_bytes()


def _from_format_1(value: Any) -> Any:
    """Format 1 names no algorithm among a model's settings, since there was only the first."""
    if isinstance(value, Record) and (new := value.settings):
        new = replace(new, selector=replace(new.selector, algorithm=1))
        return msgspec.structs.replace(value, settings=new)
    if isinstance(value, ModelState):
        settings = replace(value.selector.settings, algorithm=1)
        value.selector = replace(value.selector, settings=settings)
    elif isinstance(value, Listing) and value.view and value.view.settings:
        value.view.settings["algorithm"] = 1
    return value


@cache
def _decoders(kind: type) -> "tuple[Decoder[Any], Decoder[Any]]":
    return Decoder(_outline(inspect.type_info(kind))), Decoder(kind)


def _outline(info: inspect.Type) -> Any:
    """Give a type that refuses unknown fields at any depth, and passes over all values.

    The types themselves cannot: a dataclass has no such option, and clients must not refuse.
    """
    match info:
        case inspect.StructType() | inspect.DataclassType():
            fields = [(each.name, _outline(each.type), None) for each in info.fields]
            shape: Any = {key: getattr(info, key, False) for key in ("tag", "array_like")}
            return msgspec.defstruct("Outline", fields, forbid_unknown_fields=True, **shape)
        case inspect.UnionType(types=types):
            members = [_outline(t) for t in types if not isinstance(t, inspect.NoneType)]
            return Raw if Raw in members else reduce(or_, members) | None
        case inspect.CollectionType(item_type=item) if _outline(item) is not Raw:
            return list[_outline(item)]  # type: ignore[misc]
        case inspect.TupleType(item_types=items) if set(map(_outline, items)) != {Raw}:
            return tuple[*map(_outline, items)]  # type: ignore[misc]
        case inspect.DictType(value_type=item) if _outline(item) is not Raw:
            return dict[Any, _outline(item)]  # type: ignore[misc]
    return Raw
