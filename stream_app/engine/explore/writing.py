"""The text of expressions, and names for them."""

import math
import re
from collections.abc import Container
from contextlib import suppress
from itertools import chain, count

from stream_app.engine.errors import InputError
from stream_app.engine.expression import parse_expression
from stream_app.engine.operations import FieldName

_LONGEST_NAME = 80
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))
_WORDS = {
    " ** 2": " squared",
    " == ": " is ",
    " >= ": " from ",
    " / ": " per ",
    " * ": " times ",
    "-": " minus ",
    " + ": " plus ",
    "over=": "",
}


def field_text(name: str) -> str:
    with suppress(InputError):
        if parse_expression(name).root == FieldName(name):
            return name
    return f"`{name.replace('`', '``')}`"


def cell_text(cell: float | str) -> str:
    if isinstance(cell, str):
        return '"{}"'.format(cell.replace('"', '""'))
    return repr(cell).removesuffix(".0")


def rounded(value: float, spread: float) -> float:
    """Keep the digits that matter beside this spread."""
    return round(value, 1 - math.floor(math.log10(spread))) + 0.0


def less(text: str, number: float) -> str:
    """Subtract a number, with no brackets round the result."""
    return f"{text} {'+' if number < 0 else '-'} {cell_text(abs(number))}" if number else text


def span_text(seconds: int) -> str:
    unit, size = next(each for each in _UNITS if seconds % each[1] == 0)
    return f'"{seconds // size}{unit}"'


def name_for(text: str, taken: Container[str]) -> str:
    """Spell an expression in letters, digits and underscores, which any library takes."""
    for sign, word in _WORDS.items():
        text = text.replace(sign, word)
    name = "_".join(re.findall(r"\w+", text))[:_LONGEST_NAME].rstrip("_")
    return next(n for n in chain([name], (f"{name}_{i}" for i in count(2))) if n not in taken)
