"""The candidates of one table: its columns, and then the products of accepted columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_app.engine.columns import Column, Integers, as_levels, as_numbers
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.features import Feature
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.inference.scoring import Examination, Scores, examine, score
from stream_app.engine.verdicts import Code, LazySequence

_BLOCK_COLUMNS = 4096
_BLOCK_CELLS = 1 << 22


@dataclass(frozen=True)
class Product:
    """Two accepted columns, multiplied about their means, or crossed if one is a category."""

    left: Feature
    right: Feature

    @property
    def name(self) -> str:
        return f"{self.left.name} * {self.right.name}"

    @property
    def is_category(self) -> bool:
        return bool(self.left.levels or self.right.levels)

    def values(self, column_of: Callable[[str], Column]) -> Column:
        left, right = column_of(self.left.name), column_of(self.right.name)
        if self.is_category:
            pairs = zip(as_levels(left), as_levels(right), strict=True)
            cells = [None if a is None or b is None else f"{a} & {b}" for a, b in pairs]
            return np.array(cells, dtype=object)
        # A missing factor counts as its mean, as it does on its own.
        centred = (as_numbers(left) - self.left.fills[0]) * (
            as_numbers(right) - self.right.fills[0]
        )
        return np.nan_to_num(centred)


class Pool:
    """Numbers the candidates. A product is computed when it is read, so it takes no memory."""

    def __init__(self, columns: Candidates, settings: SelectorSettings) -> None:
        self.columns = columns
        self.products: list[Product] = []
        self._settings = settings
        self._factors: dict[str, tuple[Feature, Column, bool]] = {}

    def __len__(self) -> int:
        return len(self.columns) + len(self.products)

    def product(self, index: int) -> Product | None:
        return self.products[index - len(self.columns)] if index >= len(self.columns) else None

    def name(self, index: int) -> str:
        product = self.product(index)
        return self.columns.names[index] if product is None else product.name

    def column(self, index: int) -> Column:
        product = self.product(index)
        if product is None:
            return self.columns.column(index)
        return product.values(lambda name: self._factors[name][1])

    def is_category(self, index: int) -> bool:
        product = self.product(index)
        return index in self.columns.categories if product is None else product.is_category

    def add_products(self, index: int, feature: Feature) -> None:
        """Add a newly accepted column's products with itself and with those accepted before it.

        A category is crossed only with categories and flags. Only other numbers are squared.
        """
        column = self.column(index)
        discrete = bool(feature.levels) or is_flag(column)
        products = [
            Product(other, feature)
            for other, _, other_discrete in self._factors.values()
            if (discrete and other_discrete) or not (feature.levels or other.levels)
        ]
        if not discrete:
            products.append(Product(feature, feature))
        self.products += [product for product in products if product.name not in self._names]
        self._factors[feature.name] = (feature, column, discrete)

    def blocks(self, indices: Integers) -> Iterator[Integers]:
        """Cut ascending indices into blocks that are cheap to copy, with products on their own."""
        width = min(_BLOCK_COLUMNS, 1 + _BLOCK_CELLS // max(self.columns.rows, 1))
        for part in np.split(indices, [int(np.searchsorted(indices, len(self.columns)))]):
            for start in range(0, len(part), width):
                yield part[start : start + width]

    def take(self, block: Integers) -> Candidates:
        """Give one block's candidates. An unbroken run of a matrix is not copied."""
        listed: list[int] = block.tolist()
        names = LazySequence(len(listed), lambda at: self.name(listed[at]))
        categories: dict[int, str | None] = {}
        if self.columns.categories or listed[-1] >= len(self.columns):
            categories = {at: None for at, index in enumerate(listed) if self.is_category(index)}
        matrix = self.columns.values
        if isinstance(matrix, list) or listed[-1] >= len(self.columns):
            return Candidates(names, list(map(self.column, listed)), categories)
        unbroken = listed[-1] - listed[0] < len(listed)
        values = matrix[:, listed[0] : listed[-1] + 1] if unbroken else matrix[:, block]
        return Candidates(names, values, categories)

    def score(self, basis: Basis, indices: Integers) -> Scores:
        """Run the VIF test on the candidates at these ascending indices."""
        count = len(indices)
        scores = Scores(
            np.zeros(count, np.uint8), np.zeros(count), np.ones(count, np.int64), np.ones(count)
        )
        done = 0
        for block in self.blocks(indices):
            read = self._cheapest_cover(block)
            found = score(basis, self.take(read), 0, len(read), self._settings)
            wanted = np.searchsorted(read, block)
            for name, values in vars(found).items():
                getattr(scores, name)[done : done + len(block)] = values[wanted]
            done += len(block)
        return scores

    def examine(self, basis: Basis, index: int) -> Examination | Code:
        return examine(basis, self.take(np.array([index])), 0, self._settings)

    def _cheapest_cover(self, block: Integers) -> Integers:
        """Reading a few unwanted columns of a matrix costs less than gathering the others."""
        in_matrix = not isinstance(self.columns.values, list) and block[-1] < len(self.columns)
        if in_matrix and block[-1] - block[0] < 2 * len(block):
            return np.arange(block[0], block[-1] + 1)
        return block

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(self.columns.names)


def is_flag(column: Column) -> bool:
    """Tell whether a number has at most two values, so that its square adds nothing."""
    numbers = as_numbers(column)
    return len(np.unique(numbers[~np.isnan(numbers)])) <= 2
