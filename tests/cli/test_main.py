"""What holds for every command: help, one-line refusals, and safe output."""

import os
import subprocess
import sys

import pytest

from stream_app.cli import terminal
from stream_app.cli.main import COMMANDS
from stream_app.local.ports import free_ports
from tests.cli.harness import run, save


@pytest.fixture(autouse=True)
def _no_service(monkeypatch, tmp_path):
    """These commands must fail before they connect. Should one not, nothing listens there."""
    (port,) = free_ports(1)
    monkeypatch.setenv("STREAM_APP_BROKERS", f"127.0.0.1:{port}")
    monkeypatch.setenv("STREAM_APP_REDIS_URL", f"redis://127.0.0.1:{port}")
    monkeypatch.setenv("STREAM_APP_HTTP_PORT", str(port))
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "f.csv", key=[1, 1, 2], size=[1, 2, "big"], delay=[1, 2, 3])


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    code, out, _ = run(command, "--help")
    assert code == 0
    assert out.startswith(f"usage: stream-app {command}")
    assert command in run("--help").out


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("selct", 2, "invalid choice"),
        ("select f.csv", 2, "--target"),
        ("select f.csv --target delay --delimiter ab", 2, "one character"),
        ("select absent.csv --target y", 1, "absent.csv: No such file"),
        ("select . --target y", 1, "Is a directory"),
        ("select f.csv --target dealy", 1, "did you mean 'delay'"),
        ("select f.csv --target delay --ignore sizes", 1, "did you mean 'size'"),
        ("select f.csv --target delay --json", 1, "f.csv, line 4: 'big'"),
        ("select f.csv --target delay --ignore *", 1, "no column left"),
        ("select f.csv --target delay --time delay", 1, "both --target and --time"),
        ("select f.csv --target delay --rule vif", 1, "--method stream"),
        ("select f.csv --target delay --encoding klingon", 1, "not a known encoding"),
        ("send m f.csv", 1, "--target"),
        ("send m f.csv --target delay --id key", 1, "also the id of line 2"),
        ("propose m", 1, "at least one"),
        ("propose m x --expression a^2", 1, "character 2"),
        ("propose m x y --expression a", 1, "one NAME"),
        ("propose m --file f.csv", 1, "--id"),
        ("propose m hour --categorical hours", 1, "did you mean 'hour'"),
        ("propose m x --timeout nan", 2, "above 0"),
        ("propose m x --by " + "n" * 201, 1, "the limit is 200"),
        ("pause m --unchecked --ref \udcff", 1, "`ref` is not valid Unicode"),
        ("check m x --json --markdown", 2, "not allowed with"),
        ("adopt m x --expression a^2", 1, "character 2"),
        ("transfer m a b", 2, "--amount --share"),
        ("transfer m a b --share 50", 1, "at most 1"),
        ("transfer m a b --amount nan", 1, "above 0"),
        ("configure m windw=5", 1, "did you mean 'window'"),
        ("configure m window=many", 1, "window"),
        ("configure m window", 1, "SETTING=VALUE"),
        ("configure m", 1, "name something to change"),
        ("configure m groups=a --groups b", 1, "given twice"),
        ("configure m --baseline a --weight a", 1, "'a' is the baseline"),
        ("propose m x --expression a --vector e", 1, "no --file or --vector"),
        ("inspect --topic t --groups user", 1, "go with a FILE"),
        ("inspect", 1, "FILE or a --topic"),
        ("status", 1, "no worker answers"),
        ("worker --config absent.toml", 1, "absent.toml: No such file"),
    ],
)
def test_bad_input_gets_one_line(line, code, cause):
    outcome = run(*line.split())
    assert outcome.code == code
    assert cause in outcome.refusal


@pytest.mark.parametrize("command", ["select", "inspect"])
def test_users_text_stays_text(tmp_path, command):
    name = "\x1b[2J[/red]:smile:\u202e\nx"
    path = save(tmp_path / "odd.csv", **{name: ["\x9b1m", "b"], "y": [1, 2]})
    _, out, err = run(command, path, "--target", "y")
    assert r"\x1b[2J[/red]:smile:\u202e\nx" in out
    assert (out + err).replace("\n", "").isprintable()


def test_progress_is_silent_at_first_and_then_goes_to_standard_error(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "monotonic", iter([0, 1, 5, 5, 6]).__next__)
    with terminal.progress() as report:
        for step in "abc":
            report(step)
    assert capsys.readouterr() == ("", "stream-app: b\n")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "stream_app", "inspect", "-"]
    done = subprocess.run(command, input=b"a,b\n1,2\n", stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_help_loads_nothing_heavy():
    script = "import sys; from stream_app.cli.main import main; main([]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "stream_app.cli.main" in loaded.split()
    assert {"numpy", "pyarrow", "faust", "kafka"}.isdisjoint(loaded.split())
