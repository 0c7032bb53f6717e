"""Columns, rows and matrices as raw little-endian bytes, for the journal and for stored state."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_app.engine.columns import Column, Floats, Integers, as_cells
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.sparse import MixedColumns, Scattered, parts_of

_FLOATS, _INTEGERS = np.dtype("<f8"), np.dtype("<i8")


class PackedColumn(Struct, array_like=True, frozen=True):
    """Numbers, NaN where there is none; and for text an index into `texts`, or -1."""

    numbers: bytes
    texts: list[str] = []
    codes: bytes = b""


class PackedSparse(Struct, array_like=True, frozen=True):
    """A field's values in the few rows that have one, and those rows' indices as 32-bit numbers."""

    at: bytes
    values: PackedColumn


class PackedRows(Struct, frozen=True, omit_defaults=True):
    y: bytes
    features: dict[str, PackedColumn] = {}
    ids: list[str | None] | None = None
    times: bytes | None = None
    sent: bytes | None = None
    categorical: list[str] = []
    classes: list[str] = []
    class_codes: bytes = b""
    """With `y` and `classes` it makes a `PackedColumn`, where some labels are text."""
    sparse: dict[str, PackedSparse] = {}


class PackedMatrix(Struct, frozen=True, omit_defaults=True):
    """Candidates' values, one candidate after another. `text` replaces those that hold text."""

    numbers: memoryview
    dtype: Literal["<f8", "<f4"]
    text: dict[int, PackedColumn] = {}


def pack_floats(values: Floats) -> bytes:
    return values.astype("<f8", copy=False).tobytes()


def unpack_floats(packed: bytes) -> Floats:
    return np.frombuffer(packed, _FLOATS)


def pack_integers(values: Sequence[int] | Integers) -> bytes:
    return np.asarray(values, "<i8").tobytes()


def unpack_integers(packed: bytes) -> Integers:
    return np.frombuffer(packed, _INTEGERS)


def pack_column(column: Column) -> PackedColumn:
    if column.dtype != object:
        return PackedColumn(pack_floats(column))
    index: dict[str, int] = {}
    codes = np.array(
        [index.setdefault(c, len(index)) if isinstance(c, str) else -1 for c in column.tolist()],
        dtype="<i4",
    )
    numbers = np.full(len(column), np.nan)
    numbers[codes < 0] = column[codes < 0].astype(np.float64)
    return PackedColumn(pack_floats(numbers), list(index), codes.tobytes() if index else b"")


def unpack_column(packed: PackedColumn) -> Column:
    numbers = unpack_floats(packed.numbers)
    if not packed.texts:
        return numbers
    codes = np.frombuffer(packed.codes, "<i4")
    cells: Column = np.array(packed.texts, dtype=object)[codes]
    cells[codes < 0] = as_cells(numbers[codes < 0])
    return cells


def pack_rows(rows: Rows) -> PackedRows:
    y, dense, sparse = pack_column(rows.y), {}, {}
    for name, part in parts_of(rows.features).items():
        if isinstance(part, Scattered):
            sparse[name] = PackedSparse(part.at.astype("<i4").tobytes(), pack_column(part.values))
        else:
            dense[name] = pack_column(part)
    return PackedRows(
        y.numbers,
        dense,
        rows.ids if rows.ids and any(rows.ids) else None,
        _pack_optional(rows.times),
        _pack_optional(rows.sent),
        sorted(rows.categorical),
        y.texts,
        y.codes,
        sparse,
    )


def unpack_rows(packed: PackedRows) -> Rows:
    y = unpack_column(PackedColumn(packed.y, packed.classes, packed.class_codes))
    dense = {
        name: unpack_column(each) if each.texts else np.frombuffer(each.numbers, _FLOATS)
        for name, each in packed.features.items()
    }
    sparse = {
        name: Scattered(
            np.frombuffer(each.at, "<i4").astype(np.int64), unpack_column(each.values), len(y)
        )
        for name, each in packed.sparse.items()
    }
    return Rows(
        y,
        MixedColumns({**dense, **sparse}) if sparse else dense,
        packed.ids,
        None if packed.times is None else unpack_floats(packed.times),
        frozenset(packed.categorical),
        None if packed.sent is None else unpack_floats(packed.sent),
    )


def pack_numbers(matrix: NDArray[Any]) -> PackedMatrix:
    """Pack a float array that has one row per candidate."""
    dtype: Literal["<f8", "<f4"] = "<f4" if matrix.dtype == np.float32 else "<f8"
    return PackedMatrix(np.ascontiguousarray(matrix, dtype).reshape(-1).view(np.uint8).data, dtype)


def pack_candidates(candidates: Sequence[Column]) -> PackedMatrix:
    """A vector is packed as its columns."""
    columns = [part for each in candidates for part in np.atleast_2d(each.T)]
    numbers = [np.full(len(c), np.nan) if c.dtype == object else c for c in columns]
    text = {j: pack_column(c) for j, c in enumerate(columns) if c.dtype == object}
    return PackedMatrix(pack_numbers(np.array(numbers)).numbers, "<f8", text)


def widths_of(names: Sequence[str], candidates: Sequence[Column]) -> dict[str, int]:
    """Give the width of each candidate that is a vector."""
    return {n: each.shape[1] for n, each in zip(names, candidates, strict=True) if each.ndim > 1}


def unpack_candidates(packed: PackedMatrix, count: int) -> NDArray[Any]:
    """Give an array with a row for each of `count` columns. One that holds text is blank."""
    matrix = np.require(np.frombuffer(packed.numbers, packed.dtype), requirements="A")
    return matrix.reshape(count, -1)


def _pack_optional(values: Floats | None) -> bytes | None:
    return None if values is None or np.isnan(values).all() else pack_floats(values)
