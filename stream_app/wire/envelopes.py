"""Taking a record out of Kafka Connect's and Debezium's envelopes.

A message gives `Contents`, or the reason why it holds no row, or an InputError.
"""

from collections.abc import Collection, Mapping
from typing import Any, Literal, TypeAlias, get_args

from msgspec import Struct

from stream_app.engine.errors import InputError, quoted
from stream_app.wire.logical import Shape, connect_shape, read_types
from stream_app.wire.mongodb import read_document
from stream_app.wire.observations import flatten
from stream_app.wire.placeholders import Placeholder

Fields: TypeAlias = Mapping[str, Any]
Wrapping: TypeAlias = Literal["auto", "debezium", "none"]
Skip: TypeAlias = Literal[
    "tombstone",
    "deletion",
    "truncation",
    "heartbeat",
    "transaction",
    "schema_change",
    "log_message",
    "empty_block",
]
SKIPS: tuple[Skip, ...] = get_args(Skip)

_ROW_OPERATIONS = ("c", "r", "u")
_OTHER_OPERATIONS: dict[str, Skip] = {"d": "deletion", "t": "truncation", "m": "log_message"}
_CHANGE_FIELDS = frozenset(
    {"op", "before", "after", "source", "transaction", "ts_ms", "ts_us", "ts_ns"}
    | {"updateDescription", "patch", "filter"}
)
_TRANSACTION_FIELDS = frozenset({"status", "id", "event_count", "data_collections"})


class Contents(Struct, gc=False):
    fields: Fields
    """Flat. In place of a value that does not fit its type stands an InputError."""
    connect: bool = False
    """It came with a Connect schema."""
    change: Literal["table", "document"] | None = None
    """It came in a change event: a document if that was MongoDB's."""
    partial: bool = False
    """It is an update that leaves out some fields which it did not change."""


class Unwrapper:
    """`named` are the fields that the topic's mappings give a role."""

    def __init__(
        self, wrapping: Wrapping, named: Collection[str], typed: bool, placeholder: str
    ) -> None:
        self._wrapping, self._typed = wrapping, typed
        self._named = {part for name in named for part in (name, name.partition(".")[0])}
        self._placeholder = Placeholder(placeholder)

    def __call__(self, record: Any, shape: Shape | None = None) -> Contents | Skip:
        wrapped, change, partial = self._wrapping != "none", None, False
        if connect := wrapped and has_schema(record):
            record, shape = record["payload"], connect_shape(record["schema"])
        if record is None:
            return "tombstone"
        if type(record) is not dict:
            raise InputError(f"the message holds {quoted(record)}, not a record", "wrong_type")
        if wrapped:
            if "op" in record and self._is_change(record):
                if skip := _skipped_change(record):
                    return skip
                record, change, partial = _row_after(record)
                shape = shape.fields.get("after") if shape and change == "table" else None
            elif skip := _skipped(record):
                return skip
            elif self._wrapping == "debezium":
                raise InputError("it is not a change event: it has no `op`", "missing_field")
        if shape and self._typed:
            record = read_types(record, shape, self._placeholder.matches)
            if type(record) is not dict:
                raise InputError(f"the message holds {quoted(record)}, not a record", "wrong_type")
        if self._placeholder.is_flat_without(record):
            return Contents(record, connect, change, partial)
        if wrapped and (unchanged := self._placeholder.found_in(record)):
            partial = True
            for name in unchanged:
                del record[name]
        return Contents(flatten(record, lists=True), connect, change, partial)

    def _is_change(self, record: Fields) -> bool:
        """Tell a change event from an ordinary record whose fields have the same names."""
        if self._wrapping == "debezium" or _connector(record):
            return True
        if "before" not in record and "after" not in record:
            return False
        before, after = record.get("before"), record.get("after")
        only_its_fields = record.keys() <= _CHANGE_FIELDS
        known = record["op"] in (*_ROW_OPERATIONS, *_OTHER_OPERATIONS)
        if type(after) is dict:
            if self._named & (record.keys() - after.keys()):
                return False
            return known or only_its_fields or bool(self._named & after.keys())
        if not all(
            each is None or type(each) is dict or _is_document(each) for each in (before, after)
        ):
            return False
        if known and only_its_fields:
            return True
        if after is not None or type(before) is not dict or self._named & record.keys():
            return False
        return only_its_fields or bool(self._named & before.keys())


def has_schema(value: Any) -> bool:
    """Tell whether this is the envelope of Kafka Connect's JSON converter."""
    return type(value) is dict and len(value) == 2 and "schema" in value and "payload" in value


def _is_document(value: object) -> bool:
    return type(value) is str and value.startswith("{")


def _connector(record: Fields) -> object:
    source = record.get("source")
    return type(source) is dict and "version" in source and source.get("connector")


def _skipped(record: Fields) -> Skip | None:
    """Recognise Debezium's other messages, and a deletion that a transform has flattened."""
    if record.get("__deleted") in ("true", True):
        return "deletion"
    if len(record) == 1 and "ts_ms" in record:
        return "heartbeat"
    if "data_collections" in record and record.keys() >= _TRANSACTION_FIELDS:
        return "transaction"
    if ("ddl" in record or "tableChanges" in record) and _connector(record):
        return "schema_change"
    return None


def _skipped_change(event: Fields) -> Skip | None:
    operation, after = event["op"], event.get("after")
    if operation == "d" or (type(after) is not dict and operation in ("t", "m")):
        return _OTHER_OPERATIONS[operation]
    if after is None and operation not in _ROW_OPERATIONS and event.get("before") is not None:
        return "deletion"
    return _skipped(after) if type(after) is dict and "__deleted" in after else None


def _row_after(event: Fields) -> tuple[dict[str, Any], Literal["table", "document"], bool]:
    """Give the row, its kind, and whether it has only the fields that changed."""
    after, update = event.get("after"), event.get("updateDescription")
    if type(after) is dict:
        return after, "table", False
    if _is_document(after):
        return read_document(str(after)), "document", False
    if after:
        raise InputError(f"the change event holds {quoted(after)}, not a record", "wrong_type")
    if type(update) is dict and type(changed := update.get("updatedFields") or "{}") is str:
        return read_document(changed), "document", True
    advice = "; set Debezium's `capture.mode` to change streams" if event.get("patch") else ""
    raise InputError(f"the change event has no `after`{advice}", "missing_field")
