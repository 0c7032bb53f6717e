"""MongoDB's extended JSON, in which Debezium writes documents and their ids."""

from collections.abc import Callable
from functools import cache
from typing import Any

from stream_app.engine.errors import InputError, quoted
from stream_app.wire.formats import needing
from stream_app.wire.logical import Shape, read_types
from stream_app.wire.parse import parse_object


def read_document(text: str) -> dict[str, Any]:
    """Give a document with plain values in place of those such as {"$numberLong": "7"}."""
    shape = _shape()
    document = parse_object(text.encode())
    read_types(document, Shape(each=shape))
    return document


@cache
def _shape() -> Shape:
    shape = Shape(_reader())
    shape.each = shape
    return shape


def _reader() -> Callable[[Any], Any]:
    with needing("mongodb", "Debezium for MongoDB"):
        import bson
        from bson import json_util

    options = json_util.JSONOptions(
        tz_aware=True,
        uuid_representation=bson.UuidRepresentation.STANDARD,
        datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO,
    )

    def read(value: Any) -> Any:
        if type(value) is not dict or not any(name.startswith("$") for name in value):
            return value
        try:
            found = json_util.object_hook(dict(value), options)
        except Exception:  # It raises many types for what does not fit.
            raise InputError(f"{quoted(value)} is not extended JSON", "wrong_type") from None
        match found:
            case bson.ObjectId() | bson.Code():
                return str(found)
            case bson.Int64():
                return int(found)
            case bson.Decimal128():
                return None if (number := found.to_decimal()).is_nan() else number
            case bson.Timestamp():
                return found.as_datetime()
            case bson.DatetimeMS():
                raise OverflowError
            case bson.DBRef() | bson.Regex() | bson.MinKey() | bson.MaxKey():
                return value
        return found

    return read
