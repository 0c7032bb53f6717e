"""Observations once they are checked: single rows, and their packing into blocks."""

import math
import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import starmap
from operator import itemgetter
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct

from stream_app.engine import columns
from stream_app.engine.columns import Cell, Column, to_class, to_id, to_time
from stream_app.engine.data.rows import Rows
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.spelling import LARGEST_VALUE
from stream_app.wire import limits
from stream_app.wire.events_in import Name, Time
from stream_app.wire.packing import PackedColumn, PackedRows

_NAN = float("nan")
_PLAIN_BYTES = 65_536
_Whole: TypeAlias = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Exact: TypeAlias = Annotated[float, Meta(gt=-(2**53), lt=2**53)]


class Row(Struct, gc=False):
    id: str | None
    time: float
    y: float | str
    """NaN if the row has no label."""
    cells: dict[str, Cell]
    categorical: Sequence[str]


class _PlainRow(Struct, forbid_unknown_fields=True, gc=False):
    """What most rows are, in types that leave nothing but text and times to check."""

    model: Name
    id: Annotated[str, Meta(min_length=1, max_length=limits.ID_LENGTH)] | _Whole | None = None
    time: Time = None
    y: _Exact | None = None
    features: Annotated[dict[Name, _Exact | str | None], Meta(max_length=limits.COLUMNS)] = {}


_decode_plain = msgspec.json.Decoder(_PlainRow).decode


def plain_row(message: bytes) -> tuple[str, Row] | None:
    """Read a usual row in one pass, with its model. Give None for anything else, good or bad."""
    if len(message) > _PLAIN_BYTES:
        return None
    try:
        row = _decode_plain(message)
        cells, time = row.features, _NAN if row.time is None else to_time(row.time)
        if str in map(type, cells.values()):
            cells = {n: _to_short_cell(v) if type(v) is str else v for n, v in cells.items()}
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    if row.id is None:
        return None if row.y is None else (row.model, Row(None, time, row.y, cells, ()))
    return row.model, Row(str(row.id), time, _NAN if row.y is None else row.y, cells, ())


def to_row(
    row_id: object, time: object, y: object, fields: Mapping[str, Any], categorical: Sequence[str]
) -> Row:
    """Check one row whose fields are flat."""
    limits.check_count(len(fields), limits.COLUMNS, "fields")
    if fields and ("" in fields or max(map(len, fields)) > limits.NAME_LENGTH):
        limits.check_names(fields, "the field name")
    cells: dict[str, Cell] = {}
    for name, value in fields.items():
        if type(value) is float and -LARGEST_VALUE <= value <= LARGEST_VALUE:
            cells[name] = value
        else:
            cells[name] = _convert(_to_short_cell, value, name)
    checked_id = _convert(to_id, row_id, "id")
    if checked_id is not None and len(checked_id) > limits.ID_LENGTH:
        limits.check_names([checked_id], "the id", limits.ID_LENGTH)
    checked_time = _NAN if time is None else _convert(to_time, time, "time")
    return Row(checked_id, checked_time, _convert(_to_label, y, "y"), cells, categorical)


def flatten(fields: Mapping[str, Any], *, lists: bool) -> Mapping[str, Any]:
    """Name nested values by their path, as in `wind.speed`; with `lists`, also `gusts.0`."""
    nested = (dict, list) if lists else (dict,)
    if set(map(type, fields.values())).isdisjoint(nested):
        return fields
    flat: dict[str, Any] = {}
    values = spelled = 0

    def walk(inner: Any, prefix: str, depth: int) -> None:
        nonlocal values, spelled
        values, spelled = values + len(inner), spelled + len(inner) * len(prefix)
        limits.check_count(depth, limits.NESTING, "levels of nesting")
        limits.check_count(values, limits.NESTED_VALUES, "nested values")
        # A character may take four bytes.
        limits.check_count(spelled, limits.SPELLED_OUT_BYTES // 4, "characters of fields' paths")
        for key, value in enumerate(inner) if type(inner) is list else inner.items():
            name = f"{prefix}{key}"
            if type(value) in nested:
                walk(value, f"{name}.", depth + 1)
            elif name in flat:
                raise InputError(f"two fields have the path {quoted(name)}")
            else:
                flat[name] = value

    walk(fields, "", 1)
    return flat


def to_block(rows: Sequence[Row], names: Iterable[str]) -> Rows:
    """Turn single rows into columns."""
    return Rows(
        columns.from_cells([row.y if row.y == row.y else None for row in rows]),
        _to_columns([row.cells for row in rows], list(names)),
        [row.id for row in rows],
        np.array([row.time for row in rows]),
        frozenset(name for row in rows for name in row.categorical),
    )


def pack_numeric(rows: Sequence[Row], names: Collection[str]) -> PackedRows | None:
    """Give what packing their block would, far sooner, if every row has a number in every field."""
    if len(names) < 2 or any(row.categorical for row in rows):
        return None
    pack, ids = struct.Struct(f"<{len(rows)}d").pack, [row.id for row in rows]
    try:
        table = zip(*map(itemgetter(*names), [row.cells for row in rows]), strict=True)
        features = dict(zip(names, map(PackedColumn, starmap(pack, table)), strict=True))
        y, times = pack(*[row.y for row in rows]), [row.time for row in rows]
    except (KeyError, struct.error):
        return None
    is_timed = not all(map(math.isnan, times))
    return PackedRows(y, features, ids if any(ids) else None, pack(*times) if is_timed else None)


def to_singles(block: Rows) -> list[Row]:
    """Turn a block into single rows."""
    table = {name: columns.as_cells(each).tolist() for name, each in block.features.items()}
    ids, declared = block.ids or [None] * len(block), sorted(block.categorical)
    times = [_NAN] * len(block) if block.times is None else block.times.tolist()
    labels = [_NAN if y is None else y for y in block.y.tolist()]
    cells = ({name: each[at] for name, each in table.items()} for at in range(len(block)))
    return [Row(*row, declared) for row in zip(ids, times, labels, cells, strict=True)]


def _to_columns(rows: list[dict[str, Cell]], names: list[str]) -> dict[str, Column]:
    if 4 * sum(map(len, rows)) > len(rows) * len(names):
        return {name: columns.from_cells([each.get(name) for each in rows]) for name in names}
    # Most cells are blank, so only the others are gone through.
    present: dict[str, dict[int, Cell]] = {name: {} for name in names}
    for index, row in enumerate(rows):
        for name, cell in row.items():
            present[name][index] = cell
    found = {}
    for name, cells in present.items():
        values = columns.from_cells(list(cells.values()))
        found[name] = columns.blanks(len(rows), values)
        found[name][list(cells)] = values
    return found


def to_json(header: Mapping[str, Any], rows: Rows) -> bytes:
    """Write a block as an event."""
    lists = {
        "ids": rows.ids if any(rows.ids or ()) else None,
        "times": None if rows.times is None or np.isnan(rows.times).all() else rows.times.tolist(),
        "y": rows.y.tolist(),
        "features": {name: column.tolist() for name, column in rows.features.items()},
    }
    return msgspec.json.encode({**header, **{key: each for key, each in lists.items() if each}})


def row_to_json(model: str, block: Rows) -> bytes:
    """Write a block of one row as a single row, which is far quicker to read."""
    (row,) = to_singles(block)
    event = {"model": model, "id": row.id, "time": row.time, "y": row.y, "features": row.cells}
    return msgspec.json.encode(
        event | {"categorical": row.categorical} if row.categorical else event
    )


def check_block(rows: Rows) -> None:
    check_text(rows.y, "y")
    limits.check_count(len(rows.features), limits.COLUMNS, "fields")
    limits.check_count(len(rows.categorical), limits.COLUMNS, "categorical fields")
    limits.check_names(rows.features, "the field name")
    limits.check_names(filter(None, rows.ids or ()), "the id", limits.ID_LENGTH)
    for name, column in rows.features.items():
        check_text(column, name)


def check_vectors(table: Iterable[Sequence[Any]]) -> None:
    """Bound the size of JSON columns before their lists are spread, which fills in null rows."""
    cells = 0
    for column in table:
        first = next((value for value in column if value is not None and value == value), None)
        cells += len(column) * len(first) if type(first) is list else 0
    limits.check_count(cells, limits.EVENT_CELLS, "values in vectors")


def check_text(column: columns.Column, name: str) -> None:
    if column.dtype == object:
        texts = (cell for cell in set(column.tolist()) if isinstance(cell, str))
        limits.check_names(sorted(texts), f"in {quoted(name)}, the text", limits.TEXT_LENGTH)


def _to_short_cell(value: object) -> Cell:
    if isinstance(value, str) and len(value) > limits.TEXT_LENGTH:
        limits.check_names([value], "the text", limits.TEXT_LENGTH)
    return columns.to_cell(value)


def _to_label(value: object) -> float | str:
    label = to_class(value)
    if isinstance(label, str):
        limits.check_names([label], "the text", limits.TEXT_LENGTH)
    return _NAN if label is None else label


def _convert(convert: Callable[[object], Any], value: object, name: str) -> Any:
    try:
        return convert(value)
    except InputError as error:
        raise InputError(f"{quoted(name)}: {error}", error.code) from None
