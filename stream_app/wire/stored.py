"""The frame of everything that is stored: one byte for the format's version, then MessagePack."""

from functools import cache
from typing import Any, TypeVar

import msgspec

FORMAT_VERSION = 1

_T = TypeVar("_T")


class FormatError(Exception):
    """Stored bytes that this release cannot read."""


def dump(value: object) -> bytes:
    return FORMAT_VERSION.to_bytes() + msgspec.msgpack.encode(value)


def load(stored: bytes, kind: type[_T], what: str) -> _T:
    if not stored or stored[0] != FORMAT_VERSION:
        found = f"version {stored[0]}" if stored else "no version"
        raise FormatError(
            f"{what} has format {found}, and this release reads version {FORMAT_VERSION}: "
            "it is damaged, or was written by a newer release"
        )
    try:
        value: _T = _decoder(kind).decode(memoryview(stored)[1:])  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise FormatError(f"{what} is damaged: {error}") from None
    return value


@cache
def _decoder(kind: type) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(kind)
