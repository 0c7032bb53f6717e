"""One worker on the fakes: a topic's trouble stays its own, and the probes tell of stuck work."""

import json
import logging
from itertools import count
from random import Random
from types import SimpleNamespace

import pytest
from msgspec.structs import astuple

from stream_app.adapters.denied import Denied
from stream_app.adapters.metrics import Metrics
from stream_app.runtime.directory import Directory
from stream_app.runtime.node import Node
from stream_app.runtime.ports import Obstacle, Outage, Outgoing, Place
from stream_app.runtime.pump import Pump
from stream_app.settings import Settings
from stream_app.wire.formats import Decoded
from stream_app.wire.sources import TopicMapping
from stream_app.worker.health import ailments
from tests.faults.fakes import FakeGroup, FakeJobs, FakeLog, FakeStore

THEIRS, OURS = Place("theirs", 0), Place("ours", 0)


class Bench:
    """The topic `theirs`, in Avro, feeds the model of that name, and so does `ours`, in JSON."""

    def __init__(self):
        topics = [
            TopicMapping(topic="theirs", model="theirs", target="y", format="avro"),
            TopicMapping(topic="ours", model="ours", target="y"),
        ]
        self.settings = Settings(partitions=1, topics=topics, schema_registry_url="http://unused")
        self.own, self.now, self.decoded = self.settings.own_topics, 1_700_000_000.0, 0
        self.journal, self.registry_down = Place(self.own.journal, 0), False
        self.log, self.store = FakeLog(self.clock), FakeStore()
        for topic in (*astuple(self.own), "theirs", "ours"):
            self.log.create(topic, 1)
        self.jobs = FakeJobs(Random(0), self.clock, 0)
        self.tokens = count()
        self.start()

    def start(self):
        self.metrics = Metrics(lambda: self.pump.status)
        servers = self.log, self.store, self.metrics
        node = Node(self.settings, *servers, lambda: str(next(self.tokens)), self.avro, self.jobs)
        self.group = FakeGroup(self.log, node.topics, Random(0))
        self.feed = self.group.join()
        self.pump = Pump(node, self.feed, self.metrics, self.clock)
        self.run(5)

    def clock(self):
        return self.now

    def avro(self, value, format):
        self.decoded += 1
        if self.registry_down and b"new" in value:
            raise Outage("registry", "HTTP 503")
        return Decoded(json.loads(value))

    def run(self, seconds, step=0.25):
        for _ in range(int(seconds / step)):
            self.now += step
            self.pump.step()

    def send(self, place, rows=1, **fields):
        self.log.append([Outgoing(place, None, json.dumps({"y": 1, **fields}).encode())] * rows)

    def propose(self):
        event = json.dumps({"model": "ours", "name": "x"}).encode()
        self.log.append([Outgoing(Place(self.own.candidates, 0), None, event)])

    def rows(self, model):
        view = Directory(self.store, 1).model(model)
        return view.counts.observations if view else 0

    def metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"stream_app_{name}", labels)

    def stuck(self, place):
        return self.metric("commit_stuck_seconds", topic=place.topic, partition="0")

    @property
    def problems(self):
        return "; ".join(self.pump.status.problems)

    @property
    def grave(self):
        return "; ".join(ailments(self.pump, None).grave)


@pytest.fixture
def bench(monkeypatch):
    made = Bench()
    for module in ("adapters.metrics", "worker.health"):
        monkeypatch.setattr(f"stream_app.{module}.time", SimpleNamespace(time=made.clock))
    made.send(OURS)
    made.send(THEIRS)
    made.run(5)
    assert (made.rows("ours"), made.rows("theirs"), made.problems) == (1, 1, "")
    return made


def refusing(server, kind=Outage):
    def refuse(*_):
        raise kind(server, "refused")

    return refuse


def refuse_writes(bench, patch, topic, kind=Outage):
    write = bench.log.write

    def guarded(messages, *rest):
        if messages[0].place.topic == topic:
            raise kind("kafka", "refused")
        return write(messages, *rest)

    patch.setattr(bench.log, "write", guarded)


def warnings_in(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]


@pytest.mark.parametrize("since", ["the start", "now", "a rebalance"])
@pytest.mark.parametrize("cause", ["no_describe", "no_read"])
def test_a_forbidden_topic_stops_only_its_own_model(bench, cause, since, caplog):
    bench.log.barred["theirs"] = cause
    {"the start": bench.start, "now": lambda: None, "a rebalance": bench.group.rebalance}[since]()
    bench.send(THEIRS, 3)
    bench.send(OURS, 3)
    bench.run(400, step=2)
    assert (bench.rows("ours"), bench.log.bookmark(OURS).offset, bench.rows("theirs")) == (4, 4, 1)
    assert (bench.problems, bench.grave, bench.metric("offsets_stuck_seconds")) == ("", "", 0)
    assert bench.metric("topic_unreadable", topic="theirs", cause=cause) == 1
    assert bench.metric("topic_unreadable", topic="ours", cause="") == 0
    assert bench.metric("outages_total", server="kafka") == 0
    assert warnings_in(caplog) == [f"Input for 'theirs' waits: theirs: {cause}"]

    bench.log.barred.clear()
    bench.group.rebalance()
    bench.run(10)
    assert (bench.rows("theirs"), bench.log.bookmark(THEIRS).offset) == (4, 4)
    assert bench.metric("topic_unreadable", topic="theirs", cause="") == 0


def test_a_topic_that_fails_before_the_feed_knows_why_stops_no_other(bench, monkeypatch):
    monkeypatch.setattr(bench.feed, "obstacles", list)
    bench.log.barred["theirs"] = "no_describe"
    bench.pump._node.out_of_range(THEIRS)
    bench.send(OURS, 3)
    bench.run(10)
    assert (bench.rows("ours"), bench.problems) == (4, "")
    assert bench.metric("topic_unreadable", topic="theirs", cause="failing") == 1
    bench.log.barred.clear()
    bench.run(10)
    assert bench.pump.status.obstacles == []


def test_a_partition_with_no_leader_is_not_waited_for(bench, monkeypatch):
    bench.log.add_partition("theirs")
    obstacle, bounds = Obstacle("theirs", "no_leader", "no leader", (1,)), bench.log.bounds

    def timing_out(place):
        assert place != Place("theirs", 1), "this call would hold up the loop"
        return bounds(place)

    monkeypatch.setattr(bench.feed, "obstacles", lambda: [obstacle])
    monkeypatch.setattr(bench.log, "bounds", timing_out)
    bench.group.rebalance()
    bench.send(THEIRS, 3)
    bench.run(10)
    assert (bench.rows("theirs"), bench.log.bookmark(THEIRS).offset, bench.problems) == (4, 4, "")


def test_an_own_topic_that_cannot_be_read_makes_the_worker_unready(bench):
    bench.log.barred[bench.own.candidates] = "no_read"
    bench.send(OURS)
    bench.run(400, step=2)
    assert bench.problems == f"{bench.own.candidates}: no_read"
    assert (bench.rows("ours"), bench.grave) == (2, "")


def test_a_registrys_outage_pauses_its_topic_at_the_first_new_schema(bench, caplog):
    bench.registry_down = True
    bench.send(THEIRS, 40)
    bench.send(THEIRS, new=1)
    bench.send(THEIRS, 2)
    bench.send(OURS, 3)
    bench.run(20)
    before = bench.decoded
    bench.run(400, step=4)
    assert (bench.rows("theirs"), bench.rows("ours"), bench.problems) == (41, 4, "")
    assert bench.decoded - before <= 200, "only the message in question is read at each retry"
    assert bench.metric("topic_unreadable", topic="theirs", cause="registry") == 1
    assert (bench.grave, len(warnings_in(caplog))) == ("", 1)
    bench.registry_down = False
    bench.run(10)
    assert bench.rows("theirs") == 44
    assert bench.log.bounds(Place(bench.own.dead_letters, 0)) == (0, 0)


@pytest.mark.parametrize("trouble", ["read-only", "down", "only real commits", "publishing"])
def test_stuck_work_shows_in_both_probes_and_the_gauge(bench, trouble, monkeypatch):
    commit = bench.store.commit

    def commit_if_small(lease, writes):
        """The partition opens again each time, with a commit that succeeds."""
        return (commit if len(writes) <= 3 else refusing("redis"))(lease, writes)

    with monkeypatch.context() as patch:
        if trouble == "only real commits":
            patch.setattr(bench.store, "commit", commit_if_small)
        elif trouble == "publishing":
            refuse_writes(bench, patch, bench.own.decisions)
        else:
            patch.setattr(bench.store, "trouble", trouble)
        bench.propose()
        bench.send(OURS)
        bench.run(15)
        for _ in range(280):
            bench.run(1, step=1)
            assert "has been unable to commit" in bench.problems
            assert not bench.grave
        assert 290 <= bench.stuck(bench.journal) <= 295
        assert bench.stuck(OURS) == 0
        bench.run(15)
        assert f"{bench.own.journal}[0] has committed nothing for 3" in bench.grave
    bench.run(10)
    assert (bench.problems, bench.grave, bench.stuck(bench.journal)) == ("", "", 0)
    assert bench.rows("ours") == 2


@pytest.mark.parametrize("restarted", [False, True])
def test_an_idle_worker_is_not_stuck_until_work_comes(bench, restarted):
    bench.store.trouble = "down"
    if restarted:
        bench.start()
    bench.run(400, step=2)
    assert (bench.stuck(bench.journal), bench.grave) == (0, "")
    assert "redis: down" in bench.problems
    bench.send(OURS)
    bench.run(60)
    assert 50 <= bench.stuck(bench.journal) <= 60
    assert bench.metric("lag_messages", topic=bench.own.journal, partition="0") == 1


def test_a_long_job_does_not_keep_an_old_failure_alive(bench, monkeypatch):
    bench.store.trouble = "read-only"
    bench.send(OURS)
    bench.run(20)
    monkeypatch.setattr(bench.jobs, "_deferral", 1)
    bench.store.trouble = None
    bench.run(30)
    assert bench.stuck(bench.journal) > 40
    bench.run(40)
    assert (bench.rows("ours"), bench.stuck(bench.journal), bench.problems) == (1, 0, "")


def test_a_call_that_hangs_counts_while_it_hangs(bench, monkeypatch):
    commit, seen = bench.store.commit, []

    def hang(*arguments):
        if not seen:
            bench.now += 130
            seen.extend([bench.stuck(bench.journal), bench.problems, bench.grave])
        return commit(*arguments)

    monkeypatch.setattr(bench.store, "commit", hang)
    bench.send(OURS)
    bench.run(5)
    assert seen[0] == 130
    assert "unable to commit for 130 s: a call has not returned" in seen[1]
    assert "loop has not turned" in seen[2]
    assert (bench.stuck(bench.journal), bench.problems, bench.grave) == (0, "", "")


@pytest.mark.parametrize(("kind", "curable"), [(Outage, True), (Denied, False)])
def test_intake_that_cannot_write_is_stuck_but_a_refusal_asks_for_no_restart(
    bench, kind, curable, monkeypatch
):
    refuse_writes(bench, monkeypatch, bench.own.journal, kind)
    bench.send(OURS)
    bench.run(400, step=2)
    assert bench.stuck(OURS) > 380
    assert "ours[0] has been unable to commit" in bench.problems
    assert bool(bench.grave) == curable


def test_time_without_kafka_asks_for_no_restart(bench, monkeypatch):
    bench.store.trouble = "down"
    bench.send(OURS)
    bench.run(10)
    with monkeypatch.context() as patch:
        patch.setattr(bench.log, "describe", refusing("kafka"))
        bench.run(400, step=2)
    bench.run(10)
    assert (bench.stuck(bench.journal) > 400, bench.grave) == (True, "")


@pytest.mark.parametrize(
    ("commit", "cause"), [(lambda _: False, "does not answer"), (refusing("kafka"), "refused")]
)
def test_offsets_that_the_group_does_not_take_show(bench, commit, cause, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(bench.feed, "commit", commit)
        bench.run(60)
        assert (bench.metric("offsets_stuck_seconds"), bench.problems) == (0, "")
        bench.send(OURS)
        bench.run(60)
        assert 55 <= bench.metric("offsets_stuck_seconds") <= 60
        assert "the group's offsets have waited" in bench.problems
        (line,) = warnings_in(caplog)
        assert cause in line
    bench.run(2)
    assert (bench.metric("offsets_stuck_seconds"), bench.problems) == (0, "")
