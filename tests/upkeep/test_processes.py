"""Real workers, killed, and the retraining example."""

import os
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

from stream_app.cli.main import main
from stream_app.runtime.journal.audit import audit_partition
from stream_app.wire.journal import partition_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "retrain.py"


@pytest.mark.long
def test_confirmation_drift_holdout_and_retraining_survive_kill_9(
    own_service, tmp_path, monkeypatch, capsys
):
    service, client, rng = own_service, own_service.client, np.random.default_rng(0)
    service.start_worker()

    def send(count, slope):
        rows = pd.DataFrame({"a": rng.normal(size=count), "c": rng.choice(["p", "q"], count)})
        y = slope * rows["a"] + 2 * (rows["c"] == "q") + rng.normal(size=count)
        client.observe("m", y, rows)
        rows.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)

    def retrain():
        options = ["--target=y", f"--out={tmp_path}", "--timeout=3"]
        command = [sys.executable, EXAMPLE, "m", tmp_path / "rows.csv", *options]
        return subprocess.check_output(command, env=os.environ | service.environment, text=True)

    client.configure("m", window=1000, holdout=0.5, retrain_seconds=1)
    send(2500, slope=2)
    assert client.propose("m", "twice", expression="2 * a").status == "accepted"
    assert client.propose("m", "c").status == "accepted"
    answer = client.evaluate("m", plot=True, id="q")
    send(2500, slope=2)
    service.worker.kill()
    service.start_worker()
    service.await_view("m", confirmed=["twice", "c"], retrains=1)
    assert retrain().startswith("Trained 1.joblib")
    assert client.evaluate("m", plot=True, id="q") == answer

    send(5000, slope=-2)
    service.await_view("m", retrains=2, drifts=1)
    (tmp_path / "2.partial").write_text("what a crash left")
    (line,) = retrain().splitlines()
    assert line.startswith("Trained 2.joblib")
    assert "Drift" in line
    pipeline = joblib.load(tmp_path / "2.joblib")["pipeline"]
    assert abs(pipeline.predict(pd.DataFrame({"twice": [2.0], "c": ["p"]}))[0] + 2) < 0.2

    metrics = service.worker.get("/metrics")[1]
    for series in ('confirmed_features{model="m"} 2', 'drifts_total{model="m"} 1'):
        assert f"stream_app_{series}" in metrics
    for name, value in service.environment.items():
        monkeypatch.setenv(name, value)
    assert main(["evaluate", "m", "--plot"]) == 0
    assert "Charged 50" in capsys.readouterr().out

    settings = service.settings
    partition = partition_of("m", settings.partitions)
    (finding,) = audit_partition(service.log, settings, partition, "m", None)
    assert (finding.refuted, finding.confirmed) == ([], 10)
