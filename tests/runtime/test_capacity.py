"""No model's work or memory is another's trouble."""

import gc
import json
import threading
import weakref

import pytest
from msgspec.structs import replace

from stream_app.adapters.threads import ThreadJobs
from stream_app.runtime.capacity import InlineJobs
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Fetched, Outgoing, Place
from stream_app.runtime.storage import tables
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.wire import limits
from tests.faults import checker
from tests.faults.simulation import Killed
from tests.runtime.rig import Rig
from tests.service.harness import eventually


def answered(rig, model):
    decisions = (each for each in rig.decisions if each["model"] == model)
    return [answer["name"] for each in decisions for answer in each["candidates"]]


def feed(rig, data, *models):
    for model in models:
        rig.observe(model=model, ids=data.ids, y=data.y, features={"a": data.a, "b": data.b})


def post(rig, model, name):
    """Send a candidate, and leave it to `turn`."""
    value = json.dumps({"model": model, "name": name}).encode()
    rig.append([Outgoing(Place(rig.topics.candidates, 0), None, value)])


def turn(rig):
    positions = rig.node.positions(rig.now).items()
    ends = {place: len(rig.messages[place]) for place, _ in positions}
    fetched = {p: Fetched(rig.messages[p][offset:], ends[p], ends[p]) for p, offset in positions}
    rig.node.handle(fetched, rig.now)
    return True


@pytest.fixture
def loaded(monkeypatch):
    """The models whose rows are in memory. Only the worker's own collections run."""
    windows, take_writes = weakref.WeakKeyDictionary(), ServedModel.take_writes

    def noted(model):
        windows[model.selector.window] = model.name
        return take_writes(model)

    monkeypatch.setattr(ServedModel, "take_writes", noted)
    monkeypatch.setattr("stream_app.runtime.capacity._GARBAGE_BYTES", 0)
    gc.disable()
    yield lambda: sorted(windows.values())
    gc.enable()


@pytest.fixture
def stuck(data, monkeypatch):
    """A worker with threads, in which the model `slow` is in a job that waits for `go`."""
    rig, apply = Rig(), ServedModel.apply
    feed(rig, data, "m", "slow")
    rig.go = threading.Event()

    def waiting(model, *arguments):
        assert model.name != "slow" or rig.go.wait(60)
        apply(model, *arguments)

    monkeypatch.setattr(ServedModel, "apply", waiting)
    post(rig, "slow", "a")
    rig.jobs = ThreadJobs()
    rig.restart()
    eventually(lambda: turn(rig) and rig.node.status().longest_job is not None)
    yield rig
    rig.go.set()
    rig.jobs._pool.shutdown()


@pytest.mark.parametrize("room", [2**20, 0])
def test_others_get_verdicts_during_one_models_long_job(stuck, monkeypatch, room):
    monkeypatch.setattr("stream_app.runtime.capacity._QUEUED_BYTES", room)
    post(stuck, "slow", "b")
    post(stuck, "m", "a")
    eventually(lambda: turn(stuck) and answered(stuck, "m") == ["a"])
    status = stuck.node.status()
    assert (answered(stuck, "slow"), status.problems) == ([], [])
    assert status.lag[Place(stuck.topics.journal, 0)] > 0
    stuck.go.set()
    stuck.settle()
    assert answered(stuck, "slow") == ["a", "b"]


def test_the_next_owner_takes_up_a_model_that_is_behind(stuck):
    post(stuck, "m", "a")
    eventually(lambda: turn(stuck) and answered(stuck, "m") == ["a"])
    stuck.restart()
    stuck.go.set()
    stuck.settle()
    assert (answered(stuck, "slow"), answered(stuck, "m")) == (["a"], ["a"])


def test_a_record_that_kills_workers_halts_its_model_alone(data, monkeypatch):
    rig, apply, deaths = Rig(), ServedModel.apply, 0
    feed(rig, data, "m", "other")

    def deadly(model, record, *arguments):
        if model.name == "m" and any(entry.names == ["b"] for entry in record.entries):
            raise Killed
        apply(model, record, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ServedModel, "apply", deadly)
        rig.node.assign([Place(rig.topics.candidates, 0)])
        for model, name in (("m", "a"), ("other", "a"), ("m", "b"), ("other", "b")):
            post(rig, model, name)
            rig.settle()
        while rig.view["state"] != "halted" and deaths < 9:
            rig.restart()
            try:
                rig.settle()
            except Killed:
                deaths += 1
    assert deaths == 3
    assert "died while they applied journal record 4" in rig.view["problem"]
    assert (answered(rig, "m"), answered(rig, "other")) == (["a"], ["a", "b"])
    rig.order("resume")
    assert answered(rig, "m") == ["a", "b"]
    assert not rig.store.tables[0, tables.ATTEMPTS]


def test_a_worker_that_is_told_to_stop_blames_no_record(stuck):
    stuck.restart()
    notes = stuck.store.tables[0, tables.ATTEMPTS]
    eventually(lambda: turn(stuck) and notes)
    stuck.node.leave()
    assert not notes


def test_a_deleted_model_leaves_memory(data, loaded):
    rig = Rig()
    feed(rig, data, "m", "other")
    assert loaded() == ["m", "other"]
    rig.order("delete")
    assert loaded() == ["other"]


def test_idle_models_make_room_and_come_back_the_same(data, loaded, monkeypatch):
    def run(memory_mib):
        rig = Rig()
        rig.settings = replace(rig.settings, memory_mib=memory_mib)
        rig.restart()
        names = [f"m{number:02}" for number in range(10)]
        feed(rig, data, *names)
        kept = loaded()
        monkeypatch.undo()
        assert rig.node.status().idle_bytes <= memory_mib * 2**20
        return [rig.propose(model=name, names=["a", "b"]) for name in names], kept

    answers, kept = run(1)
    assert 0 < len(kept) < 10
    assert kept[-1] == "m09"
    assert run(512)[0] == answers


def test_a_partition_that_moves_away_frees_its_models(data, loaded):
    rig = Rig()
    feed(rig, data, "m")
    rig.node.assign([])
    rig.settle()
    assert loaded() == []


class Laboured(InlineJobs):
    """By its clock, every job takes a second."""

    seconds = 0

    def start(self, work, patience):
        self.seconds += 1
        return super().start(work, patience)

    def clock(self):
        return self.seconds


def test_a_partition_that_is_never_idle_still_takes_snapshots(monkeypatch):
    monkeypatch.setattr("stream_app.runtime.journal.lanes.FEW_BYTES", 0)  # No job is light.
    rig = Rig()
    rig.jobs = Laboured()
    rig.restart()
    rig.observe(model="idle", y=1)
    rig.now += rig.settings.snapshot_seconds
    rows = [json.dumps({"model": f"m{number}", "y": 1}).encode() for number in range(8)]
    for _ in range(20):
        rig.append([Outgoing(Place(rig.topics.observations, 0), None, row) for row in rows])
        turn(rig)
        assert rig.node.busy
    assert "idle" in checker.manifests(rig, rig.settings)[0].models


def test_snapshots_that_are_stuck_leave_places_for_other_models(data, monkeypatch):
    rig, go = Rig(), threading.Event()
    feed(rig, data, *"abcdefgm")
    append = rig.append

    def stuck(messages):
        assert messages[0].place.topic != rig.topics.snapshots or go.wait(60)
        return append(messages)

    monkeypatch.setattr(rig, "append", stuck)
    rig.jobs = ThreadJobs()
    rig.restart()
    for _ in range(10):
        turn(rig)
    assert rig.node.status().longest_job is not None
    post(rig, "m", "a")
    try:
        eventually(lambda: turn(rig) and answered(rig, "m") == ["a"], 20)
    finally:
        go.set()
        rig.jobs._pool.shutdown()


def test_a_restore_admits_no_model_that_was_refused(monkeypatch):
    monkeypatch.setattr(limits, "MODELS_PER_PARTITION", 3)
    rig = Rig()
    rig.send(rig.topics.observations, *({"model": name, "y": 1} for name in "abc"))
    rig.wait(rig.settings.snapshot_seconds)
    rig.observe(model="late", y=1)
    rig.store, rig.jobs = MemoryStore(), Laboured()
    rig.restart()
    rig.settle()
    assert checker.listings(rig.store, rig.settings).keys() == set("abc")


class Brisk(Laboured):
    """By its clock, every job takes a hundredth of a second."""

    def clock(self):
        return self.seconds / 100


def test_a_verdict_does_not_wait_for_a_crowd_of_new_models(data):
    rig = Rig()
    rig.jobs = Brisk()
    rig.restart()
    feed(rig, data, "m")
    rows = [json.dumps({"model": f"new{number}", "y": 1}).encode() for number in range(100)]
    rig.append([Outgoing(Place(rig.topics.observations, 0), None, row) for row in rows])
    for name in "ab":
        post(rig, "m", name)
        eventually(lambda name=name: turn(rig) and name in answered(rig, "m"))
    assert len(rig.node.status().views) < 50
    rig.settle()
    assert len(rig.node.status().views) == 101
