"""Expressions over the fields that rows carry, such as `dep_delay * log(distance)`.

Invariants:

- The text is never run. Python's `ast` gives only the order of operations, and each node is checked
  against an allow-list and turned into a NumPy call.
- Before parsing, every number, text and name is replaced by underscores of the same length. So a
  field may be called `class` or `µ`, and each position in the tree is a position in the text.
- A row's result depends on that row alone. It is NaN if a value that it needs is missing, or if any
  step is undefined or infinite.
"""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any, NoReturn, TypeAlias

import numpy as np

from stream_app.engine.columns import Column, Floats, as_numbers, missing, to_cell
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.spelling import LARGEST_VALUE

MAX_LENGTH = 1000
MAX_DEPTH = 50

_Operation: TypeAlias = Callable[..., Column]


@dataclass(frozen=True)
class _FieldName:
    name: str


@dataclass(frozen=True)
class _Call:
    operation: _Operation
    operands: tuple["_Node", ...]


_Node: TypeAlias = float | str | _FieldName | _Call


@dataclass(frozen=True)
class Expression:
    """A checked expression. `fields` names what it reads, in order of first use."""

    text: str
    fields: tuple[str, ...]
    root: _Node = field(repr=False, compare=False)
    """Equal for two texts that differ only in spaces and brackets."""

    @property
    def factors(self) -> frozenset[str]:
        """The names that it multiplies, if it is a product of two or a square. Else none."""
        match self.root:
            case _Call(op, (_FieldName(), _FieldName())) if op is _OPERATORS[ast.Mult]:
                return frozenset(self.fields)
        return frozenset()

    def evaluate(self, columns: Mapping[str, Column], spelling: str = "") -> Floats:
        """Compute one value a row. A field that `columns` lacks is missing in every row.

        Text is read as by `as_numbers`.
        """
        rows = len(next(iter(columns.values()), ()))
        with np.errstate(all="ignore"):
            return _in_range(as_numbers(_evaluate(self.root, columns, rows, spelling), spelling))


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Expression:
    """Check an expression. A refusal is an `InputError` that names the cause and the position."""
    if len(text) > MAX_LENGTH:
        _refuse(f"it has {len(text):,} characters, and the limit is {MAX_LENGTH:,}", MAX_LENGTH)
    if not text.strip():
        _refuse("it is empty", 0)
    parser = _ExpressionParser(text)
    root = parser.parse()
    if not parser.fields:
        _refuse("it uses no field; a name with spaces or signs goes in `backticks`", 0)
    return Expression(text, tuple(parser.fields), root)


def written_out(text: str, formulas: Mapping[str, str]) -> str:
    """Put each formula in the place of the field of its name."""

    def replacement(token: re.Match[str]) -> str:
        name = token[0]
        if token.lastgroup == "field":
            name = name[1:-1].replace("``", "`")
        elif token.lastgroup != "word" or name in _KEYWORDS or name in _TRUTHS:
            return token[0]
        is_call = text[token.end() :].lstrip().startswith("(")
        return f"({formulas[name]})" if name in formulas and not is_call else token[0]

    return _TOKEN.sub(replacement, text)


def _evaluate(node: _Node, columns: Mapping[str, Column], rows: int, spelling: str) -> Column:
    if isinstance(node, _FieldName):
        return columns[node.name] if node.name in columns else np.full(rows, np.nan)
    if not isinstance(node, _Call):
        return np.full(rows, node, object if isinstance(node, str) else np.float64)
    operands = [_evaluate(each, columns, rows, spelling) for each in node.operands]
    if node.operation is _is_among:
        return _is_among(*operands, spelling=spelling)
    if node.operation is _is_missing:
        return _is_missing(*operands)
    return node.operation(*(as_numbers(each, spelling) for each in operands))


def _in_range(numbers: Floats) -> Floats:
    return np.where(np.abs(numbers) <= LARGEST_VALUE, numbers, np.nan)


def _numeric(function: Callable[..., Any]) -> _Operation:
    """Make an operation on numbers that is missing wherever an operand is."""

    def operation(*numbers: Floats) -> Floats:
        absent = reduce(np.logical_or, map(np.isnan, numbers))
        return _in_range(np.where(absent, np.nan, function(*numbers)))

    return operation


def _equal(left: Column, right: Column, spelling: str) -> Floats:
    """Compare text with text as it is written, and anything else as numbers."""
    same = as_numbers(left, spelling) == as_numbers(right, spelling)
    if left.dtype == object and right.dtype == object:
        texts = [type(a) is type(b) is str for a, b in zip(left, right, strict=True)]
        same = np.where(texts, left == right, same)
    return np.where(missing(left) | missing(right), np.nan, same)


def _is_among(values: Column, *choices: Column, spelling: str) -> Column:
    return _any(*(_equal(values, choice, spelling) for choice in choices))


def _is_missing(values: Column) -> Floats:
    return missing(values).astype(np.float64)


def _where(truth: Floats, then: Floats, otherwise: Floats) -> Floats:
    return np.where(np.isnan(truth), np.nan, np.where(truth != 0, then, otherwise))


def _fill(numbers: Floats, fallback: Floats) -> Floats:
    return np.where(np.isnan(numbers), fallback, numbers)


_not = _numeric(np.logical_not)
_all = _numeric(lambda *terms: np.all(terms, axis=0))
_any = _numeric(lambda *terms: np.any(terms, axis=0))

_OPERATORS: dict[type[ast.AST], _Operation] = {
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
    ast.Not: _not,
    ast.And: _all,
    ast.Or: _any,
}
_FROM_NUMPY = "abs ceil cos exp floor log log10 log1p log2 round sign sin sqrt tan tanh"
# Name: the operation, and how many arguments it takes. None stands for two or more.
_FUNCTIONS: dict[str, tuple[_Operation, int | None]] = {
    **{name: (_numeric(getattr(np, name)), 1) for name in _FROM_NUMPY.split()},
    "clip": (_numeric(np.clip), 3),
    "fill": (_fill, 2),
    "max": (_numeric(lambda *terms: np.max(terms, axis=0)), None),
    "min": (_numeric(lambda *terms: np.min(terms, axis=0)), None),
    "missing": (_is_missing, 1),
    "pow": (_OPERATORS[ast.Pow], 2),
    "where": (_where, 3),
}

_TOKEN = re.compile(
    r"""(?P<field>`(?:[^`]|``)*`)
      | (?P<text>"(?:[^"]|"")*"|'(?:[^']|'')*')
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<word>[^\W\d]\w*(?:\.\w+)*)
      | (?P<sign>[<>=!]=|[-+*/%<>(),\[\]])
      | (?P<space>\s)""",
    re.VERBOSE,
)
_KEYWORDS = frozenset({"and", "or", "not", "in", "if", "else"})
_TRUTHS = {"true": 1.0, "True": 1.0, "false": 0.0, "False": 0.0}
_HINTS = {
    "^": "write ** for a power",
    "=": "write == to compare",
    "&": "write 'and'",
    "|": "write 'or'",
    "!": "write 'not'",
    "~": "write 'not'",
    **dict.fromkeys("`\"'", "this quote is never closed"),
}


def _refuse(cause: str, index: int) -> NoReturn:
    raise InputError(f"expression refused at character {index + 1}: {cause}", "bad_expression")


class _ExpressionParser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.fields: dict[str, None] = {}
        self.atoms: dict[int, re.Match[str]] = {}
        self.indent = len(text) - len(text.lstrip())

    def parse(self) -> _Node:
        try:
            tree = ast.parse(self._masked()[self.indent :], mode="eval")
        except SyntaxError as error:
            index = self.indent + error.offset - 1 if error.offset else len(self.text) - 1
            # Python's advice is about Python, except where it concerns brackets.
            brackets = re.search("never closed|unmatched|does not match|nested", error.msg)
            cause = error.msg if brackets else "a value or an operator is missing or misplaced"
            _refuse(cause, min(index, len(self.text) - 1))
        except (RecursionError, MemoryError):
            _refuse(f"it is nested more than {MAX_DEPTH} deep", 0)
        return self._number(tree.body, 1)

    def _masked(self) -> str:
        pieces = []
        index = 0
        after_atom = False
        while index < len(self.text):
            token = _TOKEN.match(self.text, index)
            if token is None:
                sign = self.text[index]
                hint = _HINTS.get(sign, "a name that holds it goes in `backticks`")
                _refuse(f"unexpected {quoted(sign)}; {hint}", index)
            if token.lastgroup == "space":
                pieces.append(" ")
            elif token.lastgroup == "sign" or token[0] in _KEYWORDS:
                if token.lastgroup == "word" and pieces and pieces[-1].endswith("_"):
                    _refuse(f"a space is missing before {quoted(token[0])}", index)
                pieces.append(token[0])
                after_atom = False
            else:
                if after_atom:
                    hint = "a name with spaces or signs goes in `backticks`"
                    _refuse(f"an operator is missing before {quoted(token[0])}; {hint}", index)
                if pieces and pieces[-1] in _KEYWORDS:
                    _refuse(f"a space is missing before {quoted(token[0])}", index)
                self.atoms[index] = token
                pieces.append("_" * len(token[0]))
                after_atom = True
            index = token.end()
        return "".join(pieces)

    def _at(self, node: ast.expr) -> int:
        return self.indent + node.col_offset

    def _number(self, node: ast.expr, depth: int) -> _Node:
        if isinstance(node, ast.Name) and self.atoms[self._at(node)].lastgroup == "text":
            hint = "a field's name goes in `backticks`"
            _refuse(f"text can only be compared, with ==, != or in; {hint}", self._at(node))
        return self._value(node, depth)

    def _value(self, node: ast.expr, depth: int) -> _Node:
        if depth > MAX_DEPTH:
            _refuse(f"it is nested more than {MAX_DEPTH} deep", self._at(node))

        def call(operation: _Operation, *operands: ast.expr) -> _Call:
            return _Call(operation, tuple(self._number(each, depth + 1) for each in operands))

        match node:
            case ast.Name():
                return self._atom(self.atoms[self._at(node)])
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op, operand):
                return call(_OPERATORS[type(op)], operand)
            case ast.BoolOp(op, values):
                return call(_OPERATORS[type(op)], *values)
            case ast.IfExp(test, body, orelse):
                return call(_where, test, body, orelse)
            case ast.Call(ast.Name() as function, arguments, []):
                return call(self._function(function, len(arguments)), *arguments)
            case ast.Compare(left, ops, rights):
                links = zip(ops, pairwise([left, *rights]), strict=True)
                return _Call(_all, tuple(self._compare(op, *pair, depth + 1) for op, pair in links))
        source = self.text[self._at(node) : self.indent + (node.end_col_offset or 0)]
        _refuse(f"{quoted(source)} is not arithmetic, a comparison or a function", self._at(node))

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr, depth: int) -> _Node:
        if type(op) in _OPERATORS:
            operands = (self._number(left, depth), self._number(right, depth))
            return _Call(_OPERATORS[type(op)], operands)
        choices = [right]
        if isinstance(op, ast.In | ast.NotIn):
            if not (isinstance(right, ast.List | ast.Tuple) and right.elts):
                _refuse("""'in' needs a list, such as ["UA", "AA"]""", self._at(right))
            choices = right.elts
        found = _Call(_is_among, tuple(self._value(each, depth) for each in [left, *choices]))
        return _Call(_not, (found,)) if isinstance(op, ast.NotEq | ast.NotIn) else found

    def _function(self, node: ast.Name, given: int) -> _Operation:
        name = self.atoms[self._at(node)][0]
        if name not in _FUNCTIONS:
            known = ", ".join(sorted(_FUNCTIONS))
            _refuse(f"{quoted(name)} is not a function; the functions are {known}", self._at(node))
        operation, count = _FUNCTIONS[name]
        if given < 2 if count is None else given != count:
            wanted = {None: "2 or more arguments", 1: "1 argument"}.get(count, f"{count} arguments")
            _refuse(f"{name} takes {wanted}, not {given}", self._at(node))
        return operation

    def _atom(self, token: re.Match[str]) -> _Node:
        word = token[0]
        if token.lastgroup == "number":
            if float(word) > LARGEST_VALUE:
                _refuse(f"{quoted(word)} is larger than {LARGEST_VALUE:g}", token.start())
            return float(word)
        if word in _TRUTHS:
            return _TRUTHS[word]
        if token.lastgroup != "word":
            word = word[1:-1].replace(word[0] * 2, word[0])
        if token.lastgroup == "text":
            return self._text(word, token.start())
        if not word:
            _refuse("a field's name cannot be empty", token.start())
        self.fields[word] = None
        return _FieldName(word)

    def _text(self, text: str, index: int) -> float | str:
        try:
            cell = to_cell(text)
        except InputError as error:
            _refuse(str(error), index)
        if cell is None:
            _refuse(f"{quoted(text)} is read as a missing value; use missing(field)", index)
        return cell
