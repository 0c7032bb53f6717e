"""Logical types: what a schema says that a number, a text or some bytes stand for.

Each format's schema is reduced to a `Shape`, and one table, by the names that Kafka Connect,
Debezium, Avro and Protobuf give their types, says how each is read. Dates and instants become
datetimes, times of day and durations become seconds, and decimals become `Decimal`.

A value that does not fit its type is replaced by the InputError that says so. That is raised only
if a mapping uses the field, so `ignore` helps.
"""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, TypeAlias
from uuid import UUID

import msgspec

from stream_app.engine.errors import InputError, quoted
from stream_app.wire import limits

Convert: TypeAlias = Callable[[Any], Any]

_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = 86_400
# A month is as long as Debezium makes it when it writes an interval as microseconds.
_MONTH = 365.25 / 12 * _DAY
_SPANS = {
    "years": 12 * _MONTH,
    "months": _MONTH,
    "days": _DAY,
    "hours": 3600,
    "minutes": 60,
    "seconds": 1,
}
# Each part has its own sign, which ISO 8601 and its parsers do not allow.
_INTERVAL = re.compile("P{0}Y{0}M{0}DT{0}H{0}M{0}S".format(r"(-?\d{1,20}(?:\.\d{1,20})?)"))
# Turning bytes into decimal digits takes quadratic time.
_DECIMAL_BYTES = 1024
_CACHED_SCHEMA_BYTES = 256 * 1024


@dataclass(eq=False, slots=True)
class Shape:
    """Where a value holds logical types. A recursive schema gives a shape that holds itself."""

    convert: Convert | None = None
    fields: dict[str, "Shape"] = field(default_factory=dict)
    each: "Shape | None" = None
    """Of a list's items, or a map's values."""

    def add(self, fields: Iterable[tuple[str, "Shape | None"]]) -> "Shape | None":
        """Take in the fields that need reading. Give None if there is nothing to read."""
        self.fields.update((name, shape) for name, shape in fields if shape)
        return self if self.convert or self.fields or self.each else None


def shape_of_items(each: Shape | None) -> Shape | None:
    return each and Shape(each=each)


def shape_of_type(name: object, parameters: object = None) -> Shape | None:
    """Give the shape of the logical type of this name, if it is one that needs reading."""
    if name == _CONNECT + "Decimal":
        scale = parameters.get("scale") if isinstance(parameters, dict) else None
        return Shape(partial(_decimal, scale=scale))
    convert = _TYPES.get(name) if isinstance(name, str) else None
    return None if convert is None else Shape(convert)


def connect_shape(schema: object) -> Shape | None:
    """Reduce the schema that Kafka Connect's JSON converter sends in every message."""
    try:
        text = msgspec.json.encode(schema)
        return _cached_shape(text) if len(text) <= _CACHED_SCHEMA_BYTES else _connect_shape(schema)
    except RecursionError:
        raise InputError("the schema is nested too deeply", "too_large") from None


def read_types(value: Any, shape: Shape, keep: Callable[[Any], bool] | None = None) -> Any:
    """Read the logical types in a value, in place, but for the values that `keep` accepts."""
    values = 0

    def walk(inner: Any, shape: Shape, depth: int) -> Any:
        nonlocal values
        if inner is None or (keep and keep(inner)):
            return inner
        if type(inner) is dict or type(inner) is list:
            values += len(inner)
            limits.check_count(depth, limits.NESTING + 1, "levels of nesting")
            limits.check_count(values, limits.NESTED_VALUES, "nested values")
            if shape.each:
                for key in range(len(inner)) if type(inner) is list else inner:
                    inner[key] = walk(inner[key], shape.each, depth + 1)
            elif type(inner) is dict:
                for name in shape.fields.keys() & inner.keys():
                    inner[name] = walk(inner[name], shape.fields[name], depth + 1)
        if shape.convert is None:
            return inner
        try:
            return shape.convert(inner)
        except InputError as error:
            return InputError(str(error), error.code)
        except OverflowError:
            problem = "is infinite, or outside the years 1 to 9999"
            return InputError(f"{quoted(inner)} {problem}", "not_finite")
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
            return InputError(f"{quoted(inner)} is not of its schema's type", "wrong_type")

    return walk(value, shape, 1)


@lru_cache(maxsize=64)
def _cached_shape(text: bytes) -> Shape | None:
    return _connect_shape(msgspec.json.decode(text))


def _connect_shape(schema: object) -> Shape | None:
    match schema:
        case {"name": name} if shape := shape_of_type(name, schema.get("parameters")):  # type: ignore[attr-defined]
            return shape
        case {"type": "struct", "fields": list(fields)}:
            named = (each for each in fields if isinstance(each, dict))
            return Shape().add((str(each.get("field")), _connect_shape(each)) for each in named)
        case {"type": "array", "items": items}:
            return shape_of_items(_connect_shape(items))
        case {"type": "map", "keys": {"type": "string"}, "values": values}:
            return shape_of_items(_connect_shape(values))
        case {"type": "map", "values": values}:
            return shape_of_items(_pair_shape(_connect_shape(values)))
    return None


def _pair_shape(value: Shape | None) -> Shape | None:
    """A map whose keys are not text is written as a list of [key, value]."""
    return value and Shape(lambda pair: [pair[0], read_types(pair[1], value)])


def _whole(value: Any) -> int:
    if type(value) is not int:
        raise TypeError
    return value


def _decimal(value: Any, scale: Any) -> Any:
    """Read a big-endian two's complement, which JSON has in base64 unless it has the number."""
    if type(value) is int or type(value) is float:
        return value
    raw = b64decode(value, validate=True) if type(value) is str else value
    limits.check_count(len(raw), _DECIMAL_BYTES, "bytes of a decimal")
    if type(raw) is not bytes:
        raise TypeError
    sign, digits, _ = Decimal(int.from_bytes(raw, signed=True)).as_tuple()
    return Decimal((sign, digits, -int(scale)))


def _scaled(value: Mapping[str, Any]) -> Any:
    return _decimal(value["value"], value["scale"])


def _day(days: Any) -> date:
    return _EPOCH.date() + timedelta(_whole(days))


def _instant(per_second: int) -> Convert:
    return lambda ticks: _EPOCH + timedelta(microseconds=_whole(ticks) * 10**6 // per_second)


def _seconds(per_second: int) -> Convert:
    """Also for times of day, since MySQL's run from -838 to 838 hours."""
    return lambda ticks: ticks / per_second


def _iso_instant(text: str) -> datetime:
    if text.endswith("infinity") or text.startswith(("+", "-")):
        raise OverflowError
    return datetime.fromisoformat(text)


def _iso_day(text: str) -> date:
    return _iso_instant(text.removesuffix("Z")).date()


def _iso_clock(text: str) -> float:
    if text == "24:00:00Z":  # PostgreSQL's end of the day
        return _DAY
    clock = time.fromisoformat(text)
    moment = datetime.combine(_EPOCH, clock, clock.tzinfo or UTC)
    return (moment - _EPOCH).total_seconds() % _DAY


def _interval(text: str) -> float:
    if (found := _INTERVAL.fullmatch(text)) is None:
        raise ValueError
    return sum(float(n) * unit for n, unit in zip(found.groups(), _SPANS.values(), strict=True))


def _span_of_parts(parts: Mapping[str, Any]) -> float:
    if parts.get("specialValue"):
        raise OverflowError
    units = _SPANS | {"hour": 3600, "minute": 60, "second": 1}
    whole = sum((parts.get(name) or 0) * unit for name, unit in units.items())
    return float(whole + (parts.get("nanos") or 0) / 1e9 + (parts.get("picoseconds") or 0) / 1e12)


def _clock_of_parts(parts: Mapping[str, Any]) -> float:
    seconds, offset = _span_of_parts(parts), parts.get("offsetSeconds")
    return (seconds - offset) % _DAY if offset else seconds


def _day_of_parts(parts: Mapping[str, Any]) -> date:
    if parts.get("specialValue"):
        raise OverflowError
    return date(parts["year"], parts["month"], parts["day"])


def _instant_of_parts(parts: Mapping[str, Any]) -> datetime:
    midnight = datetime.combine(_day_of_parts(parts), time(), UTC)
    return midnight + timedelta(seconds=_span_of_parts(parts) - (parts.get("offsetSeconds") or 0))


def _protobuf_instant(parts: Mapping[str, Any]) -> datetime:
    return _EPOCH + timedelta(seconds=parts["seconds"], microseconds=parts["nanos"] // 1000)


_TYPES: dict[str, Convert] = {
    _CONNECT + "Date": _day,
    _CONNECT + "Time": _seconds(10**3),
    _CONNECT + "Timestamp": _instant(10**3),
    "io.debezium.data.VariableScaleDecimal": _scaled,
    _DEBEZIUM + "Date": _day,
    _DEBEZIUM + "Time": _seconds(10**3),
    _DEBEZIUM + "MicroTime": _seconds(10**6),
    _DEBEZIUM + "NanoTime": _seconds(10**9),
    _DEBEZIUM + "Timestamp": _instant(10**3),
    _DEBEZIUM + "MicroTimestamp": _instant(10**6),
    _DEBEZIUM + "NanoTimestamp": _instant(10**9),
    _DEBEZIUM + "MicroDuration": _seconds(10**6),
    _DEBEZIUM + "NanoDuration": _seconds(10**9),
    _DEBEZIUM + "Interval": _interval,
    _DEBEZIUM + "IsoDate": _iso_day,
    _DEBEZIUM + "IsoTime": _iso_clock,
    _DEBEZIUM + "ZonedTime": _iso_clock,
    _DEBEZIUM + "IsoTimestamp": _iso_instant,
    _DEBEZIUM + "ZonedTimestamp": _iso_instant,
    _DEBEZIUM + "StructuredDate": _day_of_parts,
    _DEBEZIUM + "StructuredTime": _clock_of_parts,
    _DEBEZIUM + "StructuredZonedTime": _clock_of_parts,
    _DEBEZIUM + "StructuredTimestamp": _instant_of_parts,
    _DEBEZIUM + "StructuredZonedTimestamp": _instant_of_parts,
    _DEBEZIUM + "StructuredDuration": _span_of_parts,
    # Those of Avro's own that fastavro leaves as they are.
    "long-timestamp-nanos": _instant(10**9),
    "long-local-timestamp-nanos": _instant(10**9),
    "fixed-uuid": lambda raw: str(UUID(bytes=raw)),
    "google.protobuf.Timestamp": _protobuf_instant,
    "google.protobuf.Duration": _span_of_parts,
    "google.type.Date": _day_of_parts,
    "google.type.TimeOfDay": _span_of_parts,
    "google.type.Decimal": lambda parts: Decimal(parts["value"] or 0) + 0,
    "confluent.type.Decimal": _scaled,
}
