import base64
import json
import runpy
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import redis
from scipy.special import expit

from stream_app import Selector
from stream_app.cli.main import main
from stream_app.wire import limits, stored
from stream_app.wire.journal import Observed, Record, sources_of, take_unseen
from stream_app.wire.packing import unpack_candidates, unpack_rows
from tests.service.harness import eventually

SCHEMAS = Path(__file__).parents[2] / "schemas"


def validate(topic, events):
    schema = json.loads((SCHEMAS / f"{topic}.schema.json").read_text())
    assert events
    for event in events:
        jsonschema.validate(event, schema)


def metric(service, name, **labels):
    return service.worker.metric(f"stream_app_{name}", **labels)


def test_the_schemas_are_those_of_the_code():
    generated = runpy.run_path(SCHEMAS / "generate.py")["files"]()
    assert generated == {path.name: path.read_text() for path in SCHEMAS.glob("*.json")}


def test_events_go_in_and_valid_events_metrics_and_views_come_out(service):
    model = 'a/b "c" {d}\né'
    a, b, noise, error = np.random.default_rng(0).normal(size=(4, 601)).tolist()
    y, ids = (np.add(a, b) + error).tolist(), [f"r{i}" for i in range(601)]
    settings = {"retrain_on": "accepted", "retrain_seconds": 0}
    inputs = {
        "control": [{"action": "configure", "settings": settings}],
        "observations": [
            {"id": "r0", "time": "2013-01-01T05:15:00Z", "y": y[0], "features": {"a": a[0]}},
            {"ids": ids[1:], "y": y[1:], "features": {"a": a[1:]}},
        ],
        "candidates": [
            {"id": "c1", "name": "a", "source": "ops"},
            {"id": "c2", "names": ["noise", "b"], "ids": ids, "values": [noise, b]},
            {"id": "c3", "name": "absent", "expression": "log(z)"},
        ],
    }
    service.send(service.topics.control, b"{}")
    for (topic, events), done in zip(
        inputs.items(),
        ({"state": "running"}, {"rows": 601}, {"pending_candidates": 1}),
        strict=True,
    ):
        events = [event | {"model": model} for event in events]
        validate(topic, events)
        service.send(getattr(service.topics, topic), *events)
        view = service.await_view(model, **done)

    assert [feature["name"] for feature in view["selected"]] == ["a", "b"]
    assert (view["tested"], view["accepted"]) == (3, 2)
    assert view in json.loads(service.worker.get("/api/models")[1])["models"]
    eventually(lambda: metric(service, "pending_candidates", model=model) == 1)
    for name, field in (("alpha_wealth", "wealth"), ("next_bid", "next_bid")):
        assert metric(service, name, model=model) == view[field]
    assert metric(service, "discovery_rate", model=model) == 2 / 3
    assert metric(service, "selected_features", model=model) == 2
    assert metric(service, "observations_total", model=model) == 601
    assert metric(service, "candidates_total", model=model, status="rejected") == 1
    for topic in ("decisions", "retrain", "dead-letters"):
        validate(topic, service.events(getattr(service.topics, topic.replace("-", "_"))))
    retrains = [e["data"] for e in service.events(service.topics.retrain) if e["subject"] == model]
    assert [(e["sequence"], e["features"]) for e in retrains] == [(1, ["a"]), (2, ["a", "b"])]


def test_http_is_read_only_and_has_none_of_fausts_routes(service):
    statuses = {
        path: service.worker.get(path)[0]
        for path in ("/", "/healthz", "/readyz", "/api/models/nobody", "/table/", "/router/")
    }
    assert list(statuses.values()) == [200, 200, 200, 404, 404, 404]


def test_bad_input_is_dead_lettered_and_counted_and_stalls_nothing(service):
    bad = {
        "not_json": b"\xff\xfe{",
        "wrong_type": b'{"model": "bad", "y": {"a": 1}}',
        "length_mismatch": b'{"model": "bad", "y": [1, 2], "ids": [1]}',
        "not_finite": b'{"model": "bad", "y": Infinity}',
        "too_large": b'{"model": "bad", "y": 1}'.ljust(limits.EVENT_BYTES + 1),
    }
    before = {reason: metric(service, "dead_letters_total", reason=reason) for reason in bad}
    topic = service.topics.observations
    offsets = service.send(topic, *bad.values(), {"model": "bad", "y": 1}, partition=1)
    service.await_view("bad", rows=1)
    for reason, count in before.items():
        eventually(lambda: metric(service, "dead_letters_total", reason=reason) == count + 1)  # noqa: B023
    letters = {
        (each["topic"], each["partition"], each["offset"]): each
        for each in (event["data"] for event in service.events(service.topics.dead_letters))
    }
    for offset, (reason, original) in zip(offsets, bad.items(), strict=False):
        letter = letters[topic, 1, offset]
        assert (letter["reason"], base64.b64decode(letter["original"])) == (reason, original)


def replay_in_process(service):
    """Feed a plain Selector each event once, in journal order. It knows nothing of the runtime."""
    selector, last, paid = Selector(window=3000), {}, set()
    for message in service.read(service.topics.journal):
        record = stored.load(message.value, Record, "a record")
        for entry in record.entries:
            new = take_unseen(*sources_of(entry, record.origin), last)
            if isinstance(entry, Observed):
                selector.observe_rows(unpack_rows(entry.rows).take(new))
            elif entry.id not in paid:
                paid.add(entry.id)
                if entry.ids is None:
                    selector.propose_fields(entry.names)
                else:
                    values = unpack_candidates(entry.values, 1).T
                    at = selector.window.positions(entry.ids)
                    selector.propose(values, entry.names, positions=at)
    return selector


@pytest.mark.timeout(400)
def test_a_worker_killed_in_mid_stream_ends_as_the_selector_does_in_process(own_service):
    service, rng = own_service, np.random.default_rng(2)
    service.configure("[defaults]\nwindow = 3000")
    service.start_worker()
    X = rng.normal(size=(3000, 40))
    y = X[:, ::8].sum(axis=1) + rng.normal(size=3000)
    rows = [
        {"model": "m", "id": i, "y": y[i], "features": {f"x{j}": X[i, j] for j in range(20)}}
        for i in range(3000)
    ]
    candidates = [{"model": "m", "id": j, "name": f"x{j}"} for j in range(40)]
    for j in range(20, 40):
        candidates[j] |= {"ids": list(range(1000)), "values": X[:1000, j].tolist()}
    service.send(service.topics.observations, *rows[:1000])
    service.await_view("m", rows=1000)

    for step, candidate in enumerate(candidates):
        some = rows[1000 + 50 * step :][:50]
        service.send(service.topics.observations, *some, partition=int(rng.integers(4)))
        for _ in range(2):
            service.send(service.topics.candidates, candidate, partition=int(rng.integers(4)))
        if step == 17:
            eventually(lambda: service.view("m")["tested"] >= 10)
            service.worker.kill()
    assert service.view("m") == {}
    service.start_worker()

    view = service.await_view("m", observations=3000, tested=40, repeats=40)
    expected = replay_in_process(service)
    assert [feature["name"] for feature in view["selected"]] == expected.selected
    assert view["wealth"] == expected.wealth
    assert set(expected.selected) >= {"x0", "x8", "x16", "x24", "x32"}


@pytest.mark.timeout(400)
@pytest.mark.long
def test_a_deployed_models_feature_is_shipped_through_a_restart_a_rebuild_and_an_export(
    own_service, monkeypatch, tmp_path
):
    service, client, rng = own_service, own_service.client, np.random.default_rng(4)
    service.configure(
        '[models.fraud]\nfamily = "binomial"\nbaseline = "score"\ngroups = ["user"]\n'
        "window = 4000\nholdout = 0.2\nretrain_seconds = 0"
    )
    service.start_worker()
    habits, sent = 0.3 * rng.normal(size=400), 0

    def flow(count, *, carried=True, shipped=False):
        nonlocal sent
        ids, sent = range(sent, sent + count), sent + count
        users, old, E = (
            rng.integers(400, size=count),
            *np.split(rng.normal(size=(count, 4)), [1], 1),
        )
        known, effect = old[:, 0] - 1, E[:, 0] - E[:, 2]
        y = np.where(rng.random(count) < expit(known + effect + habits[users]), "fraud", "fine")
        fields = {"score": expit(known + shipped * effect), "user": users}
        client.observe("fraud", y, fields | ({"emb": E} if carried else {}), ids=ids)
        service.await_view("fraud", observations=sent)
        return ids, E

    def facts(model="fraud"):
        view = service.view(model)
        return [view[key] for key in ("rows", "wealth", "selected", "shipped", "holdout", "counts")]

    ids, E = flow(4000, carried=False)
    answer = client.propose_vector("fraud", "emb", E, ids=ids)
    assert (answer.status, answer.gain, answer.gain_interval[0] > 0) == ("accepted", None, True)
    client.observe("fraud", ["fine"], {"score": [3.0]}, ids=["bad"])
    service.await_view("fraud", refused=1)
    flow(3000)
    assert service.view("fraud")["confirmed"] == ["emb"]
    assert client.evaluate("fraud").value > 0.2
    eventually(lambda: metric(service, "dead_letters_total", reason="out_of_range") == 1)
    assert metric(service, "refused_rows_total", model="fraud") == 1

    service.worker.kill()
    service.start_worker()
    flow(10_000, shipped=True)
    assert service.view("fraud")["shipped"] == ["emb"]
    before = facts()

    service.worker.kill()
    with redis.Redis.from_url(service.settings.redis_url) as server:
        server.delete(*server.scan_iter(f"*{service.settings.topic_prefix}*"))
    service.start_worker()
    service.await_view("fraud", observations=sent, state="running")
    assert facts() == before

    for name, value in service.environment.items():
        monkeypatch.setenv(name, value)
    file = str(tmp_path / "fraud.export")
    commands = ["audit"], ["export", "fraud", file], ["import", file, "--model", "copy"]
    assert [main(words) for words in commands] == [0, 0, 0]
    assert facts("copy") == before
    assert client.evaluate("copy") == client.evaluate("fraud")

    for topic in ("decisions", "retrain", "dead-letters"):
        validate(topic, service.events(getattr(service.topics, topic.replace("-", "_"))))
    retrains = [
        e["data"] for e in service.events(service.topics.retrain) if e["subject"] == "fraud"
    ]
    assert {(e["sequence"], *e["vectors"].items()) for e in retrains} == {(1, ("emb", 3))}
