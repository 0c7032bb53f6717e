import os
import re
import signal
import socket
import subprocess
import sys
from urllib.request import urlopen

import pytest

from stream_app import Client
from stream_app.cli.main import main
from stream_app.settings import load_settings
from tests.service.harness import eventually

DEMO = [sys.executable, "-m", "stream_app", "demo", "--flights=60000", "--seconds=0"]


def wealth_in_metrics(output):
    with urlopen(re.search(r"Metrics: (\S+)", output)[1]) as response:
        metrics = response.read().decode()
    return float(re.search(r'stream_app_alpha_wealth\{model="arrival_delay"\} (\S+)', metrics)[1])


@pytest.mark.long
def test_a_short_demo_finds_features_and_stays_up_until_interrupted(tmp_path):
    # The user's own settings are for some other cluster, and must not disturb the demo.
    environment = {**os.environ, "STREAM_APP_CONFIG": str(tmp_path / "missing.toml")}
    with subprocess.Popen(
        DEMO, stdout=subprocess.PIPE, text=True, cwd=tmp_path, env=environment
    ) as demo:
        try:
            output = ""
            for line in demo.stdout:
                output += line
                if line.startswith("export STREAM_APP_HTTP_PORT"):
                    break
            # The metrics follow a decision by one step of the worker's loop.
            eventually(lambda: f"Wealth left: {wealth_in_metrics(output):.3g}\n" in output, 20)
            exported = dict(re.findall(r"^export (\w+)=(.*)", output, re.MULTILINE))
            with Client(settings=load_settings(environ=exported)) as client:
                story = client.why("arrival_delay", "padding")
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
    assert [each.status for each in story] == ["accepted", "confirmed", "shipped"]
    assert (story[0].by, story[0].ref) == ("ana", "PR 102")

    verdicts = dict(re.findall(r"^  (\w+) +(\w+) +bid", output, re.MULTILINE))
    assert verdicts["dest"] == verdicts["padding"] == "accepted"
    assert re.search(r"^  padding +accepted .* saves [\d.]+% to [\d.]+% ", output, re.MULTILINE)
    assert re.search(r"^  log_distance +skipped .* echo", output, re.MULTILINE)
    explored = re.search(r"Exploring.*\n  (\w+) +accepted .*\n    = (.*)", output)
    assert re.fullmatch(r'mean\(residual\(\), by=dest, over="\w+"\)', explored[2])
    assert verdicts["year"] == "skipped"
    assert set(verdicts.values()) == {"accepted", "rejected", "skipped"}
    selected = re.search(r"Selected: (.*)", output)[1].split(", ")
    accepted = [name for name, status in verdicts.items() if status == "accepted"]
    retired = re.findall(r"^  (\w+) +retired ", output, re.MULTILINE)
    assert selected == [name for name in accepted if name not in retired]
    assert re.search(r"^  padding +confirmed ", output, re.MULTILINE)
    redeployed = re.search(r"Redeploying .* now with (.*) too", output)[1].split(", ")
    assert "padding" in redeployed
    assert re.search(r"Shipped: (.*)", output)[1].split(", ") == redeployed
    last_trigger = re.findall(r"^  retrain trigger .* Use: (.*)", output, re.MULTILINE)[-1]
    assert set(redeployed) <= set(last_trigger.split(", "))
    assert len([name for name in selected if name.startswith("noise_")]) <= 2

    assert not list(tmp_path.iterdir())
    ports = re.findall(r"^export .*[:=](\d+)(?:/0)?$", output, re.MULTILINE)
    assert len(ports) == 3
    for port in ports:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", int(port)))


@pytest.mark.parametrize("option", ["--flights=10", "--seconds=-1", "--seconds=soon"])
def test_bad_options_are_refused_before_anything_starts(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", option])
    assert "must be a whole number" in capsys.readouterr().err
