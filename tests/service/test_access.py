"""The worker and the client against a real broker with SASL over TLS and a real Redis with TLS."""

import os
import subprocess
import sys
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest
import trustme
from cryptography.hazmat.primitives import serialization as forms
from kafka import KafkaAdminClient
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from stream_app.adapters.kafka_connection import client_options
from stream_app.adapters.redis_store import RedisStore
from stream_app.local.kafka_jars import find_kafka_jars
from stream_app.local.ports import HOST, free_ports
from stream_app.local.programs import find_java, find_redis
from stream_app.local.servers import Server, kafka_server
from stream_app.runtime.ports import TableWrite
from stream_app.runtime.storage.tables import CONTENT_TABLES, model_table
from stream_app.settings import load_settings
from tests.service.harness import Service

PASSWORD, WRONG, TOKEN = "right-secret", "wrong-secret", "token-secret"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
LOGIN = "org.apache.kafka.common.security.{} required {};"


def secure_kafka(folder, port, controller):
    java = find_java(print)
    kafka = kafka_server(java, find_kafka_jars(java, print), folder, port, controller)
    users = f'username="app" password="{PASSWORD}" user_app="{PASSWORD}"'
    jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config"
    overrides = {
        "listeners": f"SASL_SSL://{HOST}:{port},CONTROLLER://{HOST}:{controller}",
        "advertised.listeners": f"SASL_SSL://{HOST}:{port}",
        "listener.security.protocol.map": "SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "SASL_SSL",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        jaas.format("plain"): LOGIN.format("plain.PlainLoginModule", users),
        jaas.format("scram-sha-512"): LOGIN.format("scram.ScramLoginModule", ""),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
    }
    with (folder / "kafka.properties").open("a") as properties:
        properties.writelines(f"{name}={value}\n" for name, value in overrides.items())
    return kafka


def secure_redis(folder, port):
    options = {
        "bind": HOST,
        "port": 0,
        "tls-port": port,
        "tls-cert-file": folder / "server.pem",
        "tls-key-file": folder / "server.pem",
        "tls-auth-clients": "no",
        "requirepass": PASSWORD,
        "dir": folder,
    }
    words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    return Server("Redis", [find_redis(print), *words], folder / "redis.log", "Ready to accept")


def write_certificates(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other.pem")
    server = authority.issue_cert(HOST)
    # Kafka reads keys only as PKCS #8.
    key = forms.load_pem_private_key(server.private_key_pem.bytes(), None).private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
    )
    (folder / "server.pem").write_bytes(key + server.cert_chain_pems[0].bytes())


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """The variables that reach the two servers."""
    folder = tmp_path_factory.mktemp("secured")
    write_certificates(folder)
    kafka_port, controller_port, redis_port = free_ports(3)
    variables = {
        "BROKERS": f"{HOST}:{kafka_port}",
        "REDIS_URL": f"rediss://:{PASSWORD}@{HOST}:{redis_port}/0?ssl_ca_certs={folder}/ca.pem",
        "SECURITY_PROTOCOL": "SASL_SSL",
        "SASL_USERNAME": "app",
        "SASL_PASSWORD": PASSWORD,
        "SSL_CA_FILE": f"{folder}/ca.pem",
        "HTTP_TOKEN": TOKEN,
    }
    environment = {f"STREAM_APP_{name}": value for name, value in variables.items()}
    with ExitStack() as stack:
        for server in (
            secure_redis(folder, redis_port),
            secure_kafka(folder, kafka_port, controller_port),
        ):
            stack.callback(server.kill)
            server.start()
        options = client_options(load_settings(environ=environment))
        with closing(KafkaAdminClient(**options)) as admin:
            user = UserScramCredentialUpsertion(
                "app", ScramMechanism.SCRAM_SHA_512, PASSWORD.encode()
            )
            admin.alter_user_scram_credentials([user])
        yield environment


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_the_worker_and_the_client_run_and_show_no_secret(secured, mechanism, tmp_path):
    servers = SimpleNamespace(brokers=secured["STREAM_APP_BROKERS"], redis_url="")
    more = secured | {"STREAM_APP_SASL_MECHANISM": mechanism, "STREAM_APP_LOG_LEVEL": "DEBUG"}
    with Service(servers, tmp_path, more) as service:
        worker = service.start_worker()
        x, error = np.random.default_rng(0).normal(size=(2, 500))
        service.client.observe("m", x + error, {"x": x})
        assert service.client.propose("m", "x").status == "accepted"

        shown = []
        for path in ("/metrics", "/api/models", "/api/models/m"):
            assert worker.get(path)[0] == 401
            assert worker.get(path, {"Authorization": f"Bearer {WRONG}"})[0] == 401
            status, body = worker.get(path, BEARER)
            assert status == 200
            shown.append(body)
        assert "secret" not in "".join([*shown, worker.log_file.read_text()])


def run(environment, *arguments):
    (port,) = free_ports(1)
    return subprocess.run(
        [sys.executable, "-m", "stream_app", *arguments],
        env=os.environ | environment | {"STREAM_APP_HTTP_PORT": str(port)},
        capture_output=True,
        text=True,
        timeout=60,
    )


@pytest.mark.parametrize(
    ("command", "variable", "change", "cause"),
    [
        ("worker", "SASL_PASSWORD", (PASSWORD, WRONG), "Kafka refused the user name or password"),
        ("watch", "SASL_PASSWORD", (PASSWORD, WRONG), "Kafka refused the user name or password"),
        ("worker", "SSL_CA_FILE", ("ca.pem", "other.pem"), "Kafka's certificate is not trusted"),
        ("worker", "REDIS_URL", (PASSWORD, WRONG), "Redis refused the user name or password"),
        ("worker", "REDIS_URL", ("ca.pem", "other.pem"), "Redis's certificate is not trusted"),
    ],
)
@pytest.mark.long
def test_wrong_credentials_give_one_clear_error(secured, command, variable, change, cause):
    name = f"STREAM_APP_{variable}"
    result = run(secured | {name: secured[name].replace(*change)}, command)
    (line,) = [line for line in result.stderr.splitlines() if "INFO" not in line]
    assert (result.returncode, cause in line, "secret" in result.stderr) == (1, True, False)


def test_no_models_name_reaches_anothers_keys(own_service):
    names = ["m", "m#ranks", "m%23ranks", "m:", ":m", "rows:m", "m}", "{m", "m*", "m\0", "M", "m "]
    tables = [model_table(kind, name) for name in names for kind in CONTENT_TABLES]
    with closing(RedisStore(own_service.settings)) as store:
        writes = [TableWrite(table, puts={table: b"1"}, ranks={table: 1}) for table in tables]
        store.commit(store.claim(0, "token"), writes)
        assert store.read(0, tables) == [{table: b"1"} for table in tables]
        assert [store.ranked(0, table, 0, 9) for table in tables] == [[(t, 1)] for t in tables]
