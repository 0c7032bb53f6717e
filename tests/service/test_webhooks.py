"""Triggers reach webhooks from real workers, whatever happens to those, and `dataset` follows."""

import json
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import redis
from standardwebhooks import Webhook

from stream_app.engine.dataset import facts_of
from stream_app.wire.journal import partition_of
from tests.cli.harness import run
from tests.service.harness import eventually
from tests.service.receiver import HANG, SECRET, Receiver

MODELS = ("a", "d")


def test_triggers_come_in_order_through_refusals_kill_9_a_move_and_a_rebuild(own_service):
    service, client = own_service, own_service.client
    assert [partition_of(model, 2) for model in MODELS] == [1, 0]
    *columns, noise = np.random.default_rng(0).normal(size=(5, 600))

    def propose(index):
        assert [client.propose(m, f"x{index}").status for m in MODELS] == ["accepted"] * 2

    def await_taken(count):
        eventually(lambda: all(count in live.taken(model) for model in MODELS))

    with Receiver() as live, Receiver(HANG) as dead:
        service.configure(
            "partitions = 2\nlog_level = 'DEBUG'\n"
            "[defaults]\nretrain_on = 'accepted'\nretrain_seconds = 0\n"
            "[webhooks.dead]\ntimeout_seconds = 300\nmodels = ['a']\n"
        )
        for name, receiver in (("LIVE", live), ("DEAD", dead)):
            service.environment[f"STREAM_APP_WEBHOOK_{name}_URL"] = receiver.url
            service.environment[f"STREAM_APP_WEBHOOK_{name}_SECRET"] = SECRET
        first = service.start_worker()
        for model in MODELS:
            client.observe(model, sum(columns) + noise, {f"x{i}": x for i, x in enumerate(columns)})
        live.script = [(429, {"Retry-After": "2"})]
        assert client.propose("a", "x0").status == "accepted"
        eventually(lambda: first.metric("stream_app_webhook_failures_total", webhook="live"))
        assert client.propose("d", "x0").status == "accepted"
        await_taken(1)
        assert live.requests[1].time - live.requests[0].time >= 2
        eventually(lambda: first.metric("stream_app_webhook_wait_seconds", webhook="live") == 0)
        assert first.metric("stream_app_webhook_deliveries_total", webhook="live") == 2
        assert first.metric("stream_app_webhook_wait_seconds", webhook="dead") > 1

        # A second worker takes one partition while a trigger of each is being refused.
        live.status = 503
        propose(1)
        second = service.start_worker()
        eventually(lambda: second.metric("stream_app_webhook_failures_total", webhook="live"))
        propose(2)
        first.kill()
        second.kill()
        with closing(redis.from_url(service.settings.redis_url)) as store:
            store.delete(*store.keys(f"{{{service.settings.topic_prefix}:*"))
        live.status = dead.status = 200
        last = service.start_worker()
        propose(3)
        await_taken(4)
        eventually(lambda: 4 in dead.taken("a"))
        last.process.terminate()
        assert last.process.wait(30) == 0

    assert [live.taken("a"), live.taken("d"), dead.taken("a")] == [[1, 2, 3, 4]] * 3
    assert dead.taken("d") == []
    published = {message.value for message in service.read(service.topics.retrain)}
    assert {each.body for each in live.requests} == published
    assert len({(each.id, each.body) for each in live.requests + dead.requests}) == 8
    assert len({each.id for each in live.requests}) == 8
    for each in live.requests:
        assert Webhook(SECRET).verify(each.body, each.headers) == json.loads(each.body)
    logs = "".join(worker.log_file.read_text() for worker in service.workers)
    assert "it answers HTTP 503; trigger 2 of" in logs
    assert not any(secret in logs for secret in ("hunter2", SECRET[6:], "Traceback"))


def test_doctor_and_topics_know_of_a_webhook(service, monkeypatch):
    for name, value in service.environment.items():
        monkeypatch.setenv(name, value)
    assert "webhook" not in run("topics").out
    with Receiver() as receiver:
        monkeypatch.setenv("STREAM_APP_WEBHOOK_CI_URL", receiver.url)
        assert f"group {service.settings.topic_prefix}.webhook.ci" in run("topics").out
        lacking = run("doctor")
        assert (lacking.code, "STREAM_APP_WEBHOOK_CI_SECRET" in lacking.out) == (1, True)
        monkeypatch.setenv("STREAM_APP_WEBHOOK_CI_SECRET", SECRET)
        whole = run("doctor")
    assert (whole.code, "hunter2" in whole.out + lacking.out, receiver.requests) == (0, False, [])


def test_dataset_writes_a_private_file_whole_or_not_at_all(service, monkeypatch, tmp_path):
    for name, value in service.environment.items():
        monkeypatch.setenv(name, value)
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    service.client.observe("rows", x + noise, {"time": x})
    assert service.client.propose("rows", "time").status == "accepted"
    outcome = run("dataset", "rows", file := tmp_path / "rows.parquet")
    assert "wrote 600 rows and 1 feature" in outcome.out
    assert "the rows' own time is the column _time" in outcome.err
    assert "there is no model 'absent'" in run("dataset", "absent", file).refusal
    assert "end its name with .parquet" in run("dataset", "rows", tmp_path / "rows.csv").refusal
    assert (list(tmp_path.iterdir()), file.stat().st_mode & 0o777) == ([file], 0o600)
    table = pq.read_table(file)
    np.testing.assert_array_equal([table["target"], table["time"]], [x + noise, x])
    assert facts_of(table)["model"] == "rows"
