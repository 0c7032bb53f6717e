"""Saying no more digits than the data supports."""

import math


def rounded(value: float, error: float) -> tuple[float, float]:
    """Round an error to one digit, and its value to the same place.

    >>> rounded(3.2123245, 0.41), rounded(-1234.5, 96.0)
    ((3.2, 0.4), (-1200.0, 100.0))
    """
    if not 0 < error < 1e300:
        return float(f"{value:.2g}"), error
    error = float(f"{error:.0e}")
    return round(value, -math.floor(math.log10(error))) + 0.0, error
