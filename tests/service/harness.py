"""Real worker processes on real servers, under a topic prefix of their own."""

import json
import os
import subprocess
import sys
import time
import uuid
from urllib.error import HTTPError, URLError
from urllib.parse import quote
from urllib.request import Request, urlopen

from prometheus_client.parser import text_string_to_metric_families

from stream_app import Client
from stream_app.adapters.kafka_admin import create_topics
from stream_app.adapters.kafka_log import KafkaLog
from stream_app.local.ports import free_ports
from stream_app.runtime.ports import Outgoing, Place
from stream_app.settings import load_settings


def eventually(look, seconds=60):
    """Poll until `look` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (seen := look()):
        assert time.monotonic() < deadline, f"still {seen!r} after {seconds} s"
        time.sleep(0.05)
    return seen


class Worker:
    def __init__(self, environment, folder, command=("-m", "stream_app", "worker")):
        (self.port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}"
        self.log_file = folder / f"worker-{self.port}.log"
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, *command],
                env=os.environ | environment | {"STREAM_APP_HTTP_PORT": str(self.port)},
                stdout=log,
                stderr=log,
            )

    def get(self, path, headers=None):
        """Give the status and the body, or (None, "") if nothing answers."""
        try:
            with urlopen(Request(self.url + path, headers=headers or {}), timeout=10) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()
        except (URLError, OSError):
            return None, ""

    def metric(self, name, **labels):
        """Give one sample's value, or None."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return next((s.value for s in samples if (s.name, s.labels) == (name, labels)), None)

    def is_ready(self):
        assert self.process.poll() is None, self.log_file.read_text()
        return self.get("/readyz")[0] == 200

    def kill(self):
        self.process.kill()
        self.process.wait()


class Service:
    def __init__(self, servers, folder, variables=None):
        self.folder = folder
        self.environment = {
            "STREAM_APP_BROKERS": servers.brokers,
            "STREAM_APP_REDIS_URL": servers.redis_url,
            "STREAM_APP_TOPIC_PREFIX": f"test-{uuid.uuid4().hex[:8]}",
            **(variables or {}),
        }
        self.workers = []
        self.topics = self.settings.own_topics
        self.log = KafkaLog(self.settings)
        self.client = Client(settings=self.settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
            print(worker.log_file.read_text(), file=sys.stderr)
        self.client.close()
        self.log.close()

    @property
    def settings(self):
        return load_settings(environ=self.environment)

    @property
    def worker(self):
        """The newest worker."""
        return self.workers[-1]

    def configure(self, toml):
        (self.folder / "stream-app.toml").write_text(toml)
        self.environment["STREAM_APP_CONFIG"] = str(self.folder / "stream-app.toml")

    def create_topics(self):
        create_topics(self.settings)

    def start_worker(self, *, wait=True, **options):
        worker = Worker(self.environment, self.folder, **options)
        self.workers.append(worker)
        # Commands that are run with this environment find the newest worker.
        self.environment["STREAM_APP_HTTP_PORT"] = str(worker.port)
        if wait:
            eventually(worker.is_ready)
        return worker

    def reader(self):
        """Give a client that knows the newest worker's port, which `client` does not."""
        return Client(settings=self.settings)

    def view(self, model):
        """Give what the API says of a model, or {} if it knows none."""
        status, body = self.worker.get(f"/api/models/{quote(model, safe='')}")
        return json.loads(body) if status == 200 else {}

    def await_view(self, model, **expected):
        def matching():
            view = self.view(model)
            fields = view | view.get("counts", {})
            return all(fields.get(key) == value for key, value in expected.items()) and view

        try:
            return eventually(matching)
        except AssertionError:
            raise AssertionError(f"{self.view(model)} never had {expected}") from None

    def send(self, topic, *events, partition=0):
        """Write events, or raw bytes, with no key. Give their offsets."""
        values = [e if isinstance(e, bytes) else json.dumps(e).encode() for e in events]
        return self.log.append([Outgoing(Place(topic, partition), None, v) for v in values])

    def read(self, topic):
        """Give all of a topic's messages so far, one partition after another."""
        places = [Place(topic, n) for n in range(self.log.describe([topic])[topic].partitions)]
        return [m for place in places for m in self.log.read(place, *self.log.bounds(place))]

    def events(self, topic):
        return [json.loads(message.value) for message in self.read(topic)]
