"""Seeded streams through a `Selector` and `select`, with every figure that they give.

It uses only public names, so any release can run it: python streams.py [SETTING=JSON ...]
"""

import json
import sys
from dataclasses import asdict

import numpy as np
from threadpoolctl import threadpool_limits

from stream_app import Selector
from stream_app.engine.batch import select

CASES = {
    "defaults": {},
    "itself": {"revisit": True, "interactions": True, "sources": {"ops": 0.3}},
    "vif": {"rule": "vif", "interactions": True, "window": 400},
    "paper": {"rule": "streamwise", "test": "paper", "max_features": 5},
}
ERRORS = ("normal", "dependent", "heavy")


def _table(rng, count, errors, start=0, b_effect=1.0):
    a, b, c, weak, gappy, hidden, error = rng.normal(size=(7, count))
    if errors == "dependent":
        error = np.convolve(rng.normal(size=count + 19), 0.8 ** np.arange(20), "valid")
    elif errors == "heavy":
        error = rng.standard_t(3, count) * (1 + np.abs(c)) / 2
    a, gate, flag = a + 3, rng.choice(["north", "south", "west"], count), rng.random(count) < 0.1
    y = a + b_effect * b + c + a * c / 2 + 0.15 * weak + gappy + hidden + error
    y += 2 * (gate == "west") + flag
    a[rng.random(count) < 0.1] = gappy[rng.random(count) < 0.2] = np.nan
    fields = {"a": a, "b": b, "c": c, "weak": weak, "gappy": gappy, "gate": gate, "flag": flag}
    fields |= {"noise": rng.normal(size=count), "far": 1e9 + b, "flat": np.ones(count)}
    return y, fields, hidden, start + np.arange(count) + rng.integers(0, 3, count)


def _verdicts(verdicts):
    facts = ("name", "status", "code", "bid", "p_value", "wealth", "rows")
    return {fact: [getattr(each, fact) for each in verdicts] for fact in facts}


def _as_released(value):
    """Leave out the fields that release 1 lacks, provided that they are empty."""
    later = ("anchor", "label", "classes", "equation")
    return asdict(value, dict_factory=lambda pairs: {k: v for k, v in pairs if v or k not in later})


def _figures(selector):
    upkeep = selector.upkeep
    return {
        "selected": selector.selected,
        "confirmed": selector.confirmed,
        "held": selector.held,
        "coefficients": selector.coefficients,
        "fit": [selector.intercept, selector.r_squared],
        "accounts": {name: list(each) for name, each in selector.accounts.items()},
        "standings": [_as_released(each) for each in upkeep.standings.values()],
        "drift": _as_released(upkeep.drift),
        "changes": [[each.name, each.code, each.rows] for each in upkeep.take_changes()],
        "drifts": upkeep.take_drifts(),
    }


def _live(seed, errors, settings):
    rng, selector = np.random.default_rng(seed), Selector(**{"window": 800} | settings)
    rows = selector.settings.window
    y, fields, hidden, times = _table(rng, rows, errors)
    selector.observe(y, fields, times=times)
    yield _verdicts(selector.propose_fields(["b", "c", "gate", "noise", "far", "flat"]))
    yield _verdicts(selector.propose_expression("one * a", "a + 1", source="ops"))
    yield _verdicts(selector.propose({"flat": y + rng.normal(size=rows) / 100}))
    yield _verdicts(selector.propose(hidden[50:], "noise", positions=np.arange(50, rows)))
    yield _verdicts(selector.propose_fields(["gappy", "flag", "weak"]))
    block = rng.normal(size=(rows, 30))
    block[:40, :3], block[:, 7] = np.nan, block[:, 7] + y / 10
    yield _verdicts(selector.propose(block.astype(np.float32 if seed % 2 else np.float64)))
    for step in range(10):
        y, fields, _, times = _table(rng, 350, errors, rows + 350 * step, b_effect=step < 3)
        if step == 1:
            fields["c"] = ["1,5" if row % 2 else value for row, value in enumerate(fields["c"])]
        selector.observe(y + (step > 5) * 3 * rng.normal(size=350), fields, times=times)
        yield [_verdicts(verdicts) for _, verdicts in selector.review()]
        if step == 0 and "flat" in selector.held:
            yield _verdicts(selector.release("flat"))
        if step % 3 == 0:
            yield _figures(selector)


def _wide(seed, settings):
    """Select enough features for the bound from bands of rows to come into use."""
    rng, selector = np.random.default_rng(seed), Selector(**settings)
    X = rng.normal(size=(1500, 260))
    selector.observe(X[:, :30].sum(axis=1) + X[:, 200] / 4 + rng.normal(size=1500))
    yield _verdicts(selector.propose(X))
    yield selector.coefficients


def _batch(seed, errors, method, settings):
    rng = np.random.default_rng(seed)
    y, fields, hidden, times = _table(rng, 700, errors)
    common = 8 * rng.normal(size=700)
    fields |= {"plus": common + hidden, "minus": common, "leak": y + rng.normal(size=700) / 100}
    found = select(y, fields, method=method, interactions=True, times=times, **settings)
    yield _verdicts(found.verdicts)
    yield [found.selected, found.held, found.coefficients, found.intercept, found.r_squared]
    yield [found.submodularity, list(map(asdict, found.suppressors)), found.wealth]
    yield found.predict(fields)[:20].tolist()


def traces(seed=0, **settings):
    """Give each stream's figures as JSON would, which keeps every bit of a float."""
    found = {}
    with threadpool_limits(1):
        for errors in ERRORS:
            for case, more in CASES.items():
                found[f"{case}, {errors}"] = list(_live(seed + len(found), errors, settings | more))
            for method in ("revisit", "stream", "stepwise"):
                steps = _batch(seed + len(found), errors, method, settings)
                found[f"{method}, {errors}"] = list(steps)
        found["wide"] = list(_wide(seed, settings))
    return json.loads(json.dumps(found))


if __name__ == "__main__":
    pairs = (argument.split("=") for argument in sys.argv[1:])
    json.dump(traces(**{name: json.loads(value) for name, value in pairs}), sys.stdout)
