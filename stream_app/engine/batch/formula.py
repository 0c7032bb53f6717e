"""The fit of the selected features, which keeps none of the table."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_app.engine.batch.search import Search
from stream_app.engine.batch.table import PartedTable, to_window
from stream_app.engine.columns import Column, Floats, as_numbers, texts_of, to_column
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data import frames
from stream_app.engine.data.checks import check_rows
from stream_app.engine.data.classes import Classes
from stream_app.engine.data.features import Feature
from stream_app.engine.data.products import Product
from stream_app.engine.data.reading import tidied
from stream_app.engine.data.rows import common_length, to_rows, to_table
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.fitting.design import Design
from stream_app.engine.fitting.fit import Equation, Fit, coefficient_names
from stream_app.engine.fitting.problem import Problem
from stream_app.engine.linalg.sliding import Solution
from stream_app.engine.spelling import is_no_number


@dataclass(frozen=True)
class Formula:
    features: tuple[Feature, ...]
    products: Mapping[str, Product]
    positions: Mapping[str, int]
    """Where each column that predictions need stood in the table."""
    width: int
    solution: Solution
    settings: SelectorSettings
    classes: Classes
    general: Equation | None

    @classmethod
    def fit(cls, search: Search, table: PartedTable) -> "Formula":
        features, problem = tuple(search.selected.values()), table.first.problem
        y = table.y if problem is None else problem.targets[-1]
        design = Design.of(
            features, map(search.pool.column, search.selected), y, 0, table.first.input
        )
        fit = Fit(replace(design, problem=problem))
        products, positions = {}, {}
        for index, feature in search.selected.items():
            if (product := search.pool.product(index)) is None:
                positions[feature.name] = index
            else:
                products[feature.name] = product
        settings = replace(search.settings, groups=(), weight=None)
        if table.names is not None:
            needed = (
                each
                for each in enumerate(table.names)
                if each[1] in positions or settings.reserves(each[1])
            )
            positions = {name: at for at, name in needed}
        width = len(table.names or search.pool.columns)
        general = (Classes(), None) if problem is None else (problem.classes, fit.equation)
        return cls(features, products, positions, width, fit.solution(), settings, *general)

    def equation(self) -> tuple[dict[str, float], float]:
        """Give the coefficients and the intercept, with products as plain a·b, not centred."""
        names = [name for feature in self.features for name in feature.term_names]
        names, values = coefficient_names(names, self.classes), self.solution.coefficients.tolist()
        coefficients, intercept = dict(zip(names, values, strict=True)), self.solution.intercept
        suffixes = coefficient_names([""], self.classes, intercepts=False)
        for (name, product), suffix in itertools.product(self.products.items(), suffixes):
            if not product.is_category:
                left, right, slope = product.left, product.right, coefficients[name + suffix]
                coefficients[left.name + suffix] -= slope * right.fills[0]
                coefficients[right.name + suffix] -= slope * left.fills[0]
                if suffix:
                    coefficients[f"intercept{suffix}"] += slope * left.fills[0] * right.fills[0]
                else:
                    intercept += slope * left.fills[0] * right.fills[0]
        return coefficients, intercept

    def predict(self, table: Any) -> Floats:
        columns, rows = self._read(table)
        if self.settings.switches.reads_text:
            columns = {name: tidied(column) for name, column in columns.items()}
        read = []
        for feature in self.features:
            product = self.products.get(feature.name)
            column = product.values(columns.__getitem__) if product else columns[feature.name]
            if not feature.levels and (word := _stray(column, feature)) is not None:
                raise InputError(
                    f"{quoted(feature.name)} was selected as a number, but holds {quoted(word)}",
                    "wrong_type",
                )
            read.append(column)
        design = Design.of(self.features, read, np.zeros(rows), 0, columns.__getitem__)
        if self.general is None:
            return design.predictions(self.solution.coefficients, self.solution.intercept)
        named = {name: each for name, each in columns.items() if self.settings.reserves(name)}
        check_rows(given := to_rows(np.zeros(rows), named), self.settings)
        problem = Problem.of(to_window(given), self.settings, self.classes, np.arange(rows))
        means = self.general.means(replace(design, problem=problem))
        return means.T if len(means) > 1 else means[0]

    def _read(self, table: Any) -> tuple[dict[str, Column], int]:
        is_sparse = frames.is_sparse(table)
        if frames.is_matrix(table):
            if table.shape[1] != self.width:
                raise InputError(
                    f"the matrix has {table.shape[1]:,} columns, but the selection was made from "
                    f"{self.width:,}",
                    "length_mismatch",
                )
            some = (
                table.tocsc()[:, [*self.positions.values()]].toarray()
                if is_sparse
                else table[:, [*self.positions.values()]]
            )
            return {n: to_column(some[:, at], n) for at, n in enumerate(self.positions)}, len(some)
        columns, _ = to_table(table)
        for name in self.positions:
            if name not in columns:
                why = "the baseline needs" if self.settings.reserves(name) else "was selected"
                raise InputError(f"there is no column {quoted(name)}, which {why}")
        return columns, common_length([(quoted(n), len(column)) for n, column in columns.items()])


def _stray(column: Column, feature: Feature) -> str | None:
    """Find a text that a selected number cannot read."""
    texts = np.array(texts_of(column), dtype=object)
    unread = texts[np.isnan(as_numbers(texts, feature.spelling))].tolist()
    return next((text for text in unread if not (feature.spelling and is_no_number(text))), None)
