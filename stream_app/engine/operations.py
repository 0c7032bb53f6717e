"""What an expression is made of, and how it is computed.

A row's result depends on that row's fields alone. It is NaN if a value that it needs is missing, or
if any step is undefined or infinite. An aggregate is such a field, which the model has computed.
"""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from stream_app.engine.columns import Column, Floats, as_numbers, is_plain, missing
from stream_app.engine.spelling import LARGEST_VALUE

DERIVED = "∑"
"""It begins the name of each field that the model computes itself."""
ROW_TIME, TARGET, RESIDUAL = (f"{DERIVED}{name}()" for name in ("time", "target", "residual"))
AGGREGATES = ("count", "last", "max", "mean", "min", "since", "std", "sum")

Operation: TypeAlias = Callable[..., Column]


@dataclass(frozen=True)
class FieldName:
    name: str


@dataclass(frozen=True)
class Applied:
    operation: Operation
    operands: tuple["Term", ...]


Term: TypeAlias = float | str | FieldName | Applied


@dataclass(frozen=True)
class Aggregate:
    """A function of the earlier rows with the same key, within a span of time."""

    name: str
    """The field that holds its values. It is the same however the aggregate was spaced."""
    function: str
    operand: Term | None = field(compare=False)
    reads: tuple[str, ...]
    """The fields in the operand, with ROW_TIME, TARGET and RESIDUAL."""
    by: tuple[str, ...]
    seconds: float

    @property
    def fields(self) -> tuple[str, ...]:
        own = (ROW_TIME, TARGET, RESIDUAL)
        return tuple(dict.fromkeys(name for name in (*self.reads, *self.by) if name not in own))

    @property
    def reads_label(self) -> bool:
        return TARGET in self.reads or RESIDUAL in self.reads

    @property
    def tells_level(self) -> bool:
        """Whether it rises with its key's past labels."""
        return self.reads_label and self.function in ("mean", "last", "min", "max", "sum")

    @property
    def takes_text(self) -> bool:
        """Whether it asks only that its operand is there."""
        return self.function in ("count", "since")


def evaluate(
    node: Term, columns: Mapping[str, Column], rows: int, spelling: str, presence: bool = False
) -> Floats:
    """Compute one value a row, or with `presence` a 1 where there is any, be it text."""
    with np.errstate(all="ignore"):
        values = _evaluate(node, columns, rows, spelling)
        if presence:
            return np.where(missing(values), np.nan, 1.0)
        if isinstance(node, Applied) and is_plain(values):  # A bare field is still to be copied.
            return values
        return _in_range(as_numbers(values, spelling))


def _evaluate(node: Term, columns: Mapping[str, Column], rows: int, spelling: str) -> Column:
    if isinstance(node, FieldName):
        return columns[node.name] if node.name in columns else np.full(rows, np.nan)
    if not isinstance(node, Applied):
        return np.full(rows, node, object if isinstance(node, str) else np.float64)
    operands = [_evaluate(each, columns, rows, spelling) for each in node.operands]
    if node.operation is is_among:
        return is_among(*operands, spelling=spelling)
    if node.operation is _is_missing:
        return _is_missing(*operands)
    return node.operation(*(as_numbers(each, spelling) for each in operands))


def _in_range(numbers: Floats) -> Floats:
    return np.where(np.abs(numbers) <= LARGEST_VALUE, numbers, np.nan)


def _numeric(function: Callable[..., Any]) -> Operation:
    """Make an operation on numbers that is missing wherever an operand is."""

    def operation(*numbers: Floats) -> Floats:
        result: Floats = function(*numbers)
        if is_plain(result) and all(map(is_plain, numbers)):
            return result
        absent = reduce(np.logical_or, map(np.isnan, numbers))
        return _in_range(np.where(absent, np.nan, result))

    return operation


def _equal(left: Column, right: Column, spelling: str) -> Floats:
    """Compare text with text as it is written, and anything else as numbers."""
    same = as_numbers(left, spelling) == as_numbers(right, spelling)
    if left.dtype == object and right.dtype == object:
        texts = [type(a) is type(b) is str for a, b in zip(left, right, strict=True)]
        same = np.where(texts, left == right, same)
    return np.where(missing(left) | missing(right), np.nan, same)


def is_among(values: Column, *choices: Column, spelling: str) -> Column:
    return _any(*(_equal(values, choice, spelling) for choice in choices))


def _is_missing(values: Column) -> Floats:
    return missing(values).astype(np.float64)


def where(truth: Floats, then: Floats, otherwise: Floats) -> Floats:
    return np.where(np.isnan(truth), np.nan, np.where(truth != 0, then, otherwise))


def _fill(numbers: Floats, fallback: Floats) -> Floats:
    return np.where(np.isnan(numbers), fallback, numbers)


def _calendar(part: str, seconds: Floats) -> Floats:
    """Give the day of the month, or the month, in UTC."""
    known = np.abs(seconds) < 1e15
    days = (np.where(known, seconds, 0) // 86_400).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    found = (days - months).astype(np.int64) if part == "day" else months.astype(np.int64) % 12
    return np.where(known, found + 1, np.nan)


negation = _numeric(np.logical_not)
conjunction = _numeric(lambda *terms: np.all(terms, axis=0))
_any = _numeric(lambda *terms: np.any(terms, axis=0))

OPERATORS: dict[type[ast.AST], Operation] = {
    ast.Add: _numeric(np.add),
    ast.Sub: _numeric(np.subtract),
    ast.Mult: _numeric(np.multiply),
    ast.Div: _numeric(np.divide),
    ast.FloorDiv: _numeric(np.floor_divide),
    ast.Mod: _numeric(np.mod),
    ast.Pow: _numeric(np.power),
    ast.UAdd: _numeric(np.positive),
    ast.USub: _numeric(np.negative),
    ast.Lt: _numeric(np.less),
    ast.LtE: _numeric(np.less_equal),
    ast.Gt: _numeric(np.greater),
    ast.GtE: _numeric(np.greater_equal),
    ast.Not: negation,
    ast.And: conjunction,
    ast.Or: _any,
}
_FROM_NUMPY = "abs ceil cos exp floor log log10 log1p log2 round sign sin sqrt tan tanh"
# Name: the operation, and how many arguments it takes. None stands for two or more.
FUNCTIONS: dict[str, tuple[Operation, int | None]] = {
    **{name: (_numeric(getattr(np, name)), 1) for name in _FROM_NUMPY.split()},
    "clip": (_numeric(np.clip), 3),
    "day": (partial(_calendar, "day"), 1),
    "fill": (_fill, 2),
    "hour": (_numeric(lambda seconds: seconds // 3_600 % 24), 1),
    "month": (partial(_calendar, "month"), 1),
    "weekday": (_numeric(lambda seconds: (seconds // 86_400 + 3) % 7 + 1), 1),
    "max": (_numeric(lambda *terms: np.max(terms, axis=0)), None),
    "min": (_numeric(lambda *terms: np.min(terms, axis=0)), None),
    "missing": (_is_missing, 1),
    "pow": (OPERATORS[ast.Pow], 2),
    "where": (where, 3),
}
