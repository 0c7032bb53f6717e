"""One table, saved in many ways, reads the same. A broken file gets a message."""

import bz2
import csv
import gzip
import io
import json
import lzma
import unicodedata
import zipfile
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_app.adapters.files import Kind, read_table
from stream_app.engine.errors import InputError

NAMES = ["id", "day", "city", "size", "late", "y"]
ROWS = [
    ["9007199254740993", date(2013, 1, 2), "Zürich", 1400, True, 11.25],
    ["9007199254740994", date(2013, 1, 13), "Rome, IT", None, False, -0.5],
    ["9007199254740995", date(2013, 2, 3), "None", 89, True, 1033.125],
]
EXPECTED = {
    "day": (Kind.TIME, [1357084800, 1358035200, 1359849600]),
    "city": (Kind.CATEGORY, ["Zürich", "Rome, IT", "None"]),
    "size": (Kind.NUMBER, [1400, np.nan, 89]),
    "late": (Kind.FLAG, [1, 0, 1]),
    "y": (Kind.NUMBER, [11.25, -0.5, 1033.125]),
}


def delimited(**dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([NAMES, *ROWS])
    return text.getvalue()


def workbook(**sheets):
    saved = io.BytesIO()
    with xlsxwriter.Workbook(saved, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return saved.getvalue()


def parquet(table):
    saved = io.BytesIO()
    pyarrow.parquet.write_table(table, saved, row_group_size=2)
    return saved.getvalue()


def arrow(table):
    saved = io.BytesIO()
    with pa.ipc.new_file(saved, table.schema) as writer:
        writer.write(table)
    return saved.getvalue()


def zipped(**files):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return saved.getvalue()


CSV = delimited()
HEADER, *LINES = CSV.splitlines(keepends=True)
RECORDS = [dict(zip(NAMES, [int(row[0]), *row[1:]], strict=True)) for row in ROWS]
JSON_LINES = "".join(json.dumps(record, default=str) + "\n" for record in RECORDS)
TYPED = pa.Table.from_pylist(RECORDS)
SAVED = {
    "csv": CSV,
    "tabs": delimited(delimiter="\t"),
    "pipes": delimited(delimiter="|"),
    "spaces": delimited(delimiter=" ", quoting=csv.QUOTE_ALL),
    "semicolons and decimal commas": delimited(delimiter=";").replace(".", ","),
    "all quoted, with spaces": delimited(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "excel's hint": "sep=:\n" + delimited(delimiter=":"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last line end": CSV.rstrip(),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": delimited(delimiter="\t").encode("utf-16"),
    "utf-16 with no mark": CSV.encode("utf-16-be"),
    "windows-1252": CSV.encode("cp1252"),
    "separate accents": unicodedata.normalize("NFD", CSV),
    "title": "Flights; all of them\n\n" + CSV,
    "padded title and groups": "Flights,,,,,\n,,,,,\nKey,,Facts,,,Target\n" + CSV,
    "comments": "# Exported: 2024-04-26\n# Source: a, b\n" + CSV,
    "numpy's header": "# " + CSV,
    "code fence": f"```csv\n{CSV}```\n",
    "blank rows": CSV.replace("\n", "\n\n") + ",,,,,\n",
    "row of spaces": CSV.replace("\n", "\n  \n", 2),
    "header again": "".join([HEADER, LINES[0], HEADER, *LINES[1:]]),
    "totals": CSV + "Total,,,1489,,1043.875\n",
    "trailing delimiters": CSV.replace("\n", ",\n"),
    "trailing delimiters below the header": HEADER + "".join(LINES).replace("\n", ",\n"),
    "question mark": CSV.replace(",,", ",?,"),
    "NA": CSV.replace(",,", ", NA ,"),
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(JSON_LINES.encode()),
    "zstd": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "zip": zipped(one=CSV),
    "json lines": JSON_LINES,
    "json with bare NaN": JSON_LINES.replace("null", "NaN"),
    "json with numbers as text": JSON_LINES.replace("null", '"NaN"').replace("1400", '"1400"'),
    "json array": json.dumps(RECORDS, default=str, indent=2),
    "parquet": parquet(TYPED),
    "arrow": arrow(TYPED),
    "xlsx": workbook(data=[NAMES, *ROWS]),
    "xlsx with title": workbook(blank=[], data=[["Flights"], [], NAMES, ROWS[0], [], *ROWS[1:]]),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_clean_result(read, form):
    table = read(SAVED[form])
    assert table.names == NAMES
    assert table.ids("id") == [row[0] for row in ROWS]
    for name, (kind, values) in EXPECTED.items():
        field = table.field(name)
        assert field.kind is kind
        np.testing.assert_array_equal(field.values, values)


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("title", "line 3 was taken as the header"),
        ("header again", "again on line 3"),
        ("totals", "line 5 is a summary"),
        ("windows-1252", "Windows-1252"),
    ],
)
def test_what_was_decided_is_noted(read, form, note):
    (only,) = read(SAVED[form]).notes
    assert note in only


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("rows", [0, 40_000])
@pytest.mark.parametrize(("name", "last"), [("°C", "k"), ("b", "é"), ("b", "k")])
def test_one_accent_among_numbers_is_read_wherever_it_is(read, encoding, rows, name, last):
    text = f"y,{name}\n" + "1.25,k\n" * rows + f"2.5,{last}\n"
    table = read(text.encode(encoding))
    assert table.names == ["y", name]
    assert table.field(name).values[-1] == last
    guessed = encoding == "cp1252" and not text.isascii()
    assert ["--encoding" in note for note in table.notes] == [True] * guessed


def test_a_stray_byte_in_utf_8_is_noted_and_encoding_finds_it(read):
    damaged = "a,b\né,1\nü,2\n".encode() + b"\xff,3\n"
    assert "read as Windows-1252; see --encoding" in read(damaged).notes[0]
    with pytest.raises(InputError, match="line 4: this is not utf-8"):
        read(damaged, encoding="utf-8")
    with pytest.raises(InputError, match="'klingon' is not a known encoding"):
        read(damaged, encoding="klingon")


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(SAVED["gzip"])))
    assert read_table("-").target("y").tolist() == [11.25, -0.5, 1033.125]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("a,b\n", "no rows"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3: 2 fields .* header has 3.*--skip-line 3"),
        ('a,b\n"x\ny",2\n\n4,5,6\n', "line 5: 3 fields"),
        ('a,b\n1,"x\n2,y\n3,z\n', "line 2: a quote is never closed"),
        ("a,b,a\n1,2,3\n", "line 1: two columns are named 'a'"),
        ("1.5,2\n3,4\n", "line 1: the header holds numbers.*--header-line 0"),
        ('{"a": 1}\n\n{"a": 2,}\n', "line 3: not JSON"),
        ('{"a": 1}\n[2]\n', "line 2: a row must be an object"),
        ('{"a.b": 1, "a": {"b": 2}}', "two fields are named 'a.b'"),
        ("[" * 100_000, "nested too deep"),
        ("a,b\n1,é\n2,ü".encode()[:-1], "line 3: this is not utf-8.*--encoding"),
        ("a,b\n東京、,1\n".encode("shift_jis"), "line 2: this is not Windows-1252.*--encoding"),
        (bytes(range(256)), "not UTF-8"),
        (bytes(range(128)), "not CSV"),
        (SAVED["gzip"][:-20], "cut short"),
        (SAVED["parquet"][:-20], "cut short"),
        (SAVED["xlsx"][:-20], "cut short"),
        (zipped(one=CSV, two=CSV), "holds 'one', 'two'"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_broken_files_are_refused_with_their_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_options_settle_the_layout(read):
    assert read("1.5,2\n3,4\n", header_line=0).target("column1").tolist() == [1.5, 3]
    assert read("by,me\na,b\n1,2\n", header_line=2).names == ["a", "b"]
    assert read("a,b\nkg,m\n1,2\n3\n", skip_line=[2, 4]).target("b").tolist() == [2]
    assert read("a~b\n1~2\n", delimiter="~").names == ["a", "b"]
    assert read("цена,b\n1,2\n".encode("cp1251"), encoding="cp1251").names == ["цена", "b"]


def test_names_that_pandas_writes(read):
    assert read(",y\n0,5\n1,6\n").names == ["column1", "y"]
    assert read("0,1,2,y\n5,3,1,6\n").names == ["0", "1", "2", "y"]


def test_total_is_data_where_it_is_an_ordinary_level(read):
    assert len(read("part,y\nTotal,1\nEast,2\nTotal,3\n")) == 3


def test_sheets(read):
    book = workbook(First=[["a"], [1.234]], Second=[["b"], [2], ["x"], [3]])
    assert read(book, sheet="first", decimal="comma").target("a").tolist() == [1.234]
    assert read(book).notes == ["sheet 'Second' was read, not 'First'; see --sheet"]
    with pytest.raises(InputError, match="row 3: 'x' in column 'b'"):
        read(book).field("b")
    with pytest.raises(InputError, match="did you mean 'Second'"):
        read(book, sheet="Secnod")


def test_json_is_read_as_its_writer_meant(read):
    table = read(
        '{"id": 18446744073709551615, "w": {"wind": {"speed": "12"}}, "on": true, "c": "x"}\n'
        '{"id": 18446744073709551614, "w": null, "on": 0, "c": "x", "tags": [1]}\n'
        '{"id": "7", "w": {"wind": {"speed": 1.5}}, "c": 7}\n'
        '{"id": 8, "c": "7"}\n'
    )
    assert set(table.names) == {"id", "w.wind.speed", "on", "c"}
    assert table.ids("id") == ["18446744073709551615", "18446744073709551614", "7", "8"]
    np.testing.assert_array_equal(table.field("w.wind.speed").values, [12, np.nan, 1.5, np.nan])
    np.testing.assert_array_equal(table.field("on").values, [1, 0, np.nan, np.nan])
    assert len(set(table.field("c").values)) == 2
    assert table.notes == ["field 'tags' holds lists; left out"]


def test_parquet_types(read):
    columns = {
        "price": pa.array([Decimal("1.234"), None]),
        "hour": pa.array(["7", "8"]).dictionary_encode(),
        "at": pa.array([datetime(1970, 1, 2), None], pa.timestamp("ns", "Asia/Tokyo")),
        "took": pa.array([1500, None], pa.duration("ms")),
        "wind": pa.array([{"speed": 2.0}, None]),
        "tags": pa.array([[1], []]),
        "nothing": pa.nulls(2),
    }
    table = read(parquet(pa.table(columns)))
    assert table.field("hour").kind is Kind.CATEGORY
    assert table.field("nothing").kind is Kind.EMPTY
    assert "tags" not in table.names
    for name, value in {"price": 1.234, "at": 86400, "took": 1.5, "wind.speed": 2}.items():
        np.testing.assert_array_equal(table.field(name).values, [value, np.nan])


PIECES = [
    *',,,;\t\n\n\n" .-()$%#\0é٣{}[]:',
    *["a", "b", "1", "234", "e5", "NA", "inf", "true", "Total", "1/2/2020", " 5:15", '{"a":'],
]


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.sampled_from(["", "a,b\n", "a;b\n"]), st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_text_is_read_or_refused_by_name(read, header, pieces):
    try:
        table = read(header + "".join(pieces))
        outcome = [len(table.field(name).values) for name in table.names]
        outcome += [len(role(table.names[0])) for role in (table.ids, table.target, table.times)]
    except InputError as error:
        outcome = str(error)
    assert "data" in outcome if isinstance(outcome, str) else set(outcome) == {len(table)}
