"""A node applies the journal records that it wrote without fetching them, where that is safe."""

import json

import pytest

from stream_app.engine.algorithms import NEWEST_ALGORITHM
from stream_app.runtime.ports import Fetched, Outgoing, Place
from stream_app.wire import stored
from stream_app.wire.journal import Record


def take(rig, name, *, waiting=0):
    """Hand the node one candidate, and nothing from the journal."""
    place = Place(rig.topics.candidates, 0)
    rig.append([Outgoing(place, None, json.dumps({"model": "m", "name": name}).encode())])
    end = len(rig.messages[place])
    rig.node.handle({place: Fetched(rig.messages[place][-1:], end, end + waiting)}, rig.now)


def answered(rig):
    return [answer["name"] for each in rig.decisions for answer in each["candidates"]]


def journal(rig):
    return Place(rig.topics.journal, 0)


def test_the_next_record_is_decided_without_a_fetch(rig):
    take(rig, "a")
    assert answered(rig) == ["a"]
    assert rig.node.positions(rig.now)[journal(rig)] == len(rig.messages[journal(rig)])


def test_a_record_behind_another_writers_waits_for_the_fetch(rig):
    tick = stored.dump(Record("m", NEWEST_ALGORITHM, 1))
    (offset,) = rig.append([Outgoing(journal(rig), b"m", tick)])
    take(rig, "a", waiting=1)
    assert answered(rig) == []
    assert rig.node.positions(rig.now)[journal(rig)] == offset
    rig.settle()
    assert answered(rig) == ["a"]


def test_a_record_in_doubt_is_fetched_before_those_after_it_apply(rig):
    write = rig.write
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rig, "write", lambda *arguments: write(*arguments)[:0])
        take(rig, "a")
    take(rig, "noise")
    assert answered(rig) == []
    rig.settle()
    assert answered(rig) == ["a", "noise"]


def test_a_record_for_another_owner_is_left_to_it(rig):
    rig.node.assign([Place(rig.topics.candidates, 0)])
    take(rig, "a")
    assert answered(rig) == []
    rig.restart()
    rig.settle()
    assert answered(rig) == ["a"]


def test_in_a_backlog_each_record_is_decided_during_the_next_write(rig, monkeypatch):
    take(rig, "a", waiting=2)
    assert answered(rig) == []
    assert journal(rig) not in rig.node.positions(rig.now)
    write, seen = rig.write, []

    def watched(*arguments):
        written = write(*arguments)
        seen.extend(answered(rig))
        return written

    monkeypatch.setattr(rig, "write", watched)
    take(rig, "noise", waiting=1)
    assert seen == ["a"]
    rig.node.handle({}, rig.now)
    assert answered(rig) == ["a", "noise"]
    assert journal(rig) in rig.node.positions(rig.now)


@pytest.mark.parametrize(("room", "decided"), [(2**20, ["a", "noise"]), (0, ["a"])])
def test_records_behind_a_gap_are_held_while_there_is_room(rig, monkeypatch, room, decided):
    monkeypatch.setattr("stream_app.runtime.node._OWN_BYTES", room)
    tick = stored.dump(Record("m", NEWEST_ALGORITHM, 1))
    (offset,) = rig.append([Outgoing(journal(rig), b"m", tick)])
    take(rig, "a", waiting=2)
    take(rig, "noise", waiting=1)
    only_the_tick = Fetched([rig.messages[journal(rig)][offset]], offset + 1, offset + 3)
    rig.node.handle({journal(rig): only_the_tick}, rig.now)
    assert answered(rig) == decided
    rig.settle()
    assert answered(rig) == ["a", "noise"]


def test_a_partition_that_is_opened_anew_fetches_what_was_held(rig):
    take(rig, "a", waiting=1)
    rig.node.out_of_range(journal(rig))
    assert rig.node.positions(rig.now)[journal(rig)] == len(rig.messages[journal(rig)]) - 1
    rig.settle()
    assert answered(rig) == ["a"]
