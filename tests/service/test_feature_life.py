"""One feature's whole life, by the commands, on real servers and across a kill -9."""

import numpy as np
import pyarrow.parquet as pq
from standardwebhooks import Webhook

from tests.cli.harness import run
from tests.service.harness import eventually
from tests.service.receiver import SECRET, Receiver

ROWS, FIRST = 3000, 1500
RANDOM = np.random.default_rng(0)
DISTANCE, RAIN, NOISE, ERROR = RANDOM.lognormal(size=(4, ROWS))
Y = np.log(DISTANCE * RAIN * ERROR)


def test_from_a_check_to_a_retirement(own_service, monkeypatch, tmp_path):
    service = own_service

    def start_worker():
        service.start_worker()
        for name, value in service.environment.items():
            monkeypatch.setenv(name, value)

    def send(start, stop):
        fields = {"distance": DISTANCE, "rain": RAIN, "noise": NOISE}
        fields = {name: values[start:stop] for name, values in fields.items()}
        service.client.observe("delay", Y[start:stop], fields, ids=range(start, stop))
        service.await_view("delay", received=stop)

    def check(name, formula):
        asked = ["--by=ana", "--ref=PR 12", f"--event-id=commit/{name}"]
        return run("check", "delay", name, "--expression", formula, "--require", *asked)

    with Receiver(503) as pipeline:
        service.configure("partitions = 1\n[defaults]\nretrain_seconds = 0\nholdout = 0.2\n")
        service.environment["STREAM_APP_WEBHOOK_TRAIN_URL"] = pipeline.url
        service.environment["STREAM_APP_WEBHOOK_TRAIN_SECRET"] = SECRET
        start_worker()
        send(0, FIRST)

        assert check("luck", "noise").code == 3
        passed = check("far", "log(distance)")
        before = service.view("delay")
        assert (passed.code, before["passed"], before["selected"]) == (0, ["far"], [])
        (adopted,) = run("adopt", "delay", "far", "--by=ben", "--ref=PR 12", "--json").json
        assert (adopted["status"], adopted["bid"]) == ("accepted", 0)
        assert np.isclose(adopted["wealth"], before["wealth"] + 0.05, rtol=1e-12)
        assert check("wet", "log(rain)").code == 0

        # The worker dies with a trigger undelivered, and a passed check not yet adopted.
        send(FIRST, ROWS)
        service.await_view("delay", confirmed=["far"])
        refused = eventually(lambda: pipeline.requests)[0]
        service.worker.kill()
        pipeline.status = 204
        start_worker()

        eventually(lambda: pipeline.taken("delay"))
        delivered = pipeline.requests[-1]
        trigger = Webhook(SECRET).verify(delivered.body, delivered.headers)["data"]
        assert (delivered.id, trigger["added"]) == (refused.id, ["far"])
        assert [each["expression"] for each in trigger["definitions"]] == ["log(distance)"]

        assert run("dataset", "delay", tmp_path / "rows.parquet").code == 0
        table = pq.read_table(tmp_path / "rows.parquet")
        assert table.equals(service.reader().dataset("delay"))
        assert table.column_names == ["id", "time", "target", "far"]
        ids, held_out = list(map(int, table["id"].to_pylist())), service.view("delay")["holdout"]
        assert len(set(ids)) == ROWS - held_out["rows"] < ROWS
        np.testing.assert_allclose(table["far"], np.log(DISTANCE[ids]), rtol=1e-12)
        np.testing.assert_array_equal(table["target"], Y[ids])

        assert check("far", "log(distance)") == passed
        assert run("adopt", "delay", "wet", "--json").json[0]["code"] == "adopted"
        assert run("retire", "delay", "far", "--by=chi", "--ref=OPS-7").code == 0
        eventually(lambda: 2 in pipeline.taken("delay"))
        assert pipeline.requests[-1].trigger["removed"] == ["far"]

    assert service.view("delay")["tested"] == 3
    assert "withheld    1 coming payout" in run("status", "delay").out
    first, *told = run("why", "delay", "far").out.splitlines()
    assert first == "delay: far is not selected."
    assert [line.partition(" UTC  ")[2] for line in told if " UTC  " in line] == [
        "passed, on a check by ana (PR 12)",
        "accepted, on an adoption by ben (PR 12)",
        "confirmed, on the model's own review",
        "retired, on a request by chi (OPS-7)",
    ]
    assert "  Definition: log(distance)" in told
    assert "Definition: noise" in run("why", "delay", "luck").out
    assert run("audit").code == 0
