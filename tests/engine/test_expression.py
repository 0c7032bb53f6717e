import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_app.engine.columns import to_column
from stream_app.engine.errors import InputError
from stream_app.engine.expression import MAX_DEPTH, MAX_LENGTH, parse_expression

NAN = math.nan
TABLE = {
    name: to_column(values, name)
    for name, values in {
        "a": [1, 4, -2, None],
        "b": [2, 0, 3, 1],
        "carrier": ["UA", "AA", None, 'say "hi"'],
        "code": ["007", 7, "x", "7.0"],
        "class": [1, 0, 1, 0],
        "µ": [1, 2, 3, 4],
        "weather.wind.speed": [5, 6, 7, 8],
        "fixed `acid` (g/l)": [9, 8, 7, 6],
    }.items()
}
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b * 2", [5, 4, 4, NAN]),
        (" \n -a ** 2\n", [-1, -16, -4, NAN]),
        ("a / b", [0.5, NAN, -2 / 3, NAN]),
        ("1 / (a / b)", [2, NAN, -1.5, NAN]),
        ("a // 3 + a % 3", [1, 2, 0, NAN]),
        ("a ** 0", [1, 1, 1, NAN]),
        ("sqrt(a)", [1, 2, NAN, NAN]),
        ("log(b)", [math.log(2), NAN, math.log(3), 0]),
        ("exp(200 * b)", [NAN, 1, NAN, math.exp(200)]),
        ("b * 9 ** 9 ** 9 ** 9", [NAN] * 4),
        ("0 < a <= b", [1, 0, 0, NAN]),
        ("a > 0 and not b", [0, 1, 0, NAN]),
        ("a < 0 or b == 1", [0, 0, 1, NAN]),
        ('carrier == "UA"', [1, 0, NAN, 0]),
        ("carrier != 'UA'", [0, 1, NAN, 1]),
        ('carrier == "say ""hi"""', [0, 0, NAN, 1]),
        ('carrier in ["UA", "AA"]', [1, 1, NAN, 0]),
        ("b not in (0, 1)", [1, 0, 1, 0]),
        ('code == "007"', [1, 1, 0, 0]),
        ("code == 7", [1, 1, 0, 1]),
        ("code + 1", [8, 8, NAN, 8]),
        ("min(a, b, 1.5) + max(a, 0)", [2, 4, -2, NAN]),
        ("clip(a, 0, 2)", [1, 2, 0, NAN]),
        ("where(b > 1, a, 010)", [1, 10, -2, 10]),
        ("b if a > 0 else -b", [2, 0, -3, NAN]),
        ("fill(a, b) + missing(carrier)", [1, 4, -1, 1]),
        ("class == true", [1, 0, 1, 0]),
        ("µ * weather.wind.speed", [5, 12, 21, 32]),
        ("`fixed ``acid`` (g/l)` - 1e0", [8, 7, 6, 5]),
        ("a + absent", [NAN] * 4),
    ],
)
def test_values(text, expected):
    # The tolerance allows for the last digit of exp and log.
    np.testing.assert_allclose(parse_expression(text).evaluate(TABLE), expected, rtol=1e-14)


def test_fields_are_listed_once_in_order_of_use():
    assert parse_expression("b * log(`x y`) + b - (a.c == 'z')").fields == ("b", "x y", "a.c")


def test_the_result_never_shares_memory_with_a_field():
    assert not np.shares_memory(parse_expression("b").evaluate(TABLE), TABLE["b"])


@pytest.mark.parametrize(
    ("text", "position", "cause"),
    [
        ("  ", 1, "empty"),
        ("1 + 2", 1, "no field"),
        ("a ^ 2", 3, "write **"),
        ("a = 2", 3, "write =="),
        ("µ + 2x", 6, "operator is missing"),
        ("fixed acidity", 7, "backticks"),
        ("a +", 3, "missing"),
        (" log(a", 5, "never closed"),
        ("a + 'x", 5, "never closed"),
        ("a # b", 3, "unexpected '#'"),
        ("a + __import__('os')", 5, "not a function"),
        ("(a).real", 4, "unexpected '.'"),
        ("a[0]", 1, "not arithmetic"),
        ("a << 2", 1, "not arithmetic"),
        ("max(*a, b)", 5, "not arithmetic"),
        ("lambda: a", 7, "unexpected ':'"),
        ("log(a, 2)", 1, "takes 1 argument, not 2"),
        ("max(a)", 1, "2 or more"),
        ('a * "b"', 5, "text can only be compared"),
        ('a < "b"', 5, "text can only be compared"),
        ('a == "NA"', 6, "missing(field)"),
        ("a in b", 6, "needs a list"),
        ("a * 1e999", 5, "larger than"),
        ("``", 1, "empty"),
        ("-" * MAX_DEPTH + "a", MAX_DEPTH + 1, "nested"),
        ("a" * (MAX_LENGTH + 1), MAX_LENGTH + 1, "limit"),
    ],
)
def test_refusals_name_cause_and_position(text, position, cause):
    with pytest.raises(InputError, match=f"character {position}: .*{re.escape(cause)}"):
        parse_expression(text)


@pytest.mark.parametrize("text", ["(" * 499 + "a" + ")" * 499, "-" * 999 + "a", "a+" * 499 + "a"])
def test_the_deepest_texts_within_the_length_limit_are_refused(text):
    with pytest.raises(InputError, match="nested"):
        parse_expression(text)


PIECES = [
    *"ab1.e_ ()[],+-*/%<>=`'\"\n\\\0é²\ud800",
    *["carrier", "'UA'", "==", " and ", "not", " in ", "if", " else ", "log(", "max(", "**", "1e9"],
]


@seeded
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_any_text_is_evaluated_or_refused_with_a_cause(text):
    try:
        outcome = parse_expression(text).evaluate(TABLE)
    except InputError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert re.fullmatch(r"expression refused at character [1-9]\d*: .{8,}", outcome)
        assert outcome.isprintable()
    else:
        assert (outcome.dtype, outcome.shape) == (np.float64, (4,))
        assert not np.isinf(outcome).any()


BINARY = {
    "+": lambda x, y: x + y,
    "-": lambda x, y: x - y,
    "*": lambda x, y: x * y,
    "/": lambda x, y: x / y,
    "%": lambda x, y: x % y,
    "<": lambda x, y: x < y,
    "==": lambda x, y: x == y,
    "!=": lambda x, y: x != y,
    "and": lambda x, y: bool(x and y),
    "or": lambda x, y: bool(x or y),
}
UNARY = {"abs": abs, "sqrt": math.sqrt, "-": lambda x: -x, "floor": math.floor}
trees = st.recursive(
    st.sampled_from(["a", "b"]),
    lambda inner: (
        st.tuples(st.sampled_from(list(BINARY)), inner, inner)
        | st.tuples(st.sampled_from(list(UNARY)), inner)
    ),
    max_leaves=8,
)


def written(tree):
    if isinstance(tree, str):
        return tree
    name, *operands = tree
    parts = [f"({written(operand)})" for operand in operands]
    return f" {name} ".join(parts) if len(parts) == 2 else name + parts[0]


def one_row(tree, row):
    if isinstance(tree, str):
        return row[tree]
    operands = [one_row(operand, row) for operand in tree[1:]]
    if any(map(math.isnan, operands)):
        return NAN
    try:
        value = float((BINARY if len(operands) == 2 else UNARY)[tree[0]](*operands))
    except (ValueError, ZeroDivisionError):
        return NAN
    return value if abs(value) <= 1e150 else NAN


values = st.floats(-1e100, 1e100) | st.sampled_from([0.0, 1.0, NAN])


@seeded
@given(trees, st.lists(st.tuples(values, values), min_size=1, max_size=4))
def test_columns_equal_plain_python_row_by_row(tree, rows):
    a, b = np.array(rows).T
    expected = [one_row(tree, {"a": x, "b": y}) for x, y in rows]
    result = parse_expression(written(tree)).evaluate({"a": a, "b": b})
    np.testing.assert_array_equal(result, expected)
