import json

import numpy as np
import pytest

from stream_app.engine.errors import InputError


def vector(table, name):
    return table.vector(table.find_vector(name)[1]).values


def lines(*lists):
    return "\n".join(json.dumps({"y": 1, "e": each}) for each in lists)


def test_a_null_or_empty_list_is_a_missing_vector(read):
    table = read(lines([1, 2.5], None, [], ["3", None]), vector=["x,E"])
    gap = [np.nan, np.nan]
    np.testing.assert_array_equal(vector(table, "e"), [[1, 2.5], gap, gap, [3, np.nan]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lines([1], [1, 2], [3, 4]), r"line 1: \[1\] in column 'e' is no list of 2 numbers"),
        (lines([1, 2], 7), "line 2: 7 in column 'e' is no list"),
        (lines([1, "a"], [2, "b"]), "line 1: 'a' in column 'e.1' is not a number"),
        (lines([], None), "has no list of numbers"),
        ('{"e": [1], "e.0": 2}', "two fields are named 'e.0'"),
        ("e.1,e.2\n1,2\n", "needs a column 'e.0'"),
        ("e.0,e.2\n1,2\n", "needs a column 'e.1'"),
        ("e,e.0\n1,2\n", "a column and a vector are named 'e'"),
    ],
)
def test_what_is_no_vector_is_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        vector(read(content, vector=["e"]), "e")


def test_long_whole_numbers_keep_their_digits_in_case_they_are_ids(read):
    field = read(f"user,y\n{2**63},1\n{2**63 + 1},2\n,3\n7,4\n").field("user")
    assert (field.kind, field.values.tolist()) == ("number", [str(2**63), str(2**63 + 1), None, 7])
