"""The client across threads, against its time limits, and with Kafka away."""

import os
import pickle
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from kafka.errors import KafkaTimeoutError

from stream_app import Client
from stream_app.adapters import kafka_log
from stream_app.adapters.kafka_log import KafkaLog
from stream_app.client import ClientError, NoAnswer, Refused, SendFailed
from stream_app.local import LocalStack
from stream_app.settings import Settings
from tests.service.harness import Service

# The shortest wait of Kafka's library. A call that ends sooner was ended by its own timeout.
LIBRARY_SECONDS = 5


@contextmanager
def failing(kind):
    start = time.monotonic()
    with pytest.raises(kind) as raised:
        yield raised
    assert time.monotonic() - start < LIBRARY_SECONDS - 0.5


def test_threads_that_share_a_client_get_their_own_answers(service):
    def work(number):
        model, ids = f"threads-{number % 3}", [f"{number}/{row}" for row in range(300)]
        x, noise = np.random.default_rng(number).normal(size=(2, 300))
        for turn in range(3):
            name = f"x{number}_{turn}"
            client.observe(model, x + noise, ids=ids)
            assert client.propose(model, name, x, ids=ids, wait_pending=False).name == name
            decision = client.configure(model, id=name, retrain_seconds=turn)
            assert (decision.model, decision.candidate_id) == (model, name)

    with Client(settings=service.settings) as client, ThreadPoolExecutor(9) as threads:
        list(threads.map(work, range(9)))
    assert [service.view(f"threads-{n}")["counts"]["observations"] for n in range(3)] == [2700] * 3


def test_closing_a_client_ends_an_iteration_in_another_thread(service):
    with ThreadPoolExecutor(1) as thread:
        with Client(settings=service.settings) as client:
            decisions, first = client.decisions("closing"), threading.Event()
            heard = thread.submit(lambda: [first.set() or each.sequence for each in decisions])
            client.configure("closing", timeout=None)
            assert first.wait(60)
        assert heard.result(60) == [1]


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda client: client.observe("m", [1.0], timeout=0.2), SendFailed),
        (lambda client: client.propose("m", "x", timeout=0.2), SendFailed),
        (lambda client: client.configure("m", timeout=0.2), SendFailed),
        (lambda client: client.decisions(timeout=0.2), ClientError),
    ],
    ids=["observe", "propose", "configure", "decisions"],
)
def test_a_timeout_covers_connecting(call, kind, monkeypatch):
    monkeypatch.setattr("stream_app.client.connection._LEAST_CONNECT_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = Settings(brokers=f"127.0.0.1:{silent.getsockname()[1]}")
        with failing(kind) as raised, Client(settings=settings) as client:
            call(client)
    assert (raised.value.may_be_applied, raised.value.safe_to_retry) == (False, True)
    assert "Nothing was sent" in str(raised.value)


def test_an_event_that_is_reported_as_unsent_is_never_sent(own_service, monkeypatch):
    own_service.create_topics()
    connect, gave_up = KafkaLog._connect, threading.Event()
    monkeypatch.setattr(KafkaLog, "_connect", lambda *given: gave_up.wait() and connect(*given))
    before = set(threading.enumerate())
    with pytest.raises(SendFailed) as raised:
        own_service.client.observe("m", [1.0], timeout=0.1)
    assert not raised.value.may_be_applied
    (straggler,) = set(threading.enumerate()) - before
    gave_up.set()
    straggler.join()
    assert own_service.read(own_service.topics.observations) == []


def test_a_call_with_no_answer_is_retried_under_its_id_and_counts_once(service, monkeypatch):
    monkeypatch.setattr("stream_app.client.messages._MESSAGE_CELLS", 1000)
    client, ids = service.client, range(500)
    X = np.random.default_rng(0).normal(size=(500, 5))
    for _ in range(2):
        client.observe("retried", X[:, 0] + X[:, 4], ids=ids)
    service.await_view("retried", observations=1000, rows=500)
    with pytest.raises(NoAnswer) as raised:
        client.propose_many("retried", X[:, :4], ids=ids, timeout=0)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.may_be_applied, error.safe_to_retry) == (True, True)
    assert f"id={error.event_id!r}" in str(error)
    answers = client.propose_many("retried", X[:, :4], ids=ids, id=error.event_id, timeout=None)
    assert [answer.status for answer in answers] == ["accepted", *["rejected"] * 3]
    service.await_view("retried", tested=4, repeats=2)


def test_a_refused_order_says_that_it_was_not_applied(service):
    with pytest.raises(Refused, match="It was not applied") as raised:
        service.client.release("refused", "x", id="once")
    assert not raised.value.may_be_applied


@pytest.mark.long
def test_calls_while_kafka_is_frozen(tmp_path):
    with (
        LocalStack(progress=None) as stack,
        Service(stack, tmp_path) as service,
    ):
        service.create_topics()
        client, errors = service.client, {}
        for ids in (None, ["a"]):
            with pytest.raises(NoAnswer):
                client.propose("m", "x", timeout=0)
            client.observe("m", [1.0])
            os.kill(stack.kafka.pid, signal.SIGSTOP)
            try:
                with failing(SendFailed) as raised:
                    client.observe("m", [2.0], ids=ids, timeout=0.3)
                errors[bool(ids)] = raised.value
                with failing(SendFailed) as raised:
                    client.propose("m", "x", timeout=0.3)
                assert not raised.value.may_be_applied
            finally:
                os.kill(stack.kafka.pid, signal.SIGCONT)
        assert [(e.may_be_applied, e.safe_to_retry) for e in errors.values()] == [
            (True, False),
            (True, True),
        ]
        assert "count twice" in str(errors[False])
        assert "safe to send them again" in str(errors[True])


def test_only_a_call_with_no_limit_waits_for_kafka_to_come_back(own_service, monkeypatch):
    own_service.create_topics()
    connect, refusals = kafka_log.connect, iter(range(3))

    def away_at_first(*given):
        if next(refusals, None) is not None:
            raise KafkaTimeoutError("Unable to bootstrap")
        return connect(*given)

    monkeypatch.setattr(kafka_log, "connect", away_at_first)
    with pytest.raises(SendFailed, match=r"no broker answers.*Nothing was sent"):
        own_service.client.observe("m", [1.0])
    own_service.client.observe("m", [1.0], timeout=None)
    assert len(own_service.read(own_service.topics.observations)) == 1


def test_a_call_with_no_limit_still_raises_for_a_missing_topic(own_service):
    with pytest.raises(SendFailed, match="no topic"):
        own_service.client.propose("m", "x", timeout=None)
