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
