"""What the service publishes about its features' standing."""

import json
import re

import numpy as np
import pytest

from stream_app.runtime.ports import Place
from tests.upkeep.feed import Fed


@pytest.fixture
def rig():
    """`a` and `b` have just been accepted."""
    rig = Fed()
    rig.feed(1000, a=1, b=1, noise_field=0)
    rig.propose(names=["a", "b"])
    return rig


def test_each_change_is_an_event_and_retraining_follows_the_confirmed(rig):
    rig.wait(100)
    assert (rig.retrains, rig.view["selected"][0]["state"]) == ([], "provisional")
    for b in (1, 0):
        rig.feed(2000, a=1, b=0.3 * b)
        rig.restart()
        rig.settle()
        rig.wait(6)
    assert rig.told("review") == [("a", "confirmed"), ("b", "confirmed"), ("b", "retired")]
    assert [len(each["candidates"]) for each in rig.decisions[1:4]] == [1, 1, 1]
    changes = [(each["features"], each["added"], each["removed"]) for each in rig.retrains]
    assert changes == [(["a", "b"], ["a", "b"], []), (["a"], [], ["b"])]
    assert (rig.view["confirmed"], rig.view["version"]) == (["a"], rig.retrains[-1]["version"])
    rig.assert_replays()


@pytest.mark.parametrize("retrain_on", ["confirmed", "accepted"])
def test_twenty_acceptances_in_a_burst_give_one_retrain_event(retrain_on):
    rig, effects = Fed(retrain_on=retrain_on), {f"x{j}": 1 for j in range(20)}
    rig.feed(1000, **effects)
    for name in effects:
        rig.propose(name=name)
        rig.wait(0.2)
    for _ in range(10):
        rig.feed(200, **effects)
        rig.wait(1)
    rig.wait(100)
    assert [each["features"] for each in rig.retrains] == [list(effects)]


def test_drift_triggers_one_retraining_with_a_new_version(rig):
    rig.feed(2000, a=1, b=1)
    rig.wait(6)
    assert rig.view["prediction_error"] == pytest.approx(1, abs=0.1)
    rig.feed(1700, a=-1, b=1)
    assert rig.view["drifting"]
    rig.restart()
    rig.feed(5000, a=-1, b=1)
    rig.wait(6)
    first, second = rig.retrains
    assert (first["drift"], second["drift"], second["features"]) == (False, True, ["a", "b"])
    assert second["version"] > first["version"]
    assert (rig.view["drifting"], rig.view["counts"]["drifts"]) == (False, 1)
    assert [each["cause"] for each in rig.decisions].count("drift") == 1
    rig.assert_replays()


def test_a_backlog_from_before_the_proposal_confirms_nothing(rig):
    rig.now -= 60
    rig.feed(2000, a=1, b=1)
    rig.now += 61
    assert rig.view["confirmed"] == []
    rig.feed(300, a=1, b=1)
    assert rig.view["confirmed"] == ["a", "b"]


def test_a_backfill_that_new_rows_never_carry_is_reported():
    rig = Fed()
    rows = rig.draw(1000, a=1)
    rig.observe(ids=rows["ids"], y=rows["y"])
    rig.propose(name="a", ids=rows["ids"], values=rows["features"]["a"])
    rig.feed(800, other=1)
    assert rig.told("review") == [("a", "uncarried")]
    assert rig.view["selected"][0]["state"] == "uncarried"


def test_the_models_own_proposals_are_published_and_confirmed():
    rig = Fed(interactions=True)
    for names in (["a", "b"], None):
        rows = rig.draw(1000, a=1, b=1)
        rows["y"] = (rows["y"] + np.multiply(*rows["features"].values())).tolist()
        rig.observe(**rows)
        if names:
            rig.propose(names=names)
    rig.wait(6)
    assert ("a * b", "accepted") in rig.told("revisit")
    assert rig.retrains[0]["expressions"] == {"a * b": "`a` * `b`"}
    rig.assert_replays()


def test_rejections_look_alike_whatever_their_sign_and_size():
    def published(correlation):
        rig = Fed()
        rows = rig.feed(1000, a=1)
        rig.propose(name="a")
        values = np.random.default_rng(1).normal(size=1000) + correlation * np.array(rows["y"])
        (answer,) = rig.propose(name="c", id="c", ids=rows["ids"], values=values.tolist())
        assert answer["status"] == "rejected"
        history = rig.store.tables[0, "history:m"]
        return rig.messages[Place(rig.topics.decisions, 0)], rig.view, history

    assert published(0.04) == published(0) == published(-0.04)


def test_estimates_are_rounded_unless_the_model_opens_full_detail(rig):
    (estimate,) = rig.view["selected"][0]["estimates"]
    assert re.fullmatch(r"[01]\.\d\d? 0\.0\d", f"{estimate['value']} {estimate['error']}")
    assert "p_value" not in json.dumps(rig.decisions)
    rig.order("configure", settings={"disclosure": "full"})
    (full,) = rig.view["selected"][0]["estimates"]
    assert 0 < abs(full["value"] - estimate["value"]) < full["error"]
    assert 0 < rig.propose(name="noise_field")[0]["p_value"] < 1
