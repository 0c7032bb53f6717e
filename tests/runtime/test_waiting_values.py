"""A name's values for rows that await their label follow the name's life."""

import numpy as np
import pytest

from stream_app.client.dataset import stored_dataset
from tests.runtime.rig import Rig

IDS = list(range(1_500))


@pytest.mark.parametrize("way", ["replace", "check and adopt", "retire and reuse"])
def test_an_earlier_definitions_values_do_not_come_back(way):
    a, b, noise = np.random.default_rng(0).normal(size=(3, len(IDS)))
    rig, y = Rig(backfill_seconds=0), (a + b + noise).tolist()
    rig.observe(ids=IDS, features={"z": [1] * len(IDS)})
    rig.observe(ids=IDS[:1_000], y=y[:1_000])
    assert rig.propose(name="f", ids=IDS, values=a.tolist())[0]["status"] == "accepted"
    covered = 1_250
    new = {"name": "f", "ids": IDS[:covered], "values": (a + b)[:covered].tolist()}
    if way == "retire and reuse":
        rig.order("retire", name="f")
    rig.propose(**new, replace=way != "retire and reuse", check=way == "check and adopt")
    if way == "check and adopt":
        rig.restart()
        rig.order("adopt", name="f")
    rig.observe(ids=IDS[1_000:], y=y[1_000:])
    table = stored_dataset(rig.store, 0, "m").to_pydict()
    values = dict(zip(map(int, table["id"]), table["f"], strict=True))
    assert [values[each] for each in IDS] == new["values"] + [None] * (len(IDS) - covered)
