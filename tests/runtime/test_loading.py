"""Opening a stored model: what is noticed, and how much memory it takes."""

import gc
import tracemalloc

import numpy as np
import pytest

from stream_app.runtime.model.announcer import Outbox
from stream_app.runtime.model.served import ServedModel
from stream_app.runtime.storage import tables
from stream_app.wire import stored
from stream_app.wire.state import Chunk
from tests.compatibility.sample import eventful_rig
from tests.runtime.rig import Rig

COUNTED = [tables.ROWS, tables.HELD_OUT, tables.PENDING, tables.WAITING, tables.REMEMBERED]


def loaded(rig):
    model = ServedModel("m", rig.store, 0, Outbox())
    model.load()
    return model


@pytest.fixture
def eventful():
    rig = eventful_rig()[0]
    # The chunks of these updates hide no row when they are lost: older copies lie beneath.
    rig.observe(ids=list(range(850, 900)), features={"a": [7] * 50})
    assert loaded(rig).selector.rows == 400
    return rig


@pytest.mark.parametrize("kind", COUNTED)
def test_each_missing_entry_and_an_extra_one_are_damage(eventful, kind):
    table = eventful.store.tables[0, f"{kind}:m"]
    for key in list(table):
        value = table.pop(key)
        with pytest.raises(stored.Damaged, match=f"`{kind}:m`"):
            loaded(eventful)
        table[key] = value
    table["99"] = value
    with pytest.raises(stored.Damaged, match=f"`{kind}:m`"):
        loaded(eventful)


@pytest.mark.parametrize("kind", COUNTED[:3])
def test_an_extra_entry_does_not_make_up_for_a_missing_one(eventful, kind):
    table = eventful.store.tables[0, f"{kind}:m"]
    key, value = table.popitem()
    whole = kind != tables.PENDING
    table["99"] = stored.dump(stored.load(value, Chunk, "it", key), "99") if whole else value
    with pytest.raises(stored.Damaged, match=f"`{kind}:m`"):
        loaded(eventful)


@pytest.mark.parametrize("content", ["numbers", "ids", "texts", "pending"])
def test_nbytes_is_near_the_memory_held_and_loading_takes_little_more(content):
    rig, rng = Rig(window=20_000), np.random.default_rng(0)
    for start in range(0, 20_000, 250):
        ids = [f"row-{i}" for i in range(start, start + 250)]
        values = rng.normal(size=(9, 250)).round(2)
        features = dict(zip("abcdefgh", values.tolist(), strict=False))
        if content == "texts":
            features["note"] = [each * 30 for each in ids]
        more = {"ids": ids} if content == "ids" else {}
        rig.observe(y=values.sum(axis=0).tolist(), features=features, **more)
    rig.propose(names=list("abcdefgh"))
    if content == "pending":
        rig.propose(name="later", ids=list(range(50_000)), values=[0.5] * 50_000)
    loaded(rig).selector.propose_expression("warm", "a * b")

    tracemalloc.start()
    try:
        model = loaded(rig)
        loading = tracemalloc.get_traced_memory()[1]
        model.selector.propose_expression("product", "a * b")
        model._candidates.review_all()
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 0.7 * held < model.nbytes < 1.5 * held
    assert loading < 1.3 * held
