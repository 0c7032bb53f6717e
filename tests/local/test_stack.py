import json
import socket
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest
import redis
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from stream_app.local import LocalError, LocalStack
from stream_app.local.ports import HOST, free_ports

LOCAL = [sys.executable, "-m", "stream_app", "local"]
TOPIC = "stream-app.observations"


def listening(address):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, urlsplit(address).port)) == 0


@pytest.mark.long
def test_data_survives_a_stop_and_a_kill_on_the_same_ports(tmp_path):
    directory = tmp_path / "données à garder"
    with subprocess.Popen([*LOCAL, "--json", "--dir", directory], stdout=subprocess.PIPE) as local:
        try:
            environment = json.loads(local.stdout.readline())
            brokers, redis_url = (
                environment["STREAM_APP_BROKERS"],
                environment["STREAM_APP_REDIS_URL"],
            )
            with closing(KafkaProducer(bootstrap_servers=brokers)) as producer:
                producer.send(TOPIC, b"kept", partition=0).get(30)
            redis.from_url(redis_url).set("key", "kept")
            with (
                pytest.raises(LocalError, match="in use by another local stack"),
                LocalStack(directory),
            ):
                pass
        finally:
            local.terminate()
    assert local.returncode == 0
    assert not listening(f"//{brokers}")
    assert not listening(redis_url)

    with LocalStack(directory) as stack:
        assert stack.environment == environment
        for server in (stack.kafka, stack.redis):
            server.kill()
            with pytest.raises(LocalError, match="killed by signal 9"):
                stack.check()
            server.start()
        assert redis.from_url(redis_url).get("key") == b"kept"
        with closing(
            KafkaConsumer(bootstrap_servers=brokers, consumer_timeout_ms=30_000)
        ) as reader:
            reader.assign([TopicPartition(TOPIC, 0)])
            reader.seek_to_beginning()
            assert next(reader).value == b"kept"


def test_the_test_servers_lose_nothing_and_create_no_topics(servers):
    settings = redis.from_url(servers.redis_url, decode_responses=True).config_get()
    assert (settings["appendonly"], settings["maxmemory-policy"]) == ("yes", "noeviction")
    with closing(KafkaConsumer(bootstrap_servers=servers.brokers)) as consumer:
        assert not consumer.partitions_for_topic("misspelt")
    with closing(KafkaAdminClient(bootstrap_servers=servers.brokers)) as admin:
        assert "misspelt" not in admin.list_topics()


def test_a_taken_port_is_replaced():
    ports = free_ports(2)
    with socket.create_server((HOST, ports[0])):
        assert ports[0] not in free_ports(2, preferred=ports)


def test_a_file_for_a_folder_is_one_line_and_a_failure(tmp_path):
    file = tmp_path / "file"
    file.touch()
    result = subprocess.run([*LOCAL, "--dir", file], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == f"stream-app: cannot keep data in {file}: File exists\n"
