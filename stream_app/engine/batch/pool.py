"""The candidates of one table: its columns, and then the products of accepted columns."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from stream_app.engine.columns import Column, Integers
from stream_app.engine.config import MAX_TERMS, SelectorSettings
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.features import Feature
from stream_app.engine.data.products import Product, is_discrete, products_of
from stream_app.engine.fitting.basis import Basis
from stream_app.engine.inference.examination import Examination, examine
from stream_app.engine.inference.scoring import Scores, score
from stream_app.engine.verdicts import Code, LazySequence

_BLOCK_COLUMNS = 4096
_BLOCK_CELLS = 1 << 22


class Pool:
    """Numbers the candidates. A product is computed when it is read, so it takes no memory."""

    def __init__(self, columns: Candidates, settings: SelectorSettings) -> None:
        self.columns = columns
        self.products: list[Product] = []
        self._settings = settings
        self._factors: dict[str, tuple[Feature, Column, bool]] = {}

    def __len__(self) -> int:
        return len(self.columns) + len(self.products)

    @property
    def room(self) -> int:
        """The most candidates that there can ever be."""
        settings, count = self._settings, len(self.columns)
        factors = min(count, settings.max_features, MAX_TERMS) * settings.interactions
        return count + factors * (factors + 1) // 2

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
        """Add a newly accepted column's products with itself and with those accepted before it."""
        column = self.column(index)
        discrete = is_discrete(feature, column)
        products = products_of(feature, discrete, ((f, d) for f, _, d in self._factors.values()))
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
        matrix, guesses = self.columns.values, self.columns.guesses_at(listed)
        if not isinstance(matrix, np.ndarray) or listed[-1] >= len(self.columns):
            return Candidates(names, list(map(self.column, listed)), categories, guesses)
        unbroken = listed[-1] - listed[0] < len(listed)
        values = matrix[:, listed[0] : listed[-1] + 1] if unbroken else matrix[:, block]
        return Candidates(names, values, categories, guesses)

    def score(self, basis: Basis, indices: Integers) -> Scores:
        """Run the VIF test on the candidates at these ascending indices."""
        parts = [
            Scores(np.empty(0, np.uint8), np.empty(0), np.empty(0, np.int64), *np.empty((2, 0)))
        ]
        for block in self.blocks(indices):
            read = self._cheapest_cover(block)
            found = score(basis, self.take(read), 0, len(read), self._settings)
            parts.append(found.at(np.searchsorted(read, block)))
        return Scores._make(map(np.concatenate, zip(*parts, strict=True)))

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
