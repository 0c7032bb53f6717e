"""How records of a user's own topic map onto a model's rows."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Struct

from stream_app.engine.columns import to_id
from stream_app.engine.errors import InputError, quoted
from stream_app.wire import limits
from stream_app.wire.envelopes import Contents, Fields, Skip, Unwrapper, Wrapping
from stream_app.wire.events_in import Name
from stream_app.wire.formats import (
    REGISTRY_FORMATS,
    KeyFormat,
    RegistryFormat,
    RegistryReader,
    ValueFormat,
    decode,
)
from stream_app.wire.keys import KEY_FIELD, read_key
from stream_app.wire.model_settings import suggestion
from stream_app.wire.observations import Row, to_row
from stream_app.wire.parse import parse_object
from stream_app.wire.placeholders import UNAVAILABLE

# A topic's values are read once for all its mappings, which must therefore agree on these.
SHARED_SETTINGS = ("format", "envelope", "logical_types", "unavailable_value")
_CACHED_CHARACTERS = 20_000
_Placeholder = Annotated[str, Meta(pattern=r"^(hex:([0-9a-fA-F]{2})+\Z|(?!hex:).)")]


class TopicMapping(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """One `[[topics]]` table. Nested fields are named by their path, as in `wind.speed`."""

    topic: str
    model: Name
    format: ValueFormat = "json"
    key_format: KeyFormat = "string"
    envelope: Wrapping = "auto"
    logical_types: bool = True
    """Whether to read dates, decimals and the like as Connect's or Debezium's schemas say."""
    unavailable_value: _Placeholder = UNAVAILABLE
    id: str | tuple[str, ...] | None = None
    """The field that names a row, or several that do together. `$key` is the message's key."""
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

    @property
    def uses_key(self) -> bool:
        return any(map(_is_of_key, self.id_fields))

    @property
    def registry_formats(self) -> set[RegistryFormat]:
        return {each for each in REGISTRY_FORMATS if each in (self.format, self.key_format)}


class TopicReader:
    """Reads the messages of one topic, for any of its mappings."""

    def __init__(self, mappings: Sequence[TopicMapping], registry: RegistryReader | None) -> None:
        self.mappings, self._registry, first = mappings, registry, mappings[0]
        self._format = first.format
        named = [n for each in mappings for n in (*each.id_fields, each.time, each.target) if n]
        self._unwrap = Unwrapper(
            first.envelope, named, first.logical_types, first.unavailable_value
        )

    def read(self, value: bytes | None) -> Contents | Skip:
        if value is None:
            return "tombstone"
        if self._format != "json":
            return self._unwrap(*decode(value, self._format, self._registry))
        try:
            return self._unwrap(parse_object(value))
        except InputError as error:
            if error.code == "not_json" and value.startswith(b"\0"):
                advice = "if it begins with a schema's id, set `format`"
                raise InputError(f"{error}; {advice}", error.code) from None
            raise

    def row(self, mapping: TopicMapping, contents: Contents, key: bytes | None) -> Row:
        fields = contents.fields
        row_id = None if mapping.id is None else self._row_id(mapping, contents, key)
        if mapping.target is not None and row_id is None:
            _need(fields, mapping.target)
        if mapping.time is not None and not contents.partial:
            _need(fields, mapping.time)
        # The cache would keep the names of a huge record alive.
        small = len("".join(fields)) <= _CACHED_CHARACTERS
        carried = (carried_fields if small else carried_fields.__wrapped__)(mapping, tuple(fields))
        try:
            return to_row(
                row_id,
                None if mapping.time is None else fields.get(mapping.time),
                None if mapping.target is None else fields.get(mapping.target),
                {name: fields[name] for name in carried},
                mapping.categorical,
            )
        except InputError:
            _refuse_misfits(fields, filter(None, [mapping.time, mapping.target, *carried]))
            raise

    def _row_id(self, mapping: TopicMapping, contents: Contents, key: bytes | None) -> str | None:
        if mapping.id == KEY_FIELD and mapping.key_format == "string" and not contents.change:
            return _id_text(read_key(key, "string", None), KEY_FIELD)
        if type(mapping.id) is str and mapping.id in contents.fields and "$" not in mapping.id:
            return _id_text(contents.fields, mapping.id)
        parts = []
        for name in mapping.id_fields:
            fields = contents.fields
            if name == "_id" and contents.change == "document" and name not in fields:
                # An update of some of a document's fields has the id only in its key.
                name = KEY_FIELD
            if _is_of_key(name):
                fields = self._key_fields(mapping, contents, key)
                if name == KEY_FIELD and fields:
                    parts += [_id_text(fields, each) for each in fields]
                    continue
            parts.append(_id_text(fields, name))
        if len(parts) == 1:
            return parts[0]
        return "|".join(text.replace("\\", "\\\\").replace("|", "\\|") for text in parts) or None

    def _key_fields(self, mapping: TopicMapping, contents: Contents, key: bytes | None) -> Fields:
        format, of_document = mapping.key_format, contents.change == "document"
        if of_document and format == "string" and key and key.endswith(b"}"):
            # A document's id is in extended JSON, which as text would match no other.
            format = "struct" if key.startswith(b"Struct{") else "json"
        typed = mapping.logical_types
        return read_key(key, format, self._registry, typed=typed, of_document=of_document)


@lru_cache(maxsize=256)
def carried_fields(mapping: TopicMapping, names: tuple[str, ...]) -> list[str]:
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


def _is_of_key(name: str) -> bool:
    return name.partition(".")[0] == KEY_FIELD


def _refuse_misfits(fields: Fields, names: Iterable[str]) -> None:
    for name in names:
        if isinstance(error := fields.get(name), InputError):
            raise InputError(f"{quoted(name)}: {error}", error.code) from None


def _id_text(fields: Fields, name: str) -> str:
    value = _need(fields, name)
    if type(value) is not str and type(value) is not int:
        _refuse_misfits(fields, [name])
        # Databases have decimal keys. The size is checked before the digits are written out.
        is_decimal = isinstance(value, Decimal) and value.is_finite()
        if is_decimal and abs(value.adjusted()) < limits.ID_LENGTH and value == int(value):
            value = int(value)
    if (text := to_id(value)) is None:
        raise InputError(f"the id field {quoted(name)} is empty", "missing_field")
    return text
