"""The compiled kernel, in each instruction set that this processor runs.

Cells are small whole numbers, so every sum is exact in any order and either precision.
"""

import itertools

import numpy as np
import pytest

# `.ci/run` fails without the kernel. Elsewhere, a machine may have no compiler.
kernel = pytest.importorskip("stream_app.engine._kernel")

VECTOR_SIZES = [size for size in (16, 32, 64) if size <= kernel.VECTOR_BYTES]
# Around the ends of a vector, of a step of several vectors, and of a tile.
SHAPES = [(0, 3), (3, 0), (1, 1), (1, 50), (50, 1), (7, 47), (17, 49), (2_067, 29), (25, 2_179)]


def framed(rng, shape, dtype, order="C"):
    """Give values inside a frame of NaN, which spoils any sum that reads too far, and the frame."""
    frame = np.full((shape[0] + 2, shape[1] + 2), np.nan, dtype, order)
    frame[1:-1, 1:-1] = rng.integers(-9, 10, shape)
    return frame[1:-1, 1:-1], frame


@pytest.mark.parametrize("size", VECTOR_SIZES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("cells", "results"), ["dd", "fd", "ff"])
def test_sums_are_exact_and_stay_within_their_arrays(size, order, cells, results):
    rng = np.random.default_rng(0)
    for (rows, columns), count in itertools.product(SHAPES, [*range(1, 10), 16, 17]):
        matrix, _ = framed(rng, (rows, columns), cells, order)
        probes, _ = framed(rng, (count, rows), results)
        sums, frame = framed(rng, (count + 1, columns), results)
        expected = np.nan_to_num(frame, copy=False, nan=0.5).copy()
        expected[1:-1, 1:-1] += np.vstack((probes @ matrix, np.square(matrix).sum(axis=0)))
        kernel.add_sums(probes, matrix, sums, size)
        np.testing.assert_array_equal(frame, expected, f"{count} probes, {rows} × {columns}")


@pytest.mark.parametrize("size", VECTOR_SIZES)
@pytest.mark.parametrize("order", "CF")
def test_a_value_that_is_not_finite_shows_in_its_own_column_alone(size, order):
    matrix, sums = np.ones((37, 53), order=order), np.zeros((2, 53))
    matrix[3, 5], matrix[36, 20], matrix[0, 52] = np.nan, np.inf, -np.inf
    kernel.add_sums(np.zeros((1, 37)), matrix, sums, size)
    assert [np.flatnonzero(~np.isfinite(row)).tolist() for row in sums] == [[5, 20, 52]] * 2


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"matrix": np.ones((4, 3), dtype=int)}, "aligned floats"),
        ({"matrix": np.ones((4, 3), dtype=np.dtype(float).newbyteorder())}, "aligned floats"),
        ({"matrix": np.ones((8, 6))[::2, ::2]}, "contiguous rows or columns"),
        ({"matrix": np.ones(12)}, "aligned floats"),
        ({"matrix": np.ones((5, 3))}, "shapes"),
        ({"probes": np.ones((2, 4), order="F")}, "contiguous rows"),
        ({"probes": np.ones((2, 4), "f"), "sums": np.zeros((3, 3), "f")}, "float64"),
        ({"probes": np.ones((0, 4)), "sums": np.zeros((1, 3))}, "at least 1"),
        ({"sums": np.zeros((2, 3))}, "shapes"),
        ({"sums": np.zeros((3, 2))}, "shapes"),
        ({"sums": np.broadcast_to(np.zeros(3), (3, 3))}, "read-only"),
        ({"size": 128}, "no vectors of that size"),
    ],
)
def test_arrays_that_the_loops_cannot_use_are_refused(wrong, message):
    right = {"probes": np.ones((2, 4)), "matrix": np.ones((4, 3)), "sums": np.zeros((3, 3))}
    with pytest.raises(ValueError, match=message):
        kernel.add_sums(*(right | {"size": 16} | wrong).values())
