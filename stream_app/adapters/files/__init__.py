"""Read tables from files as people save them: the clean file's result, or a message.

`source` finds the format, `delimited`, `records` and `binary` cut it into raw columns, and `Table`
gives each column its type when it is asked for, so a column that nobody uses cannot fail.
"""

from stream_app.adapters.files.raw import ReadOptions
from stream_app.adapters.files.source import read_table
from stream_app.adapters.files.table import Field, Kind, Table

__all__ = ["Field", "Kind", "ReadOptions", "Table", "read_table"]
