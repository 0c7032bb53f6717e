"""Shipping, and the holdout of a model with a family, a baseline, weights or entities."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from tests.runtime.rig import Rig


def served(rig):
    ((loaded, _),) = rig.node._capacity._idle.values()
    return loaded.model


def send(rig, y, ids=None, **features):
    lists = {name: column.tolist() for name, column in features.items()}
    rig.observe(y=None if y is None else y.tolist(), features=lists, ids=ids)


def evaluate(rig, *features, **fields):
    answer = rig.order("evaluate", features=list(features) or None, **fields)
    assert not answer["refused"], answer["note"]
    return answer["evaluation"]


@pytest.mark.parametrize("how", ["named", "absorbed"])
@pytest.mark.parametrize("retrain_on", ["confirmed", "accepted"])
def test_shipping_a_confirmed_feature_triggers_nothing_and_it_stays_listed(how, retrain_on):
    rig, rng = Rig(baseline="score", window=2000, retrain_on=retrain_on), np.random.default_rng(0)

    def flow(times, shipped):
        for _ in range(times):
            old, x, z, noise = rng.normal(size=(4, 1000))
            send(rig, old + x + z + noise, score=old + shipped * x, x=x, z=z)
            rig.wait(10)

    flow(2, False)
    rig.propose(name="x")
    flow(2, False)
    before = rig.data(rig.topics.retrain), rig.view["version"]
    if how == "named":
        rig.order("configure", settings={"baseline_inputs": ["x"]})
    flow(8, True)
    reviews = [each["candidates"][0] for each in rig.decisions if each["cause"] == "review"]
    assert [each["status"] for each in reviews] == ["confirmed", "shipped"]
    assert (rig.view["shipped"], rig.view["selected"][0]["state"]) == (["x"], "shipped")
    assert (rig.data(rig.topics.retrain), rig.view["version"]) == before

    rig.restart()
    assert rig.propose(name="x")[0]["status"] == "skipped"
    rig.propose(name="z")
    flow(2, True)
    last = rig.data(rig.topics.retrain)[-1]
    assert (last["features"], last["added"], last["removed"]) == (["x", "z"], ["z"], [])


@pytest.mark.parametrize("order", ["whole", "features first", "label first", "no ids"])
def test_no_entity_is_on_both_sides(order):
    rig, rng = Rig(groups=["user", "shop"], holdout=0.3), np.random.default_rng(1)
    features = {"user": rng.integers(200, size=2000), "shop": rng.integers(3, size=2000)}
    y, ids = rng.normal(size=2000), None if order == "no ids" else list(range(2000))
    halves = {
        "features first": [(None, features), (y, {})],
        "label first": [(y, {}), (None, features)],
    }
    for labels, fields in halves.get(order, [(y, features)]):
        rig.restart()
        send(rig, labels, ids, **fields)
    if ids:
        send(rig, -y, ids)
    sides = served(rig).selector.window, served(rig)._holdout.window
    training, aside = (set(each.column("user")) for each in sides)
    assert training.isdisjoint(aside)
    assert (len(aside) == pytest.approx(60, abs=20), sum(map(len, sides))) == (True, 2000)
    assert sorted(np.concatenate([each.y for each in sides])) == sorted(-y if ids else y)


def test_a_backfill_is_tested_once_its_last_rows_are_set_aside():
    rig, (x, noise) = (
        Rig(groups=["user"], holdout=0.3),
        np.random.default_rng(1).normal(size=(2, 1000)),
    )
    users = np.arange(1000) % 100
    send(rig, x + noise, list(range(1000)), user=users)
    aside = served(rig)._holdout.window.column("user")[:1]
    assert rig.propose(name="x", ids=list(range(1001)), values=[*x, 0])[0]["status"] == "pending"
    send(rig, np.zeros(1), [1000], user=aside)
    assert rig.view["accepted"] == 1


def test_entities_widen_the_error_to_match_the_spread_between_holdouts():
    def run(seed, **settings):
        rig, rng = Rig(holdout=0.5, disclosure="full", **settings), np.random.default_rng(seed)
        users, (x, noise) = rng.integers(100, size=3000), rng.normal(size=(2, 3000))
        y = x + rng.normal(size=100)[users] + 0.2 * noise
        send(rig, y, user=users, x=x)
        found, aside = evaluate(rig, "x"), served(rig)._holdout.window
        loss = np.mean((aside.y - aside.column("x")) ** 2)
        return found["error"], loss / np.var(served(rig).selector.window.y)

    errors, losses = np.array([run(seed, groups=["user"]) for seed in range(25)]).T
    # The spread of 25 runs is itself known to about 15%.
    assert errors.mean() == pytest.approx(losses.std(), rel=0.45)
    assert errors.mean() > 3 * run(0)[0]


def test_rows_from_before_groups_were_set_are_not_scored():
    rig, (x, noise) = Rig(holdout=0.5), np.random.default_rng(0).normal(size=(2, 2000))
    send(rig, x + noise, user=np.arange(2000) % 50, x=x)
    rig.order("configure", settings={"groups": ["user"]})
    answer = rig.order("evaluate", features=["x"])
    assert (answer["refused"], "their entity is in the window" in answer["note"]) == (True, True)


def test_a_query_honours_the_family_the_baseline_and_the_weights():
    rng = np.random.default_rng(2)
    old, x = rng.normal(size=(2, 60_000))
    chance = expit(old + x - 2)
    y = rng.random(60_000) < chance
    kept = y | (rng.random(60_000) < 0.1)
    own = {"family": "binomial", "baseline": "score", "weight": "w"}
    rig = Rig(holdout=0.5, disclosure="full", **own)
    labels, weights = np.where(y, "yes", "no"), np.where(y, 1, 10)
    send(rig, labels[kept], score=expit(old - 2)[kept], w=weights[kept], x=x[kept])
    both, alone = evaluate(rig, "x", plot=True), evaluate(rig)
    assert both["value"] == pytest.approx(1 - np.mean((y - chance) ** 2) / y.var(), abs=0.03)
    assert 0.05 < alone["value"] < both["value"] - 0.1
    assert max(abs(each["mean"]) for each in both["residuals"]) < 0.1
    accuracy = evaluate(rig, "x", metric="accuracy")["value"]
    assert accuracy == pytest.approx(np.mean(y == (chance > 0.5)), abs=0.02)


def test_a_query_about_classes_counts_and_vectors():
    rng = np.random.default_rng(3)
    E = rng.normal(size=(6000, 3))
    best = (2 * E + rng.gumbel(size=E.shape)).argmax(axis=1)
    rig = Rig(holdout=0.5, disclosure="full", family="multinomial")
    send(rig, np.array(["a", "b", "c"])[best], emb=E)
    accuracy = evaluate(rig, "emb", metric="accuracy")["value"]
    assert accuracy == pytest.approx(np.mean(best == E.argmax(axis=1)), abs=0.03)
    brier = np.square(np.eye(3)[best] - softmax(2 * E, axis=1)).sum(axis=1).mean()
    assert evaluate(rig, "emb")["value"] == pytest.approx(1 - brier / (2 / 3), abs=0.04)
    budget = rig.view["holdout"]["budget"]
    assert rig.order("evaluate", features=["emb"], plot=True)["refused"]
    assert rig.view["holdout"]["budget"] == budget

    rig, means = Rig(holdout=0.5, disclosure="full", family="poisson"), np.exp(E[:, 0])
    counts = rng.poisson(means)
    send(rig, counts, x=E[:, 0])
    explained = 1 - np.mean((counts - means) ** 2) / counts.var()
    assert evaluate(rig, "x")["value"] == pytest.approx(explained, abs=0.06)
