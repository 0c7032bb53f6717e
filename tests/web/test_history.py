"""A model's stored history, through the production runtime."""

import msgspec
import numpy as np
import pytest

from stream_app.runtime.directory import Directory
from stream_app.runtime.journal.audit import Replay
from stream_app.runtime.journal.transfer import append_import, export_model
from stream_app.runtime.storage import tables
from tests.runtime.rig import Rig

ROWS = 600
A, B, ERROR = np.random.default_rng(0).normal(size=(3, ROWS))


@pytest.fixture
def rig():
    rig = Rig()
    observe(rig, 0)
    return rig


def observe(rig, first_id):
    ids = list(range(first_id, first_id + ROWS))
    rig.observe(ids=ids, y=(A + B + ERROR).tolist(), features={"a": A.tolist(), "b": B.tolist()})


def history(rig, model="m"):
    return msgspec.json.decode(msgspec.json.encode(Directory(rig.store, 1).history(model)))


def stored_table(store):
    return store.read(0, [tables.model_table(tables.HISTORY, "m")])[0]


def test_it_holds_what_was_published_and_outlives_a_restart(rig):
    start = rig.now
    for name in ("a", "b"):
        rig.wait(10)
        rig.propose(name=name)
        rig.restart()
    past, published = history(rig), [each["candidates"] for each in rig.decisions]
    assert [each["candidates"] for each in past["decisions"]] == published
    assert [(each["time"] - start, each["name"]) for each in past["acceptances"]] == [
        (10, "a"),
        (20, "b"),
    ]
    assert [(each["time"] - start, each["wealth"]) for each in past["points"]] == [
        (0, 0.05),
        (10, published[0][0]["wealth"]),
        (20, published[1][0]["wealth"]),
    ]
    assert past["points"][-1]["next_bid"] == past["model"]["next_bid"]


def test_it_follows_the_prediction_error(rig):
    rig.propose(name="a")
    for step in range(1, 4):
        rig.wait(1)
        observe(rig, step * ROWS)
    past = history(rig)
    assert past["points"][-1]["error"] == past["model"]["prediction_error"]
    assert past["points"][-1]["error"] == pytest.approx(2**0.5, rel=0.15)  # b and the noise


def test_it_is_the_same_wherever_the_commits_fell(rig):
    for step, name in enumerate(["a", "a", "b", *["missing"] * 60]):
        rig.wait(0.4 * (step % 5))
        rig.propose(name=name)
    observe(rig, ROWS)
    replay = Replay(rig, rig.settings, 0)  # It commits 50 records at a time, and the rig each one.
    assert list(replay.run())
    assert stored_table(replay.store) == stored_table(rig.store) != {}


def test_its_bid_follows_a_transfer(rig):
    rig.propose(name="a")
    before = rig.view["next_bid"]
    rig.order("transfer", giver="shared", taker="ana", share=0.5)
    assert history(rig)["points"][-1]["next_bid"] == rig.view["next_bid"] < before


def test_it_is_bounded_and_thins_out_with_age():
    rig = Rig(window=100)
    for _ in range(700):
        rig.now += 1
        rig.order("transfer", giver="shared", taker="ana", share=0.001)
    past = history(rig)
    ages = [rig.now - each["time"] for each in past["points"]]
    assert ages[-300:] == list(range(299, -1, -1))
    assert ages[0] > 670
    assert len(ages) == len(stored_table(rig.store)) - 50 <= 300 + 700 / 30 + 2
    assert [each["sequence"] for each in past["decisions"]] == list(range(651, 701))


def test_rows_that_change_no_figure_write_nothing_and_the_series_still_reaches_them(rig):
    start, before = rig.now, stored_table(rig.store)
    for _ in range(3):
        rig.restart()
        rig.now += 40
        rig.observe(y=1)
    assert stored_table(rig.store) == before
    first, last = history(rig)["points"]
    assert (first["time"], last) == (start, first | {"time": start + 120})


def test_a_large_block_keeps_its_acceptance_and_counts_the_rest(rig):
    noise = np.random.default_rng(1).normal(size=(200, ROWS)).round(2).tolist()
    block = {f"noise_{n}": column for n, column in enumerate(noise)} | {"real": A.tolist()}
    rig.propose(ids=list(range(ROWS)), names=list(block), values=list(block.values()))
    (digest,) = history(rig)["decisions"]
    assert [each["status"] for each in digest["candidates"]] == ["accepted"] + ["rejected"] * 19
    assert digest["left_out"] == {"rejected": 181}


def test_it_shows_p_values_only_while_the_model_discloses_them(rig):
    rig.order("configure", settings={"disclosure": "full"})
    rig.propose(name="a")
    assert "p_value" in history(rig)["decisions"][1]["candidates"][0]
    rig.order("configure", settings={"disclosure": "rounded"})
    assert "p_value" not in history(rig)["decisions"][1]["candidates"][0]


def test_it_is_exported_and_deleted_with_its_model(rig):
    rig.propose(name="a")
    before, content = history(rig), export_model(rig.store, rig.settings, "m")
    append_import(rig, rig.settings, "copy", content, import_id="i", replace=False)
    rig.order("delete")
    assert history(rig, "copy")["acceptances"] == before["acceptances"] != []
    assert history(rig) is None
    assert stored_table(rig.store) == {}
