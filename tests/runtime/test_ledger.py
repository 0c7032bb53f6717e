"""A served model's ledger: what it holds, how it is searched, and what it outlives."""

import random
import unicodedata

import pytest

from stream_app.engine.errors import InputError
from stream_app.runtime.directory import Directory
from stream_app.runtime.journal.audit import Replay
from stream_app.runtime.journal.transfer import append_import, export_model
from stream_app.runtime.model import ledger_shelf
from stream_app.runtime.model.ledger_shelf import Retention
from stream_app.runtime.ports import Place
from stream_app.runtime.storage import tables
from stream_app.runtime.storage.memory_store import MemoryStore
from stream_app.wire.ledger import LedgerQuery
from stream_app.wire.stored import Damaged
from tests.faults import checker

TABLE = tables.model_table(tables.LEDGER, "m")


@pytest.fixture
def small_volumes(monkeypatch):
    monkeypatch.setattr(ledger_shelf, "VOLUME_ENTRIES", 4)


def page(rig, model="m", **query):
    return Directory(rig.store, 1).ledger(model, LedgerQuery(**query))


def pages(rig, **query):
    found = [page(rig, **query)]
    while found[-1].next:
        found.append(page(rig, before=found[-1].next, **query))
    return found


def entries(rig, **query):
    return [entry for each in pages(rig, **query) for entry in each.entries]


def told(rig, *fields, **query):
    """Give these fields of each entry, the oldest first."""
    return [tuple(getattr(each, key) for key in fields) for each in entries(rig, **query)][::-1]


def flood(rig, prefix, count, **more):
    """Propose fields that no row carries, each of which adds one entry."""
    rig.propose(names=[f"{prefix}{number}" for number in range(count)], **more)


def keep(monkeypatch, entries=10**6, size=10**9):
    monkeypatch.setitem(ledger_shelf.RETENTION, "routine", Retention(entries, size))


def test_it_tells_a_features_life(rig):
    start = rig.now
    rig.propose(id="ci", name="f", expression="2 * a", check=True, source="s", by="ann", ref="#1")
    rig.wait(5)
    rig.order("adopt", name="f", by="bob", ref="#2")
    rig.restart()
    rig.propose(name="f", expression="3 * a", by="cy")
    rig.propose(name="f", expression="4 * a", replace=True, by="di")
    rig.order("retire", name="f", by="ed")
    rig.order("retire", name="f", by="flo")
    assert told(rig, "action", "status", "code", "by", "expression", "replace", name="f") == [
        ("check", "passed", "passed", "ann", "2 * a", False),
        ("adopt", "accepted", "adopted", "bob", "2 * a", False),
        ("propose", "skipped", "name_in_use", "cy", "3 * a", False),
        ("retire", "retired", "replaced", "di", None, False),
        ("propose", "accepted", "significant", "di", "4 * a", True),
        ("retire", "retired", "by_order", "ed", None, False),
        ("retire", "refused", "refused", "flo", None, False),
    ]
    *_, adoption, check = entries(rig)
    assert (check.time, adoption.time) == (start, start + 5)
    assert (check.event_id, check.source, check.ref, check.kind) == ("ci", "s", "#1", "expression")
    assert check.rows == 1000


def test_it_holds_the_wait_the_verdict_and_what_the_data_decide(rig, data):
    rig.propose(name="b", by="ann")
    for start in (1000, 2000, 3000):
        ids = [start + each for each in data.ids]
        rig.observe(ids=ids, y=data.y, features={"b": data.b})
        rig.wait(1)
    assert told(rig, "action", "status", "by", "kind") == [
        ("propose", "pending", "ann", "field"),
        ("propose", "accepted", "ann", "field"),
        ("review", "confirmed", None, None),
    ]


def test_a_block_keeps_its_order_and_what_each_was_declared_to_be(rig, data):
    names, levels = ["x", "real", "z"], [each % 3 for each in data.ids]
    rig.propose(names=names, ids=data.ids, values=[data.noise, data.b, levels], categorical=["z"])
    assert told(rig, "number", "name", "status", "kind", "declared") == [
        (1, "x", "rejected", "backfill", None),
        (2, "real", "accepted", "backfill", None),
        (3, "z", "rejected", "backfill", "category"),
    ]


def test_orders_are_entries_with_their_terms_but_questions_are_not(rig):
    rig.order("transfer", giver="shared", taker="people", share=0.25, by="ann")
    rig.order("configure", settings={"max_bid": 0.02}, ref="#7")
    rig.order("evaluate")
    rig.order("configure", settings={"categorical": [f"field_{n}" for n in range(500)]})
    rig.order("reset", by="bob")
    reset, long, configure, transfer = entries(rig, status="done")
    assert (reset.action, reset.by, reset.name) == ("reset", "bob", "")
    assert (configure.ref, transfer.by, transfer.source) == ("#7", "ann", "people")
    assert '"max_bid": 0.02' in configure.reason
    assert '"share": 0.25' in transfer.reason
    assert len(long.reason) < 1200


def test_a_duplicate_adds_nothing_however_it_is_answered(rig):
    for _ in range(2):
        rig.propose(id="small", name="a")
        flood(rig, "n", 3000, id="too large to keep its answer")
        rig.order("reset", id="order")
    assert rig.view["counts"]["repeats"] == 3
    assert any(each["code"] == "repeat" for each in rig.decisions[-2]["candidates"])
    assert page(rig).entries[0].number == 3002


def test_figures_are_shown_only_if_they_were_disclosed_then_and_are_now(rig):
    rig.propose(name="noise")
    rig.order("configure", settings={"disclosure": "full"})
    (answer,) = rig.propose(name="a")
    figures = "p_value", "gain", "gain_interval"
    exact = answer["p_value"], answer["gain"], tuple(answer["gain_interval"])
    assert told(rig, *figures, name="a") == [exact]
    assert told(rig, *figures, name="noise") == [(None, None, None)]
    rig.order("configure", settings={"disclosure": "rounded"})
    ((p_value, gain, (low, high)),) = told(rig, *figures, name="a")
    assert (p_value, gain) == (None, None)
    assert low == round(low, 2) < exact[2][0] < exact[2][1] < high == round(high, 2)


def test_any_query_gives_what_a_plain_filter_gives(rig, small_volumes):
    draw = random.Random(0)
    names = ["a", "noise", "Größe", "grosse", "CAFÉ", "cafe\u0301_2", "line\nbreak", "%*[", "東京"]
    people = [None, "Zoë", "zoe", "ann"]
    for step in range(40):
        who = {"by": draw.choice(people), "ref": draw.choice([None, "#1", "#12"])}
        if step % 8 == 7:
            rig.order("retire", name="a", **who)
        elif step % 8 == 3:
            rig.propose(name=f"e{step}", expression="abs(noise)", **who)
        else:
            rig.propose(names=draw.sample(names, 3), source=draw.choice(people), **who)
    everything = page(rig, limit=1000).entries
    assert [each.number for each in everything] == list(range(len(everything), 0, -1))

    def plain(text):
        letters = unicodedata.normalize("NFD", (text or "").casefold())
        return "".join(each for each in letters if unicodedata.category(each) != "Mn")

    def meets(entry, key, value):
        if key == "search":
            texts = entry.name, entry.expression, entry.source, entry.by, entry.ref
            return any(plain(value) in plain(text) for text in texts)
        return entry.status in value.split(",") if key == "status" else getattr(entry, key) == value

    conditions = {
        "name": [*names, "cafe", "absent"],
        "search": ["cafe", "GRÖSS", "zoë", "ABS(", "#1", "e\nb", "a\nn", "*[", "京", "absent"],
        "status": ["accepted", "pending", "rejected,retired", "held"],
        "by": people[1:],
        "source": people[1:],
        "ref": ["#1", "#12"],
    }
    queries = [{key: value} for key, values in conditions.items() for value in values]
    queries += [draw.choice(queries) | draw.choice(queries) for _ in range(100)]
    for query in queries:
        expected = [e for e in everything if all(meets(e, *each) for each in query.items())]
        found = pages(rig, limit=7, **query)
        assert [entry for each in found for entry in each.entries] == expected, query
        assert len(found) == max(1, -(-len(expected) // 7)), query
    assert {each.name for each in entries(rig, search="cafe")} == {"CAFÉ", "cafe\u0301_2"}


def test_an_unknown_status_is_refused(rig):
    with pytest.raises(InputError, match="'acepted' is no status; use accepted"):
        page(rig, status="held,acepted")


def test_old_rejections_are_dropped_and_counted_but_no_acceptance(rig, small_volumes, monkeypatch):
    keep(monkeypatch, entries=20)
    start = rig.now
    rig.propose(name="a")
    for block in range(10):
        rig.wait(1)
        flood(rig, f"n{block}_", 7)
    found = page(rig)
    assert [each.number for each in found.entries] == [*range(71, 50, -1), 1]
    assert (found.forgotten, found.forgotten_until) == (49, start + 7)
    assert [each.number for each in page(rig, before=30).entries] == [1]
    rig.restart()
    assert rig.propose(name="noise")[0]["status"] == "rejected"


def test_its_bytes_are_bounded_whatever_people_write(rig, monkeypatch):
    keep(monkeypatch, size=100_000)
    draw = random.Random(0)
    for _ in range(12):
        rig.propose(names=[draw.randbytes(50).hex() for _ in range(500)])
    assert sum(map(len, rig.store.tables[0, TABLE].values())) < 101_000
    assert page(rig).forgotten + len(entries(rig, limit=1000)) == 6000


def test_it_outlives_redis_by_the_journal_and_by_a_snapshot(rig, small_volumes, monkeypatch):
    keep(monkeypatch, entries=30)
    for step in range(60):
        rig.propose(name="a" if step == 5 else "noise", by=f"p{step}")
    before, values = page(rig), dict(rig.store.tables[0, TABLE])
    replay = Replay(rig, rig.settings, 0)  # It commits 50 records at a time, and the rig each one.
    assert list(replay.run())
    assert replay.store.tables[0, TABLE] == values

    rig.wait(rig.settings.snapshot_seconds)
    head = checker.manifests(rig, rig.settings)[0].head
    rig.firsts[Place(rig.topics.journal, 0)], rig.store = head.offset, MemoryStore()
    rig.restart()
    rig.settle()
    assert page(rig) == before
    assert before.forgotten


def test_it_is_exported_and_deleted_with_its_model(rig, small_volumes):
    rig.propose(name="a", by="ann")
    flood(rig, "n", 5)
    before, content = page(rig).entries, export_model(rig.store, rig.settings, "m")
    append_import(rig, rig.settings, "copy", content, import_id="i", replace=False)
    rig.order("delete")
    imported, *rest = page(rig, "copy").entries
    assert (imported.action, imported.number, rest) == ("import", 7, before)
    assert page(rig) is None
    assert rig.store.tables[0, TABLE] == {}
    rig.propose(name="anew")
    assert (told(rig, "number", "name"), page(rig).forgotten) == ([(1, "anew")], 0)


def during_a_search(rig, monkeypatch, happen):
    """Let something happen just before the first read of a volume."""
    get, left = rig.store.get, [happen]

    def interrupted(partition, table, keys, most_bytes=None):
        if left and "/index/" in keys[0]:
            left.pop()()
        return get(partition, table, keys, most_bytes)

    monkeypatch.setattr(rig.store, "get", interrupted)
    found = page(rig)
    assert not left
    return found


def test_a_search_bears_with_volumes_that_are_dropped_meanwhile(rig, small_volumes, monkeypatch):
    keep(monkeypatch, entries=8)
    for prefix in "xy":
        flood(rig, prefix, 4)
    found = during_a_search(rig, monkeypatch, lambda: flood(rig, "z", 4))
    assert ([each.name for each in found.entries], found.forgotten) == (["y3", "y2", "y1", "y0"], 4)


def test_a_search_never_mixes_two_lives_of_a_model(rig, small_volumes, monkeypatch):
    flood(rig, "old", 4, by="ann")
    flood(rig, "older", 1, by="ann")

    def begin_anew():
        rig.order("delete")
        flood(rig, "new", 4, by="bob")

    found = during_a_search(rig, monkeypatch, begin_anew)
    assert [each.by for each in found.entries] == ["bob"] * 4


@pytest.mark.parametrize(
    "key", ["extent", "routine/index/0", "routine/answers/0", "lasting/slip/0"]
)
def test_a_lost_value_is_reported_and_then_mended(rig, small_volumes, key):
    rig.propose(name="a")
    flood(rig, "n", 4)
    before = page(rig)
    del rig.store.tables[0, TABLE][key]
    with pytest.raises(Damaged, match="ledger"):
        page(rig)
    rig.wait(rig.settings.snapshot_seconds)
    assert page(rig) == before


def test_a_ledger_that_was_lost_with_its_model_is_not_shown_as_empty(rig):
    rig.propose(name="a")
    journal = Place(rig.topics.journal, 0)
    rig.firsts[journal], rig.store = len(rig.messages[journal]), MemoryStore()
    rig.restart()
    rig.propose(name="noise")
    with pytest.raises(Damaged, match=r"ledger is missing\. The journal no longer reaches back"):
        page(rig)
