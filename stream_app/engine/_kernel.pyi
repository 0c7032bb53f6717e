from typing import Any

from numpy.typing import NDArray

VECTOR_BYTES: int
"""The size of this processor's widest vectors: 16, 32 or 64."""

def add_sums(
    probes: NDArray[Any], matrix: NDArray[Any], sums: NDArray[Any], vector_bytes: int, /
) -> None:
    """Add `probes @ matrix` to all but the last row of `sums`, and the columns' squares to that.

    It runs without the GIL, and raises ValueError for arrays that it cannot read in place.
    """

def fill_moments(
    series: tuple[NDArray[Any], ...],
    start: int,
    stop: int,
    moments: NDArray[Any],
    vector_bytes: int,
    /,
) -> bool:
    """Fill the rows of `moments` with the centred sums of products of the slices, then their means.

    It gives False, and fills nothing, unless each series is contiguous float64.
    """

def squares(series: NDArray[Any], /) -> float | None:
    """Give the sum of squares, or None unless the series is contiguous float64."""

def fill_ranked(
    series: NDArray[Any],
    centres: NDArray[Any],
    ranks: NDArray[Any],
    singles: NDArray[Any],
    found: NDArray[Any],
    vector_bytes: int,
    /,
) -> None:
    """Fill `singles` with p series of n values less their centres, and `found` with those ranked.

    `ranks` are int32, `singles` is float32, and the rest are float64. A series of which a single is
    not finite has NaN at each rank.
    """

def add_ramp_sums(
    singles: NDArray[Any],
    knots: NDArray[Any],
    probe: NDArray[Any],
    weights: NDArray[Any],
    sums: NDArray[Any],
    vector_bytes: int,
    /,
) -> None:
    """Add the probe's product with each ramp and the series, and the weights' with its square.

    The shapes are (p, n), (p, 7), (n,), (n,) and (p, 8). Only `sums` is float64.
    """

def fill_ramp_products(
    singles: NDArray[Any],
    knots: NDArray[Any],
    probes: NDArray[Any],
    weights: NDArray[Any],
    products: NDArray[Any],
    grams: NDArray[Any],
    vector_bytes: int,
    /,
) -> None:
    """With T its ramps, fill in `T @ probes` and `T * weights @ T.T` for each series.

    The shapes are (p, n), (p, 7), (n, k), (n,), (p, 6, k) and (p, 6, 6), where k is a multiple of
    8. Only `grams` is float64.
    """

def fill_columns(
    matrix: NDArray[Any],
    indices: NDArray[Any],
    centres: NDArray[Any],
    copy: NDArray[Any],
    vector_bytes: int,
    /,
) -> None:
    """Fill `copy`, which is float32, with `matrix[:, indices] - centres`.

    The indices are int32, and rise. The copy is contiguous, in the matrix's order.
    """
