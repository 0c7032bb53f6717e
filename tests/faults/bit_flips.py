"""Flip one bit of a model's stored state, let the model go on, and compare with an intact twin."""

from collections import Counter

import numpy as np

from stream_app.runtime.ports import Place
from stream_app.runtime.storage import tables
from tests.faults import checker
from tests.faults.fakes import FakeStore, flip_bit
from tests.runtime.rig import Rig

CHANGED = "changed a decision, the view or the stored state"
_DEFAULTS = {"holdout": 0.2, "min_rows": 50}


def flip_and_compare(random, flips):
    """Count the outcomes. The journal reaches back to the snapshot, and no further."""
    start = _begin()
    (expected, expected_history), outcomes = _go_on(_copy(start)), Counter()
    for _ in range(flips):
        rig = _copy(start)
        flip_bit(rig.store, random)
        seen, history = _go_on(rig)
        if seen != expected:
            outcomes[CHANGED] += 1
        elif history != expected_history:
            outcomes["cost an entry of the dashboard's history"] += 1
        else:
            outcomes["found and mended" if rig.damage else "unnoticed and harmless"] += 1
    return outcomes


def _rows(rig, start, count):
    a, b, c, error = np.random.default_rng(start).normal(size=(4, count))
    features = {"a": a.tolist(), "b": b.tolist(), "c": c.tolist()}
    ids = list(range(start, start + count))
    rig.observe(ids=ids, times=ids, y=(a + b + error).tolist(), features=features)


def _begin():
    """Give a model with something in every table, part of it later than its snapshot."""
    rig = Rig(**_DEFAULTS)
    rig.store = FakeStore()
    rig.restart()
    _rows(rig, 0, 200)
    rig.propose(id="first", names=["a", "c"])
    rig.propose(id="past", name="lately", expression='b + 0 * count(over="5s")', check=True)
    rig.observe(ids=["w1", "w2", "w3"], features={"a": [1, 2, 3]})
    rig.wait(rig.settings.snapshot_seconds)
    journal = Place(rig.topics.journal, 0)
    rig.firsts[journal] = checker.manifests(rig, rig.settings)[0].head.offset
    _rows(rig, 200, 50)
    rig.observe(ids=["w4"], features={"a": [4]})
    rig.propose(id="second", name="later", ids=["w1", "w4"], values=[1, 2])
    filled = {table.split(":")[0] for (_, table), values in rig.store.tables.items() if values}
    assert filled >= {
        tables.HEAD,
        tables.LISTINGS,
        tables.STATES,
        tables.OUTBOX,
        *tables.CONTENT_TABLES,
    }
    return rig


def _copy(start):
    rig = Rig(**_DEFAULTS)
    rig.now, rig.firsts, rig.store = start.now, start.firsts, FakeStore()
    rig.store.roll_back(start.store.backup())
    rig._tokens = start._tokens
    rig.restart()
    rig.load({place.topic: messages for place, messages in start.messages.items()})
    return rig


def _go_on(rig):
    """Give all that users see of the model, with all that it stores; and its history apart."""
    rig.observe(ids=["w1", "w4"], y=[1, 4])
    rig.propose(id="first", names=["a", "c"])
    _rows(rig, 250, 50)
    rig.propose(id="third", name="b")
    rig.order("evaluate", id="fourth")
    for _ in range(2):
        rig.wait(rig.settings.snapshot_seconds)
    events = {
        each["id"]: each
        for t in (rig.topics.decisions, rig.topics.retrain)
        for each in rig.events(t)
    }
    content = checker.content(rig.store, 0, "m")
    history = content.pop(f"table {tables.HISTORY}")
    return (events, rig.view, content), history
