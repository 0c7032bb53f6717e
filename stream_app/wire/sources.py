"""How records of a user's own topic map onto a model's rows."""

import fnmatch
import re
from collections.abc import Mapping
from datetime import time, timedelta
from functools import lru_cache
from typing import Any, Literal, TypeAlias
from uuid import UUID

from msgspec import Struct

from stream_app.engine.columns import to_id
from stream_app.engine.errors import InputError, quoted
from stream_app.wire.events_in import Name
from stream_app.wire.model_settings import suggestion
from stream_app.wire.observations import Row, flatten, to_row

Fields: TypeAlias = Mapping[str, Any]

KEY_FIELD = "$key"
_CACHED_CHARACTERS = 20_000


class TopicMapping(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """One `[[topics]]` table. Nested fields are named by their path, as in `wind.speed`."""

    topic: str
    model: Name
    format: Literal["json", "avro"] = "json"
    id: str | tuple[str, ...] | None = None
    """The field that names a row, several that do together, or `$key` for the message's key."""
    time: str | None = None
    target: str | None = None
    features: tuple[str, ...] = ("*",)
    """Patterns for the fields to carry."""
    ignore: tuple[str, ...] = ()
    """Patterns for the fields to leave out."""
    categorical: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        if self.target is None and not self.id_fields:
            raise ValueError("a topic needs a `target`, or an `id` for labels to join later")

    @property
    def id_fields(self) -> tuple[str, ...]:
        return (self.id,) if isinstance(self.id, str) else self.id or ()


def unwrap(record: Fields) -> Fields | None:
    """Flatten a record, out of Kafka Connect's and Debezium's envelopes. A deletion gives None."""
    inner: Any = record["payload"] if record.keys() == {"schema", "payload"} else record
    if isinstance(inner, dict) and "op" in inner and ("before" in inner or "after" in inner):
        inner = inner.get("after")
    if inner is None:
        return None
    if not isinstance(inner, dict):
        raise InputError(f"the envelope holds {quoted(inner)}, not a record", "wrong_type")
    return None if inner.get("__deleted") in ("true", True) else flatten(inner, lists=True)


def map_record(mapping: TopicMapping, fields: Fields, key: bytes | None) -> Row:
    """Make a row of a record that `unwrap` gave."""
    parts = [_key(key) if name == KEY_FIELD else _need(fields, name) for name in mapping.id_fields]
    row_id = _join_id(parts, mapping)
    if mapping.target is not None and row_id is None:
        _need(fields, mapping.target)
    # The cache would keep the names of a huge record alive.
    small = len("".join(fields)) <= _CACHED_CHARACTERS
    carried = (_carried if small else _carried.__wrapped__)(mapping, tuple(fields))
    return to_row(
        row_id,
        None if mapping.time is None else _need(fields, mapping.time),
        None if mapping.target is None else fields.get(mapping.target),
        {name: _plain(fields[name]) for name in carried},
        mapping.categorical,
    )


@lru_cache(maxsize=256)
def _carried(mapping: TopicMapping, names: tuple[str, ...]) -> list[str]:
    # A part of the id may also name the row's entity, and is carried if it is asked for by name.
    special = {*mapping.id_fields}.difference(mapping.features) | {mapping.time, mapping.target}
    wanted, ignored = _pattern(mapping.features), _pattern(mapping.ignore)
    return [n for n in names if n not in special and wanted.match(n) and not ignored.match(n)]


def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    """Match any of the names or patterns, and whatever is nested in them."""
    choices = [fnmatch.translate(glob + tail) for glob in globs for tail in ("", ".*")]
    literals = [rf"{re.escape(glob)}\Z" for glob in globs]
    return re.compile("|".join(choices + literals) or r"(?!)")


def _need(fields: Fields, name: str) -> Any:
    if name not in fields:
        raise InputError(
            f"the record has no field {quoted(name)}{suggestion(name, fields)}", "missing_field"
        )
    return fields[name]


def _key(key: bytes | None) -> str | None:
    try:
        return None if key is None else key.decode()
    except UnicodeDecodeError:
        raise InputError(f"the key {quoted(key)} is not UTF-8 text", "wrong_type") from None


def _join_id(parts: list[Any], mapping: TopicMapping) -> str | None:
    texts = []
    for name, part in zip(mapping.id_fields, parts, strict=True):
        text = to_id(part)
        if text is None:
            raise InputError(f"the id field {quoted(name)} is empty", "missing_field")
        texts.append(text if len(parts) == 1 else text.replace("\\", "\\\\").replace("|", "\\|"))
    return "|".join(texts) or None


def _plain(value: Any) -> Any:
    """Convert those of Avro's logical types that are neither numbers, text nor dates."""
    if not isinstance(value, UUID | time | timedelta):
        return value
    if isinstance(value, time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    return str(value) if isinstance(value, UUID) else value.total_seconds()
