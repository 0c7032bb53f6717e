"""Fetching and renewing tokens. tests/hosted/test_oauth.py signs in to a broker with them."""

import logging
import threading
import time
from base64 import urlsafe_b64decode
from concurrent.futures import ThreadPoolExecutor

import pytest
from kafka.errors import KafkaConnectionError

from stream_app.adapters.denied import Denied
from stream_app.adapters.kafka_connection import client_options, is_away
from stream_app.adapters.token_issuers import THREAD_NAME
from stream_app.adapters.tokens import token_keeper
from stream_app.runtime.ports import Outage
from stream_app.settings import load_settings
from tests.service.harness import eventually
from tests.service.token_server import MADE_UP_AWS, TokenServer


@pytest.fixture
def issuer(tmp_path):
    with TokenServer(tmp_path) as server:
        yield server


def settings_for(issuer, **changes):
    changed = {f"STREAM_APP_OAUTH_{name}": value for name, value in changes.items()}
    return load_settings(environ=issuer.variables | changed)


def test_clients_share_one_token(issuer):
    def sign_in(_):
        return token_keeper(settings_for(issuer, SCOPE="a b")).get()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(sign_in, range(8))) == set(issuer.issued)
    assert issuer.forms == [
        {"grant_type": "client_credentials", "scope": "a b", "audience": "kafka"}
    ]
    options = client_options(settings_for(issuer, EXTENSIONS="logicalCluster=l-1, pool=p=2"))
    assert options["sasl_oauth_token_provider"].extensions() == {
        "logicalCluster": "l-1",
        "pool": "p=2",
    }


@pytest.mark.parametrize("says_lifetime", [True, False])
def test_a_token_in_use_is_renewed_unasked_and_an_idle_one_is_not(issuer, says_lifetime):
    issuer.seconds, issuer.says_lifetime = 2, says_lifetime
    keeper, others = token_keeper(settings_for(issuer)), set(threading.enumerate())
    keeper.get()
    (thread,) = [t for t in set(threading.enumerate()) - others if t.name == THREAD_NAME]
    thread.join(20)
    assert (thread.is_alive(), len(issuer.issued)) == (False, 2)


def test_an_outage_matters_only_once_the_token_has_expired(issuer):
    issuer.seconds = 4
    keeper = token_keeper(settings_for(issuer))
    first = keeper.get()
    issuer.down = True
    eventually(lambda: len(issuer.forms) > 1)
    assert keeper.get() == first
    eventually(keeper.trouble)
    with pytest.raises(Outage, match="answers HTTP 503") as raised:
        keeper.get()
    assert is_away(raised.value)
    issuer.down = False
    time.sleep(1.1)
    assert keeper.get() == issuer.issued[1]


def test_a_slow_token_server_does_not_hold_up_a_clients_event_loop(issuer):
    issuer.delay, settings = 1.5, settings_for(issuer)
    with pytest.raises(KafkaConnectionError, match="no token came"):
        client_options(settings)["sasl_oauth_token_provider"].token()
    assert [token_keeper(settings).get()] == issuer.issued


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"CLIENT_SECRET": "wrong-hush"}, "invalid_client.*`oauth_client_secret`"),
        ({"CA_FILE": ""}, "certificate that is not trusted.*`oauth_ca_file`"),
    ],
)
def test_a_refusal_says_what_to_change_and_repeats_no_secret(issuer, changes, cause):
    with pytest.raises(Denied, match=cause) as raised:
        token_keeper(settings_for(issuer, **changes)).get()
    assert "hush" not in str(raised.value)


def test_aws_signs_a_token_and_logs_none_of_it(monkeypatch, caplog):
    for name, value in MADE_UP_AWS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    caplog.set_level(logging.DEBUG)
    settings = load_settings()
    signed = urlsafe_b64decode(token_keeper(settings).get() + "==").decode()
    assert "MADEUPKEY" in signed
    assert "%2Feu-west-1%2Fkafka-cluster%2F" in signed
    assert client_options(settings)["sasl_mechanism"] == "OAUTHBEARER"
    assert "made-up" not in caplog.text
