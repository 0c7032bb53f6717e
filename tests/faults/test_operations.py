"""The operator's commands, against a real worker."""

import json
import stat

import numpy as np
import pytest

from stream_app.cli.main import main
from stream_app.runtime.ports import Outgoing, Place
from tests.faults import checker
from tests.faults.deployment import PATIENCE_SECONDS
from tests.service.harness import eventually


@pytest.fixture
def service(deploy, monkeypatch):
    service = deploy(models=2, partitions=1)
    service.workload.orders = False
    service.open()
    service.start_worker()
    for model in service.models:
        service.await_view(model, rows=40)
        service.client.propose(model, "a", id="first")
        service.client.propose(model, "kind")
    for name, value in service.environment.items():
        monkeypatch.setenv(name, value)
    return service


@pytest.fixture
def run(capsys):
    def run(*words, code=0):
        given = main([str(word) for word in words])
        printed = "".join(capsys.readouterr())
        assert given == code, printed
        return printed

    return run


def money(view):
    return [view[key] for key in ("rows", "tested", "wealth", "selected")]


def test_orders_export_import_and_audit(service, run, tmp_path):
    file, before = tmp_path / "m0.export", service.view("m0")
    assert "no model 'm2'" in run("export", "m2", file, code=1)
    run("export", "m0", file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    assert "no model 'm2'" in run("pause", "m2", code=1)
    run("pause", "m0")
    assert service.client.propose("m0", "b", wait_pending=False).status == "pending"
    run("resume", "m0")
    assert service.view("m0")["state"] == "running"
    assert "Wealth was reset" in run("reset", "m0")
    assert service.view("m0")["wealth"] == pytest.approx(0.05) != before["wealth"]

    assert "--replace" in run("import", file, code=1)
    run("import", file, "--replace")
    run("import", file, "--model", "copy")
    assert money(service.view("m0")) == money(service.view("copy")) == money(before)
    assert service.client.propose("copy", "a", id="first").code == "repeat"
    run("delete", "copy")
    assert not service.view("copy")
    (tmp_path / "cut").write_bytes(file.read_bytes()[:-9])
    assert "cut short" in run("import", tmp_path / "cut", code=1)
    assert "is not stopped" in run("reopen", 0, code=1)

    service.settle()
    events = checker.check_outputs(service.log, service.settings)
    assert sum(each["confirmed"] for each in json.loads(run("audit", "--json"))) == len(events)
    forged = service.read(service.topics.decisions)[0].value.replace(b'"wealth":0', b'"wealth":9')
    service.log.append([Outgoing(Place(service.topics.decisions, 0), b"m0", forged)])
    assert "m0: decision 1 was published with 2 contents" in run("audit", code=4)
    run("audit", "m1")


def test_recovery_from_lost_history(service, run, tmp_path):
    file, journal = tmp_path / "m0.export", Place(service.topics.journal, 0)
    service.settle()
    before = service.view("m0")
    run("export", "m0", file)
    service.operator.truncate(journal, service.log.bounds(journal)[1])
    service.client.propose("m0", "b")
    run("audit", code=3)
    assert json.loads(run("audit", "--since", file, "--json"))[0]["confirmed"] >= 1

    service.redis.flushdb()
    for model in service.models:
        assert "wealth is unknown" in service.await_view(model, state="halted")["problem"]
    assert "stream-app reopen 0" in service.worker.log_file.read_text()
    assert not service.worker.is_ready()
    published = checker.check_outputs(service.log, service.settings)
    service.load()
    service.client.observe("unknown", [1.0])
    service.settle()
    assert checker.check_outputs(service.log, service.settings) == published
    assert "is halted" in run("pause", "m0", code=1)

    run("import", file)
    assert money(service.view("m0")) == money(before)
    assert "reset or deleted: m1, unknown" in run("reopen", 0)
    run("reset", "m1")
    run("delete", "unknown")
    eventually(service.worker.is_ready, PATIENCE_SECONDS)
    service.client.observe("new", [1.0])
    service.await_view("new", state="running", rows=1)
    assert service.client.propose("m0", "b").status in ("accepted", "rejected")
    checker.check_outputs(service.log, service.settings)


def test_models_outlive_redis_and_the_journal(deploy):
    service = deploy(models=3, partitions=1)
    service.environment["STREAM_APP_SNAPSHOT_SECONDS"] = "1"
    service.open()
    worker = service.start_worker()
    service.load(60)
    y, x = np.random.default_rng(0).normal(size=(2, 100_000))
    service.client.configure("large", window=len(y))
    service.client.observe("large", y, {"x": x})
    service.await_view("large", rows=len(y))
    service.settle()
    eventually(lambda: not checker.unsaved(service.log, service.store, service.settings))
    assert checker.manifests(service.log, service.settings)[0].models["large"].span.pieces > 1
    before = checker.listings(service.store, service.settings)
    published = checker.check_outputs(service.log, service.settings)

    journal = Place(service.topics.journal, 0)
    service.operator.truncate(journal, checker.needed(service.log, service.settings)[journal])
    assert service.log.bounds(journal)[0] > 0
    service.redis.flushdb()
    eventually(lambda: checker.listings(service.store, service.settings) == before)
    assert checker.check_outputs(service.log, service.settings) == published

    key = f"{{{service.settings.topic_prefix}:0}}:rows:large"
    chunk = service.redis.hkeys(key)[0]
    service.redis.hset(key, chunk, service.redis.hget(key, chunk)[:-1])
    assert service.client.propose("large", "x").status == "rejected"
    assert worker.metric("stream_app_damage_total") == 1
    assert "the table `rows:large` is damaged" in worker.log_file.read_text()
    checker.check_outputs(service.log, service.settings)
