"""Formats whose cells have types of their own: Parquet, Arrow and workbooks."""

import io
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from stream_app.adapters.files import lists, raw
from stream_app.adapters.files.layout import HEAD_ROWS, Line, find_header, to_table
from stream_app.engine.errors import quoted


def read_columnar(
    data: bytes, kind: Literal["Parquet", "Arrow"], origin: raw.Provenance
) -> raw.RawTable:
    """Read a Parquet file, or an Arrow file or stream."""
    origin.unit = "row"
    try:
        if kind == "Parquet":
            from pyarrow.parquet import ParquetFile

            table = ParquetFile(pa.BufferReader(data)).read()
        else:
            opener = pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream
            table = opener(data).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        origin.refuse(f"this {kind} file is damaged or cut short: {error}")
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    lines = np.arange(1, table.num_rows + 1)
    keep = ~np.isin(lines, origin.options.skip_line)
    columns: dict[str, raw.Array] = {}
    for name, column in zip(map(raw.clean_name, table.column_names), table.columns, strict=True):
        nested = pa.types.is_nested(column.type)
        if nested and not lists.is_vector(name, origin):
            origin.note(f"column {quoted(name)} holds lists or maps; left out")
            continue
        values = column.combine_chunks()
        parts = {name: values if keep.all() else values.filter(keep)}
        if nested:
            parts = lists.spread(name, parts[name].to_pylist(), lines[keep].tolist(), origin)
        for repeated in columns.keys() & parts.keys():
            origin.refuse(f"two columns are named {quoted(repeated)}; rename one")
        columns |= parts
    return raw.RawTable(columns, lines[keep])


def read_workbook(data: bytes, origin: raw.Provenance) -> raw.RawTable:
    """Read one sheet of an xlsx, xls, xlsb or ods workbook."""
    origin.unit = "row"
    try:
        rows = _sheet(CalamineWorkbook.from_filelike(io.BytesIO(data)), origin)
    except CalamineError as error:
        origin.refuse(f"it cannot be read as a workbook: {error}")
    head = rows[: (origin.options.header_line or 0) + HEAD_ROWS]
    header = find_header(
        [Line(n, list(map(raw.as_text, row))) for n, row in enumerate(head, 1)], origin
    )
    body = rows[header.number :]
    columns = [
        raw.from_values([None if row[index] == "" else row[index] for row in body])
        for index in range(len(header.cells))
    ]
    return to_table(header, columns, np.arange(len(body)) + header.number + 1, origin)


def _sheet(workbook: CalamineWorkbook, origin: raw.Provenance) -> list[list[Any]]:
    if origin.options.sheet is not None:
        names = {raw.clean_name(name): name for name in workbook.sheet_names}
        name = names[raw.find_name(origin.options.sheet, list(names), "sheet", origin)]
    else:
        sheets = map(workbook.get_sheet_by_name, workbook.sheet_names)
        sizes = {sheet.name: sheet.height * sheet.width for sheet in sheets if sheet.height}
        if not sizes:
            origin.refuse("it is empty")
        # The first sheet is often a cover.
        name = max(sizes, key=sizes.__getitem__)
        if others := [other for other in sizes if other != name]:
            origin.note(f"sheet {quoted(name)} was read, not {raw.listed(others)}; see --sheet")
    return workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
