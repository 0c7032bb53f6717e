"""CSV, TSV and their kin.

Arrow reads a file that has one full row on each line. Anything else goes to Python's `csv`, which
is slower, but strict about quotes and able to say on which line a row starts.

Every cell is first kept as text, so that a message can quote it. That costs no more than letting
Arrow's reader make numbers, if the columns stay in the pieces that it read, for `numbers` to cast.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from stream_app.adapters.files.layout import HEAD_ROWS, Line, find_header, to_table
from stream_app.adapters.files.raw import TEXT, Array, Content, Provenance, RawTable
from stream_app.engine.columns import Integers

# In order of preference, where two cut the file equally well.
_DELIMITERS = "\t;,|"
_EXCEL_HINT = re.compile(rb'"?sep=([ -~\t])"?[,;]*\n')
_HEAD_CELLS = 200_000
_LARGEST_CELL = 2**31 - 1
# Arrow is quickest on blocks that fit a core's cache, but each must hold many rows.
_BLOCK_ROWS, _SMALL_BLOCK, _LARGE_BLOCK = 2_000, 2**20, 2**24


def read_delimited(text: Content, origin: Provenance) -> RawTable:
    """Cut UTF-8 text, whose lines end in a line feed, into columns of text."""
    csv.field_size_limit(_LARGEST_CELL)
    delimiter = origin.options.delimiter
    if hint := _EXCEL_HINT.match(text):
        delimiter = delimiter or hint[1].decode()
        text = text[hint.end() - 1 :]
    if text[:3] == b"```":
        text = re.sub(rb"(?m)^```\w*$", b"", text)
    delimiter = delimiter or _find_delimiter(text, origin)
    header = find_header(_head(text, delimiter, origin), origin)
    body = _read_regular(text, delimiter, header) or _read_any(text, delimiter, header, origin)
    return replace(to_table(header, *body, origin), points_may_group=delimiter in ";\t")


def _byte_lines(text: Content) -> Iterator[bytes]:
    stream = io.BytesIO(text) if isinstance(text, bytes) else text
    stream.seek(0)
    return iter(stream.readline, b"")


def _lines(text: Content, delimiter: str, origin: Provenance, *, strict: bool) -> Iterator[Line]:
    lines = map(bytes.decode, _byte_lines(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for cells in reader:
            yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error:
        origin.refuse("a quote is never closed, or text follows a closing quote", number)


def _head(text: Content, delimiter: str, origin: Provenance) -> list[Line]:
    head: list[Line] = []
    cells = 0
    wanted = origin.options.header_line or 0
    for line in islice(_lines(text, delimiter, origin, strict=False), wanted + HEAD_ROWS):
        head.append(line)
        cells += len(line.cells)
        if cells > _HEAD_CELLS and len(head) > wanted + 10:
            break
    return head


def _find_delimiter(text: Content, origin: Provenance) -> str:
    @cache
    def rows_cut_alike(delimiter: str) -> int:
        widths = Counter(len(line.cells) for line in _head(text, delimiter, origin))
        return max((rows for width, rows in widths.items() if width > 1), default=0)

    best = max(_DELIMITERS, key=rows_cut_alike)
    head = [line for line in _head(text, " ", origin) if line.filled]
    widths = {len(line.cells) - (not line.cells[-1]) for line in head}
    spaced = len(widths) == 1 and widths != {1} and head[-1].numbers
    if spaced and best not in "".join(head[0].cells):
        return " "
    return best if rows_cut_alike(best) else ","


def _read_regular(
    text: Content, delimiter: str, header: Line
) -> tuple[list[Array], Integers] | None:
    """Read with Arrow, or give None where it might read differently from `csv`."""
    quoted_part = text.rfind(b'"', 0) + 1
    if delimiter == " " or not delimiter.isascii():
        return None
    if text.find(f'{delimiter} "'.encode(), 0, quoted_part) >= 0:
        return None
    stream = _byte_lines(text)
    above = b"".join(islice(stream, header.number))
    if above.count(b'"') % 2:
        return None
    start, end = len(above), len(text)
    while end > start and text[end - 1] == ord("\n"):
        end -= 1
    names = [str(number) for number in range(len(header.cells))]
    usual = min(max(sum(map(len, islice(stream, _BLOCK_ROWS))), _SMALL_BLOCK), _LARGE_BLOCK)
    for block_bytes in sorted({usual, _LARGE_BLOCK}):  # A later row may be longer than a block.
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text)[start:end],
                pyarrow.csv.ReadOptions(column_names=names, block_size=block_bytes),
                pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, TEXT), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            continue
        # Only quotes can make a row of several lines.
        if quoted_part > start and table.num_rows != _count_lines(text, start, end):
            return None
        return table.columns, np.arange(table.num_rows) + header.number + 1
    return None


def _count_lines(text: Content, start: int, end: int) -> int:
    signs = np.frombuffer(text, np.uint8)[start:end]
    blocks = (signs[at : at + _SMALL_BLOCK] for at in range(0, len(signs), _SMALL_BLOCK))
    return 1 + sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks)


def _read_any(
    text: Content, delimiter: str, header: Line, origin: Provenance
) -> tuple[list[Array], Integers]:
    width = len(header.cells)
    named = max((n for n, name in enumerate(header.cells, start=1) if name.strip()), default=width)
    rows = []
    lines = []
    spans = False
    for line in _lines(text, delimiter, origin, strict=True):
        number, cells = line.number, line.cells
        if number <= header.number or number in origin.options.skip_line:
            continue
        if len(cells) != width:
            if not "".join(cells).strip(" \t\x1a"):
                continue
            if len(cells) < named or "".join(cells[width:]).strip():
                origin.refuse(
                    f"{len(cells)} fields separated by {delimiter!r}, where the header has "
                    f"{named}; mend it, or pass --skip-line {number}, --header-line or --delimiter",
                    number,
                )
            cells = (cells + [""] * width)[:width]
        if not spans and "\n" in "".join(cells):
            spans = True
            origin.note(f"quoted text runs over several lines, first from line {number}")
        rows.append(cells)
        lines.append(number)
    columns = [pa.array([cells[index] for cells in rows], TEXT) for index in range(width)]
    return columns, np.array(lines, dtype=np.int64)
