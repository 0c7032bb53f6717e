"""Large blocks as Arrow IPC streams.

The schema's metadata holds, under `stream_app`, the rest of the event as JSON. Observations have
the columns `id`, `time`, `y` and a struct `features`. Candidates come in either of two layouts: an
`id` column and one column a candidate; or one row a candidate, with the columns `name` and
`values` (a list of floats) and the row ids in the metadata. The second is read without a copy.
Among features, and in the first layout, a column of lists is a vector.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from stream_app.engine import columns
from stream_app.engine.columns import Column
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.rows import Rows, to_ids, to_rows, to_table
from stream_app.engine.errors import InputError, quoted
from stream_app.wire import limits
from stream_app.wire.arrow_sizes import buffer_sizes, spelled_out
from stream_app.wire.model_settings import refuse_unknown
from stream_app.wire.observations import check_text
from stream_app.wire.packing import PackedMatrix, pack_candidates, pack_numbers, widths_of

_HEADER = b"stream_app"
_BUFFERS = "bytes of Arrow buffers, once decompressed,"
_LIST_TYPES = {
    kind.id for kind in (pa.list_(pa.null()), pa.list_(pa.null(), 1), pa.large_list(pa.null()))
}


@dataclass(frozen=True)
class CandidateTable:
    header: bytes
    names: list[Any]
    ids: list[str | None] | None
    rows: int
    values: PackedMatrix
    categorical: frozenset[str] = frozenset()
    vectors: dict[str, int] = field(default_factory=dict)


def is_arrow(message: bytes) -> bool:
    return message.startswith(b"\xff\xff\xff\xff")


def write_observations(header: Mapping[str, Any], rows: Rows) -> bytes:
    arrays = {"y": _to_arrow(rows.y)}
    if rows.ids is not None:
        arrays["id"] = pa.array(rows.ids, pa.string())
    if rows.times is not None:
        arrays["time"] = pa.array(rows.times)
    if rows.features:
        features = [_to_arrow(column) for column in rows.features.values()]
        arrays["features"] = pa.StructArray.from_arrays(features, list(rows.features))
    return _write(header, pa.table(arrays))


def write_candidates(
    header: Mapping[str, Any],
    names: Sequence[str],
    ids: Sequence[str],
    values: NDArray[Any] | list[Column],
) -> bytes:
    """Write columns and vectors, or an array that has one row per candidate."""
    if isinstance(values, list) or values.dtype == object:
        arrays = [pa.array(ids, pa.string()), *map(_to_arrow, values)]
        return _write(header, pa.Table.from_arrays(arrays, ["id", *names]))
    lists = pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), len(ids))
    return _write({**header, "ids": ids}, pa.table({"name": names, "values": lists}))


def header_of(message: bytes) -> bytes:
    """Read no further than the schema."""
    with _refusing():
        return _open(message)[0]


def read_observations(message: bytes) -> tuple[bytes, Rows]:
    with _refusing():
        header, table = _read(message)
        refuse_unknown(table.column_names, ("id", "time", "y", "features"), "observation column")
        given = dict(zip(table.column_names, table.columns, strict=True))
        if "y" not in given and "id" not in given:
            raise InputError("a block needs `y`, or `id` for labels to join later", "no_label")
        features, categorical = _features(given.get("features"))
        rows = to_rows(given.get("y"), features, ids=given.get("id"), times=given.get("time"))
        return header, replace(rows, categorical=categorical)


def read_candidates(message: bytes) -> CandidateTable:
    with _refusing():
        header, table = _read(message)
        if table.column_names == ["name", "values"]:
            names = table["name"].to_pylist()
            lists = table["values"]
            matrix = _matrix(
                lists.chunk(0) if lists.num_chunks == 1 else lists.combine_chunks(), names
            )
            return CandidateTable(header, names, None, matrix.shape[1], pack_numbers(matrix))
        if "id" not in table.column_names or table.num_columns < 2:
            raise InputError("candidates need a column `id` and others, or `name` and `values`")
        at = table.column_names.index("id")
        named, categorical = _to_columns(table.remove_column(at))
        for name, column in named.items():
            check_text(column, name)
        values = pack_candidates(list(named.values()))
        ids = to_ids(table.column(at))
        vectors = widths_of(list(named), list(named.values()))
        return CandidateTable(header, list(named), ids, len(ids), values, categorical, vectors)


def _to_arrow(column: Column) -> Any:
    if column.dtype == object:
        return pa.array(columns.as_levels(column), pa.string())
    if column.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(pa.array(column.reshape(-1)), column.shape[1])
    return pa.array(column)


def _write(header: Mapping[str, Any], table: Any) -> bytes:
    table = table.replace_schema_metadata({_HEADER: msgspec.json.encode(header)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"not a usable Arrow IPC stream: {error}", "not_arrow") from None


def _open(message: bytes) -> tuple[bytes, Any]:
    limits.check_count(len(message), limits.EVENT_BYTES, "bytes")
    reader = pa.ipc.open_stream(message)
    header = (reader.schema.metadata or {}).get(_HEADER)
    if header is None:
        raise InputError("the Arrow schema has no metadata `stream_app` to name the model")
    return header, reader


def _read(message: bytes) -> tuple[bytes, Any]:
    header, reader = _open(message)
    limits.check_count(sum(buffer_sizes(message)), limits.ARROW_BYTES, _BUFFERS)
    batches, size, full = [], 0, 0.0
    for batch in reader:
        # A dictionary counts once for each batch that uses it, since each is checked with it.
        size += batch.get_total_buffer_size()
        limits.check_count(size, limits.ARROW_BYTES, _BUFFERS)
        batch.validate()
        full += sum(map(spelled_out, batch.columns))
        batches.append(batch)
    table = pa.Table.from_batches(batches, reader.schema)
    _check_size(table)
    limits.check_count(int(full), limits.SPELLED_OUT_BYTES, "Arrow bytes, with each value in full,")
    table.validate(full=True)
    return header, table


def _check_size(table: Any) -> None:
    limits.check_count(table.num_rows, limits.EVENT_ROWS, "rows")
    limits.check_count(table.num_rows * table.num_columns, limits.EVENT_CELLS, "values")


def _features(struct: Any) -> tuple[dict[str, Column], frozenset[str]]:
    if struct is None:
        return {}, frozenset()
    if not pa.types.is_struct(struct.type):
        raise InputError(f"`features` must be a struct, not {struct.type}", "wrong_type")
    table = pa.Table.from_struct_array(struct)
    for _ in range(limits.NESTING):
        if not any(map(pa.types.is_struct, table.schema.types)):
            break
        table = table.flatten()
    _check_size(table)
    return _to_columns(table)


def _to_columns(table: Any) -> tuple[dict[str, Column], frozenset[str]]:
    """Convert as `to_table` does, with each column of lists bounded first, and read whole."""
    names = table.column_names
    lists = [at for at, kind in enumerate(table.schema.types) if kind.id in _LIST_TYPES]
    if not lists:
        return to_table(table)
    if len(set(names)) < len(names):
        raise InputError("two columns have the same name")
    widths = {at: compute.max(compute.list_value_length(table[at])).as_py() or 0 for at in lists}
    limits.check_count(table.num_rows * sum(widths.values()), limits.EVENT_CELLS, "values")
    others = [at for at in range(len(names)) if at not in widths]
    named, categorical = to_table(table.select(others) if others else {})
    for at, width in widths.items():
        named[names[at]] = _vector(table[at].combine_chunks(), width, names[at])
    return {name: named[name] for name in names}, categorical


def _vector(lists: Any, width: int, name: str) -> Column:
    if not width:
        return np.full(len(lists), np.nan)
    flat, given = lists.flatten(), lists.is_valid().to_numpy(zero_copy_only=False)
    if len(flat) != width * np.count_nonzero(given):
        raise InputError(f"lengths differ between the lists in {quoted(name)}", "length_mismatch")
    if pa.types.is_nested(flat.type):
        raise InputError(f"the vector {quoted(name)} must hold numbers", "wrong_type")
    matrix = np.full((len(lists), width), np.nan)
    matrix[given] = columns.to_values(flat.to_numpy(zero_copy_only=False).reshape(-1, width), name)
    return matrix


def _matrix(lists: Any, names: list[Any]) -> NDArray[Any]:
    if not pa.types.is_floating(getattr(lists.type, "value_type", pa.null())) or not names:
        raise InputError(f"`values` must hold lists of floats, not {lists.type}", "wrong_type")
    flat = lists.flatten()
    if lists.null_count or len(lists.value_lengths().unique()) > 1:
        raise InputError("lengths differ between the lists in `values`", "length_mismatch")
    matrix: NDArray[Any] = flat.to_numpy(zero_copy_only=False).reshape(len(names), -1)
    labels = [name if isinstance(name, str) else quoted(name) for name in names]
    Candidates(labels, matrix.T, {}).refuse_infinite(0, len(names))
    return matrix
