"""The least-squares fit of the selected features, which keeps none of the table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_app.engine.batch.search import Search
from stream_app.engine.columns import Column, Floats, first_word, to_column
from stream_app.engine.data.features import Feature
from stream_app.engine.data.products import Product
from stream_app.engine.data.rows import common_length, to_table
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.fitting.design import Design
from stream_app.engine.fitting.fit import Fit
from stream_app.engine.linalg.sliding import Solution


@dataclass(frozen=True)
class Formula:
    features: tuple[Feature, ...]
    products: Mapping[str, Product]
    positions: Mapping[str, int]
    """Where each selected column stood in the table."""
    width: int
    solution: Solution

    @classmethod
    def fit(cls, search: Search, y: Floats) -> "Formula":
        features = tuple(search.selected.values())
        solution = Fit(Design.of(features, map(search.pool.column, search.selected), y)).solution()
        products, positions = {}, {}
        for index, feature in search.selected.items():
            if (product := search.pool.product(index)) is None:
                positions[feature.name] = index
            else:
                products[feature.name] = product
        return cls(features, products, positions, len(search.pool.columns), solution)

    def equation(self) -> tuple[dict[str, float], float]:
        """Give the coefficients and the intercept, with products as plain a·b, not centred."""
        names = [name for feature in self.features for name in feature.term_names]
        coefficients = dict(zip(names, self.solution.coefficients.tolist(), strict=True))
        intercept = self.solution.intercept
        for name, product in self.products.items():
            if not product.is_category:
                left, right = product.left, product.right
                coefficients[left.name] -= coefficients[name] * right.fills[0]
                coefficients[right.name] -= coefficients[name] * left.fills[0]
                intercept += coefficients[name] * left.fills[0] * right.fills[0]
        return coefficients, intercept

    def predict(self, table: Any) -> Floats:
        columns, rows = self._read(table)
        read = []
        for feature in self.features:
            product = self.products.get(feature.name)
            column = product.values(columns.__getitem__) if product else columns[feature.name]
            if not feature.levels and (word := first_word(column)) is not None:
                raise InputError(
                    f"{quoted(feature.name)} was selected as a number, but holds {quoted(word)}",
                    "wrong_type",
                )
            read.append(column)
        design = Design.of(self.features, read, np.zeros(rows))
        return design.predictions(self.solution.coefficients, self.solution.intercept)

    def _read(self, table: Any) -> tuple[dict[str, Column], int]:
        if isinstance(table, np.ndarray) and table.ndim == 2:
            if table.shape[1] != self.width:
                raise InputError(
                    f"the matrix has {table.shape[1]:,} columns, but the selection was made from "
                    f"{self.width:,}",
                    "length_mismatch",
                )
            return {n: to_column(table[:, at], n) for n, at in self.positions.items()}, len(table)
        columns, _ = to_table(table)
        for name in self.positions:
            if name not in columns:
                raise InputError(f"there is no column {quoted(name)}, which was selected")
        return columns, common_length([(quoted(n), len(column)) for n, column in columns.items()])
