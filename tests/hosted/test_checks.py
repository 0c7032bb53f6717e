"""The checks on clusters that are whole, lame, misaddressed, or want a client certificate."""

import json
from contextlib import ExitStack

from stream_app.adapters.kafka_admin import create_topics
from stream_app.local.kafka_jars import find_kafka_jars
from stream_app.local.ports import HOST, free_ports
from stream_app.local.programs import find_java
from stream_app.local.servers import kafka_server
from stream_app.settings import Settings
from tests.cli.harness import run
from tests.service.harness import Service, eventually
from tests.service.test_access import write_certificates


def doctor(monkeypatch, **variables):
    """Give a producer's exit code, and the results by their subjects."""
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(f"STREAM_APP_{name}", str(value))
        outcome = run("doctor", "--role", "producer", "--json")
    found = json.loads(outcome.out)
    return outcome.code, {each["subject"]: f"{each['level']}: {each['message']}" for each in found}


def test_a_lost_broker_stops_work_only_while_it_leads(brokers, monkeypatch):
    create_topics(settings := Settings(brokers=brokers.brokers, topic_prefix="checked"))
    first = brokers.brokers.split(",")[0]
    where = {"BROKERS": first, "TOPIC_PREFIX": settings.topic_prefix}
    code, results = doctor(monkeypatch, **where)
    assert (code, [each for each in results.values() if not each.startswith("ok")]) == (0, [])
    assert results["Kafka's brokers"] == "ok: 3 of 3 answer"

    brokers.nodes[3].kill()
    code, results = doctor(monkeypatch, **where)
    assert (code, results["Kafka's broker 3"].split(":")[0]) == (1, "unreachable")
    eventually(lambda: doctor(monkeypatch, **where)[0] == 0)


def test_a_wrong_advertised_address_and_a_missing_certificate_are_named(tmp_path, monkeypatch):
    write_certificates(tmp_path)
    inner, misaddressed, nowhere, mutual, controller = free_ports(5)

    def listeners(outer):
        return f"PLAINTEXT://{HOST}:{inner},OUTER://{HOST}:{outer},SSL://{HOST}:{mutual}"

    overrides = {
        "listeners": f"{listeners(misaddressed)},CONTROLLER://{HOST}:{controller}",
        "advertised.listeners": listeners(nowhere),
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,OUTER:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT"
        ),
        "ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tmp_path / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": tmp_path / "ca.pem",
    }
    java = find_java(print)
    kafka = kafka_server(java, find_kafka_jars(java, print), tmp_path, inner, controller, overrides)
    with ExitStack() as stack:
        stack.callback(kafka.kill)
        kafka.start()
        create_topics(Settings(brokers=f"{HOST}:{inner}"))

        code, results = doctor(monkeypatch, BROKERS=f"{HOST}:{misaddressed}")
        assert code == 1
        assert f"advertised as {HOST}:{nowhere}" in results["Kafka's broker 1"]

        assert "`security_protocol`" in doctor(monkeypatch, BROKERS=f"{HOST}:{mutual}")[1]["Kafka"]
        tls = {"BROKERS": f"{HOST}:{mutual}", "SECURITY_PROTOCOL": "SSL"}
        tls["SSL_CA_FILE"] = tmp_path / "ca.pem"
        assert "`ssl_cert_file`" in doctor(monkeypatch, **tls)[1]["Kafka"]
        assert doctor(monkeypatch, **tls, SSL_CERT_FILE=tmp_path / "server.pem")[0] == 0


def test_a_group_that_refuses_the_worker_after_its_checks_does_not_hang_it(servers, tmp_path):
    unchecked = (
        "import asyncio, sys; from stream_app.cli.main import main;"
        "from stream_app.worker import startup; startup._JOIN_SECONDS = 1;"
        "startup.Startup.prepare = lambda _: asyncio.sleep(0); sys.exit(main(['worker']))"
    )
    with Service(servers, tmp_path, {"STREAM_APP_SESSION_SECONDS": "1"}) as service:
        service.create_topics()
        worker = service.start_worker(wait=False, command=("-c", unchecked))
        assert worker.process.wait(60) == 1
        assert "refuse a `session_seconds` of 1" in worker.log_file.read_text()
