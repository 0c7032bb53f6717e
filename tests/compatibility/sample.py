"""A sample of today's stored format. To keep it: python -m tests.compatibility.sample"""

import lzma
from pathlib import Path

import msgspec
import numpy as np

from stream_app.runtime.journal.transfer import append_import, export_model
from stream_app.runtime.ports import Place
from stream_app.wire.stored import FORMAT_VERSION
from tests.runtime.rig import Rig, Stored

FOLDER = Path(__file__).parent


class Sample(msgspec.Struct):
    topics: dict[str, list[Stored]]
    tables: dict[str, dict[str, bytes]]
    ranks: dict[str, dict[str, int]]
    export: bytes
    view: dict


def read_sample(path):
    return msgspec.msgpack.decode(lzma.decompress(path.read_bytes()), type=Sample)


def eventful_rig():
    """A model with something in every table, and every kind of journal entry."""
    rig = Rig(window=400, min_rows=100, holdout=0.2, revisit=True, interactions=True)
    rng = np.random.default_rng(0)

    def observe(ids):
        a, b, error = rng.normal(size=(3, len(ids))).round(2)
        gate = rng.choice(["north", "south", "west"], len(ids))
        y = (a + b + 2 * (gate == "west") + error).round(2).tolist()
        features = {"a": a.tolist(), "b": b.tolist(), "gate": gate.tolist()}
        rig.wait(1)
        rig.observe(ids=list(ids), times=list(ids), y=y, features=features)
        return y

    y = observe(range(300))
    rig.propose(id="fields", names=["a", "gate"])
    rig.propose(id="formula", name="twice", expression='2 * b + 0 * fill(sum(a, over="9s"), 0)')
    rig.propose(id="leak", name="leak", ids=list(range(300)), values=y)
    observe(range(300, 900))
    rig.propose(id="pending", name="later", ids=["x", "y"], values=[1, "text"])
    rig.observe(id="waits", features={"a": 1, "gate": "north"})
    rig.order("evaluate")
    rig.wait(10)
    export = export_model(rig.store, rig.settings, "m")
    append_import(rig, rig.settings, "copy", export, import_id="i", replace=False)
    rig.settle()
    return rig, export


def make_sample():
    rig, export = eventful_rig()
    own = rig.topics
    return Sample(
        {t: rig.messages[Place(t, 0)] for t in (own.journal, own.decisions, own.retrain)},
        {name: values for (_, name), values in rig.store.tables.items() if values},
        {name: ranks for (_, name), ranks in rig.store.ranks.items() if ranks},
        export,
        rig.view,
    )


if __name__ == "__main__":
    with (FOLDER / f"format-{FORMAT_VERSION}.msgpack.xz").open("xb") as file:
        file.write(lzma.compress(msgspec.msgpack.encode(make_sample())))
