"""The shortcuts for large files, made to apply to small ones. They must change no result."""

import subprocess
import sys

import numpy as np
import pytest

from stream_app.adapters.files import delimited, numbers, source
from stream_app.engine.errors import InputError

ROWS = 1500
VALUES = np.random.default_rng(0).normal(size=ROWS).round(4)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(source, "_LARGE_BYTES", 1)
    monkeypatch.setattr(delimited, "_BLOCK_ROWS", 1)
    monkeypatch.setattr(delimited, "_SMALL_BLOCK", 256)
    monkeypatch.setattr(numbers, "_PART", 100)


def saved(late=None, mark=".", end="\n"):
    """Give a file whose column x holds `late` on line 1402, past the rows that are sampled."""
    cells = [str(value).replace(".", mark) for value in VALUES]
    cells[1400] = cells[1400] if late is None else late
    return end.join(["n;x", *(f"{row};{cell}" for row, cell in enumerate(cells))]) + end


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("mark", ".,")
def test_every_number_lands_in_its_row(read, mark, end):
    table = read(saved(mark=mark, end=end))
    np.testing.assert_array_equal(table.field("x").values, VALUES)
    np.testing.assert_array_equal(table.field("n").values, np.arange(ROWS))
    assert len(table.notes) == (mark == ",")


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("word", ["", "NA", " n/a ", "None", '""'])
def test_a_late_gap_is_missing(read, mark, word):
    expected = np.where(np.arange(ROWS) == 1400, np.nan, VALUES)
    np.testing.assert_array_equal(read(saved(word, mark)).field("x").values, expected)


def test_a_marker_with_a_decimal_comma_is_missing(read):
    values = read(saved("-99,9", ","), missing=["-99,9"]).field("x").values
    assert np.flatnonzero(np.isnan(values)).tolist() == [1400]


@pytest.mark.parametrize(
    ("late", "mark", "message"),
    [
        ("oops", ".", "line 1402: 'oops' in column 'x' is not a number"),
        ("oops", ",", "line 1402: 'oops' in column 'x' is not a number"),
        ("-1E200", ".", "line 1402: '-1E200' in column 'x' is infinite or too large"),
        ("1.5", ",", "'1.5' on line 1402 has a point"),
        ("1;2", ".", "line 1402: 3 fields"),
    ],
)
def test_a_late_fault_is_quoted_with_its_line(read, late, mark, message):
    with pytest.raises(InputError, match=message):
        read(saved(late, mark)).field("x")


def test_a_row_may_be_longer_than_a_block(read, monkeypatch):
    monkeypatch.delattr(delimited, "_read_any")
    assert read(saved("0." + "5" * 2000)).field("x").values[1400] == 5 / 9


def test_quoted_lines_stay_one_cell_wherever_a_block_ends(read):
    for rows in range(58, 66):
        table = read("a,b\n" + "1,x\n" * rows + '2,"y\n3,z"\n' + "4,x\n" * 70)
        assert len(table) == rows + 71
        assert table.field("b").values[rows] == "y\n3,z"


def test_a_late_accent_decides_the_encoding(read):
    text = "a,b\n" + "1,x\n" * ROWS + "2,café\n"
    for encoding, notes in ("utf-8", 0), ("cp1252", 1):
        table = read(text.encode(encoding))
        assert (table.field("b").values[-1], len(table.notes)) == ("café", notes)


def test_plain_numbers_are_read_without_slow_imports(tmp_path):
    (path := tmp_path / "data").write_text(saved())
    program = (
        "import sys; from stream_app.adapters.files import read_table;"
        "table = read_table(sys.argv[1]); table.target('x'); table.field('n');"
        "sys.exit(' '.join({'pandas', 'chardet'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", program, path], check=True)
