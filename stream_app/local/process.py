"""Child processes that cannot outlive their parent.

Each child leads a process group of its own, so Ctrl-C reaches only the parent, which then stops
its children in order. The group also holds a shell that waits on a pipe from the parent. However
the parent ends, the kernel closes that pipe, and the shell kills the group.
"""

import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from stream_app.local.errors import LocalError

Command = Sequence[str | Path]

# `exec` keeps the process id, so signals sent to `Child.pid` reach the program itself.
_TETHER = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'
_POLL_SECONDS = 0.05


class Child:
    """A program whose output is appended to `log`. Once it has ended, it can be started again."""

    def __init__(
        self, name: str, command: Command, log: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        self._name, self._command, self._environment = name, command, environment
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        return self._started().pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        self.kill()
        with self.log.open("ab") as output:
            self._log_start = output.tell()
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "stream-app", *self._command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=self._environment,
                start_new_session=True,
            )

    def has_logged(self, text: str) -> bool:
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return text.encode() in log.read()

    def check(self) -> None:
        """Raise LocalError unless the program is running."""
        if not self.running:
            raise self._failure()

    def wait_until(self, ready: Callable[[], bool], timeout: float = 120) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise LocalError(f"{self._name} was not ready after {timeout:g} s; see {self.log}")
            time.sleep(_POLL_SECONDS)

    def run(self) -> None:
        """Run the program to its end, and raise unless it succeeded."""
        try:
            self.start()
            if self._started().wait() != 0:
                raise self._failure()
        finally:
            self.kill()

    def stop(self, grace: float = 20) -> None:
        """Ask the program to end, and kill it if it has not after `grace` seconds."""
        try:
            if self._process:
                self._process.terminate()
                self._process.wait(grace)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()

    def kill(self) -> None:
        """End at once, as `kill -9` does."""
        if self._process and self._process.stdin:
            self._process.kill()
            self._process.stdin.close()
            self._process.wait()

    def _started(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise LocalError(f"{self._name} has not been started")
        return self._process

    def _failure(self) -> LocalError:
        code = self._started().returncode
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        return LocalError(f"{self._name} {ending}; see {self.log}")
