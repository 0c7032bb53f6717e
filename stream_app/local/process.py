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
    """A running program whose output is appended to `log`."""

    def __init__(
        self, name: str, command: Command, log: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self._name = name
        self._log = log
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "stream-app", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def has_logged(self, text: str) -> bool:
        with self._log.open("rb") as log:
            log.seek(self._log_start)
            return text.encode() in log.read()

    def check(self) -> None:
        """Raise if the program has ended."""
        if not self.running:
            raise self._failure()

    def wait_until(self, ready: Callable[[], bool], timeout: float = 120) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise LocalError(f"{self._name} was not ready after {timeout:g} s; see {self._log}")
            time.sleep(_POLL_SECONDS)

    def finish(self) -> None:
        """Wait for the program to end, and raise unless it succeeded."""
        try:
            if self._process.wait() != 0:
                raise self._failure()
        finally:
            self.kill()

    def stop(self, grace: float = 20) -> None:
        """Ask the program to end, and kill it if it has not after `grace` seconds."""
        try:
            self._process.terminate()
            self._process.wait(grace)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()

    def kill(self) -> None:
        self._process.kill()
        if self._process.stdin:
            self._process.stdin.close()
        self._process.wait()

    def _failure(self) -> LocalError:
        code = self._process.returncode
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        return LocalError(f"{self._name} {ending}; see {self._log}")
