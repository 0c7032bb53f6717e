"""A feature's life in a served model, with a restart between the steps."""

import numpy as np
import pytest

from stream_app.runtime.journal.audit import audit_partition
from stream_app.runtime.storage.memory_store import MemoryStore
from tests.runtime.rig import Rig


def said(answers):
    return [(each["status"], each["code"]) for each in answers]


def selected(rig):
    return {each["name"]: each for each in rig.view["selected"]}


def assert_rebuilds(rig):
    view, decisions, rig.store = rig.view, rig.decisions, MemoryStore()
    rig.restart()
    rig.settle()
    assert (rig.view, rig.decisions) == (view, decisions)
    assert [each.refuted for each in audit_partition(rig, rig.settings, 0, None, None)] == [[]]


def test_from_a_check_to_a_retirement(rig, data):
    backfill = {"name": "b", "ids": data.ids, "values": data.b, "check": True}
    assert said(rig.propose(id="ci", by="ann", **backfill)) == [("passed", "passed")]
    wealth = rig.view["wealth"]
    assert said(rig.propose(id="ci", by="bob", **backfill)) == [("passed", "passed")]
    assert (rig.view["passed"], rig.view["selected"], rig.view["wealth"]) == (["b"], [], wealth)
    rig.order("pause")
    assert "paused" in rig.order("adopt", name="b")["note"]
    rig.order("resume")
    rig.restart()
    assert said(rig.order("adopt", name="b")["candidates"]) == [("accepted", "adopted")]
    assert selected(rig)["b"]["gain_interval"]
    assert rig.order("adopt", name="b")["refused"]
    assert said(rig.propose(**backfill)) == [("skipped", "already_selected")]
    rig.restart()
    assert said(rig.order("retire", name="b")["candidates"]) == [("retired", "by_order")]
    assert (rig.view["selected"], rig.view["withheld"]) == ([], 1)
    assert rig.order("retire", name="b")["refused"]
    rig.restart()
    assert rig.propose(name="a")[0]["wealth"] == wealth + 0.05
    assert [each["cause"] for each in rig.decisions].count("review") == 0


def test_a_journal_of_all_the_orders_replays(rig, data):
    rig.propose(name="b", ids=data.ids, values=data.b, check=True)
    assert "was of no formula" in rig.order("adopt", name="b", expression="a")["note"]
    rig.order("adopt", name="b")
    rig.propose(name="b", expression="a", replace=True)
    assert "got an account" in rig.order("transfer", giver="shared", taker="ann", share=0.5)["note"]
    assert rig.order("transfer", giver="ann", taker="shared", amount=1)["refused"]
    rig.order("retire", name="b")
    assert_rebuilds(rig)


def test_a_pending_check_selects_nothing_and_is_not_merged_with_a_proposal(rig, data):
    rig.propose(id="asks", name="b", ids=data.ids[:300], values=data.b[:300], check=True)
    assert (
        said(rig.propose(name="b", ids=data.ids[300:600], values=data.b[300:600]))[0][0]
        == "pending"
    )
    rig.propose(name="b", ids=data.ids[600:], values=data.b[600:], check=True)
    assert (rig.view["passed"], rig.view["selected"]) == (["b"], [])


def test_a_second_person_cannot_overwrite_a_feature_but_a_row_corrects_itself(rig, data):
    rig.order("configure", settings={"disclosure": "full"})
    rig.propose(name="b", ids=data.ids, values=data.b, source="ann")
    before = selected(rig)
    for source in ("bob", "ann"):
        rig.restart()
        answers = rig.propose(name="b", ids=data.ids, values=data.noise, source=source)
        assert said(answers) == [("skipped", "name_in_use")]
    answers = rig.propose(name="b", ids=data.ids, values=data.noise, source="bob", replace=True)
    assert (said(answers), selected(rig)) == ([("rejected", "not_significant")], before)
    rig.observe(id=0, features={"b": 50})
    assert selected(rig) != before


@pytest.mark.parametrize("checked", [False, True])
def test_a_replacement_reaches_the_holdout_and_is_told_after_the_retirement(data, checked):
    rig = Rig(holdout=0.3, disclosure="full")
    rig.observe(ids=data.ids, y=data.y)
    rig.propose(name="x", ids=data.ids, values=[-1e3 * each for each in data.a])
    rig.propose(name="x", ids=data.ids, values=data.b, replace=True, check=checked)
    if checked:
        rig.restart()
        rig.order("adopt", name="x")
    assert [said(each["candidates"])[0][0] for each in rig.decisions[-2:]] == [
        "retired",
        "accepted",
    ]
    assert selected(rig)["x"]["gain_interval"]
    evaluation = rig.order("evaluate")["evaluation"]
    assert (evaluation["value"] > 0.2, evaluation["overfit"]) == (True, False)


def test_algorithm_1_cannot_replace_or_add_a_source_but_can_transfer(data):
    rig = Rig(algorithm=1)
    rig.observe(y=data.y, features={"a": data.a})
    rig.propose(name="a")
    assert said(rig.propose(name="a", expression="2 * a", replace=True)) == [
        ("skipped", "old_algorithm")
    ]
    assert "transfer" in rig.order("configure", settings={"sources": {"ann": 0.5}})["note"]
    rig.order("transfer", giver="shared", taker="ann", amount=0.01)
    assert rig.view["accounts"][1]["wealth"] == pytest.approx(0.01)


@pytest.mark.parametrize(
    "order",
    [
        {"action": "adopt"},
        {"action": "adopt", "name": "a", "expression": "a^2"},
        {"action": "retire", "name": "a", "expression": "a"},
        {"action": "transfer", "giver": "a", "amount": 0.1},
        {"action": "transfer", "giver": "a", "taker": "b"},
        {"action": "transfer", "giver": "a", "taker": "b", "share": 2},
        {"action": "pause", "amount": 0},
    ],
)
def test_a_malformed_order_is_a_dead_letter(order):
    rig = Rig()
    rig.send(rig.topics.control, {"model": "m", **order})
    assert (len(rig.data(rig.topics.dead_letters)), rig.decisions) == (1, [])


def half_labelled(data, **defaults):
    rig = Rig(min_rows=300, backfill_seconds=0, **defaults)
    rig.observe(ids=data.ids, features={"a": data.a})
    rig.observe(ids=data.ids[:500], y=data.y[:500])
    return rig


def coverage_once_labelled(rig, data):
    rig.restart()
    rig.observe(ids=data.ids[500:], y=data.y[500:])
    return selected(rig)["b"]["coverage"]


@pytest.mark.parametrize(("algorithm", "coverage"), [(1, 0.5), (2, 1)])
def test_a_backfill_waits_with_the_rows_that_await_a_label(data, algorithm, coverage):
    rig = half_labelled(data, algorithm=algorithm)
    (answer,) = rig.propose(name="b", ids=data.ids, values=data.b)
    assert ("500 of its values were not kept" in answer["reason"]) == (algorithm == 1)
    assert coverage_once_labelled(rig, data) == coverage
    assert (rig.view["received"], rig.view["counts"]["observations"]) == (1000, 2000)


def test_a_top_up_of_waiting_rows_alone_is_answered_at_once_and_changes_no_value(data):
    rig = half_labelled(data, disclosure="full")
    rig.propose(name="b", ids=data.ids[:500], values=data.b[:500])
    for values in (data.b, data.noise):
        (answer,) = rig.propose(name="b", ids=data.ids[500:], values=values[500:])
        assert (answer["code"], answer["rows"]) == ("topped_up", 500)
    assert coverage_once_labelled(rig, data) == 1
    slope = np.polyfit(data.b, data.y, 1)[0]
    assert selected(rig)["b"]["estimates"][0]["value"] == pytest.approx(slope, rel=1e-9)


def test_a_revised_check_succeeds_the_values_that_waited_or_have_joined_since(data):
    rig = half_labelled(data, disclosure="full")
    rough = np.add(data.b, data.noise).tolist()
    rig.propose(name="b", ids=data.ids, values=rough, check=True)
    rig.observe(ids=data.ids[500:700], y=data.y[500:700])
    assert said(rig.propose(name="b", ids=data.ids, values=data.b, check=True))[0][0] == "passed"
    rig.order("adopt", name="b")
    rig.observe(ids=data.ids[700:], y=data.y[700:])
    slope = np.polyfit(data.b, data.y, 1)[0]
    assert selected(rig)["b"]["estimates"][0]["value"] == pytest.approx(slope, rel=1e-9)


def test_a_rejected_backfill_leaves_nothing_with_the_waiting_rows(data):
    rig = half_labelled(data)
    before = dict(rig.store.tables[0, "waiting:m"])
    assert said(rig.propose(name="b", ids=data.ids, values=data.noise))[0][0] == "rejected"
    assert rig.store.tables[0, "waiting:m"] == before


def test_labels_that_trickle_in_do_not_put_off_a_verdict(data):
    rig = half_labelled(data)
    rig.order("configure", settings={"backfill_seconds": 30})
    assert said(rig.propose(name="b", ids=data.ids, values=data.b))[0][0] == "pending"
    for row in range(500, 504):
        rig.wait(10)
        rig.observe(id=row, y=data.y[row])
    assert list(selected(rig)) == ["b"]


def test_a_row_is_received_once_however_many_events_bring_it(data):
    rig = Rig(holdout=0.3)
    rig.observe(ids=data.ids[:100], y=data.y[:100])
    for name in ("a", "b"):
        rig.observe(ids=data.ids[:200], features={name: data.a[:200]})
    rig.observe(ids=data.ids[100:150], y=data.y[100:150])
    rig.observe(y=data.y[:7])
    assert rig.view["received"] == 207
