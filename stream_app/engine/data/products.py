"""The products that `interactions` tries, for a live model and for a whole table alike."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from stream_app.engine.columns import Column, Floats, as_levels, as_numbers
from stream_app.engine.data.features import Feature


@dataclass(frozen=True)
class Product:
    """Two selected features, multiplied, or crossed if one is a category."""

    left: Feature
    right: Feature

    @property
    def name(self) -> str:
        return f"{self.left.name} * {self.right.name}"

    @property
    def expression(self) -> str:
        return " * ".join(f"`{each.name.replace('`', '``')}`" for each in (self.left, self.right))

    @property
    def is_category(self) -> bool:
        return bool(self.left.levels or self.right.levels)

    def values(self, column_of: Callable[[str], Column]) -> Column:
        """Give crossed levels, or the product about the factors' means."""
        left, right = column_of(self.left.name), column_of(self.right.name)
        if self.is_category:
            pairs = zip(as_levels(left), as_levels(right), strict=True)
            cells = [None if a is None or b is None else f"{a} & {b}" for a, b in pairs]
            return np.array(cells, dtype=object)
        (a, *_), (b, *_) = self.left.fills, self.right.fills
        return (filled(left, a, self.left.spelling) - a) * (
            filled(right, b, self.right.spelling) - b
        )


def products_of(
    feature: Feature, discrete: bool, earlier: Iterable[tuple[Feature, bool]]
) -> list[Product]:
    """Pair a feature with the earlier ones, each of which may be `discrete` too, and itself.

    A category is crossed only with discrete features. Only other numbers are squared, unless they
    are curves already. Vectors are left out.
    """
    if feature.width:
        return []
    return [
        Product(other, feature)
        for other, other_discrete in earlier
        if (discrete and other_discrete) or (feature.is_number and other.is_number)
    ] + [Product(feature, feature)] * (not discrete and not feature.knots)


def is_discrete(feature: Feature, column: Column) -> bool:
    """Tell whether it is a category, or has at most two values, so that a square adds nothing."""
    if not feature.is_number:
        return bool(feature.levels)
    numbers = as_numbers(column, feature.spelling)
    return len(np.unique(numbers[~np.isnan(numbers)])) <= 2


def filled(column: Column, fill: float, spelling: str = "") -> Floats:
    """Read a factor. Where it is missing it counts as its fill, as it does on its own."""
    numbers = as_numbers(column, spelling)
    return np.where(np.isnan(numbers), fill, numbers)
