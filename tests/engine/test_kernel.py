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


@pytest.mark.parametrize("size", VECTOR_SIZES)
def test_moments_match_numpy_and_read_only_their_slice(size):
    rng = np.random.default_rng(1)
    for count, rows in itertools.product([*range(1, 15), 21, 64], [1, 7, 31, 32, 45, 512]):
        values, frame = framed(rng, (count, rows), "d")
        values += 1_000
        moments = np.full((count + 1, count), np.nan)
        assert kernel.fill_moments(tuple(frame[1:-1]), 1, rows + 1, moments, size)
        deviations = values - values.mean(axis=1, keepdims=True)
        # Only the means are rounded.
        np.testing.assert_allclose(moments[:-1], deviations @ deviations.T, rtol=0, atol=1e-9)
        np.testing.assert_array_equal(moments[-1], values.mean(axis=1))


@pytest.mark.parametrize(
    "other", [np.ones(4, object), np.ones(4, "f"), np.ones(8)[::2], np.ones((4, 1))]
)
def test_a_series_of_another_kind_is_left_to_numpy(other):
    assert not kernel.fill_moments((np.ones(4), other), 0, 4, np.zeros((3, 2)), 16)
    assert kernel.squares(other) is None


@pytest.mark.parametrize(
    ("start", "stop", "shape"), [(-1, 3, (3, 2)), (2, 2, (3, 2)), (0, 5, (3, 2)), (0, 4, (2, 2))]
)
def test_moments_outside_their_arrays_are_refused(start, stop, shape):
    with pytest.raises(ValueError, match=r"each series|of shape"):
        kernel.fill_moments((np.ones(9), np.ones(4)), start, stop, np.zeros(shape), 16)


def test_squares_take_in_every_value():
    for length in range(80):
        (series,), _ = framed(np.random.default_rng(length), (1, length), "d")
        assert kernel.squares(series) == series @ series


@pytest.mark.parametrize("size", VECTOR_SIZES)
def test_ranked_values_are_those_of_a_sort(size):
    rng = np.random.default_rng(2)
    for rows in (1, 2, 31, 33, 700, 5_003):
        noise, series = rng.normal(size=rows), framed(rng, (10, rows), "d")[0]
        series[1:7] = (
            noise,
            -np.exp(9 * noise),
            1 + 1e-15 * noise,
            noise > 2,
            0 * noise,
            noise / 1e60,
        )
        series[7:, -1], series[8, 0] = (np.nan, 0, 1e39), -np.inf
        ranks, centres = np.sort(rng.integers(0, rows, 9, np.int32)), np.arange(10.0) % 2
        singles, found = np.empty((10, rows), "f"), np.empty((10, 9))
        kernel.fill_ranked(series, centres, ranks, singles, found, size)
        np.testing.assert_array_equal(found[:7], np.sort(series[:7])[:, ranks])
        np.testing.assert_array_equal(singles[:7], (series - centres[:, None])[:7].astype("f"))
        assert np.isnan(found[7:]).all()


@pytest.mark.parametrize("size", VECTOR_SIZES)
def test_the_sums_of_ramps_are_exact(size):
    rng = np.random.default_rng(3)
    for rows, width in itertools.product((0, 5, 497, 1_101), (8, 48, 56, 104)):
        series, _ = framed(rng, (19, rows), "f")
        series[:3] = [[-9], [0], [9]]
        knots = np.sort(rng.integers(-8, 9, (19, 7))).astype("f")
        probes = rng.integers(-9, 10, (rows, width)).astype("f")
        probe, weights = probes.T[:2].copy()
        ramps = (
            np.clip(series[:, None], knots[:, :-1, None], knots[:, 1:, None]) - knots[:, :-1, None]
        )
        sums, products, grams = np.ones((19, 8)), np.ones((19, 6, width), "f"), np.ones((19, 6, 6))
        kernel.add_ramp_sums(series, knots, probe, weights, sums, size)
        kernel.fill_ramp_products(series, knots, probes, weights, products, grams, size)
        expected = np.column_stack((ramps @ probe, series @ probe, series**2 @ weights))
        np.testing.assert_array_equal(sums, 1 + expected)
        np.testing.assert_array_equal(products, ramps @ probes)
        np.testing.assert_array_equal(grams, ramps * weights @ ramps.mT)


@pytest.mark.parametrize("size", VECTOR_SIZES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("cells", "df")
def test_chosen_columns_are_copied_less_their_centres(size, order, cells):
    matrix, _ = framed(np.random.default_rng(4), (67, 41), cells, order)
    for indices in (np.arange(41), np.arange(3, 22), np.arange(0, 41, 4), np.array([40])):
        copy, centres = np.empty((67, len(indices)), "f", order), indices / 4
        kernel.fill_columns(matrix, indices.astype("i"), centres, copy, size)
        np.testing.assert_array_equal(copy, matrix[:, indices] - centres)
    for wrong in ([-1, 0], [40, 41], [3, 3]):
        copy = np.empty((67, 2), "f", order)
        with pytest.raises(ValueError, match="indices must rise"):
            kernel.fill_columns(matrix, np.array(wrong, "i"), np.zeros(2), copy, size)


@pytest.mark.parametrize(
    ("name", "types", "shapes"),
    [
        ("fill_ranked", "ddifd", [(2, 5), (2,), (3,), (2, 5), (2, 3)]),
        ("add_ramp_sums", "ffffd", [(2, 5), (2, 7), (5,), (5,), (2, 8)]),
        ("fill_ramp_products", "fffffd", [(2, 5), (2, 7), (5, 8), (5,), (2, 6, 8), (2, 6, 6)]),
    ],
)
def test_each_array_for_ramps_is_checked(name, types, shapes):
    right = list(map(np.zeros, shapes, types))
    getattr(kernel, name)(*right, 16)
    for at, array in enumerate(right):
        apart = np.repeat(array, 2, axis=-1)[..., ::2]
        for wrong in (array[1:], array[..., 1:].copy(), array[None], array.astype("i2"), apart):
            with pytest.raises(ValueError, match="types and shapes"):
                getattr(kernel, name)(*right[:at], wrong, *right[at + 1 :], 16)


@pytest.mark.parametrize("ranks", [[-1, 0], [0, 5], [2, 1]])
def test_ranks_outside_the_series_are_refused(ranks):
    written = np.zeros((1, 5), "f"), np.zeros((1, 2))
    with pytest.raises(ValueError, match="ranks"):
        kernel.fill_ranked(np.ones((1, 5)), np.ones(1), np.array(ranks, "i"), *written, 16)
