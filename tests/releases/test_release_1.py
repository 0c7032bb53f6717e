"""Release 1's own code beside today's, on real servers: make test-releases"""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import redis

from tests.compatibility import streams
from tests.service.harness import eventually
from tests.service.test_small_topics import small_service

A, B, ERROR = np.random.default_rng(0).normal(size=(3, 1_000))
Y, IDS = A + B + ERROR, list(range(1_000))

CLIENT = """
import json
import numpy as np
from stream_app import Client

a, b, error = np.random.default_rng(0).normal(size=(3, 1_000))
y, ids = a + b + error, list(range(1_000))
with Client() as client:
    client.configure("m", holdout=0.2, disclosure="full", interactions=True)
    client.observe("m", y, {"a": a, "noise": error[::-1]}, ids=ids)
    answers = [
        client.propose("m", "a"),
        client.propose("m", "b", b, ids=ids),
        client.propose("m", "noise", y, ids=ids),
        client.propose("m", "leak", y, ids=ids),
    ]
    client.evaluate("m")
print(json.dumps([[each.status, each.code] for each in answers]))
"""


def command(service, *arguments):
    line = [sys.executable, "-m", "stream_app", *map(str, arguments)]
    done = subprocess.run(
        line, env=os.environ | service.environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def stored_hashes(service):
    with redis.Redis.from_url(service.settings.redis_url) as server:
        keys = server.scan_iter(f"*{service.settings.topic_prefix}*}}:*", _type="hash")
        return {key: server.hgetall(key) for key in keys}


def stop(worker):
    worker.process.terminate()
    worker.process.wait(60)


@pytest.mark.parametrize("seed", [0, 100, 200, 300])
def test_algorithm_1_is_release_1_bit_for_bit(release_1, seed):
    theirs = release_1.run(streams.__file__, f"seed={seed}")
    assert json.dumps(streams.traces(seed, algorithm=1)) == theirs
    assert json.dumps(streams.traces(seed, algorithm=2)) != theirs


def test_its_client_and_commands_work_with_todays_worker(release_1, own_service):
    own_service.start_worker()
    assert json.loads(release_1.run("-c", CLIENT, environment=own_service.environment)) == [
        ["accepted", "significant"],
        ["accepted", "significant"],
        ["skipped", "name_in_use"],
        ["held", "suspected_leak"],
    ]
    status = ("-m", "stream_app", "status", "m", "--json")
    view = json.loads(release_1.run(*status, environment=own_service.environment))
    assert (view["accepted"], view["settings"]["algorithm"]) == (2, 2)


def test_an_upgrade_and_the_way_back(release_1, own_service, tmp_path):
    service, client = own_service, own_service.client

    def old_command(*arguments):
        return release_1.run("-m", "stream_app", *arguments, environment=service.environment)

    old = release_1.start_worker(service)
    client.observe("m", Y, {"a": A, "b": B}, ids=IDS)
    first = client.propose("m", "a")
    old_command("export", "m", tmp_path / "m.export")
    stop(old)

    new = service.start_worker()
    second = client.propose("m", "b")
    assert second.wealth == pytest.approx(first.wealth + 0.05)
    assert service.view("m")["settings"]["algorithm"] == 1
    assert client.configure("m", algorithm=2).wealth == second.wealth
    command(service, "import", tmp_path / "m.export", "--model", "copy")
    old_command("import", tmp_path / "m.export", "--model", "another")
    for model in ("copy", "another"):
        assert service.await_view(model, wealth=first.wealth)["settings"]["algorithm"] == 1
    command(service, "audit")
    stop(new)

    before = stored_hashes(service)
    back = release_1.start_worker(service, wait=False)
    eventually(lambda: "written by a newer release" in back.log_file.read_text())
    client.observe("m", Y[:10], {"a": A[:10], "b": B[:10]})
    journal = service.topics.journal
    eventually(lambda: any(each.value[0] == 1 for each in service.read(journal)[-20:]))
    assert not back.is_ready()
    stop(back)
    assert stored_hashes(service) == before != {}
    service.start_worker()
    service.await_view("m", state="running", rows=1_010, accepted=2)


def test_models_that_it_halted_during_a_rolling_upgrade_go_on(release_1, own_service):
    service, models = own_service, [f"m{number}" for number in range(12)]
    old = release_1.start_worker(service)
    for model in models:
        service.client.observe(model, Y, {"a": A})
        service.await_view(model, rows=1_000)
    service.start_worker()
    # Each worker journals some of these, and some for the other one's models.
    for partition in range(service.log.describe([topic := service.topics.observations])[topic][1]):
        rows = ({"model": model, "y": 1, "features": {"a": 1}} for model in models)
        service.send(topic, *rows, partition=partition)
    eventually(lambda: "written by a newer release" in old.log_file.read_text())
    stop(old)
    for model in models:
        service.await_view(model, state="running", rows=1_000 + partition + 1)
        assert service.client.propose(model, "a").status == "accepted"
    command(service, "audit")


def test_its_client_gets_every_answer_of_a_decision_in_parts(release_1, servers, tmp_path):
    program = """if True:
        from stream_app import Client
        names = [f"c{n}" for n in range(9000)]
        answers = Client().propose_many("m", None, names, wait_pending=False)
        print([each.name for each in answers] == names)
    """
    with small_service(servers, tmp_path) as service:
        service.start_worker()
        theirs = {k: v for k, v in service.environment.items() if "BROKERS" in k or "PREFIX" in k}
        assert release_1.run("-c", program, environment=theirs) == "True\n"
        assert service.events(service.topics.decisions)[0]["parts"] > 1
