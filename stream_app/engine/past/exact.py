"""Sums with no rounding, so that they depend neither on their order nor on what has left them.

A number is cut into *limbs*: whole numbers below 2²⁹, each for one place in base 2²⁹. Up to 2²⁴
limbs of one place add up exactly in a float. Only the last step, from limbs to a result, rounds.
"""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from stream_app.engine.columns import Floats

Limbs: TypeAlias = dict[int, Floats]
Pair: TypeAlias = tuple[Floats, Floats]
"""A rounded result, and what the rounding left out."""

_BITS = 29
_SPLITTER = 2.0**27 + 1
# What is left of equal values, as a share of their squares.
_ROUNDING = 1e-29


def to_limbs(*parts: Floats) -> Limbs:
    """Cut the sum of these arrays of finite numbers."""
    limbs: Limbs = {}
    for rest in parts:
        while largest := float(np.abs(rest).max(initial=0)):
            place = (int(np.frexp(largest)[1]) - 1) // _BITS
            limb = np.trunc(np.ldexp(rest, -_BITS * place))
            rest = rest - np.ldexp(limb, _BITS * place)
            limbs[place] = limbs[place] + limb if place in limbs else limb
    return limbs


def from_limbs(limbs: Mapping[int, Floats], count: int) -> Pair:
    """Add from the lowest place up, with Knuth's two-sum. A limb of zeros changes nothing."""
    total, error = np.zeros(count), np.zeros(count)
    for place in sorted(limbs):
        term = np.ldexp(limbs[place], _BITS * place)
        grown = total + term
        taken = grown - total
        error += (total - (grown - taken)) + (term - taken)
        total = grown
    return total, error


def product(left: Floats, right: Floats) -> Pair:
    """Multiply as Dekker does."""
    (a, b), (c, d), rounded = _halves(left), _halves(right), left * right
    return rounded, ((a * c - rounded) + a * d + b * c) + b * d


def deviation(count: Floats, sums: Pair, squares: Pair) -> Floats:
    """Give the sample standard deviation, from nΣx² − (Σx)² in twice the usual precision."""
    (scaled, first), (squared, second) = product(count, squares[0]), product(sums[0], sums[0])
    spread = (scaled - squared) + (first - second + count * squares[1] - 2 * sums[0] * sums[1])
    spread[spread <= _ROUNDING * scaled] = 0
    return np.sqrt(spread / (count * (count - 1)))


def _halves(values: Floats) -> Pair:
    scaled = _SPLITTER * values
    high = scaled - (scaled - values)
    return high, values - high
