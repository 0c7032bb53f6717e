"""The user's cache of fetched things.

An entry is a folder, and counts only once it holds the marker that is written last. It is filled
in place, because conda environments cannot be moved, and under a lock that the kernel frees when
its holder dies. So an interrupted fetch starts afresh, and a concurrent one waits and reuses.
"""

import fcntl
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import platformdirs

from stream_app.local.errors import LocalError
from stream_app.local.progress import Progress

_MARKER = ".complete"
_SECONDS_BETWEEN_REPORTS = 5


def cache_directory() -> Path:
    chosen = os.environ.get("STREAM_APP_CACHE_DIR") or platformdirs.user_cache_path("stream-app")
    directory = Path(chosen).expanduser().resolve()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LocalError(
            f"cannot create the cache {directory} ({error.strerror}); set STREAM_APP_CACHE_DIR"
        ) from error
    return directory


def try_lock(file: IO[str]) -> bool:
    """Lock `file` until it is closed, unless somebody else holds it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def cached(name: str, what: str, fill: Callable[[Path], None], progress: Progress) -> Path:
    """The cache entry `name`, which `fill` puts into an empty folder if it is not there yet."""
    entry = cache_directory() / name
    marker = entry / _MARKER
    if marker.exists():
        return entry
    with entry.with_name(f"{name}.lock").open("w") as lock:
        if not try_lock(lock):
            progress(f"Waiting for another process that is fetching {what}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            progress(f"Fetching {what} into {entry} (once)")
            shutil.rmtree(entry, ignore_errors=True)
            entry.mkdir()
            with _reporting_growth(entry, progress):
                fill(entry)
            marker.touch()
    return entry


def fetch_log(entry: Path) -> Path:
    """Where the programs that fill `entry` write their output."""
    return entry.with_name(f"{entry.name}.log")


@contextmanager
def _reporting_growth(entry: Path, progress: Progress) -> Iterator[None]:
    done = threading.Event()

    def report() -> None:
        while not done.wait(_SECONDS_BETWEEN_REPORTS):
            with suppress(OSError):  # files come and go as they are counted
                sizes = {info.st_ino: info.st_size for info in map(Path.lstat, entry.rglob("*"))}
                progress(f"  {sum(sizes.values()) / 1e6:.0f} MB so far")

    reporter = threading.Thread(target=report)
    reporter.start()
    try:
        yield
    finally:
        done.set()
        reporter.join()
