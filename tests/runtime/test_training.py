"""What a served model gives a training pipeline: its dataset and its triggers."""

import json

import numpy as np
import pytest

from stream_app import InputError
from stream_app.client.dataset import stored_dataset
from stream_app.engine.dataset import facts_of
from stream_app.runtime.journal.audit import audit_partition
from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.served import ServedModel
from stream_app.wire.limits import LEAST_MESSAGE_BYTES
from tests.runtime.rig import Rig


def observe(rig, start, stop):
    a, b, noise = np.random.default_rng(start).normal(size=(3, stop - start))
    events = (
        {"model": "m", "id": start + i, "y": a[i] + b[i] + noise[i], "features": {"a": a[i]}}
        for i in range(stop - start)
    )
    rig.send(rig.topics.observations, *events)
    return a, b


def test_a_dataset_is_the_window_with_no_held_out_row():
    rig = Rig(holdout=0.25, window=600, retrain_on="accepted")
    a, b = observe(rig, 0, 1000)
    rig.propose(name="a")
    rig.propose(name="b", ids=list(range(1000)), values=b.tolist())
    rig.wait(3600)
    table = stored_dataset(rig.store, 0, "m")
    ids = np.array(table["id"].to_pylist(), dtype=int)
    model = ServedModel("m", rig.store, 0, Outbox())
    model.load()
    held_out = model._holdout.window.ids
    assert (len(ids), len(held_out)) == (600, 200)
    assert set(ids).isdisjoint(map(int, held_out))
    np.testing.assert_array_equal([table["a"], table["b"]], [a[ids], b[ids]])
    assert table["time"][0].as_py().timestamp() == rig.now - 3600
    (trigger,), facts = rig.data(rig.topics.retrain), facts_of(table)
    for key in ("model", "version", "sequence", "features", "definitions"):
        assert facts[key] == trigger[key]
    assert [each["origin"] for each in trigger["definitions"]] == ["field", "backfill"]


def test_a_model_that_is_not_there_has_no_dataset(rig, data):
    with pytest.raises(InputError, match="there is no model 'other'"):
        stored_dataset(rig.store, 0, "other")
    rig.order("delete")
    with pytest.raises(InputError, match="was deleted"):
        stored_dataset(rig.store, 0, "m")


def test_a_trigger_defines_a_curve_and_an_interaction():
    rig = Rig(baseline="score", baseline_inputs=["x"], retrain_on="accepted", retrain_seconds=0)
    x, bend, turn, noise = np.random.default_rng(0).normal(size=(4, 2000))
    fields = {"score": x, "x": x, "bend": bend, "turn": turn}
    y = x + np.abs(bend) + turn * x + noise
    rig.observe(y=y.tolist(), features={name: each.tolist() for name, each in fields.items()})
    rig.propose(name="bend")
    rig.propose(name="half", expression="turn / 2", source="ann")
    curve, interaction = rig.data(rig.topics.retrain)[-1]["definitions"]
    assert (curve["kind"], curve["shape"], curve["stage"]) == ("number", "curve", "accepted")
    assert curve["knots"] == pytest.approx(np.quantile(bend, np.linspace(0.02, 0.98, 7)), abs=0.02)
    keys = ("shape", "partner", "origin", "expression", "inputs", "source")
    expected = ["interaction", "x", "expression", "turn / 2", ["turn"], "ann"]
    assert [interaction[key] for key in keys] == expected
    assert stored_dataset(rig.store, 0, "m").column_names[3:] == ["bend", "half", "x", "score"]


def test_levels_too_long_for_a_message_are_counted_and_not_all_listed():
    rig = Rig(retrain_on="accepted", retrain_seconds=0)
    rig.limit = LEAST_MESSAGE_BYTES
    noise = np.random.default_rng(0).normal(size=20)
    for index in range(40):
        level = f"{index:02}" + "x" * 8000
        rig.observe(y=(noise + index % 2).tolist(), features={"text": [level] * 20})
    rig.order("configure", settings={"test": "paper"})
    assert rig.propose(name="text")[0]["status"] == "accepted"
    (definition,) = rig.data(rig.topics.retrain)[-1]["definitions"]
    assert (len(definition["levels"]), definition["level_count"]) == (2, 40)


@pytest.mark.parametrize(("factor", "refuted"), [(1 + 1e-12, False), (1.01, True)])
def test_an_audit_compares_definitions_but_for_their_last_digits(factor, refuted):
    rig = Rig(shape="auto", retrain_on="accepted", retrain_seconds=0)
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    rig.observe(y=(2 * np.abs(x) + noise).tolist(), features={"x": x.tolist()})
    rig.propose(name="x")
    (event,), messages = rig.events(rig.topics.retrain), rig.messages[rig.topics.retrain, 0]
    event["data"]["definitions"][0]["knots"][0] *= factor
    messages[0] = messages[0]._replace(value=json.dumps(event).encode())
    (finding,) = audit_partition(rig, rig.settings, 0, None, None)
    assert bool(finding.refuted) == refuted
