"""Expressions over the fields that rows carry, such as `dep_delay * log(distance)`.

Invariants:

- The text is never run. Python's `ast` gives only the order of operations, and each node is checked
  against an allow-list and turned into a NumPy call.
- Before parsing, every number, text and name is replaced by underscores of the same length. So a
  field may be called `class` or `µ`, and each position in the tree is a position in the text.
"""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NoReturn

from stream_app.engine.columns import Column, Floats, to_cell
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.operations import (
    AGGREGATES,
    DERIVED,
    FUNCTIONS,
    OPERATORS,
    RESIDUAL,
    ROW_TIME,
    TARGET,
    Aggregate,
    Applied,
    FieldName,
    Operation,
    Term,
    conjunction,
    evaluate,
    is_among,
    negation,
    where,
)
from stream_app.engine.spelling import LARGEST_VALUE, span_seconds

MAX_LENGTH = 1000
MAX_DEPTH = 50


@dataclass(frozen=True)
class Expression:
    """A checked expression. `fields` names what it reads, in order of first use."""

    text: str
    fields: tuple[str, ...]
    root: Term = field(repr=False, compare=False)
    """Equal for two texts that differ only in spaces and brackets."""
    columns: tuple[str, ...] = ()
    """What `evaluate` needs: the fields outside aggregates, the aggregates' names, and ROW_TIME."""
    aggregates: tuple[Aggregate, ...] = ()
    aggregated: tuple[range, ...] = field(default=(), repr=False)
    """Where the aggregates stand in the text."""

    @property
    def direct_fields(self) -> tuple[str, ...]:
        """Those that a row must carry itself to have a value, which includes aggregates' keys."""
        keys = {name for each in self.aggregates for name in each.by}
        return tuple(name for name in self.fields if name in self.columns or name in keys)

    @property
    def factors(self) -> frozenset[str]:
        """The names that it multiplies, if it is a product of two or a square. Else none."""
        match self.root:
            case Applied(op, (FieldName(), FieldName())) if op is OPERATORS[ast.Mult]:
                return frozenset(self.columns)
        return frozenset()

    def evaluate(self, columns: Mapping[str, Column], spelling: str = "") -> Floats:
        """Compute one value a row. A field that `columns` lacks is missing in every row.

        Text is read as by `as_numbers`.
        """
        return evaluate(self.root, columns, len(next(iter(columns.values()), ())), spelling)


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Expression:
    """Check an expression. A refusal is an `InputError` that names the cause and the position."""
    if len(text) > MAX_LENGTH:
        _refuse(f"it has {len(text):,} characters, and the limit is {MAX_LENGTH:,}", MAX_LENGTH)
    if not text.strip():
        _refuse("it is empty", 0)
    parser = _ExpressionParser(text)
    root = parser.parse()
    if not parser.columns:
        _refuse("it uses no field; a name with spaces or signs goes in `backticks`", 0)
    read = tuple(parser.columns), tuple(parser.aggregates.values()), tuple(parser.aggregated)
    return Expression(text, tuple(parser.fields), root, *read)


def written_out(text: str, formulas: Mapping[str, str]) -> str:
    """Put each formula in the place of the field of its name. Aggregates read only fields."""
    aggregated = parse_expression(text).aggregated

    def replacement(token: re.Match[str]) -> str:
        name = token[0]
        if any(token.start() in each for each in aggregated):
            return name
        if token.lastgroup == "field":
            name = name[1:-1].replace("``", "`")
        elif token.lastgroup != "word" or name in _KEYWORDS or name in _TRUTHS:
            return token[0]
        is_call = text[token.end() :].lstrip().startswith("(")
        return f"({formulas[name]})" if name in formulas and not is_call else token[0]

    return _TOKEN.sub(replacement, text)


_TOKEN = re.compile(
    r"""(?P<field>`(?:[^`]|``)*`)
      | (?P<text>"(?:[^"]|"")*"|'(?:[^']|'')*')
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<option>(?:by|over)\s*=(?!=))
      | (?P<word>[^\W\d]\w*(?:\.\w+)*)
      | (?P<sign>[<>=!]=|[-+*/%<>(),\[\]])
      | (?P<space>\s)""",
    re.VERBOSE,
)
_KEYWORDS = frozenset({"and", "or", "not", "in", "if", "else"})
_TRUTHS = {"true": 1.0, "True": 1.0, "false": 0.0, "False": 0.0}
_OWN_VALUES = {"time": ROW_TIME, "target": TARGET, "residual": RESIDUAL}
_ONLY_AGGREGATES = frozenset(AGGREGATES).difference(FUNCTIONS)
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
        self.columns: dict[str, None] = {}
        self.aggregates: dict[str, Aggregate] = {}
        self.aggregated: list[range] = []
        self.is_inside = False
        self.atoms: dict[int, re.Match[str]] = {}
        self.indent = len(text) - len(text.lstrip())

    def parse(self) -> Term:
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
            elif token.lastgroup == "option" and not after_atom:
                pieces.append(re.sub(r"\s", " ", token[0]))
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

    def _number(self, node: ast.expr, depth: int) -> Term:
        if isinstance(node, ast.Name) and self.atoms[self._at(node)].lastgroup == "text":
            hint = "a field's name goes in `backticks`"
            _refuse(f"text can only be compared, with ==, != or in; {hint}", self._at(node))
        return self._value(node, depth)

    def _value(self, node: ast.expr, depth: int) -> Term:
        if depth > MAX_DEPTH:
            _refuse(f"it is nested more than {MAX_DEPTH} deep", self._at(node))

        def call(operation: Operation, *operands: ast.expr) -> Applied:
            return Applied(operation, tuple(self._number(each, depth + 1) for each in operands))

        match node:
            case ast.Name():
                return self._atom(self.atoms[self._at(node)])
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return call(OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op, operand):
                return call(OPERATORS[type(op)], operand)
            case ast.BoolOp(op, values):
                return call(OPERATORS[type(op)], *values)
            case ast.IfExp(test, body, orelse):
                return call(where, test, body, orelse)
            case ast.Call(ast.Name() as function, arguments, options) if (
                options or self._word(function) in _ONLY_AGGREGATES
            ):
                return self._aggregate(node, self._word(function))
            case ast.Call(ast.Name() as function, [], []) if self._word(function) in _OWN_VALUES:
                return self._own_value(function)
            case ast.Call(ast.Name() as function, arguments, []):
                return call(self._function(function, len(arguments)), *arguments)
            case ast.Compare(left, ops, rights):
                links = zip(ops, pairwise([left, *rights]), strict=True)
                return Applied(
                    conjunction, tuple(self._compare(op, *pair, depth + 1) for op, pair in links)
                )
        source = self._source(node)
        _refuse(f"{quoted(source)} is not arithmetic, a comparison or a function", self._at(node))

    def _aggregate(self, node: ast.Call, function: str) -> FieldName:
        at, options = self._at(node), {each.arg: each.value for each in node.keywords}
        if function not in AGGREGATES:
            _refuse(f"only {', '.join(AGGREGATES)} take by= and over=", at)
        if self.is_inside:
            _refuse("an aggregate cannot be inside another", at)
        least = function not in ("count", "since")
        if (
            not least <= len(node.args) <= 1
            or "over" not in options
            or len(options) < len(node.keywords)
            or None in options
        ):
            example = f"""{function}({"x, " * least}by=shop, over="3h")"""
            _refuse(f"write it as {example}, where by= may be left out", at)
        outer, self.columns, self.is_inside = self.columns, {}, True
        operand = self._number(node.args[0], 1) if node.args else None
        reads, by = tuple(self.columns), self._keys(options.get("by"))
        seconds = self._seconds(options["over"])
        if node.args and not reads:
            _refuse(f"{function} needs a field, or target()", self._at(node.args[0]))
        words = [
            t[0]
            for arg in node.args
            for t in _TOKEN.finditer(self._source(arg))
            if t.lastgroup != "space"
        ]
        name = f"{DERIVED}{function}({' '.join(words)}, by={list(by)}, over={seconds!r})"
        self.aggregates[name] = Aggregate(name, function, operand, reads, by, seconds)
        self.aggregated.append(range(at, at + len(self._source(node))))
        self.columns, self.is_inside = outer | {name: None}, False
        return FieldName(name)

    def _keys(self, node: ast.expr | None) -> tuple[str, ...]:
        keys = set()
        for each in node.elts if isinstance(node, ast.List | ast.Tuple) else filter(None, [node]):
            if (
                not isinstance(key := self._value(each, 1), FieldName)
                or key.name not in self.fields
            ):
                _refuse("by= takes a field, or several as in by=[shop, till]", self._at(each))
            keys.add(key.name)
        return tuple(sorted(keys))

    def _seconds(self, node: ast.expr) -> float:
        seconds = span_seconds(self._source(node).strip("\"'"))
        if not seconds > 0:
            _refuse("""over= takes a span such as "15min", "3h" or "7d\"""", self._at(node))
        return seconds

    def _own_value(self, node: ast.Name) -> FieldName:
        name = _OWN_VALUES[self._word(node)]
        if name != ROW_TIME and not self.is_inside:
            hint = """put it inside an aggregate, as in mean(target(), by=shop, over="3h")"""
            _refuse(f"a row's own label cannot be its feature; {hint}", self._at(node))
        self.columns[name] = None
        return FieldName(name)

    def _word(self, node: ast.Name) -> str:
        return self.atoms[self._at(node)][0]

    def _source(self, node: ast.expr) -> str:
        return self.text[self._at(node) : self.indent + (node.end_col_offset or 0)]

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr, depth: int) -> Term:
        if type(op) in OPERATORS:
            operands = (self._number(left, depth), self._number(right, depth))
            return Applied(OPERATORS[type(op)], operands)
        choices = [right]
        if isinstance(op, ast.In | ast.NotIn):
            if not (isinstance(right, ast.List | ast.Tuple) and right.elts):
                _refuse("""'in' needs a list, such as ["UA", "AA"]""", self._at(right))
            choices = right.elts
        found = Applied(is_among, tuple(self._value(each, depth) for each in [left, *choices]))
        return Applied(negation, (found,)) if isinstance(op, ast.NotEq | ast.NotIn) else found

    def _function(self, node: ast.Name, given: int) -> Operation:
        name = self._word(node)
        if name not in FUNCTIONS:
            known = ", ".join(sorted({*FUNCTIONS, *AGGREGATES, *_OWN_VALUES}))
            _refuse(f"{quoted(name)} is not a function; the functions are {known}", self._at(node))
        operation, count = FUNCTIONS[name]
        if given < 2 if count is None else given != count:
            wanted = {None: "2 or more arguments", 1: "1 argument"}.get(count, f"{count} arguments")
            _refuse(f"{name} takes {wanted}, not {given}", self._at(node))
        return operation

    def _atom(self, token: re.Match[str]) -> Term:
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
        self.fields[word] = self.columns[word] = None
        return FieldName(word)

    def _text(self, text: str, index: int) -> float | str:
        try:
            cell = to_cell(text)
        except InputError as error:
            _refuse(str(error), index)
        if cell is None:
            _refuse(f"{quoted(text)} is read as a missing value; use missing(field)", index)
        return cell
