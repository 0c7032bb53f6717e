"""Follow docs/tutorial.md as a reader would, and compare what each command prints with the page."""

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from stream_app.local.ports import free_ports

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
PROGRAMS = {"python": [sys.executable], "stream-app": [sys.executable, "-m", "stream_app"]}
# These run until Ctrl-C. Each has this many seconds to print; `local` may have servers to fetch.
LEFT_RUNNING = {"local": 240, "worker": 60, "watch": 30}
# All that differs from one reader's run to another's.
VARYING = {
    r"(?<=127\.0\.0\.1:)\d+": "PORT",
    r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}": "TIME",
    r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d UTC": "TIME",
    r"(?<=Data and logs are in ).+": "FOLDER",
}


def steps(page):
    """Give each command of the page's console blocks, with the output that is shown under it."""
    shown = "".join(re.findall(r"^```console\n(.*?)^```", page, re.M | re.S))
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", shown, re.M)


def masked(text):
    for pattern, mask in VARYING.items():
        text = re.sub(pattern, mask, text)
    return text.splitlines()


def settle(look, expected, seconds):
    """Give what `look` sees once that is as expected, or else when the time is up."""
    deadline = time.monotonic() + seconds
    while (seen := look()) != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    return seen


class Reader(ExitStack):
    """Types commands in one folder, with none of this machine's stream-app settings."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("STREAM_APP_") or name == "STREAM_APP_CACHE_DIR"
        } | {"STREAM_APP_HTTP_PORT": str(free_ports(1)[0]), "PYTHONIOENCODING": "utf-8"}

    def follow(self, command, shown):
        program, *arguments = shlex.split(command)
        words, expected = [*PROGRAMS[program], *arguments], masked(shown)
        if arguments[0] in LEFT_RUNNING:
            printed = self._start(words, arguments[0], expected)
        else:
            # The worker takes a moment over rows that were just sent, and `status` changes nothing.
            patience = 15 if arguments[0] == "status" else 0
            printed = settle(lambda: self._run(words), expected, patience)
        assert printed == expected, f"$ {command}\n" + "\n".join(printed)

    def _open(self, words, output):
        options = {"cwd": self.folder, "env": self.environment, "encoding": "utf-8"}
        process = subprocess.Popen(words, stdout=output, stderr=subprocess.STDOUT, **options)
        self.enter_context(process)
        self.callback(process.terminate)
        return process

    def _run(self, words):
        process = self._open(words, subprocess.PIPE)
        printed = masked(process.communicate()[0])
        return [*printed, f"[exit code {process.returncode}]"] if process.returncode else printed

    def _start(self, words, name, expected):
        log = self.folder / f"{name}.log"
        process = self._open(words, self.enter_context(log.open("w")))

        def look():
            assert process.poll() is None, log.read_text()
            lines = masked(log.read_text())
            # A first run begins with notes on what it fetches, or on a missing kernel.
            return lines if name == "watch" else lines[-len(expected) :]

        printed = settle(look, expected, LEFT_RUNNING[name])
        self.environment |= dict(re.findall(r"^export (\w+)=(.*)", log.read_text(), re.M))
        return printed


@pytest.fixture
def reader(tmp_path):
    (script,) = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)
    (tmp_path / "make_data.py").write_text(script)
    with Reader(tmp_path) as opened:
        yield opened


def test_each_command_prints_what_the_tutorial_shows(reader):
    found = steps(PAGE)
    assert len(found) == PAGE.count("\n$ ") > 0
    for command, shown in found:
        reader.follow(command, shown)


def test_a_figure_that_is_one_digit_off_is_noticed(reader):
    make_data, (select, shown) = steps(PAGE)[:2]
    reader.follow(*make_data)
    wrong = re.sub(r"(?<=R-squared on these rows: 0\.\d\d)\d", lambda d: str(9 - int(d[0])), shown)
    assert wrong != shown
    with pytest.raises(AssertionError, match="R-squared"):
        reader.follow(select, wrong)
