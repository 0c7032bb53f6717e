"""One pass over a block of candidates, which is where most of a large proposal's time goes.

The compiled kernel does it in one read, if the install could build it. NumPy does the same on tiles
that stay in the cache. It also serves for many probes, and for types that the kernel cannot read.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stream_app.engine import compiled
from stream_app.engine.columns import Floats, Integers

Matrix: TypeAlias = NDArray[Any]

# A tile is read twice, so it should fit a core's cache.
_TILE_BYTES = 1 << 19
_CACHE_LINE_BYTES = 64
_COLUMN_TILE_ROWS = 8192
# More rows than this at once are too many for the processor to prefetch.
_ROW_TILE_ROWS = 20
_ROW_TILE_BYTES = 1 << 14
# With more probes than this, arithmetic is the limit. BLAS then does best with large tiles, which
# it cuts up and shares among threads by itself.
_FEW_PROBES = 16
_LARGE_TILE_BYTES = 1 << 22


def sums_of(probes: Matrix, matrix: Matrix) -> Matrix:
    """Give `probes @ matrix`, and as a last row each column's sum of squares.

    The sums have the precision of `probes`, which is float64 or that of the matrix.
    """
    sums = np.zeros((len(probes) + 1, matrix.shape[1]), probes.dtype)
    if suits_kernel(probes, matrix):
        kernel = compiled.kernel
        kernel.add_sums(np.ascontiguousarray(probes), matrix, sums, kernel.VECTOR_BYTES)
    else:
        _add_tiles(probes, matrix, sums)
    return sums


def suits_kernel(probes: Matrix, matrix: Matrix) -> bool:
    return len(probes) <= _FEW_PROBES and _holds_native_floats(probes) and _kernel_reads(matrix)


def lies_by_columns(matrix: Matrix) -> bool:
    return abs(matrix.strides[0]) <= abs(matrix.strides[1])


def columns_of(matrix: Matrix, indices: Integers) -> Matrix:
    """Copy some columns, reading the matrix in its memory order."""
    if lies_by_columns(matrix):
        return matrix[:, indices]
    copy = np.empty((len(matrix), len(indices)), matrix.dtype)
    height = max(1, _TILE_BYTES // (_CACHE_LINE_BYTES * len(indices)))
    for top in range(0, len(matrix), height):
        copy[top : top + height] = matrix[top : top + height, indices]
    return copy


def centred_columns(matrix: Matrix, indices: Integers, centres: Floats) -> NDArray[np.float32]:
    """Give `matrix[:, indices] - centres` in single precision. The indices must rise."""
    by_columns = matrix.strides[0] == matrix.itemsize
    copy = np.empty((len(matrix), len(indices)), np.float32, order="F" if by_columns else "C")
    if _kernel_reads(matrix):
        kernel = compiled.kernel
        kernel.fill_columns(matrix, indices.astype(np.int32), centres, copy, kernel.VECTOR_BYTES)
    else:
        whole = len(indices) == matrix.shape[1]
        np.subtract(matrix if whole else columns_of(matrix, indices), centres, out=copy)
    return copy


def _kernel_reads(matrix: Matrix) -> bool:
    return compiled.AVAILABLE and _holds_native_floats(matrix) and matrix.itemsize in matrix.strides


def _holds_native_floats(array: Matrix) -> bool:
    return (
        array.dtype.char in "df"
        and array.dtype.byteorder == "="
        and array.flags.aligned
        and not any(stride % array.itemsize for stride in array.strides)
    )


def _add_tiles(probes: Matrix, matrix: Matrix, sums: Matrix) -> None:
    rows, count = matrix.shape
    by_columns = lies_by_columns(matrix)
    few_probes = len(probes) <= _FEW_PROBES
    cells = (_TILE_BYTES if few_probes else _LARGE_TILE_BYTES) // probes.itemsize
    # Tiles follow the matrix's memory order, so that each is a few long contiguous runs.
    if by_columns:
        height = min(rows, _COLUMN_TILE_ROWS)
        width = cells // height
    else:
        width = min(count, _ROW_TILE_BYTES // probes.itemsize)
        height = cells // width
        if few_probes and 2 * width * probes.itemsize >= _ROW_TILE_BYTES:
            height = _ROW_TILE_ROWS
    with np.errstate(all="ignore"):
        for left in range(0, count, width):
            across = slice(left, left + width)
            for top in range(0, rows, height):
                down = slice(top, top + height)
                tile = matrix[down, across].astype(probes.dtype, copy=False)
                sums[:-1, across] += probes[:, down] @ tile
                sums[-1, across] += (
                    np.vecdot(tile.T, tile.T) if by_columns else np.einsum("ij,ij->j", tile, tile)
                )
