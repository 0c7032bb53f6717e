import os
import signal
import subprocess
import sys

import pytest

from stream_app.local import LocalError
from stream_app.local.process import Child


def test_a_failure_is_one_line_that_points_at_the_log(tmp_path):
    log = tmp_path / "out.log"
    with pytest.raises(LocalError) as raised:
        Child("The job", ["sh", "-c", "echo no room >&2; exit 3"], log).run()
    assert str(raised.value) == f"The job exited with status 3; see {log}"
    assert log.read_text() == "no room\n"


def test_arguments_reach_the_program_untouched(tmp_path):
    text = "a b; $(echo c) '*\""
    Child("printf", ["printf", "%s", text], tmp_path / "log").run()
    assert (tmp_path / "log").read_text() == text


def test_an_earlier_run_in_the_log_does_not_count_as_ready(tmp_path):
    log = tmp_path / "log"
    log.write_text("ready\n")
    child = Child("The server", ["sleep", "60"], log)
    child.start()
    with pytest.raises(LocalError, match=r"The server was not ready after 0\.2 s; see"):
        child.wait_until(lambda: child.has_logged("ready"), timeout=0.2)
    child.kill()


def test_a_child_that_was_never_started_can_be_stopped_but_fails_its_check(tmp_path):
    child = Child("The server", ["sleep", "60"], tmp_path / "log")
    child.stop()
    with pytest.raises(LocalError, match="The server has not been started"):
        child.check()


def test_a_child_that_ignores_sigterm_is_killed(tmp_path):
    child = Child("It", ["sh", "-c", "trap '' TERM; echo deaf; sleep 60"], tmp_path / "log")
    child.start()
    child.wait_until(lambda: child.has_logged("deaf"))
    child.stop(grace=0.1)
    with pytest.raises(LocalError, match="killed by signal 9"):
        child.check()


def test_children_and_theirs_end_when_the_parent_is_killed(tmp_path):
    # Both hold this pipe open, so its end of file means that both are gone.
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    program = (
        "import sys, time, pathlib; from stream_app.local.process import Child\n"
        "script = 'exec >\"$0\"; sleep 600 & echo started; wait'\n"
        "child = Child('sh', ['sh', '-c', script, sys.argv[1]], pathlib.Path(sys.argv[2]))\n"
        "child.start(); time.sleep(600)"
    )
    with (
        subprocess.Popen([sys.executable, "-c", program, pipe, tmp_path / "log"]) as parent,
        pipe.open() as reader,
    ):
        assert reader.readline() == "started\n"
        parent.send_signal(signal.SIGKILL)
        assert reader.read() == ""
