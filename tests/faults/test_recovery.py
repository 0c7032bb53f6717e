"""Cases of recovery and audit that a schedule would meet too seldom, or judge too loosely."""

import json

import msgspec
import pytest

from stream_app.engine.algorithms import NEWEST_ALGORITHM
from stream_app.engine.errors import InputError
from stream_app.runtime.journal import transfer
from stream_app.runtime.journal.audit import audit_partition
from stream_app.runtime.ports import Outage, Outgoing, Place
from stream_app.runtime.storage import tables
from stream_app.wire import limits, stored
from stream_app.wire.journal import Record, partition_of
from tests.faults import checker
from tests.faults.schedules import Operated

PARTITION = partition_of("m0", 2)


@pytest.fixture
def world():
    """It takes no snapshot."""
    world = Operated(0)
    world.log.delete(world.topics.snapshots)
    world.fault_rate = world.deferral = 0
    world.send(world.workload.opening())
    world.settle()
    for name in ("a", "kind"):
        propose(world, name)
    return world


def propose(world, name, model="m0"):
    world.send([(world.topics.candidates, json.dumps({"model": model, "name": name}).encode())])
    world.settle()


def obey(world, action):
    world.order("m0", action)
    world.settle()


def restart(world):
    while world.workers:
        world.stop_worker()


def entries(world, topic):
    return world.log._partition(Place(topic, PARTITION)).entries


def audit(world, since=None):
    (finding,) = audit_partition(world.log, world.settings, PARTITION, "m0", since)
    return finding


def sequences(world):
    events = checker.check_outputs(world.log, world.settings).values()
    return [e["data"]["sequence"] for e in events if e["subject"] == "m0" and "cause" in e["data"]]


def test_a_rebuild_that_differs_halts_and_what_was_published_stands(world):
    published = entries(world, world.topics.decisions)
    published[1] = published[1]._replace(value=published[1].value.replace(b"kind", b"sort"))
    assert audit(world).refuted == ["decision 2 differs from the journal's"]
    world.store.wipe()
    world.settle()
    assert "number 2 of the model's published decisions" in world.halts()["m0"].reason
    assert world.halts().keys() == {"m0"}
    obey(world, "reset")
    assert sequences(world) == [1, 2, 3]


def test_an_order_that_meets_unreadable_state_does_not_replace_it(world):
    states = world.store.tables[PARTITION, tables.STATES]
    later = msgspec.msgpack.decode(states["m0"][1:-4]) | {"from_later": 1}
    states["m0"] = newer = stored.dump(later, "m0")
    restart(world)
    obey(world, "reset")
    assert "newer release" in world.halts()["m0"].reason
    assert states["m0"] == newer
    obey(world, "reset")
    assert not world.halts()
    assert sequences(world) == [1, 2, 3]


@pytest.mark.parametrize("kind", [tables.ROWS, tables.REMEMBERED])
def test_a_table_that_vanishes_is_rebuilt_from_the_journal(world, kind):
    world.store.tables[PARTITION, tables.model_table(kind, "m0")].clear()
    restart(world)
    propose(world, "b")
    assert world.tally["damage found"] == 1
    world.judge()


def test_a_record_of_a_newer_algorithm_halts_only_its_model(world):
    journal, record = Place(world.topics.journal, PARTITION), Record("m0", NEWEST_ALGORITHM + 1, 2)
    world.log.append([Outgoing(journal, b"m0", stored.dump(record)), Outgoing(journal, None, b"?")])
    world.settle()
    assert world.halts().keys() == {"m0"}
    assert "of the algorithm" in world.halts()["m0"].reason


def test_an_old_backup_does_not_publish_over_a_later_life(world, monkeypatch):
    append = world.log.append

    def refusing(messages):
        if messages[0].place.topic == world.topics.decisions:
            raise Outage("kafka", "refused")
        return append(messages)

    with monkeypatch.context() as patch:
        patch.setattr(world.log, "append", refusing)
        restart(world)
        world.order("m0", "pause")
        while not world.store.tables[PARTITION, tables.OUTBOX]:
            world.step(0.3)
    backup = world.store.backup()
    world.store.wipe()
    world.log.truncate(
        journal := Place(world.topics.journal, PARTITION), world.log.bounds(journal)[1]
    )
    world.settle()
    obey(world, "reset")
    world.store.roll_back(backup)
    world.settle()
    assert sequences(world) == [1, 2, 3]


def test_a_refusal_of_one_model_too_many_is_the_same_each_time(world, monkeypatch):
    monkeypatch.setattr(limits, "MODELS_PER_PARTITION", 1)
    # Rebalances among several workers would add repeats of their own.
    monkeypatch.setattr("tests.faults.simulation._WORKERS", 1)
    restart(world)
    propose(world, "a", model="m2")
    world.expire_offsets()
    restart(world)
    world.settle()
    letters = [each.value for each in checker.read_topic(world.log, world.topics.dead_letters)]
    assert len(letters) == 2
    assert letters[0] == letters[1]


def test_audit_finds_a_missing_and_an_invented_decision(world):
    assert (audit(world).confirmed, audit(world).refuted) == (2, [])
    published = entries(world, world.topics.decisions)
    published[0] = published[0]._replace(value=published[0].value.replace(b'/1"', b'/3"'))
    assert audit(world).refuted == [
        "decision 3 does not follow from the journal",
        "decision 1 is missing",
    ]


def test_audit_of_an_expired_journal_starts_from_an_export(world):
    early = transfer.open_export(transfer.export_model(world.store, world.settings, "m0"))
    gone = audit(world).confirmed
    obey(world, "delete")
    world.send(world.workload.take(60))
    world.settle()
    journal = Place(world.topics.journal, PARTITION)
    everything = audit(world).confirmed
    world.log.truncate(journal, early.offset)
    assert (audit(world).confirmed, audit(world).unchecked) == (0, everything)
    finding = audit(world, early)
    assert (finding.confirmed, finding.unchecked, finding.refuted) == (everything - gone, gone, [])
    world.log.truncate(journal, early.offset + 1)
    with pytest.raises(InputError, match="no longer reaches back"):
        audit(world, early)
