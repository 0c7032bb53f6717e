"""Vectors as candidates, and the gains, vetoes and shapes that are published."""

import json

import numpy as np
import pyarrow as pa
import pytest

from stream_app.client import messages
from stream_app.engine.data.candidates import to_candidates
from stream_app.engine.data.rows import to_rows
from stream_app.runtime.directory import Directory
from stream_app.wire import limits
from tests.runtime.rig import ROOM, Rig

RNG = np.random.default_rng(3)
E, A = RNG.normal(size=(1000, 4)), RNG.normal(size=1000)
Y = (E[:, 0] - E[:, 3] + A + RNG.normal(size=1000)).tolist()
IDS = list(map(str, range(1000)))
BACKFILL = {"name": "emb", "ids": IDS, "values": E.tolist()}


def with_rows(**settings):
    rig = Rig(retrain_on="accepted", **settings)
    rig.observe(ids=IDS, y=Y)
    return rig


def codes(answers):
    return [each["code"] for each in answers]


def arrow(table, **header):
    table = table.replace_schema_metadata({"stream_app": json.dumps({"model": "m", **header})})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def test_a_vector_is_one_test_and_a_pipeline_is_told_its_width():
    rig = with_rows()
    assert codes(rig.propose(**BACKFILL)) == ["significant"]
    rig.restart()
    rig.settle()
    rig.wait(10)
    (feature,) = rig.view["selected"]
    assert (feature["shape"], len(feature["estimates"]), rig.view["tested"]) == ("vector", 4, 1)
    (retrain,) = rig.data(rig.topics.retrain)
    assert (retrain["features"], retrain["vectors"], retrain["curves"]) == (["emb"], {"emb": 4}, [])


def test_a_curve_is_named_as_one():
    rig = Rig(shape="auto", retrain_on="accepted")
    rig.observe(y=(A**2 + E[:, 0]).tolist(), features={"a": A.tolist()})
    rig.propose(name="a")
    rig.wait(10)
    assert rig.view["selected"][0]["shape"] == "curve"
    assert rig.data(rig.topics.retrain)[0]["curves"] == ["a"]


@pytest.mark.parametrize("cells", [(10**6, 10**6), (1_000, 10**6), (1_000, 1_500), (10**6, 1_500)])
def test_json_arrow_and_parts_give_the_same_verdicts(monkeypatch, cells):
    table = {"a": A, "emb": E, "word": np.where(A > 0, "up", "down").astype(object)}
    table["emb"] = np.where(np.arange(1000)[:, None] < 5, np.nan, E)
    expected = with_rows().propose(
        names=list(table), ids=IDS, values=[each.tolist() for each in table.values()]
    )
    monkeypatch.setattr(messages, "_JSON_CELLS", cells[0])
    monkeypatch.setattr(messages, "_MESSAGE_CELLS", cells[1])
    rig, candidates = with_rows(), to_candidates(table, None, frozenset())
    for event in messages.backfill_events({"model": "m", "id": "i"}, candidates, IDS, ROOM):
        for message in event.messages:
            rig.send(rig.topics.candidates, message)
            rig.restart()
    assert [answer for each in rig.decisions for answer in each["candidates"]] == expected
    assert codes(expected) == ["significant", "significant", "not_significant"]


def test_a_pending_vector_is_topped_up_and_tested_once_its_rows_come():
    rig = Rig()
    assert codes(rig.propose(name="emb", ids=IDS[:400], values=E[:400].tolist())) == [
        "waiting_for_rows"
    ]
    assert codes(rig.propose(name="emb", ids=IDS[400:], values=E[400:].tolist()))[0] == "merged"
    rig.restart()
    rig.observe(ids=IDS, y=Y)
    assert (rig.view["tested"], rig.decisions[-1]["candidates"][0]["rows"]) == (1, 1000)


@pytest.mark.parametrize("form", ["rows", "json", "arrow", "lists"])
def test_a_carried_vector_waits_for_its_rows(form):
    rig = Rig()
    assert codes(rig.propose(name="emb")) == ["waiting_for_rows"]
    pairs = zip(Y, E.tolist(), strict=True)
    struct = pa.StructArray.from_arrays([pa.array([None, *E[1:].tolist()])], ["emb"])
    sent = {
        "rows": [{"model": "m", "y": y, "features": {"emb": e}} for y, e in pairs],
        "json": [{"model": "m", "y": Y, "features": {"emb": E.tolist()}}],
        "arrow": messages.observation_messages("m", to_rows(Y, {"emb": E}), ROOM),
        "lists": [arrow(pa.table({"y": Y, "features": struct}))],
    }
    rig.send(rig.topics.observations, *sent[form])
    assert [(each["name"], each["shape"]) for each in rig.view["selected"]] == [("emb", "vector")]


def test_a_selected_vector_takes_top_ups_of_its_own_width_and_so_do_held_out_rows():
    rig = with_rows(holdout=0.3, min_rows=200, disclosure="full")
    rig.propose(name="emb", ids=IDS[:500], values=E[:500].tolist())
    assert codes(rig.propose(**BACKFILL)) == ["topped_up"]
    before = rig.order("evaluate")["evaluation"]
    assert (rig.view["selected"][0]["coverage"], before["overfit"]) == (1, False)
    for values in (A.tolist(), E[:, :3].tolist()):
        assert codes(rig.propose(name="emb", ids=IDS, values=values)) == ["wrong_type"]
    assert rig.order("evaluate")["evaluation"] == before


def test_a_leaking_vector_is_held_and_released():
    rig = with_rows()
    leak = np.column_stack((E, Y + 0.01 * A)).tolist()
    assert codes(rig.propose(name="emb", ids=IDS, values=leak)) == ["suspected_leak"]
    rig.restart()
    assert codes(rig.order("release", name="emb")["candidates"]) == ["significant"]


def test_algorithm_1_skips_a_vector_and_says_how_to_move():
    rig = with_rows(algorithm=1)
    rig.observe(ids=IDS, features={"carried": E.tolist()})
    answers = rig.propose(**BACKFILL) + rig.propose(name="carried", vector=True)
    answers += rig.propose(name="carried")  # Release 1 let this wait.
    assert [each["status"] for each in answers] == ["skipped", "skipped", "pending"]
    assert all("configure MODEL algorithm=2" in each["reason"] for each in answers)
    rig.order("configure", settings={"algorithm": 2})
    assert rig.view["accepted"] == 1


def test_a_vector_that_the_window_has_no_room_for_spends_nothing(monkeypatch):
    rig = with_rows()
    rig.observe(ids=IDS, features={"a": A.tolist()})
    monkeypatch.setattr(limits, "COLUMNS", 4)
    assert (codes(rig.propose(**BACKFILL)), rig.view["tested"]) == (["too_large"], 0)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"values": [[1, 2], [3]]}, "wrong_type"),
        ({"values": [[1, 2], 3]}, "wrong_type"),
        ({"values": [3, [1, 2]]}, "wrong_type"),
        ({"values": [[1, "word"], [3, 4]]}, "wrong_type"),
        ({"values": [[], []]}, "wrong_type"),
        ({"values": [1, 2], "vector": True}, "wrong_type"),
        ({"values": [[1, 2], [3, 4]], "categorical": True}, "invalid"),
        ({"values": [[0] * 1001, None]}, "too_large"),
        ({"values": [[1, 2], None], "name": "n" * 200}, "too_large"),
        ({"values": [[0] * 1000] + [None] * 2000, "ids": list(range(2001))}, "too_large"),
    ],
)
def test_a_bad_vector_gets_a_dead_letter(fields, reason):
    rig = Rig()
    assert rig.propose(**{"name": "emb", "ids": [1, 2]} | fields) == []
    assert [each["reason"] for each in rig.data(rig.topics.dead_letters)] == [reason]


@pytest.mark.parametrize(
    ("lists", "reason"),
    [
        ([[1.0, 2.0], [3.0]], "length_mismatch"),
        ([["a"], ["b"]], "wrong_type"),
        ([[[1.0]], [[2.0]]], "wrong_type"),
        ([[1.0], [np.inf]], "not_finite"),
        ([[None] * 1_000_001, None], "too_large"),
    ],
)
def test_a_bad_vector_in_arrow_gets_a_dead_letter(lists, reason):
    rig = Rig()
    rig.send(rig.topics.candidates, arrow(pa.table({"id": [1, 2], "emb": lists})))
    assert [each["reason"] for each in rig.data(rig.topics.dead_letters)] == [reason]


def test_gains_follow_disclosure_and_algorithm_1_has_none():
    def answers(rig):
        values = [A.tolist(), E[:, 1].tolist(), [1] * 1000]
        return rig.propose(names=["a", "noise", "constant"], ids=IDS, values=values)

    def details(found):
        return [sorted(each.keys() & {"gain", "gain_interval", "veto"}) for each in found]

    rig = with_rows(disclosure="full")
    full, rounded = answers(rig), answers(with_rows())
    assert details(full) == [["gain", "gain_interval"], ["gain"], []]
    assert details(rounded) == [["gain_interval"], [], []]
    assert details(answers(with_rows(algorithm=1, disclosure="full"))) == [[], [], []]
    (low, high), outer = full[0]["gain_interval"], rounded[0]["gain_interval"]
    assert outer[0] < low < full[0]["gain"] < high < outer[1]
    assert list(rig.view["selected"][0]["gain_interval"]) == outer

    rig.order("configure", settings={"disclosure": "rounded"})
    past = Directory(rig.store, 1).history("m").decisions[0].candidates[0]
    assert (past.gain, list(past.gain_interval)) == (None, outer)


def test_a_veto_is_named():
    (answer,) = with_rows(min_gain=0.9).propose(name="a", ids=IDS, values=A.tolist())
    assert (answer["status"], answer["veto"]) == ("rejected", "min_gain")
