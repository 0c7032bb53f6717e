"""Events that use every feature of the service, for a sample of what a release stores.

They include the cases that algorithm 1 gets wrong, because a replay must repeat those too.
Release 1's sample holds its answers to `carry_on`, so that function must not change.
"""

import numpy as np

from stream_app.engine.data.rows import to_rows
from stream_app.runtime.journal.transfer import append_import, append_reopen, export_model
from stream_app.wire import arrow
from stream_app.wire.sources import TopicMapping

MAPPING = TopicMapping(topic="orders", model="mapped", id="order", target="total")
DEFAULTS = {"window": 600, "min_rows": 100, "backfill_seconds": 5, "pending_seconds": 3600}
ODD_NAME = "zürich: {a} #1/2"


def _listed(values):
    return [None if value != value else value for value in values.round(2).tolist()]


class Teller:
    """Sends one model's events."""

    def __init__(self, rig, model, seed, first_id=0):
        self.rig, self.model, self.rng = rig, model, np.random.default_rng(seed)
        self.end = first_id

    def rows(self, count, *, b_effect=1.0, noise=1.0, without=(), junk=False):
        rng, ids = self.rng, list(range(self.end, self.end + count))
        a, b, c, weak, gappy, hidden, error = rng.normal(size=(7, count))
        a, gate = a + 3, rng.choice(["north", "south", "west"], count)
        hour = rng.integers(0, 4, count)
        y = a + b_effect * b + c + a * c / 2 + gappy + hidden + 0.2 * weak + noise * error
        y += 2 * (gate == "west") + (hour == 2)
        a[rng.random(count) < 0.1] = gappy[rng.random(count) < 0.2] = np.nan
        numbers = {"a": a, "b": b, "c": c, "weak": weak, "gappy": gappy, "hour": hour}
        features = {name: _listed(values) for name, values in numbers.items()}
        features |= {"gate": gate.tolist(), "noise": _listed(rng.normal(size=count)), "flat": [1]}
        features["flat"] *= count
        if junk:
            features["c"][::2] = ["1,5"] * len(ids[::2])
        self.end, self.ids, self.y, self.hidden = ids[-1] + 1, ids, _listed(y), hidden.round(2)
        carried = {name: values for name, values in features.items() if name not in without}
        self.rig.wait(1)
        self.observe(ids=ids, times=ids, y=self.y, features=carried, categorical=["hour"])

    def observe(self, **fields):
        self.rig.observe(model=self.model, **fields)

    def propose(self, event_id, **fields):
        self.rig.propose(model=self.model, id=event_id, **fields)

    def order(self, action, **fields):
        self.rig.order(action, model=self.model, **fields)


def tell(rig):
    """Send the events that come before the sample is taken, and give an export of each model."""
    _proposals(Teller(rig, "m", 0))
    _upkeep(Teller(rig, "decay", 1))
    _orders(Teller(rig, ODD_NAME, 2))
    _bad_and_mapped_input(rig)
    export = export_model(rig.store, rig.settings, "m")
    for import_id, replace in (("new", False), ("refused", False), ("replacing", True)):
        append_import(rig, rig.settings, "copy", export, import_id=import_id, replace=replace)
    append_reopen(rig, rig.settings, 0)
    rig.wait(10)
    Teller(rig, "decay", 3).propose("last", name="ratio", expression="weak / 3")
    models = ("m", "decay", ODD_NAME, "mapped", "copy")
    return {model: export_model(rig.store, rig.settings, model) for model in models}


def carry_on(rig):
    """Send the events that follow the sample. They call on every part of the stored state."""
    for seed, model in enumerate(("m", "decay", ODD_NAME, "copy")):
        teller = Teller(rig, model, 10 + seed, first_id=10_000)
        teller.order("resume", id="go on")
        teller.observe(id="waits", y=3)
        teller.propose("parts", name="late", ids=["p"], values=[2], part=1, parts=2)
        teller.propose("more", name="later", ids=["z"], values=[2])
        teller.order("release", id="let go", name="leak")
        for _ in range(3):
            teller.rows(300)
        teller.propose("after", names=["weak", "noise", "b"])
        teller.order("evaluate", id="again")
    rig.propose(id="fields", names=["a", "c", "gate", "noise"], source="ops")
    rig.wait(4000)


def _proposals(m):
    settings = {"disclosure": "full", "holdout": 0.2, "sources": {"ops": 0.4}, "label_seconds": 60}
    m.order("configure", settings=settings | {"revisit": True, "interactions": True})
    m.propose("early", name="b")
    m.observe(id="never labelled", features={"a": 1})
    m.rows(700)
    for _ in range(2):
        m.propose("fields", names=["a", "c", "gate", "noise"], source="ops")
    m.propose("fields", name="another")
    m.propose("untestable", names=["a", "flat", "hour", "gappy", "weak"])
    m.propose("twice", name="twice", expression="2 * b")
    m.propose("leak", name="leak", ids=m.ids, values=m.y)
    m.propose("leak over a field", name="noise", ids=m.ids, values=m.y)

    half = m.hidden.tolist()
    m.propose("few", name="hidden", ids=m.ids[:50], values=half[:50])
    m.propose("rest", name="hidden", ids=m.ids[50:], values=half[50:])
    m.propose("top-up", name="hidden", ids=m.ids[-5:], values=half[-5:])
    for part in range(2):
        ids, values = m.ids[part::2], m.rng.choice(["x", "y", "z"], 350).tolist()
        m.propose("in parts", name="letter", ids=ids, values=values, part=part, parts=2)
    block = m.rng.integers(0, 3, size=(300, 150)).astype(np.float32)
    names, ids = [f"n{j}" for j in range(300)], list(map(str, m.ids[-150:]))
    for _ in range(2):  # Its answer is too long to be kept, so the repeat gets a short one.
        message = arrow.write_candidates({"model": "m", "id": "block"}, names, ids, block)
        m.rig.send(m.rig.topics.candidates, message)

    m.rows(400, junk=True)
    m.observe(id="joins", features={"a": 2.5, "gate": "south"}, time="1970-01-01T00:20:00Z")
    m.observe(id="joins", y=4)
    m.observe(id=m.ids[-1], features={"b": "0.50"})
    m.observe(y=None, features={"a": 1})
    m.propose("unknown", name="nobody_has_it")
    m.rig.wait(4000)
    m.rows(500)
    m.order("evaluate", id="query")
    m.order("evaluate", features=["a", "weak", "gate"])
    m.order("evaluate", plot=True)
    m.propose("pending", name="later", ids=["x", "y"], values=[1, "text"])
    m.propose("parts", name="late", ids=["q"], values=[1], part=0, parts=2)
    m.observe(id="waits", features={"a": 1, "gate": "north"})


def _upkeep(m):
    m.order("configure", settings={"rule": "vif", "interactions": True, "retrain_seconds": 2})
    m.rows(600)
    m.propose("fields", names=["b", "c", "gate", "gappy"])
    m.propose("named as a product", name="one * a", expression="a + 1")
    m.propose("computed", name="one * a", ids=m.ids, values=m.y)
    m.propose("over a field", name="noise", ids=m.ids, values=m.hidden.tolist())
    for _ in range(4):
        m.rows(300)
    m.propose("never carried", name="once", ids=m.ids, values=m.hidden.tolist())
    for _ in range(8):
        m.rows(300, b_effect=0, noise=3, without=["gappy"])


def _orders(m):
    settings = {"rule": "streamwise", "test": "paper", "retrain_on": "accepted", "leak_r2": 0.9}
    m.order("configure", settings=settings | {"window": 800, "holdout": 0.5})
    m.rows(300)
    m.propose("fields", names=["a", "b"])
    m.propose("dropped", name="nobody_has_it")
    m.order("configure", settings={"window": 900})
    m.order("delete", id="delete")
    m.order("configure", settings=settings | {"window": 800, "holdout": 0.5, "max_features": 2})
    a, b, error = m.rng.normal(size=(3, 1700)).round(1)
    rows = to_rows(a + b + error > 0, {"a": a, "b": b, "c": error.round()}, ids=range(1700))
    m.rig.send(m.rig.topics.observations, arrow.write_observations({"model": m.model}, rows))
    m.propose("leak", name="leak", ids=rows.ids, values=(rows.y + error / 50).tolist())
    m.propose("anew", names=["a", "b", "c"])
    m.order("evaluate", metric="accuracy", plot=True)
    m.order("release", name="leak")
    m.order("reset", id="reset")
    m.order("pause", id="reset")
    m.order("pause")
    m.propose("paused", name="c")


def _bad_and_mapped_input(rig):
    rig.send(rig.topics.observations, b"not JSON", {"model": "m", "y": "word"})
    rng = np.random.default_rng(4)
    sizes, errors = rng.normal(size=(2, 120)).round(2).tolist()
    orders = [
        {"order": number, "total": round(size + error, 2), "basket": {"size": size}}
        for number, (size, error) in enumerate(zip(sizes, errors, strict=True))
    ]
    rig.send(MAPPING.topic, *orders, {"total": 1})
    rig.propose(model="mapped", name="basket.size")
