"""Today's code on what release 1 stored, published and answered."""

import json

import pytest

from stream_app.runtime.directory import Directory
from stream_app.runtime.journal.audit import audit_partition
from stream_app.runtime.journal.transfer import append_import, check_export
from stream_app.runtime.ports import Place
from stream_app.runtime.storage import tables
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.wire import stored
from stream_app.wire.ledger import LedgerQuery
from tests.compatibility import story, streams
from tests.compatibility.alike import WORDS, assert_alike
from tests.compatibility.freeze import moment
from tests.runtime.rig import Rig


def distinct(now):
    """A rebuild answers repeated requests again, with the same bytes."""
    return {topic: {each.value for each in messages} for topic, messages in now.topics.items()}


def assert_output_alike(rig, then):
    """A new worker may tick a second sooner, which moves a model's events among the others'."""

    def by_model(events):
        return sorted({each["id"]: each for each in events}.values(), key=lambda e: e["subject"])

    for topic in (rig.topics.decisions, rig.topics.retrain):
        published = [json.loads(each.value) for each in then.topics[topic]]
        assert_alike(by_model(rig.events(topic)), by_model(published), [*WORDS, "time"])


def assert_views_alike(rig, then, *ignoring):
    """Release 1 counted text in the number `c` toward its coverage."""
    views = moment(rig).views
    assert_alike(views, then.views, ["coverage", *ignoring])
    for model, view in then.views.items():
        assert views[model]["settings"]["algorithm"] == 1
        for now, old in zip(views[model]["selected"], view["selected"], strict=True):
            assert now["coverage"] == old["coverage"] or now["name"] == "c"


def assert_audit_confirms_all(rig, then):
    findings = audit_partition(rig, rig.settings, 0, None, None)
    assert [(each.refuted, each.unchecked) for each in findings] == [([], 0)] * len(then.views)
    published = {*then.topics[rig.topics.decisions], *then.topics[rig.topics.retrain]}
    assert sum(each.confirmed for each in findings) == len({each.value for each in published})


@pytest.mark.parametrize("start", ["upgraded", "wiped"])
def test_a_worker_opens_or_rebuilds_the_models_and_carries_on(start, frozen, request):
    rig = request.getfixturevalue(start)
    rig.settle()
    assert_views_alike(rig, frozen.before)
    assert distinct(moment(rig)) == distinct(frozen.before)
    rig.now = frozen.before.now
    story.carry_on(rig)
    assert_output_alike(rig, frozen.after)
    assert_views_alike(rig, frozen.after)
    assert_audit_confirms_all(rig, frozen.after)

    rebuilt = Rig([story.MAPPING], **story.DEFAULTS)
    rebuilt.load(moment(rig).topics)
    rebuilt.settle()
    assert distinct(moment(rebuilt)) == distinct(moment(rig))
    assert_views_alike(rebuilt, frozen.after)


def test_the_journal_alone_gives_the_published_bids_wealth_p_values_and_numbers(wiped, frozen):
    for topic in (wiped.topics.decisions, wiped.topics.retrain):
        wiped.messages[Place(topic, 0)] = []
    wiped.settle()
    assert sum("p_value" in each for d in wiped.decisions for each in d["candidates"]) > 300
    assert_output_alike(wiped, frozen.before)


def test_each_export_imports_whole(frozen):
    rig = Rig()
    for model, content in frozen.exports.items():
        check_export(content, model)
        append_import(rig, rig.settings, model, content, import_id="i", replace=False)
    rig.settle()
    assert_views_alike(rig, frozen.before, "version", "retrains")


def test_an_audit_can_start_from_an_export(upgraded, frozen):
    upgraded.now = frozen.before.now
    story.carry_on(upgraded)
    export = check_export(frozen.exports["decay"], "decay")
    (finding,) = audit_partition(upgraded, upgraded.settings, 0, "decay", export)
    assert (finding.refuted, finding.confirmed > 5) == ([], True)


def test_a_model_moves_with_its_wealth_and_a_rebuild_moves_it_at_the_same_point(upgraded, frozen):
    upgraded.now = frozen.before.now
    upgraded.order("configure", settings={"algorithm": 2})
    assert upgraded.view["settings"]["algorithm"] == 2
    kept = ("wealth", "accounts", "tested", "rows", "confirmed", "held")
    assert_alike(upgraded.view, {key: frozen.before.views["m"][key] for key in kept})
    story.carry_on(upgraded)

    rebuilt = Rig([story.MAPPING], **story.DEFAULTS)
    rebuilt.load(moment(upgraded).topics)
    rebuilt.settle()
    assert distinct(moment(rebuilt)) == distinct(moment(upgraded))
    # Release 1 did not count corrections, and a rebuild does.
    assert_alike(moment(rebuilt).views, moment(upgraded).views, ["coverage", "updated", "received"])


def test_seeded_streams_give_release_1s_figures(frozen):
    assert_alike(streams.traces(algorithm=1), frozen.traces)


def test_stored_state_gains_checksums_and_a_snapshot_and_then_needs_no_journal(upgraded, frozen):
    upgraded.settle()
    shared = [tables.HEAD, tables.LISTINGS, tables.STATES]
    own = [tables.model_table(k, m) for k in tables.CONTENT_TABLES for m in frozen.before.views]
    values = [value for each in upgraded.store.read(0, shared + own) for value in each.values()]
    assert len(values) > 100
    assert not any(map(stored.is_older, values))

    journal = Place(upgraded.topics.journal, 0)
    upgraded.firsts[journal] = len(upgraded.messages[journal])
    upgraded.store, upgraded.now = MemoryStore(), frozen.before.now
    upgraded.restart()
    story.carry_on(upgraded)
    assert_output_alike(upgraded, frozen.after)
    assert_views_alike(upgraded, frozen.after)


def test_a_ledger_begins_at_the_upgrade_and_says_how_much_is_older(upgraded, frozen):
    model, view = max(frozen.before.views.items(), key=lambda each: each[1]["tested"])
    directory, earlier = Directory(upgraded.store, 1), sum(view["counts"]["candidates"].values())
    page = directory.ledger(model, LedgerQuery())
    assert (page.entries, page.forgotten, page.forgotten_until) == ([], earlier, view["updated"])
    upgraded.propose(model=model, name="after")
    page = directory.ledger(model, LedgerQuery())
    assert [(each.number, each.name) for each in page.entries] == [(1, "after")]
    assert page.forgotten == earlier > 0
