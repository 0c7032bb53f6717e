"""Signing in by token, on a broker that checks each JWT's signature, audience and expiry."""

import logging
import time
from collections import Counter

import numpy as np
import pytest

from stream_app.client import SendFailed
from tests.cli.harness import run
from tests.hosted.guarded import SECURITY, guarded_servers
from tests.service.harness import Service, eventually
from tests.service.token_server import MADE_UP_AWS, SECRET, TokenServer

LIFE_SECONDS = 6


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oauth")
    listener = "listener.name.sasl_plaintext.oauthbearer"
    with TokenServer(folder) as issuer, pytest.MonkeyPatch.context() as patch:
        keys = issuer.keys_file.as_uri()
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}"
        patch.setenv("JDK_JAVA_OPTIONS", allowed)
        overrides = {
            "super.users": "User:ANONYMOUS;User:app",
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            f"{listener}.sasl.jaas.config": (
                f"{SECURITY}.oauthbearer.OAuthBearerLoginModule required;"
            ),
            f"{listener}.sasl.server.callback.handler.class": (
                f"{SECURITY}.oauthbearer.OAuthBearerValidatorCallbackHandler"
            ),
            "sasl.oauthbearer.jwks.endpoint.url": keys,
            "sasl.oauthbearer.expected.audience": "kafka",
            "sasl.oauthbearer.expected.issuer": "tests",
            "sasl.oauthbearer.clock.skew.seconds": 0,
            # With this, a session ends when its token does.
            "connections.max.reauth.ms": 3_600_000,
        }
        with guarded_servers(folder, overrides) as servers:
            servers.issuer = issuer
            yield servers


@pytest.fixture
def service(signed, tmp_path):
    signed.issuer.seconds, signed.issuer.down = LIFE_SECONDS, False
    more = {
        "STREAM_APP_LOG_LEVEL": "DEBUG",
        "STREAM_APP_OAUTH_EXTENSIONS": "logicalCluster=lkc-1,identityPoolId=pool-1",
        # Other credentials, so that no test finds the token of the one before.
        "STREAM_APP_OAUTH_SCOPE": tmp_path.name,
    }
    with Service(signed, tmp_path, signed.issuer.variables | more) as made:
        yield made


def send_rows(client, seed):
    x, error = np.random.default_rng(seed).normal(size=(2, 100))
    client.observe("m", x + error, {"x": x})


def member_ids(signed, service):
    group = service.settings.topic_prefix
    return [each["member_id"] for each in signed.admin.describe_groups([group])[group]["members"]]


def test_a_worker_and_a_client_outlive_several_tokens(signed, service, caplog):
    caplog.set_level(logging.DEBUG)
    worker, client, issuer = service.start_worker(), service.client, signed.issuer
    client.configure("m", window=1_000_000)
    follower, members = client.decisions("m", timeout=30), member_ids(signed, service)
    before, start, rounds = len(issuer.issued), time.monotonic(), 0
    while (elapsed := time.monotonic() - start) < 4 * LIFE_SECONDS:
        rounds += 1
        send_rows(client, rounds)
        client.configure("m", id=f"round-{rounds}", max_levels=100 + rounds)
        time.sleep(0.1)
    # Two processes, each with one token for all its clients, renewed at half its life.
    assert 2 * 4 <= len(issuer.issued) - before <= 2 * (2 * elapsed / LIFE_SECONDS + 2)

    time.sleep(LIFE_SECONDS + 2)  # Idle connections expire too.
    assert client.propose("m", "x").status == "accepted"
    service.await_view("m", rows=100 * rounds)
    heard = Counter(next(follower).cause for _ in range(rounds + 1))
    assert heard == {"control": rounds, "candidate": 1}
    assert member_ids(signed, service) == members

    logs = worker.log_file.read_text() + caplog.text
    assert "Scheduling SASL re-authentication" in logs
    assert [secret for secret in (SECRET, *issuer.issued) if secret[-40:] in logs] == []


def test_work_pauses_while_the_token_server_is_away_and_then_goes_on(signed, service):
    issuer = signed.issuer
    issuer.down = True
    worker = service.start_worker(wait=False)
    eventually(lambda: "answers HTTP 503" in worker.get("/readyz")[1])
    assert "Waiting for Kafka: the token server" in worker.log_file.read_text()
    issuer.down = False
    eventually(worker.is_ready)
    send_rows(service.client, 0)

    issuer.down = True
    time.sleep(LIFE_SECONDS + 2)
    with pytest.raises(SendFailed, match=r"the token server \S+ answers HTTP 503"):
        send_rows(service.client, 1)
    eventually(lambda: "answers HTTP 503" in worker.get("/readyz")[1])
    assert worker.get("/healthz")[0] == 200

    issuer.down = False
    assert service.client.configure("m", window=600, timeout=None).model == "m"
    send_rows(service.client, 2)
    service.await_view("m", rows=200)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        (
            "OAUTH_CLIENT_SECRET",
            "wrong-hush",
            "(HTTP 401, invalid_client); check `oauth_client_id`",
        ),
        ("OAUTH_AUDIENCE", "another", "Kafka refused the token"),
        ("OAUTH_CLIENT_ID", "stranger", "grant this user Read on the topic"),
    ],
)
def test_a_refusal_stops_a_starting_worker_with_its_cause(signed, service, name, value, cause):
    service.environment[f"STREAM_APP_{name}"] = value
    worker = service.start_worker(wait=False)
    assert worker.process.wait(60) == 1
    log = worker.log_file.read_text()
    assert cause in log.splitlines()[-1]
    assert [secret for secret in ("hush", *signed.issuer.issued) if secret[-40:] in log] == []


def test_an_aws_token_reaches_the_broker(signed, monkeypatch):
    """This broker is not MSK, so this shows only the mechanism and the refusal's words."""
    for name, value in (MADE_UP_AWS | {"STREAM_APP_BROKERS": signed.brokers}).items():
        monkeypatch.setenv(name, value)
    outcome = run("doctor", "--role", "producer")
    assert (outcome.code, "Kafka refused the AWS credentials" in outcome.out) == (1, True)
