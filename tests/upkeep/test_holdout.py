"""The reusable holdout in the service."""

import json
import re

import numpy as np
import pytest

from stream_app.cli.main import main
from stream_app.runtime.ports import Place
from stream_app.wire import stored
from stream_app.wire.journal import Record
from stream_app.wire.state import ModelState
from tests.upkeep.feed import Fed

EFFECTS = {"a": 1, "b": 0}


@pytest.fixture
def rig():
    """2,000 rows, of which about half are held out."""
    rig = Fed(window=2000, holdout=0.5)
    rig.rows = rig.feed(2000, **EFFECTS)
    return rig


def evaluate(rig, *features, **options):
    return rig.order("evaluate", features=features or None, **options)


def test_held_out_rows_and_their_updates_never_reach_selection(rig):
    training, held = rig.view["rows"], rig.view["holdout"]["rows"]
    assert training + held == 2000
    assert held == pytest.approx(1000, abs=100)
    rig.order("configure", settings={"holdout": 0.45})
    rig.restart()
    rig.observe(**rig.rows)
    rig.observe(ids=rig.rows["ids"], features={"late": rig.rows["y"]})
    assert (rig.view["rows"], rig.view["holdout"]["rows"], rig.view["waiting"]) == (
        training,
        held,
        0,
    )
    assert rig.propose(name="a")[0]["rows"] == training


def test_rows_with_no_id_are_split_the_same_way_in_any_blocks():
    def held(cuts):
        rig = Fed(holdout=0.2)
        for part in np.split(np.arange(900.0), cuts):
            rig.observe(y=part.tolist())
        return rig.view["holdout"]["rows"]

    assert held([]) == held([1, 17, 500]) == pytest.approx(180, abs=40)


def test_a_backfill_does_not_wait_for_held_out_rows_and_can_be_evaluated(rig):
    (answer,) = rig.propose(name="copy", ids=rig.rows["ids"], values=rig.rows["features"]["a"])
    assert (answer["status"], answer["rows"]) == ("accepted", rig.view["rows"])
    rig.restart()
    assert evaluate(rig)["evaluation"]["value"] == pytest.approx(0.5, abs=0.1)


def test_an_overfitted_set_gets_the_held_out_rows_answer():
    rig, effects = Fed(holdout=0.5), {f"x{j}": 0 for j in range(200)}
    rig.feed(1000, **effects)
    before = rig.view["holdout"]["budget"]
    found = evaluate(rig, *effects)["evaluation"]
    assert (found["overfit"], found["charged"], found["budget"]) == (True, 1, before - 1)
    assert found["value"] < 0


def test_the_budget_runs_out_survives_all_else_and_grows_with_rows(rig):
    while not (answer := evaluate(rig, "a", plot=True))["refused"]:
        assert (answer["evaluation"]["charged"], len(answer["evaluation"]["residuals"])) == (50, 10)
    left = rig.view["holdout"]["budget"]
    assert left < 50
    rig.restart()
    rig.order("reset")
    for share in (0.49, 0.5):
        rig.order("configure", settings={"holdout": share})
    assert evaluate(rig, "a", plot=True)["note"] == answer["note"]
    held, rows = re.search(
        r"takes (\d+) more held-out rows.* about (\d+) ", answer["note"]
    ).groups()
    assert int(rows) == 2 * int(held)
    enough = rig.view["holdout"]["rows"] + int(held)
    rig.feed(int(held) - 1, **EFFECTS)
    while rig.view["holdout"]["rows"] < enough:
        assert rig.view["holdout"]["budget"] < 50
        rig.feed(1, **EFFECTS)
    assert not evaluate(rig, "a", plot=True)["refused"]
    rig.assert_replays()


def test_a_repeated_id_gives_the_same_answer_for_nothing(rig):
    rig.feed(1000, **EFFECTS)
    first = evaluate(rig, "a", plot=True, id="q")
    rig.restart()
    assert evaluate(rig, "a", plot=True, id="q") == first
    assert rig.view["holdout"]["budget"] == first["evaluation"]["budget"]
    other = evaluate(rig, "a", plot=True, id="r")
    assert other["evaluation"]["residuals"] != first["evaluation"]["residuals"]


def test_the_seed_is_the_journals_first_and_is_never_published(rig):
    evaluate(rig, "a")
    seed = stored.load(rig.store.tables[0, "states"]["m"], ModelState, "", "m").holdout.seed
    offers = [
        stored.load(m.value, Record, "").seed for m in rig.messages[Place(rig.topics.journal, 0)]
    ]
    assert len(set(offers)) == len(offers) > 1
    assert len(seed) == 32
    assert "seed" not in json.dumps([rig.view, rig.decisions])
    rig.order("delete")
    rig.observe(**rig.rows)
    assert stored.load(rig.store.tables[0, "states"]["m"], ModelState, "", "m").holdout.seed != seed


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ({"features": ["nothing"]}, "no row in the window carries"),
        ({}, "No feature is selected"),
        ({"features": ["a"], "metric": "accuracy"}, "two values"),
    ],
)
def test_a_bad_query_is_refused_and_costs_nothing(rig, order, message):
    before = rig.view["holdout"]
    assert message in rig.order("evaluate", **order)["note"]
    assert rig.view["holdout"] == before


@pytest.mark.parametrize(("share", "message"), [(0, "holds no rows out"), (0.2, "needs 708")])
def test_a_holdout_that_could_never_answer_says_so(share, message):
    rig = Fed(holdout=share)
    rig.feed(1000, **EFFECTS)
    assert message in evaluate(rig, "a", plot=True)["note"]


def test_plan_compares_shared_with_fresh_rows(capsys):
    assert main(["plan", "300", "--plots", "2", "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert plan == {"queries": 400, "rows_of_one": 100, "shared": 2_000, "fresh": 40_000}
    assert main(["plan", "0"]) == main(["plan", "5", "--tolerance", "nan"]) == 1
