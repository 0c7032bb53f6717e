"""The frame of everything that is stored: the format's version, MessagePack, and a checksum.

The checksum is a CRC-32C of the value's key, the version and the MessagePack. Every later format
keeps it, so that damage can be told from what a newer release wrote. Format 1 had none.

A release refuses what it could not keep: a newer format, and any field that it does not know.
"""

from dataclasses import replace
from functools import cache, lru_cache, reduce
from operator import or_
from typing import Any, Literal, TypeVar

import msgspec
from crc32c import crc32c
from msgspec import Raw, inspect
from msgspec.msgpack import Decoder

from stream_app.wire.journal import Record
from stream_app.wire.model_settings import ModelSettings
from stream_app.wire.state import Listing, ModelState

FORMAT_VERSION = 2
_CHECKSUM_BYTES = 4

_T = TypeVar("_T")


class FormatError(Exception):
    """Stored bytes that this release cannot read."""


class Damaged(FormatError):
    """Stored bytes that are not as they were written, or are missing."""


class _RecordOfRawSettings(Record, frozen=True):
    settings: Raw = Raw()  # type: ignore[assignment]


class _RowsTag(msgspec.Struct):
    type: Literal["observed"]


class _OnlyRows(msgspec.Struct):
    entries: list[_RowsTag]


def holds_only_rows(stored: bytes) -> bool:
    """Tell that of a journal record, at little cost. It may yet be damaged."""
    try:
        return bool(_decoders(_OnlyRows)[1].decode(memoryview(stored)[1:-_CHECKSUM_BYTES]))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False


def dump(value: object, key: str = "") -> bytes:
    """`key` is what the value is stored under. It is read under no other."""
    framed = FORMAT_VERSION.to_bytes() + msgspec.msgpack.encode(value)
    return framed + _checksum(framed, key)


def dump_large(value: object) -> bytearray:
    """Give what `dump` does, with no second copy."""
    framed = bytearray([FORMAT_VERSION])
    msgspec.msgpack.Encoder().encode_into(value, framed, -1)
    framed += _checksum(framed, "")
    return framed


def load(stored: bytes | bytearray, kind: type[_T], what: str, key: str = "") -> _T:
    content = verify(stored, what, key)
    try:
        if stored[0] > FORMAT_VERSION:
            raise msgspec.DecodeError(f"it has format {stored[0]}, not 1 to {FORMAT_VERSION}")
        value: _T = _decode_record(content) if kind is Record else _decode(content, kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if stored[0] == 1:
            raise Damaged(f"{what} is damaged: {error}") from None
        raise FormatError(f"{what} was written by a newer release: {error}") from None
    return _from_format_1(value) if stored[0] == 1 else value


def verify(stored: bytes | bytearray, what: str, key: str = "") -> memoryview:
    """Give the value's MessagePack, or raise Damaged."""
    whole = memoryview(stored)
    if not stored:
        raise Damaged(f"{what} is missing")
    if stored[0] == 1:
        return whole[1:]
    if len(stored) <= _CHECKSUM_BYTES or (
        _checksum(whole[:-_CHECKSUM_BYTES], key) != stored[-_CHECKSUM_BYTES:]
    ):
        raise Damaged(f"{what} is damaged: its checksum does not match")
    return whole[1:-_CHECKSUM_BYTES]


def _checksum(framed: bytes | bytearray | memoryview, key: str) -> bytes:
    return crc32c(framed, crc32c(key.encode())).to_bytes(_CHECKSUM_BYTES)


def reframe(stored: bytes, key: str) -> bytes:
    """Give a checksum to a value of format 1 whose MessagePack means the same today."""
    return dump(Raw(stored[1:]), key)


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
        received = value.view.counts.observations - value.view.counts.joined
        view = msgspec.structs.replace(value.view, received=received)
        return msgspec.structs.replace(value, view=view)
    return value


def _decode(content: bytes | memoryview, kind: Any) -> Any:
    check, decoder = _decoders(kind)
    value = decoder.decode(content)
    check.decode(content)
    return value


def _decode_record(content: memoryview) -> Any:
    fields = msgspec.structs.asdict(_decode(content, _RecordOfRawSettings))
    fields["settings"] = _decode_settings(bytes(fields["settings"]))
    return Record(**fields)


# Every record has settings, nearly always the same, and checking them takes longer than the rest.
@lru_cache(maxsize=1024)
def _decode_settings(content: bytes) -> Any:
    return _decode(content, ModelSettings | None) if content else None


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
