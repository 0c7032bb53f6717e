"""Writing a file that holds a model's rows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from stream_app.engine.errors import InputError


@contextmanager
def private_file(path: Path) -> Iterator[BinaryIO]:
    """Write for the owner alone, and whole or not at all, so a failure spares the last file."""
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InputError(f"{path} must be a plain file in a folder that exists")
    with TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / "draft"
        draft.touch(0o600)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
