import numpy as np
import pandas as pd
import polars as pl
import pytest
from kafka import KafkaAdminClient

from stream_app import Client, InputError, Selector
from stream_app.client import NoAnswer, Refused, SendFailed, messages
from stream_app.wire import arrow, limits


@pytest.fixture
def table():
    rng = np.random.default_rng(3)
    a, b, noise, error = rng.normal(size=(4, 800))
    gate = rng.integers(3, size=800)
    return {"a": a, "b": b, "noise": noise, "gate": gate, "y": a + b + 2 * (gate == 1) + error}


@pytest.mark.parametrize(
    "frame",
    [
        lambda columns: pd.DataFrame(columns).astype({"gate": "category"}),
        lambda columns: (
            pl.DataFrame(columns).cast({"gate": pl.String}).cast({"gate": pl.Categorical})
        ),
    ],
    ids=["pandas", "polars"],
)
def test_dataframes_give_the_verdicts_that_they_give_in_process(service, table, frame, request):
    model, data, ids = request.node.name, frame(table), np.arange(800)
    service.client.observe(model, data["y"], data[["a"]], ids=ids)
    answers = [service.client.propose(model, "a")]
    answers += service.client.propose_many(model, data[["noise", "gate", "b"]], ids=ids)

    selector = Selector()
    selector.observe(data["y"])
    expected = selector.propose(data[["a", "noise", "gate", "b"]])
    assert [(a.name, a.status, a.bid, a.wealth) for a in answers] == [
        (v.name, v.status, v.bid, v.wealth) for v in expected
    ]
    assert selector.selected == ["a", "gate", "b"]


def test_large_blocks_travel_as_arrow_and_each_column_is_one_test(service, monkeypatch):
    monkeypatch.setattr(messages, "_MESSAGE_CELLS", 20_000)
    monkeypatch.setattr(messages, "_MESSAGE_ROWS", 1500)
    X = np.random.default_rng(4).normal(size=(4000, 13)).astype(np.float32)
    ids, sent = range(4000), len(service.read(service.topics.candidates))
    service.client.observe("large", X[:, 7] + X[:, 12], ids=ids)
    answers = service.client.propose_many("large", X[:, :12], ids=ids)
    assert [a.name for a in answers if a.status == "accepted"] == ["x7"]
    assert ({a.rows for a in answers}, service.view("large")["tested"]) == ({4000}, 12)
    ours = [m.value for m in service.read(service.topics.candidates) if m.key == b"large"]
    assert len(service.read(service.topics.candidates)) - sent == len(ours) == 9
    assert all(map(arrow.is_arrow, ours))


def test_one_column_larger_than_a_message_is_one_test(service):
    x, error = np.random.default_rng(5).normal(size=(2, 40_000))
    ids = [f"{i:0250}" for i in range(40_000)]
    assert sum(map(len, ids)) > limits.EVENT_BYTES
    service.client.configure("long", window=40_000)
    service.client.observe("long", x + error, ids=ids)
    answer = service.client.propose("long", "x", x, ids=ids)
    assert (answer.status, answer.rows, service.view("long")["tested"]) == ("accepted", 40_000, 1)


def test_text_labels_and_vectors_give_the_verdicts_that_they_give_in_process(service, monkeypatch):
    monkeypatch.setattr(messages, "_MESSAGE_CELLS", 4_000)
    rng, client, ids = np.random.default_rng(6), service.client, range(1500)
    carried, sent, mapped = rng.normal(size=(3, 1500, 5))
    y = np.where(carried[:, 0] + sent[:, 1] + rng.logistic(size=1500) > 0, "yes", "no")
    table = {"plain": mapped[:, 0], "mapped": mapped}
    client.configure("vectors", family="binomial", disclosure="full")
    client.observe("vectors", y, {"carried": carried}, ids=ids)
    service.await_view("vectors", rows=1500)
    answers = [client.propose_vector("vectors", "carried")]
    answers += [client.propose_vector("vectors", "sent", pd.DataFrame(sent), ids=ids)]
    answers += client.propose_many("vectors", table, ids=ids)

    selector = Selector(family="binomial")
    selector.observe(y, {"carried": carried})
    expected = [*selector.propose_vector("carried"), *selector.propose_vector("sent", sent)]
    expected += selector.propose(table)
    assert [(a.name, a.status, a.wealth) for a in answers] == [
        (v.name, v.status, v.wealth) for v in expected
    ]
    assert [a.gain for a in answers] == pytest.approx([v.gain for v in expected], rel=1e-6)
    assert answers[1].gain_interval == pytest.approx(expected[1].gain_interval, rel=1e-6)
    assert selector.selected == ["carried", "sent"]


def test_a_pending_answer_a_top_up_and_a_repeat(service, table):
    client, b = service.client, table["b"]
    decisions = client.decisions("top-up", timeout=20)
    client.observe("top-up", table["y"], ids=range(800))
    service.await_view("top-up", rows=800)
    first = client.propose("top-up", "b", b[:300], ids=range(300), id="c", timeout=3)
    assert (first.status, first.rows) == ("pending", 300)
    verdict = client.propose("top-up", "b", b[300:], ids=range(300, 800))
    assert (verdict.status, verdict.rows) == ("accepted", 800)
    assert client.propose("top-up", "b", b[:300], ids=range(300), id="c") == verdict
    client.control("top-up", "pause")
    assert [next(decisions).sequence for _ in range(4)] == [1, 2, 3, 4]


def test_an_order_that_is_refused_raises(service):
    with pytest.raises(Refused, match="'x' is not held"):
        service.client.release("refusing", "x")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda c: c.observe("m", [1, 2], {"x": [1]}), "lengths differ"),
        (lambda c: c.observe("m", features={"x": [1]}), "need `y`, or `ids`"),
        (lambda c: c.propose("m", "x", [1, np.inf], ids=[1, 2]), "infinite"),
        (lambda c: c.propose("m", "x", [1, 2]), "`ids`"),
        (lambda c: c.propose("m", "x", expression="a +"), "expression"),
        (lambda c: c.propose_vector("m", "e", [1, 2], ids=[1, 2]), "a list for each row"),
        (lambda c: c.propose_vector("m", "e", [[1, 2]]), "`ids`"),
        (lambda c: c.propose_vector("m", "e", np.ones((1, 1001)), ids=[1]), "limit of 1,000"),
        (lambda c: c.propose_many("m", {"e": [[1, 2]], "e.1": [3]}, ids=[1]), "'e.1' repeats"),
        (lambda c: c.propose("", "x"), "model"),
        (lambda c: c.configure("m", windw=5), "did you mean 'window'"),
    ],
)
def test_bad_input_raises_before_anything_is_sent(own_service, call, cause):
    # The topics do not exist, so any send would raise something else.
    with pytest.raises(InputError, match=cause):
        call(own_service.client)


def test_a_send_that_kafka_refuses_raises(own_service):
    admin = KafkaAdminClient(bootstrap_servers=own_service.settings.brokers)
    small = {own_service.topics.observations: {"configs": {"max.message.bytes": "1000"}}}
    admin.create_topics(small, wait_for_metadata=True)
    admin.close()
    with pytest.raises(SendFailed, match="refused a message"):
        own_service.client.observe("m", np.arange(5000.0))
    own_service.client.observe("m", [1.0])
    assert len(own_service.read(own_service.topics.observations)) == 1


def test_a_missing_topic_and_a_missing_worker_are_named(own_service):
    with Client(settings=own_service.settings) as client:
        with pytest.raises(SendFailed, match="no topic"):
            client.observe("m", [1.0])
        own_service.create_topics()
        with pytest.raises(NoAnswer, match="whether a worker runs"):
            client.propose("m", "x", timeout=0.5)
