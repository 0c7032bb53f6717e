"""Statuses, causes and states that this release does not know are shown as plain text."""

import pytest

from stream_app.adapters.metrics import Metrics
from stream_app.client import Answer, Client, Decision
from stream_app.client.following import Awaited
from stream_app.runtime.report import NodeReport
from stream_app.wire.views import Counts, FeatureView, ModelView
from tests.cli.harness import run

ANSWER = Answer("x", "deferred", "new_code", "A new reason.", 0.01, 0.5, 100)
VIEW = ModelView(
    model="m",
    state="migrating",
    partition=0,
    selected=[FeatureView("x", 1.0, "dormant")],
    counts=Counts(candidates={"deferred": 3}),
)


def decision(cause, note=None):
    return Decision(
        model="m",
        sequence=1,
        cause=cause,
        candidate_id="e",
        candidates=[ANSWER],
        wealth=0.5,
        note=note,
    )


def test_the_client_takes_an_unknown_status_as_the_answer():
    awaited = Awaited()
    awaited.expect("e", ["x"])
    awaited.hear(decision("upgrade"))
    assert awaited.answers is None
    awaited.hear(decision("candidate"))
    assert awaited.answers == [ANSWER]


def test_propose(monkeypatch):
    monkeypatch.setattr(Client, "propose_many", lambda *_, **__: [ANSWER])
    assert run("propose", "m", "x").out.splitlines()[1].split()[:2] == ["x", "deferred"]
    assert run("propose", "m", "x", "--json").json[0]["status"] == "deferred"


def test_watch(monkeypatch):
    monkeypatch.setattr(Client, "decisions", lambda *_, **__: [decision("upgrade", "Moved.")])
    assert run("watch", "--only", "decisions", "--timeout", "1").out.splitlines() == [
        "m #1 upgrade: Moved.",
        "m #1 deferred: x (bid 0.01, wealth 0.5). A new reason.",
    ]


@pytest.mark.parametrize(("model", "word"), [([], "migrating"), (["m"], "dormant")])
def test_status(monkeypatch, model, word):
    monkeypatch.setattr("stream_app.cli.status.fetch_models", lambda _: [VIEW])
    monkeypatch.setattr("stream_app.cli.status.fetch_model", lambda *_: VIEW)
    assert word in run("status", *model).out.split()


def test_metrics():
    sample = Metrics(lambda: NodeReport(views=[VIEW])).registry.get_sample_value
    for status, count in {"deferred": 3, "accepted": 0}.items():
        assert sample("stream_app_candidates_total", {"model": "m", "status": status}) == count
    assert sample("stream_app_model_halted", {"model": "m"}) == 0
