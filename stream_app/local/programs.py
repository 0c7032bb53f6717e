"""Java, Maven and Redis: the machine's own where they will do, otherwise conda-forge's."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from stream_app.local.cache import cached, fetch_log
from stream_app.local.process import Child
from stream_app.local.progress import Progress

_OLDEST_JAVA = 17  # Kafka 4's minimum
_OLDEST_REDIS = 7  # the first whose scripts can be refused up front when memory is full


def find_java(progress: Progress) -> Path:
    own = _on_path("java", "-version", r'version "(\d+)', _OLDEST_JAVA)
    return own or _java_environment(progress) / "lib" / "jvm" / "bin" / "java"


def find_maven(progress: Progress) -> Path:
    own = shutil.which("mvn")
    return Path(own) if own else _java_environment(progress) / "bin" / "mvn"


def find_redis(progress: Progress) -> Path:
    own = _on_path("redis-server", "--version", r"v=(\d+)", _OLDEST_REDIS)
    return (
        own or _environment("redis-8", "Redis", ["redis-server 8.*"], progress) / "bin/redis-server"
    )


def _on_path(name: str, version_flag: str, major_pattern: str, oldest: int) -> Path | None:
    program = shutil.which(name)
    if program is None:
        return None
    try:
        answer = subprocess.run(
            [program, version_flag], capture_output=True, text=True, errors="replace", timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    major = re.search(major_pattern, answer.stdout + answer.stderr)
    return Path(program) if major and int(major[1]) >= oldest else None


def _java_environment(progress: Progress) -> Path:
    return _environment("java-21", "Java and Maven", ["openjdk 21.*", "maven 3.*"], progress)


def _environment(name: str, what: str, specs: list[str], progress: Progress) -> Path:
    def fill(prefix: Path) -> None:
        command = [sys.executable, "-m", "stream_app.local.conda", str(prefix), *specs]
        Child(f"Fetching {what} from conda-forge", command, fetch_log(prefix)).run()

    return cached(name, what, fill, progress)
