"""From a path to a table. The bytes say what the format is; the file's name does not."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from stream_app.adapters.files.binary import read_arrow, read_parquet, read_workbook
from stream_app.adapters.files.delimited import read_delimited
from stream_app.adapters.files.raw import Provenance, RawTable, ReadOptions, listed
from stream_app.adapters.files.records import read_records
from stream_app.adapters.files.table import Table
from stream_app.engine.errors import quoted

_ZIP = b"PK\x03\x04"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    rb"\x1f\x8b": gzip.decompress,
    rb"BZh[1-9]1AY&SY": bz2.decompress,
    rb"\xfd7zXZ\x00": lzma.decompress,
    rb"\x28\xb5\x2f\xfd": lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read(),
}
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_JSON = re.compile(rb'\s*(?:(?://|```).*\s+)*(?:\{\s*["}]|\[\s*[\[{\]])')
_CONTROL_BYTES = re.compile(rb"[\x01-\x08\x0e-\x19]")
_SAMPLE_BYTES = 4096


def read_table(path: str | Path, options: ReadOptions | None = None) -> Table:
    """Read CSV, TSV, JSON, Parquet, Arrow or a workbook. The path "-" is standard input."""
    piped = str(path) == "-"
    origin = Provenance("standard input" if piped else str(path), options or ReadOptions())
    data = sys.stdin.buffer.read() if piped else Path(path).read_bytes()
    raw = _read(_unpack(data, origin), origin)
    if not (len(raw.lines) and raw.columns):
        origin.refuse("there are no rows of data")
    return Table(raw, origin)


def _read(data: bytes, origin: Provenance) -> RawTable:
    if data.startswith(b"PAR1\x15") or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
        return read_parquet(data, origin)
    if data.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return read_arrow(data, origin)
    if data.startswith((_ZIP, _OLD_WORKBOOK)):
        return read_workbook(data, origin)
    text = _to_utf8(data, origin).removeprefix(codecs.BOM_UTF8)
    if b"\r" in text:
        text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not text or text.isspace():
        origin.refuse("it is empty")
    if len(_CONTROL_BYTES.findall(text[:_SAMPLE_BYTES])) > min(len(text), _SAMPLE_BYTES) / 50:
        origin.refuse("it is not CSV, TSV, JSON, Parquet, Arrow or a workbook")
    return read_records(text, origin) if _JSON.match(text) else read_delimited(text, origin)


def _unpack(data: bytes, origin: Provenance) -> bytes:
    try:
        for signature, decompress in _DECOMPRESSORS.items():
            if re.match(signature, data):
                return decompress(data)
        if data.startswith(_ZIP):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                names = [n for n in archive.namelist() if not re.match("__MACOSX/|.*/$", n)]
                if len(names) == 1:
                    return archive.read(names[0])
    except (
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
        lzma.LZMAError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        origin.refuse(f"it cannot be unpacked, and may be cut short: {error}")
    if data.startswith(_ZIP) and not {"[Content_Types].xml", "mimetype"} & set(names):
        origin.refuse(f"the archive holds {listed(names)}; unpack the one to read")
    return data


def _to_utf8(data: bytes, origin: Provenance) -> bytes:
    encoding = origin.options.encoding or _declared_encoding(data)
    if encoding is None and data.isascii():
        return data
    try:
        return data.decode(encoding or "utf-8").encode()
    except LookupError:
        origin.refuse(f"--encoding {quoted(encoding)} is not a known encoding")
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
    if encoding is None:
        # Bytes that form UTF-8 by chance are rare. Where most do, the file is damaged UTF-8.
        kept = data.decode(errors="ignore")
        formed = len(kept.encode()) - len(kept.encode("ascii", errors="ignore"))
        if formed < len(data) - len(kept.encode()) and not re.search(
            b"[\x81\x8d\x8f\x90\x9d]", data
        ):
            origin.note("the file is not UTF-8, and was read as Windows-1252; see --encoding")
            return data.decode("cp1252").encode()
    raise origin.error(f"this is not {encoding or 'UTF-8'} text; give the right --encoding", line)


def _declared_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    sample = data[:_SAMPLE_BYTES]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 4 > 10 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None
