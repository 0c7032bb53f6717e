"""A rebuild compares facts and not sentences, and what was published stands."""

import json
import random

import numpy as np
import pytest
from msgspec.structs import replace

from stream_app.runtime.directory import Directory
from stream_app.runtime.journal.audit import audit_partition
from stream_app.runtime.model.announcer import Announcer
from stream_app.runtime.ports import Place
from stream_app.wire import limits
from stream_app.wire.events_out import Retrain
from tests.compatibility import story
from tests.runtime.rig import Rig

WORDINGS = {
    "short": lambda: "No.",
    # Answers this long could not be kept for a repeat, as the published ones were.
    "long": lambda: random.Random(0).randbytes(2_000).hex(),
}


def reword(monkeypatch, words):
    """Change every sentence of every event, whichever part of the code wrote it."""
    publish = Announcer._publish

    def reworded(self, kind, data):
        if isinstance(data, Retrain):
            return publish(self, kind, replace(data, reason=words))
        answers = [replace(each, reason=words) for each in data.candidates]
        return publish(self, kind, replace(data, candidates=answers, note=words))

    monkeypatch.setattr(Announcer, "_publish", reworded)


def published(rig):
    places = (Place(rig.topics.decisions, 0), Place(rig.topics.retrain, 0))
    return {message.value for place in places for message in rig.messages[place]}


def wipe(rig):
    rig.store.tables.clear()
    rig.store.ranks.clear()
    rig.restart()
    rig.settle()


def refuted(rig):
    findings = audit_partition(rig, rig.settings, 0, None, None)
    return [problem for each in findings for problem in each.refuted]


@pytest.mark.parametrize("wording", WORDINGS)
def test_rewording_every_reason_breaks_no_rebuild(wording, monkeypatch):
    monkeypatch.setattr(limits, "REMEMBERED_ANSWER_BYTES", 1_500)
    rig = Rig([story.MAPPING], **story.DEFAULTS)
    story.tell(rig)
    rig.wait(10)
    before, directory = published(rig), Directory(rig.store, 1)
    views, history = directory.models(), directory.history("m")

    reword(monkeypatch, words := WORDINGS[wording]())
    wipe(rig)
    assert published(rig) == before
    assert (directory.models(), directory.history("m")) == (views, history)
    assert refuted(rig) == []
    rig.propose(id="fields", names=["a", "c", "gate", "noise"], source="ops")
    assert published(rig) == before, "a repeat gets the published words"
    assert rig.propose(name="noise")[0]["reason"] == words


def scaled(factor):
    return lambda value: value * factor


@pytest.mark.parametrize(
    ("fact", "change", "stands"),
    [
        ("p_value", scaled(1 + 1e-12), True),
        ("wealth", scaled(1 + 1e-15), True),
        ("p_value", scaled(1.01), False),
        ("p_value", lambda _: None, False),
        ("wealth", scaled(1 + 1e-9), False),
        ("bid", scaled(1 + 1e-9), False),
        ("rows", lambda rows: rows + 1, False),
        ("status", lambda _: "accepted", False),
        ("code", lambda _: "constant", False),
        ("name", lambda _: "reason", False),
    ],
)
def test_a_fact_may_differ_only_by_another_cpus_rounding(rig, fact, change, stands):
    rig.order("configure", settings={"disclosure": "full"})
    rig.propose(name="noise")
    messages = rig.messages[Place(rig.topics.decisions, 0)]
    event = json.loads(messages[-1].value)
    (answer,) = event["data"]["candidates"]
    answer[fact] = change(answer[fact])
    messages[-1] = messages[-1]._replace(value=json.dumps(event).encode())
    before = published(rig)
    wipe(rig)
    assert rig.view["state"] == ("running" if stands else "halted")
    assert refuted(rig) == ([] if stands else ["decision 2 differs from the journal's"])
    assert published(rig) == before


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
def test_a_users_own_model_rebuilds_to_the_same_gains_however_it_was_restarted(family):
    own = {"family": family, "groups": ["user"], "weight": "w", "shape": "auto"}
    rig, rng = Rig(window=1500, holdout=0.3, disclosure="full", **own), np.random.default_rng(0)
    for step in range(5):
        E, ids = rng.normal(size=(800, 4)), list(range(800 * step, 800 * step + 800))
        signal = E[:, 0] + np.abs(E[:, 3]) + rng.normal(size=800)
        classes = np.array(["a", "b", "c"])[np.digitize(signal, [0, 2])]
        y = {"gaussian": signal, "binomial": signal > 0, "poisson": np.rint(signal).clip(0)}
        weights = rng.choice([1, 5, -1], 800, p=[0.8, 0.19, 0.01])
        fields = {"user": rng.integers(300, size=800), "w": weights, "emb": E[:, :3], "x": E[:, 3]}
        features = {name: each.tolist() for name, each in fields.items()}
        rig.observe(ids=ids, y=y.get(family, classes).tolist(), features=features)
        rig.propose(names=["emb", "x"])
        rig.propose(names=["n", "m"], ids=ids, values=rng.normal(size=(2, 800)).tolist())
        rig.wait(40)
        rig.order("evaluate")
        rig.restart()
    before, view = published(rig), rig.view
    assert view["confirmed"] == ["emb", "x"]
    letters = {each.value for each in rig.messages[Place(rig.topics.dead_letters, 0)]}
    wipe(rig)
    assert (published(rig), rig.view, refuted(rig)) == (before, view, [])
    assert {each.value for each in rig.messages[Place(rig.topics.dead_letters, 0)]} == letters
