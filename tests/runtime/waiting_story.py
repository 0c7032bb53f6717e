"""A seeded story in which rows, late labels and many kinds of pending candidates interleave."""

from itertools import repeat

import numpy as np

from tests.runtime.rig import Rig

FIELDS = ["a", "b", "rare", "late", "word", "never"]


def tell(seed, steps=70, restarts=False, **settings):
    """Give the rig after the story. With `restarts`, the worker starts anew between events."""
    rng, other = np.random.default_rng(seed), np.random.default_rng(seed + 1)
    rig = Rig(
        window=int(rng.choice([60, 150, 2_000])),
        min_rows=40,
        pending_seconds=int(rng.choice([40, 400])),
        backfill_seconds=int(rng.choice([0, 4, 30])),
        holdout=float(rng.choice([0, 0.2])),
        disclosure="full",
        **settings,
    )
    rig._tokens = repeat(0)  # The holdout's seed is one of them.
    columns = dict(zip(FIELDS, rng.normal(size=(len(FIELDS), 9_000)).round(2), strict=True))
    y = (sum(columns[name] for name in FIELDS[:4]) + rng.normal(size=9_000)).round(2)
    end = 0

    def rows(ids, labelled, names):
        features = {}
        for name in names:
            given = rng.random(len(ids)) < {"rare": 0.3, "late": end > 200}.get(name, 1)
            values = columns[name][ids].tolist()
            values = ["up" if v > 0 else "down" for v in values] if name == "word" else values
            features[name] = [v if each else None for v, each in zip(values, given, strict=True)]
        labels = {"y": y[ids].tolist()} if labelled else {}
        rig.observe(ids=ids.tolist(), features=features, **labels)

    def backfill():
        start = max(0, end + int(rng.integers(-120, 30)))
        ids = np.arange(start, start + rng.choice([20, 70, 200]))
        ids = rng.permutation(ids) if rng.random() < 0.25 else ids
        names = [["x"], ["x", "z"], ["late"], ["rare"]][rng.integers(4)]
        values = [columns.get(name, columns["b"])[ids].tolist() for name in names]
        rig.propose(names=names, ids=ids.tolist(), values=values)

    for step in range(steps):
        kind, names = rng.random(), [name for name in FIELDS[:5] if rng.random() < 0.7]
        if kind < 0.55:
            ids = np.arange(end, end := end + rng.choice([1, 1, 3, 12, 45]))
            rows(ids[::-1] if rng.random() < 0.2 else ids, rng.random() < 0.8, names or ["a"])
        elif kind < 0.67:
            rows(rng.integers(max(0, end - 150), end + 5, 40), rng.random() < 0.7, names or ["b"])
        elif kind < 0.77:
            rig.propose(names=[*names, "never", "z", "typo", "x"][: rng.integers(1, 9)])
        elif kind < 0.83:
            text = rng.choice(["rare * late", "a * never", "e0 + rare", "fill(late, 0)", "x * a"])
            rig.propose(name=f"e{step % 2}", expression=str(text))
        elif kind < 0.96:
            backfill()
        else:
            rig.order(str(rng.choice(["pause", "resume", "resume"])))
        rig.wait(float(rng.choice([0, 0, 1, 3])))
        if restarts and other.random() < 0.5:
            rig.restart()
            rig.settle()
    return rig


def facts(rig):
    """Give the decisions without their words, and the view."""
    decisions = [
        (
            event["time"],
            event["data"]["candidate_id"],
            [{**each, "reason": ""} for each in event["data"]["candidates"]],
        )
        for event in {each["id"]: each for each in rig.events(rig.topics.decisions)}.values()
    ]
    view = rig.view
    return decisions, [view[key] for key in ("rows", "counts", "pending", "waiting", "selected")]
