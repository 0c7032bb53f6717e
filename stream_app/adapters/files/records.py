"""JSON Lines, or one JSON array of objects. Nested objects give dotted names."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from stream_app.adapters.files import lists
from stream_app.adapters.files.raw import Array, Provenance, RawTable, clean_name, from_values
from stream_app.engine.errors import quoted

_ONE_DOCUMENT = re.compile(rb"\s*(\[|\{ *\n)")
_NO_RECORD = (b"//", b"```")


def read_records(text: bytes, origin: Provenance) -> RawTable:
    """Read UTF-8 text, whose lines end in a line feed, into one column for each key."""
    cells: dict[str, list[Any]] = {}
    lines: list[int] = []
    for line, record in _records(text, origin):
        if line in origin.options.skip_line:
            continue
        if not isinstance(record, dict):
            origin.refuse(f"a row must be an object, not {quoted(record)}", line)
        row = len(lines)
        for name, value in _flattened(record):
            column = cells.setdefault(name, [])
            if len(column) > row:
                origin.refuse(f"two fields are named {quoted(name)}; rename one", line)
            if len(column) < row:
                column.extend([None] * (row - len(column)))
            column.append(value)
        lines.append(line)
    columns: dict[str, Array] = {}
    for name, values in cells.items():
        types = set(map(type, values))
        if list in types and not lists.is_vector(name, origin):
            origin.note(f"field {quoted(name)} holds lists; left out")
        # A null in place of a nested object is no field of its own.
        elif types != {type(None)} or not any(other.startswith(f"{name}.") for other in cells):
            values.extend([None] * (len(lines) - len(values)))
            try:
                if list in types:
                    parts = lists.spread(clean_name(name), values, lines, origin)
                else:
                    parts = {clean_name(name): from_values(values)}
            except UnicodeError:
                origin.refuse(f"field {quoted(name)} holds text that is not valid Unicode")
            for repeated in columns.keys() & parts.keys():
                origin.refuse(f"two fields are named {quoted(repeated)}; rename one")
            columns |= parts
    return RawTable(columns, np.array(lines, dtype=np.int64))


def _records(text: bytes, origin: Provenance) -> Iterator[tuple[int, Any]]:
    if _ONE_DOCUMENT.match(text):
        document = _decode(text, None, origin)
        origin.unit = "record"
        yield from enumerate(document if isinstance(document, list) else [document], start=1)
        return
    for number, line in enumerate(text.split(b"\n"), start=1):
        line = line.strip()
        if line and not line.startswith(_NO_RECORD) and number not in origin.options.skip_line:
            yield number, _decode(line, number, origin)


def _decode(text: bytes, line: int | None, origin: Provenance) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            # Python's own reader is slower, but takes the bare NaN that Python writes.
            return json.loads(text)
    except json.JSONDecodeError as error:
        origin.refuse(f"not JSON at character {error.colno}: {error.msg}", line or error.lineno)
    except (RecursionError, ValueError):
        origin.refuse("the JSON is nested too deep, or holds an overlong number", line)


def _flattened(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    objects = [("", record)]
    for prefix, fields in objects:
        for key, value in fields.items():
            if type(value) is dict:
                objects.append((f"{prefix}{key}.", value))
            else:
                yield prefix + key, value
