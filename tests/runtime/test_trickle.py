"""Rows that trickle are gathered and saved late, and nobody can tell from the verdicts."""

import json
from random import Random

import numpy as np
import pytest

from stream_app.client import saving
from stream_app.client.dataset import stored_dataset
from stream_app.runtime.journal.transfer import export_model, open_export
from stream_app.runtime.model import postponed
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.ports import Outage, Outgoing, Place
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.journal import Record
from stream_app.wire.sources import TopicMapping
from tests.faults.checker import content
from tests.runtime.rig import Rig

STEP = 0.1


class Stream:
    """Sends ten rows a second to the model `m`."""

    def __init__(self, *, lazy=True, **defaults):
        self.rig, self.sent = Rig(lazy=lazy, min_rows=100, **defaults), 0
        self._random = np.random.default_rng(0)

    def row(self, **more):
        a, b, noise = self._random.normal(size=3).tolist()
        self.sent += 1
        return {"id": self.sent, "y": a + noise, "features": {"a": a, "b": b}} | more

    def send(self, count):
        for _ in range(count):
            self.rig.now += STEP
            self.rig.observe(**self.row())
        return self

    def journal(self):
        messages = self.rig.messages[Place(self.rig.topics.journal, 0)]
        return [stored.load(each.value, Record, "a record") for each in messages]

    @property
    def shown(self):
        return self.rig.view["counts"]["observations"]

    @property
    def saved(self):
        return len(stored_dataset(self.rig.store, 0, "m"))


def test_a_trickle_takes_few_records_and_the_api_is_never_far_behind():
    stream = Stream()
    behind = [stream.send(1).sent - stream.shown for _ in range(400)]
    assert len(stream.journal()) < 25
    assert 3 < STEP * max(behind) <= stream.rig.settings.gather_seconds


def test_a_few_rows_do_not_wait():
    assert Stream().send(3).shown == 3


def test_when_rows_stop_they_are_shown_and_then_saved():
    stream = Stream().send(100)
    for _ in range(2):
        stream.rig.wait(0.6)
    assert stream.saved < stream.shown == 100
    stream.rig.wait(5)
    assert stream.saved == 100
    assert not stream.rig.store.tables[0, tables.UNSAVED]


def test_a_steady_trickle_is_saved_by_age():
    stream = Stream()
    saves = {stream.send(10).saved for _ in range(130)}
    assert len(saves) == 2
    assert max(saves) > 1150


def test_a_candidate_sees_every_row_that_was_sent_before_it():
    stream = Stream().send(133)
    assert stream.shown < 133
    (answer,) = stream.rig.propose(name="a")
    assert (answer["status"], answer["rows"]) == ("accepted", 133)
    assert stream.saved == 133


def test_rows_that_were_sent_before_an_order_go_before_it():
    stream = Stream().send(133)
    rig = stream.rig

    def append(topic, **event):
        rig.now += 0.01
        rig.append([Outgoing(Place(topic, 0), None, json.dumps({"model": "m", **event}).encode())])

    append(rig.topics.observations, **stream.row())
    append(rig.topics.control, action="delete")
    append(rig.topics.observations, **stream.row())
    rig.settle()
    rig.wait(1)
    rig.wait(1)
    assert stream.shown == 1


def test_verdicts_and_state_are_those_of_a_worker_that_puts_nothing_off():
    outcomes = []
    for lazy in (True, False):
        stream = Stream(lazy=lazy, window=300)
        stream.send(20).rig.propose(names=["a", "b"])
        stream.send(500).rig.propose(name="ab", expression="a * b")
        state = content(stream.rig.store, 0, "m")
        answers = [each["candidates"] for each in stream.rig.decisions]
        outcomes.append((answers, state["rows"], state["selector"]["accounts"], state["counts"]))
    assert outcomes[0] == outcomes[1]
    assert "confirmed" in {each["status"] for some in outcomes[0][0] for each in some}


ODD_ROWS = [
    {"y": None},
    {"id": None},
    {"time": 1_700_000_000},
    {"features": {}},
    {"features": {"a": None, "b": 1, "kind": "x"}},
    {"features": {"a": "many", "b": 1, "kind": "x"}},
    {"features": {"a": 1, "b": "many", "kind": 7}},
    {"features": {"a": 1, "b": None, "kind": None}},
    {"features": {"a": 1, "b": 1, "kind": "x", "new": 1}},
    {"categorical": ["b"]},
    {"y": "many"},
]


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_are_only_counted_give_the_views_and_state_of_written_ones(seed, monkeypatch):
    def live():
        stream, random, views = Stream(window=200, label_seconds=9), Random(seed), []
        for number in range(1500):
            row, kind = stream.row(), random.choice("xy")
            row["features"]["kind"], row["y"] = kind, row["y"] + (kind == "x")
            if number > 300 and random.random() < 0.008:
                row |= random.choice([*ODD_ROWS, {"id": number - 3}, {"id": number - 100}])
            stream.rig.now += 3 * STEP
            stream.rig.observe(**row)
            if number == 150 and seed:
                stream.rig.propose(names=["a", "kind"][:seed])
            views.append(stream.rig.view)
        stream.rig.order("pause")
        return views, stream.rig.decisions, content(stream.rig.store, 0, "m")

    add, counted = postponed.PostponedRows.add, []
    spy = lambda *arguments: counted.append(add(*arguments)) or counted[-1]  # noqa: E731
    monkeypatch.setattr(postponed.PostponedRows, "add", spy)
    lazily = live()
    assert sum(counted) > 300
    monkeypatch.setattr(postponed, "_is_at_rest", lambda *_: False)
    assert lazily == live()


def test_a_crash_loses_neither_held_nor_unsaved_rows():
    stream = Stream().send(150)
    shown = stream.shown
    assert stream.saved < shown < 150
    stream.rig.restart()
    assert stream.shown == shown
    stream.rig.wait(1)
    assert stream.saved == stream.shown == 150


def test_the_api_never_goes_back_while_a_model_is_replayed():
    stream = Stream().send(1000)
    shown = [stream.shown]
    stream.rig.restart()  # It has no snapshot yet, so the model is copied first.
    for _ in range(10):
        stream.rig.node.positions(stream.rig.now)
        shown.append(stream.shown)
    assert set(shown) == {stream.saved}


def test_a_worker_that_is_told_to_stop_leaves_nothing_to_do_again():
    stream = Stream().send(150)
    while stream.rig.node.wind_down():
        stream.rig.wait(1)
    assert stream.saved == 150


def test_a_model_that_loses_its_memory_is_replayed():
    stream = Stream().send(150)
    capacity = stream.rig.node._capacity
    capacity.evict(next(iter(capacity._idle)))
    assert stream.send(7).rig.propose(name="a")[0]["rows"] == 157


def test_a_model_that_fails_keeps_the_unsaved_rows_before_that(monkeypatch):
    stream, observe = Stream().send(150), ServedModel._observe
    shown = stream.shown

    def failing(model, *arguments, **options):
        observe(model, *arguments, **options)
        assert model.state.counts.observations <= shown

    monkeypatch.setattr(ServedModel, "_observe", failing)
    stream.send(50).rig.send(stream.rig.topics.control, {"model": "m", "action": "pause"})
    assert (stream.rig.view["state"], stream.saved) == ("halted", shown)
    monkeypatch.undo()
    stream.rig.order("resume")
    assert stream.saved == 200


def test_a_new_field_is_saved_at_once():
    stream = Stream().send(100)
    stream.rig.observe(**stream.row(features={"new": 1}))
    assert stream.send(40).saved > 100


def test_held_rows_are_read_again_if_the_journal_refuses_them(monkeypatch):
    stream = Stream().send(100)

    def refuse(*_):
        raise Outage("kafka", "no answer")

    monkeypatch.setattr(stream.rig, "write", refuse)
    with pytest.raises(Outage):
        stream.send(50)
    monkeypatch.undo()
    stream.rig.wait(1)
    assert stream.shown == stream.sent


def test_small_blocks_are_gathered_like_rows():
    rig = Rig(lazy=True)
    for number in range(100):
        rig.now += STEP
        features = {"a": [number, None], "kind": ["x", "y"]}
        rig.observe(ids=[2 * number, 2 * number + 1], y=[1, None], features=features)
    rig.order("pause")
    assert len(rig.messages[Place(rig.topics.journal, 0)]) < 15
    assert (rig.view["rows"], rig.view["waiting"]) == (100, 100)


@pytest.mark.parametrize("algorithm", [1, 2])
@pytest.mark.parametrize("size", [1, 10])
def test_a_pending_candidate_is_tested_as_soon_as_it_has_its_rows(algorithm, size):
    rig = Rig(lazy=True, min_rows=100, algorithm=algorithm)
    rig.propose(name="a")
    for y, a in np.random.default_rng(0).normal(size=(180 // size, 2, size)).tolist():
        rig.now += STEP
        rig.observe(y=y, features={"a": a})
    rig.order("pause")
    assert [answer["rows"] for each in rig.decisions for answer in each["candidates"]] == [0, 100]


def test_held_rows_do_not_wait_for_a_clock_that_was_set_back():
    stream = Stream().send(100)
    stream.rig.now -= 60
    assert stream.send(50).shown > 100


def test_rows_from_two_topics_are_one_run_in_the_order_of_their_sending():
    rig = Rig([TopicMapping(topic="labels", model="m", id="id", target="y")], lazy=True)
    for number in range(100):
        rig.now += STEP
        rig.observe(id=number, features={"a": number})
        rig.now += STEP
        rig.send("labels", {"id": number, "y": "many" if number == 90 else 1})
    rig.order("pause")
    assert len(rig.messages[Place(rig.topics.journal, 0)]) < 20
    assert rig.view["counts"]["joined"] == 99
    (letter,) = rig.data(rig.topics.dead_letters)
    assert (letter["topic"], letter["offset"]) == ("labels", 90)


def test_a_reader_has_the_model_saved(monkeypatch):
    stream = Stream().send(150)
    shown = stream.shown
    monkeypatch.setattr(saving.time, "sleep", lambda _: stream.send(1))
    assert saving.ask_for_save(stream.rig.store, 0, "m")
    assert stream.saved >= shown
    assert stream.sent < 165


def test_with_no_worker_an_export_says_where_it_ends(monkeypatch):
    stream = Stream().send(150)
    monkeypatch.setattr(saving, "_WAIT_SECONDS", 0.1)
    assert not saving.ask_for_save(stream.rig.store, 0, "m")
    export = open_export(export_model(stream.rig.store, stream.rig.settings, "m"))
    before = (entry for record in stream.journal()[: export.offset] for entry in record.entries)
    assert sum(len(entry.rows.ids) for entry in before) == stream.saved < stream.shown
