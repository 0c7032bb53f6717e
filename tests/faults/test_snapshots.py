"""A model outlives Redis and its journal, and damage is mended."""

import json
from random import Random

import pytest
from msgspec.structs import astuple, replace

from stream_app.runtime.journal import transfer
from stream_app.runtime.ports import Outage, Outgoing, Place
from stream_app.runtime.snapshots.topic import SnapshotTopic, Superseded
from stream_app.runtime.storage import tables
from stream_app.wire.journal import partition_of
from stream_app.wire.snapshot import Manifest, Saved
from stream_app.wire.state import Head, Listing
from tests.faults import checker
from tests.faults.bit_flips import flip_and_compare
from tests.faults.fakes import FakeLog
from tests.faults.schedules import Operated
from tests.faults.simulation import MODELS
from tests.faults.test_recovery import obey, propose, restart

PARTITION = partition_of("m0", 2)


def make_world(snapshots):
    world = Operated(0)
    world.settings = replace(world.settings, snapshot_seconds=1)
    if not snapshots:
        world.log.delete(world.topics.snapshots)
    world.fault_rate = world.deferral = 0
    world.keep_models()
    world.send(world.workload.opening())
    world.settle()
    return world


@pytest.fixture
def world():
    world = make_world(snapshots=True)
    world.send(world.workload.take(40))
    propose(world, "a")
    world.settle(snapshots=True)
    return world


def views(world):
    return {name: each.view for name, each in checker.listings(world.store, world.settings).items()}


def stop_snapshots(world):
    world.settings = replace(world.settings, snapshot_seconds=86_400)
    restart(world)


def lose_redis_and_journal(world, first=None):
    journal = Place(world.topics.journal, PARTITION)
    world.log.truncate(journal, world.log.bounds(journal)[1] if first is None else first)
    world.store.wipe()
    world.settle()


def configure(world, model, **settings):
    order = {"model": model, "action": "configure", "settings": settings}
    world.send([(world.topics.control, json.dumps(order).encode())])
    world.settle()


def live_keys(log, place):
    log.compact(place)
    return {each.key.decode() for each in log.read(place, *log.bounds(place))}


def test_every_model_returns_from_its_snapshot_and_the_journal_after_it(world):
    stop_snapshots(world)
    world.send(world.workload.take(30))
    world.settle()
    before, published = views(world), checker.check_outputs(world.log, world.settings)
    checker.cut_journal(world.log, world.settings)
    assert world.log.bounds(Place(world.topics.journal, PARTITION))[0] > 0
    world.compact_snapshots()
    world.store.wipe()
    world.settle()
    assert (views(world), set(before)) == (before, set(MODELS))
    assert checker.check_outputs(world.log, world.settings) == published
    world.send(world.workload.take(30))
    world.settle()
    world.judge()


def test_an_unchanged_model_is_not_copied_again_and_an_idle_partition_writes_nothing(world):
    def spans():
        manifests = checker.manifests(world.log, world.settings).values()
        return {name: saved.span for each in manifests for name, saved in each.models.items()}

    before = spans()
    propose(world, "b")
    world.settle(snapshots=True)
    assert {name for name, span in spans().items() if span != before[name]} == {"m0"}
    for _ in range(2):
        messages = len(checker.read_topic(world.log, world.topics.snapshots))
        for _ in range(60):
            world.step(0.3)
    assert len(checker.read_topic(world.log, world.topics.snapshots)) == messages


def test_a_snapshot_that_breaks_off_leaves_the_last_one_and_is_collected(world, monkeypatch):
    append, place = world.log.append, Place(world.topics.snapshots, PARTITION)
    before = checker.manifests(world.log, world.settings)

    def without_seals(messages):
        if (messages[0].key or b"").endswith(b"/seal"):
            raise Outage("kafka", "refused")
        return append(messages)

    with monkeypatch.context() as patch:
        patch.setattr(world.log, "append", without_seals)
        kept = live_keys(world.log, place)
        propose(world, "b")
        for _ in range(30):
            world.step(0.3)
        orphans = live_keys(world.log, place) - kept
        assert orphans
        assert checker.manifests(world.log, world.settings)[PARTITION] == before[PARTITION]
        assert not any(worker.pump.status.problems for worker in world.workers)
    world.settle(snapshots=True)
    sealed = SnapshotTopic(world.log, place).latest()
    spans = [sealed.span, *(saved.span for saved in sealed.manifest.models.values())]
    used = {key for span in spans for key in span.message_keys}
    assert live_keys(world.log, place) == used | {f"{sealed.span.name}/seal"}


def test_a_seal_counts_only_on_top_of_the_last_one():
    log, place = FakeLog(lambda: 0), Place("snapshots", 0)
    log.create(place.topic, 1)
    topic = SnapshotTopic(log, place)

    def manifest(name):
        saved = Saved(Listing(None, 0), topic.write(name, [b"content"]))
        return Manifest(0, Head("journal", 1), {name: saved})

    first = topic.seal("1", manifest("a"), None)
    late = manifest("b")
    second = topic.seal("2", manifest("c"), first)
    for base in (first, None):
        with pytest.raises(Superseded):
            topic.seal("3", late, base)
    # A seal that Kafka takes late, such as a resend, lands at another offset.
    seal = next(each for each in log.read(place, 0, 99) if each.key == b"1/seal")
    log.append([Outgoing(place, seal.key, seal.value)])
    assert topic.latest() == second


def test_beyond_its_snapshot_a_model_halts_with_that_state_and_reset_keeps_its_settings(world):
    configure(world, "m0", retrain_on="confirmed")
    world.settle(snapshots=True)
    before = views(world)["m0"]
    stop_snapshots(world)
    propose(world, "b")
    lose_redis_and_journal(world)
    assert "wealth is unknown" in world.halts()["m0"].reason
    assert (views(world)["m0"].rows, views(world)["m0"].wealth) == (before.rows, before.wealth)
    transfer.check_export(transfer.export_model(world.store, world.settings, "m0"), "the export")
    obey(world, "reset")
    assert views(world)["m0"].settings == before.settings
    checker.check_outputs(world.log, world.settings)


@pytest.mark.parametrize("snapshots", [True, False])
def test_a_model_with_no_decision_left_gets_no_new_wealth(snapshots):
    world = make_world(snapshots)
    propose(world, "a")
    world.settle(snapshots)
    stop_snapshots(world)
    journal = Place(world.topics.journal, PARTITION)
    for topic in (world.topics.decisions, world.topics.retrain):
        place = Place(topic, PARTITION)
        world.log.truncate(place, world.log.bounds(place)[1])
    world.send([(world.topics.observations, b'{"model": "m0", "y": 1}')])
    world.settle()
    # With a snapshot, that alone names it. With none, the journal's last record does.
    lose_redis_and_journal(world, None if snapshots else world.log.bounds(journal)[1] - 1)
    transfer.append_reopen(world.log, world.settings, PARTITION)
    propose(world, "b")
    assert "wealth is unknown" in world.halts()["m0"].reason
    decisions = Place(world.topics.decisions, PARTITION)
    assert len(set(world.log.bounds(decisions))) == 1, "nothing more was published"


def test_with_no_snapshot_a_model_younger_than_the_journal_is_rebuilt():
    world = make_world(snapshots=False)
    propose(world, "a")
    first = world.log.bounds(Place(world.topics.journal, PARTITION))[1]
    young = next(name for name in map(str, range(99)) if partition_of(name, 2) == PARTITION)
    opening = [(t, v.replace(b'"m0"', f'"{young}"'.encode())) for t, v in world.workload.opening()]
    world.send([(topic, value) for topic, value in opening if f'"{young}"'.encode() in value])
    world.settle()
    propose(world, "a", model=young)
    before = views(world)[young]
    lose_redis_and_journal(world, first)
    assert "m0" in world.halts()
    assert (views(world)[young], before.tested) == (before, 1)


def test_damage_is_named_and_mended_with_no_journal_before_the_snapshot(world, caplog):
    checker.cut_journal(world.log, world.settings)
    stop_snapshots(world)
    rows = world.store.tables[PARTITION, tables.model_table(tables.ROWS, "m0")]
    key = min(rows)
    rows[key] = rows[key][:9] + bytes([rows[key][9] ^ 1]) + rows[key][10:]
    propose(world, "b")
    assert f"chunk {key} of the table `rows:m0` is damaged" in caplog.text
    world.judge()


def test_a_snapshot_never_takes_in_damage(world):
    checker.cut_journal(world.log, world.settings)
    propose(world, "b")
    world.settle(snapshots=True)
    # The model is in memory, so only the next copy reads its chunks.
    world.store.tables[PARTITION, tables.model_table(tables.ROWS, "m0")].popitem()
    propose(world, "kind")
    world.settle(snapshots=True)
    assert world.tally["damage found"] == 1
    checker.cut_journal(world.log, world.settings)
    world.store.wipe()
    world.settle()
    world.judge()


@pytest.mark.parametrize("whole_journal", [True, False])
def test_a_snapshot_with_a_piece_missing_is_not_used(world, whole_journal):
    span = checker.manifests(world.log, world.settings)[PARTITION].models["m0"].span
    world.log._partition(Place(world.topics.snapshots, PARTITION)).entries[span.start] = None
    if not whole_journal:
        checker.cut_journal(world.log, world.settings)
    world.store.wipe()
    world.settle()
    if whole_journal:
        world.judge()
    else:
        assert world.halts().keys() == {"m0"}
        assert "is missing" in world.halts()["m0"].reason


def test_no_flipped_bit_changes_a_verdict_or_wealth():
    outcomes = flip_and_compare(Random(0), 60)
    assert outcomes.keys() <= {"found and mended", "unnoticed and harmless"}
    assert outcomes["found and mended"] > 50


def test_a_backup_mends_lost_history_even_after_a_snapshot_of_the_loss(world):
    stop_snapshots(world)
    propose(world, "b")
    backup, before = world.store.backup(), views(world)["m0"]
    lose_redis_and_journal(world)
    world.send([(world.topics.observations, b'{"model": "m0", "y": 1}')])
    world.settings = replace(world.settings, snapshot_seconds=1)
    restart(world)
    world.settle(snapshots=True)
    for _ in range(30):
        world.step(0.3)
    assert checker.manifests(world.log, world.settings)[PARTITION].head.history_lost
    world.store.roll_back(backup)
    world.settle()
    assert views(world)["m0"].tested == before.tested
    world.judge()


@pytest.mark.parametrize("fault", ["a damaged listing", "a wipe and a missing piece"])
def test_a_new_journal_never_passes_for_a_models_whole_history(fault):
    world = make_world(snapshots=fault != "a damaged listing")
    propose(world, "a")
    for topic in world.log.describe(astuple(world.topics)):
        world.log.recreate(topic)
    world.settle()
    world.send([(world.topics.observations, b'{"model": "m0", "y": 1}')])
    world.settle(snapshots=fault != "a damaged listing")
    restart(world)
    if fault == "a damaged listing":
        listings = world.store.tables[PARTITION, tables.LISTINGS]
        other = next(name for name in listings if name != "m0")
        listings[other] = listings[other][:-1]
    else:
        span = checker.manifests(world.log, world.settings)[PARTITION].models["m0"].span
        world.log._partition(Place(world.topics.snapshots, PARTITION)).entries[span.start] = None
        world.store.wipe()
    world.settle()
    assert not world.halts()["m0"].resumable
