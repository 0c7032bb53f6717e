"""One pass over a block of candidates, which is where nearly all of a large proposal's time goes.

The block is cut into tiles by its shape alone.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.engine.columns import Floats, Integers

# A tile is read twice, so it should fit a core's cache.
_TILE_BYTES = 1 << 19
_CACHE_LINE_BYTES = 64
_COLUMN_TILE_ROWS = 8192
# More rows than this at once are too many for the processor to prefetch.
_ROW_TILE_ROWS = 20
_ROW_TILE_BYTES = 1 << 14
# With more probes than this, arithmetic is the limit. BLAS then does best with large tiles, which
# it cuts up and shares among threads by itself.
_FEW_PROBES = 14
_LARGE_TILE_BYTES = 1 << 22


def products_and_squares(probes: NDArray[Any], matrix: NDArray[Any]) -> tuple[Floats, Floats]:
    """Give `probes @ matrix` and each column's sum of squares, in the precision of `probes`."""
    rows, count = matrix.shape
    by_columns = _lies_by_columns(matrix)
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
    products, squares = np.zeros((len(probes), count), probes.dtype), np.zeros(count, probes.dtype)
    with np.errstate(all="ignore"):
        for left in range(0, count, width):
            across = slice(left, left + width)
            for top in range(0, rows, height):
                down = slice(top, top + height)
                tile = matrix[down, across].astype(probes.dtype, copy=False)
                products[:, across] += probes[:, down] @ tile
                squares[across] += (
                    np.vecdot(tile.T, tile.T) if by_columns else np.einsum("ij,ij->j", tile, tile)
                )
    return products.astype(np.float64, copy=False), squares.astype(np.float64, copy=False)


def columns_of(matrix: NDArray[Any], indices: Integers) -> NDArray[Any]:
    """Copy some columns, reading the matrix in its memory order."""
    if _lies_by_columns(matrix):
        return matrix[:, indices]
    copy = np.empty((len(matrix), len(indices)), matrix.dtype)
    height = max(1, _TILE_BYTES // (_CACHE_LINE_BYTES * len(indices)))
    for top in range(0, len(matrix), height):
        copy[top : top + height] = matrix[top : top + height, indices]
    return copy


def _lies_by_columns(matrix: NDArray[Any]) -> bool:
    return abs(matrix.strides[0]) <= abs(matrix.strides[1])
