import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.service.conftest import own_service  # noqa: F401

ROOT = Path(__file__).parents[2]
RELEASE_1 = "73cb62a5e339facbdec1e7df0e114b3d93aac415"


class Release:
    """A release's source, run by today's interpreter and libraries."""

    def __init__(self, commit, folder):
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        build = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*build, folder / "built", folder], check=True)
        shutil.rmtree(folder / "stream_app")
        self.environment = {"PYTHONPATH": str(folder / "built"), "PYTHONSAFEPATH": "1"}
        home = self.run("-c", "import stream_app; print(stream_app.__file__)")
        assert home.startswith(str(folder))

    def run(self, *arguments, environment=None):
        variables = os.environ | (environment or {}) | self.environment
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start_worker(self, service, **options):
        today = service.environment
        service.environment = today | self.environment
        try:
            return service.start_worker(**options)
        finally:
            service.environment = today


@pytest.fixture(scope="session")
def release_1(tmp_path_factory):
    return Release(RELEASE_1, tmp_path_factory.mktemp("release-1"))
