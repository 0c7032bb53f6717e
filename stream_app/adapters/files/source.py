"""From a path to a table. The bytes say what the format is; the file's name does not."""

import bz2
import codecs
import gzip
import io
import lzma
import mmap
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from stream_app.adapters.files.binary import read_columnar, read_workbook
from stream_app.adapters.files.delimited import read_delimited
from stream_app.adapters.files.raw import Content, Provenance, RawTable, ReadOptions, cut, listed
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
# Left to choose among all, the detector misreads a file of numbers whose header has one accent.
_ENCODINGS = ("ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_JSON = re.compile(rb'\s*(?:(?://|```).*\s+)*(?:\{\s*["}]|\[\s*[\[{\]])')
_CONTROL_BYTES = re.compile(rb"[\x01-\x08\x0e-\x19]")
_PLAIN_TEXT = re.compile(rb"[!-~][\t\n -~]*")
_SAMPLE_BYTES = 4096
_LARGE_BYTES = 2**25


def read_table(path: str | Path, options: ReadOptions | None = None) -> Table:
    """Read CSV, TSV, JSON, Parquet, Arrow or a workbook. The path "-" is standard input."""
    piped = str(path) == "-"
    origin = Provenance("standard input" if piped else str(path), options or ReadOptions())
    if not piped and (text := _mapped(Path(path), origin)) is not None:
        raw = read_delimited(text, origin)
    else:
        data = sys.stdin.buffer.read() if piped else Path(path).read_bytes()
        raw = _read(_unpack(data, origin), origin)
    if not (len(raw.lines) and raw.columns):
        origin.refuse("there are no rows of data")
    return Table(raw, origin)


def _mapped(path: Path, origin: Provenance) -> mmap.mmap | None:
    """Spare a large file its copy in memory, if it is delimited text with nothing to convert."""
    if origin.options.encoding or path.stat().st_size < _LARGE_BYTES:
        return None
    try:
        with path.open("rb") as file:
            text = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:
        return None
    is_delimited = _PLAIN_TEXT.fullmatch(text[:_SAMPLE_BYTES]) and not _JSON.match(text)
    return text if is_delimited and text.find(b"\r") < 0 and _is_utf8(text) else None


def _read(data: bytes, origin: Provenance) -> RawTable:
    if data.startswith(b"PAR1\x15") or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
        return read_columnar(data, "Parquet", origin)
    if data.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return read_columnar(data, "Arrow", origin)
    if data.startswith((_ZIP, _OLD_WORKBOOK)):
        return read_workbook(data, origin)
    text = _to_utf8(data, origin)
    if b"\r" in text:
        text = _with_line_feeds(text)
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


def _with_line_feeds(text: bytes) -> bytes:
    if b"\r" not in (usual := text.replace(b"\r\n", b"\n")):
        return usual
    return text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _is_utf8(data: Content) -> bool:
    try:
        cut(data, [len(data)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return b"\0" not in data[:_SAMPLE_BYTES]  # Or else it may be UTF-16.


def _to_utf8(data: bytes, origin: Provenance) -> bytes:
    if not origin.options.encoding and _is_utf8(data):
        return data.removeprefix(codecs.BOM_UTF8)
    import chardet  # Slow to import, and most files do not need it.

    # The only accent may be in the last row. Without one, the first rows tell as much as all.
    evidence = _SAMPLE_BYTES if data.isascii() else len(data)
    encoding = (
        origin.options.encoding
        or chardet.detect(data, max_bytes=evidence, include_encodings=_ENCODINGS)["encoding"]
        or "UTF-8"
    )
    if encoding == "Windows-1252" and not origin.options.encoding:
        origin.note("the file is not UTF-8, and was read as Windows-1252; see --encoding")
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode()
    except LookupError:
        origin.refuse(f"--encoding {quoted(encoding)} is not a known encoding")
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        origin.refuse(f"this is not {encoding} text; give the right --encoding", line)
