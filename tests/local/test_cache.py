import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_app.local import LocalError, programs
from stream_app.local.cache import cached
from stream_app.local.kafka_jars import find_kafka_jars


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAM_APP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def put_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def put(name, script):
        program = tmp_path / name
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        return program

    return put


def test_an_interrupted_fetch_starts_afresh():
    def interrupted(entry):
        (entry / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("thing", "a thing", interrupted, print)
    entry = cached("thing", "a thing", lambda entry: (entry / "whole").touch(), print)
    assert [path.name for path in entry.glob("[!.]*")] == ["whole"]


def test_concurrent_callers_fetch_once():
    somebody_waits = threading.Event()
    fills = []

    def fill(entry):
        fills.append(entry)
        assert somebody_waits.wait(30)

    def progress(message):
        if message.startswith("Waiting"):
            somebody_waits.set()

    with ThreadPoolExecutor(2) as pool:
        entries = list(pool.map(lambda _: cached("thing", "a thing", fill, progress), range(2)))
    assert entries == fills * 2


def test_a_cache_that_cannot_be_made_names_the_setting(cache):
    cache.write_text("a file")
    with pytest.raises(LocalError, match="set STREAM_APP_CACHE_DIR"):
        cached("thing", "a thing", print, print)


@pytest.mark.parametrize(
    ("find", "name", "answer", "will_do"),
    [
        (programs.find_java, "java", 'openjdk version "17.0.15" 2025-04-15', True),
        (programs.find_java, "java", 'openjdk version "25" 2025-09-16', True),
        (programs.find_java, "java", 'java version "1.8.0_392"', False),
        (programs.find_java, "java", "Unable to locate a Java Runtime.", False),
        (programs.find_redis, "redis-server", "Redis server v=7.0.15 sha=00000000:0", True),
        (programs.find_redis, "redis-server", "Redis server v=6.0.16 sha=00000000:0", False),
    ],
)
def test_own_programs_are_used_if_new_enough(
    find, name, answer, will_do, put_on_path, cache, monkeypatch
):
    monkeypatch.setattr(programs, "cached", lambda name, *_: cache / name)
    own = put_on_path(name, f"echo '{answer}' >&2")
    found = find(print)
    assert found == own if will_do else found.is_relative_to(cache)


def test_a_failed_download_points_at_its_log_and_is_not_kept(put_on_path, cache):
    put_on_path("mvn", "echo no network; exit 1")
    for _ in range(2):
        with pytest.raises(LocalError, match="with Maven exited with status 1") as raised:
            find_kafka_jars(put_on_path("java", ""), print)
    (log,) = cache.glob("*.log")
    assert str(raised.value).endswith(f"see {log}")
    assert log.read_text() == "no network\n" * 2
