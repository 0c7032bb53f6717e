"""How the cells of one column are read, and when the reader stops in place of guessing."""

import math

import numpy as np
import pytest

from stream_app.adapters.files import Kind
from stream_app.engine.columns import as_cells, to_time
from stream_app.engine.data.candidates import to_candidates
from stream_app.engine.errors import InputError

NAN = math.nan
DAY = 86400


@pytest.fixture
def column(read):
    """Read a file whose column x holds these cells, from line 2."""

    def column(*cells, delimiter=";", beside="1", **options):
        lines = [f'"{cell}"{delimiter}"{beside}"\n' for cell in cells]
        return read("".join([f"x{delimiter}other\n", *lines]), **options)

    return column


@pytest.mark.parametrize(
    ("cells", "context", "expected"),
    [
        (["0.", "1.", "+2", "1E-3", ".5"], {}, [0, 1, 2, 0.001, 0.5]),
        (["1,234.5", "12", "1,23,456"], {}, [1234.5, 12, 123456]),
        (["1.234,5", "1.234", "2\xa0000"], {}, [1234.5, 1234, 2000]),
        (["1'234.5", "1 000"], {}, [1234.5, 1000]),
        (["1,234", "0,125"], {}, [1.234, 0.125]),
        (["1,234", "1,234,567"], {}, [1234, 1234567]),
        (["1.234", "5"], {"delimiter": ","}, [1.234, 5]),
        (["1.234", "5"], {"beside": "0.5"}, [1.234, 5]),
        (["1.234", "5"], {"beside": "0,5"}, [1234, 5]),
        (["1,234", "5"], {"beside": "0.5"}, [1234, 5]),
        (["1.234", "5"], {"decimal": "comma"}, [1234, 5]),
        (["1,234", "5"], {"decimal": "comma"}, [1.234, 5]),
        (["1,234", "5"], {"decimal": "point"}, [1234, 5]),
        (["−1.5", "(2)", "3-"], {}, [-1.5, -2, -3]),
        (["$1,200.50", "-$3", "($4)"], {}, [1200.5, -3, -4]),
        (["12,5 %", "50%"], {}, [0.125, 0.5]),
        (["1", "None", "#DIV/0!", "?", "NA", "NaN"], {}, [1] + [NAN] * 5),
        (["1", "-", "inf", "-999.0"], {"missing": ["-", "inf", "-999"]}, [1, NAN, NAN, NAN]),
        (["1700000000", "9007199254740992"], {}, [1.7e9, 2**53]),
    ],
)
def test_numbers(column, cells, context, expected):
    field = column(*cells, **context).field("x")
    assert field.kind is Kind.NUMBER
    np.testing.assert_array_equal(field.values, expected)


@pytest.mark.parametrize(
    ("cells", "context", "message"),
    [
        (["5", "1.234"], {}, "line 3: '1.234' .*--decimal point or --decimal comma"),
        (["1,234", "5"], {"delimiter": ","}, "line 2: '1,234' .*--decimal"),
        (["0.5", "0,5"], {}, "line 3: '0,5' .* but '0.5' on line 2 has a point"),
        (["0.5"], {"decimal": "comma"}, "line 2: '0.5' .*does not fit --decimal comma"),
        (["1", "2", "two"], {}, "line 4: 'two' in column 'x' is not a number.*--missing"),
        (["1"] * 3000 + ["1O"], {}, "line 3002: '1O'"),
        (["unknown"] * 50 + list(range(25)), {}, r"line 2: 'unknown' .*49 more"),
        (["5%", "6%", "0.07"], {}, "line 4: '0.07' .*not a number in %"),
        (["$5", "6", "7"], {}, r"line 2: '\$5'"),
        (["1", "-Infinity"], {}, "line 3: '-Infinity' .*infinite"),
        (["1,5", "1e999"], {}, "line 3: '1e999' .*infinite"),
        (["1/1/2020", "1/2/2020"], {}, "line 3: '1/2/2020' .*--dates day-first or"),
        (["13/1/2020", "14/1/2020", "1/15/2020"], {}, "line 4: '1/15/2020' .*day-first date"),
        (["1/13/2020"], {"dates": "day-first"}, "line 2: .*not a day-first date"),
        (["2020-01-01", "2020-01-02", "2020-02-30"], {}, "line 4: '2020-02-30' .*not a date"),
        (["2020-01-01 05:00 EST"], {}, "line 2: .*not a date"),
    ],
)
def test_doubt_names_line_value_and_remedy(column, cells, context, message):
    with pytest.raises(InputError, match=message):
        column(*cells, **context).field("x")


def test_a_bad_column_stops_only_those_who_read_it(column):
    table = column("1", "2", "two")
    assert table.target("other").tolist() == [1, 1, 1]
    assert table.field("x", categorical=True).values.tolist() == [1, 2, "two"]


def test_levels(column):
    assert column("None", "NA", " a ").field("x").values.tolist() == ["None", None, "a"]
    codes = column("007", "7", "7.0", "1.10", "1.1").field("x", categorical=True)
    assert codes.values.tolist() == ["007", 7, 7, "1.10", 1.1]
    assert column("", "?").field("x").kind is Kind.EMPTY


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["UA", "ua"], "'UA' and 'ua' count as different levels"),
        (["02134", "10001"], "'02134' on line 2 was read as a number"),
        (["1", "#REF!"], "'#REF!' on line 3"),
        ([f"{n} kg" for n in range(30)], "'0 kg' on line 2 are text"),
        (["2020-01-01T00:00Z", "2020-01-01T00:00"], "on line 3, count as UTC"),
    ],
)
def test_notes(column, cells, note):
    table = column(*cells)
    table.field("x")
    (only,) = table.notes
    assert note in only


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["2001-01-02T00:00:00Z", "2001-01-13T15:15:00.5Z"], {}),
        (["2001-01-02T05:30:00+05:30", "2001-01-13 10:15:00.5-0500"], {}),
        (["2001-01-02", "2001-01-13 15:15:00,5 UTC"], {}),
        (["20010102T000000Z", "20010113T151500.5Z"], {}),
        (["2001/1/2 0:00", "2001/1/13 15:15:00.5"], {}),
        (["1/2/2001 12:00 AM", "1/13/2001 15:15:00.5"], {}),
        (["02/01/01", "13/01/01 15:15:00.5"], {"dates": "day-first"}),
        (["2.1.2001", "13.1.2001, 15:15:00.5"], {}),
        (["2-Jan-01", "January 13, 2001 15:15:00.5"], {}),
        (["978393600", "979398900.5"], {}),
        (["978393600000", "979398900500"], {}),
        (["978393600000000", "979398900500000"], {}),
    ],
)
def test_times_in_every_form_are_the_same_instants(column, cells, options):
    times = column(*cells, "", **options).times("x")
    np.testing.assert_array_equal(times, [978393600, 979398900.5, NAN])


def test_an_option_or_points_settle_the_order_of_day_and_month(column):
    assert column("1/2/1970", dates="month-first").times("x").tolist() == [DAY]
    assert column("1/2/1970", dates="day-first").times("x").tolist() == [31 * DAY]
    assert column("01.02.1970").times("x").tolist() == [31 * DAY]


def test_words_are_no_times(column):
    with pytest.raises(InputError, match=r"line 2: 'monday' .*not a time"):
        column("monday").times("x")


def test_ids_keep_their_text(column):
    assert column("007", "7", "8.0", "NA", "12e45").ids("x") == ["007", "7", "8", "NA", "12e45"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["a", "b", "c", "b"], "line 5: 'b' .*also the id of line 3"),
        (["a", ""], "line 3: the id 'x' is missing"),
        (["9.0072E+15"], "line 2: .*lost digits"),
    ],
)
def test_ids_that_would_merge_rows_are_refused(column, cells, message):
    with pytest.raises(InputError, match=message):
        column(*cells).ids("x")


@pytest.mark.parametrize(
    ("cells", "positive", "expected"),
    [
        (["spam", "ham", ""], None, [1, 0, NAN]),
        (["No", "YES", "yes"], None, [0, 1, 1]),
        (["no"], None, [0]),
        (["a", "b", "c"], "B", [0, 1, 0]),
        (["2", "4"], "4", [0, 1]),
    ],
)
def test_binary_targets(column, cells, positive, expected):
    np.testing.assert_array_equal(column(*cells).target("x", positive), expected)


def test_a_target_of_three_words_is_refused(column):
    with pytest.raises(InputError, match="'a', 'b', 'c'; pass --positive"):
        column("a", "b", "c").target("x")


def test_an_unmarked_total_is_pointed_out(column):
    table = column(3, 4, 5, 12)
    table.target("x")
    assert "--skip-line 5" in table.notes[0]


def test_names(read):
    table = read("Quality ,pH,PH\n1,2,3\n")
    assert [table.find("quality"), table.find("pH")] == ["Quality", "pH"]
    for wanted, hint in [("qualty", "'Quality'"), ("ph", "'pH' or 'PH'"), ("z", "columns are")]:
        with pytest.raises(InputError, match=hint):
            table.find(wanted)


@pytest.mark.parametrize(
    "texts",
    [
        ["1.5", "-2e3", ".25", "NA"],
        ["Oslo", "None", "?", "007x"],
    ],
)
def test_a_file_and_an_event_read_plain_values_alike(read, texts):
    table = read("v,y\n" + "".join(f"{text},1\n" for text in texts))
    sent = to_candidates(texts, "v", frozenset()).column(0)
    assert as_cells(table.field("v").values).tolist() == as_cells(sent).tolist()


@pytest.mark.parametrize("text", ["2024-03-01", "2024-03-01T01:00:00+01:00", "1709251200000"])
def test_a_file_and_an_event_read_a_time_alike(read, text):
    assert read(f"at,y\n{text},1\n").times("at").tolist() == [to_time(text)] == [1709251200]
